"""Support for runs in format 1, which qemsp 0.1.0 wrote.

Format 1 has no digest per file and no `source_digest`. Its `fingerprint` covers the inputs and the main
output together, so only modification times show which of them changed.
"""

import hashlib
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from qemsp_cli.errors import UsageError
from qemsp_cli.io.suffixes import LABELS
from qemsp_cli.runs.digests import InputHasher, hash_file, hash_settings
from qemsp_cli.runs.layout import MANIFEST_FILE, MAP_DIRECTORIES, METADATA_FILE, SWEEP_MEMBER
from qemsp_cli.runs.rows import ManifestRow, OutputFile

type DirectoryWalker = Callable[[str, Collection[str]], Iterable[tuple[str, str]]]

MIN_COLUMN_COUNT = 13  # the leading columns of segments.csv, which every format has
_AUXILIARY_ROLES = ("init", "labels", "depth", "mask")  # in the order of the fingerprint
_COPY_TOLERANCE_SECONDS = 60  # copying a run gives its files modification times this close, in any order
_EDITED_DIGEST = "edited"  # matches no file


def upgrade_metadata(metadata: dict[str, Any]) -> dict[str, Any]:
    """Return the contents of run.json with the settings digest, which format 1 lacks."""
    return metadata if "digest" in metadata else metadata | {"digest": hash_settings(metadata["settings"])}


def upgrade_journal_line(cells: list[Any]) -> list[list[str]]:
    """Return the rows of a parsed journal line. In format 1, a line is a single row."""
    return [cells] if isinstance(cells[0], str) else cells


def upgrade_row(row: ManifestRow, extras: Iterable[str]) -> ManifestRow:
    """Return `row` with its `files` cell. Format 1 listed the `extras` only once, in run.json."""
    if row.version:
        return row
    suffixes = {"nodes": "csv", "edges": "csv", "classes": row.file.rpartition(".")[2]}
    entries = ["main=", *(f"{extra}.{suffixes.get(extra, 'png')}=" for extra in extras)]
    return row._replace(version="0.1.0", files=" ".join(entries))


def inherit_png_format(options: dict[str, Any], recorded_settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return `options` with the run's `--format png` if they have none. Format 1 recorded it by default."""
    is_inherited = options.get("format", "") is None and recorded_settings.get("format") == "png"
    return options | {"format": "png"} if is_inherited else options


def matches_fingerprint(row: ManifestRow, inputs: Sequence[str], main_path: str, hasher: InputHasher) -> bool:
    """Return whether the `inputs` and the main output of a format 1 row are all unchanged."""
    header = f"{row.version} {row.source_from_run!a}".encode()
    data = header + hasher.concatenate_digests(inputs) + hash_file(main_path)
    return hashlib.sha256(data).hexdigest()[:16] == row.fingerprint


def has_newer_input(inputs: Sequence[str], main_path: str) -> bool:
    """Return whether a fingerprint mismatch is attributed to an input rather than to an edited output."""
    main_time = os.path.getmtime(main_path)
    return any(os.path.getmtime(path) > main_time for path in filter(os.path.exists, inputs))


def is_source_image(
    path: str, row: ManifestRow, directory: Path, auxiliary_paths: Sequence[str] | None, hasher: InputHasher
) -> bool:
    """Return whether a format 1 map was made from `path`. `auxiliary_paths` is None if they are missing."""
    label_path = str(directory / row.file)
    if not os.path.exists(label_path):
        return True  # the map's reader reports the error
    if auxiliary_paths is None:
        return os.path.getmtime(path) < os.path.getmtime(label_path) + _COPY_TOLERANCE_SECONDS
    is_edited = _is_edited_after_manifest(label_path, path, directory)
    return is_edited or matches_fingerprint(row, [path, *auxiliary_paths], label_path, hasher)


def mark_edited_rows(
    directory: Path, rows: Iterable[ManifestRow], finder: AuxiliaryFinder
) -> Iterator[ManifestRow]:
    """Yield the format 1 rows of edited maps, with the digest of their image added.

    Readers detect such an edit by the modification time of segments.csv, which a rerun changes.
    """
    for row in rows:
        if not row.fingerprint or row.source_digest or row.file.split("/")[0] not in MAP_DIRECTORIES:
            continue
        label_path = str(directory / row.file)
        for image_path in row.list_source_paths(directory):
            if _is_edited_after_manifest(label_path, image_path, directory):
                hasher = InputHasher()
                inputs = [image_path, *(finder.find_paths(row) or ())]
                if not matches_fingerprint(row, inputs, label_path, hasher):
                    files = row.list_files() | {"main": OutputFile(row.file, _EDITED_DIGEST)}
                    yield row.replace_files(files, source_digest=hasher.hash_image(image_path))
                break


def _is_edited_after_manifest(label_path: str, image_path: str, directory: Path) -> bool:
    with suppress(OSError):
        manifest_time = os.path.getmtime(directory / MANIFEST_FILE)
        # Within a second, a checkout or a copy writes the files in any order.
        return os.path.getmtime(image_path) - 1 <= manifest_time < os.path.getmtime(label_path) - 1
    return False


class AuxiliaryFinder:
    """Finds the auxiliary inputs that a run's fingerprints cover. `walk` yields (image name, path) pairs."""

    def __init__(self, directory: Path, settings: Mapping[str, Any], walk: DirectoryWalker) -> None:
        is_in_sweep = SWEEP_MEMBER.fullmatch(directory.name) and (directory.parent / METADATA_FILE).exists()
        root = (directory.parent if is_in_sweep else directory).resolve()
        relative_paths = filter(None, map(settings.get, _AUXILIARY_ROLES))
        self._paths = [os.path.normpath(root / path) for path in relative_paths]
        self._walk = walk

    def find_paths(self, row: ManifestRow) -> tuple[str, ...] | None:
        """Return the auxiliary inputs of `row`: none after format 1, and None if one is missing."""
        if row.source_digest:
            return ()
        base_name = row.image.rpartition("/")[2]
        paths = [index.get(row.image) or index.get(base_name) or index.get("", "") for index in self._indexes]
        return tuple(paths) if all(paths) else None

    @cached_property
    def _indexes(self) -> list[dict[str, str]]:
        return [{"": path} if os.path.isfile(path) else self._index_directory(path) for path in self._paths]

    def _index_directory(self, directory: str) -> dict[str, str]:
        is_run = all(os.path.exists(f"{directory}/{name}") for name in (METADATA_FILE, MANIFEST_FILE))
        with suppress(UsageError):
            paths = dict(self._walk(f"{directory}{os.sep}labels" if is_run else directory, LABELS))
            return {name.rpartition("/")[2]: path for name, path in paths.items()} | paths
        return {}
