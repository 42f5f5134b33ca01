"""Size limits and error translation that all readers share."""

import math
from pathlib import Path

from qemsp_cli.errors import InputError, OutputError, QemspError
from qemsp_cli.io.options import MAX_STREAMED_PIXELS


class StreamingLimitError(InputError):
    """A file has more pixels than any option allows."""


def check_pixel_limit(shape: tuple[int, ...], max_pixels: int) -> None:
    """Raise InputError if an array of `shape` has more than `max_pixels` elements."""
    if math.prod(shape) > max_pixels:
        size = "×".join(map(str, shape[::-1]))
        raise InputError(f"{size} is over the limit of {max_pixels:,} pixels; increase --max-pixels")


def check_streaming_limit(shape: tuple[int, ...]) -> None:
    """Raise InputError if `shape` is too large even for windowed processing."""
    if (pixel_count := math.prod(shape)) > MAX_STREAMED_PIXELS:
        raise StreamingLimitError(
            f"has {pixel_count:,} pixels, over the limit of {MAX_STREAMED_PIXELS / 1e9:g} gigapixels, which "
            "--max-pixels cannot raise; split it, or select a smaller pyramid level with --level"
        )


class translate_read_errors:  # @contextmanager would add 10% to the time per thumbnail
    """Convert any exception that a decoder raises to an InputError for `path`."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def __enter__(self) -> None:
        pass

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        if not isinstance(error, Exception) or isinstance(error, MemoryError | OutputError):
            return
        if isinstance(error, QemspError):
            error_class = type(error) if isinstance(error, InputError) else InputError
            raise error_class(str(error), getattr(error, "path", None) or self._path) from error
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"cannot be read ({error.strerror})", self._path) from error
        cause = " ".join(str(error).split())
        message = f"is damaged or not a {self._path.suffix} file ({cause}); save or copy it again"
        raise InputError(message, self._path) from error
