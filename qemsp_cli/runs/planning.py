"""Decide what a command keeps, removes or rejects in its output directory. Nothing here writes."""

import os
from collections.abc import Iterator
from pathlib import Path

from qemsp_cli.errors import UsageError
from qemsp_cli.io.sidecars import find_output_sidecars
from qemsp_cli.runs.digests import hash_settings
from qemsp_cli.runs.incremental import FileSignature, FileState, get_file_state, read_signature
from qemsp_cli.runs.layout import MANIFEST_FILE, METADATA_FILE, list_sweep_members
from qemsp_cli.runs.recovery import ExistingRun, load_existing_run
from qemsp_cli.runs.request import Request, Target
from qemsp_cli.runs.rows import ExtraOptions, ManifestRow, OutputFile

_DIRECTORY_HINT = "use another output directory"


def plan_runs(request: Request) -> tuple[list[RunPlan], list[float]]:
    """Return a plan for each directory to change, and the sweep values that stay although not requested.

    Raises UsageError if the command would lose a result, an edit, an input or another program's file.
    """
    root = request.output_directory
    targets = {target.directory: target for target in request.list_targets()}
    requested_values = [target.value for target in targets.values()]
    is_sweep = root not in targets
    members = list_sweep_members(root)
    plans = []
    for directory in dict.fromkeys([root, *targets]):
        if directory not in members:
            run = load_existing_run(directory, targets.get(directory), request)
            plans.append(RunPlan(run, targets.get(directory), request))
    if is_sweep and not plans[0].run.metadata and request.has_file(root / METADATA_FILE):
        raise UsageError(f"{root / METADATA_FILE} was not written by qemsp; {_DIRECTORY_HINT}")

    compatible_members = {}
    for directory, value in members.items():
        member = request.create_sweep_target(value) if request.variable else None
        if member and member.directory != directory:  # it belongs to a sweep over another setting
            member = None
        run = load_existing_run(directory, member, request)
        if not request.sync and not _find_conflict(run, member, request):
            compatible_members[directory] = value
            if is_sweep and directory not in targets:
                continue
        plans.append(RunPlan(run, targets.get(directory), request))
        if not request.sync and not (member and value in requested_values):
            plans[-1].check_no_edit_is_lost()
    for directory, value in compatible_members.items():
        if not is_sweep and value in requested_values and len(compatible_members) > 1:
            raise UsageError(f"{root} holds a sweep whose other values would be lost; use -o {directory}")
    return plans, [value for directory, value in compatible_members.items() if directory not in targets]


