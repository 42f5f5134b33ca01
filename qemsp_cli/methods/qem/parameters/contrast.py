"""Adaptation of the weights to one image: its contrast, which is the unit of color, and its slopes."""

import math
from functools import lru_cache

import numpy as np
from numba.extending import register_jitable
from numpy import float32

from qemsp_cli.core.regions import POSITION, Cell, Regions, get_offset
from qemsp_cli.core.simd import (
    LANES,
    Lanes,
    load_lanes,
    load_scalar,
    make_zero_lanes,
    reduce_sum,
    select_lanes,
)
from qemsp_cli.jit import inline, kernel
from qemsp_cli.methods.qem.costs import MERGE_DAMPING, MERGE_WEIGHT, SLOPE, SWAP_DAMPING, SWAP_WEIGHT
from qemsp_cli.methods.qem.features.channels import CONTRAST_WEIGHTS, pack_weights
from qemsp_cli.methods.qem.grid import get_interior_shape, get_label, get_row_start
from qemsp_cli.methods.qem.parameters.groups import ChannelWeights, ContrastParameters, PresetParameters
from qemsp_cli.methods.qem.parameters.plan import BlockLayout

_CONTRAST_WEIGHT = 4  # the last row of the weight table, used to measure the contrast
_MAX_SAMPLES = 1000  # evenly spaced blocks; a mean of fourth roots converges quickly


@lru_cache(16)
def build_weight_table(names: tuple[str, ...], preset: PresetParameters, depth_weight: float) -> np.ndarray:
    """Return the (5, groups, LANES) weights of the channels `names`, before normalization by the contrast."""
    depth = preset.depth._replace(
        merge_weight=preset.depth.merge_weight * depth_weight**2,
        swap_weight=preset.depth.swap_weight * depth_weight**2,
    )
    channels = {"lightness": preset.lightness, "band": preset.lightness, "a": preset.a, "b": preset.b}
    channels |= {"depth": depth, "features": preset.features}
    if preset.texture:
        channels["texture"] = preset.texture
    rows = [{name: getattr(channels[name], field) for name in channels} for field in ChannelWeights._fields]
    return np.array([pack_weights(names, 0, row) for row in (*rows, CONTRAST_WEIGHTS)])


@register_jitable
def fit_weights(
    grid: np.ndarray,
    blocks: Regions,
    table: np.ndarray,
    layout: BlockLayout,
    metric: np.ndarray,
    params: ContrastParameters,
) -> tuple[np.ndarray, float]:
    """Return the weight `table` normalized for this image, and its peakedness. Set the slopes of `blocks`."""
    weights = table.copy()
    offsets = layout.neighborhood.side_offsets
    peakedness = _normalize_weights(grid, offsets, blocks, metric, params, weights)
    _estimate_slopes(grid, layout.size, weights, params.slope_scale, blocks)
    return weights, peakedness


@kernel
def _normalize_weights(
    grid: np.ndarray,
    offsets: tuple[int, ...],
    blocks: Regions,
    metric: np.ndarray,
    params: ContrastParameters,
    weights: np.ndarray,
) -> float:
    """Divide the color weights by the contrast, and return the peakedness: mean squared distance / contrast.

    The contrast is a power mean over adjacent blocks, which is robust to a few strong edges.
    """
    distance_root_sum = variance_root_sum = distance_sum = 0.0
    sample_count = 0
    stride = len(blocks.area) // _MAX_SAMPLES | 1
    while math.gcd(stride, grid.shape[1] * grid.shape[2]) > 1:  # otherwise only a few columns are sampled
        stride += 2
    for index in range(0, grid.size, stride):
        a = get_label(grid, index)
        for offset in offsets:
            b = get_label(grid, index + offset) if a and offset > 0 else np.uint32(0)
            if not b:
                continue
            distance = variance = make_zero_lanes()
            for group in range(POSITION + 1, len(blocks.groups)):
                weight = load_lanes(weights, (_CONTRAST_WEIGHT, group))
                delta = load_lanes(blocks.mean, get_offset(blocks, a, group)) - load_lanes(
                    blocks.mean, get_offset(blocks, b, group)
                )
                distance += delta * delta * weight
                variance += load_lanes(blocks.variance, get_offset(blocks, a, group)) * weight
            distance_root_sum += np.sqrt(np.sqrt(reduce_sum(distance)))
            variance_root_sum += np.sqrt(np.sqrt(reduce_sum(variance)))
            distance_sum += reduce_sum(distance)
            sample_count += 1
    sample_count = max(sample_count, 1)
    mean_distance = distance_sum / sample_count
    power_mean = (distance_root_sum / sample_count) ** (4 - 4 * params.peak_weight)
    contrast = power_mean * mean_distance**params.peak_weight + params.offset
    swap_contrast = contrast + params.noise_weight * (variance_root_sum / sample_count) ** 4
    for lane in range(LANES):
        weights[MERGE_WEIGHT, POSITION, lane] = weights[SWAP_WEIGHT, POSITION, lane] = metric[lane]
        for group in range(POSITION + 1, len(blocks.groups)):
            if weights[_CONTRAST_WEIGHT, group, lane]:
                weights[MERGE_WEIGHT, group, lane] /= contrast
                weights[MERGE_DAMPING, group, lane] /= contrast
                weights[SWAP_WEIGHT, group, lane] /= swap_contrast
                weights[SWAP_DAMPING, group, lane] /= swap_contrast
    return mean_distance / contrast


