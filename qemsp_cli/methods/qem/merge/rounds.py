"""Merging in rounds, which approximates the greedy order of Algorithm 2 on flat arrays, without a heap."""

from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable
from numpy import float32, uint32, uint64

from qemsp_cli.core.adjacency import create_edge_cache
from qemsp_cli.core.regions import Regions, get_offset, merge_statistics, truncate_regions
from qemsp_cli.core.simd import load_lanes, store_vector
from qemsp_cli.core.union_find import find_shallow_root, make_sets, union_sets
from qemsp_cli.jit import inline, kernel
from qemsp_cli.methods.qem.costs import combine_merge_terms, compute_merge_cost, compute_merge_terms
from qemsp_cli.methods.qem.grid import Labeling, get_label
from qemsp_cli.methods.qem.merge.borders import Borders, add_border, truncate_borders
from qemsp_cli.methods.qem.parameters.groups import MergeParameters

BUCKET_COUNT = 4096
_BUCKETS_PER_OCTAVE = 16  # per doubling of the cost
_EXCLUDED_BUCKET = BUCKET_COUNT - 1


class RegionGraph(NamedTuple):
    """The fields of a `Labeling` and its borders. Merging modifies them in place."""

    grid: np.ndarray
    regions: Regions
    sizes: np.ndarray
    weights: np.ndarray
    borders: Borders


class MergeHistory(NamedTuple):
    """The merges that `merge_in_rounds` performed."""

    parent: np.ndarray  # the union-find forest
    pairs: np.ndarray  # (merges, 2), in merge order: the root and the child
    log_costs: np.ndarray  # (merges,), base 2
    border_count: int  # the length of the prefix of the graph's borders that contains all remaining ones


class _Buffers(NamedTuple):
    buckets: np.ndarray  # by border
    order: np.ndarray  # border indices, sorted by bucket
    histogram: np.ndarray  # by bucket
    edge_cache: np.ndarray
    distances: np.ndarray  # by border, like `areas`: the terms of the cost
    areas: np.ndarray


@register_jitable
def merge_in_rounds(
    graph: RegionGraph, k: int, min_size: int, params: MergeParameters, fraction: float
) -> MergeHistory:
    """Merge until `k` regions remain or none are adjacent, and return the history.

    A round tries the cheapest borders in order, `fraction` of them per remaining region. Once only `k`
    regions have `min_size` cells, no two of those merge while a smaller region has a neighbor.
    """
    count = len(graph.sizes) - 1
    history = MergeHistory(make_sets(count), np.empty((count, 2), uint32), np.empty(count, float32), 0)
    buckets = np.empty(len(graph.borders.first) + 1, uint32)
    buffers = _Buffers(
        buckets,
        np.empty_like(buckets),
        np.empty(BUCKET_COUNT, uint32),
        create_edge_cache(count),
        np.empty(len(buckets), float32),
        np.empty(len(buckets), float32),
    )
    merge_count, border_count = _run_rounds(
        graph, graph.borders.strength, k, min_size, params, fraction, history, buffers
    )
    parent, pairs, log_costs, _ = history
    return MergeHistory(parent, pairs[:merge_count], log_costs[:merge_count], border_count)


@register_jitable
def merge_regions(
    graph: RegionGraph, k: int, min_size: int, params: MergeParameters, fraction: float
) -> Labeling:
    """Merge `graph` in place to `k` regions, and return their labeling."""
    parent = merge_in_rounds(graph, k, min_size, params, fraction).parent
    return compact_labeling(graph, parent)


@register_jitable
def compact_labeling(labeling: Labeling | RegionGraph, parent: np.ndarray) -> Labeling:
    """Renumber the roots of `parent` as 1..n in both arguments, and return the labeling of the roots."""
    count = _compact_regions(labeling.grid, labeling.regions, labeling.sizes, parent)
    regions = truncate_regions(labeling.regions, count)
    return Labeling(labeling.grid, regions, labeling.sizes[: count + 1], labeling.weights)


@register_jitable
def compact_graph(graph: RegionGraph, parent: np.ndarray, border_count: int) -> RegionGraph:
    """Apply `compact_labeling`, and return the graph of the roots from the first `border_count` borders."""
    grid, regions, sizes, weights = compact_labeling(graph, parent)
    borders = graph.borders
    count = _relabel_borders(borders, borders.strength, border_count, parent)
    return RegionGraph(grid, regions, sizes, weights, truncate_borders(borders, borders.strength, count))


@kernel
def _relabel_borders(borders: Borders, strengths: np.ndarray | None, count: int, labels: np.ndarray) -> int:
    """Map `count` borders through `labels` in place, drop loops and label 0, and return the new count."""
    end = 0
    for border in range(count):
        a, b = labels[borders.first[border]], labels[borders.second[border]]
        borders.first[end], borders.second[end] = a, b
        borders.length[end] = borders.length[border]
        if strengths is not None:
            strengths[end] = strengths[border]
        end += (a != b) & (min(a, b) != 0)
    return end


@kernel
def _compact_regions(grid: np.ndarray, regions: Regions, sizes: np.ndarray, parent: np.ndarray) -> int:
    """Move the roots to the front, relabel `grid`, and return their count. Parents precede children."""
    count = 0
    for region in range(1, len(parent)):  # copying every region avoids a branch
        parent_region = uint32(parent[region])
        is_root = parent[region] == region
        regions.area[count + 1] = regions.area[region]
        sizes[count + 1] = sizes[region]
        for group in range(len(regions.groups)):
            source, target = get_offset(regions, region, group), get_offset(regions, count + 1, group)
            store_vector(regions.mean, target, load_lanes(regions.mean, source))
            store_vector(regions.variance, target, load_lanes(regions.variance, source))
        count += is_root
        parent[region] = count if is_root else parent[parent_region]
    for index in range(grid.size):
        grid.flat[uint64(index)] = parent[get_label(grid, index)]
    return count


