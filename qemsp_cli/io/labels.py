"""Readers for label maps, ground truth and masks."""

import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from qemsp_cli.core.image import find_nearest_indices
from qemsp_cli.errors import InputError
from qemsp_cli.io import alignment, suffixes
from qemsp_cli.io.checks import check_pixel_limit, translate_read_errors
from qemsp_cli.io.formats.mat import read_mat_labels
from qemsp_cli.io.formats.text import parse_seg, parse_table
from qemsp_cli.io.label_decoder import WINDOW_PIXELS, LabelDecoder, LabelMap, Role, find_missing_pixels
from qemsp_cli.io.metadata import ImageMetadata, create_array_metadata
from qemsp_cli.io.options import ReadOptions
from qemsp_cli.io.raster import open_auxiliary_input
from qemsp_cli.notices import emit_notice

MaskReader = Callable[[slice], np.ndarray]
_MIN_MASK_SCALE = 1.5  # a smaller difference in size indicates a crop or the wrong file
_MAX_MASK_DISTORTION = 1.1


def read_label_maps(
    path: Path, options: ReadOptions, image: ImageMetadata | None = None, role: Role = "labels"
) -> list[LabelMap]:
    """Return the label maps in a file, aligned with `image`. Only a .mat file holds more than one."""
    suffix = suffixes.get_suffix(path.name)
    with translate_read_errors(path):
        if suffix == ".mat":
            matrices = read_mat_labels(path, options.max_pixels)
            return [_convert_matrix(ids, contours, options, image) for ids, contours in matrices]
        if suffix in suffixes.MATRICES:
            ids = (parse_seg if suffix == ".seg" else parse_table)(path.read_bytes(), options.max_pixels)
            return [_convert_matrix(ids, None, options, image)]
        with open_auxiliary_input(path, options, image) as raster:
            decoder = LabelDecoder(raster, role, options.mask_values)
        return [decoder.decode_window(decoder.sample).assign_void()]


def _convert_matrix(
    ids: np.ndarray, contours: np.ndarray | None, options: ReadOptions, image: ImageMetadata | None
) -> LabelMap:
    check_pixel_limit(ids.shape, options.max_pixels)
    orientation = alignment.resolve_orientation(ids.shape, image, options) if image else 1
    ids = np.ascontiguousarray(alignment.apply_exif_orientation(ids, orientation))  # MATLAB is column-major
    if contours is not None:
        contours = alignment.apply_exif_orientation(contours, orientation)
    metadata = create_array_metadata(ids.shape)
    return LabelMap(ids, metadata, ids, None, find_missing_pixels(ids), contours).assign_void()


def read_single_map(path: Path, options: ReadOptions, image: ImageMetadata | None) -> LabelMap:
    """Return the label map of a file that must hold exactly one."""
    maps = read_label_maps(path, options, image)
    if len(maps) > 1:
        raise InputError(f"contains {len(maps)} label maps; expected one", path)
    return maps[0]


def read_truth(
    path: Path, options: ReadOptions, image: ImageMetadata | None = None, is_graded: bool = False
) -> list[LabelMap]:
    """Return a ground truth file's maps. With `is_graded`, as for saliency, any gray levels are valid."""
    maps = read_label_maps(path, options, image, "graded" if is_graded else "truth")
    if not (void_path := path.with_name(suffixes.VOID_FILE_NAME)).exists():
        return maps
    with translate_read_errors(void_path):
        void = int(json.loads(void_path.read_bytes())["void"])
    return [label_map.replace_void(void) for label_map in maps]


def read_mask(path: Path, options: ReadOptions, image: ImageMetadata | None = None) -> np.ndarray:
    """Return a boolean array that is False where a mask file is 0, transparent, NaN or nodata."""
    with open_mask(path, options, image) as (_, read_window):
        return read_window(slice(None))


@contextmanager
def open_mask(
    path: Path, options: ReadOptions, image: ImageMetadata | None = None
) -> Iterator[tuple[ImageMetadata, MaskReader]]:
    """Yield the mask's metadata and a reader of its windows, resampled to `image` if it is a scaled copy."""
    with ExitStack() as stack:
        metadata, read_window = _open_stored_mask(path, options, image, stack)
        if image and image.axes == "YX" and is_scaled_copy(metadata.shape, image.shape):
            emit_notice(
                f"has shape {metadata.shape}, and is resampled by nearest neighbor to {image.shape}; "
                "pass a --mask of the image's shape to avoid this",
                path,
            )
            read_window = _resample_mask(read_window, metadata.shape, image.shape)
            metadata = metadata._replace(shape=image.shape)
        yield metadata, read_window


def _open_stored_mask(
    path: Path, options: ReadOptions, image: ImageMetadata | None, stack: ExitStack
) -> tuple[ImageMetadata, MaskReader]:
    if suffixes.get_suffix(path.name) in suffixes.MATRICES:
        matrix = read_single_map(path, options, image)
        mask = matrix.compute_mask()
        return matrix.metadata, lambda rows: mask[rows]
    raster = stack.enter_context(open_auxiliary_input(path, options, image))
    if image and options.level and raster.metadata.shape[-1] < image.shape[-1]:  # a coarser pyramid
        raster = stack.enter_context(open_auxiliary_input(path, replace(options, level=0), image))
    with translate_read_errors(path):
        decoder = LabelDecoder(raster, "mask", options.mask_values)
    return raster.metadata, lambda rows: decoder.decode_window(raster.read_stored(rows)).compute_mask()


def is_scaled_copy(mask_shape: tuple[int, ...], image_shape: tuple[int, ...]) -> bool:
    """Return whether two 2-D shapes differ by one scale factor, allowing for the rounding of the smaller."""
    if len(mask_shape) != 2 or len(image_shape) != 2:
        return False
    smaller, larger = np.array(sorted([mask_shape, image_shape]), float)
    scales = larger / smaller
    if scales.min() < _MIN_MASK_SCALE or scales.max() > _MAX_MASK_DISTORTION * scales.min():
        return False
    return bool(((smaller - 1) / larger).max() < ((smaller + 1) / larger).min())


def _resample_mask(read_rows: MaskReader, mask_shape: tuple[int, ...], shape: tuple[int, ...]) -> MaskReader:
    """Return a reader of rows of `shape`, in which each pixel takes the mask pixel under its center."""
    source_rows, source_columns = map(find_nearest_indices, mask_shape, shape, strict=True)
    chunk_rows = max(WINDOW_PIXELS // mask_shape[1] * shape[0] // mask_shape[0], 1)

    def read_window(window: slice) -> np.ndarray:
        window_rows = source_rows[window]
        resampled = np.empty((len(window_rows), len(source_columns)), bool)
        for start in range(0, len(window_rows), chunk_rows):
            rows = window_rows[start : start + chunk_rows]
            source = read_rows(slice(int(rows[0]), int(rows[-1]) + 1))
            resampled[start : start + len(rows)] = source[:, source_columns][rows - rows[0]]
        return resampled

    return read_window