@kernel
def _estimate_slopes(
    grid: np.ndarray, size: tuple[float, ...], weights: np.ndarray, scale: float, blocks: Regions
) -> None:
    """Set every block's slope to g / (g + scale), where g is its gradient's cost over a superpixel side."""
    shape = get_interior_shape(grid)
    steps = grid.shape[1] * grid.shape[2], grid.shape[2], 1
    metric = weights[MERGE_WEIGHT, POSITION]
    lengths = np.sqrt(metric[2]) * size[0], np.sqrt(metric[0]) * size[1], np.sqrt(metric[1]) * size[2]
    strides = _get_stride(lengths, shape, 0), _get_stride(lengths, shape, 1), _get_stride(lengths, shape, 2)
    patch = max(strides[0], 2), max(strides[1], 2), max(strides[2], 2)  # its blocks share one slope
    for z in range(0, shape[0], patch[0]):
        for y in range(0, shape[1], patch[1]):
            for x in range(0, shape[2], patch[2]):
                slope = float32(0)
                index = get_row_start(grid, z, y) + x
                for axis in range(3):
                    stride = strides[axis]
                    if stride:
                        coordinate = (z, y, x)[axis]
                        first = min(max(coordinate - stride, 0), shape[axis] - 1 - 3 * stride)
                        start = index - (coordinate - first) * steps[axis]
                        gradient = _measure_gradient(grid, blocks, weights, start, stride * steps[axis])
                        length = float32(stride * lengths[axis])
                        slope += gradient / (length * length)
                slope /= slope + float32(scale)
                for dz in range(min(patch[0], shape[0] - z)):
                    for dy in range(min(patch[1], shape[1] - y)):
                        for dx in range(min(patch[2], shape[2] - x)):
                            block = get_label(grid, index + dz * steps[0] + dy * steps[1] + dx)
                            blocks.mean[block, POSITION, SLOPE] = slope


@inline
def _get_stride(lengths: tuple[float, ...], shape: Cell, axis: int) -> int:
    """Return a third of a superpixel side in blocks, or 0 if `axis` has fewer than four blocks.

    `lengths` are the sides of a block, in superpixel sides.
    """
    return min(max(round(1 / (3 * lengths[axis])), 1), (shape[axis] - 1) // 3) if shape[axis] > 3 else 0


@inline
def _measure_gradient(
    grid: np.ndarray, blocks: Regions, weights: np.ndarray, start: int, step: int
) -> float32:
    """Return the weighted squared minmod difference of four collinear blocks, which is 0 at a step edge."""
    a, b = load_scalar(grid, start), load_scalar(grid, start + step)
    c, d = load_scalar(grid, start + 2 * step), load_scalar(grid, start + 3 * step)
    squares = make_zero_lanes()
    for group in range(POSITION + 1, len(blocks.groups)):
        mean_b, mean_c = (
            load_lanes(blocks.mean, get_offset(blocks, b, group)),
            load_lanes(blocks.mean, get_offset(blocks, c, group)),
        )
        before = mean_b - load_lanes(blocks.mean, get_offset(blocks, a, group))
        middle = mean_c - mean_b
        after = load_lanes(blocks.mean, get_offset(blocks, d, group)) - mean_c
        delta = _apply_minmod(_apply_minmod(before, middle), after)
        linearity = delta * delta * 3 / (before * before + middle * middle + after * after + 1e-12)
        squares += delta * delta * linearity * load_lanes(weights, (MERGE_WEIGHT, group))
    return reduce_sum(squares) if min(a, b, c, d) else float32(0)


@inline
def _apply_minmod(first: Lanes, second: Lanes) -> Lanes:
    """Return the value of smaller magnitude in every lane, or 0 where the signs differ."""
    return select_lanes(first * second <= 0, 0, select_lanes(first * first < second * second, first, second))