@kernel
def _run_rounds(
    graph: RegionGraph,
    strengths: np.ndarray | None,
    k: int,
    min_size: int,
    params: MergeParameters,
    fraction: float,
    history: MergeHistory,
    buffers: _Buffers,
) -> tuple[int, int]:
    """Run the rounds of `merge_in_rounds`, and return the counts of merges and of remaining borders."""
    _, regions, sizes, weights, borders = graph
    parent, pairs, log_costs, _ = history
    region_count = len(sizes) - 1
    border_count = len(borders.first)
    merge_count = large_count = 0
    for size in sizes[1:]:
        large_count += size >= min_size
    while region_count - merge_count > k and border_count:
        _assign_buckets(graph, strengths, params, border_count, buffers)
        for border in range(border_count if large_count <= k and min_size else 0):
            if min(sizes[borders.first[border]], sizes[borders.second[border]]) >= min_size:
                buffers.buckets[border] = _EXCLUDED_BUCKET
        target_count = fraction * (region_count - merge_count)
        sorted_count, threshold = _sort_cheapest(border_count, target_count, buffers)
        if not sorted_count:  # the remaining small regions have no neighbors
            min_size = 0
        for border in buffers.order[:sorted_count]:
            a, b = (
                find_shallow_root(parent, borders.first[border]),
                find_shallow_root(parent, borders.second[border]),
            )
            if a == b:
                continue
            edge = _get_mean_strength(borders, strengths, border)
            cost = compute_merge_cost(regions, weights, params, a, b, borders.length[border], edge)
            large_delta = 0
            if min_size:
                is_large = sizes[a] + sizes[b] >= min_size
                large_delta = is_large - (sizes[a] >= min_size) - (sizes[b] >= min_size)
            # One bucket of tolerance lets a region absorb thousands of equally cheap neighbors in one round.
            if (quantize_cost(cost) <= threshold + 1) & ((large_delta >= 0) | (large_count > k)):
                root = union_sets(parent, a, b)
                child = max(a, b)
                merge_statistics(regions, root, child)
                sizes[root] += sizes[child]
                pairs[merge_count, 0], pairs[merge_count, 1] = root, child
                log_costs[merge_count] = cost
                large_count += large_delta
                merge_count += 1
                if region_count - merge_count == k:
                    return merge_count, border_count
        border_count = _contract_borders(borders, strengths, border_count, parent, buffers.edge_cache)
    return merge_count, border_count


@inline
def _assign_buckets(
    graph: RegionGraph, strengths: np.ndarray | None, params: MergeParameters, count: int, buffers: _Buffers
) -> None:
    """Quantize the costs of `count` borders. The logarithms have a separate loop, which vectorizes."""
    _, regions, _, weights, borders = graph
    buckets, _, _, _, distances, areas = buffers
    for border in range(count):
        a, b = borders.first[border], borders.second[border]
        edge = _get_mean_strength(borders, strengths, border)
        distances[border], areas[border] = compute_merge_terms(regions, weights, params, a, b, edge)
    for border in range(count):
        cost = combine_merge_terms(params, distances[border], areas[border], borders.length[border])
        buckets[border] = quantize_cost(cost)


@inline
def _get_mean_strength(borders: Borders, strengths: np.ndarray | None, border: int) -> float32:
    return float32(-0.0) if strengths is None else strengths[border] / borders.length[border]


@inline
def quantize_cost(log_cost: float32) -> uint32:
    """Return the bucket of a base-2 logarithmic cost."""
    bucket = np.int32(log_cost * float32(_BUCKETS_PER_OCTAVE) + float32(BUCKET_COUNT // 2))
    return uint32(min(max(bucket, np.int32(0)), np.int32(_EXCLUDED_BUCKET - 1)))


@inline
def _sort_cheapest(count: int, target_count: float, buffers: _Buffers) -> tuple[int, int]:
    """Counting-sort about `target_count` borders into `order`, and return their count and highest bucket."""
    buckets, order, histogram = buffers[:3]
    lowest, highest = uint32(_EXCLUDED_BUCKET), uint32(0)
    for border in range(count):
        lowest = min(lowest, buckets[border])
        highest = max(highest, buckets[border])
    histogram[lowest : highest + 1] = 0
    # A separate loop, since a store whose address depends on a cost would stall the next evaluation.
    for border in range(count):
        histogram[buckets[border]] += 1
    sorted_count = 0
    threshold = np.int64(lowest) - 1
    while sorted_count < min(target_count, count) and threshold + 1 < _EXCLUDED_BUCKET:
        threshold += 1
        bucket_size = histogram[threshold]
        histogram[threshold] = sorted_count
        sorted_count += bucket_size
    for border in range(count):
        bucket = buckets[border]
        index = histogram[bucket]
        # Borders above the threshold go to the unused last element, which avoids a branch.
        order[index if bucket <= threshold else uint32(count)] = border
        histogram[bucket] = index + 1
    return sorted_count, int(threshold)


@inline
def _contract_borders(
    borders: Borders, strengths: np.ndarray | None, count: int, parent: np.ndarray, edge_cache: np.ndarray
) -> int:
    """Rewrite `count` borders in place as borders between roots, and return the new count."""
    end = 0
    edge_cache[:] = 0
    for border in range(count):
        a, b = (
            find_shallow_root(parent, borders.first[border]),
            find_shallow_root(parent, borders.second[border]),
        )
        strength = float32(0) if strengths is None else strengths[border]
        end = add_border(borders, strengths, end, edge_cache, a, b, borders.length[border], strength)
    return end
