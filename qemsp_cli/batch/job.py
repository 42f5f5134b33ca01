"""The interface that every command implements for one image, and that every executor runs."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from qemsp_cli.batch.tasks import Batch, Task, TaskResult
from qemsp_cli.batch.workspace import Workspace, get_scratch_prefix
from qemsp_cli.errors import InputError
from qemsp_cli.io.options import ReadOptions
from qemsp_cli.io.sidecars import directories_without_sidecars
from qemsp_cli.runs.digests import InputHasher, hash_file
from qemsp_cli.runs.incremental import RebuildPlanner
from qemsp_cli.runs.request import Target
from qemsp_cli.runs.rows import ExtraOptions


class Destination(NamedTuple):
    """The runs that a job writes to."""

    targets: list[Target]
    scratch_directory: Path
    force: bool
    has_new_images: bool
    directories_without_sidecars: frozenset[str]


@dataclass(frozen=True, kw_only=True)
class Job(ABC):
    """What one command computes for one image."""

    command: ClassVar[str]
    main_directory: ClassVar[str] = "labels"  # of the main output, relative to the run
    modules: ClassVar[tuple[str, ...]] = ()  # imported before the workers fork, so that they share them
    read_options: ReadOptions = ReadOptions()  # noqa: RUF009, since it is frozen
    # Every setting that affects the main output, except `variable`. None and False count as absent, so a
    # new option does not invalidate existing runs.
    options: dict[str, Any] = field(default_factory=dict)
    variable: tuple[str, Sequence[Any]] | None = None  # a setting and its values, several for a sweep
    extras: tuple[str, ...] = ()  # the requested output types other than "main"
    # Unlike `options`, these outdate only the extras that they affect.
    extra_options: ExtraOptions = ExtraOptions()  # noqa: RUF009, since it is immutable
    destination: Destination | None = None  # set by `run_batch`; None for a job that writes no files

    @abstractmethod
    def process_image(self, task: Task, workspace: Workspace) -> Any:
        """Write the outputs for each of `workspace.values`, or return a result if there are no files."""

    def estimate_memory(self, task: Task) -> int:
        """Return the approximate peak memory of `task` in bytes."""
        return 0

    def check_batch(self, batch: Batch) -> None:  # noqa: B027
        """Raise UsageError, before anything is written, if `batch` is known to fail."""

    def check_limits(self, task: Task) -> None:  # noqa: B027
        """Raise InputError if the headers of the task's files show that it exceeds a limit."""

    def create_shared_files(self) -> dict[str, bytes]:
        """Return the contents, by relative path, of the files that belong to no single image."""
        return {}

    def list_inputs(self, task: Task) -> list[str]:
        """Return the files that the outputs of `task` depend on."""
        return [source.path for sources in task.sources.values() for source in sources]

    def hash_input(self, path: str) -> bytes:
        """Return a digest of the file's contents, since copies and checkouts change modification times."""
        return hash_file(path)

    def create_hasher(self) -> InputHasher:
        """Return a hasher for the inputs of one task."""
        return InputHasher(self.hash_input, self.read_options.level or 0)

    def list_preloaded_modules(self) -> tuple[str, ...]:
        """Return `modules`, or none if every image may be up to date."""
        has_work = not self.destination or self.destination.force or self.destination.has_new_images
        return self.modules if has_work else ()

    def may_be_up_to_date(self, task: Task) -> bool:
        """Return whether `task` has stored results, which a lower --max-pixels must not invalidate."""
        if not self.destination or self.destination.force:
            return False
        return all(row and row.status == "ok" for row in task.old_rows)

    def run_task(self, task: Task, threads: int | None) -> TaskResult:
        """Call `process_image`, unless all outputs of `task` are up to date."""
        listed_directories = (
            self.destination.directories_without_sidecars if self.destination else frozenset()
        )
        with (
            directories_without_sidecars.set(listed_directories),
            closing(Workspace(threads, self.main_directory)) as workspace,
        ):
            if self.destination:
                self._plan_rebuilds(task, self.destination, workspace)
            is_skipped = bool(self.destination) and not workspace.rebuilds
            value = None if is_skipped else self.process_image(task, workspace)
        result = workspace.finished_plans if self.destination else value
        return TaskResult(task, result, tuple(workspace.errors), tuple(workspace.warnings), is_skipped)

    def _plan_rebuilds(self, task: Task, destination: Destination, workspace: Workspace) -> None:
        for sources in task.sources.values():
            for source in sources:
                source.require_path()
        hasher = self.create_hasher()
        planner = RebuildPlanner(task.name, task.path, self.list_inputs(task), hasher, destination.force)
        for index, (target, old_row) in enumerate(zip(destination.targets, task.old_rows, strict=True)):
            try:
                plan = planner.plan_rebuild(target, old_row, self.extras, self.extra_options)
            except InputError as error:
                workspace.errors.append(f"{error.path or task.path}: {error}")
                continue
            if plan.to_write:
                workspace.rebuilds[target.value] = index, target, plan
            elif plan.row != old_row:
                workspace.finished_plans[index] = plan
        workspace.warnings += planner.warnings
        if workspace.rebuilds:
            workspace.scratch_prefix = get_scratch_prefix(destination.scratch_directory, task.name)
