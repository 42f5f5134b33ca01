"""Enforcement of the minimum region size without changing the region count.

The merge and the swap nearly always satisfy it. The exceptions come from the image border, a mask, initial
labels, or a minimum size close to the mean size.
"""

import heapq

import numpy as np
from numpy import float32

from qemsp_cli.core.adjacency import collect_edges
from qemsp_cli.core.labeling import label_pixels
from qemsp_cli.core.regions import PIXEL
from qemsp_cli.errors import InputError
from qemsp_cli.jit import allocating_kernel
from qemsp_cli.methods.qem.costs import SwapModel, compute_swap_gain, fit_swap_model
from qemsp_cli.methods.qem.grid import find_cells, get_label, locate_cell, move_cell
from qemsp_cli.methods.qem.merge.borders import Borders
from qemsp_cli.methods.qem.neighborhood import Neighborhood, can_move
from qemsp_cli.methods.qem.partition import Partition

_MAX_STALLED_ROUNDS = 3  # of growth, in addition to the rounds that relay pixels along a path of regions
_MAX_STALLED_SPLITS = 12  # rounds of merging and splitting without progress


def enforce_min_size(partition: Partition) -> None:
    """Grow undersized regions in place. One that cannot grow is merged, and the largest region is split."""
    min_size = partition.plan.min_size
    if partition.labeling.sizes[1:].min() >= min_size:
        return
    min_deficit = np.inf
    stalled_rounds = 0
    while deficit := _grow_regions(partition):
        stalled_rounds = 0 if deficit < min_deficit else stalled_rounds + 1
        min_deficit = min(deficit, min_deficit)
        if stalled_rounds > _MAX_STALLED_SPLITS:
            raise InputError(
                f"found no room for {len(partition.labeling.sizes) - 1} connected superpixels with "
                f"min_size={min_size} in the valid pixels; decrease k or min_size (--min-size)"
            )
        _merge_and_split(partition)


def _find_undersized(partition: Partition, borders: Borders) -> np.ndarray:
    """Return flags of the regions below the minimum size. A region without neighbors is exempt."""
    has_neighbor = np.zeros(len(partition.labeling.sizes), bool)
    has_neighbor[borders.first] = has_neighbor[borders.second] = True
    return has_neighbor & (partition.labeling.sizes < partition.plan.min_size)


def _grow_regions(partition: Partition) -> int:
    """Grow the undersized regions until progress stalls, and return the remaining deficit in pixels."""
    grid, regions, sizes, weights = partition.labeling
    features = partition.pixel_level.features
    neighborhood = partition.pixel_stage.neighborhood
    min_deficit = np.inf
    stalled_rounds = 0
    while True:
        borders = partition.build_graph().borders
        is_undersized = _find_undersized(partition, borders)
        excess = sizes - partition.plan.min_size
        deficit = -int(excess[is_undersized].sum())
        distance = _compute_donor_distance(borders, excess)
        max_distance = distance[distance < len(distance)].max(initial=0)
        stalled_rounds = 0 if deficit < min_deficit else stalled_rounds + 1
        min_deficit = min(deficit, min_deficit)
        if not deficit or stalled_rounds > max_distance + _MAX_STALLED_ROUNDS:
            return deficit
        indices = find_cells(grid, is_undersized, sizes)
        indices = indices[grid.reshape(-1)[indices].argsort(kind="stable")]
        starts = np.concatenate([[0], sizes[is_undersized].cumsum()])
        model = fit_swap_model(regions, weights, partition.plan.swap)
        labels = np.flatnonzero(is_undersized)
        _move_pixels(grid, features, neighborhood, model, labels, indices, starts, distance, excess)
        sizes[:] = excess + partition.plan.min_size


