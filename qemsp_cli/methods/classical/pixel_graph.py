"""The 4-connected graph of the unmasked pixels, on which the classical methods merge regions.

The graph is implicit, to save memory. Edge 2p connects pixel p to its right neighbor and edge 2p + 1 to its
lower neighbor, so edge attributes are (H, W, 2) arrays. In the union-find sets, pixel p is element p + 1.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy import uint32, uint64

from qemsp_cli.core.image import Image, check_not_volume
from qemsp_cli.core.simd import prefetch_element
from qemsp_cli.core.threads import choose_thread_count, run_in_parallel
from qemsp_cli.core.tone_curve import MIN_INTENSITY
from qemsp_cli.core.union_find import enumerate_sets, find_root, make_sets, union_sets
from qemsp_cli.errors import InputError
from qemsp_cli.jit import inline, kernel

LEVEL_STEPS = 51  # per intensity level: the maximum that fits uint16, whose weights sort in linear time
NO_EDGE = 0xFFFF  # the weight of an edge that leaves the image or the mask
_PREFETCH_DISTANCE = 16  # in edges
_RIGHT, _DOWN = 0, 1
_STRIP_PIXELS = 1 << 18


class SortedEdges(NamedTuple):
    """Edge indices by increasing weight, with ties in raster order."""

    edges: np.ndarray  # uint32
    starts: np.ndarray  # the edges of weight w are edges[starts[w] : starts[w + 1]]
    width: int  # of the image


class PixelGraph:
    """The pixel graph of a 2-D image. `method` names the caller in error messages."""

    def __init__(self, image: Image, method: str, threads: int | None = 1) -> None:
        check_not_volume(image, method)
        self.shape = image.shape
        self.mask = image.mask
        self.size = image.shape[0] * image.shape[1]
        if self.size >= 2**31 - 1:
            raise InputError(f"{method} supports at most 2³¹ - 2 pixels, not {self.size:,}; use method qem")
        self.threads = choose_thread_count(self.size, threads)

    def process_strips(self, function: Callable[[slice], object], strip_pixels: int = _STRIP_PIXELS) -> None:
        """Call `function` on strips of rows in parallel. The strips do not depend on the thread count."""
        height, width = self.shape
        row_count = max(strip_pixels // width, 16)
        strips = [slice(top, min(top + row_count, height)) for top in range(0, height, row_count)]
        threads = min(self.threads, len(strips))
        run_in_parallel(lambda chunk: list(map(function, strips[chunk])), len(strips), threads)

    def quantize_planes(self, values: np.ndarray) -> np.ndarray:
        """Return (H, W, C) intensity `values` as (C, H, W) uint16 steps above the minimum level."""
        planes = np.empty((values.shape[2], *self.shape), np.uint16)

        def quantize_strip(rows: slice) -> None:
            for channel, plane in enumerate(planes):
                plane[rows] = np.rint((values[rows, :, channel] - np.float32(MIN_INTENSITY)) * LEVEL_STEPS)

        self.process_strips(quantize_strip)
        return planes

    def compute_distances(self, planes: np.ndarray) -> np.ndarray:
        """Return edge weights: the RMS difference between the endpoints in (C, H, W) uint16 `planes`."""
        weights = np.empty((*self.shape, 2), np.uint16)
        shape = (2, self.shape[1])  # of each strip's scratch array
        self.process_strips(lambda rows: _measure_edges(planes, rows.start, weights[rows], np.empty(shape)))
        return self._mask_edges(weights)

    def sum_endpoints(self, heights: np.ndarray) -> np.ndarray:
        """Return edge weights: the sum of the endpoints in (H, W) uint16 `heights`."""
        weights = np.empty((*self.shape, 2), np.uint16)
        np.add(heights[:, :-1], heights[:, 1:], out=weights[:, :-1, _RIGHT])
        np.add(heights[:-1], heights[1:], out=weights[:-1, :, _DOWN])
        return self._mask_edges(weights)

    def _mask_edges(self, weights: np.ndarray) -> np.ndarray:
        weights[:, -1, _RIGHT] = weights[-1, :, _DOWN] = NO_EDGE
        if self.mask is not None:
            weights[:, :-1, _RIGHT][~(self.mask[:, :-1] & self.mask[:, 1:])] = NO_EDGE
            weights[:-1, :, _DOWN][~(self.mask[:-1] & self.mask[1:])] = NO_EDGE
        return weights

    def sort_edges(self, weights: np.ndarray) -> SortedEdges:
        """Return the edges sorted by `weights`, without those of weight NO_EDGE."""
        edges = np.empty(weights.size, uint32)
        starts = np.zeros(NO_EDGE + 2, np.int64)
        max_weight = _sort_by_weight(weights.reshape(-1), edges, starts)
        return SortedEdges(edges[: starts[max_weight + 1]], starts[: max_weight + 2], self.shape[1])

    def label_regions(
        self, is_kept: np.ndarray, weights: np.ndarray | None = None, min_size: int = 1
    ) -> np.ndarray:
        """Return (H, W) component labels of the kept edges. Those below `min_size` merge by lowest weight."""
        parent = make_sets(self.size)
        if self.mask is not None:
            parent[1:] *= self.mask.reshape(-1)
        _merge_kept_edges(is_kept.reshape(-1), self.shape[1], parent)
        if weights is not None and min_size > 1:
            sizes = np.zeros(len(parent), np.int32)
            _measure_sets(parent, sizes)
            min_size = min(min_size, self.size)
            weights = weights.copy()
            _drop_unmergeable_edges(parent, sizes, min_size, self.shape[1], weights.reshape(-1))
            _merge_small_regions(self.sort_edges(weights), min_size, parent, sizes)
            del sizes, weights
        return enumerate_sets(parent)[0][1:].reshape(self.shape)


@inline
def _get_endpoints(edge: int, width: int) -> tuple[uint32, uint32]:
    """Return the two union-find elements that `edge` connects in an image of `width` columns."""
    first = uint32((uint64(edge) >> uint64(1)) + uint64(1))
    return first, uint32(first + (width if edge & 1 else 1))


@inline
def find_roots(order: SortedEdges, index: int, parent: np.ndarray, stats: np.ndarray) -> tuple[int, int]:
    """Return the roots of sorted edge `index`. Access is random, so also prefetch a later edge's entries."""
    later_edge = order.edges[min(index + _PREFETCH_DISTANCE, len(order.edges) - 1)]
    for element in _get_endpoints(later_edge, order.width):
        prefetch_element(parent, element)
        prefetch_element(stats, element)
    first, second = _get_endpoints(order.edges[index], order.width)
    return find_root(parent, first), find_root(parent, second)


