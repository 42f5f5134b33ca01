"""The steps of the tuned presets: merge blocks, swap from coarse cells down to pixels, and remove slivers.

`Partition` calls these functions from Python. For a small image the calls would cost more than the work, so
the fused kernel compiles the same functions, with None for the callbacks, whose branches Numba prunes.
NumPy reductions such as `sum` are avoided: Numba would import SciPy's linear algebra to load them.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from qemsp_cli.core.regions import PIXEL, POSITION, measure_regions
from qemsp_cli.jit import kernel
from qemsp_cli.methods.qem.blocks import expand_blocks, measure_blocks
from qemsp_cli.methods.qem.costs import SLOPE, compute_attenuation, fit_swap_model
from qemsp_cli.methods.qem.features.pyramid import Level, divide_cells
from qemsp_cli.methods.qem.grid import Labeling, allocate_grid, upsample_labels
from qemsp_cli.methods.qem.merge.borders import find_borders
from qemsp_cli.methods.qem.merge.quads import merge_quads
from qemsp_cli.methods.qem.merge.rounds import RegionGraph, merge_regions
from qemsp_cli.methods.qem.merge.slivers import discount_slivers, dissolve_thin_slivers
from qemsp_cli.methods.qem.neighborhood import Neighborhood
from qemsp_cli.methods.qem.parameters.contrast import fit_weights
from qemsp_cli.methods.qem.parameters.groups import SwapParameters
from qemsp_cli.methods.qem.parameters.plan import Plan, Stage
from qemsp_cli.methods.qem.swap import SwapState, create_swap_state, run_swap_pass

CONVERGENCE_PASSES = 20  # after this many, the swap stops when the move count no longer decreases
_EXTRA_PASS_GAIN = 8  # mean gain per move; about 2 on photographs
_MIN_LINE_FRACTION = 0.04  # of all borders; 2% of photographs exceed this
_TYPICAL_PEAKEDNESS = 5  # most photographs are below this
_MAX_SURPLUS = 6  # as a multiple of `Plan.surplus`
_MIN_GRAPH_SIZE = 64  # among fewer regions, the borders that dissolving creates may be the only cheap ones


class SwapSchedule(NamedTuple):
    """The passes of one swap. Extra passes follow a refit, and are cheap, since few cells stay dirty."""

    pass_count: int
    refit_interval: int  # passes between updates of the region statistics, or 0 for no updates
    min_extra_passes: int
    max_extra_passes: int  # they continue while the mean gain exceeds `_EXTRA_PASS_GAIN`


@register_jitable
def create_blocks(
    level: Level, groups: tuple[int, ...], preset_weights: np.ndarray, plan: Plan
) -> tuple[Labeling, float]:
    """Return a labeling with one region per block, measured on `level`, and the image's peakedness."""
    grid = allocate_grid(plan.blocks.shape, np.int32)
    factor = divide_cells(plan.stages[0].cell, level.cell)
    blocks = measure_blocks(grid, plan.blocks.shape, level, factor, groups)
    weights, peakedness = fit_weights(grid, blocks, preset_weights, plan.blocks, plan.metric, plan.contrast)
    return Labeling(grid, blocks, blocks.area.astype(np.int64), weights), peakedness


@register_jitable
def merge_blocks(labeling: Labeling, peakedness: float, strength: np.ndarray | None, plan: Plan) -> Labeling:
    """Return the blocks merged to `plan.k` regions, plus a surplus for the second merge."""
    labeling = merge_quads(labeling, strength, plan.merge, plan.quad_fraction)
    # Strong edges on a uniform background produce many more slivers than a textured photograph does.
    surplus = plan.surplus * min(max(peakedness / _TYPICAL_PEAKEDNESS, 1), _MAX_SURPLUS)
    count = plan.k + math.ceil(surplus if peakedness >= plan.min_peakedness else 0)
    graph = build_graph(labeling, plan.blocks.neighborhood, strength)
    return merge_regions(graph, count, plan.min_size, plan.merge, plan.merge_fraction)


@register_jitable
def run_stages(
    labeling: Labeling,
    levels: list[Level],
    plan: Plan,
    threads: int,
    compute_strength: Callable[[Level], np.ndarray | None] | None,
    split_components: Callable[[Labeling], Labeling] | None,
    progress: Callable[[float], None] | None,
) -> Labeling:
    """Return the pixel labeling with `plan.k` regions, starting from merged blocks.

    `levels` has one for each of `plan.stages`, with the coarsest last. It is emptied, to free them early.
    """
    removes_slivers = plan.min_peakedness == 0 or len(labeling.sizes) - 1 > plan.k
    has_lines = False
    for index in range(len(levels)):
        level = levels.pop()
        stage = plan.stages[index]
        grid, regions, sizes, weights = labeling
        if index == 0:
            grid = expand_blocks(grid, plan.blocks.shape, sizes, stage.shape, level.mask)
        else:
            factor = divide_cells(plan.stages[index - 1].cell, stage.cell)
            grid = upsample_labels(grid, sizes, factor, stage.shape, level.mask, threads)
        labeling = Labeling(grid, regions, sizes, weights)
        strength = None if compute_strength is None else compute_strength(level)
        if split_components is not None:  # noqa: SIM102 - Numba prunes only a standalone None test
            if stage.cell == PIXEL:
                labeling = split_components(labeling)
        labeling, has_lines = _run_stage(
            labeling, level, stage, strength, plan, removes_slivers, has_lines, threads
        )
        if progress is not None:
            progress(1 / max(stage.cell))
    return labeling


