"""Run a job that writes files: prepare the output directory, run the tasks and commit their outputs."""

from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from qemsp_cli.batch.discovery import walk_directory
from qemsp_cli.batch.executors.scheduling import open_executor, run_tasks
from qemsp_cli.batch.executors.worker import format_error
from qemsp_cli.batch.job import Destination, Job
from qemsp_cli.batch.pairing import attach_auxiliary_inputs
from qemsp_cli.batch.tasks import Batch, Execution, Reporter, TaskResult
from qemsp_cli.batch.workspace import get_scratch_prefix, poll_scratch_directory, remove_paths
from qemsp_cli.errors import InputError, OutputError, QemspError
from qemsp_cli.io.atomic import create_scratch_directory, lock_directory, make_scratch_path, write_atomically
from qemsp_cli.runs.digests import find_directories_without_sidecars
from qemsp_cli.runs.directory import OutputDirectory
from qemsp_cli.runs.incremental import RebuildPlan
from qemsp_cli.runs.layout import is_within_run, list_sweep_members
from qemsp_cli.runs.manifest import read_metadata, read_rows
from qemsp_cli.runs.migration import inherit_png_format
from qemsp_cli.runs.request import Request
from qemsp_cli.runs.rows import ManifestRows, to_relative_path
from qemsp_cli.runs.success import (
    has_current_outputs,
    is_run_complete,
)

_MAX_ROWS_TO_COMPACT_ON_INTERRUPT = 10_000  # more would delay the exit by over a second


def run_batch(
    job: Job,
    batch: Batch,
    auxiliary_paths: Mapping[str, Path | None],
    output_directory: Path,
    execution: Execution,
    reporter: Reporter,
) -> None:
    """Write the missing and outdated outputs of `batch`. `auxiliary_paths` are by role, such as "mask"."""
    if not execution.sync and (metadata := read_metadata(output_directory, ignore_damage=True)):
        job = replace(job, options=inherit_png_format(job.options, metadata["settings"]))
        batch = _restore_recorded_names(batch, output_directory)
    batch = attach_auxiliary_inputs(batch, auxiliary_paths, output_directory)
    job.check_batch(batch)
    root = output_directory.resolve()
    scratch = make_scratch_path(root)
    directory = OutputDirectory(root, scratch)
    shard_index, shard_count = execution.shard
    names = list(batch.paths) if shard_count == 1 else sorted(batch.paths)[shard_index - 1 :: shard_count]
    shard = batch._replace(paths={name: batch.paths[name] for name in names}, old_rows=directory.old_rows)
    relative_paths = {
        role: to_relative_path(path.resolve(), root) for role, path in auxiliary_paths.items() if path
    }
    request = Request(
        output_directory=root,
        sources=batch.paths,
        shard_names=shard.paths,
        input_paths=batch.iter_input_paths(),
        origins=batch.origins,
        settings={"command": job.command} | job.options | relative_paths,
        variable=job.variable,
        auxiliary_roles=relative_paths,
        main_directory=job.main_directory,
        extras=job.extras,
        force=execution.force,
        sync=execution.sync,
        reads_images=batch.role == "images",
        walk_directory=walk_directory,
        list_inputs=lambda name: job.list_inputs(batch.create_task(name)),
        create_hasher=job.create_hasher,
    )
    with (
        open_executor(execution, len(names), reporter.print_message) as workers,
        create_scratch_directory(scratch),
    ):
        with lock_directory(root):
            directory.initialize_runs(request)
        del request  # frees its directory listings before the workers fork
        for file, data in job.create_shared_files().items():
            if not (root / file).exists():
                write_atomically(root / file, data, scratch)
        has_new_images = any(name not in rows for rows in directory.old_rows for name in names)
        bitmap_only = find_directories_without_sidecars(batch.paths.values())
        destination = Destination(directory.targets, scratch, execution.force, has_new_images, bitmap_only)
        reporter.start_batch(len(names))
        has_errors = False
        try:
            with closing(run_tasks(replace(job, destination=destination), workers, shard)) as chunks:
                for results in chunks:
                    results = _commit_results(results, directory)
                    has_errors = has_errors or any(result.errors for result in results)
                    _report_results(results, directory, reporter)
        except BaseException:
            with suppress(QemspError):  # a concurrent command may have written them
                directory.check_ownership()
                directory.mark_incomplete()
            if len(batch.paths) * len(directory.targets) <= _MAX_ROWS_TO_COMPACT_ON_INTERRUPT:
                with suppress(OutputError), lock_directory(root):
                    directory.compact_journals()
            raise
        with lock_directory(root):
            rows_by_run = directory.compact_journals()
            if has_errors:
                directory.mark_incomplete()
        if not has_errors:
            other_names = batch.paths.keys() - shard.paths.keys() if shard_count > 1 else set()
            complete_runs = _find_complete_runs(rows_by_run, job, batch, other_names)
            with lock_directory(root):
                directory.mark_complete(complete_runs)


