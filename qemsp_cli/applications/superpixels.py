"""The input of clustering and saliency: superpixels with their mean colors."""

import numpy as np

from qemsp_cli.core.color import compute_features
from qemsp_cli.core.image import Image, check_shape
from qemsp_cli.core.labeling import renumber_labels
from qemsp_cli.core.regions import Regions, compute_region_statistics
from qemsp_cli.core.threads import choose_thread_count


def measure_superpixels(
    image: Image, ids: np.ndarray, threads: int | None, gamma: float | None = None
) -> tuple[np.ndarray, Regions]:
    """Return arbitrary `ids` renumbered from 1, and statistics whose row r describes label r + 1."""
    check_shape("label map", np.shape(ids), image.shape)
    labels, count = renumber_labels(ids, image.mask)
    features = compute_features(
        image, choose_thread_count(labels.size, threads), gamma=gamma, display_scaling=True
    )
    return labels, compute_region_statistics(labels, count, features).select_rows(np.arange(1, count + 1))
