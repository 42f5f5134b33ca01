"""Removal of impulse noise, such as hot pixels, from the features that guide a segmentation."""

import math
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy import uint64

from qemsp_cli.core.color import STEPS_PER_UNIT
from qemsp_cli.core.simd import LANES, load_lanes, make_zero_lanes, prefetch_element, reduce_sum
from qemsp_cli.jit import inline, kernel

Position = tuple[int, int, int]  # z, y, x

_MIN_DISTANCE = 20 * STEPS_PER_UNIT  # from an impulse to each of its neighbors, in feature steps
_MAX_SAMPLES = 2048
_PREFETCH_DISTANCE = 16  # samples
_MIN_PIXELS = 64 * 64  # in a thumbnail, real details are as small as impulses
# A lower fraction of impulses does not disturb the merge, and a higher one is texture.
_MIN_FRACTION = 0.003
_MAX_FRACTION = 0.15
_MIN_SAMPLED_IMPULSES = 4
_GOLDEN_STEP = 0x9E3779B9  # the golden ratio's fraction, which spreads the sampled columns evenly
# (z, y, x), with the 8 neighbors in the plane first
_NEIGHBOR_OFFSETS = np.array(list(product((0, -1, 1), repeat=3))[1:])


class _Volume(NamedTuple):
    """The features of one image or volume."""

    features: np.ndarray  # (Z, H, W, C)
    mask: np.ndarray  # (Z, H, W), or empty
    groups: tuple[int, ...]  # of lanes; the compiler knows a tuple's length


