"""Executor selection, and the distribution and retry of a batch's tasks."""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, closing, nullcontext
from functools import cache
from itertools import chain

from qemsp_cli.batch.executors import Executor
from qemsp_cli.batch.executors.process import ProcessExecutor
from qemsp_cli.batch.executors.thread import ThreadExecutor
from qemsp_cli.batch.job import Job
from qemsp_cli.batch.tasks import Batch, Execution, Reporter, Task, TaskResult
from qemsp_cli.errors import make_missing_extra_error

_MAX_CHUNK_SIZE = 512
_POLL_SECONDS = 0.2  # on Windows, a wait without timeout blocks Ctrl-C


def run_job(job: Job, batch: Batch, execution: Execution, reporter: Reporter) -> Iterator[TaskResult]:
    """Yield and report each task's result, in completion order."""
    with (
        open_executor(execution, len(batch.paths), reporter.print_message) as executor,
        closing(run_tasks(job, executor, batch)) as result_lists,
    ):
        reporter.start_batch(len(batch.paths))
        for result in chain.from_iterable(result_lists):
            reporter.add_result(result)
            yield result


def open_executor(
    execution: Execution, task_count: int, print_message: Callable[[str], None]
) -> AbstractContextManager[Executor]:
    """Return a context manager for the executor that suits `execution` and `task_count`."""
    print_once = cache(print_message)  # all workers send the same messages
    if not execution.scheduler:
        executor_class = ProcessExecutor if task_count > 1 else ThreadExecutor
        return nullcontext(executor_class(execution.jobs, print_once))
    try:
        from qemsp_cli.batch.executors.dask import connect_to_scheduler
    except ImportError:
        raise make_missing_extra_error("--scheduler", "cluster") from None
    return connect_to_scheduler(execution.scheduler, print_once)


def run_tasks(job: Job, executor: Executor, batch: Batch) -> Generator[list[TaskResult]]:
    """Yield the new results, possibly none, after each poll. Retry a dead worker's tasks in isolation."""
    pending_names = deque(batch.paths)
    retry_queue = deque[Task]()
    retried_names = set[str]()
    running_count = 0
    results: list[TaskResult] = []
    try:
        executor.start_workers(job, batch)
        while True:
            while retry_queue and executor.has_capacity(is_isolated=True):
                executor.submit_chunk([retry_queue.popleft()], is_isolated=True)
                running_count += 1
            while pending_names and not retry_queue and executor.has_capacity(is_isolated=False):
                size = min(len(pending_names) // (2 * executor.concurrency) + 1, _MAX_CHUNK_SIZE)
                chunk = [batch.create_task(pending_names.popleft()) for _ in range(size)]
                executor.submit_chunk(chunk, is_isolated=False)
                running_count += 1
            yield results  # after submitting, so that the workers stay busy while the caller handles them
            if not (running_count or pending_names or retry_queue):
                return
            results = []
            for chunk, chunk_results in executor.collect_chunks(_POLL_SECONDS):
                running_count -= 1
                if chunk_results is not None:
                    results += chunk_results
                    pending_names.extendleft(task.name for task in reversed(chunk[len(chunk_results) :]))
                elif chunk[0].name in retried_names:
                    error = f"{chunk[0].path}: its worker was killed twice, probably out of memory; lower -j"
                    results.append(TaskResult(chunk[0], errors=(error,)))
                else:
                    retry_queue += chunk
                    retried_names.update(task.name for task in chunk)
    finally:
        executor.stop_workers()
