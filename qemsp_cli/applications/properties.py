"""The optional color, texture and shape columns of a node table, in time proportional to the pixel count."""

import math
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy import uint32, uint64

from qemsp_cli.applications.numbering import LabelChunk
from qemsp_cli.core.color import STEPS_PER_UNIT, compute_features
from qemsp_cli.core.image import Scaling, as_image
from qemsp_cli.core.lazy_array import LazyArray
from qemsp_cli.core.measures import RegionGeometry, compute_moments, iter_windows
from qemsp_cli.core.sample import as_readonly_vector
from qemsp_cli.core.scaling import IDENTITY_SCALING
from qemsp_cli.core.simd import LANES
from qemsp_cli.jit import inline, kernel

Table = dict[str, np.ndarray]

_GRADIENT, _SQUARED_GRADIENT, _HISTOGRAM = range(3)  # columns of the texture sums
_LBP_BIN_COUNT = 10
# The bin of a circular 8-bit pattern: its number of ones if they are consecutive, and else the last bin.
_LBP_BINS = np.array(
    [
        code.bit_count() if (code ^ (code >> 1 | code << 7 & 255)).bit_count() <= 2 else _LBP_BIN_COUNT - 1
        for code in range(256)
    ],
    np.uint8,
)
# In a bilinear sample on a diagonal of the unit circle, a side pixel's weight relative to the corner's.
_SIDE_WEIGHT = math.sqrt(2) - 1


class PropertyRequest(NamedTuple):
    """The property groups to compute, and how to interpret the image."""

    groups: Collection[str] = ()
    bands: bool = False  # whether three channels are data rather than RGB
    spacing: Sequence[float] | None = None
    value_range: Sequence[float] | None = None
    scalings: tuple[Scaling, Scaling] | None = None  # of a streamed image, which is never read at once


def compute_properties(
    chunk: LabelChunk, values: np.ndarray, geometry: RegionGeometry, request: PropertyRequest
) -> Table:
    """Return the columns of `request.groups` that are defined for the axes and channels of `values`."""
    columns: Table = {}
    spacing = np.array(request.spacing or (1,) * chunk.labels.ndim, float)
    if "color" in request.groups:
        if values.shape[-1] == 1 or (values.shape[-1] == 3 and not request.bands):
            columns |= _compute_lab_moments(chunk, values, request)
        columns |= _compute_extrema(chunk, values)
    if "texture" in request.groups:
        columns |= _compute_texture(chunk, values, geometry.area, spacing)
    if "shape" in request.groups:
        columns |= _compute_shape(chunk, geometry, spacing)
    return columns


def _compute_lab_moments(chunk: LabelChunk, values: np.ndarray, request: PropertyRequest) -> Table:
    scalings = request.scalings
    if request.value_range is None and values[:1].dtype == np.uint8:
        scalings = IDENTITY_SCALING, IDENTITY_SCALING  # also if it is dark, so that images are comparable

    def convert_window(window: slice) -> np.ndarray:
        axes = "ZYXC"[-len(values.shape) :]
        mask = chunk.labels[window] != 0
        image = as_image(values[window], mask, axes=axes, value_range=request.value_range, is_window=True)
        return compute_features(image._replace(scalings=scalings), display_scaling=True)

    lab: Any = LazyArray((*chunk.labels.shape, LANES), convert_window)
    if scalings is None:  # each image has its own
        step = len(chunk.labels) // len(chunk.offsets)
        lab = np.concatenate([lab[start : start + step] for start in range(0, len(chunk.labels), step)])
    mean, variance = compute_moments(chunk.labels, chunk.region_count, lab)
    return {
        f"lab_{statistic}_{name}": columns[:, channel] / STEPS_PER_UNIT
        for statistic, columns in (("mean", mean), ("std", np.sqrt(variance)))
        for channel, name in enumerate("lab")
    }


