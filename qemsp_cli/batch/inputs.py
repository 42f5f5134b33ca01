"""RUN arguments: runs and sweeps of qemsp or other tools, directories of them, and single label files."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from qemsp_cli.batch import discovery
from qemsp_cli.batch.discovery import find_files, get_base_name, index_by_name, to_absolute_path
from qemsp_cli.batch.tasks import Batch, Pooling, Provenance, Source
from qemsp_cli.errors import InputError, UsageError
from qemsp_cli.io import suffixes
from qemsp_cli.io.options import ReadOptions
from qemsp_cli.runs.layout import MANIFEST_FILE, MAP_DIRECTORIES, SWEEP_MEMBER
from qemsp_cli.runs.manifest import read_metadata, read_rows
from qemsp_cli.runs.migration import AuxiliaryFinder
from qemsp_cli.runs.rows import ManifestRow

_MAP_COMMANDS = ("segment", "cluster", "saliency")
_READABLE_DIRECTORIES = (*MAP_DIRECTORIES, "pooled")
_MIN_STEP_RATIO = 1.05  # between the region counts of consecutive runs
_MAX_COUNT_RATIO = 2  # between a requested region count and the delivered one


class Run(NamedTuple):
    """The label maps or saliency maps of one method at one setting."""

    label: str  # the display name
    sources: dict[str, Source]  # by image name
    sweep: str  # the label of its sweep, or else its own
    setting: float | None = None  # its count, cutoff or layer in that sweep
    command: str | None = None  # None for another tool's run
    unstarted_count: int = 0  # images of shards that have not run
    requested_k: int | None = None  # the superpixel count that the method was asked for


def open_runs(
    paths: Sequence[Path],
    output_directory: Path | None,
    accepted: Collection[str] = suffixes.LABELS,
    auxiliary_paths: Iterable[Path | None] = (),
) -> list[Run]:
    """Return the runs at `paths`. Subdirectories that `auxiliary_paths` also have do not form a sweep."""
    excluded = [path for path in auxiliary_paths if path and path not in paths]
    directories = list_subdirectories(excluded)
    return [
        run
        for path in dict.fromkeys(paths)
        for run in _find_runs(path, output_directory, accepted, directories, excluded)
    ]


def open_run(path: Path, output_directory: Path | None, image_directories: Collection[str] = ()) -> Run:
    """Return the run at `path`. Raise UsageError if it is a sweep or contains saliency maps."""
    runs = _find_runs(path, output_directory, suffixes.LABELS, image_directories)
    if len(runs) > 1:
        raise UsageError(f"{path} is a sweep, but one run is expected; pass a run such as {runs[0].label}")
    check_run_type(runs, is_saliency=False)
    return runs[0]


def check_run_type(runs: Sequence[Run], is_saliency: bool) -> None:
    """Raise UsageError unless the runs contain saliency maps if `is_saliency`, and label maps otherwise."""
    for run in runs:
        if is_saliency and run.command not in (None, "saliency", "pool"):
            raise UsageError(f"{run.label} contains label maps, but --metrics saliency expects saliency maps")
        if not is_saliency and run.command == "saliency":
            raise UsageError(f"{run.label} contains saliency maps, which only --metrics saliency reads")


def _find_runs(
    root: Path,
    output_directory: Path | None,
    accepted: Collection[str],
    image_directories: Collection[str],
    excluded: Sequence[Path] = (),
) -> list[Run]:
    """Return the run at `root`, or each run of a sweep or a directory of methods, except `excluded`."""
    label = root.as_posix()
    path = Path(to_absolute_path(root))
    if run := _read_qemsp_run(path, label):
        return [run]
    files = index_by_name(find_files(str(path), accepted, output_directory))
    find_runs = partial(
        _find_runs, output_directory=output_directory, accepted=accepted, image_directories=image_directories
    )
    if path.is_dir() and (members := _find_sweep_members(path, files, image_directories)):
        return [
            run._replace(sweep=label, setting=setting, requested_k=_get_requested_k(run, child, setting))
            for setting, child in members
            for run in find_runs(root / child)
        ]
    if runs := _find_method_runs(root, files, image_directories, excluded, find_runs):
        return runs
    if not files:
        raise UsageError(f"{root} contains no label maps; pass the directory of a run or a sweep")
    if 0 < sum(name.startswith("overlays/") for name in files) < len(files):
        raise UsageError(f"{root} contains both overlays and label maps; pass the label maps' directory")
    first_file = next(iter(files.values()))  # a BSDS `segs` file contains a whole sweep
    layer_count = len(_read_maps(first_file)) if first_file.lower().endswith(".mat") else 1
    if layer_count <= 1:
        requested_k = int(path.name[1:]) if re.fullmatch(r"k\d+", path.name) else None
        sources = {name: Source(file) for name, file in files.items()}
        return [Run(label, sources, label, requested_k=requested_k)]
    layers = ({name: Source(file, index) for name, file in files.items()} for index in range(layer_count))
    return [Run(f"{label}#{number}", sources, label, number) for number, sources in enumerate(layers, 1)]


def _get_requested_k(run: Run, member_path: str, setting: float) -> int | None:
    """Return the requested count of a sweep's `run`. Numbers in names such as `slic_200/` are counts."""
    return run.requested_k if run.command or SWEEP_MEMBER.fullmatch(member_path) else round(setting)