def _compute_donor_distance(borders: Borders, excess: np.ndarray) -> np.ndarray:
    """Return every region's graph distance to the nearest one with excess pixels, or len(excess) if none."""
    distance = np.where(excess > 0, 0, len(excess))
    while True:
        previous = distance.copy()
        np.minimum.at(distance, borders.first, previous[borders.second] + 1)
        np.minimum.at(distance, borders.second, previous[borders.first] + 1)
        if np.array_equal(distance, previous):
            return distance


@allocating_kernel
def _move_pixels(
    grid: np.ndarray,
    features: np.ndarray,
    neighborhood: Neighborhood,
    model: SwapModel,
    labels: np.ndarray,
    indices: np.ndarray,
    starts: np.ndarray,
    distance: np.ndarray,
    excess: np.ndarray,
) -> None:
    """Give the regions `labels` their cheapest adjacent pixels, from donors or regions closer to a donor.

    `indices[starts[i] : starts[i + 1]]` are the cells of `labels[i]`.
    """
    for entry, target in enumerate(labels):
        pending = list(indices[starts[entry] : starts[entry + 1]])
        frontier = [(float32(0), 0) for _ in range(0)]  # an empty heap whose type Numba can infer
        while excess[target] < 0 and (pending or frontier):
            while pending:
                member = pending.pop()
                for offset in neighborhood.side_offsets:
                    index = member + offset
                    source = get_label(grid, index)
                    if source != target and source != 0:
                        pixel, position = locate_cell(grid, PIXEL, index)
                        gain = compute_swap_gain(model, features, pixel, position, source, target, float32(0))
                        heapq.heappush(frontier, (-gain, index))
            index = heapq.heappop(frontier)[1] if frontier else 0
            source = get_label(grid, index)
            can_donate = source != 0 and (excess[source] > 0 or 0 < distance[source] < distance[target])
            if source != target and can_donate and can_move(grid, neighborhood, index, target):
                move_cell(grid, excess, index, target)
                pending.append(index)


def _merge_and_split(partition: Partition) -> None:
    """Merge undersized regions into neighbors, and reuse every freed label for half of a large region.

    A region changes at most once per call, so that its borders and bounding box stay valid.
    """
    from scipy.ndimage import find_objects

    grid, _, sizes, _, borders = partition.build_graph()
    boxes = [None, *find_objects(grid)]
    is_changed = np.zeros(len(sizes), bool)
    by_size = list(1 + sizes[1:].argsort(kind="stable"))
    pairs = np.stack([borders.first, borders.second], axis=1)
    pairs = pairs[_find_undersized(partition, borders)[pairs].any(axis=1)]
    for pair in pairs[sizes[pairs].sum(axis=1).argsort(kind="stable")]:
        if is_changed[pair].any():
            continue
        is_changed[pair] = True
        child, root = sorted(pair, key=sizes.__getitem__)
        while by_size and is_changed[by_size[-1]]:
            by_size.pop()
        if not by_size or sizes[largest := by_size.pop()] < 2:
            break
        is_changed[largest] = True
        window = grid[boxes[child]]
        window[window == child] = root
        window = grid[boxes[largest]]
        window[_bisect_region(window == largest)] = child
    partition.update_statistics()


def _bisect_region(mask: np.ndarray) -> np.ndarray:
    """Return the spanning subtree nearest to half of `mask`. It and its complement are both connected."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import breadth_first_order

    nodes, count = label_pixels(mask.shape, mask)
    first, second, length = collect_edges(nodes)
    graph = csr_array((length, (first.astype(np.int32), second.astype(np.int32))), (count + 1, count + 1))
    order, parent = breadth_first_order(graph, 1, directed=False)
    subtree_sizes = np.ones(count + 1, np.int64)
    for node in order[:0:-1]:
        subtree_sizes[parent[node]] += subtree_sizes[node]
    is_selected = np.zeros(count + 1, bool)
    is_selected[order[1:][np.abs(2 * subtree_sizes[order[1:]] - count).argmin()]] = True
    for node in order[1:]:
        is_selected[node] |= is_selected[parent[node]]
    return is_selected[nodes]
