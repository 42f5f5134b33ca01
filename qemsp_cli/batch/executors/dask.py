"""The executor for a Dask cluster that shares this machine's file system."""

import logging
import math
import queue
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import psutil
from distributed import Client, KilledWorker, get_worker

from qemsp_cli.batch.executors import Executor, FinishedChunk, worker
from qemsp_cli.batch.job import Job
from qemsp_cli.batch.tasks import Batch, Task, TaskResult
from qemsp_cli.errors import OutputError, UsageError
from qemsp_cli.resources import apply_resident_limit

_CONNECT_SECONDS = 5
_REFRESH_SECONDS = 1
_CHUNKS_PER_THREAD = 2  # one is queued, so that the thread is never idle
_PLACEHOLDER_SECONDS = 0.5  # the duration that Dask assumes for a task that has never run
_MAX_PLACEHOLDERS = 1000
_USABLE_FRACTION = 0.8  # of the memory limit; Dask pauses a worker above 0.8 and terminates it above 0.95
_RELEASE_FRACTION = 0.6
_MONITOR_SECONDS = 0.01


@contextmanager
def connect_to_scheduler(address: str, print_message: Callable[[str], None]) -> Iterator[Executor]:
    """Yield an executor for the scheduler at `address`, and convert connection failures to qemsp errors."""
    with ExitStack() as stack:
        stack.callback(logging.disable, logging.root.manager.disable)
        logging.disable()  # Dask logs tracebacks for the errors that are reported below
        try:
            client = stack.enter_context(Client(address, timeout=_CONNECT_SECONDS, set_as_default=False))
        except (OSError, ValueError) as error:
            raise UsageError(f"no Dask scheduler at {address}; start one with: dask scheduler") from error
        try:
            yield DaskExecutor(client, address, print_message)
        except Exception as error:
            if client.status == "running" and not isinstance(error, OSError):
                raise
            raise OutputError(f"lost the connection to scheduler {address}; restart it and rerun") from error


class DaskExecutor(Executor):
    """Pins each chunk to a worker, since Dask's own retries would let one image kill many workers."""

    def __init__(self, client: Any, address: str, print_message: Callable[[str], None]) -> None:
        self._client = client
        self._address = address
        self._print_message = print_message
        self._slot_counts: dict[str, int] = {}  # by worker address; a chunk uses one slot, or all if isolated
        self._used_slots = Counter[str]()
        self._running: dict[Any, tuple[list[Task], str, int]] = {}  # (chunk, worker address, slots) by future
        self._finished = queue.SimpleQueue[Any]()
        self._next_refresh_time = -math.inf

    def start_workers(self, job: Job, batch: Batch) -> None:
        super().start_workers(job, batch)
        self._backlog = _Backlog(self._client, len(batch.paths))
        self._refresh_workers()
        if not self._slot_counts:
            self._print_message(f"Waiting for a worker. Start one with: dask worker {self._address}")

    def has_capacity(self, is_isolated: bool) -> bool:
        return any(
            self._used_slots[address] < (1 if is_isolated else slot_count)
            for address, slot_count in self._slot_counts.items()
        )

    def submit_chunk(self, chunk: list[Task], is_isolated: bool) -> None:
        address = min(self._slot_counts, key=lambda key: self._used_slots[key] / self._slot_counts[key])
        slot_count = self._slot_counts[address] if is_isolated else 1
        # Bind the arguments, because Dask would unpack the named tuples among them.
        future = self._client.submit(partial(_run_chunk, self._job, chunk), workers=[address], pure=False)
        self._running[future] = chunk, address, slot_count
        self._used_slots[address] += slot_count
        future.add_done_callback(self._finished.put)

    def collect_chunks(self, timeout_seconds: float) -> Iterator[FinishedChunk]:
        finished = set[Any]()
        with suppress(queue.Empty):
            while True:
                finished.add(self._finished.get(timeout=0 if finished else timeout_seconds))
        self._refresh_workers()
        for future, (chunk, address, slot_count) in list(self._running.items()):
            if future in finished or address not in self._slot_counts:
                del self._running[future]
                self._used_slots[address] -= slot_count
                yield chunk, self._fetch_results(future, address)

    def _fetch_results(self, future: Any, address: str) -> list[TaskResult] | None:
        """Return the results of `future`, or None if its worker dies before or during the transfer."""
        with suppress(KilledWorker):
            while address in self._slot_counts:
                with suppress(TimeoutError):
                    results, seconds = future.result(timeout=_REFRESH_SECONDS)
                    self._backlog.record_chunk(len(results), seconds)
                    return results
                self._refresh_workers()
        future.cancel()
        return None

    def _refresh_workers(self) -> None:
        """Update the worker list and the backlog, at most once per `_REFRESH_SECONDS`."""
        if self._client.status != "running":
            raise ConnectionError
        if time.monotonic() >= self._next_refresh_time:
            thread_counts = self._client.nthreads().items()
            self._slot_counts = {address: _CHUNKS_PER_THREAD * count for address, count in thread_counts}
            self.concurrency = sum(self._slot_counts.values())
            self._backlog.update_placeholders()
            self._next_refresh_time = time.monotonic() + _REFRESH_SECONDS


