"""Run a job on one image, and write its main output to one file or stream, without a run's records."""

import filecmp
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

from qemsp_cli.batch.executors.scheduling import open_executor, run_tasks
from qemsp_cli.batch.job import Destination, Job
from qemsp_cli.batch.tasks import Batch, Execution, Reporter, Task, TaskResult
from qemsp_cli.batch.workspace import poll_scratch_directory
from qemsp_cli.errors import OutputError, UsageError
from qemsp_cli.io import sidecars
from qemsp_cli.io.atomic import create_scratch_directory, make_scratch_path
from qemsp_cli.io.streams import open_stream
from qemsp_cli.io.suffixes import split_suffix
from qemsp_cli.runs.incremental import CRS_SIDECAR_SUFFIX
from qemsp_cli.runs.layout import MANIFEST_FILE, SingleOutput
from qemsp_cli.runs.request import Target


def run_single_image(
    job: Job,
    batch: Batch,
    output: SingleOutput,
    input_streams: Iterable[str],
    execution: Execution,
    reporter: Reporter,
) -> None:
    """Write the outputs of the only image in `batch`. `input_streams` are the origins of spooled inputs."""
    values = job.variable[1] if job.variable else [None]
    for count, noun in ((len(batch.paths), "images"), (len(values), "values in its sweep")):
        if count != 1:
            raise UsageError(
                f"-o {output.path} is one file, but the command has {count:,} {noun}; use -o DIR"
            )
    batch = batch._replace(old_rows=[{}])
    job.check_batch(batch)
    task = batch.create_task(*batch.paths)
    _check_output_paths(output, job.extras, [*_iter_input_paths(task, job), *input_streams])
    with open_single_output(output) as (stream, scratch):
        destination = Destination([Target(scratch, values[0], {})], scratch, True, True, frozenset())
        result = _run_task(replace(job, destination=destination), batch, scratch, execution, reporter)
        warnings = []
        if not result.errors:
            plan = result.result[0]
            paths = {key: plan.temporary_paths[file] for key, (file, _) in plan.files.items()}
            if stream:
                with open(paths["main"], "rb") as file:
                    shutil.copyfileobj(file, stream)
                if os.path.exists(paths["main"] + CRS_SIDECAR_SUFFIX):
                    warnings = [f"{output.path}: omits the CRS, which needs a sidecar; use -o FILE"]
            else:
                warnings = _commit_files(paths, output)
    reporter.add_result(result._replace(warnings=(*result.warnings, *warnings)))


@contextmanager
def open_single_output(output: SingleOutput) -> Iterator[tuple[IO[bytes] | None, Path]]:
    """Yield the stream of `output` if it is one, and a scratch directory. Write errors name `output`."""
    try:
        with ExitStack() as stack:
            # Opened first, so that the reader of a FIFO gets end-of-file if the job fails.
            stream = stack.enter_context(open_stream(output.path, "wb")) if output.is_stream else None
            if stream and stream.isatty():
                raise UsageError(f"{output.path} is a terminal; redirect it, or use -o FILE")
            scratch = _create_scratch_directory(output, stack)
            yield stream, scratch
    except BrokenPipeError:
        raise
    except (OSError, OutputError) as error:  # its message names a temporary path
        if not isinstance(cause := error if isinstance(error, OSError) else error.__cause__, OSError):
            raise
        raise OutputError(f"cannot write {output.path}: {cause.strerror or cause}") from error


def _iter_input_paths(task: Task, job: Job) -> Iterator[str]:
    """Yield every file that `task` depends on, including the sources of a VRT and the records of a run."""
    for sources in task.sources.values():
        for source in sources:
            paths = [source.path]
            if pooling := source.pooling:
                paths += [source.image_path, pooling.superpixels.path, (pooling.mask or source).path]
            if origin := source.provenance:
                paths += origin.row.list_source_paths(origin.directory)
                yield f"{origin.directory}/{MANIFEST_FILE}"
            for path in filter(os.path.exists, paths):
                yield path
                yield from sidecars.find_pixel_files(path)
                yield from sidecars.find_secondary_pixel_files(path, job.read_options.level or 0)


def _check_output_paths(output: SingleOutput, extras: Iterable[str], input_paths: list[str]) -> None:
    """Raise UsageError if an output would replace a directory, or an input under any of its names."""
    for path in output.iter_paths(extras):
        if os.path.isdir(path):
            raise UsageError(f"{path} is a directory, but an output file has that name; use another -o")
        for input_path in filter(os.path.isfile, input_paths):
            if os.path.exists(path) and os.path.samefile(path, input_path):
                raise UsageError(f"{path} would replace the input {input_path}; use another -o")


def _create_scratch_directory(output: SingleOutput, stack: ExitStack) -> Path:
    """Return a directory that `stack` deletes, from which files can be renamed to `output`."""
    if output.is_stream:
        return Path(stack.enter_context(TemporaryDirectory(prefix="qemsp-", ignore_cleanup_errors=True)))
    parent = Path(output.path).parent.resolve()
    # Missing directories are created only on success.
    scratch = make_scratch_path(next(filter(os.path.exists, (parent, *parent.parents))))
    stack.enter_context(create_scratch_directory(scratch))
    return scratch


def _run_task(job: Job, batch: Batch, scratch: Path, execution: Execution, reporter: Reporter) -> TaskResult:
    """Return the result of the only task in `batch`, whose outputs stay in the directory `scratch`."""
    results = []
    with (
        open_executor(execution, 1, reporter.print_message) as executor,
        closing(run_tasks(job, executor, batch)) as result_lists,
    ):
        reporter.start_batch(1)
        for new_results in result_lists:
            results += new_results
            poll_scratch_directory(scratch, reporter)
    return results[0]


def _commit_files(temporary_paths: Mapping[str, str], output: SingleOutput) -> list[str]:
    """Rename `temporary_paths`, which are by output type, to their final paths, and return warnings."""
    warnings = []
    Path(output.path).parent.mkdir(parents=True, exist_ok=True)
    paths = {key: output.locate_file(key, split_suffix(path)[1][1:]) for key, path in temporary_paths.items()}
    for path in paths.values():  # a name that is too long fails here, before any replacement
        with suppress(FileNotFoundError):
            os.lstat(path)
    # The main output is last, so that make never finds it up to date without its extras.
    for output_type in sorted(paths, key=lambda key: key == "main"):
        path = paths[output_type]
        crs_path = temporary_paths[output_type] + CRS_SIDECAR_SUFFIX
        has_crs_sidecar = os.path.exists(crs_path)
        for sidecar in sidecars.find_output_sidecars(path):
            # A sidecar that shares only the stem, such as a world file, may belong to an input.
            if sidecar.startswith(path) and not (has_crs_sidecar and filecmp.cmp(sidecar, crs_path, False)):
                os.replace(sidecar, f"{sidecar}~")
                warnings.append(f"{sidecar}: describes the replaced file, so it is renamed to {sidecar}~")
        if has_crs_sidecar:
            os.replace(crs_path, path + CRS_SIDECAR_SUFFIX)
        os.replace(temporary_paths[output_type], path)
    return warnings
