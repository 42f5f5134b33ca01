"""Parallelism within one image. Kernels release the GIL, and no result depends on the thread count."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from qemsp_cli.errors import InputError
from qemsp_cli.resources import get_cpu_count

_PIXELS_PER_THREAD = 1_000_000  # the minimum that amortizes starting a thread


def choose_thread_count(pixel_count: int, threads: int | None) -> int:
    """Return the number of threads for an image, at most `threads`, or the CPU count if that is None."""
    if threads is not None and threads < 1:
        raise InputError(f"threads must be at least 1, not {threads}")
    useful_count = pixel_count // _PIXELS_PER_THREAD
    return min(threads or get_cpu_count(), useful_count) if useful_count > 1 else 1


def run_in_parallel(function: Callable[[slice], object], count: int, threads: int) -> None:
    """Call `function` on one slice per thread. The slices partition `range(count)`."""
    if threads == 1:
        function(slice(0, count))
        return
    chunks = [slice(count * index // threads, count * (index + 1) // threads) for index in range(threads)]
    with ThreadPoolExecutor(threads - 1) as pool:
        results = pool.map(function, chunks[1:])
        function(chunks[0])
        list(results)