def _find_method_runs(
    root: Path,
    files: Mapping[str, str],
    image_directories: Collection[str],
    excluded: Sequence[Path],
    find_runs: Callable[[Path], list[Run]],
) -> list[Run]:
    """Return the runs in the subdirectories of `root`, if one is a sweep or a qemsp run, or else none."""
    groups = _group_by_subdirectory(files)
    methods = {}
    other_names = set[str]()
    for name in list_subdirectories([root]).difference(image_directories):
        if name.startswith(".") or any((root / name).samefile(path) for path in excluded):
            continue
        if metadata := read_metadata(root / name):
            if metadata["settings"]["command"] in _MAP_COMMANDS:
                methods[name] = find_runs(root / name)
        elif _find_sweep_members(root / name, groups.get(name, {}), image_directories):
            methods[name] = find_runs(root / name)
        elif name in groups:
            other_names.add(name)
    name_sets = [set(map(get_base_name, runs[0].sources)) for runs in methods.values()]
    shared_names = set.intersection(*name_sets) if name_sets else set()
    if not shared_names or not shared_names.isdisjoint(groups.get("", ())):
        return []
    image_paths = {source.image_path for runs in methods.values() for source in runs[0].sources.values()}
    real_image_paths = set(map(os.path.realpath, filter(None, image_paths)))
    for name in other_names:  # another tool's single run, unless it holds the images or unrelated files
        has_images = not real_image_paths.isdisjoint(map(os.path.realpath, groups[name].values()))
        if not has_images and not shared_names.isdisjoint(map(get_base_name, groups[name])):
            methods[name] = find_runs(root / name)
    return [run for name in sorted(methods) for run in methods[name]]


def _group_by_subdirectory(files: Mapping[str, str]) -> dict[str, dict[str, str]]:
    """Return `files` by the first component of their names, which is removed, or by "" if it is the last."""
    groups = defaultdict[str, dict[str, str]](dict)
    for name, path in files.items():
        subdirectory, separator, subname = name.partition("/")
        groups[subdirectory if separator else ""][subname or name] = path
    return dict(groups)


def _read_qemsp_run(path: Path, label: str) -> Run | None:
    """Return the qemsp run at `path`, or the subset of a run that `path` selects, or None."""
    enclosing_directories = (
        child.parent for child in (path, *path.parents) if child.name in _READABLE_DIRECTORIES
    )
    for directory in (path, *enclosing_directories):
        if metadata := read_metadata(directory):
            break
    else:
        return None
    is_run_root = directory == path
    command = metadata["settings"]["command"]
    if command not in (*_MAP_COMMANDS, "pool"):
        if is_run_root:
            raise UsageError(f"{label} is output of qemsp {command}, but a run of label maps is expected")
        return None
    subpath = path.relative_to(directory).as_posix()
    real_directory = directory.resolve()
    read_options = ReadOptions().fill_from_record(metadata["settings"])
    finder = AuxiliaryFinder(directory, metadata["settings"], discovery.walk_directory)
    sources = {}
    for row in read_rows(directory):
        file = row.file or f"{'saliency' if command == 'saliency' else 'labels'}/{row.image}"
        if not is_run_root:  # `subpath` may be in clusters/ rather than labels/
            file = f"{subpath.partition('/')[0]}/{file.partition('/')[2]}"
        if is_run_root or f"{file}/".startswith(f"{subpath}/"):
            origin = Provenance(row, real_directory, finder.find_paths(row))
            image = next(filter(os.path.exists, row.list_source_paths(real_directory)), row.source)
            error = _get_row_error(row, metadata["digest"])
            sources[row.image] = Source(str(directory / file), None, True, image, error, read_options, origin)
    if sources and command == "pool":
        if any(_has_pooled_means(source, metadata["settings"]["reduce"]) for source in sources.values()):
            if is_run_root:
                raise UsageError(f"{label} is not a pool run of classes; repeat pool with --reduce majority")
            return None
        sources = _link_pooled_sources(sources, real_directory, metadata["settings"])
    if sources:
        unstarted_count = max(metadata.get("images", 0) - len(sources), 0) if is_run_root else 0
        requested_k = metadata["settings"].get("k") if command == "segment" else None
        return Run(label, sources, label, None, command, unstarted_count, requested_k)
    if is_run_root and not any(map(SWEEP_MEMBER.fullmatch, os.listdir(path))):
        raise UsageError(f"{label} lists no images in its {MANIFEST_FILE}; rerun the command that wrote it")
    return None


