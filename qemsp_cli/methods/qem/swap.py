"""The swap of the tuned presets: boundary cells move to the adjacent region where their cost is lowest.

Region statistics are constant during a pass. Every row takes three steps: propose adjacent regions, evaluate
the proposals, and apply the moves that keep the source region connected and large enough.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
from numba.extending import overload, register_jitable
from numpy import float32, uint32, uint64

from qemsp_cli.core.regions import POSITION, Cell
from qemsp_cli.core.simd import (
    LANES,
    ROW_VECTOR_SIZE,
    RowVector,
    append_set_bits,
    convert_to_float32,
    load_lanes,
    load_row_vector,
    load_scalar,
    make_lanes,
    make_zero_row_vector,
    prefetch_element,
    select_lanes,
    select_maximum,
    store_vector,
    to_bitmask,
)
from qemsp_cli.core.threads import run_in_parallel
from qemsp_cli.jit import inline, kernel
from qemsp_cli.methods.qem.costs import SwapModel, compute_swap_gain
from qemsp_cli.methods.qem.grid import allocate_grid, get_label, get_row_start, move_cell
from qemsp_cli.methods.qem.neighborhood import Neighborhood, can_move
from qemsp_cli.methods.qem.parameters.plan import Stage

_MIN_STRIP_CELLS = 200_000  # the minimum per strip of rows, which amortizes starting a thread
_MAX_STRIPS = 128
_VALUES_PER_CACHE_LINE = 32
MIN_PARALLEL_CELLS = 4 * _MIN_STRIP_CELLS


class SwapState(NamedTuple):
    """The labels and features of one level, with the settings of its `Stage` that a pass needs."""

    grid: np.ndarray
    features: np.ndarray
    cell: Cell
    neighborhood: Neighborhood
    reward: float  # β
    min_cells: int
    dirty: np.ndarray  # a grid that flags the cells with a neighbor that has moved since their last visit


class _RowBuffers(NamedTuple):
    """Scratch space for one row."""

    columns: np.ndarray  # two lists: the cells with a proposal, and those that may have further ones
    targets: np.ndarray  # by column
    gains: np.ndarray  # by column: the boundary gain, and after evaluation the total gain
    positions: np.ndarray


@register_jitable
def create_swap_state(grid: np.ndarray, features: np.ndarray, stage: Stage) -> SwapState:
    """Return the state for the first pass of `stage`, in which all cells are dirty."""
    dirty = allocate_grid(features.shape, np.uint8)
    dirty[:] = True
    return SwapState(grid, features, stage.cell, stage.neighborhood, stage.reward, stage.swap_limit, dirty)


def run_swap_pass(
    state: SwapState,
    attenuation: np.ndarray | None,
    model: SwapModel,
    sizes: np.ndarray,
    reverse: bool,
    threads: int,
) -> tuple[int, float]:
    """Run one pass that updates `state` and `sizes`, and return the move count and the total gain.

    A large level is split into strips of rows. The even strips run in parallel, and then the odd ones.
    `attenuation` is a grid of factors: the reward of two neighbors is multiplied by those of both.
    """
    depth, height, width = state.features.shape[:3]
    row_count = depth * height
    min_rows = 2 * (height + 1) if depth > 1 else 2  # isolates concurrent strips from each other's moves
    strip_count = min(row_count * width // _MIN_STRIP_CELLS, row_count // min_rows, _MAX_STRIPS) // 2 * 2
    if strip_count < 4:
        buffers = _allocate_buffers(state)
        return _swap_rows(state, attenuation, model, sizes, 0, row_count, reverse, buffers)
    results = []
    bounds = [row_count * strip // strip_count for strip in range(strip_count + 1)]
    extent = depth * state.cell[0] if depth > 1 else height * state.cell[1]
    centroids = model.regions.mean[:, POSITION, 2 if depth > 1 else 0] * (strip_count / extent)

    def swap_strips(parity: int, size_deltas: list[np.ndarray], strips: slice) -> None:
        # The strip nearest a region's centroid may take half of its excess cells; the others share the rest.
        nearest_strip = np.rint((centroids - parity - 0.5) / 2)
        near_sizes = state.min_cells + (sizes - state.min_cells) // 2
        far_sizes = state.min_cells + (sizes - state.min_cells) // strip_count
        buffers = _allocate_buffers(state)
        size_deltas.append(delta := np.zeros_like(sizes))
        for strip in range(strips.start, strips.stop):
            quota = np.where(nearest_strip == strip, near_sizes, far_sizes)
            start, stop = bounds[2 * strip + parity :][:2]
            delta -= quota
            results.append(_swap_rows(state, attenuation, model, quota, start, stop, reverse, buffers))
            delta += quota

    for parity in range(2):
        size_deltas: list[np.ndarray] = []
        run_in_parallel(
            partial(swap_strips, parity, size_deltas), strip_count // 2, min(threads, strip_count // 2)
        )
        sizes += sum(size_deltas)
    return sum(count for count, _ in results), math.fsum(gain for _, gain in results)


@overload(run_swap_pass)
def _compile_swap_pass(state, attenuation, model, sizes, reverse, threads):  # type: ignore[no-untyped-def]
    def swap_serially(state, attenuation, model, sizes, reverse, threads):  # type: ignore[no-untyped-def]
        depth, height = state.features.shape[:2]
        buffers = _allocate_buffers(state)
        return _swap_rows(state, attenuation, model, sizes, 0, depth * height, reverse, buffers)

    return swap_serially


@register_jitable
def _allocate_buffers(state: SwapState) -> _RowBuffers:
    capacity = state.features.shape[2] + ROW_VECTOR_SIZE
    columns = np.empty((2, capacity), uint32)
    positions = np.empty(capacity * LANES, float32)
    return _RowBuffers(columns, np.empty(capacity, uint32), np.empty(capacity, float32), positions)


@kernel
def _swap_rows(
    state: SwapState,
    attenuation: np.ndarray | None,
    model: SwapModel,
    sizes: np.ndarray,
    start: int,
    stop: int,
    reverse: bool,
    buffers: _RowBuffers,
) -> tuple[int, float]:
    """Swap the dirty cells of rows `start` to `stop`, and return the move count and the total gain."""
    grid, features, cell, neighborhood, reward, _, dirty = state
    depth, height, width = features.shape[:3]
    columns, targets, gains, positions = buffers
    move_count = 0
    total_gain = float32(0)
    for x in range(width):
        store_vector(positions, x * LANES, make_lanes(0, (x + 0.5) * cell[2], 0, 0))
    for row in range(start, stop):
        z, y = divmod(start + stop - 1 - row if reverse else row, height)
        row_start = get_row_start(grid, z, y)
        first_pixel = (z * height + y) * width
        proposal_count = ambiguous_count = 0
        for x in range(0, width, ROW_VECTOR_SIZE):
            in_row = ~(~uint64(0) << uint64(min(width - x, ROW_VECTOR_SIZE)))
            is_dirty = to_bitmask(load_row_vector(dirty, row_start + x) != 0) & in_row
            if is_dirty:
                _prefetch_features(model, features, first_pixel + x)
                labels, boundary_gains, has_target, is_ambiguous = _propose_targets(
                    grid, neighborhood, attenuation, row_start + x
                )
                store_vector(targets, x, labels)
                store_vector(gains, x, boundary_gains * reward)
                proposal_count = append_set_bits(columns[0], proposal_count, has_target & is_dirty, x)
                ambiguous_count = append_set_bits(columns[1], ambiguous_count, is_ambiguous & is_dirty, x)
        dirty[z + (depth > 1), y + 1] = False

        origin = make_lanes((y + 0.5) * cell[1], 0, (z + 0.5) * cell[0], 0)
        for column in columns[0, :proposal_count]:
            position = origin + load_lanes(positions, np.int64(column) * LANES)
            source = get_label(grid, row_start + column)
            gains[column] = compute_swap_gain(
                model, features, first_pixel + column, position, source, targets[column], gains[column]
            )
        for column in columns[1, :ambiguous_count]:
            position = origin + load_lanes(positions, np.int64(column) * LANES)
            index = row_start + column
            pixel = first_pixel + column
            source = get_label(grid, index)
            target = _find_smallest_target(grid, neighborhood, index)
            boundary_gain = _compute_boundary_gain(state, attenuation, index, target)
            gain = compute_swap_gain(model, features, pixel, position, source, target, boundary_gain)
            targets[column] = target if gain > gains[column] else targets[column]
            gains[column] = max(gain, gains[column])
        accepted_count = 0
        # A separate loop, since a store whose address depends on a gain would stall the next evaluation.
        for column in columns[0, :proposal_count]:
            columns[0, uint64(accepted_count)] = column
            accepted_count += gains[column] > 0

        for column in columns[0, :accepted_count]:
            has_moved = _try_move(state, sizes, row_start + column, targets[column])
            move_count += has_moved
            total_gain += gains[column] * float32(has_moved)
    return move_count, float(total_gain)


@inline
def _prefetch_features(model: SwapModel, features: np.ndarray, pixel: int) -> None:
    """Prefetch the features of a row vector, whose sparse reads the processor would not predict."""
    channel_count = (len(model.regions.groups) - 1) * LANES
    for offset in range(0, ROW_VECTOR_SIZE * channel_count, _VALUES_PER_CACHE_LINE):
        prefetch_element(features, pixel * channel_count + offset)


@inline
def _propose_targets(
    grid: np.ndarray, neighborhood: Neighborhood, attenuation: np.ndarray | None, index: int
) -> tuple[RowVector, RowVector, uint64, uint64]:
    """Return the largest different side label of the cells from `index`, and the gain there in units of β.

    Also return bitmasks of the cells that have such a label, and of those that may have another.
    """
    source = load_row_vector(grid, index)
    target = source & 0
    for side in range(len(neighborhood.side_offsets)):
        label = load_row_vector(grid, index + neighborhood.offsets[side])
        target = select_maximum(target, select_lanes(label == source, 0, label))
    is_ambiguous = source != source
    gain = make_zero_row_vector()
    for neighbor in range(0, len(neighborhood.offsets), 2):  # opposite neighbors have equal weights
        offset = neighborhood.offsets[neighbor]
        first = _load_support(grid, index + offset, source, target)
        second = _load_support(grid, index - offset, source, target)
        if neighbor < len(neighborhood.side_offsets):
            is_ambiguous = is_ambiguous | ((first & second) == 0)
        support = convert_to_float32(first + second)
        if attenuation is not None:
            support = convert_to_float32(first) * load_row_vector(attenuation, index + offset)
            support += convert_to_float32(second) * load_row_vector(attenuation, index - offset)
        gain += support * neighborhood.neighbor_weights[neighbor]
    has_target = to_bitmask((target != 0) & (source != 0))
    gain = gain if attenuation is None else gain * load_row_vector(attenuation, index)
    return target, gain, has_target, has_target & to_bitmask(is_ambiguous)


@inline
def _load_support(grid: np.ndarray, index: int, source: RowVector, target: RowVector) -> RowVector:
    """Return 1 for the cells from `index` that are in `target`, -1 for those in `source`, and otherwise 0."""
    label = load_row_vector(grid, index)
    zeros = label & 0
    return select_lanes(label == source, -1, zeros) - select_lanes(label == target, -1, zeros)


@inline
def _find_smallest_target(grid: np.ndarray, neighborhood: Neighborhood, index: int) -> uint32:
    """Return the smallest nonzero side label that differs from the cell's own, which must exist."""
    source = get_label(grid, index)
    target = uint32(2**32 - 1)
    for side in range(len(neighborhood.side_offsets)):
        label = get_label(grid, index + neighborhood.offsets[side])
        target = min(target, label if (label != source) & (label != 0) else target)
    return target


