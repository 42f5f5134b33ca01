"""The interface of the thread, process and Dask executors."""

from abc import ABC, abstractmethod
from collections.abc import Iterable

from qemsp_cli.batch.job import Job
from qemsp_cli.batch.tasks import Batch, Task, TaskResult

type FinishedChunk = tuple[list[Task], list[TaskResult] | None]  # no results if the worker died


class Executor(ABC):
    """Runs chunks of one job's tasks on workers."""

    concurrency = 1  # the maximum number of submitted chunks

    def start_workers(self, job: Job, batch: Batch) -> None:
        """Prepare the workers to run `job` on `batch`."""
        self._job = job

    @abstractmethod
    def has_capacity(self, is_isolated: bool) -> bool:
        """Return whether a chunk can be submitted. An isolated chunk needs an idle worker."""

    @abstractmethod
    def submit_chunk(self, chunk: list[Task], is_isolated: bool) -> None:
        """Send `chunk` to a worker without blocking."""

    @abstractmethod
    def collect_chunks(self, timeout_seconds: float) -> Iterable[FinishedChunk]:
        """Return the chunks that finish within `timeout_seconds`."""

    def stop_workers(self) -> None:  # noqa: B027
        """Terminate the workers that this executor started."""