def _has_pooled_means(source: Source, requested_reduction: str | None) -> bool:
    """Return whether a map of a pool run may hold means rather than classes."""
    assert source.provenance
    row = source.provenance.row
    if not row.file:
        return False
    if reduction := row.reduce or requested_reduction:
        return reduction != "majority"
    from qemsp_cli.io import images

    # Version 0.2 did not record its default reduction, but never averaged palette indices.
    with suppress(InputError):
        return images.read_metadata(Path(source.path), ReadOptions()).palette is None
    return True


def _link_pooled_sources(
    sources: dict[str, Source], directory: Path, settings: Mapping[str, Any]
) -> dict[str, Source]:
    """Return the `sources` of the pool run in `directory`, with their superpixels, images and masks."""
    from qemsp_cli.batch.pairing import AuxiliaryIndex  # which imports this module

    @cache
    def index_files(role: str) -> AuxiliaryIndex | None:
        path = directory / settings.get(role, "")
        return (
            AuxiliaryIndex(role, path.resolve(), sources, None)
            if role in settings and path.exists()
            else None
        )

    read_run = cache(_read_qemsp_run)
    linked_sources = {}
    for name, source in sources.items():
        assert source.provenance
        row = source.provenance.row
        path = next(filter(os.path.exists, row.list_source_paths(directory)), row.source)
        parents = (parent for parent in Path(path).parents if parent.name in _READABLE_DIRECTORIES)
        run = next(filter(None, (read_run(parent, str(parent)) for parent in parents)), None)
        superpixels = (run and run.sources.get(name)) or Source(path)
        if not os.path.exists(superpixels.image_path) and (index := index_files("images")):
            image = index.find_sources(name, "")[0]
            superpixels = superpixels._replace(image_path=image.path)
        mask = None
        if "mask" in settings:
            mask = index.find_sources(name, "")[0] if (index := index_files("mask")) else Source("")
        ignore = float(row.ignore) if row.ignore else settings["ignore"]
        recorded_options = superpixels.read_options or ReadOptions()
        linked_sources[name] = source._replace(
            is_qemsp_output=bool(superpixels.image_path),  # and thus upright
            image_path=superpixels.image_path,
            read_options=ReadOptions().fill_from_record({**recorded_options.to_record(), **settings}),
            provenance=superpixels.provenance,
            pooling=Pooling(ignore, superpixels, row.source_digest, mask),
        )
    return linked_sources


def _get_row_error(row: ManifestRow, settings_digest: str) -> str:
    """Return the reason why the map of `row` cannot be read, or "" if it can."""
    if row.settings != settings_digest:
        return "was written with other settings; run the remaining shards with --force"
    if row.status == "pending":
        return "was not written, because its run did not finish; rerun that command"
    return "" if row.status == "ok" else f"was not written ({row.error or f'status {row.status!r}'})"