class _Backlog:
    """Represents the remaining images as unrunnable tasks, by which an adaptive cluster scales."""

    def __init__(self, client: Any, image_count: int) -> None:
        self._client = client
        self._image_count = image_count
        self._completed_count = 0
        self._thread_seconds = 0.0
        self._placeholders: list[Any] = []

    def record_chunk(self, image_count: int, seconds: float) -> None:
        """Add a finished chunk to the estimate of the time per image."""
        self._completed_count += image_count
        self._thread_seconds += seconds

    def update_placeholders(self) -> None:
        """Match the placeholders' duration to the estimated remaining time, with at most one per image."""
        remaining_count = self._image_count - self._completed_count
        remaining_seconds = remaining_count * self._thread_seconds / max(self._completed_count, 1)
        count = max(math.ceil(remaining_seconds / _PLACEHOLDER_SECONDS), 1)
        count = min(count, remaining_count, _MAX_PLACEHOLDERS)
        del self._placeholders[count:]  # Dask cancels a task whose future is deleted
        if indices := range(len(self._placeholders), count):
            unavailable_resources = {"qemsp-backlog": 1}
            self._placeholders += self._client.map(int, indices, pure=False, resources=unavailable_resources)


def _run_chunk(job: Job, chunk: list[Task]) -> tuple[list[TaskResult], float]:
    """Return the results of `chunk` and its duration in seconds."""
    start_time = time.monotonic()
    with apply_worker_memory_limit():
        return worker.run_chunk(job, chunk, 1), time.monotonic() - start_time


@contextmanager
def apply_worker_memory_limit() -> Iterator[None]:
    """Keep the resident set within the current Dask worker's limit, so that larger images are streamed."""
    dask_worker = get_worker()
    with ExitStack() as stack:
        if limit_bytes := dask_worker.memory_manager.memory_limit:
            stop_event = threading.Event()
            stack.callback(stop_event.set)
            threading.Thread(target=_monitor_memory, args=(limit_bytes, stop_event), daemon=True).start()
            usable_bytes = int(_USABLE_FRACTION * limit_bytes)
            stack.enter_context(apply_resident_limit(usable_bytes, dask_worker.state.nthreads))
        yield


def _monitor_memory(limit_bytes: int, stop_event: threading.Event) -> None:
    """Release mapped scratch pages near `limit_bytes`, because Dask counts them as used memory."""
    from qemsp_cli.core.scratch import release_mapped_pages  # imports Numba, which the client does not need

    process = psutil.Process()
    while not stop_event.wait(_MONITOR_SECONDS):
        if process.memory_info().rss > _RELEASE_FRACTION * limit_bytes:
            release_mapped_pages()
