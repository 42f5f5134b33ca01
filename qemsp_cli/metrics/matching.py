"""Exact bipartite matching of boundary pixels: maximum cardinality, then minimum total distance.

The match radius grows with the image, so candidate pairs are never listed: each step queries a bitset.

Any maximum matching gives the number of pairs and the Dulmage-Mendelsohn part with surplus predicted points.
Distances decide which points are matched only in that part. All its truth points are matched, so every
shortest augmenting path from the truth side succeeds, usually in a few steps.
"""

import heapq
from typing import NamedTuple

import numpy as np

from qemsp_cli.jit import allocating_kernel, inline
from qemsp_cli.metrics.bitset import PointSet, contains_point, query_disk, toggle_point

_NONE = -1
_COST_PER_PIXEL = 1 << 16  # integer costs keep path lengths exact
_INITIAL_RADIUS = 2
_RADIUS_GROWTH = 1.5
_FREE_POINTS_PER_ROOT = 4  # more than one, because many augmenting paths intersect


class Disks(NamedTuple):
    """Query disks of increasing radius, up to the match radius."""

    half_widths: np.ndarray  # (disks, rows), by distance from the center row
    row_counts: np.ndarray  # the number of valid half-widths of each disk
    squared_radii: np.ndarray


class Side(NamedTuple):
    """One side of the bipartite graph."""

    points: PointSet
    partner: np.ndarray  # each point's match on the other side, or _NONE if the point is free


class Layers(NamedTuple):
    """Point indices by breadth-first depth: layer i is `points[starts[i] : starts[i + 1]]`."""

    points: np.ndarray
    starts: np.ndarray


def count_matches(predicted: PointSet, truth: PointSet, radius: float) -> int:
    """Return the maximum number of disjoint pairs that are at most `radius` pixels apart."""
    side, _ = _find_maximum_matching(predicted, truth, _build_disks(radius).half_widths[-1])
    return int(np.count_nonzero(side.partner != _NONE))


def find_matched_points(predicted: PointSet, truth: PointSet, radius: float) -> np.ndarray:
    """Return whether each predicted point is in the minimum-cost maximum matching within `radius` pixels."""
    disks = _build_disks(radius)
    predicted_side, truth_side = _find_maximum_matching(predicted, truth, disks.half_widths[-1])
    surplus = _build_layers(predicted_side, truth_side, disks.half_widths[-1])[0].points
    sources = predicted_side.partner[surplus]
    sources = sources[sources != _NONE]
    # In hashed order, most points of a line get their nearest partner before any needs a long path.
    # Hashing within strips of 64 rows keeps the accesses in the CPU cache.
    sources = sources[np.argsort(truth.y[sources] >> 6 << 32 | sources * 0x9E3779B1 % 2**32)]
    is_matched = predicted_side.partner != _NONE
    is_matched[surplus] = False
    is_matched[_find_min_cost_matching(truth, sources, predicted, surplus, disks)[sources]] = True
    return is_matched


def _build_disks(max_radius: float) -> Disks:
    radii = np.minimum(_INITIAL_RADIUS * _RADIUS_GROWTH ** np.arange(64), max_radius)
    squared_radii = np.unique((radii**2).astype(int))
    squares = squared_radii[:, np.newaxis] - np.arange(int(max_radius) + 1) ** 2
    return Disks(np.sqrt(squares.clip(0)).astype(int), (squares >= 0).sum(axis=1), squared_radii)


def _find_maximum_matching(predicted: PointSet, truth: PointSet, disk: np.ndarray) -> list[Side]:
    """Return both sides of a maximum matching, by push-relabel with a global relabel before each round."""
    sides = [Side(points, np.full(len(points.x), _NONE)) for points in (predicted, truth)]
    smaller, larger = sorted(sides, key=lambda side: len(side.partner))
    # A greedy first round in raster order matches nearly all points.
    _push_free_points(larger, smaller, disk, _build_single_layer(larger), _build_single_layer(smaller))
    while True:
        layers, free = _build_layers(smaller, larger, disk)
        if not len(free.points):
            return sides
        _push_free_points(smaller, larger, disk, layers, free)


def _build_single_layer(side: Side) -> Layers:
    return Layers(np.arange(len(side.partner)), np.array([0, len(side.partner)]))


@allocating_kernel
def _build_layers(side: Side, opposite: Side, disk: np.ndarray) -> tuple[Layers, Layers]:
    """Return the points of `side`, and the free points of `opposite`, that alternating paths reach.

    The breadth-first search starts at the free points of `side`.
    """
    queue = np.empty(len(side.partner), np.int64)
    free = np.empty(len(opposite.partner), np.int64)
    neighbors = np.empty_like(free)
    unvisited = opposite.points.bits.copy()
    tail = free_count = 0
    for point in range(len(queue)):
        queue[tail] = point
        tail += side.partner[point] == _NONE
    starts, free_starts = [0], [0]
    target_free_count = _FREE_POINTS_PER_ROOT * tail
    while starts[-1] < tail and free_count < target_free_count:
        starts.append(tail)
        for point in queue[starts[-2] : tail]:
            y, x = side.points.y[point], side.points.x[point]
            for neighbor in neighbors[: query_disk(opposite.points, unvisited, y, x, disk, neighbors)]:
                toggle_point(opposite.points, unvisited, neighbor)
                if opposite.partner[neighbor] == _NONE:
                    free[free_count] = neighbor
                    free_count += 1
                else:
                    queue[tail] = opposite.partner[neighbor]
                    tail += 1
        free_starts.append(free_count)
    return Layers(queue[:tail], np.array(starts)), Layers(free[:free_count], np.array(free_starts))