@register_jitable
def _run_stage(
    labeling: Labeling,
    level: Level,
    stage: Stage,
    strength: np.ndarray | None,
    plan: Plan,
    removes_slivers: bool,
    has_lines: bool,
    threads: int,
) -> tuple[Labeling, bool]:
    """Return `labeling` after the swap and any merge at one level, and the updated `has_lines`."""
    state = create_swap_state(labeling.grid, level.features, stage)
    if stage.has_second_merge and removes_slivers:
        schedule = SwapSchedule(min(plan.early_passes, stage.pass_count), stage.refit_interval, 0, 0)
        labeling = swap_boundaries(labeling, level, state, schedule, strength, plan.swap, threads)
        labeling, has_lines = _remove_slivers(labeling, level, stage, strength, plan)
        if stage.refit_interval or stage.cell == PIXEL:  # otherwise the next level visits every cell
            state.dirty[:] = True
    # A mask can split regions, and the graph of `_remove_slivers` lacks some borders.
    if len(labeling.sizes) - 1 > plan.k and (stage.has_second_merge or stage.cell == PIXEL):
        graph = build_graph(labeling, stage.neighborhood, strength)
        labeling = merge_regions(graph, plan.k, stage.min_cells, plan.merge, plan.merge_fraction)
    min_extra_passes = plan.line_passes if has_lines else 0
    max_extra_passes = stage.max_extra_passes if removes_slivers else 0
    schedule = SwapSchedule(stage.pass_count, stage.refit_interval, min_extra_passes, max_extra_passes)
    return swap_boundaries(labeling, level, state, schedule, strength, plan.swap, threads), has_lines


@register_jitable
def build_graph(labeling: Labeling, neighborhood: Neighborhood, strength: np.ndarray | None) -> RegionGraph:
    """Return the adjacency graph of `labeling`, which shares its regions and sizes."""
    grid, regions, sizes, weights = labeling
    borders = find_borders(grid, len(sizes) - 1, neighborhood, strength)
    return RegionGraph(grid, regions, sizes, weights, borders)


@register_jitable
def update_statistics(labeling: Labeling, level: Level) -> Labeling:
    """Return `labeling` with statistics and sizes recomputed from `level`. Slopes are preserved."""
    grid, previous, sizes, weights = labeling
    regions, sizes = measure_regions(grid, len(sizes) - 1, level.features, level.cell, previous.groups)
    _copy_slopes(previous.mean, regions.mean)
    return Labeling(grid, regions, sizes, weights)


@kernel
def _copy_slopes(source: np.ndarray, target: np.ndarray) -> None:
    for region in range(len(source)):  # Numba takes long to compile a slice assignment
        target[region, POSITION, SLOPE] = source[region, POSITION, SLOPE]


@register_jitable
def swap_boundaries(
    labeling: Labeling,
    level: Level,
    state: SwapState,
    schedule: SwapSchedule,
    strength: np.ndarray | None,
    params: SwapParameters,
    threads: int,
) -> Labeling:
    """Return `labeling` after the passes of `schedule`, or after fewer if the swap converges."""
    pass_count, refit_interval, min_extra_passes, max_extra_passes = schedule
    attenuation = None if strength is None else compute_attenuation(strength, params.edge_weight)
    model = fit_swap_model(labeling.regions, labeling.weights, params)
    move_history = 0, 0  # the move counts of the last two passes
    for index in range(pass_count + max_extra_passes):
        is_refit_pass = refit_interval > 0 and index % refit_interval == 0
        if index == pass_count or (is_refit_pass and 0 < index < pass_count):
            labeling = update_statistics(labeling, level)
            model = fit_swap_model(labeling.regions, labeling.weights, params)
            state.dirty[:] = True
        move_count, gain = run_swap_pass(state, attenuation, model, labeling.sizes, index % 2 == 1, threads)
        has_converged = index >= pass_count + min_extra_passes - 1 and gain < _EXTRA_PASS_GAIN * move_count
        is_oscillating = CONVERGENCE_PASSES <= index < pass_count and move_count >= move_history[0]
        if not move_count or has_converged or is_oscillating:
            break
        move_history = move_history[1], move_count
    return labeling


@register_jitable
def _remove_slivers(
    labeling: Labeling, level: Level, stage: Stage, strength: np.ndarray | None, plan: Plan
) -> tuple[Labeling, bool]:
    """Return `labeling` reduced to `plan.k` regions, slivers first, and whether many contain thin lines."""
    if stage.refit_interval:
        labeling = update_statistics(labeling, level)
    graph = build_graph(labeling, stage.neighborhood, strength)
    retention, line_fraction = discount_slivers(graph, plan.slivers)
    graph = dissolve_thin_slivers(graph, level, stage.neighborhood.side_offsets, retention, plan.k, plan.swap)
    if len(graph.sizes) < _MIN_GRAPH_SIZE:
        labeling = Labeling(labeling.grid, graph.regions, graph.sizes, labeling.weights)
        graph = build_graph(labeling, stage.neighborhood, strength)
    merged = merge_regions(graph, plan.k, stage.min_cells, plan.merge, plan.merge_fraction)
    return merged, line_fraction > _MIN_LINE_FRACTION
