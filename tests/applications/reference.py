"""A slow, dense reference implementation of saliency."""

import numpy as np
from scipy import ndimage
from scipy.sparse import csr_array
from scipy.sparse.csgraph import floyd_warshall
from scipy.spatial.distance import cdist

from qemsp_cli.applications import saliency


def evaluate_gaussian(distance, sigma):
    return np.exp(-(distance**2) / (2 * sigma**2))


def normalize_range(values):
    return (values - values.min()) / np.ptp(values)


def compute_saliency(lab, labels):
    """Return the (H, W) saliency of the superpixels `labels` of the (H, W, 3) CIELAB image `lab`."""
    masks = [labels == label for label in np.unique(labels)]
    colors = [lab[mask].mean(axis=0) for mask in masks]
    positions = [np.argwhere(mask).mean(axis=0) / labels.shape for mask in masks]
    distances = cdist(colors, colors)
    rings = [ndimage.binary_dilation(mask) & ~mask for mask in masks]
    is_adjacent = np.array([[(ring & mask).any() for mask in masks] for ring in rings])
    is_on_border = np.array([mask.sum() > mask[1:-1, 1:-1].sum() for mask in masks])
    has_edge = (is_adjacent | np.outer(is_on_border, is_on_border)) & ~np.eye(len(masks), dtype=bool)

    noise = np.where(is_adjacent, distances, np.inf).min(axis=1).mean()
    geodesic = floyd_warshall(csr_array(np.where(has_edge, np.maximum(distances - noise, 1e-9), 0)))
    similarity = evaluate_gaussian(geodesic, saliency.GEODESIC_SIGMA)
    connectivity = similarity @ is_on_border / np.sqrt(similarity.sum(axis=1))
    background = 1 - evaluate_gaussian(connectivity, saliency.CONNECTIVITY_SIGMA)

    proximity = evaluate_gaussian(cdist(positions, positions), saliency.SPATIAL_SIGMA)
    contrast = normalize_range((distances * proximity) @ background)
    contrast[contrast < contrast.mean()] = 0

    smoothness = has_edge * (
        evaluate_gaussian(distances, saliency.SMOOTHNESS_SIGMA) + saliency.MIN_SMOOTHNESS
    )
    diagonal = smoothness.sum(axis=1) + saliency.BACKGROUND_WEIGHT * background + contrast
    values = normalize_range(np.linalg.solve(np.diag(diagonal) - smoothness, contrast))
    return sum(mask * value for mask, value in zip(masks, values, strict=True))
