"""Atomic writes and locking in an output directory that several processes and hosts may share."""

import errno
import hashlib
import os
import re
import shutil
import socket
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from qemsp_cli.errors import InputError, OutputError, UsageError

_SCRATCH_PREFIX = ".partial-"
_STALE_SECONDS = 900  # a running command touches its scratch directory several times per second
_LEASE_SECONDS = 60


def write_atomically(path: str | Path, data: bytes | Iterable[bytes], scratch_directory: Path) -> None:
    """Write `data` to a temporary file in `scratch_directory`, then rename it to `path`."""
    temporary_path = scratch_directory / os.urandom(8).hex()
    with translate_write_errors(path):
        with temporary_path.open("wb") as file:
            file.writelines([data] if isinstance(data, bytes) else data)
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        os.replace(temporary_path, path)


@contextmanager
def translate_write_errors(path: str | Path) -> Iterator[None]:
    """Convert an OSError to OutputError, or to InputError if only this input's name causes it."""
    try:
        yield
    except OSError as error:
        if error.errno == errno.ENAMETOOLONG:
            raise InputError("file name is too long for its output paths; shorten it") from error
        reason = error.strerror or error
        raise OutputError(f"cannot write {path}: {reason}; fix the cause and rerun to resume") from error


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Hold an exclusive lock on an output directory.

    The lock is a renewed lease, because flock is unsupported or node-local on some shared file systems.
    It expires when its local process dies, or after `_LEASE_SECONDS` without renewal.
    """
    from filelock import SoftFileLease, Timeout

    lease = SoftFileLease(directory / ".holder", lease_duration=_LEASE_SECONDS, poll_interval=0.005)
    with translate_write_errors(lease.lock_file):
        while not lease.is_locked:
            with suppress(Timeout):
                lease.acquire(timeout=1)
            if not lease.is_locked:
                _invalidate_empty_lease(lease.lock_file)
    try:
        yield
    finally:
        lease.release()


def _invalidate_empty_lease(path: str) -> None:
    """Write a byte to an empty lease file, which a kill can leave: filelock reclaims only nonempty ones."""
    with suppress(FileNotFoundError, PermissionError), open(path, "r+b") as file:
        if not file.read(1):
            file.write(b"?")


def make_scratch_path(output_directory: Path) -> Path:
    """Return a unique scratch directory path whose name identifies this host and process."""
    return output_directory / f"{_SCRATCH_PREFIX}{_get_host_id()}-{os.getpid()}-{os.urandom(4).hex()}"


@contextmanager
def create_scratch_directory(path: Path) -> Iterator[None]:
    """Create `path` for the duration of the context, and delete the stale scratch directories beside it."""
    try:
        path.mkdir(parents=True)
    except OSError as error:
        message = f"cannot write to {path.parent}: {error.strerror}; choose another output directory"
        raise UsageError(message) from error
    try:
        for directory in path.parent.glob(f"{_SCRATCH_PREFIX}*-[0-9]*-[0-9a-f]*"):
            with suppress(FileNotFoundError):
                if directory != path and _is_stale(directory, server_time=path.stat().st_mtime):
                    shutil.rmtree(directory, ignore_errors=True)
        yield
    finally:
        shutil.rmtree(path, ignore_errors=True)


def _is_stale(directory: Path, server_time: float) -> bool:
    """Return whether a scratch directory's local process has exited, or its remote one has timed out."""
    if match := re.match(rf"{_SCRATCH_PREFIX}{_get_host_id()}-(\d+)", directory.name):
        from psutil import pid_exists

        return not pid_exists(int(match[1]))
    return directory.stat().st_mtime < server_time - _STALE_SECONDS


@cache
def _get_host_id() -> str:
    """Return a hash of the host name and PID namespace, within which process ids are unique."""
    namespace = 0
    with suppress(OSError):
        namespace = os.stat("/proc/self/ns/pid").st_ino
    return hashlib.sha256(f"{socket.gethostname()} {namespace}".encode()).hexdigest()[:8]