def remove_impulses(features: np.ndarray, mask: np.ndarray | None = None) -> None:
    """Replace isolated pixels by the mean of their neighbors, in each image in which a sample finds many.

    `features` is C-contiguous (N, Z, H, W, C) int16, modified in place. `mask` is (Z, H, W), for all images.
    """
    if math.prod(features.shape[1:4]) < _MIN_PIXELS:
        return
    assert features.flags.c_contiguous
    *_, width, channel_count = features.shape
    mask = np.empty((0, 0, 0), bool) if mask is None else mask
    groups = tuple(range(channel_count // LANES))
    sums = np.empty(channel_count, np.int64)
    _remove_impulses(features, mask, groups, sums, np.empty((2, width), np.int32))


@kernel
def _remove_impulses(
    stack: np.ndarray, mask: np.ndarray, groups: tuple[int, ...], sums: np.ndarray, buffer: np.ndarray
) -> None:
    for image_index in range(len(stack)):
        volume = _Volume(stack[image_index], mask, groups)
        if not _has_impulse_noise(volume):
            continue
        for z, y in np.ndindex(stack.shape[1:3]):
            for x in buffer[0, : _list_candidates(volume, z, y, buffer)]:
                if _is_impulse(volume, (z, y, x)):
                    _replace_by_neighbor_mean(volume, (z, y, x), sums)


@inline
def _has_impulse_noise(volume: _Volume) -> bool:
    """Return whether the fraction of impulses in a quasi-random sample is in the range of sensor noise."""
    sample_count = min(_MAX_SAMPLES, volume.features[..., 0].size // 4)
    valid_count = impulse_count = 0
    for index in range(sample_count):
        upcoming = _get_index(volume, _locate_sample(volume, index + _PREFETCH_DISTANCE, sample_count))
        prefetch_element(volume.features, upcoming * len(volume.groups) * LANES)
        position = _locate_sample(volume, index, sample_count)
        valid_count += not volume.mask.size or volume.mask[position]
        impulse_count += _is_impulse(volume, position)
    min_count = max(_MIN_FRACTION * valid_count, _MIN_SAMPLED_IMPULSES)
    return min_count <= impulse_count <= _MAX_FRACTION * valid_count


@inline
def _locate_sample(volume: _Volume, index: int, sample_count: int) -> Position:
    depth, height, width, _ = volume.features.shape
    row_step = (depth * height << 32) // sample_count  # in 32-bit fixed point, like _GOLDEN_STEP
    row = index * row_step >> 32
    z, y = divmod(row, height) if depth > 1 else (0, row)
    return z, y, (index * _GOLDEN_STEP & 0xFFFFFFFF) * width >> 32


@inline
def _list_candidates(volume: _Volume, z: int, y: int, buffer: np.ndarray) -> int:
    """Write the columns of a row that may be impulses to the start of (2, W) `buffer`; return their count.

    The loop is branch-free, since on a noisy image the similarities are unpredictable.
    """
    _, height, width, _ = volume.features.shape
    columns, similar_counts = buffer[0], buffer[1]
    for x in range(width):
        columns[x] = x
        similar_counts[x] = 0
    if volume.mask.size or not 1 < y < height - 2:
        return width
    similar_counts[0] = similar_counts[-1] = -8  # their flat neighbors wrap around the row
    start = _get_index(volume, (z, y, 0))
    for offset in (1, width, width - 1, width + 1):
        count = 0
        for x in columns:
            similar_counts[uint64(x)] += _are_similar(volume, start + x, start + x + offset)
            similar_counts[uint64(x)] += _are_similar(volume, start + x, start + x - offset)
            columns[uint64(count)] = x
            count += similar_counts[uint64(x)] < 2
        columns = columns[:count]
    return count


@inline
def _is_impulse(volume: _Volume, position: Position) -> bool:
    """Return whether the pixel, alone or with one neighbor, is dissimilar to all other neighbors."""
    pixel = _get_index(volume, position)
    is_interior = 0 < position[2] < volume.features.shape[2] - 1
    if is_interior and _are_similar(volume, pixel, pixel - 1) & _are_similar(volume, pixel, pixel + 1):
        return False  # a fast test that excludes most pixels
    if volume.mask.size and not volume.mask[position]:
        return False
    similar_count, partner = _count_similar_neighbors(volume, position)
    if similar_count == 1:  # a pair of impulses, or the end of a line
        similar_count = _count_similar_neighbors(volume, partner)[0]
    return similar_count <= 1


@inline
def _count_similar_neighbors(volume: _Volume, position: Position) -> tuple[int, Position]:
    """Return the count of similar neighbors, at most 2, and the position of the last one."""
    similar_count = 0
    partner = position
    for index in range(_get_neighbor_count(volume)):
        _, is_similar, neighbor = _compare_neighbor(volume, position, index)
        if is_similar:
            partner = neighbor
            similar_count += 1
            if similar_count == 2:
                break
    return similar_count, partner


@inline
def _replace_by_neighbor_mean(volume: _Volume, position: Position, sums: np.ndarray) -> None:
    """Set the pixel to the mean of its dissimilar neighbors. `sums` is scratch space of shape (C,)."""
    channel_count = len(volume.groups) * LANES
    sums[:] = 0
    neighbor_count = 0
    for index in range(_get_neighbor_count(volume)):
        is_valid, is_similar, neighbor = _compare_neighbor(volume, position, index)
        if is_valid and not is_similar:
            neighbor_count += 1
            for channel in range(channel_count):
                sums[channel] += volume.features[neighbor][channel]
    for channel in range(channel_count if neighbor_count else 0):
        volume.features[position][channel] = sums[channel] // neighbor_count


@inline
def _get_neighbor_count(volume: _Volume) -> int:
    return 8 if len(volume.features) == 1 else 26


@inline
def _compare_neighbor(volume: _Volume, position: Position, index: int) -> tuple[bool, bool, Position]:
    """Return whether neighbor `index` is in the image and the mask, and also similar, and its position."""
    depth, height, width, _ = volume.features.shape
    offset = _NEIGHBOR_OFFSETS[index]
    z, y, x = position[0] + offset[0], position[1] + offset[1], position[2] + offset[2]
    is_in_image = 0 <= z < depth and 0 <= y < height and 0 <= x < width
    neighbor = z, y, x
    is_valid = is_in_image and (not volume.mask.size or volume.mask[neighbor])
    is_similar = is_valid and _are_similar(volume, _get_index(volume, position), _get_index(volume, neighbor))
    return is_valid, is_similar, neighbor


@inline
def _get_index(volume: _Volume, position: Position) -> int:
    _, height, width, _ = volume.features.shape
    return (position[0] * height + position[1]) * width + position[2]


@inline
def _are_similar(volume: _Volume, first: int, second: int) -> bool:
    """Return whether the pixels at two flat indices are closer than `_MIN_DISTANCE`."""
    squares = make_zero_lanes()
    for group in range(len(volume.groups)):
        delta = load_lanes(volume.features, (first * len(volume.groups) + group) * LANES)
        delta = delta - load_lanes(volume.features, (second * len(volume.groups) + group) * LANES)
        squares += delta * delta
    return reduce_sum(squares) < _MIN_DISTANCE**2
