"""Views: the part of an image or volume that is rendered, and its magnification."""

import math
from collections.abc import Sequence

import numpy as np

from qemsp_cli.core.image import find_nearest_indices
from qemsp_cli.errors import InputError

Box = tuple[int, int, int, int]  # x, y, width, height
View = tuple[np.ndarray | int, ...]  # a NumPy index that resamples a 2-D part of an array; () selects all

_MIN_PANEL_SIDE = 240  # smaller panels are upscaled, so that their captions fit
_SLICE_SIDE_RANGE = (600, 2000)  # in output pixels, for a volume's longest side
_PIXELS_PER_VOXEL = 4  # so that lines cover only a small part of a voxel
_SLICE_GAP = 8


def sample_view(array: np.ndarray, view: View) -> np.ndarray:
    """Return `view` of `array`, C-contiguous."""
    if len(view) == 2:  # a detail, for which one `take` per axis is ten times as fast as indexing
        rows, columns = map(np.ravel, view)
        return array[rows[0] : rows[-1] + 1].take(columns, axis=1).take(rows - rows[0], axis=0)
    return np.ascontiguousarray(array[view])


def choose_panel_scale(shape: Sequence[int]) -> int:
    """Return the integer factor that upscales an image of `shape` to the minimum panel size."""
    return math.ceil(_MIN_PANEL_SIDE / max(shape[:2]))


def clip_box(shape: Sequence[int], box: Box) -> tuple[int, int, int, int]:
    """Return (left, top, right, bottom) of `box`, clipped to an image of `shape`."""
    height, width = shape[:2]
    left, top, box_width, box_height = box
    right, bottom = min(left + box_width, width), min(top + box_height, height)
    if not (0 <= left < right and 0 <= top < bottom):
        raise InputError(f"zoom {box} (x, y, width, height) is empty or outside the {width}×{height} image")
    return left, top, right, bottom


def build_detail_view(shape: Sequence[int], box: Box) -> View:
    """Return a view of `box` magnified to the panel's width, but no taller than the panel's longer side."""
    left, top, right, bottom = clip_box(shape, box)
    factor = choose_panel_scale(shape) * min(shape[1] / (right - left), max(shape[:2]) / (bottom - top))
    rows, columns = _resample_axis(bottom - top, factor), _resample_axis(right - left, factor)
    return np.ix_(top + rows, left + columns)


def build_slice_views(labels: np.ndarray, spacing: Sequence[float]) -> list[View]:
    """Return the XY, ZY and XZ views through the center of the labeled voxels, in physical proportions."""
    axes = list(zip(spacing, labels.shape, strict=True))
    extent = max(side * size for side, size in axes)
    pixel_size = extent / np.clip(_PIXELS_PER_VOXEL * extent / min(spacing), *_SLICE_SIDE_RANGE)
    z, y, x = (_resample_axis(size, side / pixel_size) for side, size in axes)
    center = [size // 2 for size in labels.shape]
    if not labels.all():
        for axis, other_axes in enumerate(((1, 2), (0, 2), (0, 1))):
            if len(occupied := np.flatnonzero(labels.any(axis=other_axes))):
                center[axis] = int(occupied[len(occupied) // 2])
    y_rows, z_rows = y[:, np.newaxis], z[:, np.newaxis]
    return [(center[0], y_rows, x), (z, y_rows, center[2]), (z_rows, center[1], x)]


def assemble_slices(xy: np.ndarray, zy: np.ndarray, xz: np.ndarray) -> np.ndarray:
    """Return one RGB image with `zy` to the right of `xy` and `xz` below it."""
    height, width = xy.shape[:2]
    depth = len(xz)
    page = np.full((height + _SLICE_GAP + depth, width + _SLICE_GAP + depth, 3), 255, np.uint8)
    page[:height, :width] = xy
    page[:height, -depth:] = zy
    page[-depth:, :width] = xz
    return page


def _resample_axis(size: int, factor: float) -> np.ndarray:
    """Return the nearest source index for each output pixel of an axis that is scaled by `factor`."""
    return find_nearest_indices(size, max(round(size * factor), 1))
