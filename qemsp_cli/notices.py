"""Notices: messages about an input whose interpretation depends on its values, or that loses metadata."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar


class InputWarning(UserWarning):
    """The category under which the Python API reports a notice."""


_collector = ContextVar[tuple[str, list[str]] | None]("notice_collector", default=None)


def emit_notice(message: str, path: object = None) -> None:
    """Report `message` about the file at `path` to the active collector, or else as an `InputWarning`."""
    if (collector := _collector.get()) is None:
        warnings.warn(f"{path}: {message}" if path else message, InputWarning, stacklevel=2)
        return
    default_path, notices = collector
    if (notice := f"{path or default_path}: {message}") not in notices:
        notices.append(notice)


@contextmanager
def collect_notices(default_path: str) -> Iterator[list[str]]:
    """Yield a list that receives this thread's distinct notices. Those without a path get `default_path`."""
    notices: list[str] = []
    with _collector.set((default_path, notices)):
        yield notices


def escape_unprintable(text: str) -> str:
    """Return `text` with a backslash escape for each unprintable character, such as a newline."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
