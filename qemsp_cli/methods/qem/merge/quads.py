"""Pre-merging of similar 2×2 groups of blocks (quads).

This is much cheaper than merging them in rounds, and keeps small blocks where the image has detail.
"""

import numpy as np
from numba.extending import register_jitable
from numpy import float32, uint32

from qemsp_cli.core.regions import merge_statistics
from qemsp_cli.core.simd import load_scalar
from qemsp_cli.core.union_find import make_sets
from qemsp_cli.jit import inline, kernel
from qemsp_cli.methods.qem.costs import compute_merge_cost
from qemsp_cli.methods.qem.grid import Labeling, get_interior_shape, get_label, get_row_start
from qemsp_cli.methods.qem.merge.rounds import BUCKET_COUNT, compact_labeling, quantize_cost
from qemsp_cli.methods.qem.parameters.groups import MergeParameters


@register_jitable
def merge_quads(
    blocks: Labeling, strength: np.ndarray | None, params: MergeParameters, fraction: float
) -> Labeling:
    """Merge the cheapest `fraction` of the quads in place, and return the labeling of what remains."""
    if fraction <= 0:
        return blocks
    parent = make_sets(len(blocks.sizes) - 1)
    corners = np.empty(blocks.grid.size // 4, np.int64)
    buffers = corners, np.empty(len(corners), uint32), np.zeros(BUCKET_COUNT, uint32)
    _merge_cheapest(blocks, strength, params, fraction, parent, buffers)
    return compact_labeling(blocks, parent)


@kernel
def _merge_cheapest(
    blocks: Labeling,
    strength: np.ndarray | None,
    params: MergeParameters,
    fraction: float,
    parent: np.ndarray,
    buffers: tuple[np.ndarray, np.ndarray, np.ndarray],
) -> None:
    """Merge the statistics of the cheapest quads, and record the merges in the union-find `parent`."""
    grid, regions, sizes, _ = blocks
    corners, buckets, histogram = buffers
    depth, height, width = get_interior_shape(grid)
    stride = grid.shape[2]
    quad_count = 0
    for z, y in np.ndindex(depth, height // 2):
        for x in range(0, width - 1, 2):
            corners[quad_count] = top = get_row_start(grid, z, 2 * y) + x
            bottom = top + stride
            min_label = min(
                load_scalar(grid, top),
                load_scalar(grid, top + 1),
                load_scalar(grid, bottom),
                load_scalar(grid, bottom + 1),
            )
            quad_count += min_label != 0
    for quad in range(quad_count):
        # Any edge through a quad separates the ends of at least one diagonal.
        diagonal = _compute_cost(blocks, strength, params, corners[quad], stride + 1)
        antidiagonal = _compute_cost(blocks, strength, params, corners[quad] + 1, stride - 1)
        buckets[quad] = quantize_cost(max(diagonal, antidiagonal))
    for quad in range(quad_count):
        histogram[buckets[quad]] += 1
    selected_count = threshold = 0
    # Select complete buckets only. Otherwise a uniform image would be merged at its top but not its bottom.
    while threshold < BUCKET_COUNT and selected_count + histogram[threshold] <= fraction * quad_count:
        selected_count += histogram[threshold]
        threshold += 1
    selected_count = 0
    for quad in range(quad_count):
        corners[selected_count] = corners[quad]
        selected_count += buckets[quad] < threshold
    for corner in corners[:selected_count]:
        root = get_label(grid, corner)
        for offset in (1, stride, stride + 1):
            child = get_label(grid, corner + offset)
            merge_statistics(regions, root, child)
            parent[child] = root
            sizes[root] += sizes[child]


@inline
def _compute_cost(
    blocks: Labeling, strength: np.ndarray | None, params: MergeParameters, index: int, offset: int
) -> float32:
    """Return log₂ of the cost of merging the blocks at `index` and `index + offset`."""
    edge = (
        float32(0)
        if strength is None
        else max(load_scalar(strength, index), load_scalar(strength, index + offset))
    )
    a, b = get_label(blocks.grid, index), get_label(blocks.grid, index + offset)
    return compute_merge_cost(blocks.regions, blocks.weights, params, a, b, float32(1), edge)
