"""The code that runs inside a worker of any executor."""

import logging
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from qemsp_cli.batch.job import Job
from qemsp_cli.batch.provenance import verify_sources
from qemsp_cli.batch.tasks import Task, TaskResult
from qemsp_cli.errors import InputError, OutputError, UsageError
from qemsp_cli.io.suffixes import GDAL, get_suffix
from qemsp_cli.notices import collect_notices

# The parent spends about 3 ms on each chunk. It redistributes the remaining tasks, which balances slow ones.
_CHUNK_SECONDS = 0.4
_LARGE_FILE_BYTES = 1 << 18  # below this, hashing a file costs about as much as parsing its header


def run_chunk(job: Job, tasks: Sequence[Task], thread_count: int | None) -> list[TaskResult]:
    """Return the results of the leading `tasks` that start within `_CHUNK_SECONDS`."""
    results = []
    deadline = time.monotonic() + _CHUNK_SECONDS
    for task in tasks:
        try:
            with collect_notices(task.path) as notices:
                if not job.may_be_up_to_date(task) and _has_large_input(task):
                    job.check_limits(task)
                result = job.run_task(verify_sources(task), thread_count)
            results.append(result._replace(warnings=(*notices, *result.warnings)) if notices else result)
        except OutputError:
            raise
        except Exception as error:
            results.append(TaskResult(task, errors=(format_error(error, task.path),)))
        if time.monotonic() > deadline:
            break
    return results


def _has_large_input(task: Task) -> bool:
    """Return whether hashing the task's files may be slow. A small VRT or .hdr can refer to large files."""
    for sources in task.sources.values():
        for source in sources:
            for path in filter(None, (source.path, source.image_path)):
                with suppress(OSError):
                    if os.stat(path).st_size >= _LARGE_FILE_BYTES or get_suffix(path) in GDAL:
                        return True
    return False


def format_error(error: Exception, path: str) -> str:
    """Return a one-line message for an `error` that occurred while processing `path`."""
    if isinstance(error, InputError):
        return f"{error.path or path}: {error}"
    if isinstance(error, UsageError):  # such as a missing extra that only this file needs
        return f"{path}: {error}"
    if isinstance(error, MemoryError):
        return f"{path}: not enough memory; lower -j"
    return f"{path}: unexpected {type(error).__name__} ({error}); please report this"


class _LogForwarder(logging.Handler):
    callback: Callable[[str], None]

    def emit(self, record: logging.LogRecord) -> None:
        self.callback(record.getMessage())


@contextmanager
def forward_jit_logs(callback: Callable[[str], None]) -> Iterator[None]:
    """Pass the messages about kernel compilation to `callback`."""
    logger = logging.getLogger("qemsp_cli.jit")
    previous_level = logger.level
    handler = _LogForwarder()
    handler.callback = callback
    logger.setLevel(logging.DEBUG)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(previous_level)
