"""Adjacent regions, the lengths of their borders, and boundary pixels."""

from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable
from numpy import uint32, uint64

from qemsp_cli.core.labeling import as_volume
from qemsp_cli.core.simd import load_scalar
from qemsp_cli.jit import inline, kernel


class Edges(NamedTuple):
    """The edges of a region adjacency graph, as uint32 columns."""

    first: np.ndarray  # the smaller label
    second: np.ndarray
    length: np.ndarray  # in pixel sides or voxel faces


@register_jitable
def create_edge_cache(region_count: int) -> np.ndarray:
    """Return a hash table for `find_edge_index` that fits in the CPU cache. Zeroing it clears it."""
    slot_bits = 8 if region_count < 1 << 8 else 11 if region_count < 1 << 16 else 15
    return np.zeros((1 << slot_bits, 2), uint64)


@inline
def find_edge_index(edges: Edges, count: int, cache: np.ndarray, a: int, b: int) -> tuple[uint64, int]:
    """Return the index of edge (a, b) and the new edge count, appending it unless it is cached or a loop."""
    # Edges arrive in raster order, so a small cache finds nearly all duplicates, without a branch.
    first, second = uint32(min(a, b)), uint32(max(a, b))
    end = uint64(count)
    key = uint64(first) << uint64(32) | uint64(second)
    slot = key * uint64(0x9E3779B97F4A7C15) >> uint64(48) & uint64(len(cache) - 1)
    is_cached = load_scalar(cache, 2 * np.int64(slot)) == key
    is_loop = first == second
    cached_index = load_scalar(cache, 2 * np.int64(slot) + 1)
    edges.first[end], edges.second[end], edges.length[end] = first, second, 0
    index = cached_index if is_cached & (not is_loop) else end
    cache[slot, 0], cache[slot, 1] = key, index
    return index, count + (not (is_cached | is_loop))


def collect_edges(labels: np.ndarray) -> Edges:
    """Return the edges between adjacent nonzero labels. A pair of labels may occur more than once."""
    columns = np.empty((3, labels.ndim * labels.size), uint32)  # unused pages cost no memory
    count = _collect_edges(as_volume(labels), Edges(*columns), create_edge_cache(labels.size // 16))
    return Edges(*columns[:, :count])


def compute_adjacency(labels: np.ndarray) -> Edges:
    """Return each pair of adjacent labels once, in sorted order, with the length of their border."""
    edges = collect_edges(labels)
    keys, index = np.unique(edges.first.astype(uint64) << uint64(32) | edges.second, return_inverse=True)
    length = np.bincount(index, edges.length, len(keys))
    return Edges((keys >> uint64(32)).astype(uint32), keys.astype(uint32), length.astype(uint32))


@kernel
def _collect_edges(labels: np.ndarray, edges: Edges, cache: np.ndarray) -> int:
    depth, height, width = labels.shape
    count = 0
    for z, y in np.ndindex(depth, height):
        row, below, behind = labels[z, y], labels[z, min(y + 1, height - 1)], labels[min(z + 1, depth - 1), y]
        for x in range(width):
            label = row[x]
            for neighbor in (row[uint64(min(x + 1, width - 1))], below[x], behind[x]):
                if label != neighbor and label != 0 and neighbor != 0:
                    index, count = find_edge_index(edges, count, cache, label, neighbor)
                    edges.length[index] += 1
    return count


def find_boundary_pixels(labels: np.ndarray) -> np.ndarray:
    """Return the mask of pixels with a 4- or 6-neighbor in another region. Label 0 is not a region."""
    boundary = np.zeros(labels.shape, bool)
    _mark_boundaries(as_volume(labels), as_volume(boundary))
    return boundary


@kernel
def _mark_boundaries(labels: np.ndarray, boundary: np.ndarray) -> None:
    for z, y in np.ndindex(labels.shape[:2]):
        row, flags = labels[z, y], boundary[z, y]
        mark_boundary_row(labels[z], y, flags)
        if len(labels) > 1:
            front, behind = labels[max(z - 1, 0), y], labels[min(z + 1, len(labels) - 1), y]
            for x in range(len(row)):
                flags[x] |= _is_boundary(row[x], front[x], behind[x], 0, 0)


@inline
def mark_boundary_row(labels: np.ndarray, y: int, flags: np.ndarray) -> None:
    """Set (W,) `flags` to whether each pixel in row `y` of (H, W) `labels` is a boundary pixel."""
    height, width = labels.shape
    row, above, below = labels[y], labels[max(y - 1, 0)], labels[min(y + 1, height - 1)]
    center, right, up, down = row[1:], row[2:], above[1:], below[1:]  # shifted views let the loop vectorize
    interior_flags = flags[1:]
    for x in range(width - 2):
        interior_flags[x] = _is_boundary(center[x], row[x], right[x], up[x], down[x])
    for x in (0, width - 1):
        flags[x] = _is_boundary(row[x], row[max(x - 1, 0)], row[min(x + 1, width - 1)], above[x], below[x])


@inline
def _is_boundary(label: int, left: int, right: int, up: int, down: int) -> bool:
    differs_in_row = ((left != label) & (left != 0)) | ((right != label) & (right != 0))
    return (label != 0) & (differs_in_row | ((up != label) & (up != 0)) | ((down != label) & (down != 0)))
