"""Slow reference implementations of the metrics."""

import numpy as np
from scipy import ndimage
from scipy.sparse import csr_array
from scipy.sparse.csgraph import min_weight_full_bipartite_matching
from scipy.spatial import KDTree
from skimage.measure import label
from skimage.segmentation import find_boundaries


def compute_expected_scores(labels, truth, image, tolerance):
    """Return every superpixel score but `bp`, computed from its definition."""
    regions = [labels == value for value in np.unique(labels)]
    truth_regions = [truth == value for value in np.unique(truth)]
    overlap = np.array([[np.sum(region & other) for other in truth_regions] for region in regions])
    area = overlap.sum(axis=1)
    boundary = find_boundaries(labels, connectivity=1)
    dilated_boundary = ndimage.maximum_filter(boundary, 2 * tolerance + 1, mode="constant")
    perimeter = [sum(np.diff(np.pad(region, 1), axis=axis).sum() for axis in (0, 1)) for region in regions]
    mean = image.mean(axis=(0, 1))
    explained = sum(region.sum() * ((image[region].mean(axis=0) - mean) ** 2).sum() for region in regions)
    return {
        "k": len(regions),
        "br": dilated_boundary[find_boundaries(truth, connectivity=1)].mean()
        if len(truth_regions) > 1
        else None,
        "ue": np.minimum(overlap, area[:, None] - overlap).sum() / labels.size,
        "ue_levinshtein": np.mean(area @ (overlap > 0) / overlap.sum(axis=0) - 1),
        "asa": overlap.max(axis=1).sum() / labels.size,
        "co": np.average(4 * np.pi * area / np.square(perimeter), weights=area),
        "ev": explained / ((image - mean) ** 2).sum(),
        "contour_density": boundary.mean(),
        "disconnected": sum(label(region, connectivity=1).max() > 1 for region in regions),
    }


def match_with_scipy(predicted, truth, radius):
    """Return the pair count and total distance of the optimal matching between two boolean images."""
    predicted_points, truth_points = np.argwhere(predicted), np.argwhere(truth)
    pairs = KDTree(truth_points).sparse_distance_matrix(
        KDTree(predicted_points), radius, output_type="ndarray"
    )
    # Each truth point gets an expensive dummy partner, so that a full matching exists.
    truth_indices = np.arange(len(truth_points))
    costs = np.concatenate([pairs["v"] + 1, np.full(len(truth_points), 100 * radius)])
    rows = np.concatenate([pairs["i"], truth_indices])
    columns = np.concatenate([pairs["j"], truth_indices + len(predicted_points)])
    graph = csr_array((costs, (rows.astype(np.int32), columns.astype(np.int32))))
    rows, columns = min_weight_full_bipartite_matching(graph)
    is_real = columns < len(predicted_points)
    offsets = truth_points[rows[is_real]] - predicted_points[columns[is_real]]
    return is_real.sum(), np.linalg.norm(offsets, axis=1).sum()