@allocating_kernel
def _push_free_points(side: Side, opposite: Side, disk: np.ndarray, layers: Layers, free: Layers) -> None:
    """Match each `free` point within its layer, deepest first. A displaced point retries one layer up."""
    available = np.zeros_like(side.points.bits)
    hit = np.empty(1, np.int64)
    end = len(free.points)
    for depth in range(len(layers.starts) - 2, -1, -1):
        start = next_end = free.starts[depth]
        if start == end:
            continue
        layer = layers.points[layers.starts[depth] : layers.starts[depth + 1]]
        for point in layer:
            toggle_point(side.points, available, point)
        for free_point in free.points[start:end]:
            y, x = opposite.points.y[free_point], opposite.points.x[free_point]
            if query_disk(side.points, available, y, x, disk, hit):
                toggle_point(side.points, available, hit[0])
                displaced = side.partner[hit[0]]
                side.partner[hit[0]], opposite.partner[free_point] = free_point, hit[0]
                if displaced != _NONE:
                    opposite.partner[displaced] = _NONE
                    free.points[next_end] = displaced
                    next_end += 1
        for point in layer:
            if contains_point(side.points, available, point):
                toggle_point(side.points, available, point)
        end = next_end


@allocating_kernel
def _find_min_cost_matching(
    sources: PointSet, source_order: np.ndarray, targets: PointSet, candidates: np.ndarray, disks: Disks
) -> np.ndarray:
    """Return each source's target among `candidates`, by shortest augmenting paths in `source_order`.

    Dijkstra's algorithm runs on costs that potentials keep nonnegative. No target potential is positive, so a
    source's next larger disk is queued under a lower bound of its path lengths, encoded as `-1 - source`.
    """
    partner = np.full(len(sources.x), _NONE)
    potential, next_disk = np.zeros_like(sources.x), np.zeros_like(sources.x)
    target_partner = np.full(len(targets.x), _NONE)
    predecessor, last_root = target_partner.copy(), target_partner.copy()
    target_potential, distance = np.zeros_like(targets.x), np.zeros_like(targets.x)
    visited, neighbors = np.empty_like(targets.x), np.empty_like(targets.x)
    unvisited = np.zeros_like(targets.bits)
    for target in candidates:
        toggle_point(targets, unvisited, target)
    last_disk = len(disks.row_counts) - 1
    heap = [(0, 0)]
    for root in source_order:
        heap.clear()
        source = root
        path_end = _NONE
        free_distance = 2**62  # to the nearest free target so far
        path_length = visited_count = next_disk[root] = 0
        while source != _NONE:
            base = (0 if source == root else distance[partner[source]]) - potential[source]
            y, x = sources.y[source], sources.x[source]
            disk = next_disk[source]
            while disk < last_disk and _to_cost(disks.squared_radii[disk] + 1) <= potential[source]:
                disk += 1
            half_widths = disks.half_widths[disk, : disks.row_counts[disk]]
            for target in neighbors[: query_disk(targets, unvisited, y, x, half_widths, neighbors)]:
                squared_distance = (targets.y[target] - y) ** 2 + (targets.x[target] - x) ** 2
                length = base + _to_cost(squared_distance) - target_potential[target]
                if length < free_distance and (last_root[target] != root or length < distance[target]):
                    last_root[target] = root
                    distance[target] = length
                    predecessor[target] = source
                    free_distance = length if target_partner[target] == _NONE else free_distance
                    heapq.heappush(heap, (length, target))
            next_disk[source] = disk + 1
            lower_bound = base + _to_cost(disks.squared_radii[disk] + 1)
            if disk < last_disk and lower_bound < free_distance:
                heapq.heappush(heap, (lower_bound, -1 - source))

            path_length, path_end = heapq.heappop(heap)
            while path_end >= 0 and not contains_point(targets, unvisited, path_end):
                path_length, path_end = heapq.heappop(heap)
            source = -1 - path_end if path_end < 0 else target_partner[path_end]
            if path_end >= 0 and source != _NONE:
                toggle_point(targets, unvisited, path_end)
                next_disk[source] = 0
                visited[visited_count] = path_end
                visited_count += 1
        potential[root] += path_length
        for target in visited[:visited_count]:
            toggle_point(targets, unvisited, target)
            target_potential[target] -= path_length - distance[target]
            potential[target_partner[target]] += path_length - distance[target]
        while path_end != _NONE:
            source = target_partner[path_end] = predecessor[path_end]
            partner[source], path_end = path_end, partner[source]
    return partner


@inline
def _to_cost(squared_distance: int) -> int:
    return int(np.sqrt(squared_distance) * _COST_PER_PIXEL + 0.5)
