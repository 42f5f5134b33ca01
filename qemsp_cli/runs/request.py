"""What a command asks to write, and the queries that planning makes about its inputs."""

import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

from qemsp_cli import __version__
from qemsp_cli.io.suffixes import split_suffix
from qemsp_cli.runs.digests import InputHasher
from qemsp_cli.runs.layout import OutputLocation, format_sweep_member, locate_output
from qemsp_cli.runs.migration import DirectoryWalker, matches_fingerprint
from qemsp_cli.runs.rows import ManifestRow, to_relative_path


class Target(NamedTuple):
    """A run to write: the output directory itself, or one member of a sweep."""

    directory: Path
    value: Any  # its count, size or cutoff
    settings: dict[str, Any]
    digest: str = ""  # of the settings, as its rows record it; assigned by `RunPlan`

    def create_row(self, name: str, source: str, status: str, **cells: str) -> ManifestRow:
        """Return a new row for the image `name` at the path `source`."""
        paths = {"source": source, "source_from_run": to_relative_path(source, self.directory)}
        return ManifestRow(name, status, settings=self.digest, version=__version__, **paths, **cells)


@dataclass(kw_only=True)
class Request:
    """The images, settings and outputs of one command."""

    output_directory: Path
    sources: Mapping[str, str]  # the path of every image in any shard, by name
    shard_names: Collection[str]
    input_paths: Iterable[str]  # every file that may be read
    origins: list[str]  # the input arguments
    settings: dict[str, Any]  # without the variable
    variable: tuple[str, Sequence[Any]] | None
    auxiliary_roles: Collection[str]  # the settings that are paths
    main_directory: str
    extras: tuple[str, ...]
    force: bool
    sync: bool
    reads_images: bool  # False for the outputs of other commands, which are often all replaced at once
    walk_directory: DirectoryWalker
    list_inputs: Callable[[str], list[str]]  # returns the files that the outputs of an image name depend on
    create_hasher: Callable[[], InputHasher]  # for the inputs of one image
    _listings: dict[str, set[str]] = field(default_factory=dict)

    def list_targets(self) -> list[Target]:
        """Return the runs to write."""
        if self.variable is None:
            return [Target(self.output_directory, None, self.settings)]
        targets = [self.create_sweep_target(value) for value in self.variable[1]]
        return targets if len(targets) > 1 else [targets[0]._replace(directory=self.output_directory)]

    def create_sweep_target(self, value: float) -> Target:
        """Return the sweep member in which the variable equals `value`."""
        assert self.variable
        setting = self.variable[0]
        directory = self.output_directory / format_sweep_member(setting, value)
        return Target(directory, value, self.settings | {setting: value})

    def has_file(self, path: str | Path) -> bool:
        """Return whether `path` exists, according to a cached listing of its directory."""
        directory, name = os.path.split(path)
        if directory not in self._listings:
            self._listings[directory] = set()
            with suppress(OSError):
                self._listings[directory] = set(os.listdir(directory))
        return name in self._listings[directory]

    def find_existing_locations(self, directory: Path, extras: Iterable[str]) -> dict[str, OutputLocation]:
        """Return the locations of the main output and `extras` that exist in `directory`, by type."""
        locations = {key: locate_output(key, self.main_directory) for key in ("main", *extras)}
        return {key: value for key, value in locations.items() if self.has_file(directory / value.directory)}

    def is_input(self, path: str) -> bool:
        """Return whether `path`, in the output directory, is an input or differs from one only by suffix."""
        return bool(self._input_stems) and split_suffix(os.path.normpath(path))[0] in self._input_stems

    def is_same_image(self, row: ManifestRow, directory: Path) -> bool:
        """Return whether the image that now has the name of `row` has the recorded contents."""
        if not row.source_digest:
            return self.has_same_inputs(row, directory)
        return self.create_hasher().is_same_image(self.sources[row.image], row.source_digest)

    def has_same_inputs(self, row: ManifestRow, directory: Path) -> bool:
        """Return whether the current inputs of `row` match its fingerprint."""
        inputs = self.list_inputs(row.image)
        if row.source_digest:
            return self.create_hasher().hash_inputs(inputs) == row.fingerprint
        return matches_fingerprint(row, inputs, f"{directory}/{row.file}", self.create_hasher())

    def has_recorded_image(self, row: ManifestRow, directory: Path) -> bool:
        """Return whether a recorded path of `row` still holds its image."""
        return any(
            not row.source_digest or self.create_hasher().is_same_image(path, row.source_digest)
            for path in filter(self.has_file, row.list_source_paths(directory))
        )

    @cached_property
    def _input_stems(self) -> set[str]:
        """The real paths, without suffixes, of the inputs that are below the output directory."""
        resolve_directory = cache(os.path.realpath)
        prefix = f"{self.output_directory}{os.sep}"
        stems = set()
        for path in self.input_paths:
            directory, name = os.path.split(path)
            is_link = os.path.islink(path)
            real_path = os.path.realpath(path) if is_link else f"{resolve_directory(directory)}{os.sep}{name}"
            if real_path.startswith(prefix):
                stems.add(split_suffix(real_path)[0])
        return stems
