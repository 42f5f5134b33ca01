"""Reading and size checks of a task's label maps and other auxiliary inputs, shared by all loaders."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from qemsp_cli.batch.tasks import Source, Task
from qemsp_cli.core.image import intersect_masks
from qemsp_cli.core.masks import pack_colors
from qemsp_cli.errors import InputError
from qemsp_cli.io.checks import StreamingLimitError, check_pixel_limit
from qemsp_cli.io.labels import LabelMap, read_label_maps
from qemsp_cli.io.metadata import ImageMetadata
from qemsp_cli.io.options import ReadOptions
from qemsp_cli.io.raster import open_auxiliary_input
from qemsp_cli.io.suffixes import IMAGES, get_suffix


@contextmanager
def attach_error_path(path: str | Path | None) -> Iterator[None]:
    """Attribute an InputError that names no file to `path`."""
    try:
        yield
    except InputError as error:
        error.path = error.path or path
        raise


def get_input_path(task: Task, role: str) -> Path | None:
    """Return the task's file for `role`, or None. Raise InputError if it could not be paired."""
    return task.sources[role][0].require_path() if role in task.sources else None


def get_alignment(source: Source, image: ImageMetadata | None) -> ImageMetadata | None:
    """Return the metadata to which `source` is aligned. qemsp's outputs never need an EXIF rotation."""
    return image._replace(orientation=1) if image and source.is_qemsp_output else image


def read_layers(source: Source, options: ReadOptions, image: ImageMetadata | None) -> list[LabelMap]:
    """Return every label map in the file of `source`, aligned to `image`."""
    if source.pooling:
        options = replace(options, mask_values="stored")
    return read_label_maps(source.require_path(), options, get_alignment(source, image))


def select_layer(layers: list[LabelMap], source: Source) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the ids of layer `source.layer`, and the mask of the pixels that belong to a region."""
    has_layer = len(layers) <= 1 if source.layer is None else source.layer < len(layers)
    if not has_layer:
        raise InputError(f"contains {len(layers)} label maps, unlike the run's first file", source.path)
    layer = layers[source.layer or 0]
    if source.pooling:
        return _select_classes(layer, source.pooling.ignore)
    if source.is_qemsp_output or layer.metadata.is_qemsp_labels:
        return layer.ids, intersect_masks(layer.ids != 0, None)
    return layer.ids, None if layer.missing is None else ~layer.missing


def has_color_ids(layer: LabelMap) -> bool:
    """Return whether the ids of `layer` stand for RGB colors."""
    metadata = layer.metadata
    return (
        metadata.palette is None and metadata.channel_count == 3 and metadata.dtype in (np.uint8, np.uint16)
    )


def _select_classes(layer: LabelMap, ignore: float | None) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the classes of a pooled map, and the mask of the pixels that have one."""
    gray_step = pack_colors(np.ones(3, layer.metadata.dtype)) if has_color_ids(layer) else 1
    ids = layer.ids
    if has_color_ids(layer) and ids.dtype == layer.metadata.dtype:  # only its grays were decoded
        ids = ids * gray_step
    mask = None if layer.void is None else layer.ids != layer.void
    return ids, intersect_masks(mask, None if ignore is None else ids != ignore * gray_step)


@contextmanager
def defer_input_errors() -> Iterator[None]:
    """Suppress an InputError that the job reports later, unless its file is too large to hash first."""
    try:
        yield
    except InputError as error:
        if isinstance(error, StreamingLimitError):
            raise


def check_auxiliary_sizes(task: Task, options: ReadOptions, image: ImageMetadata) -> None:
    """Raise InputError if an auxiliary raster that is not read in windows exceeds --max-pixels."""
    for role in task.sources.keys() - {"images", "maps"}:
        for source in task.sources[role]:
            if source.error or get_suffix(source.path) not in IMAGES:
                continue
            metadata = None
            is_data = role in ("features", "values")
            with (
                defer_input_errors(),
                open_auxiliary_input(Path(source.path), options, image, is_data) as raster,
            ):
                metadata = raster.metadata
            if metadata and not (metadata.is_windowed and role == "mask"):
                with attach_error_path(source.path):
                    check_pixel_limit(metadata.shape, options.max_pixels)
