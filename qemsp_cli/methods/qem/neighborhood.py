"""The neighbors of a cell: 4 sides and 4 diagonals in 2-D, 6 sides and 12 diagonals in 3-D."""

import itertools
import math
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy import float32, uint64

from qemsp_cli.core.regions import Cell
from qemsp_cli.jit import inline
from qemsp_cli.methods.qem.grid import get_label


class Neighborhood(NamedTuple):
    """The index offsets and weights of a cell's neighbors in one grid."""

    side_offsets: tuple[int, ...]  # like `offsets`, in pairs of a positive offset and its negation
    offsets: tuple[int, ...]  # sides, then diagonals. Bit i of a neighbor bitmask refers to offsets[i]
    side_areas: np.ndarray  # float32, relative to the largest
    neighbor_weights: np.ndarray  # float32 fractions of the boundary reward, with a sum of 1
    is_removable: np.ndarray  # see `build_removal_table`


@cache
def list_displacements(ndim: int) -> list[Cell]:
    """Return the (z, y, x) displacement of every neighbor, in the order of `Neighborhood.offsets`."""
    cube = itertools.product((1, 0, -1) if ndim == 3 else (0,), (1, 0, -1), (1, 0, -1))
    positive = (step for step in cube if step > (0, 0, 0) and np.count_nonzero(step) < 3)
    pairs = (((z, y, x), (-z, -y, -x)) for z, y, x in sorted(positive, key=np.count_nonzero))
    return list(itertools.chain.from_iterable(pairs))


def build_neighborhood(grid_shape: Cell, lengths: tuple[float, ...], diagonal_weight: float) -> Neighborhood:
    """Return the neighborhood in a grid whose cells have the physical side `lengths`.

    Weights are inversely proportional to distance, so that boundary cost is nearly isotropic.
    """
    ndim = 3 if grid_shape[0] > 1 else 2
    side_count = 2 * ndim
    displacements = list_displacements(ndim)
    offsets = tuple((z * grid_shape[1] + y) * grid_shape[2] + x for z, y, x in displacements)
    weights = [1 / math.hypot(z * lengths[0], y * lengths[1], x * lengths[2]) for z, y, x in displacements]
    side_areas = np.array(weights[:side_count], float32) / float32(max(weights[:side_count]))
    weights[side_count:] = [diagonal_weight * weight for weight in weights[side_count:]]
    fractions = np.array(weights, float32) / float32(sum(weights))
    return Neighborhood(offsets[:side_count], offsets, side_areas, fractions, build_removal_table(ndim))


@cache
def build_removal_table(ndim: int) -> np.ndarray:
    """Return whether removing a cell keeps its region connected, by the bitmask of same-label neighbors.

    That holds if the diagonal neighbors link all of its side neighbors in the region.
    """
    side_count = 2 * ndim
    displacements = list_displacements(ndim)
    sides = displacements[:side_count]
    bitmasks = np.arange(1 << len(displacements), dtype=np.int32)
    side_bits = bitmasks & ((1 << side_count) - 1)
    links = []
    for bit, diagonal in enumerate(displacements[side_count:], start=side_count):
        endpoints = sum(1 << index for index, side in enumerate(sides) if np.dot(side, diagonal) == 1)
        is_linked = (bitmasks >> bit & 1 == 1) & (side_bits & endpoints == endpoints)
        links.append(is_linked * np.uint8(endpoints))
    reached = (side_bits & -side_bits).astype(np.uint8)
    for _ in range(side_count - 1):
        for link in links:
            reached |= link * (reached & link != 0)
    return (reached == side_bits) & (side_bits != 0)


@inline
def can_move(grid: np.ndarray, neighborhood: Neighborhood, index: int, target: int) -> bool:
    """Return whether cell `index` is adjacent to `target`, and its region stays connected without it."""
    label = get_label(grid, index)
    bitmask = uint64(0)
    is_adjacent = False
    for neighbor in range(len(neighborhood.offsets)):
        neighbor_label = get_label(grid, index + neighborhood.offsets[neighbor])
        bitmask |= uint64(neighbor_label == label) << uint64(neighbor)
        is_adjacent |= (neighbor_label == target) & (neighbor < len(neighborhood.side_offsets))
    return neighborhood.is_removable[bitmask] & is_adjacent
