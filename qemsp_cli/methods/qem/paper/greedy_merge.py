"""Algorithm 2: always merge the cheapest pair of adjacent regions in the image.

The queue contains regions, keyed by their cheapest edge. A key that goes stale when a neighbor merges is
refreshed at the front of the queue. The order is still exact, since the merged region is refreshed
immediately and is incident to every edge whose cost changed.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy import float32, uint32, uint64

from qemsp_cli.core.labeling import remap_labels
from qemsp_cli.core.regions import Regions, compute_quadratic_error, merge_statistics
from qemsp_cli.core.simd import prefetch_element
from qemsp_cli.core.union_find import (
    enumerate_sets,
    find_root,
    find_shallow_root,
    list_roots,
    make_sets,
    union_sets,
)
from qemsp_cli.jit import inline, kernel
from qemsp_cli.methods.qem.paper.priority_queue import MAX_KEY, make_key, pop_heap, push_heap, select_batch

_PREFETCH_DISTANCE = 3  # batch entries between consecutive prefetch stages
_NODE = np.dtype([("key", uint64), ("start", uint64), ("degree", uint32), ("nearest", uint32)], align=True)
_CAPACITY_FACTOR = 3  # relative to the total length of the initial lists


class _ListGraph(NamedTuple):
    """The region graph, with all lists in one append-only array."""

    parent: np.ndarray  # the union-find forest
    nodes: np.ndarray  # by region: its slice of `neighbors`, its nearest neighbor and its queue key
    neighbors: np.ndarray  # labels at the time of listing; a merge appends the union's list
    length: np.ndarray  # (1,): the used length of `neighbors`
    visited: np.ndarray  # by region: marks that remove duplicates from a merged list


def merge_greedily(
    regions: Regions, labels: np.ndarray, counts: Sequence[int], weights: np.ndarray
) -> Iterator[tuple[np.ndarray, int]]:
    """Merge single pixels, and yield (H, W) labels and their count for every k in the descending `counts`.

    The count exceeds k if no adjacent regions remain.
    """
    count = len(regions.area) - 1
    graph = _build_pixel_lists(labels, count)
    _refresh_keys(graph, regions, weights)
    for k in counts:
        while count > k and len(batch := select_batch(graph.nodes["key"])):
            half_count = (len(graph.parent) - 1) // 2
            limit = count - max(k, half_count)
            merge_count, is_full = _merge_batch(graph, regions, weights, batch, np.empty_like(batch), limit)
            count -= merge_count
            if is_full or count == half_count:  # compaction also improves memory locality
                new_labels = enumerate_sets(graph.parent)[0]
                roots = list_roots(graph.parent)
                labels = remap_labels(labels, new_labels)
                regions = regions.select_rows(roots)
                graph = _compact_lists(graph, new_labels, roots)
                _refresh_keys(graph, regions, weights)
        yield remap_labels(labels.copy(), enumerate_sets(graph.parent)[0]), count


@kernel
def _merge_batch(
    graph: _ListGraph, regions: Regions, weights: np.ndarray, batch: np.ndarray, heap: np.ndarray, limit: int
) -> tuple[int, bool]:
    """Perform up to `limit` merges from `batch`, and return their count and whether `graph` is full."""
    nodes = graph.nodes
    index = heap_size = merge_count = 0
    while merge_count < limit and index < len(batch):
        if heap_size and heap[0] < batch[index]:
            key = heap[0]
            heap_size = pop_heap(heap, heap_size)
        else:
            key = batch[index]
            index += 1
            if index + 4 * _PREFETCH_DISTANCE < len(batch):
                _prefetch_regions(graph, regions, batch, index)
        region = uint32(key)
        if key != nodes[region].key:
            continue
        nearest = find_root(graph.parent, nodes[region].nearest)
        if key == make_key(_compute_cost(regions, weights, region, nearest), region):
            if not _has_capacity(graph, region, nearest):
                return merge_count, True
            child = max(region, nearest)
            region = union_sets(graph.parent, region, nearest)
            merge_statistics(regions, region, child)
            _merge_lists(graph, region, child)
            nodes[child].key = MAX_KEY
            merge_count += 1
        _refresh_key(graph, regions, weights, region)
        if nodes[region].key < batch[-1]:
            heap_size = push_heap(heap, heap_size, nodes[region].key)
    return merge_count, False


@kernel
def _refresh_keys(graph: _ListGraph, regions: Regions, weights: np.ndarray) -> None:
    for region in range(len(graph.nodes)):
        _refresh_key(graph, regions, weights, uint32(region))


@inline
def _refresh_key(graph: _ListGraph, regions: Regions, weights: np.ndarray, region: int) -> None:
    """Set the nearest neighbor and the key of `region` from its cheapest edge."""
    node = graph.nodes[region]
    min_key = MAX_KEY
    for index in _get_list_range(graph, region):
        neighbor = find_shallow_root(graph.parent, graph.neighbors[index])
        min_key = min(min_key, make_key(_compute_cost(regions, weights, region, neighbor), neighbor))
    node.nearest = region if min_key == MAX_KEY else uint32(min_key)
    node.key = MAX_KEY if min_key == MAX_KEY else min_key - uint64(node.nearest) + uint64(region)


@inline
def _compute_cost(regions: Regions, weights: np.ndarray, a: int, b: int) -> float32:
    return compute_quadratic_error(regions, weights, min(a, b), max(a, b))  # bitwise symmetric in a and b


@inline
def _prefetch_regions(graph: _ListGraph, regions: Regions, batch: np.ndarray, index: int) -> None:
    """Prefetch for upcoming entries, which are scattered in memory. A stage reads what the last fetched."""
    nodes = graph.nodes
    prefetch_element(nodes, uint32(batch[index + 4 * _PREFETCH_DISTANCE]))
    prefetch_element(nodes, nodes[uint32(batch[index + 3 * _PREFETCH_DISTANCE])].nearest)
    region = uint32(batch[index + 2 * _PREFETCH_DISTANCE])
    for endpoint in (region, nodes[region].nearest):
        prefetch_element(graph.neighbors, nodes[endpoint].start)
        prefetch_element(regions.variance, (endpoint,))
    region = uint32(batch[index + _PREFETCH_DISTANCE])
    if nodes[region].key == batch[index + _PREFETCH_DISTANCE]:
        for endpoint in (region, nodes[region].nearest):
            for list_index in _get_list_range(graph, endpoint):
                neighbor = graph.neighbors[list_index]
                prefetch_element(graph.parent, neighbor)
                prefetch_element(graph.visited, neighbor)
                prefetch_element(regions.area, neighbor)
                prefetch_element(regions.mean, (neighbor,))


def _build_pixel_lists(labels: np.ndarray, count: int) -> _ListGraph:
    """Return the 4-neighbor lists of (H, W) `labels` that number the valid pixels as 1..count."""
    graph = _allocate_lists(count, 4 * count)
    _list_pixels(graph, np.pad(labels, 1))
    return graph


def _compact_lists(graph: _ListGraph, new_labels: np.ndarray, roots: np.ndarray) -> _ListGraph:
    """Return the lists of the remaining regions `roots`, renumbered by `new_labels`."""
    compacted = _allocate_lists(len(roots) - 1, int(graph.nodes["degree"].sum()))
    _copy_lists(graph, new_labels, roots, compacted)
    return compacted


def _allocate_lists(count: int, total_degree: int) -> _ListGraph:
    nodes = np.zeros(count + 1, _NODE)
    neighbors = np.empty(_CAPACITY_FACTOR * total_degree, uint32)
    visited = np.zeros(count + 1, uint32)
    return _ListGraph(make_sets(count), nodes, neighbors, np.zeros(1, uint64), visited)


@kernel
def _list_pixels(graph: _ListGraph, padded: np.ndarray) -> None:
    for y in range(1, len(padded) - 1):
        for x in range(1, padded.shape[1] - 1):
            if padded[y, x] != 0:
                end = graph.length[0]
                for neighbor in (padded[y - 1, x], padded[y, x - 1], padded[y, x + 1], padded[y + 1, x]):
                    graph.neighbors[end] = neighbor
                    end += uint64(neighbor != 0)
                _commit_list(graph, uint32(padded[y, x]), end)


@kernel
def _copy_lists(source: _ListGraph, labels: np.ndarray, roots: np.ndarray, target: _ListGraph) -> None:
    for region in range(len(roots)):
        end = target.length[0]
        for index in _get_list_range(source, uint32(roots[region])):
            target.neighbors[end] = labels[source.neighbors[index]]
            end += uint64(1)
        _commit_list(target, uint32(region), end)


@inline
def _commit_list(graph: _ListGraph, region: int, end: uint64) -> None:
    """Make the entries appended up to `end` the list of `region`."""
    node = graph.nodes[region]
    node.start = graph.length[0]
    node.degree = end - node.start
    graph.length[0] = end


@inline
def _get_list_range(graph: _ListGraph, region: int) -> range:
    """Return the indices of the list of `region` in `graph.neighbors`."""
    node = graph.nodes[region]
    return range(node.start, node.start + node.degree)


@inline
def _has_capacity(graph: _ListGraph, a: int, b: int) -> bool:
    """Return whether the merged list of regions `a` and `b` fits in `graph.neighbors`."""
    return graph.length[0] + graph.nodes[a].degree + graph.nodes[b].degree <= len(graph.neighbors)


@inline
def _merge_lists(graph: _ListGraph, root: int, child: int) -> None:
    """Give `root` the deduplicated neighbors of itself and `child`, after their union in `graph.parent`."""
    end = graph.length[0]
    graph.visited[root] = child  # a unique mark for this merge, since a region is a child only once
    for region in (root, child):
        for index in _get_list_range(graph, region):
            graph.neighbors[end] = neighbor = find_shallow_root(graph.parent, graph.neighbors[index])
            end += uint64(graph.visited[neighbor] != child)
            graph.visited[neighbor] = child
    graph.nodes[child].degree = 0
    _commit_list(graph, root, end)
