"""Load the records of an output directory for a rerun, and reconstruct those that are lost."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from qemsp_cli.errors import UsageError
from qemsp_cli.runs import manifest
from qemsp_cli.runs.digests import hash_settings
from qemsp_cli.runs.layout import EXTRAS, MANIFEST_FILE
from qemsp_cli.runs.migration import AuxiliaryFinder, mark_edited_rows
from qemsp_cli.runs.request import Request, Target
from qemsp_cli.runs.rows import ManifestRow, ManifestRows, OutputFile


class ExistingRun(NamedTuple):
    """The records of a directory before a command changes it."""

    directory: Path
    metadata: Mapping[str, Any]  # empty if the directory is not a run
    rows: Mapping[str, ManifestRow]
    repaired_rows: Mapping[str, ManifestRow]  # the `rows` that differ from the stored ones


def load_existing_run(directory: Path, target: Target | None, request: Request) -> ExistingRun:
    """Return the records of `directory`, including reconstructed ones."""
    metadata = manifest.read_metadata(directory, ignore_damage=True)
    metadata = metadata or _reconstruct_metadata(directory, target)
    if not metadata:
        return ExistingRun(directory, {}, {}, {})
    rows = ManifestRows(manifest.read_rows(directory))
    finder = AuxiliaryFinder(directory, metadata["settings"], request.walk_directory)
    edited_rows = mark_edited_rows(directory, rows.values(), finder)
    repaired_rows = ManifestRows(chain(_recover_rows(directory, metadata, rows, request), edited_rows))
    if repaired_rows:
        rows = ManifestRows(chain(rows.values(), repaired_rows.values()))
    return ExistingRun(directory, metadata, rows, repaired_rows)


def _reconstruct_metadata(directory: Path, target: Target | None) -> dict[str, Any]:
    """Return a substitute for a lost run.json, or {} if `directory` is not a run.

    Its settings are those of `target` if a row has their digest, and otherwise empty.
    """
    try:
        rows = ManifestRows(manifest.read_rows(directory))
    except UsageError, OSError:  # another program's segments.csv, or `directory` is a file
        return {}
    if not (rows or manifest.has_metadata_prefix(directory) or manifest.is_manifest_truncated(directory)):
        return {}
    recorded_extras = {extra for row in rows.values() for extra in row.list_files() if extra in EXTRAS}
    metadata = {
        "format_version": manifest.FORMAT_VERSION,
        "is_reconstructed": True,
        "settings": {},
        "digest": "unknown",  # matches no settings
        "extras": recorded_extras if rows else set(EXTRAS) - {"truth"},  # truth has the path of the labels
        "images": len(rows),
    }
    if target and (digest := hash_settings(target.settings)) in {row.settings for row in rows.values()}:
        metadata |= {"settings": target.settings, "digest": digest}
    return metadata


def _recover_rows(
    directory: Path, metadata: Mapping[str, Any], rows: ManifestRows, request: Request
) -> Iterator[ManifestRow]:
    """Yield a row without digests for each image that has output files but no record of them."""
    is_sweep_root = "images" not in metadata
    locations = {} if is_sweep_root else request.find_existing_locations(directory, metadata["extras"])
    if not locations:
        return
    target = Target(directory, None, {}, metadata["digest"])
    has_lost_rows = not rows or _ends_within_row(directory / MANIFEST_FILE)
    partial_name = list(rows)[-1] if rows and has_lost_rows else None
    for name in request.sources if has_lost_rows else request.shard_names:
        row = None if name == partial_name else rows.get(name)
        lacks_record = (row.status == "pending" and not row.files) if row else has_lost_rows
        if not lacks_record:
            continue
        files: dict[str, OutputFile] = {}
        for output_type, location in locations.items():
            for file in location.list_files(name):
                if request.has_file(f"{directory}/{file}"):
                    files.setdefault(output_type, OutputFile(file, ""))
        if files:
            yield (row or target.create_row(name, request.sources[name], "pending")).replace_files(files)


def _ends_within_row(path: Path) -> bool:
    """Return whether the table at `path` lacks its final line break, as after an interrupted copy."""
    with suppress(OSError), path.open("rb") as file:
        file.seek(-1, os.SEEK_END)
        return file.read() not in b"\r\n"
    return False