def _find_complete_runs(
    rows_by_run: Mapping[Path, ManifestRows], job: Job, batch: Batch, other_names: set[str]
) -> list[Path]:
    """Return the runs with current outputs for every image. `other_names` belong to other shards."""
    runs = [run for run, rows in rows_by_run.items() if is_run_complete(run, rows)]
    for name in other_names:  # a row stays "ok" after an input changes, until its shard runs
        if runs:
            fingerprint = job.create_hasher().hash_inputs(job.list_inputs(batch.create_task(name)))
            rows = {run: rows_by_run[run][name] for run in runs if name in rows_by_run[run]}
            requirements = fingerprint, job.extras, job.extra_options
            runs = [run for run, row in rows.items() if has_current_outputs(run, row, *requirements)]
    return runs


def _restore_recorded_names(batch: Batch, root: Path) -> Batch:
    """Return `batch` with the recorded name, such as "sub/c" for "c", of each image given by its path."""
    origins = set(batch.origins)
    names_by_path = {path: name for name, path in batch.paths.items() if path in origins or "-" in origins}
    new_names = {}
    for directory in map(Path.resolve, (root, *list_sweep_members(root))) if names_by_path else ():
        for row in read_rows(directory) if read_metadata(directory, ignore_damage=True) else ():
            for path in names_by_path.keys() & row.list_source_paths(directory):
                if row.image.endswith(f"/{names_by_path[path]}") and is_within_run(row.image):
                    new_names[names_by_path[path]] = row.image
    paths = {new_names.get(name, name): path for name, path in batch.paths.items()}
    maps = {new_names.get(name, name): sources for name, sources in batch.maps.items()}
    return batch._replace(paths=paths, maps=maps) if len(paths) == len(batch.paths) else batch


def _commit_results(results: list[TaskResult], directory: OutputDirectory) -> list[TaskResult]:
    """Apply the rebuild plans of `results`, and return the results with any new errors."""
    if not any(result.result or result.errors for result in results):
        return results
    committed = []
    with lock_directory(directory.path):
        directory.check_ownership()
        for result in results:
            try:
                directory.remove_replaced_files(result.result or {})
            except InputError as error:
                result = TaskResult(result.task, errors=(format_error(error, result.task.path),))
            if result.result is None:
                result = result._replace(result=_discard_failed_task(result, directory))
            committed.append(result)
        directory.commit_plans([result.result for result in committed])
    return committed


def _report_results(results: list[TaskResult], directory: OutputDirectory, reporter: Reporter) -> None:
    """Report `results` and the progress of the running tasks, and mark the scratch directory as in use."""
    backup_warning = f"{directory.backup_directory}: holds backups of replaced files and their sidecars"
    for result in results:
        if directory.warnings:
            result = result._replace(warnings=(*directory.warnings, *result.warnings))
            directory.warnings.clear()
        if directory.has_backups:  # the reporter prints each warning once
            result = result._replace(warnings=(*result.warnings, backup_warning))
        reporter.add_result(result)
    poll_scratch_directory(directory.scratch_directory, reporter)


def _discard_failed_task(result: TaskResult, directory: OutputDirectory) -> dict[int, RebuildPlan]:
    """Delete the task's temporary files, which a killed worker cannot, and return its failed rows' plans."""
    task = result.task
    prefix = Path(get_scratch_prefix(directory.scratch_directory, task.name))
    remove_paths(prefix.parent.glob(f"{prefix.name}*"))
    error = result.errors[0].removeprefix(f"{task.path}: ")
    plans = {}
    for index, (target, row) in enumerate(zip(directory.targets, task.old_rows, strict=True)):
        if not (row and row.files):  # a row with files goes on identifying them as the run's
            row = target.create_row(task.name, task.path, "failed")
        plans[index] = RebuildPlan(row._replace(status="failed", error=error), set(), {}, {}, {})
    return plans
