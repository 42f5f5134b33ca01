"""The blocks from which the merge starts: their statistics, and their expansion to the first swap level.

Along each axis, the cells of that level are divided as evenly as possible among the blocks. Their mean size
can thus follow k continuously, where a fixed size would make the scores jump.
"""

import numpy as np
from numba.extending import register_jitable
from numpy import float32, uint64

from qemsp_cli.core.color import STEPS_PER_UNIT
from qemsp_cli.core.regions import POSITION, Cell, Regions, allocate_regions, get_offset, truncate_regions
from qemsp_cli.core.simd import (
    LANES,
    load_lanes,
    load_scalar,
    make_lanes,
    make_zero_lanes,
    select_maximum,
    store_vector,
)
from qemsp_cli.jit import inline, kernel
from qemsp_cli.methods.qem.features.pyramid import Level
from qemsp_cli.methods.qem.grid import allocate_grid, apply_row_mask

_Bounds = tuple[np.ndarray, np.ndarray, np.ndarray]  # along z, y and x: each block's first cell, then the end


@register_jitable
def measure_blocks(
    labels: np.ndarray, shape: Cell, level: Level, factor: Cell, groups: tuple[int, ...]
) -> Regions:
    """Return a region for each of `shape` blocks that has a valid cell, and number them in `labels`.

    A cell of the first swap level is `factor` cells of `level`. `labels` may be padded. The variance of
    position is left at 0.
    """
    regions = allocate_regions(labels.size, groups)
    bounds = _compute_bounds(shape, level.features.shape[:3], factor)
    return truncate_regions(regions, _measure_blocks(labels, level, level.mask, bounds, regions))


@register_jitable
def expand_blocks(
    blocks: np.ndarray, block_shape: Cell, sizes: np.ndarray, shape: Cell, mask: np.ndarray | None
) -> np.ndarray:
    """Return the grid of interior `shape` with the labels of the grid `blocks`, and count them in `sizes`."""
    grid = allocate_grid(shape, np.int32)
    bounds = _compute_bounds(block_shape, shape, (1, 1, 1))
    _expand_blocks(blocks, bounds, mask, grid, sizes, np.empty(shape[2], np.uint32))
    return grid


@register_jitable
def _compute_bounds(block_shape: Cell, shape: Cell, factor: Cell) -> _Bounds:
    depth, height, width = block_shape
    bounds = np.empty(depth + 1, np.int64), np.empty(height + 1, np.int64), np.empty(width + 1, np.int64)
    _divide_axes(shape, factor, bounds)
    return bounds


@kernel
def _divide_axes(shape: Cell, factor: Cell, bounds: _Bounds) -> None:
    """Fill `bounds` with evenly spaced cell indices, rounded up to multiples of `factor`."""
    for axis in range(3):
        block_count = len(bounds[axis]) - 1
        unit_count = -(-shape[axis] // factor[axis])
        for block in range(block_count + 1):
            bounds[axis][block] = min(-(-block * unit_count // block_count) * factor[axis], shape[axis])


@kernel
def _measure_blocks(
    labels: np.ndarray, level: Level, mask: np.ndarray | None, bounds: _Bounds, regions: Regions
) -> int:
    """Fill `labels` and `regions` with the nonempty blocks, and return their count."""
    cell, features, _ = level
    height, width = features.shape[1:3]
    channel_count = (len(regions.groups) - 1) * LANES
    planes, rows, columns = bounds
    z_padding = (len(labels) - len(planes) + 1) // 2
    padding = (labels.shape[1] - len(rows) + 1) // 2
    half_cell = make_lanes(cell[1], cell[2], cell[0], 0) * 0.5
    region = 0
    labels[:] = 0
    for z, y in np.ndindex(len(planes) - 1, len(rows) - 1):
        front, back = planes[z : z + 2]
        top, bottom = rows[y : y + 2]
        for x in range(len(columns) - 1):
            left = load_scalar(columns, x)
            right = load_scalar(columns, x + 1)
            count = (back - front) * (bottom - top) * (right - left)
            if mask is not None:
                count = 0
                for plane in range(front, back):
                    for row in range(plane * height + top, plane * height + bottom):
                        count += _count_valid_cells(mask, row * width + left, right - left)
            if count == 0:
                continue
            region += 1
            labels[uint64(z + z_padding), uint64(y + padding), uint64(x + padding)] = region
            regions.area[uint64(region)] = count * cell[0] * cell[1] * cell[2]
            center = make_lanes(top + bottom, left + right, front + back, 0) * half_cell
            store_vector(regions.mean, get_offset(regions, region, POSITION), center)
            scale = float32(1 / STEPS_PER_UNIT) / float32(count)
            for group in range(POSITION + 1, len(regions.groups)):
                sums = squares = make_zero_lanes()
                for plane in range(front, back):
                    for row in range(plane * height + top, plane * height + bottom):
                        for pixel in range(row * width + left, row * width + right):
                            value = load_lanes(features, pixel * channel_count + (group - 1) * LANES)
                            sums += value
                            squares += value * value
                mean = sums * scale
                variance = squares * (scale * float32(1 / STEPS_PER_UNIT)) - mean * mean
                store_vector(regions.mean, get_offset(regions, region, group), mean)
                store_vector(
                    regions.variance, get_offset(regions, region, group), select_maximum(variance, 0)
                )
    return region


@inline
def _count_valid_cells(mask: np.ndarray, start: int, length: int) -> int:
    count = 0
    for index in range(start, start + length):
        count += load_scalar(mask, index)
    return count


@kernel
def _expand_blocks(
    blocks: np.ndarray,
    bounds: _Bounds,
    mask: np.ndarray | None,
    grid: np.ndarray,
    sizes: np.ndarray,
    block_columns: np.ndarray,
) -> None:
    """Fill `grid` and `sizes`. `block_columns` is scratch space for the block index of every column."""
    planes, rows, columns = bounds
    for x in range(len(columns) - 1):
        block_columns[columns[x] : columns[x + 1]] = x
    grid[:] = sizes[:] = 0
    for z, y in np.ndindex(len(planes) - 1, len(rows) - 1):
        source = blocks[z + (len(blocks) > 1), y + 1, 1:-1]
        row_count = (planes[z + 1] - planes[z]) * (rows[y + 1] - rows[y])
        for x in range(len(source)):
            sizes[uint64(source[x])] += row_count * (load_scalar(columns, x + 1) - load_scalar(columns, x))
        for plane in range(planes[z], planes[z + 1]):
            for row in range(rows[y], rows[y + 1]):
                target = grid[plane + (len(grid) > 1), row + 1, 1:-1]
                for x in range(len(target)):
                    target[x] = source[block_columns[x]]
                if mask is not None:
                    apply_row_mask(target, mask[plane, row], sizes)
