"""Grids: (Z, H, W) arrays padded with zeros, so that kernels need no bounds checks for neighbors.

A 2-D image is a volume of depth one without padding along z. An index counts through the flattened grid.
"""

import math
from typing import NamedTuple

import numpy as np
from numba.extending import overload, register_jitable
from numpy import uint32, uint64

from qemsp_cli.core.regions import Cell, Regions
from qemsp_cli.core.scratch import allocate_array
from qemsp_cli.core.simd import ROW_VECTOR_SIZE, Lanes, load_row_vector, load_scalar, make_lanes, to_bitmask
from qemsp_cli.core.threads import run_in_parallel
from qemsp_cli.jit import inline, kernel


class Labeling(NamedTuple):
    """The regions at one pyramid level."""

    grid: np.ndarray  # int32 labels
    regions: Regions
    sizes: np.ndarray  # int64 cell counts by label; pixel counts for blocks
    weights: np.ndarray  # the image's weight table, (rows, groups, LANES)


@register_jitable
def pad_shape(shape: tuple[int, ...]) -> Cell:
    """Return the shape of the grid whose interior has `shape`."""
    return shape[0] + 2 * (shape[0] > 1), shape[1] + 2, shape[2] + 2


@register_jitable
def allocate_grid(shape: tuple[int, ...], dtype: type = np.int32) -> np.ndarray:
    """Return an uninitialized grid with interior `shape`. A vector load is safe at any of its indices."""
    padded = pad_shape(shape)
    return allocate_array((padded[0] * padded[1] * padded[2] + ROW_VECTOR_SIZE,), dtype)[
        :-ROW_VECTOR_SIZE
    ].reshape(padded)


def create_zero_labels(shape: tuple[int, ...]) -> np.ndarray:
    """Return the unpadded int32 labels of a fully masked image."""
    labels = allocate_array(shape, np.int32)
    labels.fill(0)
    return labels


def to_grid(values: np.ndarray, dtype: type = np.int32) -> np.ndarray:
    """Return a zero-padded copy of (Z, H, W) `values`."""
    grid = allocate_grid(values.shape, dtype)
    grid.fill(0)
    get_interior(grid)[:] = values
    return grid


def get_interior(grid: np.ndarray) -> np.ndarray:
    """Return a (Z, H, W) view of `grid` without its padding."""
    return grid[slice(1, -1) if len(grid) > 1 else slice(None), 1:-1, 1:-1]


@inline
def get_interior_shape(grid: np.ndarray) -> Cell:
    """Return the (Z, H, W) shape of `grid` without its padding."""
    return max(len(grid) - 2, 1), grid.shape[1] - 2, grid.shape[2] - 2


@inline
def get_row_start(grid: np.ndarray, z: int, y: int) -> int:
    """Return the index of the first cell of interior row (z, y)."""
    return ((z + (len(grid) > 1)) * grid.shape[1] + y + 1) * grid.shape[2] + 1


@inline
def get_label(grid: np.ndarray, index: int) -> uint32:
    """Return the label at `index`. It is unsigned, so that indexing with it needs no wraparound check."""
    return uint32(load_scalar(grid, index))


@inline
def move_cell(grid: np.ndarray, sizes: np.ndarray, index: int, target: int) -> None:
    """Assign the cell at `index` to region `target`, and update `sizes`."""
    sizes[get_label(grid, index)] -= 1
    sizes[target] += 1
    grid.flat[uint64(index)] = target


@inline
def locate_cell(grid: np.ndarray, cell: Cell, index: int) -> tuple[int, Lanes]:
    """Return the unpadded raster index of the cell at `index`, and its (y, x, z, 0) center in pixels."""
    _, height, width = get_interior_shape(grid)
    row, x = divmod(index - get_row_start(grid, 0, 0), grid.shape[2])
    z, y = divmod(row, grid.shape[1])
    return (z * height + y) * width + x, (make_lanes(y, x, z, 0) + 0.5) * make_lanes(
        cell[1], cell[2], cell[0], 0
    )


