"""The executor for a single task. A kernel in the main thread would block KeyboardInterrupt."""

import threading
from collections.abc import Callable, Iterator

from qemsp_cli.batch.executors import Executor, FinishedChunk, worker
from qemsp_cli.batch.tasks import Task, TaskResult


class ThreadExecutor(Executor):
    """Runs one chunk at a time in a daemon thread, which unlike a pool's thread does not delay exit."""

    def __init__(self, thread_count: int | None, print_message: Callable[[str], None]) -> None:
        self._thread_count = thread_count
        self._print_message = print_message
        self._chunk: list[Task] = []

    def has_capacity(self, is_isolated: bool) -> bool:
        return not self._chunk

    def submit_chunk(self, chunk: list[Task], is_isolated: bool) -> None:
        self._chunk = chunk
        self._thread = threading.Thread(target=self._run_chunk, daemon=True)
        self._thread.start()

    def collect_chunks(self, timeout_seconds: float) -> Iterator[FinishedChunk]:
        self._thread.join(timeout_seconds)
        if not self._thread.is_alive():
            if isinstance(self._response, BaseException):
                raise self._response
            chunk = self._chunk
            self._chunk = []
            yield chunk, self._response

    def _run_chunk(self) -> None:
        self._response: list[TaskResult] | BaseException
        try:
            with worker.forward_jit_logs(self._print_message):
                self._response = worker.run_chunk(self._job, self._chunk, self._thread_count)
        except BaseException as error:
            self._response = error
