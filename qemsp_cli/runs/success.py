"""The empty file `_SUCCESS`, which tells make that a run or a report is complete."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path

from qemsp_cli import __version__
from qemsp_cli.errors import UsageError
from qemsp_cli.io.atomic import translate_write_errors
from qemsp_cli.runs import manifest
from qemsp_cli.runs.layout import SUCCESS_FILE, SWEEP_MEMBER
from qemsp_cli.runs.rows import ExtraOptions, ManifestRow


def remove_success_files(directories: list[Path]) -> None:
    """Delete `_SUCCESS` in all `directories`, or raise UsageError first if one is not an empty file."""
    paths = [directory / SUCCESS_FILE for directory in directories if directory.is_dir()]
    for path in paths:
        if path.is_symlink() or (path.exists() and (not path.is_file() or path.stat().st_size)):
            raise UsageError(f"{path} was not written by qemsp; move it, or use another output directory")
    for path in paths:
        with translate_write_errors(path):
            path.unlink(missing_ok=True)


def touch_success_file(directory: Path, time_ns: int | None = None) -> None:
    """Create `_SUCCESS` in `directory`, with the modification time `time_ns`, by default the present."""
    with translate_write_errors(directory / SUCCESS_FILE):
        (directory / SUCCESS_FILE).touch()
        if time_ns is not None:
            os.utime(directory / SUCCESS_FILE, ns=(time_ns, time_ns))


def find_enclosing_sweep(directory: Path) -> list[Path]:
    """Return the sweep of which `directory` is a member, as a list that is empty if there is none."""
    metadata = SWEEP_MEMBER.fullmatch(directory.name) and manifest.read_metadata(directory.parent, True)
    return [directory.parent] if metadata and "images" not in metadata else []


def has_current_outputs(
    directory: Path, row: ManifestRow, fingerprint: str, extras: Collection[str], options: ExtraOptions
) -> bool:
    """Return whether the main output and `extras` of `row` exist, and are of inputs with `fingerprint`."""
    files = row.list_files()
    paths = (key in files and directory / files[key].file for key in ("main", *extras))
    has_files = all(path and path.exists() and path.stat().st_size for path in paths)
    has_options = row.extra_options.merge_options(options, extras) == row.extra_options
    return has_files and has_options and row.fingerprint == fingerprint and row.version == __version__


def is_run_complete(directory: Path, rows: Mapping[str, ManifestRow]) -> bool:
    """Return whether `rows` record a result with the run's settings for each of its images."""
    metadata = manifest.read_metadata(directory, ignore_damage=True)
    if not metadata or len(rows) < metadata.get("images", 0):
        return False
    return all(row.status == "ok" and row.settings == metadata["digest"] for row in rows.values())