@register_jitable
def find_cells(grid: np.ndarray, is_selected: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return the ascending indices of the cells whose label is flagged in `is_selected`."""
    indices = np.empty(_sum_selected(sizes, is_selected), np.int64)
    _list_cells(grid, is_selected, indices)
    return indices


@kernel
def _sum_selected(sizes: np.ndarray, is_selected: np.ndarray) -> int:
    total = 0
    for region in range(len(sizes)):
        total += sizes[region] * is_selected[region]
    return total


@kernel
def _list_cells(grid: np.ndarray, is_selected: np.ndarray, indices: np.ndarray) -> None:
    count = 0
    for index in range(grid.size):
        if is_selected[get_label(grid, index)]:
            indices[count] = index
            count += 1


def strip_padding(grid: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return the interior as a contiguous array of `shape`. This overwrites `grid` and reuses its memory."""
    flat = grid.reshape(-1)
    return flat[: copy_interior(grid, flat)].reshape(shape)


@kernel
def copy_interior(grid: np.ndarray, flat: np.ndarray) -> int:
    """Copy the interior of `grid` to the start of the 1-D array `flat`, and return its cell count."""
    depth, height, width = get_interior_shape(grid)
    for z, y in np.ndindex(depth, height):
        start = get_row_start(grid, z, y)
        row = flat[(z * height + y) * width :]
        for x in range(width):
            row[x] = load_scalar(grid, start + x)
    return depth * height * width


def upsample_labels(
    coarse: np.ndarray, sizes: np.ndarray, factor: Cell, shape: Cell, mask: np.ndarray | None, threads: int
) -> np.ndarray:
    """Return the grid of interior `shape` that repeats `coarse` by a `factor` of 1 or 2; update `sizes`."""
    fine = allocate_grid(shape)
    size_deltas = []

    def fill_rows(rows: slice) -> None:
        size_deltas.append(delta := np.zeros(len(sizes), np.int64))
        _repeat_cells(coarse, factor, mask, rows.start, rows.stop, fine, delta)

    run_in_parallel(fill_rows, _count_upsampled_rows(coarse, factor), threads)
    sizes *= math.prod(factor)
    for delta in size_deltas:
        sizes += delta
    return fine


@overload(upsample_labels)
def _compile_upsample_labels(coarse, sizes, factor, shape, mask, threads):  # type: ignore[no-untyped-def]
    def upsample_serially(coarse, sizes, factor, shape, mask, threads):  # type: ignore[no-untyped-def]
        fine = allocate_grid(shape, np.int32)
        for region in range(len(sizes)):
            sizes[region] *= factor[0] * factor[1] * factor[2]
        _repeat_cells(coarse, factor, mask, 0, _count_upsampled_rows(coarse, factor), fine, sizes)
        return fine

    return upsample_serially


@register_jitable
def _count_upsampled_rows(coarse: np.ndarray, factor: Cell) -> int:
    return max(len(coarse) - 2, 1) * factor[0] * (coarse.shape[1] - 2) * factor[1]


@kernel
def _repeat_cells(
    coarse: np.ndarray,
    factor: Cell,
    mask: np.ndarray | None,
    start: int,
    stop: int,
    fine: np.ndarray,
    sizes: np.ndarray,
) -> None:
    """Fill upsampled rows `start` to `stop`. Subtract the cells outside the image or mask from `sizes`."""
    depth, height, width = get_interior_shape(fine)
    upsampled_height = (coarse.shape[1] - 2) * factor[1]
    upsampled_width = (coarse.shape[2] - 2) * factor[2]
    if start == 0:
        fine[:, 0] = fine[:, -1] = 0
        if depth > 1:
            fine[0] = fine[-1] = 0
    for row_index in range(start, stop):
        z, y = divmod(row_index, upsampled_height)
        source = coarse[z // factor[0] + (len(coarse) > 1), y // factor[1] + 1, 1:-1]
        if z >= depth or y >= height:
            for region in source:
                sizes[region] -= factor[2]
            continue
        row = fine[z + (depth > 1), y + 1]
        row[0] = row[-1] = 0
        row = row[1:-1]
        sizes[source[-1]] -= upsampled_width - width
        if factor[2] == 2:  # constant factors let the compiler vectorize the loops
            _repeat_row(source, 2, row)
        else:
            _repeat_row(source, 1, row)
        if mask is not None:
            apply_row_mask(row, mask[z, y], sizes)


@inline
def apply_row_mask(row: np.ndarray, is_valid: np.ndarray, sizes: np.ndarray) -> None:
    """Set the labels of `row` to 0 where they are not valid, and subtract them from `sizes`."""
    flags = is_valid.view(np.uint8)
    vector_width = len(row) // ROW_VECTOR_SIZE * ROW_VECTOR_SIZE
    for start in range(0, len(row), ROW_VECTOR_SIZE):
        if start < vector_width:
            is_masked_label = (load_row_vector(row, start) != 0) & (load_row_vector(flags, start) == 0)
            if not to_bitmask(is_masked_label):
                continue
        for x in range(start, min(start + ROW_VECTOR_SIZE, len(row))):
            if (row[x] != 0) & (flags[x] == 0):
                sizes[uint64(row[x])] -= 1
                row[x] = 0


@inline
def _repeat_row(source: np.ndarray, factor: int, row: np.ndarray) -> None:
    full_cell_count = len(row) // factor
    for x in range(full_cell_count):
        for offset in range(factor):
            row[x * factor + offset] = source[x]
    for x in range(full_cell_count * factor, len(row)):
        row[x] = source[full_cell_count]
