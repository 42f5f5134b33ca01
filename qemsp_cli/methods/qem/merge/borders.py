"""The borders between the regions of a label grid.

`borders.strength` is also passed as `strengths`, since Numba prunes None tests only on arguments.
"""

from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable
from numpy import float32, uint32, uint64

from qemsp_cli.core.adjacency import create_edge_cache, find_edge_index
from qemsp_cli.core.simd import (
    ROW_VECTOR_SIZE,
    count_trailing_zeros,
    load_row_vector,
    load_scalar,
    to_bitmask,
)
from qemsp_cli.jit import inline, kernel
from qemsp_cli.methods.qem.grid import get_interior_shape, get_row_start
from qemsp_cli.methods.qem.neighborhood import Neighborhood

_WORD_BITS = 64  # the cells of a row that one bitmask covers


class Borders(NamedTuple):
    """An edge list. A pair of regions may occur more than once, with its border split among the entries."""

    first: np.ndarray  # uint32 labels, smaller than `second`
    second: np.ndarray
    length: np.ndarray  # float32, in cell sides
    strength: np.ndarray | None  # float32: the boundary strength integrated over the length


@register_jitable
def find_borders(
    grid: np.ndarray, region_count: int, neighborhood: Neighborhood, strength: np.ndarray | None
) -> Borders:
    """Return the borders between nonzero labels. `strength` is a grid of the boundary strength."""
    capacity = min(len(neighborhood.side_offsets) // 2 * grid.size, 8 * region_count + 64)
    while True:
        strengths = None if strength is None else np.empty(capacity, float32)
        lengths = np.empty(capacity, float32)
        borders = Borders(np.empty(capacity, uint32), np.empty(capacity, uint32), lengths, strengths)
        edge_cache = create_edge_cache(region_count * len(grid))
        count = _collect_borders(grid, strength, neighborhood, borders, borders.strength, edge_cache)
        if count < capacity:
            return truncate_borders(borders, borders.strength, count)
        capacity *= 4


@register_jitable
def truncate_borders(borders: Borders, strengths: np.ndarray | None, count: int) -> Borders:
    """Return a view of the first `count` borders."""
    first, second, length, _ = borders
    return Borders(
        first[:count], second[:count], length[:count], None if strengths is None else strengths[:count]
    )


@inline
def add_border(
    borders: Borders,
    strengths: np.ndarray | None,
    count: int,
    edge_cache: np.ndarray,
    a: int,
    b: int,
    length: float32,
    strength: float32,
) -> int:
    """Add to the cached entry of (a, b) or append one after `count` entries, and return the new count."""
    if strengths is not None:
        strengths[count] = 0
    index, count = find_edge_index(borders, count, edge_cache, a, b)
    borders.length[index] += length
    if strengths is not None:
        strengths[index] += strength
    return count


@kernel
def _collect_borders(
    grid: np.ndarray,
    strength: np.ndarray | None,
    neighborhood: Neighborhood,
    borders: Borders,
    strengths: np.ndarray | None,
    edge_cache: np.ndarray,
) -> int:
    """Fill `borders` and return their count, which equals the capacity on overflow."""
    depth, height, width = get_interior_shape(grid)
    count = 0
    for z, y in np.ndindex(depth, height):
        for x in range(0, width, _WORD_BITS):
            start = get_row_start(grid, z, y) + x
            cell_count = min(_WORD_BITS, width - x)
            for side in range(0, len(neighborhood.side_offsets), 2):
                offset = neighborhood.side_offsets[side]
                area = neighborhood.side_areas[side]
                is_border = uint64(0)
                for shift in range(0, cell_count, ROW_VECTOR_SIZE):
                    labels = load_row_vector(grid, start + shift)
                    adjacent = load_row_vector(grid, start + shift + offset)
                    is_border |= to_bitmask((labels != adjacent) & (labels != 0) & (adjacent != 0)) << uint64(
                        shift
                    )
                is_border &= ~uint64(0) >> uint64(_WORD_BITS - cell_count)
                while is_border:
                    index = start + count_trailing_zeros(is_border)
                    is_border &= is_border - uint64(1)
                    if count == len(borders.first):
                        return count
                    mean = float32(0)
                    if strength is not None:
                        mean = (
                            load_scalar(strength, index) + load_scalar(strength, index + offset)
                        ) * float32(0.5)
                    a, b = load_scalar(grid, index), load_scalar(grid, index + offset)
                    count = add_border(borders, strengths, count, edge_cache, a, b, area, area * mean)
    return count