def _find_sweep_members(
    directory: Path, files: Mapping[str, str], image_directories: Collection[str]
) -> list[tuple[float, str]]:
    """Return the sorted (setting, relative path) pairs of a sweep whose map paths by name are `files`."""
    matches = filter(None, map(SWEEP_MEMBER.fullmatch, list_subdirectories([directory])))
    named_members = sorted((float(match[1]), match[0]) for match in matches)
    groups = _group_by_subdirectory(files)
    if named_members and (metadata := read_metadata(directory)):
        # After --sync, the directory of a removed member remains if it holds a user's file.
        values = [
            value for values in metadata["settings"].values() if isinstance(values, list) for value in values
        ]
        return [
            (value, name)
            for value, name in named_members
            if value in values or read_metadata(directory / name)
        ]
    if not groups:  # `files` excludes qemsp's runs
        return named_members
    shared_names = set.intersection(*map(set, groups.values()))
    if "" in groups or not shared_names or groups.keys() <= set(image_directories):
        return []
    if groups.keys() <= {name for _, name in named_members}:
        return named_members
    return _find_numbered_members(groups, shared_names) if len(groups) > 1 else []


def _find_numbered_members(
    groups: Mapping[str, Mapping[str, str]], shared_names: set[str]
) -> list[tuple[float, str]]:
    """Return the members if their names contain their region counts, as in `slic_200` but not `video2`."""
    columns = zip(*(map(float, re.findall(r"\d+(?:\.\d+)?", name)) for name in groups), strict=False)
    settings = next((column for column in columns if len(set(column)) == len(groups)), None)
    if settings is None:
        return []
    # A member may have one subdirectory for its maps and others for images, so sample one file from each.
    sample_names: dict[str, str] = {}
    for name in sorted(shared_names):
        sample_names.setdefault(name.partition("/")[0] if "/" in name else "", name)
    map_counts = {}
    for subdirectory, name in sample_names.items():
        if all(region_counts := [_count_regions(files[name]) for files in groups.values()]):
            map_counts[subdirectory] = region_counts
    if not map_counts or not _are_requested_counts(settings, next(iter(map_counts.values()))):
        return []
    subdirectory = next(iter(map_counts)) if len(map_counts) == 1 else ""
    return sorted((setting, f"{name}/{subdirectory}") for setting, name in zip(settings, groups, strict=True))


def _are_requested_counts(settings: Sequence[float], region_counts: Sequence[int]) -> bool:
    """Return whether each region count is near its setting, and the counts increase with the settings."""
    pairs = sorted(zip(settings, region_counts, strict=True))
    are_near = all(1 / _MAX_COUNT_RATIO <= setting / count <= _MAX_COUNT_RATIO for setting, count in pairs)
    return are_near and all(upper >= lower * _MIN_STEP_RATIO for (_, lower), (_, upper) in pairwise(pairs))


def list_subdirectories(paths: Iterable[Path | None]) -> set[str]:
    """Return the names of the subdirectories of those `paths` that are directories."""
    directories = (path for path in paths if path and path.is_dir())
    return {child.name for directory in directories for child in directory.iterdir() if child.is_dir()}


def _count_regions(path: str) -> int:
    import numpy as np

    return len(np.unique(maps[0].ids)) if (maps := _read_maps(path)) else 0


def _read_maps(path: str) -> list:
    from qemsp_cli.io.labels import read_label_maps

    with suppress(InputError):  # reported when the file's task runs
        return read_label_maps(Path(path), ReadOptions()) if Path(path).is_file() else []
    return []


def create_label_batch(runs: Sequence[Run], is_one_image: bool) -> Batch:
    """Return a batch with every run's map of each image. `is_one_image` pairs single maps of any name."""
    tables = [run.sources for run in runs]
    flat_tables = [{get_base_name(name): source for name, source in table.items()} for table in tables]
    are_base_names_unique = sum(map(len, flat_tables)) == sum(map(len, tables))
    if is_one_image and all(len(table) == 1 for table in tables):
        tables = [dict(zip(tables[0], table.values(), strict=True)) for table in tables]
    elif are_base_names_unique and len(set().union(*flat_tables)) < len(set().union(*tables)):
        tables = flat_tables  # the runs differ only in their subdirectories
    are_single_files = len(runs) > 1 and all(os.path.isfile(run.label) for run in runs)
    if are_single_files and not set(tables[0]).intersection(*tables):
        raise UsageError("the RUN files belong to different images; pass their directory as one RUN")
    paths = {}
    maps = {}
    for name in sorted(set().union(*tables)):
        paths[name] = next(table[name].path for table in tables if name in table)
        error = f"missing map for image {name!r}; another run has {paths[name]}"
        maps[name] = tuple(
            table.get(name) or Source(run.label, error=error) for run, table in zip(runs, tables, strict=True)
        )
    return Batch(paths, [to_absolute_path(run.sweep) for run in runs], "maps", maps)
