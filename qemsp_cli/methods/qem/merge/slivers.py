"""Removal of slivers: thin regions of mixed color that result from blocks which straddle an edge.

A sliver's color lies between its neighbors' colors. A real thin structure, such as a wire, is one-sided:
it differs from all its neighbors in the same direction.
"""

import numpy as np
from numba.extending import register_jitable
from numpy import float32, uint32

from qemsp_cli.core.regions import POSITION, get_offset
from qemsp_cli.core.simd import load_lanes, reduce_sum, store_vector
from qemsp_cli.core.union_find import make_sets
from qemsp_cli.jit import kernel
from qemsp_cli.methods.qem.costs import MERGE_WEIGHT, SwapModel, compute_swap_gain, fit_swap_model
from qemsp_cli.methods.qem.features.pyramid import Level
from qemsp_cli.methods.qem.grid import find_cells, get_label, locate_cell, move_cell
from qemsp_cli.methods.qem.merge.borders import Borders
from qemsp_cli.methods.qem.merge.rounds import RegionGraph, compact_graph
from qemsp_cli.methods.qem.parameters.groups import SliverParameters, SwapParameters

# A region contains a line if its variance is this multiple of what its neighbors explain.
_LINE_VARIANCE_RATIO = 1.5
# The rows of a table by region. All but the first are sums over its borders, weighted by their lengths.
_VARIANCE, _PERIMETER, _CONTRAST, _NEIGHBOR_VARIANCE, _NEIGHBOR_PRECISION = range(5)
_MIN_VARIANCE = 0.01  # in units of the contrast
_MIN_RETENTION = 0.1  # a sliver that retains a smaller fraction of its area is dissolved


@register_jitable
def discount_slivers(graph: RegionGraph, params: SliverParameters) -> tuple[np.ndarray, float]:
    """Reduce the areas of slivers in place, so that they merge first and barely shift the mean of the union.

    Return the fraction that every region retains, and the fraction of all borders that enclose thin lines.
    """
    retention = np.ones(len(graph.sizes), float32)
    sums = np.zeros((5, len(retention)), float32)
    deltas = np.zeros_like(graph.regions.mean)
    _sum_over_borders(graph, sums, deltas)
    return retention, _discount_areas(graph, params, sums, deltas, retention)


@register_jitable
def dissolve_thin_slivers(
    graph: RegionGraph,
    level: Level,
    offsets: tuple[int, ...],
    retention: np.ndarray,
    k: int,
    params: SwapParameters,
) -> RegionGraph:
    """Reassign the cells of the thinnest slivers, leaving `k` regions or more; return the graph.

    Merged as a unit, a sliver would still double the edge, and the swap could erode it only at its tip.
    The returned graph lacks the borders that the reassignment creates.
    """
    is_thin = np.zeros(len(retention), np.bool_)
    if not _mark_thin_slivers(graph.borders, retention, len(retention) - 1 - k, is_thin):
        return graph
    indices = find_cells(graph.grid, is_thin, graph.sizes)
    model = fit_swap_model(graph.regions, graph.weights, params)
    targets = np.empty(len(indices), uint32)
    _reassign_cells(graph.grid, level, offsets, model, graph.sizes, is_thin, indices, targets)
    parent = make_sets(len(retention) - 1)
    _clear_empty_regions(graph.sizes, parent)
    return compact_graph(graph, parent, len(graph.borders.first))


@kernel
def _clear_empty_regions(sizes: np.ndarray, parent: np.ndarray) -> None:
    for region in range(len(parent)):  # a sliver survives if a mask isolates part of it from all neighbors
        parent[region] *= sizes[region] > 0


@kernel
def _sum_over_borders(graph: RegionGraph, sums: np.ndarray, deltas: np.ndarray) -> None:
    """Fill the zeroed `sums`, and `deltas` with each region's differences from its neighbors, by length."""
    _, regions, sizes, weights, borders = graph
    for region in range(len(sizes)):
        sums[_VARIANCE, region] = _MIN_VARIANCE
        for group in range(POSITION + 1, len(regions.groups)):
            variance = load_lanes(regions.variance, get_offset(regions, region, group))
            sums[_VARIANCE, region] += reduce_sum(variance * load_lanes(weights, (MERGE_WEIGHT, group)))
    for border in range(len(borders.first)):
        a, b = borders.first[border], borders.second[border]
        length = borders.length[border]
        for label, neighbor in ((a, b), (b, a)):
            sums[_PERIMETER, label] += length
            sums[_NEIGHBOR_VARIANCE, label] += length * sums[_VARIANCE, neighbor]
            sums[_NEIGHBOR_PRECISION, label] += length / sums[_VARIANCE, neighbor]
            for group in range(POSITION + 1, len(regions.groups)):
                offset = get_offset(regions, label, group)
                neighbor_mean = load_lanes(regions.mean, get_offset(regions, neighbor, group))
                delta = neighbor_mean - load_lanes(regions.mean, offset)
                store_vector(deltas, offset, load_lanes(deltas, offset) + delta * length)
                weight = load_lanes(weights, (MERGE_WEIGHT, group))
                sums[_CONTRAST, label] += reduce_sum(delta * delta * weight) * length


