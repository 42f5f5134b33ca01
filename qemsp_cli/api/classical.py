"""The three methods that Hanbury 2008 compares. They accept 2-D images and stacks, but no volumes."""

from collections.abc import Iterable, Iterator, Sequence

from numpy.typing import ArrayLike

from qemsp_cli.api.image_arguments import ImageArguments, Labels, create_request, create_sweep_request
from qemsp_cli.methods.dispatch import SegmentationRequest
from qemsp_cli.settings import Felzenszwalb, MeanShift, Watershed


def watershed(
    image: ArrayLike,
    k: int | None = None,
    prefilter: int = Watershed.prefilter,
    *,
    size: float | None = None,
    mask: ArrayLike | None = None,
    start_label: int = 1,
    axes: str | None = None,
    bands: bool = False,
    value_range: Sequence[float] | None = None,
    threads: int | None = None,
) -> Labels:
    """Return the labels of the k watershed basins of the color gradient with the largest volume extinction.

    Args:
        image: See `segment`, also for the keyword-only parameters.
        k: The superpixel count, 500 by default. A gradient with fewer minima gives fewer regions.
        prefilter: The radius in pixels of the leveling filter that is applied first. 0 disables it.

    Returns:
        int32 labels from 1, with 0 outside the mask.

    Example:
        >>> int(qemsp_cli.watershed(np.random.default_rng(0).random((40, 60)), 10, prefilter=0).max())
        10
    """
    arguments = ImageArguments(image, mask, start_label, axes, bands, value_range, threads)
    return arguments.compute_labels(create_request(Watershed(prefilter), k, size))


def watershed_sweep(
    image: ArrayLike,
    counts: Iterable[int],
    prefilter: int = Watershed.prefilter,
    *,
    mask: ArrayLike | None = None,
    start_label: int = 1,
    axes: str | None = None,
    bands: bool = False,
    value_range: Sequence[float] | None = None,
    threads: int | None = None,
) -> Iterator[tuple[int, Labels]]:
    """Yield (k, labels) for each count, largest first, all from one flooding. See `watershed`.

    Example:
        >>> image = np.random.default_rng(0).random((40, 60))
        >>> [int(labels.max()) for k, labels in qemsp_cli.watershed_sweep(image, [5, 10], prefilter=0)]
        [10, 5]
    """
    arguments = ImageArguments(image, mask, start_label, axes, bands, value_range, threads)
    return arguments.generate_labels(create_sweep_request(Watershed(prefilter), counts))


def meanshift(
    image: ArrayLike,
    spatial_bandwidth: float = MeanShift.spatial_bandwidth,
    range_bandwidth: float = MeanShift.range_bandwidth,
    min_size: int = MeanShift.min_size,
    *,
    mask: ArrayLike | None = None,
    start_label: int = 1,
    axes: str | None = None,
    bands: bool = False,
    value_range: Sequence[float] | None = None,
    threads: int | None = None,
) -> Labels:
    """Return mean shift labels: adjacent pixels with similar modes are joined, and small regions merged.

    Args:
        image: See `segment`, also for the keyword-only parameters.
        spatial_bandwidth: The flat kernel's radius in pixels. Time grows with its square.
        range_bandwidth: The kernel's radius in L*u*v* units. A larger value gives fewer, larger regions.
        min_size: The minimum area of a region, in pixels.

    Returns:
        int32 labels from 1, with 0 outside the mask. The region count depends on the image.

    Example:
        >>> quadrants = np.kron([[0, 80], [160, 240]], np.ones((10, 10)))
        >>> int(qemsp_cli.meanshift(quadrants).max())
        4
    """
    arguments = ImageArguments(image, mask, start_label, axes, bands, value_range, threads)
    return arguments.compute_labels(
        SegmentationRequest(MeanShift(spatial_bandwidth, range_bandwidth, min_size))
    )


def felzenszwalb(
    image: ArrayLike,
    scale: float = Felzenszwalb.scale,
    sigma: float = Felzenszwalb.sigma,
    min_size: int = Felzenszwalb.min_size,
    *,
    mask: ArrayLike | None = None,
    start_label: int = 1,
    axes: str | None = None,
    bands: bool = False,
    value_range: Sequence[float] | None = None,
    threads: int | None = None,
) -> Labels:
    """Return the intersection of per-channel segmentations of a 4-connected graph, with small regions merged.

    Args:
        image: See `segment`, also for the keyword-only parameters.
        scale: The paper's k, in 8-bit levels. A larger value gives fewer, larger regions.
        sigma: The standard deviation in pixels of the Gaussian that smooths the image first.
        min_size: The minimum area of a region, in pixels.

    Returns:
        int32 labels from 1, with 0 outside the mask. The region count depends on the image.

    Example:
        >>> quadrants = np.kron([[0, 80], [160, 240]], np.ones((10, 10)))
        >>> int(qemsp_cli.felzenszwalb(quadrants).max())
        4
    """
    arguments = ImageArguments(image, mask, start_label, axes, bands, value_range, threads)
    return arguments.compute_labels(SegmentationRequest(Felzenszwalb(scale, sigma, min_size)))
