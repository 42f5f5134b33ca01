"""Axis order of a file, and alignment of an auxiliary input, such as a mask, with its image."""

from functools import cache
from itertools import product
from pathlib import Path

import numpy as np

from qemsp_cli.core.axes import (
    MAX_COLOR_CHANNELS,
    remove_channel_axis,
    resolve_axes,
    resolve_channel_order,
    sort_axes,
)
from qemsp_cli.errors import InputError
from qemsp_cli.io.formats.reader import FormatReader
from qemsp_cli.io.metadata import Georeference, ImageMetadata
from qemsp_cli.io.options import ReadOptions
from qemsp_cli.notices import emit_notice

_AXES_WITHOUT_CHANNELS = {"CYX": "ZYX", "ZCYX": "NZYX"}
_MAX_OFFSET_PIXELS = 0.5


def resolve_image_axes(path: Path, metadata: ImageMetadata, options: ReadOptions) -> str:
    """Return an image file's axes. --axes can rename declared axes, but cannot move Y and X."""
    requested = options.axes
    shape = metadata.file_shape
    if not (declared := metadata.file_axes):
        if requested in ("YXC", "CYX") and len(shape) == 2:  # a gray image among multichannel ones
            requested = "YX"
        return resolve_axes(shape, requested, bool(options.bands) and not metadata.is_paged)
    # tifffile declares slices as unnamed channel pages by default.
    has_unnamed_pages = metadata.is_paged and not any(metadata.band_names or ())
    is_ambiguous = has_unnamed_pages and declared in _AXES_WITHOUT_CHANNELS
    if is_ambiguous and not (requested or options.bands) and shape[-3] > MAX_COLOR_CHANNELS:
        emit_notice(
            f"declares its pages as {shape[-3]} channels, and is read accordingly; use --axes "
            f"{_AXES_WITHOUT_CHANNELS[declared]} for slices, or --axes {declared} to confirm channels",
            path,
        )
    if requested is None or set(remove_channel_axis(requested)) == set(remove_channel_axis(declared)):
        return declared
    if not _can_rename_axes(declared, requested):
        raise InputError(f"--axes {requested} does not fit its axes {declared} and shape {shape}")
    return requested


def align_auxiliary_axes(reader: FormatReader, image: ImageMetadata | None, options: ReadOptions) -> str:
    """Return an auxiliary input's axes, reshaping `reader` to have a size-1 N or Z only if `image` does."""
    declared = reader.metadata.file_axes
    shape = reader.metadata.file_shape
    image_file_axes = image.file_axes if image else options.axes
    if image_file_axes is None:
        return declared or resolve_axes(shape)
    spatial_axes = remove_channel_axis(image_file_axes)
    image_sizes = dict(zip(image.axes, image.shape, strict=True)) if image else {}
    if declared:
        axes = _rename_axes(declared, spatial_axes, image_sizes)
    elif len(shape) == len(spatial_axes):
        return spatial_axes
    elif len(shape) == 2:
        axes = "".join(name for name in spatial_axes if name in "YX")
    elif len(shape) == len(spatial_axes) + 1:
        return resolve_channel_order(shape, image_file_axes, image and image.shape, options.axes)
    else:
        raise InputError(f"has shape {shape}, but its image has axes {spatial_axes}")
    # TIFF omits axes of size 1, and NIfTI pads with them.
    sizes = {name: 1 for name in spatial_axes if name not in axes and image_sizes.get(name, 1) == 1}
    for name, size in zip(axes, shape, strict=True):
        if size > 1 or name in spatial_axes or name == "C":
            sizes[name] = size
    if "".join(sizes) != axes:
        _reshape_reader(reader, tuple(sizes.values()))
    return "".join(sizes)


def _rename_axes(declared_axes: str, spatial_axes: str, image_sizes: dict[str, int]) -> str:
    """Return `declared_axes` with the image's name for an axis that the two files name differently."""
    missing = [name for name in spatial_axes if name not in declared_axes]
    extra = [name for name in remove_channel_axis(declared_axes) if name not in spatial_axes]
    if missing and extra:
        return declared_axes.replace(extra[0], missing[0])
    lacks_long_axis = any(image_sizes.get(name) != 1 for name in missing)
    needs_renaming = lacks_long_axis and _can_rename_axes(declared_axes, spatial_axes)
    return spatial_axes if needs_renaming else declared_axes


def _can_rename_axes(axes: str, new_axes: str) -> bool:
    return len(axes) == len(new_axes) and all(axes.index(name) == new_axes.index(name) for name in "YX")


