"""Color clustering and saliency, computed on superpixels. Their SciPy modules are imported on first use."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from qemsp_cli.api.image_arguments import ImageArguments, Labels, to_caller_layout
from qemsp_cli.api.validation import as_list
from qemsp_cli.errors import check_number
from qemsp_cli.settings import DEFAULT_CUTOFF, DISTANCE_RANGE, Cluster, Linkage, Saliency


class Clustering(NamedTuple):
    """The two label maps that `cluster` returns."""

    segments: Labels  # the connected components of `classes`
    classes: Labels  # the color class of every pixel


def cluster(
    image: ArrayLike,
    cutoff: float = DEFAULT_CUTOFF,
    *,
    labels: ArrayLike | None = None,
    k: int = Cluster.k,
    linkage: Linkage = Cluster.linkage,
    mask: ArrayLike | None = None,
    start_label: int = 1,
    axes: str | None = None,
    bands: bool = False,
    value_range: Sequence[float] | None = None,
    threads: int | None = None,
) -> Clustering:
    """Return a clustering of the superpixels by color, regardless of position (Hanbury 2008, section 3).

    Args:
        image: One 2-D image. See `segment`, also for the parameters from `mask` on.
        cutoff: The maximum CIELAB distance at which clusters merge. A larger value gives fewer classes.
        labels: Superpixel ids from any tool. By default, smooth QEM superpixels.
        k: The superpixel count if `labels` is None.
        linkage: The definition of the distance between clusters.

    Returns:
        The `segments` and the `classes`: int32 from 1, with 0 outside the mask.

    Example:
        >>> stripes = np.kron([[0, 255, 0]], np.ones((32, 16))).astype(np.uint8)
        >>> segments, classes = qemsp_cli.cluster(stripes, k=24)
        >>> int(segments.max()), int(classes.max())
        (3, 2)
    """
    arguments = ImageArguments(image, mask, start_label, axes, bands, value_range, threads)
    return next(_cluster_superpixels(arguments, [cutoff], labels, Cluster(k, linkage)))[1]


def cluster_sweep(
    image: ArrayLike,
    cutoffs: Iterable[float],
    *,
    labels: ArrayLike | None = None,
    k: int = Cluster.k,
    linkage: Linkage = Cluster.linkage,
    mask: ArrayLike | None = None,
    start_label: int = 1,
    axes: str | None = None,
    bands: bool = False,
    value_range: Sequence[float] | None = None,
    threads: int | None = None,
) -> Iterator[tuple[float, Clustering]]:
    """Yield (cutoff, clustering) for each cutoff, all from one tree. See `cluster`.

    Example:
        >>> stripes = np.kron([[0, 128, 255]], np.ones((32, 16))).astype(np.uint8)
        >>> [int(result.classes.max()) for _, result in qemsp_cli.cluster_sweep(stripes, [10, 200], k=24)]
        [3, 1]
    """
    arguments = ImageArguments(image, mask, start_label, axes, bands, value_range, threads)
    return _cluster_superpixels(arguments, as_list("cutoffs", cutoffs), labels, Cluster(k, linkage))


def _cluster_superpixels(
    arguments: ImageArguments, cutoffs: list[float], labels: ArrayLike | None, settings: Cluster
) -> Iterator[tuple[float, Clustering]]:
    from qemsp_cli.applications.clustering import generate_clusterings

    cutoffs = [check_number("cutoff", cutoff, *DISTANCE_RANGE) for cutoff in cutoffs]
    ids = arguments.convert_map("labels", labels)
    results = generate_clusterings(arguments.create_image(), cutoffs, settings, ids, arguments.threads)
    layout = arguments.axes, arguments.start_label
    return (
        (cutoff, Clustering(to_caller_layout(segments, *layout), to_caller_layout(classes, *layout)))
        for cutoff, (segments, classes) in results
    )


def saliency(
    image: ArrayLike,
    labels: ArrayLike | None = None,
    *,
    k: int = Saliency.k,
    mask: ArrayLike | None = None,
    axes: str | None = None,
    bands: bool = False,
    value_range: Sequence[float] | None = None,
    threads: int | None = None,
) -> NDArray[np.float32]:
    """Return a saliency map: the contrast to regions connected to the image border (Zhu et al. 2014).

    Args:
        image: One 2-D image. See `segment`, also for the parameters from `mask` on. The mask's boundary
            counts as image border.
        labels: Superpixel ids from any tool; uniform sizes work best. By default, compact QEM superpixels.
        k: The superpixel count if `labels` is None.

    Returns:
        float32 from 0 to 1, with 0 outside the mask.

    Example:
        >>> image = np.zeros((64, 64, 3), np.uint8)
        >>> image[24:40, 24:40] = 255, 0, 0
        >>> scores = qemsp_cli.saliency(image)
        >>> bool(scores[32, 32] > 0.9), bool(scores[2, 2] < 0.1)
        (True, True)
    """
    from qemsp_cli.applications.saliency import compute_saliency

    arguments = ImageArguments(image, mask, 1, axes, bands, value_range, threads)
    ids = arguments.convert_map("labels", labels)
    saliency_map = compute_saliency(arguments.create_image(), Saliency(k), ids, arguments.threads)
    return to_caller_layout(saliency_map, arguments.axes)
