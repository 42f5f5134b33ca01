"""The allocation of image-sized arrays: in memory, or in scratch files for a raster that exceeds it."""

import errno
import math
import mmap
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from threading import Lock
from weakref import WeakSet

import numpy as np
from numba.extending import overload
from numpy.typing import DTypeLike

from qemsp_cli.errors import OutputError

_MIN_FILE_BYTES = 1 << 20
_directory = ContextVar[Path | None]("scratch_directory", default=None)
_mappings = WeakSet[mmap.mmap]()
_mappings_lock = Lock()


@contextmanager
def use_scratch_directory(directory: Path) -> Iterator[None]:
    """Back this thread's large arrays by memory-mapped files in `directory`, in a `with` block."""
    with _directory.set(directory):
        yield


def allocate_array(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Return an uninitialized array. Its scratch file, if any, is unlinked, so a crash leaves none behind."""
    directory = _directory.get()
    if directory is None or (byte_count := math.prod(shape) * np.dtype(dtype).itemsize) < _MIN_FILE_BYTES:
        return np.empty(shape, dtype)
    try:
        with tempfile.TemporaryFile(dir=directory) as file:
            file.truncate(byte_count)
            mapping = mmap.mmap(file.fileno(), int(byte_count))
    except OSError as error:
        if error.errno == errno.ENOMEM:
            raise MemoryError from error
        raise OutputError(
            f"cannot write a scratch file of {byte_count:,} bytes in {directory}: {error.strerror or error}; "
            "free disk space or choose another output directory with -o, then run again"
        ) from error
    with _mappings_lock:
        _mappings.add(mapping)
    return np.frombuffer(mapping, dtype).reshape(shape)


def release_mapped_pages() -> None:
    """Remove the pages of all file-backed arrays from the resident set. Their contents are unchanged."""
    with _mappings_lock:
        mappings = list(_mappings)
    if hasattr(mmap, "MADV_DONTNEED"):  # not on Windows
        for mapping in mappings:
            mapping.madvise(mmap.MADV_DONTNEED)


@overload(allocate_array)
def _allocate_in_kernel(shape, dtype):  # type: ignore[no-untyped-def]  # Numba compares the two signatures
    return lambda shape, dtype: np.empty(shape, dtype)