def _reshape_reader(reader: FormatReader, shape: tuple[int, ...]) -> None:
    """Add or remove axes of size 1, which disables windowed reading."""
    read_pixels = reader.read_pixels
    reader.read_pixels = lambda _: read_pixels(()).reshape(shape)
    if read_mask := reader.read_mask:
        reader.read_mask = lambda _: read_mask(()).reshape(shape)
    reader.update_metadata(file_shape=shape, windowed_axes=())


@cache
def get_label_axes(file_axes: str) -> str:
    """Return `file_axes` without C, in the canonical order NZYX."""
    return sort_axes(remove_channel_axis(file_axes))


def get_label_shape(shape: tuple[int, ...], axes: str) -> tuple[int, ...]:
    """Return `shape` without its channel axis, in the canonical order NZYX."""
    return tuple(shape[axes.index(name)] for name in get_label_axes(axes))


def resolve_orientation(shape: tuple[int, ...], image: ImageMetadata, options: ReadOptions) -> int:
    """Return the EXIF orientation to apply to an auxiliary input of `shape` that declares none."""
    if image.orientation == 1 or options.orientation == "upright":
        return 1
    if options.orientation == "stored":
        return image.orientation
    if image.orientation >= 5 and image.shape[-1] != image.shape[-2] and shape[-1] != shape[-2]:
        is_transposed = (shape[-1] > shape[-2]) != (image.shape[-1] > image.shape[-2])
        return image.orientation if is_transposed else 1
    raise InputError(
        f"is ambiguous: its image has EXIF orientation {image.orientation}, but it has none; use "
        "--orientation upright if it matches the image as displayed, or --orientation stored"
    )


def apply_exif_orientation(array: np.ndarray, orientation: int, row_axis: int = 0) -> np.ndarray:
    """Return a view of `array` with an EXIF orientation applied. The column axis follows `row_axis`."""
    if orientation >= 5:
        array = array.swapaxes(row_axis, row_axis + 1)
    if orientation in (3, 4, 7, 8):
        array = np.flip(array, row_axis)
    return np.flip(array, row_axis + 1) if orientation in (2, 3, 6, 7) else array


def check_coregistration(auxiliary: ImageMetadata, image: ImageMetadata) -> None:
    """Raise InputError if both files have coordinates, and these give them different extents."""
    source = auxiliary.georeference
    target = image.georeference
    if source and target and source.transform and target.transform:
        offset = _measure_map_offset(source, auxiliary.shape, target, image.shape)
    else:  # nibabel prefers the sform and ITK may keep only the qform, so any pair may match
        pairs = product(_list_affines(auxiliary), _list_affines(image))
        corners = (np.linalg.solve(to_world, affine @ _list_corners(auxiliary)) for affine, to_world in pairs)
        offset = min((np.abs(points - _list_corners(image)).max() for points in corners), default=0)
    # A coarser map is resampled to the image, so the tolerance is in its pixels.
    if not offset <= _MAX_OFFSET_PIXELS * max(1, image.shape[-1] / auxiliary.shape[-1]):
        raise InputError(
            f"is up to {offset:,.1f} pixels away from its image, according to their coordinates; "
            "resample it to the image's grid, or copy the image's coordinates if its pixels already match"
        )


def _measure_map_offset(
    source: Georeference, source_shape: tuple[int, ...], target: Georeference, target_shape: tuple[int, ...]
) -> float:
    """Return the largest offset between corresponding corners of two rasters, in pixels of `target`."""
    from rasterio import CRS, warp

    unit_corners = np.array([[0, 1, 0, 1], [0, 0, 1, 1]])
    source_matrix, target_matrix = np.reshape([source.transform, target.transform], (2, 2, 3))
    points = source_matrix[:, :2] * source_shape[:-3:-1] @ unit_corners + source_matrix[:, 2:]
    if source.crs and target.crs and CRS.from_wkt(source.crs) != CRS.from_wkt(target.crs):
        points = np.array(warp.transform(source.crs, target.crs, *points))
    corners = np.linalg.solve(target_matrix[:, :2], points - target_matrix[:, 2:])
    return float(np.abs(corners.T - unit_corners.T * target_shape[:-3:-1]).max())


def _list_corners(volume: ImageMetadata) -> np.ndarray:
    """Return a volume's origin corner and its three adjacent corners, as (X, Y, Z, 1) columns."""
    indices = np.vstack([np.zeros(3), np.diag(volume.shape[:-4:-1])]) - 0.5
    return np.vstack([indices.T, np.ones(4)])


def _list_affines(volume: ImageMetadata) -> list[np.ndarray]:
    """Return a NIfTI volume's valid sform and qform, or [] for the identity, which is a placeholder."""
    if volume.affine is None or len(volume.shape) < 3 or np.array_equal(volume.affine, np.eye(4)):
        return []
    affines = (volume.nifti_header.get_sform(coded=True), volume.nifti_header.get_qform(coded=True))
    return [affine for affine, code in affines if code]