@kernel
def _discount_areas(
    graph: RegionGraph, params: SliverParameters, sums: np.ndarray, deltas: np.ndarray, retention: np.ndarray
) -> float:
    """Fill `retention` and scale the areas by it. Return the fraction of all borders that enclose lines."""
    _, regions, sizes, weights, _ = graph
    line_perimeter = total_perimeter = 0.0
    for region in range(1, len(sizes)):
        perimeter = sums[_PERIMETER, region] + float32(1e-12)
        contrast = sums[_CONTRAST, region] / perimeter
        variance = sums[_VARIANCE, region]
        one_sidedness = float32(0)
        for group in range(POSITION + 1, len(regions.groups)):
            delta_sum = load_lanes(deltas, get_offset(regions, region, group))
            one_sidedness += reduce_sum(delta_sum * delta_sum * load_lanes(weights, (MERGE_WEIGHT, group)))
        one_sidedness /= perimeter * sums[_CONTRAST, region] + float32(1e-12)  # from 0 to 1
        mixture = min(contrast, variance) * sums[_NEIGHBOR_PRECISION, region] / perimeter
        emphasis = params.contrast_weight * contrast + params.mixture_weight * mixture
        thinness = (params.width * perimeter / (2 * sizes[region])) ** 4
        thinness *= 1 + emphasis * (1 - one_sidedness) ** 4
        exemption = min(params.thin_structure_weight * one_sidedness**4, 1)
        retention[region] = max(1 - thinness / (1 + thinness) * (1 - exemption), 1e-4)
        regions.area[region] *= retention[region]
        explained_variance = contrast + sums[_NEIGHBOR_VARIANCE, region] / perimeter
        line_perimeter += perimeter * (variance > _LINE_VARIANCE_RATIO * explained_variance)
        total_perimeter += perimeter
    return line_perimeter / total_perimeter


@kernel
def _mark_thin_slivers(borders: Borders, retention: np.ndarray, max_count: int, is_thin: np.ndarray) -> int:
    """Flag the regions below `_MIN_RETENTION` that are adjacent to one above it, and return their count.

    Of more than `max_count`, those with the lowest retention are flagged.
    """
    for border in range(len(borders.first)):
        a, b = borders.first[border], borders.second[border]
        is_thin[a] |= (retention[a] < _MIN_RETENTION) & (retention[b] >= _MIN_RETENTION)
        is_thin[b] |= (retention[b] < _MIN_RETENTION) & (retention[a] >= _MIN_RETENTION)
    count = 0
    for flag in is_thin:
        count += flag
    threshold = float32(_MIN_RETENTION)
    while count > max(max_count, 0):  # approximates a sort, which Numba takes seconds to compile
        threshold *= float32(0.8)
        for region in range(len(is_thin)):
            if is_thin[region] and retention[region] >= threshold and count > max_count:
                is_thin[region] = False
                count -= 1
    return count


@kernel
def _reassign_cells(
    grid: np.ndarray,
    level: Level,
    offsets: tuple[int, ...],
    model: SwapModel,
    sizes: np.ndarray,
    is_thin: np.ndarray,
    indices: np.ndarray,
    targets: np.ndarray,
) -> None:
    """Move the cells at `indices` to their cheapest adjacent region, layer by layer, keeping it connected."""
    pending_count = len(indices)
    previous_count = 0
    while 0 < pending_count != previous_count:
        for entry in range(pending_count):
            index = indices[entry]
            max_gain = float32(-np.inf)
            targets[entry] = source = get_label(grid, index)
            pixel, position = locate_cell(grid, level.cell, index)
            for offset in offsets:
                target = get_label(grid, index + offset)
                if target != 0 and not is_thin[target]:
                    gain = compute_swap_gain(
                        model, level.features, pixel, position, source, target, float32(0)
                    )
                    if gain > max_gain:
                        targets[entry] = target
                        max_gain = gain
        previous_count = pending_count
        pending_count = 0
        for entry in range(previous_count):
            move_cell(grid, sizes, indices[entry], targets[entry])
            indices[pending_count] = indices[entry]
            pending_count += is_thin[targets[entry]]
