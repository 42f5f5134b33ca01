"""Sums of Gaussians of shortest-path distances in a graph, without an all-pairs distance matrix."""

from typing import NamedTuple

import numpy as np
from numpy import float32

from qemsp_cli.core.simd import LANES, load_lanes, make_zero_lanes, reduce_sum
from qemsp_cli.core.union_find import enumerate_sets, find_root, make_sets, union_sets
from qemsp_cli.jit import inline, kernel

_MAX_DISTANCE = 5  # sigmas, where a Gaussian is 4e-6
_BATCH_SIZE = 64  # sources whose paths are searched together, in SIMD lanes
_MAX_SOURCES = 2048  # beyond this count, a systematic sample represents all nodes
_UNVISITED, _QUEUED, _VISITED = range(3)

type _CsrGraph = tuple[np.ndarray, np.ndarray, np.ndarray]  # row offsets, neighbors, edge lengths


class WeightedEdges(NamedTuple):
    """Undirected edges between nodes numbered from 0, with float32 lengths."""

    first: np.ndarray
    second: np.ndarray
    length: np.ndarray


def sum_geodesic_gaussians(edges: WeightedEdges, weights: np.ndarray) -> np.ndarray:
    """Return every node's sum over all nodes of weight * exp(-distance² / 2), for (m, nodes) `weights`."""
    parents = make_sets(weights.shape[1])
    _contract_zero_length_edges(edges, parents)
    set_ids, count = enumerate_sets(parents)
    groups = set_ids[1:].astype(np.int64) - 1
    graph = _build_csr_graph(WeightedEdges(groups[edges.first], groups[edges.second], edges.length), count)
    group_weights = np.array([np.bincount(groups, row, count) for row in weights], float32)
    sampled_weights = np.array([subsample_weights(row, _MAX_SOURCES) for row in group_weights], float32)
    sums = (group_weights - sampled_weights).astype(float)  # a node's weight counts for itself exactly
    distances = np.full((count, _BATCH_SIZE), _MAX_DISTANCE, float32)
    states = np.zeros(count, np.uint8)
    queue, visited = np.empty((2, count), np.uint32)
    sources = np.flatnonzero(sampled_weights.any(axis=0))
    for start in range(0, len(sources), _BATCH_SIZE):
        batch = sources[start : start + _BATCH_SIZE]
        batch_weights = np.zeros((len(weights), _BATCH_SIZE), float32)
        batch_weights[:, : len(batch)] = sampled_weights[:, batch]
        visited_count = _find_shortest_paths(graph, batch, distances, states, queue, visited)
        _add_gaussians(visited[:visited_count], distances, batch_weights, sums, states)
    return sums[:, groups]


def subsample_weights(weights: np.ndarray, max_count: int) -> np.ndarray:
    """Return weights with the same sum and at most `max_count` nonzero entries, by systematic sampling."""
    if np.count_nonzero(weights) <= max_count:
        return weights
    step = weights.sum(dtype=float) / max_count
    return np.diff(np.floor(np.cumsum(weights, dtype=float) / step + 0.5), prepend=0) * step


def _build_csr_graph(edges: WeightedEdges, count: int) -> _CsrGraph:
    """Return both directions of the shortest edge between every two of `count` nodes."""
    is_relevant = (edges.first != edges.second) & (edges.length < _MAX_DISTANCE)
    first, second, length = (column[is_relevant] for column in edges)
    keys, inverse = np.unique(np.append(first * count + second, second * count + first), return_inverse=True)
    min_lengths = np.full(len(keys), np.inf, float32)
    np.minimum.at(min_lengths, inverse, np.tile(length, 2))
    return keys.searchsorted(np.arange(count + 1) * count), (keys % count).astype(np.uint32), min_lengths


@kernel
def _contract_zero_length_edges(edges: WeightedEdges, parents: np.ndarray) -> None:
    for edge in range(len(edges.length)):
        if edges.length[edge] == 0:
            first_root = find_root(parents, edges.first[edge] + 1)
            union_sets(parents, first_root, find_root(parents, edges.second[edge] + 1))


@kernel
def _find_shortest_paths(
    graph: _CsrGraph,
    sources: np.ndarray,
    distances: np.ndarray,
    states: np.ndarray,
    queue: np.ndarray,
    visited: np.ndarray,
) -> int:
    """Fill `distances` and `visited` by Bellman-Ford, which vectorizes, and return the visited count."""
    offsets, neighbors, lengths = graph
    for lane, source in enumerate(sources):
        queue[lane] = visited[lane] = source
        distances[source, lane] = 0
        states[source] = _QUEUED
    head = 0
    tail = visited_count = len(sources)
    while head < tail:
        node = queue[head % len(queue)]
        head += 1
        states[node] = _VISITED
        for edge in range(offsets[node], offsets[node + 1]):
            target = neighbors[edge]
            if _relax_edge(distances[node], distances[target], lengths[edge]) and states[target] != _QUEUED:
                if states[target] == _UNVISITED:
                    visited[visited_count] = target
                    visited_count += 1
                states[target] = _QUEUED
                queue[tail % len(queue)] = target
                tail += 1
    return visited_count


@kernel
def _add_gaussians(
    visited: np.ndarray, distances: np.ndarray, weights: np.ndarray, sums: np.ndarray, states: np.ndarray
) -> None:
    """Add the weighted Gaussians of `distances` to `sums`, and reset the nodes for the next batch."""
    for node in visited:
        row = distances[node]
        for lane in range(len(row)):
            row[lane] = approximate_gaussian(row[lane] * row[lane])
        for index in range(len(weights)):
            weighted = make_zero_lanes()
            for lane in range(0, _BATCH_SIZE, LANES):
                weighted += load_lanes(row, lane) * load_lanes(weights, (index, lane))
            sums[index, node] += reduce_sum(weighted)
        row[:] = _MAX_DISTANCE
        states[node] = _UNVISITED


@inline
def _relax_edge(origin: np.ndarray, target: np.ndarray, length: float32) -> bool:
    is_shorter = False
    for lane in range(_BATCH_SIZE):
        is_shorter |= origin[lane] + length < target[lane]
    if is_shorter:
        for lane in range(len(target)):
            # `min` would compile to a masked store, which is slow on AMD's Zen 3.
            target[lane] = np.fmin(target[lane], origin[lane] + length)
    return is_shorter


@inline
def approximate_gaussian(square: float32) -> float32:
    """Return exp(-square / 2) to within 1e-5 for `square` up to 64, in a form that vectorizes."""
    x = square * float32(-1 / 64)
    power = float32(1) + x * (float32(1) + x * (float32(1 / 2) + x * float32(1 / 6)))
    for _ in range(5):
        power *= power
    return power