class RunPlan:
    """The changes that prepare the directory of `run` for `target`, or clear it if `target` is None."""

    def __init__(self, run: ExistingRun, target: Target | None, request: Request) -> None:
        self.run = run
        self.conflict = _find_conflict(run, target, request)
        self.target = target
        if target:
            digest = hash_settings(target.settings) if self.conflict else run.metadata["digest"]
            self.target = target._replace(digest=digest)
        self.dropped_names: set[str] = set()  # the rows to remove
        self.removed_files: dict[str, bool] = {}  # their files: True to delete, False to back up
        # These are only for --sync.
        self.signatures: dict[str, FileSignature | None] = {}  # of the removed files, when they were verified
        self.edited_files: list[str] = []  # these stay in the directory, but are no longer recorded
        self.updated_rows: dict[str, ManifestRow] = {}  # without the extras that are no longer requested
        self.new_directory: Path | None = None  # of the target with the run's settings, if it is another
        self.moved_rows: list[ManifestRow] = []  # the dropped rows that this target can reuse
        self._request = request
        if request.sync:
            self._plan_sync_removals()
        else:
            self._check_inputs_not_replaced(self._classify_rows())
        for file, is_foreign in self._iter_affected_files():  # not even --force replaces these
            path = f"{run.directory}/{file}"
            if request.is_input(path):
                raise UsageError(f"{path} is an input, or has the name of one; {_DIRECTORY_HINT}")
            if is_foreign and request.has_file(path):
                raise UsageError(f"{path} was not written by this run; move it, or {_DIRECTORY_HINT}")

    def check_no_edit_is_lost(self) -> None:
        """Raise UsageError if the plan removes a file that may have been edited."""
        for name in sorted(self.dropped_names):
            for file, digest in self.run.rows[name].list_files().values():
                path = f"{self.run.directory}/{file}"
                state = get_file_state(path, read_signature(path), digest)
                if state in (FileState.EDITED, FileState.UNKNOWN):
                    raise UsageError(
                        f"{path} may have been edited, and this command would delete it without replacing "
                        f"it; move or delete {self.run.directory}, or {_DIRECTORY_HINT}"
                    )

    def _plan_sync_removals(self) -> None:
        """Plan the removal of every row and extra, in any shard, that a fresh run would not have."""
        request = self._request
        directory, metadata, rows, _ = self.run
        command = metadata.get("settings", {}).get("command")
        if command not in (None, request.settings["command"]) and not request.force:
            raise UsageError(f"{directory} holds results of qemsp {command}; {_DIRECTORY_HINT}, or --force")
        if rows and self.target is None:  # a single run becomes a sweep member, or the reverse
            targets = (new for new in request.list_targets() if not _find_conflict(self.run, new, request))
            self.new_directory = next((target.directory for target in targets), None)
        output_types = {"main", *request.extras}
        for row in rows.values():
            files = row.list_files()
            requested = {
                key: files[key] for key in files if key in output_types and row.image in request.sources
            }
            options = ExtraOptions().merge_options(row.extra_options, requested)
            if self.target and row.image in request.sources and row.settings == self.target.digest:
                if len(requested) < len(files):
                    self.updated_rows[row.image] = row.replace_files(requested, **options._asdict())
                for output_type in files.keys() - output_types:
                    self._plan_removal(files[output_type], is_replaced=False)
                continue
            self.dropped_names.add(row.image)
            states = {
                key: self._plan_removal(files[key], bool(self.target) and key in requested) for key in files
            }
            is_reusable = self.new_directory and requested and row.settings == metadata["digest"]
            if is_reusable and all(
                states[key] is FileState.INTACT and not find_output_sidecars(f"{directory}/{output.file}")
                for key, output in requested.items()
            ):
                self.moved_rows.append(row.replace_files(requested, **options._asdict()))

    def _plan_removal(self, output: OutputFile, is_replaced: bool) -> FileState:
        """Add `output` to `removed_files` or `edited_files`, and return its state."""
        path = f"{self.run.directory}/{output.file}"
        self.signatures[output.file] = read_signature(path)
        state = get_file_state(path, self.signatures[output.file], output.digest)
        if state is FileState.EDITED and not is_replaced:
            self.edited_files.append(output.file)
        elif state is FileState.EDITED and not self._request.force:
            raise UsageError(
                f"{path} has been edited, and new settings would replace it; move it, or use --force"
            )
        else:
            self.removed_files[output.file] = state is not FileState.UNKNOWN
        return state

    def _classify_rows(self) -> list[str]:
        """Fill `dropped_names` and `removed_files`, and return the requested images whose files stay."""
        request = self._request
        directory = self.run.directory
        names_by_source = {source: name for name, source in request.sources.items()} if self.run.rows else {}
        kept_names = []
        lost_count = 0
        for row in self.run.rows.values():
            name = row.image if row.image in request.sources else names_by_source.get(row.source)
            files = [file for file, _ in row.list_files().values() if request.has_file(f"{directory}/{file}")]
            is_in_shard = name in request.shard_names
            if self.target is None or row.settings != self.target.digest:
                reason = f"{directory} holds {self.conflict or 'results with other settings'}"
            elif name is None:
                if not files and not any(map(request.has_file, row.list_source_paths(directory))):
                    self.dropped_names.add(row.image)  # the image was removed before it had any output
                continue
            elif name != row.image:
                reason = f"{directory} holds results of these images under other names, such as {row.image}"
            elif not files or not row.fingerprint:  # a recovered row's files are backed up when replaced
                continue
            elif not is_in_shard or self._is_at_recorded_path(row) or request.is_same_image(row, directory):
                kept_names.append(row.image)  # of all shards, so that each detects replaced images
                continue
            else:
                reason = f"{directory / files[0]} is the result of {row.source}"

            if name is None and files:
                lost_count += bool(self.conflict)
                continue
            is_conflicting = self.conflict and (files or row.status == "pending")
            if not request.force and (is_conflicting or (files and is_in_shard)):
                raise UsageError(f"{reason}; {_DIRECTORY_HINT}, or --force")
            if is_in_shard or name is None:
                self.dropped_names.add(row.image)
                for file in files:
                    self.removed_files[file] = bool(row.fingerprint) and self.removed_files.get(file, True)
        if lost_count:
            raise UsageError(
                f"{directory} holds {self.conflict}, and the results of {lost_count:,} "
                f"{'images' if lost_count > 1 else 'image'} outside INPUT would be lost; "
                f"{_DIRECTORY_HINT}, or include every image and use --force"
            )
        return kept_names

    def _is_at_recorded_path(self, row: ManifestRow) -> bool:
        source = self._request.sources[row.image]
        is_beside_run = source in row.list_source_paths(self.run.directory)
        return source == row.source or (is_beside_run and not self._request.has_file(row.source))

    def _check_inputs_not_replaced(self, names: list[str]) -> None:
        """Raise UsageError if other images have all `names`, as after mounting another memory card.

        A single changed image counts as edited, unless all others of its directory are changed or missing.
        """
        request = self._request
        directory, _, rows, _ = self.run
        if not names or request.force or not request.reads_images:
            return
        if any(request.is_same_image(rows[name], directory) for name in names):
            return
        images = f"{len(names):,} other images of these names"
        if len(names) == 1:
            images = f"another image named {names[0]}"
            parent = os.path.dirname(rows[names[0]].source)
            other_rows = (row for row in rows.values() if row.image != names[0])
            siblings = [row for row in other_rows if os.path.dirname(row.source) == parent]
            if not siblings or any(request.has_recorded_image(row, directory) for row in siblings):
                return
        if not rows[names[0]].source_digest:  # format 1 has one digest for all inputs
            images += ", or of other auxiliary inputs"
        raise UsageError(f"{directory} holds the results of {images}; {_DIRECTORY_HINT}, or --force")

    def _iter_affected_files(self) -> Iterator[tuple[str, bool]]:
        """Yield each file that may be written or removed, and whether an existing one is not the run's."""
        request = self._request
        directory, metadata, rows, _ = self.run
        yield from ((file, False) for file in self.removed_files)
        if self.target is None or not request.has_file(directory):
            return
        if not metadata:
            yield from ((METADATA_FILE, True), (MANIFEST_FILE, True))
        locations = request.find_existing_locations(directory, request.extras).values()
        is_manifest_lost = not self.conflict and not rows
        for name in request.shard_names if locations or rows else ():
            row = rows.get(name)
            recorded_files = {file for file, _ in row.list_files().values()} if row else set()
            yield from ((file, False) for file in recorded_files)
            # A power failure can lose a row but keep its files, which are later compared or backed up.
            is_unfinished = row is not None and row.status != "ok" and name not in self.dropped_names
            for location in locations:
                for file in location.list_files(name):
                    is_known = file in recorded_files or file in self.removed_files
                    yield file, not (is_known or is_unfinished or is_manifest_lost)


def _find_conflict(run: ExistingRun, target: Target | None, request: Request) -> str:
    """Return a description of the contents of `run` that are incompatible with `target`, or ""."""
    if run.metadata and not run.metadata["settings"]:
        return f"results with unknown settings, since {METADATA_FILE} is missing or damaged"
    if target is None or not run.metadata:
        return "results with other settings"
    for key in target.settings | run.metadata["settings"]:
        values = run.metadata["settings"].get(key), target.settings.get(key)
        old, new = (None if value is False else value for value in values)
        if hash_settings({key: old}) == hash_settings({key: new}):
            continue
        if key in request.auxiliary_roles and old and new and _are_inputs_unchanged(run, request):
            continue  # the run or its auxiliary inputs were moved
        old_text, new_text = ("not given" if value is None else value for value in (old, new))
        return f"results with other settings ({key} was {old_text}, and is {new_text})"
    return ""


def _are_inputs_unchanged(run: ExistingRun, request: Request) -> bool:
    return all(
        request.has_same_inputs(row, run.directory)
        for row in run.rows.values()
        if row.fingerprint and row.image in request.sources and row.settings == run.metadata["digest"]
    )
