"""The executor for local processes. ProcessPoolExecutor cannot tell which task killed a worker."""

import gc
import heapq
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from importlib import import_module
from multiprocessing.connection import wait
from typing import Any

from qemsp_cli import resources
from qemsp_cli.batch.executors import Executor, FinishedChunk, worker
from qemsp_cli.batch.job import Job
from qemsp_cli.batch.tasks import Batch, Task, TaskResult
from qemsp_cli.tuning import configure_process

_IDLE_WORKER_BYTES = 200 << 20  # with its libraries loaded
_SAMPLE_SIZE = 16
_DESCRIPTORS_PER_WORKER = 3
_RESERVED_DESCRIPTORS = 32


class ProcessExecutor(Executor):
    """Runs chunks in worker processes, with one pipe each, and replaces the workers that die."""

    def __init__(self, core_count: int | None, print_message: Callable[[str], None]) -> None:
        self._core_count = core_count
        self._print_message = print_message
        self._processes: dict[Any, Any] = {}  # by the parent's end of the pipe
        self._running: dict[Any, list[Task]] = {}

    def start_workers(self, job: Job, batch: Batch) -> None:
        """Start a worker per core, within the descriptor limit and, without -j, the available memory."""
        super().start_workers(job, batch)
        core_count = self._core_count or resources.get_cpu_count()
        count = min(core_count, len(batch.paths))
        limit = resources.raise_descriptor_limit(_RESERVED_DESCRIPTORS + _DESCRIPTORS_PER_WORKER * count)
        count = min(count, (limit - _RESERVED_DESCRIPTORS) // _DESCRIPTORS_PER_WORKER)
        is_memory_limited = self._core_count is None and count > 1
        if is_memory_limited:
            available_bytes = resources.get_available_memory()
            count = min(count, available_bytes // _IDLE_WORKER_BYTES)
        if _can_fork():
            for module in job.list_preloaded_modules():
                import_module(module)
        pipes = [self._start_worker() for _ in range(max(count, 1))]
        if is_memory_limited:
            task_bytes = 0
            with suppress(EOFError, OSError):  # a header that kills the worker is reported by its task
                pipes[0].send((_estimate_peak_memory, _sample_tasks(batch)))
                while isinstance(response := pipes[0].recv(), str):
                    self._print_message(response)
                task_bytes = response
            for pipe in pipes[max(available_bytes // (_IDLE_WORKER_BYTES + task_bytes), 1) :]:
                self._stop_worker(pipe)
        self.concurrency = len(self._processes)
        self._thread_count = core_count // self.concurrency

    def has_capacity(self, is_isolated: bool) -> bool:
        return len(self._running) < self.concurrency

    def submit_chunk(self, chunk: list[Task], is_isolated: bool) -> None:
        pipe = next(pipe for pipe in self._processes if pipe not in self._running)
        if not self._processes[pipe].is_alive():
            self._stop_worker(pipe)
            pipe = self._start_worker()
        self._running[pipe] = chunk
        with suppress(OSError):  # `collect_chunks` detects a dead worker
            pipe.send((_run_chunk, chunk, self._thread_count))

    def collect_chunks(self, timeout_seconds: float) -> Iterator[FinishedChunk]:
        ready_pipes: list[Any] = wait(list(self._running), timeout_seconds)
        for pipe in ready_pipes:
            try:
                response = pipe.recv()
            except EOFError, OSError:
                self._stop_worker(pipe)
                self._start_worker()
                yield self._running.pop(pipe), None
                continue
            if isinstance(response, BaseException):
                raise response
            if isinstance(response, str):
                self._print_message(response)
            else:
                chunk = self._running.pop(pipe)
                yield chunk, [TaskResult(task, *row) for task, row in zip(chunk, response, strict=False)]

    def stop_workers(self) -> None:
        for process in self._processes.values():
            process.kill()  # workers have no state to save, and kernels cannot be interrupted
        for pipe in list(self._processes):
            self._stop_worker(pipe)

    def _start_worker(self) -> Any:
        """Start a process and return the parent's end of its pipe."""
        context: Any = multiprocessing.get_context("fork" if _can_fork() else "spawn")
        parent_pipe, child_pipe = context.Pipe()
        process = context.Process(target=_serve_requests, args=(self._job, child_pipe), daemon=True)
        with child_pipe, ExitStack() as stack:
            if hasattr(signal, "pthread_sigmask"):  # inherited, so Ctrl-C prints no traceback at startup
                previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
                stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, previous_mask)
            process.start()
            self._processes[parent_pipe] = process
        return parent_pipe

    def _stop_worker(self, pipe: Any) -> None:
        with pipe:
            process = self._processes.pop(pipe)
            process.kill()
            process.join()
            process.close()


def _can_fork() -> bool:
    """Return whether forking, which shares the imports, is safe: on Linux, without other threads."""
    return sys.platform == "linux" and threading.active_count() == 1


def _sample_tasks(batch: Batch) -> list[Task]:
    """Return the tasks of the largest files and, since large images can compress well, evenly spaced ones."""
    file_sizes = {}
    for name, path in batch.paths.items():
        with suppress(OSError):
            file_sizes[name] = os.path.getsize(path)
    largest_names = heapq.nlargest(_SAMPLE_SIZE, file_sizes, key=file_sizes.__getitem__)
    spaced_names = list(batch.paths)[:: len(batch.paths) // _SAMPLE_SIZE + 1]
    names = {*largest_names, *spaced_names}
    return [batch.create_task(name) for name in names if os.path.isfile(batch.paths[name])]


def _estimate_peak_memory(job: Job, tasks: list[Task]) -> int:
    peak_bytes = 0
    for task in tasks:
        with suppress(Exception):  # reported when the task runs
            peak_bytes = max(peak_bytes, job.estimate_memory(task))
    return peak_bytes


def _run_chunk(job: Job, chunk: list[Task], thread_count: int) -> list[tuple[Any, ...]]:
    return [result[1:] for result in worker.run_chunk(job, chunk, thread_count)]  # the parent has the tasks


def _serve_requests(job: Job, pipe: Any) -> None:
    """Answer each (function, *arguments) request with its result or exception. Strings are log messages."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C and stops the workers
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    gc.freeze()  # keeps the inherited pages shared
    configure_process()
    with worker.forward_jit_logs(pipe.send), suppress(EOFError, OSError):
        while True:
            function, *arguments = pipe.recv()
            try:
                response = function(job, *arguments)
            except Exception as error:
                response = error
            pipe.send(response)


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
