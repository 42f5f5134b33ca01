"""Pairing of images with their auxiliary inputs, such as truth, masks and depth."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from qemsp_cli.batch.discovery import find_files, find_images, get_base_name, get_stem, to_absolute_path
from qemsp_cli.batch.inputs import open_run
from qemsp_cli.batch.tasks import Batch, Source
from qemsp_cli.errors import UsageError
from qemsp_cli.io import suffixes

_ANNOTATOR_FILE = re.compile(r"(.+)[-_]\d+")  # the image's name and the annotator's number
_SUFFIXES_BY_ROLE = {
    "images": suffixes.IMAGES,
    "depth": suffixes.ARRAYS,
    "edges": suffixes.ARRAYS | suffixes.BITMAPS,
    "features": suffixes.ARRAYS | suffixes.BITMAPS,
    "values": suffixes.LABELS | suffixes.BITMAPS,
}


class AuxiliaryIndex:
    """The files of the option --`role` at `root`, indexed for pairing with the images `names`."""

    def __init__(self, role: str, root: Path, names: Collection[str], output_directory: Path | None) -> None:
        self._role = role
        self._root = root
        self._base_name_counts = Counter(map(get_base_name, names))
        self._is_single_pair = len(names) == 1 and root.is_file()
        if role in ("init", "labels"):
            image_directories = {name.partition("/")[0] for name in names if "/" in name}
            self._files = list(open_run(root, output_directory, image_directories).sources.items())
        else:
            accepted = _SUFFIXES_BY_ROLE.get(role, suffixes.LABELS)
            files = find_files(to_absolute_path(root), accepted, output_directory)
            self._files = [(name, Source(path)) for name, path in files]
        if not self._files:
            raise UsageError(f"--{role} {root} contains no files in a supported format")
        # Both are keyed by the name, and by "/" followed by the base name.
        self._sources = defaultdict[str, list[Source]](list)
        self._annotations = defaultdict[str, list[Source]](list)
        for name, source in self._files:
            base_name = get_base_name(name)
            self._sources[name].append(source)
            self._sources[f"/{base_name}"].append(source)
            may_be_annotation = role == "truth" and base_name not in self._base_name_counts
            if may_be_annotation and (match := _ANNOTATOR_FILE.fullmatch(name)):
                self._annotations[match[1]].append(source)
                self._annotations[f"/{get_base_name(match[1])}"].append(source)

    def iter_paths(self) -> Iterator[str]:
        """Yield the path of every indexed file."""
        return (source.path for _, source in self._files)

    def find_sources(self, name: str, image_path: str) -> tuple[Source, ...]:
        """Return the file for the image `name`, a file per annotator, or a source with an error."""
        if self._is_single_pair:
            return tuple(source for _, source in self._files)
        base_name = get_base_name(name)
        if sources := self._sources.get(name) or self._sources.get(f"/{base_name}"):
            is_exact_match = name in self._sources
            is_valid = len(sources) == 1 or (self._role == "truth" and _is_bsds300_layout(sources))
        else:
            sources = self._annotations.get(name) or self._annotations.get(f"/{base_name}", [])
            is_exact_match = name in self._annotations
            is_valid = _are_numbered_siblings(sources)
        if not sources:
            error = f"has no --{self._role} file named {base_name} in {self._root}"
        elif not is_valid:
            error = f"could pair with {sources[0].path} or {sources[1].path}; keep one or pass its directory"
        elif not is_exact_match and self._base_name_counts[base_name] > 1:
            error = f"several images are named {base_name}; give {self._root} the images' subdirectories"
        else:
            return tuple(sources)
        return (Source(image_path, error=error),)


def _are_numbered_siblings(sources: list[Source]) -> bool:
    """Return whether `sources` are in one directory and have distinct annotator numbers."""
    directories = {Path(source.path).parent for source in sources}
    return len(directories) == 1 and len({get_stem(source.path) for source in sources}) == len(sources)


def _is_bsds300_layout(sources: list[Source]) -> bool:
    """Return whether `sources` are ANNOTATOR/ID.seg files below one directory."""
    roots = {Path(source.path).parent.parent for source in sources}
    return len(roots) == 1 and all(suffixes.get_suffix(source.path) == ".seg" for source in sources)


def attach_auxiliary_inputs(
    batch: Batch, roots: Mapping[str, Path | None], output_directory: Path | None
) -> Batch:
    """Return `batch` with an index for each of the auxiliary inputs `roots`, which are keyed by role."""
    indices = {
        role: AuxiliaryIndex(role, root, batch.paths, output_directory)
        for role, root in roots.items()
        if root
    }
    return batch._replace(auxiliary_inputs=indices)


def create_image_batch(inputs: list[str], stdin_paths: list[str], output_directory: Path) -> Batch:
    """Return the batch of the images in the arguments `inputs` and in `stdin_paths`."""
    images = find_images([*inputs, *stdin_paths], output_directory)
    return Batch(images, [*map(to_absolute_path, inputs), *(["-"] if stdin_paths else [])])
