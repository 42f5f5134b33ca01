"""A job's access to the scratch directory. Workers write only there; the parent commits their files."""

import hashlib
import os
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from qemsp_cli.batch.tasks import Reporter
from qemsp_cli.errors import InputError
from qemsp_cli.io.atomic import translate_write_errors
from qemsp_cli.runs.digests import format_digest, hash_file
from qemsp_cli.runs.incremental import CRS_SIDECAR_SUFFIX, RebuildPlan
from qemsp_cli.runs.layout import locate_output
from qemsp_cli.runs.request import Target
from qemsp_cli.runs.rows import OutputFile

_PROGRESS_INTERVAL_SECONDS = 0.2
_PROGRESS_SUFFIX = ".progress"
_BUFFER_BYTES = 1 << 13  # an explicit size saves a system call per file


class Workspace:
    """The state of one task, which `Job.process_image` receives."""

    def __init__(self, threads: int | None, main_directory: str) -> None:
        self.threads = threads
        self.main_directory = main_directory
        self.scratch_prefix = ""  # of all temporary paths of the task
        self.rebuilds: dict[Any, tuple[int, Target, RebuildPlan]] = {}  # by value, with the target's index
        self.finished_plans: dict[int, RebuildPlan] = {}  # by target index
        self.errors: list[str] = []  # failures that do not end the task, as "path: cause; remedy"
        self.warnings: list[str] = []
        self.start_time = time.perf_counter()
        self._progress_time = self.start_time
        self._temporary_paths: set[Path] = set()

    @property
    def values(self) -> list[Any]:
        """The values of `Job.variable` that have outputs to write."""
        return list(self.rebuilds)

    @property
    def output_types(self) -> set[str]:
        """The output types to write for any value."""
        return {output_type for _, _, plan in self.rebuilds.values() for output_type in plan.to_write}

    def create_writer(self, value: Any = None) -> OutputWriter:
        """Return the writer of the run in which `Job.variable` equals `value`."""
        return OutputWriter(self, *self.rebuilds[value])

    def create_scratch_directory(self, byte_count: int) -> Path:
        """Return a new directory with `byte_count` bytes free, which is deleted when the task ends."""
        directory = Path(f"{self.scratch_prefix}-{os.urandom(4).hex()}")
        with translate_write_errors(directory):
            free_bytes = shutil.disk_usage(directory.parent).free
            if byte_count > free_bytes:
                raise InputError(
                    f"needs {byte_count / 1e9:,.2f} GB of scratch space in the output directory, which has "
                    f"{free_bytes / 1e9:,.2f} GB free; free disk space, or point -o to another disk"
                )
            directory.mkdir()
        self._temporary_paths.add(directory)
        return directory

    def report_progress(self, fraction: float) -> None:
        """Publish the finished `fraction` of the task in a file, which works with every executor."""
        if time.perf_counter() >= self._progress_time + _PROGRESS_INTERVAL_SECONDS:
            self._progress_time = time.perf_counter()
            path = Path(self.scratch_prefix + _PROGRESS_SUFFIX)
            self._temporary_paths.add(path)
            with suppress(OSError):
                path.write_text(f"{min(max(fraction, 0), 1):.4f}")

    def close(self) -> None:
        """Delete the task's scratch directories and progress file."""
        remove_paths(self._temporary_paths)


class OutputWriter:
    """Writes one image's outputs for one run to temporary files."""

    def __init__(self, workspace: Workspace, index: int, target: Target, plan: RebuildPlan) -> None:
        self.to_write = plan.to_write  # the output types that the job has to write
        self.options = plan.row.extra_options
        self._workspace = workspace
        self._index = index
        self._target = target
        self._plan = plan

    def write_bytes(self, output_type: str, suffix: str, data: bytes | Iterable[bytes]) -> None:
        """Write `data` as the output of `output_type`. `suffix` has no leading dot."""
        file, path = self._add_file(output_type, suffix)
        digest = hashlib.sha256()
        with (
            translate_write_errors(f"{self._target.directory}/{file}"),
            open(path, "wb", _BUFFER_BYTES) as stream,
        ):
            for block in [data] if isinstance(data, bytes) else data:
                stream.write(block)
                digest.update(block)
        self._plan.files[output_type] = OutputFile(file, format_digest(digest.digest()))

    @contextmanager
    def create_file(self, output_type: str, suffix: str) -> Iterator[Path]:
        """Yield the path at which a library writes the output of `output_type`."""
        file, path = self._add_file(output_type, suffix)
        with translate_write_errors(f"{self._target.directory}/{file}"):
            yield Path(path)
        self._plan.files[output_type] = OutputFile(file, format_digest(hash_file(path)))

    def finish_image(
        self, shape: tuple[int, ...], crs_sidecar: bytes | None = None, **columns: object
    ) -> None:
        """Record the image's `shape` (..., Y, X) and other `columns`, and give each TIFF `crs_sidecar`."""
        for file, path in self._plan.temporary_paths.items():
            if crs_sidecar and file.endswith(".tif"):
                with translate_write_errors(f"{self._target.directory}/{file}"):
                    Path(path + CRS_SIDECAR_SUFFIX).write_bytes(crs_sidecar)
        cells = {}
        if "main" in self.to_write:
            *slice_counts, height, width = map(str, shape)
            cells = {column: str(value) for column, value in columns.items()}
            cells |= {"height": height, "width": width, "slices": "x".join(slice_counts)}
            cells["seconds"] = f"{time.perf_counter() - self._workspace.start_time:.4f}"
        row = self._plan.row.replace_files(self._plan.files, **cells)
        self._workspace.finished_plans[self._index] = self._plan._replace(row=row)
        self._workspace.start_time = time.perf_counter()

    def _add_file(self, output_type: str, suffix: str) -> tuple[str, str]:
        """Register an output, and return its path relative to the run and its temporary path."""
        assert output_type in self.to_write
        location = locate_output(output_type, self._workspace.main_directory)
        file = f"{location.format_stem(self._plan.row.image)}.{suffix}"
        self._plan.temporary_paths[file] = f"{self._workspace.scratch_prefix}-{os.urandom(4).hex()}.{suffix}"
        return file, self._plan.temporary_paths[file]


def get_scratch_prefix(scratch_directory: Path, name: str) -> str:
    """Return the common prefix of the temporary paths of image `name`."""
    return f"{scratch_directory}{os.sep}{hashlib.sha256(os.fsencode(name)).hexdigest()[:16]}"


def remove_paths(paths: Iterable[Path]) -> None:
    """Delete the files and directory trees at `paths`, if they exist."""
    for path in paths:
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)


def poll_scratch_directory(scratch_directory: Path, reporter: Reporter) -> None:
    """Mark `scratch_directory` as in use, and report the progress that its tasks record there."""
    with suppress(OSError):
        os.utime(scratch_directory)  # commands on other machines delete it once it is stale
    reporter.update_progress(partial(_read_progress, scratch_directory))


def _read_progress(scratch_directory: Path) -> float:
    """Return the sum of the finished fractions of the running tasks."""
    total = 0.0
    for path in scratch_directory.glob(f"*{_PROGRESS_SUFFIX}"):
        with suppress(OSError, ValueError):  # the file is being written, or its task has just ended
            total += float(path.read_text())
    return total
