"""The messages between the command line, the parent process and the workers: paths, never pixels."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from qemsp_cli.errors import InputError
from qemsp_cli.io.options import ReadOptions
from qemsp_cli.runs.rows import ManifestRow


class Provenance(NamedTuple):
    """What a run recorded about one of its maps."""

    row: ManifestRow
    directory: Path
    auxiliary_paths: tuple[str, ...] | None = ()  # from `migration.AuxiliaryFinder`


class Pooling(NamedTuple):
    """What a pool run recorded about one of its class maps."""

    ignore: float | None  # the value of the pixels without a class
    superpixels: Source
    superpixel_digest: str
    mask: Source | None


class Source(NamedTuple):
    """A file to read."""

    path: str  # absolute, since a cluster's workers have other working directories
    layer: int | None = None  # the index of the map, if the file holds several
    is_qemsp_output: bool = False  # written by qemsp, so label 0 is outside the mask
    image_path: str = ""  # the image that its run made it from
    error: str = ""  # why it cannot be read
    read_options: ReadOptions | None = None  # how its run read that image
    provenance: Provenance | None = None  # for a class map, that of its superpixels
    pooling: Pooling | None = None  # for a class map, in which 0 can be a class

    def require_path(self) -> Path:
        """Return the path, or raise InputError if the source has an error."""
        if self.error:
            raise InputError(self.error, self.path)
        return Path(self.path)


class Task(NamedTuple):
    """One image with all its input files."""

    name: str  # the path below the input directory, without its suffix
    path: str  # the file that messages name
    sources: dict[str, tuple[Source, ...]]  # by role: "images", "truth", "mask" and so on
    old_rows: tuple[ManifestRow | None, ...] = ()  # its row in each run that is being written


class TaskResult(NamedTuple):
    """A worker's answer to one task."""

    task: Task
    result: Any = None  # the rebuild plans by target index, or the return value of `Job.process_image`
    errors: tuple[str, ...] = ()  # each is "path: cause; remedy"
    warnings: tuple[str, ...] = ()
    is_skipped: bool = False


class SourceIndex(Protocol):
    """The files of one auxiliary input, such as --truth."""

    def find_sources(self, name: str, path: str, /) -> tuple[Source, ...]: ...

    def iter_paths(self) -> Iterable[str]: ...


class Batch(NamedTuple):
    """The images of a command. Tasks are created on demand, to keep a long batch small."""

    paths: Mapping[str, str]  # by image name
    origins: list[str]  # the input arguments
    role: str = "images"  # of the files in `paths`
    maps: Mapping[str, tuple[Source, ...]] = {}  # for the role "maps": by image name, one map per run
    auxiliary_inputs: Mapping[str, SourceIndex] = {}  # by role
    old_rows: Sequence[Mapping[str, ManifestRow]] = ()  # of each run that is being written

    def create_task(self, name: str) -> Task:
        """Return the task of the image `name`."""
        path = self.paths[name]
        sources = {self.role: self.maps.get(name) or (Source(path),)}
        for role, index in self.auxiliary_inputs.items():
            sources[role] = index.find_sources(name, path)
        return Task(name, path, sources, tuple(rows.get(name) for rows in self.old_rows))

    def iter_input_paths(self) -> Iterator[str]:
        """Yield every file that a task may read."""
        yield from self.paths.values()
        for sources in self.maps.values():
            for source in sources:
                if source.provenance or not source.error:  # not the placeholder of a missing map
                    yield from filter(None, (source.path, source.image_path))
        for index in self.auxiliary_inputs.values():
            yield from index.iter_paths()


class Execution(NamedTuple):
    """The options that control how a batch runs."""

    jobs: int | None = None  # None uses every core, as far as memory allows
    scheduler: str | None = None
    shard: tuple[int, int] = (1, 1)
    force: bool = False
    sync: bool = False


class Reporter(Protocol):
    """Receives the progress and the messages of a batch."""

    def print_message(self, message: str) -> None: ...

    def start_batch(self, total: int, /) -> None: ...

    def add_result(self, result: TaskResult, /) -> None: ...

    def update_progress(self, read_progress: Callable[[], float], /) -> None:
        """Show the progress of the running tasks, which `read_progress` returns in images."""