def _compute_extrema(chunk: LabelChunk, values: np.ndarray) -> Table:
    minima = np.full((chunk.region_count + 1, values.shape[-1]), np.inf)
    maxima = -minima
    for window in iter_windows(values.shape):
        pixels = np.asarray(values[window])
        vector = as_readonly_vector(pixels if pixels.dtype == np.uint8 else pixels.astype(float, order="C"))
        _accumulate_extrema(as_readonly_vector(np.asarray(chunk.labels[window])), vector, minima, maxima)
    dtype = np.int64 if np.can_cast(pixels.dtype, np.int64) else float
    return {
        f"{statistic}_{channel}": column.astype(dtype)
        for statistic, columns in (("min", minima), ("max", maxima))
        for channel, column in enumerate(columns[1:].T)
    }


def _compute_texture(chunk: LabelChunk, values: np.ndarray, area: np.ndarray, spacing: np.ndarray) -> Table:
    """Return the gradient and LBP statistics of the mean of the channels."""
    labels = chunk.labels
    image_count = len(chunk.offsets)
    sums = np.zeros((chunk.region_count + 1, _HISTOGRAM + _LBP_BIN_COUNT))
    for window in iter_windows(values.shape) if image_count == 1 else [slice(0, len(labels))]:
        extended = slice(max(window.start - 1, 0), min(window.stop + 1, len(labels)))
        intensity = np.zeros(labels[extended].shape)
        with np.errstate(invalid="ignore"):  # masked pixels may be infinite
            for channel in np.moveaxis(values[extended], -1, 0):  # faster than a reduction along a short axis
                intensity += channel
        intensity[labels[extended] == 0] = np.nan
        padding = [(0, 0), (1 - window.start + extended.start, 1 + window.stop - extended.stop)]
        padding += [(1, 1)] * (labels.ndim - 1)
        padded = np.pad(
            intensity.reshape(image_count, -1, *labels.shape[1:]), padding, constant_values=np.nan
        )
        padded = np.ascontiguousarray(padded if labels.ndim == 3 else padded[:, np.newaxis])
        weights = 1 / (spacing * values.shape[-1])
        _accumulate_texture(as_readonly_vector(np.asarray(labels[window])), padded, weights, sums)
    means = sums[1:].T / area
    variance = np.maximum(means[_SQUARED_GRADIENT] - means[_GRADIENT] ** 2, 0)
    columns = {"gradient_mean": means[_GRADIENT], "gradient_std": np.sqrt(variance)}
    if labels.ndim == 2:
        columns |= {f"lbp_{index}": column for index, column in enumerate(means[_HISTOGRAM:])}
    return columns


def _compute_shape(chunk: LabelChunk, geometry: RegionGeometry, spacing: np.ndarray) -> Table:
    """Return the shape columns, as scikit-image's `regionprops` defines them."""
    ndim = chunk.labels.ndim
    moments = np.zeros((chunk.region_count + 1, 4, 4))
    origins = np.zeros((len(moments), 3), np.int64)
    height, width = chunk.labels.shape[-2:]
    _accumulate_coordinates(as_readonly_vector(np.asarray(chunk.labels)), height, width, origins, moments)
    area = moments[1:, :1, :1]
    sums = moments[1:, :1, -ndim:]
    # The numerator is an exact integer, so the covariance of a symmetric region has exact ties.
    covariance = (area * moments[1:, -ndim:, -ndim:] - sums.mT * sums) / area**2 * np.outer(spacing, spacing)
    variances = np.maximum(np.linalg.eigvalsh(covariance), 0)
    minor, major = np.sqrt(4 * (ndim + 2) * variances[:, [0, -1]]).T
    extent = geometry.area / (geometry.box_stop - geometry.box_start).prod(axis=1)
    columns = {"extent": extent, "axis_major_length": major, "axis_minor_length": minor}
    if ndim == 2:
        ratio = np.divide(minor, major, out=np.ones_like(major), where=major > 0)
        columns["eccentricity"] = np.sqrt(1 - ratio**2)
        difference = covariance[:, 0, 0] - covariance[:, 1, 1]
        cross = covariance[:, 0, 1]
        diagonal = np.where(cross > 0, np.pi / 4, -np.pi / 4)
        columns["orientation"] = np.where(difference == 0, diagonal, np.arctan2(2 * cross, difference) / 2)
    return columns