@inline
def _compute_boundary_gain(
    state: SwapState, attenuation: np.ndarray | None, index: int, target: int
) -> float32:
    """Return the change in boundary reward from moving one cell to `target`."""
    source = get_label(state.grid, index)
    gain = float32(-0.0)
    for neighbor in range(0, len(state.neighborhood.offsets), 2):
        offset = state.neighborhood.offsets[neighbor]
        first_label = get_label(state.grid, index + offset)
        second_label = get_label(state.grid, index - offset)
        first = int(first_label == target) - int(first_label == source)
        second = int(second_label == target) - int(second_label == source)
        support = float32(first + second)
        if attenuation is not None:
            support = float32(first) * load_scalar(attenuation, index + offset)
            support += float32(second) * load_scalar(attenuation, index - offset)
        gain += support * state.neighborhood.neighbor_weights[neighbor]
    return (gain if attenuation is None else gain * load_scalar(attenuation, index)) * float32(state.reward)


@inline
def _try_move(state: SwapState, sizes: np.ndarray, index: int, target: int) -> bool:
    """Move a cell if the move is still valid after earlier ones in its row, and return whether it moved.

    The code is branch-free, since rejections are unpredictable.
    """
    source = get_label(state.grid, index)
    is_valid = can_move(state.grid, state.neighborhood, index, target) & (sizes[source] > state.min_cells)
    for side in range(len(state.neighborhood.side_offsets)):
        neighbor = index + state.neighborhood.offsets[side]
        # A neighbor in the target region needs no revisit: its cost of staying has only decreased.
        state.dirty.flat[uint64(neighbor)] |= is_valid & (get_label(state.grid, neighbor) != target)
    move_cell(state.grid, sizes, index, target if is_valid else source)
    return is_valid
