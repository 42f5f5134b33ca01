"""The last step of Algorithm 1: a region keeps its largest component, and the orphans join a neighbor."""

import numpy as np

from qemsp_cli.core.adjacency import collect_edges
from qemsp_cli.core.labeling import label_components, remap_labels
from qemsp_cli.core.regions import (
    Regions,
    compute_quadratic_error,
    compute_region_statistics,
    merge_statistics,
)
from qemsp_cli.jit import kernel


def enforce_connectivity(
    labels: np.ndarray, count: int, features: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, int]:
    """Return connected labels and their count, which grows by one per mask component with only orphans."""
    components, component_labels = label_components(labels)
    size = len(component_labels)
    if size - 1 == count:
        return labels, count
    regions = compute_region_statistics(components, size - 1, features)
    by_size = np.lexsort((-regions.area, component_labels))
    largest = by_size[np.flatnonzero(np.diff(component_labels[by_size], prepend=0))]
    roots = np.zeros(size, np.int32)
    roots[largest] = largest

    first, second, _ = collect_edges(components)
    sources = np.concatenate([first, second])
    order = sources.argsort(kind="stable")
    neighbors = np.concatenate([second, first])[order]
    starts = np.searchsorted(sources[order], np.arange(size + 1))
    _merge_orphans(regions, weights, neighbors, starts, roots, np.zeros_like(roots), np.zeros(size, bool))

    is_new_region = roots == np.arange(size)
    is_new_region[0] = is_new_region[largest] = False
    new_count = count + int(is_new_region.sum())
    component_labels[is_new_region] = np.arange(count + 1, new_count + 1)
    return remap_labels(components, component_labels[roots]), new_count


@kernel
def _merge_orphans(
    regions: Regions,
    weights: np.ndarray,
    neighbors: np.ndarray,
    starts: np.ndarray,
    roots: np.ndarray,
    queue: np.ndarray,
    is_queued: np.ndarray,
) -> None:
    """Set every 0 in `roots` to the cheapest adjacent root, in breadth-first order so that one exists."""
    head = tail = 0
    for component in range(1, len(roots)):
        if roots[component] != 0:
            queue[tail] = component
            is_queued[component] = True
            tail += 1
    for seed in range(len(roots)):
        if seed > 0 and not is_queued[seed]:  # unreachable from any root, so it starts a new region
            queue[tail] = roots[seed] = seed
            is_queued[seed] = True
            tail += 1
        while head < tail:
            component = queue[head]
            head += 1
            is_orphan = roots[component] == 0
            min_cost = np.inf
            for neighbor in neighbors[starts[component] : starts[component + 1]]:
                if not is_queued[neighbor]:
                    queue[tail] = neighbor
                    is_queued[neighbor] = True
                    tail += 1
                if is_orphan and roots[neighbor] != 0:
                    cost = compute_quadratic_error(regions, weights, roots[neighbor], component)
                    if cost < min_cost:
                        roots[component] = roots[neighbor]
                        min_cost = cost
            if is_orphan:
                merge_statistics(regions, roots[component], component)
