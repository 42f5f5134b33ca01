"""Algorithm 3: boundary pixels move to the adjacent region where their cost is lowest.

In every row, a pass collects and applies the moves of the even columns and then those of the odd columns,
so that moves which are evaluated together are never adjacent.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32, uint32, uint64

from qemsp_cli.core.adjacency import mark_boundary_row
from qemsp_cli.core.regions import POSITION, Regions, add_area, add_pixels, get_offset, load_feature
from qemsp_cli.core.simd import LANES, Lanes, load_lanes, make_lanes, make_zero_lanes, reduce_sum
from qemsp_cli.jit import inline, kernel

_ADD = float32(1)
_REMOVE = float32(-1)


class _PassState(NamedTuple):
    labels: np.ndarray  # (H, W)
    features: np.ndarray  # (H, W, C)
    regions: Regions
    weights: np.ndarray  # (groups, LANES)


def run_exact_pass(
    labels: np.ndarray, features: np.ndarray, regions: Regions, weights: np.ndarray, reverse: bool
) -> float:
    """Run one pass that updates (H, W) `labels` and `regions`, and return the decrease in energy.

    Every move is evaluated against the current statistics, so the energy cannot increase.
    """
    width = labels.shape[1]
    state = _PassState(labels, features, regions, weights)
    return _swap_rows(state, reverse, np.empty(width, bool), np.empty((2, width), uint32))


@kernel
def _swap_rows(state: _PassState, reverse: bool, is_boundary: np.ndarray, moves: np.ndarray) -> float:
    """Swap all rows, with `is_boundary` and `moves` as scratch space, and return the decrease in energy."""
    height, width = state.labels.shape
    columns, targets = moves[0], moves[1]
    total_gain = 0.0
    for row in range(height):
        y = height - 1 - row if reverse else row
        mark_boundary_row(state.labels, y, is_boundary)
        for parity in range(2):
            candidate_count = move_count = uint64(0)
            for x in range(parity, width, 2):  # both lists are built without branches
                columns[candidate_count] = x
                candidate_count += uint64(is_boundary[uint64(x)])
            for index in range(candidate_count):
                targets[index] = _find_cheapest_region(state, y, columns[index])
            for index in range(candidate_count):
                columns[move_count] = x = columns[index]
                targets[move_count] = target = targets[index]
                move_count += uint64(target != state.labels[y, x])
            for index in range(move_count):
                total_gain += float(_move_pixel(state, y, columns[index], targets[index]))
    return total_gain


@inline
def _find_cheapest_region(state: _PassState, y: int, x: int) -> uint32:
    """Return the label with the lowest cost for pixel (y, x), among its current and adjacent labels."""
    height, width = state.labels.shape
    best = source = uint32(state.labels[uint64(y), uint64(x)])
    min_cost = _compute_cost(state, source, y, x, _REMOVE)
    for row, column in (  # `x + 0` promotes uint32, so that all four pairs have one type
        (max(y - 1, 0), x + 0),
        (y, min(x + 1, width - 1)),
        (min(y + 1, height - 1), x + 0),
        (y, max(x - 1, 0)),
    ):
        label = uint32(state.labels[uint64(row), uint64(column)])
        cost = _compute_cost(state, label, y, x, _ADD)
        is_better = (label != source) & (label != 0) & (cost < min_cost)
        best, min_cost = (label, cost) if is_better else (best, min_cost)
    return best


@inline
def _load_coordinates(state: _PassState, y: int, x: int, group: int) -> Lanes:
    """Return one group of the coordinates of pixel (y, x): its center, or four of its features."""
    if group == POSITION:
        return make_lanes(y, x, 0, -0.5) + 0.5
    return load_feature(state.regions, state.features, y * state.features.shape[1] + x, group)


@inline
def _compute_cost(state: _PassState, region: int, y: int, x: int, sign: float32) -> float32:
    """Return |R| / (|R| + sign) · d²(pixel, mean R), the energy of adding or removing pixel (y, x)."""
    regions = state.regions
    distance = make_zero_lanes()
    for group in range(len(regions.groups)):
        delta = _load_coordinates(state, y, x, group) - load_lanes(
            regions.mean, get_offset(regions, region, group)
        )
        distance += delta * delta * load_lanes(state.weights, group * LANES)
    return reduce_sum(distance) * (regions.area[region] / max(regions.area[region] + sign, float32(0.5)))


@inline
def _move_pixel(state: _PassState, y: int, x: int, target: int) -> float32:
    """Move pixel (y, x) to `target` if that still decreases the energy, and return the decrease."""
    labels, _, regions, _ = state
    source = uint32(labels[y, x])
    gain = _compute_cost(state, source, y, x, _REMOVE) - _compute_cost(state, target, y, x, _ADD)
    if gain <= 0 or regions.area[source] <= 1:  # no region may become empty
        return float32(0)
    for region, sign in ((source, _REMOVE), (target, _ADD)):
        fraction = add_area(regions, region, sign)
        for group in range(len(regions.groups)):
            coordinates = _load_coordinates(state, y, x, group)
            add_pixels(regions, region, group, fraction, coordinates, make_lanes(0, 0, 0, 0))
    labels[y, x] = target
    return gain
