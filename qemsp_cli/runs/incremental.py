"""Decide which output files of one image have to be written again."""

import os
from collections.abc import Sequence
from contextlib import suppress
from enum import Enum, auto
from typing import NamedTuple

from qemsp_cli import __version__
from qemsp_cli.errors import InputError
from qemsp_cli.io.sidecars import has_logged_edits
from qemsp_cli.runs.digests import InputHasher, format_digest, hash_file
from qemsp_cli.runs.migration import has_newer_input, matches_fingerprint
from qemsp_cli.runs.request import Target
from qemsp_cli.runs.rows import ExtraOptions, ManifestRow, OutputFile, to_relative_path

type FileSignature = tuple[int, int]  # size and modification time; detects an edit made after planning

CRS_SIDECAR_SUFFIX = ".aux.xml"  # has no recorded digest, since viewers add their statistics to it
_EDITED_MESSAGE = "has been edited, so it is kept"
_FORCE_HINT = "use --force to replace it"


class FileState(Enum):
    """How an output file compares with its recorded digest."""

    INTACT = auto()
    MISSING = auto()
    EMPTY = auto()  # or all zeros, as after a power failure
    EDITED = auto()
    UNKNOWN = auto()  # no digest was recorded


class RebuildPlan(NamedTuple):
    """The update of one image in one run. A worker fills it in, and the parent process commits it."""

    row: ManifestRow  # to record
    to_write: set[str]  # output types
    files: dict[str, OutputFile]  # by output type: the kept files, to which the written ones are added
    replaced_files: dict[str, FileSignature | None]  # with a signature if the file may be deleted
    temporary_paths: dict[str, str]  # by file


class RebuildPlanner:
    """Plans the rebuilds of the image `name`, whose file is `source` and whose outputs depend on `inputs`."""

    def __init__(
        self, name: str, source: str, inputs: Sequence[str], hasher: InputHasher, force: bool
    ) -> None:
        self._name = name
        self._source = source
        self._inputs = inputs
        self._hasher = hasher
        self._force = force
        self._fingerprint = hasher.hash_inputs(inputs)
        self.warnings: list[str] = []

    def plan_rebuild(
        self, target: Target, old_row: ManifestRow | None, extras: Sequence[str], options: ExtraOptions
    ) -> RebuildPlan:
        """Return the plan for `target`. Raises InputError if an edited file prevents the rebuild."""
        if old_row is None or not (files := old_row.list_files()):
            row = self._create_row(target)._replace(**options._asdict())
            return RebuildPlan(row, {"main", *extras}, {}, {}, {})
        paths = {output_type: f"{target.directory}/{file}" for output_type, (file, _) in files.items()}
        signatures = {output_type: read_signature(path) for output_type, path in paths.items()}
        states = {key: get_file_state(paths[key], signatures[key], files[key].digest) for key in files}
        if states.get("main") is FileState.UNKNOWN and old_row.status == "ok":  # a format 1 row
            if matches_fingerprint(old_row, self._inputs, paths["main"], self._hasher):
                states["main"] = FileState.INTACT
            elif not has_newer_input(self._inputs, paths["main"]):
                states["main"] = FileState.EDITED

        # An existing extra is kept up to date even if it is no longer requested.
        to_write = {"main", *extras, *(key for key in states if states[key] is not FileState.MISSING)}
        has_same_inputs = old_row.fingerprint == self._fingerprint
        is_up_to_date = has_same_inputs and old_row.version == __version__ and not self._force
        if is_up_to_date:
            to_write -= {key for key in states if states[key] in (FileState.INTACT, FileState.EDITED)}
        old_options = old_row.extra_options
        for extra in extras:
            has_new_options = old_options.merge_options(options, [extra]) != old_options
            if has_new_options and states.get(extra) is FileState.INTACT:
                to_write.add(extra)
        edited_types = [key for key in states if states[key] is FileState.EDITED and not self._force]
        for output_type in edited_types:
            if not is_up_to_date or (to_write and output_type == "main"):
                reason = "the missing outputs would not match it" if is_up_to_date else "it is out of date"
                raise InputError(f"{_EDITED_MESSAGE}, although {reason}; {_FORCE_HINT}", paths[output_type])
        self.warnings += [f"{paths[key]}: {_EDITED_MESSAGE}; {_FORCE_HINT}" for key in edited_types]

        row = self._create_row(target) if "main" in to_write else self._renew_row(old_row, target)
        options = old_options.merge_options(options, to_write.intersection(extras))
        plan = RebuildPlan(row._replace(**options._asdict()), to_write, {}, {}, {})
        may_delete_unknown = self._force and bool(old_row.fingerprint)  # a recovered row has no fingerprint
        for output_type, output in files.items():
            if output_type in to_write:
                is_deletable = may_delete_unknown or states[output_type] is not FileState.UNKNOWN
                plan.replaced_files[output.file] = signatures[output_type] if is_deletable else None
            elif signatures[output_type]:
                plan.files[output_type] = output
        return plan

    def _create_row(self, target: Target) -> ManifestRow:
        digests = {"fingerprint": self._fingerprint, "source_digest": self._hasher.hash_image(self._source)}
        return target.create_row(self._name, self._source, "ok", **digests)

    def _renew_row(self, row: ManifestRow, target: Target) -> ManifestRow:
        """Return the row of an up-to-date result, whose image may have moved or failed in the meantime."""
        source_from_run = to_relative_path(self._source, target.directory)
        return row._replace(status="ok", error="", source=self._source, source_from_run=source_from_run)


def read_signature(path: str) -> FileSignature | None:
    """Return the signature of `path`, or None if it does not exist."""
    with suppress(FileNotFoundError, NotADirectoryError):
        status = os.lstat(path)
        return status.st_size, status.st_mtime_ns
    return None


def get_file_state(path: str, signature: FileSignature | None, digest: str) -> FileState:
    """Return the state of the file at `path`, given its current `signature` and its recorded `digest`."""
    if signature is None:
        return FileState.MISSING
    if digest and format_digest(hash_file(path)) == digest:
        return FileState.EDITED if has_logged_edits(path) else FileState.INTACT
    if signature[0] == 0 or (os.path.isfile(path) and _has_only_zeros(path)):
        return FileState.EMPTY
    return FileState.EDITED if digest else FileState.UNKNOWN


def _has_only_zeros(path: str) -> bool:
    with suppress(OSError), open(path, "rb") as file:
        return not any(block.strip(b"\0") for block in iter(file.read1, b""))
    return False
