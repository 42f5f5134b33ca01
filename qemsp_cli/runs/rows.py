"""The rows of a run's manifest, segments.csv."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import lru_cache
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from qemsp_cli.runs.layout import EXTRAS, is_within_run


class OutputFile(NamedTuple):
    """A file that a run wrote."""

    file: str  # relative to the run directory
    digest: str  # empty if none was recorded


class ExtraOptions(NamedTuple):
    """The options that affect only one extra output each, as manifest cells that are empty by default."""

    line_color: str = ""
    line_width: str = ""
    node_properties: str = ""  # the groups, separated by spaces
    graph_properties: str = ""
    polygon_properties: str = ""
    simplify: str = ""

    def merge_options(self, other: ExtraOptions, output_types: Collection[str]) -> ExtraOptions:
        """Return a copy in which the options of `output_types` are those of `other`."""
        fields = (field for output_type in output_types for field in _OPTION_FIELDS.get(output_type, ()))
        return self._replace(**{field: getattr(other, field) for field in fields})


_OPTION_FIELDS = {
    "overlay": ("line_color", "line_width"),
    "nodes": ("node_properties",),
    "graph": ("graph_properties",),
    "polygons": ("polygon_properties", "simplify"),
}
_get_extra_cells = attrgetter(*ExtraOptions._fields)


class ManifestRow(NamedTuple):
    """The record of one image. The field names are the stored column names."""

    image: str
    status: str  # "ok", "failed" or "pending"
    width: str = ""
    height: str = ""
    k: str = ""
    clusters: str = ""
    seconds: str = ""
    error: str = ""
    file: str = ""  # the main output, relative to the run directory
    source: str = ""
    source_from_run: str = ""  # stays valid when the run and its images move together
    settings: str = ""  # the digest of the settings
    fingerprint: str = ""  # the digest of all inputs
    slices: str = ""
    version: str = ""
    source_digest: str = ""
    files: str = ""  # such as "main=DIGEST overlay.png=DIGEST"
    line_color: str = ""  # the columns from here to `simplify` are the `ExtraOptions`
    line_width: str = ""
    node_properties: str = ""
    graph_properties: str = ""
    polygon_properties: str = ""
    simplify: str = ""
    reduce: str = ""  # that pool chose
    ignore: str = ""  # the pooled value of the pixels without data, unless it is also a class

    @property
    def extra_options(self) -> ExtraOptions:
        return ExtraOptions._make(_get_extra_cells(self))

    def list_files(self) -> dict[str, OutputFile]:
        """Return the image's output files by output type."""
        files = {}
        for entry in self.files.split():
            key, _, digest = entry.partition("=")
            output_type, _, suffix = key.partition(".")
            location = EXTRAS.get(output_type)
            file = f"{location.format_stem(self.image)}.{suffix}" if location else self.file
            if file and is_within_run(file):
                files[output_type] = OutputFile(file, digest)
        return files

    def replace_files(self, files: Mapping[str, OutputFile], **cells: str) -> ManifestRow:
        """Return a copy that lists `files`, given by output type, and has the other `cells` replaced."""
        entries = []
        for output_type, (file, digest) in sorted(files.items()):
            location = EXTRAS.get(output_type)
            suffix = file.removeprefix(location.format_stem(self.image)) if location else ""
            entries.append(f"{output_type}{suffix}={digest}")
        main_file = files["main"].file if "main" in files else ""
        return self._replace(file=main_file, files=" ".join(entries), **cells)

    def list_source_paths(self, run_directory: Path) -> list[str]:
        """Return the candidate paths of the image: the one relative to the run, then the absolute one."""
        return list(dict.fromkeys([os.path.normpath(run_directory / self.source_from_run), self.source]))


class ManifestRows(Mapping[str, ManifestRow]):
    """The latest row of each image. Packed into one string, a row takes a fifth of the memory."""

    def __init__(self, rows: Iterable[ManifestRow] = ()) -> None:
        self._packed_rows = {row.image: "\0".join(row[1:]) for row in rows}

    def __getitem__(self, image: str) -> ManifestRow:
        return ManifestRow(image, *self._packed_rows[image].split("\0"))

    def __contains__(self, image: object) -> bool:
        return image in self._packed_rows

    def __iter__(self) -> Iterator[str]:
        return iter(self._packed_rows)

    def __len__(self) -> int:
        return len(self._packed_rows)


def to_relative_path(path: str | Path, start: Path) -> str:
    """Return `path` relative to the directory `start`, with forward slashes."""
    directory, _, name = str(path).rpartition(os.sep)
    return f"{_to_relative_directory(directory + os.sep, str(start))}/{name}"


@lru_cache(256)
def _to_relative_directory(directory: str, start: str) -> str:
    try:
        return os.path.relpath(directory, start).replace(os.sep, "/")
    except ValueError:  # on another drive
        return directory.removesuffix(os.sep)
