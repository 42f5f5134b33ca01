"""Slow reference implementations of adjacency and of the impulse filter."""

from itertools import product

import numpy as np

from qemsp_cli.core.color import STEPS_PER_UNIT


def iter_neighbor_pairs(shape):
    """Yield each pair of 4-adjacent positions once."""
    for y, x in np.ndindex(shape):
        if x + 1 < shape[1]:
            yield (y, x), (y, x + 1)
        if y + 1 < shape[0]:
            yield (y, x), (y + 1, x)


def list_adjacent_labels(labels):
    """Return the sorted pairs of distinct labels that share a pixel side."""
    pairs = (sorted((int(labels[p]), int(labels[q]))) for p, q in iter_neighbor_pairs(labels.shape))
    return sorted({(a, b) for a, b in pairs if a != b})


def find_boundary(labels):
    """Return the mask of pixels that have a 4-neighbor with another label."""
    boundary = np.zeros(labels.shape, bool)
    for p, q in iter_neighbor_pairs(labels.shape):
        if labels[p] != labels[q]:
            boundary[p] = boundary[q] = True
    return boundary


def remove_impulses(features, mask):
    """Return (Z, H, W, C) `features` with each impulse, in raster order, replaced by its neighbors' mean."""
    result = features.astype(np.int64)

    def split_neighbors(position):
        similar, dissimilar = [], []
        ranges = (
            range(max(index - 1, 0), min(index + 2, size))
            for index, size in zip(position, mask.shape, strict=True)
        )
        for neighbor in product(*ranges):
            if neighbor != position and mask[neighbor]:
                distance = np.linalg.norm(result[neighbor] - result[position])
                (similar if distance < 20 * STEPS_PER_UNIT else dissimilar).append(neighbor)
        return similar, dissimilar

    for position in map(tuple, np.argwhere(mask).tolist()):
        similar, dissimilar = split_neighbors(position)
        is_isolated = not similar or (len(similar) == 1 and split_neighbors(similar[0])[0] == [position])
        if is_isolated and dissimilar:
            result[position] = sum(result[neighbor] for neighbor in dissimilar) // len(dissimilar)
    return result