@kernel
def _measure_edges(planes: np.ndarray, top: int, weights: np.ndarray, scratch: np.ndarray) -> None:
    """Fill `weights` with the RMS differences for the strip that starts at row `top`. `scratch` is (2, W)."""
    channel_count, height, width = planes.shape
    right_sums, down_sums = scratch[_RIGHT], scratch[_DOWN]
    for y in range(len(weights)):
        right_sums[:] = down_sums[:] = 0
        for channel in range(channel_count):
            row, below = planes[channel, top + y], planes[channel, min(top + y + 1, height - 1)]
            right = row[1:]
            for x in range(width - 1):
                right_sums[x] += (np.float64(row[x]) - right[x]) ** 2
            for x in range(width):
                down_sums[x] += (np.float64(row[x]) - below[x]) ** 2
        for x in range(width):
            weights[y, x, _RIGHT] = np.int32(np.sqrt(right_sums[x] / channel_count) + 0.5)
            weights[y, x, _DOWN] = np.int32(np.sqrt(down_sums[x] / channel_count) + 0.5)


@kernel
def _sort_by_weight(weights: np.ndarray, edges: np.ndarray, starts: np.ndarray) -> int:
    """Fill `edges` and `starts` by counting sort, and return the maximum weight."""
    max_weight = 0
    for weight in weights:
        if weight != NO_EDGE:
            starts[weight + 2] += 1
            max_weight = max(max_weight, weight)
    for weight in range(max_weight + 1):
        starts[weight + 1] += starts[weight]
    for edge, weight in enumerate(weights):
        if weight != NO_EDGE:
            edges[uint64(starts[weight + 1])] = edge
            starts[weight + 1] += 1
    return max_weight


@kernel
def _merge_kept_edges(is_kept: np.ndarray, width: int, parent: np.ndarray) -> None:
    for edge in range(len(is_kept)):
        if is_kept[edge]:
            first, second = _get_endpoints(edge, width)
            union_sets(parent, find_root(parent, first), find_root(parent, second))


@kernel
def _measure_sets(parent: np.ndarray, sizes: np.ndarray) -> None:
    """Fill `sizes` by root and compress all paths. One pass suffices, because parents precede children."""
    for element in range(len(parent)):
        parent[element] = root = parent[uint32(parent[element])]
        sizes[uint32(root)] += 1


@kernel
def _drop_unmergeable_edges(
    roots: np.ndarray, sizes: np.ndarray, min_size: int, width: int, weights: np.ndarray
) -> None:
    """Set the weight to NO_EDGE within a region, and between two regions of at least `min_size` pixels."""
    for edge in range(len(weights)):
        if weights[edge] != NO_EDGE:
            first, second = _get_endpoints(edge, width)
            root_a, root_b = uint32(roots[first]), uint32(roots[second])
            weights[edge] |= NO_EDGE * ((root_a == root_b) | (min(sizes[root_a], sizes[root_b]) >= min_size))


@kernel
def _merge_small_regions(order: SortedEdges, min_size: int, parent: np.ndarray, sizes: np.ndarray) -> None:
    for index in range(len(order.edges)):
        root_a, root_b = find_roots(order, index, parent, sizes)
        if root_a != root_b and min(sizes[root_a], sizes[root_b]) < min_size:
            sizes[union_sets(parent, root_a, root_b)] = sizes[root_a] + sizes[root_b]
