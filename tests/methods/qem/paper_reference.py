"""Slow reference implementations of the paper preset's merge and swap steps."""

import itertools

import numpy as np

from tests.core.reference import find_boundary, list_adjacent_labels


def compute_covariance_traces(region, lab):
    """Return the traces of a region's spatial and color scatter matrices."""
    deviations = (points - points.mean(axis=0) for points in (np.argwhere(region), lab[region]))
    return np.array([np.trace(deviation.T @ deviation) for deviation in deviations])


def compute_energy_terms(labels, lab):
    """Return the spatial and the color term of the energy."""
    return sum(compute_covariance_traces(labels == label, lab) for label in np.unique(labels))


def merge_greedily(lab, k, spatial_weight=0.1):
    """Return k regions, from repeatedly merging the adjacent pair that adds the minimum energy."""
    labels = np.arange(lab.shape[0] * lab.shape[1]).reshape(lab.shape[:2])

    def compute_cost(pair):
        a, b = (labels == label for label in pair)
        merged, first, second = (compute_covariance_traces(region, lab) for region in (a | b, a, b))
        return (merged - first - second) @ (spatial_weight, 1)

    while len(np.unique(labels)) > k:
        a, b = min(list_adjacent_labels(labels), key=compute_cost)
        labels[labels == b] = a
    return labels


def merge_by_means(lab, mask, k, spatial_weight=0.1):
    """Return the result of `merge_greedily` from the regions' means, which scales to hundreds of pixels."""
    points = np.dstack([*np.indices(mask.shape) * spatial_weight**0.5, lab]).reshape(mask.size, -1)
    labels = np.arange(1, mask.size + 1).reshape(mask.shape) * mask
    for _ in range(mask.sum() - k):
        area = np.bincount(labels.ravel())
        mean = np.transpose(
            [np.bincount(labels.ravel(), column) / np.maximum(area, 1) for column in points.T]
        )
        a, b = np.transpose([pair for pair in list_adjacent_labels(labels) if 0 not in pair])
        best = np.argmin(area[a] * area[b] / (area[a] + area[b]) * ((mean[a] - mean[b]) ** 2).sum(axis=1))
        labels[labels == b[best]] = a[best]
    return labels


def run_swap_pass(labels, lab, spatial_weight):
    """Return the labels after one pass, which collects and then applies moves per row and column parity."""
    labels = labels.copy()
    height, width = labels.shape

    def compute_gain(pixel, target):
        moved = labels.copy()
        moved[pixel] = target
        if not (moved == labels[pixel]).any():
            return -np.inf
        return (compute_energy_terms(labels, lab) - compute_energy_terms(moved, lab)) @ (spatial_weight, 1)

    for y, parity in itertools.product(range(height), (0, 1)):
        if parity == 0:
            is_boundary = find_boundary(labels)[y]
        moves = []
        for x in (x for x in range(parity, width, 2) if is_boundary[x]):
            neighbors = ((y - 1, x), (y, x + 1), (y + 1, x), (y, x - 1))
            targets = [labels[v, u] for v, u in neighbors if 0 <= v < height and 0 <= u < width]
            gain, target = max((compute_gain((y, x), label), label) for label in targets)
            if gain > 0:
                moves.append(((y, x), target))
        for pixel, target in moves:
            if compute_gain(pixel, target) > 0:
                labels[pixel] = target
    return labels
