"""Directory search. A file's name is its relative path without the suffix, with "/" as the separator."""

import os
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from qemsp_cli.errors import UsageError
from qemsp_cli.io import suffixes
from qemsp_cli.io.sidecars import find_ome_members, is_nifti_header
from qemsp_cli.io.suffixes import get_suffix, split_suffix
from qemsp_cli.reports import writer
from qemsp_cli.runs.layout import METADATA_FILE, OUTPUT_SUBDIRECTORIES
from qemsp_cli.runs.manifest import read_metadata

_NUMERIC_LETTERS = re.compile(r"\bn(an?)?\b|(?<=[\d.])e", re.IGNORECASE)  # NaN (or truncated), NA, exponent


def to_absolute_path(path: str | Path) -> str:
    """Return `path` as an absolute path. Symbolic links are resolved only if it contains ".."."""
    return os.path.realpath(path) if ".." in Path(path).parts else os.path.abspath(path)


def get_base_name(name: str) -> str:
    """Return the last component of `name`."""
    return name.rpartition("/")[2]


def get_stem(path: str) -> str:
    """Return the file name of `path` without its suffix."""
    return split_suffix(os.path.basename(path))[0]


def find_files(path: str, accepted: Collection[str], output_directory: Path | None) -> list[tuple[str, str]]:
    """Return the (name, path) pairs of a directory's files with `accepted` suffixes, or of a single file."""
    if os.path.isdir(path):
        return list(walk_directory(path, accepted, output_directory))
    return [(get_stem(path), path)]


def walk_directory(
    root: str, accepted: Collection[str], output_directory: Path | None = None
) -> Iterator[tuple[str, str]]:
    """Yield sorted (name, path) pairs for the `accepted` suffixes, except hidden files, runs and reports."""
    output_id = output_directory and output_directory.is_dir() and _get_directory_id(output_directory)

    def visit_directory(directory: str, prefix: str, ancestor_ids: set[object]) -> Iterator[tuple[str, str]]:
        directory_id = _get_directory_id(directory)
        if directory_id in ancestor_ids or (prefix and directory_id == output_id):
            return
        with os.scandir(directory) as entries:
            is_directory = {entry.name: _is_directory(entry) for entry in entries if entry.name[0] != "."}
        metadata = read_metadata(Path(directory)) if METADATA_FILE in is_directory else None
        if prefix and metadata:  # search a run only if it contains its own input images
            has_inputs = any(Path(path).is_relative_to(directory) for path in metadata.get("inputs", ()))
            if not has_inputs or metadata["settings"]["command"] == "render":
                return
        report_files = writer.REPORT_FILES if writer.REQUIRED_REPORT_FILES.issubset(is_directory) else ()
        for entry in sorted(is_directory):
            path = f"{directory}{os.sep}{entry}"
            if is_directory[entry]:
                if entry not in suffixes.SYSTEM_DIRECTORIES and not (
                    metadata and entry in OUTPUT_SUBDIRECTORIES
                ):
                    yield from visit_directory(path, f"{prefix}{entry}/", ancestor_ids | {directory_id})
                continue
            stem, suffix = split_suffix(entry)
            is_accepted = suffix in accepted and entry not in report_files
            is_sidecar = suffix == ".hdr" and _is_sidecar_header(path, is_directory, accepted)
            if is_accepted and not is_sidecar and not (suffix == ".txt" and _is_prose(path)):
                yield prefix + stem, path

    try:
        yield from visit_directory(root, "", set())
    except OSError as error:
        raise UsageError(f"cannot search {error.filename}: {error.strerror}") from error


def _get_directory_id(directory: str | Path) -> object:
    status = os.stat(directory)  # some file systems report inode 0
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(directory)


def _is_directory(entry: os.DirEntry[str]) -> bool:
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()  # `is_dir` raises on a link loop


def _is_sidecar_header(path: str, is_directory: dict[str, bool], accepted: Collection[str]) -> bool:
    """Return whether `path` is an ENVI or NIfTI header, not Radiance, with an `accepted` data file."""
    stem = get_stem(path)
    data_names = [stem + case for suffix in accepted if suffix != ".hdr" for case in (suffix, suffix.upper())]
    if get_suffix(stem) in accepted:
        data_names.append(stem)
    has_data_file = os.path.isfile(path) and any(is_directory.get(name) is False for name in data_names)
    return has_data_file and (_read_head(path).lstrip().startswith("ENVI") or is_nifti_header(path))


def _is_prose(path: str) -> bool:
    """Return whether a .txt file contains notes rather than a label table."""
    if not os.path.isfile(path):
        return False
    rows = (line for line in _read_head(path).splitlines() if line.strip() and not line.startswith("#"))
    if not (first_row := next(rows, "")):
        return True
    first_row = _NUMERIC_LETTERS.sub("", first_row)
    return sum(map(str.isalpha, first_row)) > sum(map(str.isdigit, first_row))


def _read_head(path: str) -> str:
    with open(path, encoding="utf-8-sig", errors="ignore") as file:
        return file.read(1000)


def index_by_name(files: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Return (name, path) pairs as a dict. Raise UsageError if different paths have the same name."""
    paths: dict[str, str] = {}
    for name, path in files:
        if paths.setdefault(name, path) != path:
            raise UsageError(f"{paths[name]} and {path} would share the name {name!r}; rename or omit one")
    return paths


def find_images(inputs: Sequence[str], output_directory: Path) -> dict[str, str]:
    """Return the image paths in the files and directories `inputs`, by output name."""
    roots = dict.fromkeys(map(to_absolute_path, inputs))
    directories = set(filter(os.path.isdir, roots))
    files = []
    for root in roots:
        if not (root_files := find_files(root, suffixes.IMAGES, output_directory)):
            raise UsageError(f"directory {root} contains no images")
        prefix = f"{Path(root).name}/" if root in directories and len(directories) > 1 else ""
        for name, path in root_files:
            suffix = get_suffix(path)  # kept on a camera raw file, so that it does not collide with its JPEG
            files.append((prefix + name + (suffix if suffix in suffixes.UNSUPPORTED else ""), path))
    if not (images := index_by_name(files)):
        raise UsageError("the list of images is empty")
    if sys.platform in ("darwin", "win32"):  # case-insensitive file systems
        index_by_name((name.casefold(), path) for name, path in images.items())
    return _drop_ome_members(images)


def _drop_ome_members(images: dict[str, str]) -> dict[str, str]:
    """Return `images` with one file per multi-file OME-TIFF. Only files named *.ome.* are opened."""
    ome_paths = {name: os.path.realpath(path) for name, path in images.items() if name[-4:].lower() == ".ome"}
    member_paths = set[str]()
    for name in sorted(ome_paths) if len(ome_paths) > 1 else ():
        if ome_paths[name] not in member_paths:
            member_paths.update(map(os.path.realpath, find_ome_members(ome_paths[name])))
    return {name: path for name, path in images.items() if ome_paths.get(name) not in member_paths}
