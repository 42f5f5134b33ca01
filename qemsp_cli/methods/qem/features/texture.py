"""The texture channel, which separates textured from smooth areas of the same color."""

from typing import NamedTuple

import numpy as np
from numpy import float32, uint64

from qemsp_cli.core.color import STEPS_PER_UNIT
from qemsp_cli.core.simd import load_scalar
from qemsp_cli.core.threads import run_in_parallel
from qemsp_cli.jit import inline, kernel
from qemsp_cli.methods.qem.features.channels import Channels

_TEXTURE_UNITS = 26  # feature units for a roughness of one lightness unit
_NOISE_FLOOR = 0.2  # in lightness units: the roughness that 8-bit quantization causes
_RADIUS = 2  # of the minimum filter, in pixels
_WINDOW = 2 * _RADIUS + 1
_INVALID = float32(1e9)  # larger than any sum, so the minimum filter ignores it

_Index = tuple[int, uint64]


class _RingBuffers(NamedTuple):
    """The last `_WINDOW` padded rows of every filter step. Row y is at index y modulo `_WINDOW`."""

    lightness: np.ndarray
    valid: np.ndarray  # 1 inside the mask
    curvature: np.ndarray  # the sum of the absolute second differences along y and x
    sums: np.ndarray  # of the curvature over 3×3 pixels
    scratch: np.ndarray  # a single row


def append_texture(channels: Channels, threads: int) -> Channels:
    """Return `channels` with the fourth root of the lightness's local roughness as a further channel.

    A pixel takes the smoothest 3×3 patch nearby, so that an isolated edge gets no halo. Bands and volumes
    get no texture, nor do images with feature maps, which already encode it.
    """
    features, names, mask, _, _ = channels
    if "lightness" not in names or "features" in names or len(features) > 1:
        return channels
    if len(names) == features.shape[3]:  # depth or edges occupy the fourth lane of the color group
        features = np.concatenate([features, np.zeros_like(features)], axis=3)
    padded_width = features.shape[2] + 2 * _RADIUS

    def fill_rows(rows: slice) -> None:
        lightness, valid, curvature = np.zeros((3, _WINDOW, padded_width), float32)
        sums = np.full((_WINDOW, padded_width), _INVALID)
        buffers = _RingBuffers(lightness, valid, curvature, sums, np.empty(padded_width, float32))
        _compute_texture(features, len(names), mask, rows.start, rows.stop, buffers)

    run_in_parallel(fill_rows, features.shape[1], threads)
    return channels._replace(features=features, names=(*names, "texture"))


@kernel
def _compute_texture(
    features: np.ndarray, channel: int, mask: np.ndarray | None, start: int, stop: int, buffers: _RingBuffers
) -> None:
    """Write the texture of rows `start` to `stop` to `channel` of the (1, H, W, C) `features`."""
    _, height, width, channel_count = features.shape
    lightness, valid, curvature, sums, column_sums = buffers
    for y in range(start - 2 - _RADIUS, stop + 2 + _RADIUS):
        below, middle, above, top = y % _WINDOW, (y - 1) % _WINDOW, (y - 2) % _WINDOW, (y - 3) % _WINDOW
        valid[below] = 0
        for x in range(width if 0 <= y < height else 0):
            lightness[below, uint64(x + _RADIUS)] = load_scalar(features, (y * width + x) * channel_count)
            valid[below, uint64(x + _RADIUS)] = 1 if mask is None else load_scalar(mask, y * width + x)
        for x in range(width):
            left, center, right = uint64(x + _RADIUS - 1), uint64(x + _RADIUS), uint64(x + _RADIUS + 1)
            horizontal = _compute_curvature(buffers, (middle, center), (middle, left), (middle, right))
            vertical = _compute_curvature(buffers, (middle, center), (above, center), (below, center))
            curvature[middle, center] = horizontal + vertical
        for x in range(len(column_sums)):
            column_sums[x] = curvature[top, x] + curvature[above, x] + curvature[middle, x]
        for x in range(width):
            left, center, right = uint64(x + _RADIUS - 1), uint64(x + _RADIUS), uint64(x + _RADIUS + 1)
            patch_sum = column_sums[left] + column_sums[center] + column_sums[right]
            sums[above, center] = patch_sum if valid[above, center] else _INVALID
        output_y = y - 2 - _RADIUS
        if output_y >= start:
            _write_row(features[0, output_y], channel, valid[output_y % _WINDOW], buffers)


@inline
def _compute_curvature(buffers: _RingBuffers, center: _Index, before: _Index, after: _Index) -> float32:
    """Return the absolute second difference of the lightness, or 0 if any of the three pixels is invalid."""
    lightness, valid, _, _, _ = buffers
    curvature = abs(lightness[before] + lightness[after] - lightness[center] - lightness[center])
    return curvature * valid[before] * valid[after] * valid[center]


@inline
def _write_row(row: np.ndarray, channel: int, valid: np.ndarray, buffers: _RingBuffers) -> None:
    """Apply the minimum filter to the buffered sums, and write the texture to `channel` of a (W, C) row."""
    _, _, _, sums, column_minima = buffers
    for x in range(len(column_minima)):
        column_minima[x] = min(sums[0, x], sums[1, x], sums[2, x], sums[3, x], sums[4, x])
    for x in range(len(row)):
        min_sum = _INVALID
        for offset in range(_WINDOW):
            min_sum = min(min_sum, column_minima[uint64(x + offset)])
        roughness = min_sum * float32(1 / (36 * STEPS_PER_UNIT)) + float32(_NOISE_FLOOR)
        texture = np.sqrt(np.sqrt(roughness)) * float32(_TEXTURE_UNITS * STEPS_PER_UNIT)
        row[x, uint64(channel)] = np.int32(texture * valid[uint64(x + _RADIUS)])
