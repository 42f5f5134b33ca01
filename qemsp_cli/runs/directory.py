"""The only code that changes an output directory. Call every method with the directory locked.

Old files are removed first, then the records change, and new files are moved in last. Wherever a command
is killed, each file is therefore the one that its row describes.
"""

import filecmp
import os
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path

from qemsp_cli.errors import OutputError
from qemsp_cli.io.atomic import translate_write_errors
from qemsp_cli.io.sidecars import find_output_sidecars, has_sidecar_candidates, is_sqlite_log
from qemsp_cli.runs import manifest
from qemsp_cli.runs.incremental import CRS_SIDECAR_SUFFIX, RebuildPlan, read_signature
from qemsp_cli.runs.layout import BACKUP_DIRECTORY, METADATA_FILE, SUCCESS_FILE, format_sweep_member
from qemsp_cli.runs.planning import RunPlan, plan_runs
from qemsp_cli.runs.request import Request, Target
from qemsp_cli.runs.rows import ManifestRow, ManifestRows, to_relative_path
from qemsp_cli.runs.success import (
    find_enclosing_sweep,
    is_run_complete,
    remove_success_files,
    touch_success_file,
)


class OutputDirectory:
    """Applies one command's plans to the runs below `path`."""

    def __init__(self, path: Path, scratch_directory: Path) -> None:
        self.path = path
        self.scratch_directory = scratch_directory
        self.backup_directory = path / BACKUP_DIRECTORY / f"{time.strftime('%Y-%m-%d')}-{os.urandom(3).hex()}"
        self.has_backups = False
        self.warnings: list[str] = []  # not yet reported
        self.targets: list[Target] = []
        self._kept_members: list[Path] = []  # of the sweep, other than the targets
        # If `path` is a sweep member, the sweep's `_SUCCESS` keeps this time: no other member is checked.
        self._sweep_success_time_ns: int | None = None
        self.old_rows: list[ManifestRows] = []  # for each target, the rows from before this command
        self._had_sidecars: dict[str, bool] = {}  # by directory, at this command's first write to it

    def initialize_runs(self, request: Request) -> None:
        """Prepare the requested runs. Every UsageError is raised before the first change."""
        plans, kept_values = plan_runs(request)
        changed_runs = [plan.run.directory for plan in plans if plan.target or plan.run.metadata]
        sweeps = find_enclosing_sweep(self.path)
        if sweeps and not plans[0].conflict and (signature := read_signature(f"{sweeps[0]}/{SUCCESS_FILE}")):
            self._sweep_success_time_ns = signature[1]
        remove_success_files([*sweeps, self.path, *changed_runs])
        moves = [(plan.new_directory, self._clear_run(plan, request.sync)) for plan in plans]
        targets = request.list_targets()
        if request.variable and len(targets) > 1:
            setting, values = request.variable
            self._kept_members = [self.path / format_sweep_member(setting, value) for value in kept_values]
            if kept_values:
                values = sorted([*values, *kept_values])
            settings = request.settings | {setting: values}
            fields = {"settings": settings, "inputs": sorted(set(request.origins))}
            manifest.write_metadata(self.path, fields, self.scratch_directory)
        plans_by_directory = {plan.run.directory: plan for plan in plans}
        for target in targets:
            self._open_run(plans_by_directory[target.directory], request)
        for index, target in enumerate(self.targets):
            for new_directory, rebuilds in moves:
                if new_directory == target.directory:
                    self._commit_moved_results(index, rebuilds)

    def check_ownership(self) -> None:
        """Raise OutputError if another command has changed the settings of a target."""
        for target in self.targets:
            if (manifest.read_metadata(target.directory) or {}).get("digest") != target.digest:
                raise OutputError(
                    f"another command has taken over {target.directory} with other settings; "
                    "give concurrent commands different output directories"
                )

    def remove_replaced_files(self, plans: Mapping[int, RebuildPlan]) -> None:
        """Delete or back up the files that one image's `plans`, by target index, replace."""
        removals = []
        for index, plan in plans.items():  # a name that is too long fails here, before any removal
            run_directory = self.targets[index].directory
            for file in plan.replaced_files | plan.temporary_paths:
                path = f"{run_directory}/{file}"
                directory = path.rpartition("/")[0]
                with translate_write_errors(path):
                    if directory not in self._had_sidecars:
                        os.makedirs(directory, exist_ok=True)
                        self._had_sidecars[directory] = has_sidecar_candidates(directory)
                    signature = read_signature(path)
                # Sidecars outlive a deleted file, but most directories need no search for them.
                if signature or self._had_sidecars[directory]:
                    is_empty = not signature or signature[0] == 0
                    is_deletable = is_empty or signature == plan.replaced_files.get(file)
                    output_files = [*plan.replaced_files, *(output.file for output in plan.files.values())]
                    output_paths = {f"{run_directory}/{output_file}" for output_file in output_files}
                    removals.append((path, is_deletable, plan.temporary_paths.get(file), output_paths))
        for path, is_deletable, new_path, output_paths in removals:
            with translate_write_errors(path):
                if not is_deletable and new_path and os.path.isfile(path):
                    is_deletable = filecmp.cmp(path, new_path, shallow=False)
                self._remove_with_sidecars(path, is_deletable, output_paths)

    def commit_plans(self, plans_by_image: Sequence[Mapping[int, RebuildPlan]]) -> None:
        """Append the rows of the plans to the journals, then move their temporary files into the runs."""
        for index, target in enumerate(self.targets):
            target_plans = [plans[index] for plans in plans_by_image if index in plans]
            if target_plans:
                manifest.append_rows(target.directory, (plan.row for plan in target_plans))
            with translate_write_errors(target.directory):
                for plan in target_plans:
                    for file, temporary_path in plan.temporary_paths.items():
                        path = f"{target.directory}/{file}"
                        if file.endswith(".tif") and os.path.exists(temporary_path + CRS_SIDECAR_SUFFIX):
                            os.replace(temporary_path + CRS_SIDECAR_SUFFIX, path + CRS_SIDECAR_SUFFIX)
                        os.replace(temporary_path, path)

    def compact_journals(self) -> dict[Path, ManifestRows]:
        """Merge each target's journal into its manifest, and return the rows by run directory."""
        self.old_rows.clear()
        self.check_ownership()
        runs = (target.directory for target in self.targets)
        return {run: manifest.compact_journal(run, self.scratch_directory) for run in runs}

    def mark_incomplete(self) -> None:
        """Delete `_SUCCESS` in the targets and in their sweep."""
        remove_success_files([self.path, *(target.directory for target in self.targets)])

    def mark_complete(self, runs: Sequence[Path]) -> None:
        """Touch `_SUCCESS` in the complete targets `runs`, then in their sweep if it is complete too."""
        self.check_ownership()
        is_complete = len(runs) == len(self.targets) and all(
            is_run_complete(run, ManifestRows(manifest.read_rows(run))) for run in self._kept_members
        )
        for directory in [*runs, self.path] if is_complete else runs:
            touch_success_file(directory)
        if is_complete and self._sweep_success_time_ns is not None:
            touch_success_file(self.path.parent, self._sweep_success_time_ns)

    def _clear_run(self, plan: RunPlan, sync: bool) -> list[RebuildPlan]:
        """Record the repaired rows, then remove the dropped rows with their files and empty directories.

        Returns the plans of `plan.moved_rows`, whose files are now in the scratch directory.
        """
        directory, metadata, rows, repaired_rows = plan.run
        removed_paths = {f"{directory}/{file}" for file in plan.removed_files}
        is_obsolete_run = sync and plan.target is None and "images" in metadata
        self.warnings += [
            f"{directory}/{file}: has been edited, so it is kept, although the run no longer includes it"
            for file in plan.edited_files
        ]
        with translate_write_errors(directory):
            if metadata.get("is_reconstructed") and not manifest.has_metadata_prefix(directory):
                self._back_up_file(str(directory / METADATA_FILE))
            if repaired_rows:
                manifest.append_rows(directory, repaired_rows.values())
            for file, signature in plan.signatures.items():
                if file in plan.removed_files and read_signature(f"{directory}/{file}") != signature:
                    self._back_up_file(f"{directory}/{file}")  # it was edited after planning
            rebuilds = [self._move_to_scratch(directory, row) for row in plan.moved_rows]
            for file, is_deletable in plan.removed_files.items():
                self._remove_with_sidecars(f"{directory}/{file}", is_deletable, removed_paths)
            if plan.updated_rows:
                manifest.append_rows(directory, plan.updated_rows.values())
            if is_obsolete_run or (plan.target is None and rows and len(plan.dropped_names) == len(rows)):
                manifest.remove_records(directory)
            elif plan.dropped_names or (rows and metadata["format_version"] < manifest.FORMAT_VERSION):
                manifest.compact_journal(directory, self.scratch_directory, plan.dropped_names)
        if plan.dropped_names or plan.removed_files or is_obsolete_run:
            parents = {directory / parent for file in plan.removed_files for parent in Path(file).parents}
            for parent in sorted(parents | {directory}, reverse=True):
                with suppress(OSError):  # it is not empty
                    parent.rmdir()
        return rebuilds

    def _move_to_scratch(self, directory: Path, row: ManifestRow) -> RebuildPlan:
        """Move the files of `row` to temporary paths, and return the plan that commits them to a run."""
        rebuild = RebuildPlan(row, set(), {}, {}, {})
        for file, _ in row.list_files().values():
            temporary_path = f"{self.scratch_directory}/{os.urandom(8).hex()}"
            with suppress(FileNotFoundError):
                os.replace(f"{directory}/{file}", temporary_path)
                rebuild.temporary_paths[file] = temporary_path
        return rebuild

    def _commit_moved_results(self, index: int, rebuilds: Sequence[RebuildPlan]) -> None:
        """Commit the `rebuilds` of another run to the target `index`, unless it has files of their images."""
        directory, _, _, digest = self.targets[index]
        plans_by_image = []
        for rebuild in rebuilds:
            old_row = self.old_rows[index].get(rebuild.row.image)
            has_files = any(os.path.lexists(directory / file) for file in rebuild.temporary_paths)
            if not has_files and not (old_row and old_row.files):
                source_from_run = to_relative_path(rebuild.row.source, directory)
                row = rebuild.row._replace(settings=digest, source_from_run=source_from_run)
                plans_by_image.append({index: rebuild._replace(row=row)})
                self.remove_replaced_files(plans_by_image[-1])
        self.commit_plans(plans_by_image)
        self.old_rows[index] = ManifestRows(manifest.read_rows(directory))

    def _open_run(self, plan: RunPlan, request: Request) -> None:
        """Write the target's run.json, and a pending row for each new image of the shard."""
        target = plan.target
        assert target
        old_metadata = {} if plan.conflict or request.sync else plan.run.metadata
        fields = {
            "settings": target.settings,
            "digest": target.digest,
            "extras": sorted({*request.extras, *old_metadata.get("extras", ())}),
            "inputs": sorted({*request.origins, *old_metadata.get("inputs", ())}),
            "images": len(request.sources),
        }
        manifest.write_metadata(target.directory, fields, self.scratch_directory)
        rows = chain(plan.run.rows.values(), plan.updated_rows.values())
        old_rows = ManifestRows(row for row in rows if row.image not in plan.dropped_names)
        new_names = (name for name in request.shard_names if name not in old_rows)
        new_rows = (target.create_row(name, request.sources[name], "pending") for name in new_names)
        manifest.append_rows(target.directory, new_rows)
        self.targets.append(target)
        self.old_rows.append(old_rows)

    def _remove_with_sidecars(self, path: str, is_deletable: bool, output_paths: Collection[str]) -> None:
        """Delete or back up `path`, and back up its sidecars other than `output_paths`."""
        sidecar_paths = [sidecar for sidecar in find_output_sidecars(path) if sidecar not in output_paths]
        for sidecar_path in sidecar_paths:
            self._back_up_file(sidecar_path)
        if is_deletable and not any(map(is_sqlite_log, sidecar_paths)):
            with suppress(FileNotFoundError):
                os.unlink(path)
        else:
            self._back_up_file(path)

    def _back_up_file(self, path: str) -> None:
        if os.path.lexists(path):
            backup_path = self.backup_directory / os.path.relpath(path, self.path)
            backup_path.parent.mkdir(parents=True, exist_ok=True)
            os.replace(path, backup_path)
            self.has_backups = True
