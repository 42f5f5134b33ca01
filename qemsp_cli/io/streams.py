"""Pipes, devices and inherited file descriptors, which can be read or written only once and in order."""

import os
import re
import shutil
import stat
from pathlib import Path
from typing import IO, Any

from qemsp_cli.errors import UsageError
from qemsp_cli.io import suffixes

_STANDARD_DESCRIPTORS = {"/dev/stdin": 0, "/dev/stdout": 1, "/dev/stderr": 2}
_DESCRIPTOR_PATH = re.compile(r"/(?:dev|proc/self)/fd/(\d+)")
_HEAD_BYTES = 16
_NUMERIC_TEXT = re.compile(rb"-?\d[-+.,e\d\s]*")


def get_descriptor(path: str) -> int | None:
    """Return the file descriptor that a path such as /dev/stdin or /dev/fd/63 names, or None."""
    match = _DESCRIPTOR_PATH.fullmatch(path)
    return int(match[1]) if match else _STANDARD_DESCRIPTORS.get(path)


def is_stream(path: str) -> bool:
    """Return whether `path` is a pipe, a character device, or a descriptor of any type of file."""
    if get_descriptor(path) is not None:
        return True
    return os.path.exists(path) and stat.S_IFMT(os.stat(path).st_mode) in (stat.S_IFIFO, stat.S_IFCHR)


def open_stream(path: str, mode: str) -> IO[Any]:
    """Open `path`. A descriptor is used as it is, since reopening truncates a file and fails for a socket."""
    descriptor = get_descriptor(path)
    return open(path, mode) if descriptor is None else open(descriptor, mode, closefd=False)


def copy_stream(path: str, directory: Path) -> Path:
    """Copy the stream at `path` to a file in `directory`, with the suffix of its format, and return that."""
    stem, named_suffix = suffixes.split_suffix(os.path.basename(path))
    with open_stream(path, "rb") as stream:
        if stream.isatty():
            raise UsageError(f"{path} is a terminal; pipe an image into it, or pass a file")
        if not (head := stream.read(_HEAD_BYTES)):
            raise UsageError(f"{path} is empty, but an image is expected; check the command that writes it")
        detected_suffix = ".csv" if _NUMERIC_TEXT.fullmatch(head) else suffixes.detect_suffix(head)
        if not (suffix := named_suffix if named_suffix in suffixes.TEXT else detected_suffix):
            raise UsageError(
                f"{path} has the unknown file signature {head[:4]!r}; pipe a PNG, JPEG, TIFF or .npy file, "
                "or pass - for a list of paths"
            )
        spooled_path = directory / f"{stem}{suffix}"
        try:
            with spooled_path.open("wb") as file:
                file.write(head)
                shutil.copyfileobj(stream, file)
        except OSError as error:
            raise UsageError(
                f"cannot copy {path} to {directory.parent}: {error.strerror}; set TMPDIR to another directory"
            ) from error
    return spooled_path