@kernel
def _accumulate_extrema(
    labels: np.ndarray, values: np.ndarray, minima: np.ndarray, maxima: np.ndarray
) -> None:
    channel_count = minima.shape[1]
    for pixel in range(len(labels)):
        region = uint32(labels[pixel])
        for channel in range(channel_count):
            value = values[uint64(pixel * channel_count + channel)]
            minima[region, channel] = min(minima[region, channel], value)
            maxima[region, channel] = max(maxima[region, channel], value)


@kernel
def _accumulate_texture(
    labels: np.ndarray, padded: np.ndarray, weights: np.ndarray, sums: np.ndarray
) -> None:
    """Add each pixel to `sums`. `padded` is (N, Z, Y, X), with NaN outside the image and the mask."""
    image_count, depth, height, width = padded.shape
    z_padding = len(weights) - 2
    pixel = uint64(0)
    for image, z, y in np.ndindex(image_count, depth - 2 * z_padding, height - 2):
        plane = padded[image, z + z_padding]
        above, row, below = plane[y], plane[y + 1], plane[y + 2]
        front, back = padded[image, z, y + 1], padded[image, z + 2 * z_padding, y + 1]
        for left in range(uint64(width - 2)):
            x, right = left + uint64(1), left + uint64(2)
            record = sums[uint32(labels[pixel])]
            pixel += uint64(1)
            center = row[x]
            squared_gradient = (_differentiate_axis(above[x], center, below[x]) * weights[-2]) ** 2
            squared_gradient += (_differentiate_axis(row[left], center, row[right]) * weights[-1]) ** 2
            if z_padding:
                squared_gradient += (_differentiate_axis(front[x], center, back[x]) * weights[0]) ** 2
            else:
                code = _compare_quadrant(center, above[x], above[right], row[right])
                code |= _compare_quadrant(center, row[right], below[right], below[x]) << 2
                code |= _compare_quadrant(center, below[x], below[left], row[left]) << 4
                code |= _compare_quadrant(center, row[left], above[left], above[x]) << 6
                record[uint64(_HISTOGRAM + _LBP_BINS[uint64(code)])] += 1
            record[_GRADIENT] += np.sqrt(squared_gradient)
            record[_SQUARED_GRADIENT] += squared_gradient


@inline
def _subtract_center(neighbor: float, center: float) -> float:
    return 0.0 if np.isnan(neighbor) else neighbor - center


@inline
def _differentiate_axis(before: float, center: float, after: float) -> float:
    """Return the central difference, or a one-sided one next to NaN, as `np.gradient` does at a border."""
    difference = _subtract_center(after, center) - _subtract_center(before, center)
    return difference if np.isnan(after - before) else difference / 2


@inline
def _compare_quadrant(center: float, side: float, corner: float, next_side: float) -> int:
    """Return two LBP bits: whether `side`, and the interpolated diagonal sample, are at least `center`."""
    side_step = _subtract_center(side, center)
    side_steps = side_step + _subtract_center(next_side, center)
    return (side_step >= 0) + 2 * (_subtract_center(corner, center) + _SIDE_WEIGHT * side_steps >= 0)


@kernel
def _accumulate_coordinates(
    labels: np.ndarray, height: int, width: int, origins: np.ndarray, moments: np.ndarray
) -> None:
    """Sum the outer products of (1, z, y, x) by runs, relative to each region's first pixel."""
    for row_index in range(len(labels) // width):
        row = labels[row_index * width : (row_index + 1) * width]
        z, y = divmod(row_index, height)
        end = 0
        while end < width:
            start = end
            region = uint32(row[start])
            while end < width and row[uint64(end)] == region:
                end += 1
            origin = origins[region]
            record = moments[region]
            if record[0, 0] == 0:
                origin[0], origin[1], origin[2] = z, y, start
            length = float(end - start)
            center = 1.0, float(z - origin[0]), float(y - origin[1]), (start + end - 1) / 2 - origin[2]
            for first in range(4):
                for second in range(4):
                    record[first, second] += length * center[first] * center[second]
            record[3, 3] += (length**3 - length) / 12
