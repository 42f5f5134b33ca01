"""The names of the files and subdirectories of a run, and of the outputs of -o FILE."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from qemsp_cli.io.suffixes import split_suffix

METADATA_FILE = "run.json"
MANIFEST_FILE = "segments.csv"
SUCCESS_FILE = "_SUCCESS"
BACKUP_DIRECTORY = "previous"  # receives replaced files that qemsp cannot verify as unedited
MAP_DIRECTORIES = ("labels", "clusters", "saliency")
_EXTRA_DIRECTORIES = ("overlays", "regions", "graphs", "polygons")
OUTPUT_SUBDIRECTORIES = {*MAP_DIRECTORIES, *_EXTRA_DIRECTORIES, "pooled", BACKUP_DIRECTORY}
SWEEP_MEMBER = re.compile(r"(?:k|size|d)(\d+(?:\.\d+)?(?:e[-+]\d+)?)")
_SWEEP_PREFIXES = {"k": "k", "size": "size", "cutoff": "d"}
_MAP_SUFFIXES = ("png", "tif", "npy", "csv", "nii.gz")


class OutputLocation(NamedTuple):
    """The subdirectory, possible suffixes and file name tag of one output type."""

    directory: str
    suffixes: tuple[str, ...]
    tag: str = ""

    def format_stem(self, name: str) -> str:
        """Return the path of image `name`'s output relative to the run, without its suffix."""
        return f"{self.directory}/{name}{self.tag}" if self.directory else name

    def list_files(self, name: str) -> list[str]:
        """Return the possible paths of image `name`'s output, relative to the run."""
        return [f"{self.format_stem(name)}.{suffix}" for suffix in self.suffixes]


# The output types other than "main".
EXTRAS = {
    "overlay": OutputLocation("overlays", ("png",)),
    "nodes": OutputLocation("regions", ("csv",), ".nodes"),
    "edges": OutputLocation("regions", ("csv",), ".edges"),
    "graph": OutputLocation("graphs", ("npz",)),
    "polygons": OutputLocation("polygons", ("gpkg", "geojson")),
    "classes": OutputLocation("clusters", _MAP_SUFFIXES),
    "depth": OutputLocation("depth", ("png",)),
    "truth": OutputLocation("labels", ("png",)),
}
_EXTRA_TAGS = {"classes": "clusters"}  # where the name of a single file differs from the output type


class SingleOutput(NamedTuple):
    """The file or stream that -o names."""

    path: str
    file_format: str | None  # from the suffix; None for a stream without one
    is_stream: bool

    def locate_file(self, output_type: str, suffix: str | None) -> str:
        """Return the path of the main output, or of an extra as STEM.TYPE.`suffix`."""
        if output_type == "main":
            return self.path
        return f"{split_suffix(self.path)[0]}.{_EXTRA_TAGS.get(output_type, output_type)}.{suffix}"

    def iter_paths(self, extras: Iterable[str]) -> Iterator[str]:
        """Yield every path that the main output and `extras` can have."""
        yield self.path
        for extra in extras:
            for suffix in [self.file_format] if extra == "classes" else EXTRAS[extra].suffixes:
                yield self.locate_file(extra, suffix)


def locate_output(output_type: str, main_directory: str) -> OutputLocation:
    """Return the location of `output_type` in a run whose main outputs are in `main_directory`."""
    if output_type != "main":
        return EXTRAS[output_type]
    return OutputLocation(main_directory, _MAP_SUFFIXES if main_directory else ("png",))


def is_within_run(file: str) -> bool:
    """Return whether `file`, which comes from an editable manifest, stays below the run directory."""
    return not os.path.isabs(file) and ".." not in file.replace(os.sep, "/").split("/")


def list_sweep_members(directory: Path) -> dict[Path, float]:
    """Return the value of each entry of `directory` that is named like a sweep member, in name order."""
    matches = filter(None, map(SWEEP_MEMBER.fullmatch, sorted(os.listdir(directory))))
    return {directory / match[0]: (int if match[1].isdecimal() else float)(match[1]) for match in matches}


def format_sweep_member(setting: str, value: float) -> str:
    """Return the name of the sweep subdirectory for `value`, such as "k200"."""
    return f"{_SWEEP_PREFIXES[setting]}{value}".removesuffix(".0")
