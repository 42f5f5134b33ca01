"""Nested segmentations: swap once at the finest count, then only merge."""

import math
from typing import NamedTuple

import numpy as np

from qemsp_cli.core.image import Image
from qemsp_cli.core.labeling import remap_labels
from qemsp_cli.core.regions import POSITION
from qemsp_cli.core.scratch import allocate_array
from qemsp_cli.core.streaming import StreamedImage
from qemsp_cli.core.union_find import enumerate_sets, list_roots, make_sets
from qemsp_cli.jit import kernel
from qemsp_cli.methods.qem.costs import MERGE_WEIGHT
from qemsp_cli.methods.qem.features.channels import NO_GUIDES, Guides
from qemsp_cli.methods.qem.grid import create_zero_labels, strip_padding
from qemsp_cli.methods.qem.merge.rounds import compact_graph, merge_in_rounds
from qemsp_cli.methods.qem.partition import Partition
from qemsp_cli.methods.qem.segmentation import iter_partitions, prepare_inputs
from qemsp_cli.settings import Qem

_MERGE_FRACTION = 0.25  # no preset uses less, since every intermediate count is a result here
_RESCALE_FACTOR = 3  # the count falls by this factor between rescalings of the spatial distance


class MergeTree(NamedTuple):
    """The finest superpixels, and the sequence of merges that reduces them to one region."""

    labels: np.ndarray  # of the finest level
    region_count: int  # the region count of the finest level
    pairs: np.ndarray  # (merges, 2), in merge order: the smallest finest label in either merged region
    costs: np.ndarray  # (merges,)

    def extract_labels(self, k: int) -> np.ndarray:
        """Return the labels of the level with `k` regions. Disconnected parts of a mask never merge."""
        parent = make_sets(self.region_count)
        roots, children = self.pairs[: max(self.region_count - k, 0)].T
        parent[children] = roots
        labels = allocate_array(self.labels.shape, np.int32)
        labels[:] = self.labels
        return remap_labels(labels, enumerate_sets(parent)[0])

    def compute_linkage(self) -> np.ndarray:
        """Return SciPy's linkage matrix, with cumulative cost as height. Disconnected parts merge last."""
        isolated = np.setdiff1d(np.arange(2, self.region_count + 1), self.pairs[:, 1])
        pairs = np.concatenate([self.pairs, np.stack([np.ones_like(isolated), isolated], axis=1)]) - 1
        total_cost = self.costs.sum(dtype=float) or 1
        costs = np.maximum(self.costs, 1e-12 * total_cost)
        matrix = np.empty((len(pairs), 4))
        matrix[:, 2] = np.concatenate([costs, np.full(len(isolated), total_cost)]).cumsum()
        _fill_linkage(pairs, np.arange(self.region_count), np.ones(self.region_count, np.int64), matrix)
        return matrix


@kernel
def _fill_linkage(pairs: np.ndarray, clusters: np.ndarray, sizes: np.ndarray, matrix: np.ndarray) -> None:
    """Write the two cluster ids and the leaf count of every merge to the linkage `matrix`."""
    for index in range(len(pairs)):
        root, child = pairs[index]
        matrix[index, 0] = min(clusters[root], clusters[child])
        matrix[index, 1] = max(clusters[root], clusters[child])
        clusters[root] = len(clusters) + index
        sizes[root] += sizes[child]
        matrix[index, 3] = sizes[root]


def build_merge_tree(
    image: Image | StreamedImage,
    k: int,
    settings: Qem,
    guides: Guides = NO_GUIDES,
    threads: int | None = None,
) -> MergeTree:
    """Return the merge tree whose finest level equals the flat segmentation into `k` superpixels."""
    inputs = prepare_inputs(image, settings, guides, threads)
    if not inputs.area:
        return MergeTree(create_zero_labels(image.shape), 0, np.empty((0, 2), np.int64), np.empty(0))
    partition = next(iter_partitions(inputs, [k]))
    partition.update_statistics()
    grid, _, sizes, _ = partition.labeling
    pairs, costs = _merge_all_regions(partition)
    return MergeTree(strip_padding(grid, image.shape), len(sizes) - 1, pairs, costs)


def _merge_all_regions(partition: Partition) -> tuple[np.ndarray, np.ndarray]:
    """Merge until no regions are adjacent, and return the `pairs` and `costs` of a `MergeTree`."""
    graph = partition.build_graph()
    graph = graph._replace(grid=np.empty((0, 0, 0), np.int32))  # preserves the finest labels
    finest_labels = np.arange(len(graph.sizes))
    pairs = [np.empty((0, 2), np.int64)]
    costs = [np.empty(0)]
    while len(graph.borders.first):
        side_count = len(partition.pixel_stage.neighborhood.side_offsets)
        graph.weights[MERGE_WEIGHT, POSITION] /= _RESCALE_FACTOR ** (4 / side_count)
        target_count = math.ceil((len(finest_labels) - 1) / _RESCALE_FACTOR)
        merges = merge_in_rounds(graph, target_count, 0, partition.plan.merge, _MERGE_FRACTION)
        pairs.append(finest_labels[merges.pairs])
        costs.append(np.exp2(merges.log_costs, dtype=float))
        finest_labels = finest_labels[list_roots(merges.parent)]
        graph = compact_graph(graph, merges.parent, merges.border_count)
    return np.concatenate(pairs), np.concatenate(costs)
