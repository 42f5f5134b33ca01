"""Segmentation by agglomerative clustering of superpixel colors (Hanbury 2008, section 3)."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.cluster import hierarchy

from qemsp_cli.applications.superpixels import measure_superpixels
from qemsp_cli.core.image import Image
from qemsp_cli.core.labeling import label_components, remap_labels
from qemsp_cli.methods.qem.parameters.presets import SMOOTH
from qemsp_cli.methods.qem.segmentation import generate_superpixels
from qemsp_cli.resources import check_pairwise_memory
from qemsp_cli.settings import Cluster, Qem


class Clustering(NamedTuple):
    """The two int32 label maps of one cutoff, numbered from 1."""

    segments: np.ndarray  # the connected components of the classes
    classes: np.ndarray  # the color class of every pixel


def generate_clusterings(
    image: Image, cutoffs: Sequence[float], settings: Cluster, labels: np.ndarray | None, threads: int | None
) -> Iterator[tuple[float, Clustering]]:
    """Yield (cutoff, clustering) for cutoffs in CIELAB units, all from one dendrogram."""
    if labels is None:
        check_pairwise_memory(min(settings.k, image.area))
        _, labels = next(generate_superpixels(image, [settings.k], Qem(), threads=threads, parameters=SMOOTH))
    labels, regions = measure_superpixels(image, labels, threads, gamma=2.2)
    count = len(regions.area)
    check_pairwise_memory(count)
    tree = hierarchy.linkage(regions.color, settings.linkage) if count > 1 else None

    def cut_tree(cutoff: float) -> Clustering:
        class_ids = np.ones(count) if tree is None else hierarchy.fcluster(tree, cutoff, "distance")
        classes = remap_labels(labels.copy(), np.append(0, class_ids).astype(np.int32))
        return Clustering(label_components(classes)[0], classes)

    return ((cutoff, cut_tree(cutoff)) for cutoff in cutoffs)
