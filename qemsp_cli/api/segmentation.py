"""QEM superpixels: one count, a sweep of counts, or a nested hierarchy."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from qemsp_cli.api.image_arguments import (
    ImageArguments,
    Labels,
    create_request,
    create_sweep_request,
    to_caller_layout,
)
from qemsp_cli.core.axes import remove_channel_axis
from qemsp_cli.core.image import Image, check_shape
from qemsp_cli.errors import InputError, check_integer
from qemsp_cli.methods.qem.hierarchy import MergeTree, build_merge_tree
from qemsp_cli.settings import Preset, Qem


def segment(
    image: ArrayLike,
    k: int | None = None,
    preset: Preset = Qem.preset,
    *,
    size: float | None = None,
    compactness: float = Qem.compactness,
    min_size: int | None = None,
    iterations: int | None = None,
    mask: ArrayLike | None = None,
    start_label: int = 1,
    axes: str | None = None,
    spacing: Sequence[float] | None = None,
    bands: bool = False,
    value_range: Sequence[float] | None = None,
    init: ArrayLike | None = None,
    keep_ids: bool = False,
    depth: ArrayLike | None = None,
    depth_weight: float = Qem.depth_weight,
    features: ArrayLike | None = None,
    edges: ArrayLike | None = None,
    threads: int | None = None,
) -> Labels:
    """Return the labels of exactly k connected superpixels of an image or volume (Dong et al. 2019).

    Args:
        image: (H, W) gray, or (H, W, C) RGB, RGBA or bands, of any numeric dtype. Other shapes need `axes`.
        k: The superpixel count, 500 by default. If the image has fewer pixels or the mask has more
            connected components than k, the nearest feasible count is used.
        preset: "fast", "best" (more accurate), "learned" (guided by a network; requires the extra of
            that name) or "paper" (the algorithm as published).
        size: The mean area in pixels, instead of k.
        compactness: Above 1 gives rounder, more uniform superpixels that follow edges less closely.
        min_size: The minimum area in pixels. By default a sixteenth of the mean area, and none for "paper".
        iterations: The maximum number of swap passes. 0 returns the merge result.
        mask: Zero at pixels to exclude. Transparent and NaN pixels are also excluded. Like `init`,
            `depth` and `edges`, it has the image's axes without C.
        start_label: 0 gives labels from 0 with -1 outside the mask, for LIME and array indexing.
        axes: The image's axes in order: Y and X, Z for a volume, C for channels and N for separate images,
            such as "CYX", "ZYX" or "NYXC". The images of a stack are segmented independently.
        spacing: The voxel size as (Z, Y, X), or the pixel size as (Y, X). Isotropic by default.
        bands: Treat three or four channels as data bands, not as RGB or RGBA.
        value_range: The (low, high) intensity window, such as the soft tissue window of CT.
        init: Region ids to refine by swapping, instead of merging. They determine the count, and are
            renumbered consecutively in ascending order.
        keep_ids: Retain the ids of `init` instead, also at pixels outside the mask.
        depth: A depth map in any unit, with 0 or NaN where it is missing.
        depth_weight: Above 1 increases the weight of depth discontinuities.
        features: Feature maps to use in addition to color, with their channels first or last,
            whichever matches the image's aspect ratio. Smaller maps are upsampled.
        edges: A boundary strength map, from 0 to 1 or over the range of an integer dtype.
        threads: The maximum thread count; None allows every core. It does not affect the labels.

    Returns:
        int32 labels 1..k, with 0 outside the mask, and the image's axes without C.

    Example:
        >>> image = np.zeros((4, 6), np.uint8)
        >>> image[:, 2:] = 200
        >>> qemsp_cli.segment(image, 2)
        array([[1, 1, 2, 2, 2, 2],
               [1, 1, 2, 2, 2, 2],
               [1, 1, 2, 2, 2, 2],
               [1, 1, 2, 2, 2, 2]], dtype=int32)
    """
    request = create_request(Qem(preset, compactness, iterations, depth_weight, min_size), k, size)
    if init is not None and size is not None:
        raise InputError(f"size={size!r} has no effect with init, which determines the count; omit size")
    if keep_ids and init is None:
        raise InputError("keep_ids=True has no effect without init; pass init, or omit keep_ids")
    arguments = ImageArguments(image, mask, start_label, axes, bands, value_range, threads, spacing)
    guides = arguments.create_guides(init, depth, features, edges)
    if guides.init is not None and k is not None:
        region_count = _count_initial_regions(arguments, guides.init)
        if k != region_count:
            raise InputError(f"k is {k}, but init has {region_count} regions; omit k")
    labels = arguments.compute_labels(request, guides)
    return _restore_initial_ids(labels, np.asarray(init), arguments) if keep_ids else labels


def _count_initial_regions(arguments: ImageArguments, init: np.ndarray) -> int:
    """Return the number of ids of the canonical `init` within the mask; for a stack, the maximum."""
    if not arguments.is_stack:
        return _count_ids(init, arguments.create_image())
    stack = arguments.create_stack({"init": init})
    return max(_count_ids(ids, stack.create_image(index)) for index, ids in enumerate(init))


def _count_ids(ids: np.ndarray, image: Image) -> int:
    check_shape("initial label map", ids.shape, image.shape)
    return len(np.unique(ids if image.mask is None else ids[image.mask]))


def _restore_initial_ids(labels: Labels, init: np.ndarray, arguments: ImageArguments) -> Labels:
    """Return `labels` with the ids that the regions have in `init`. Both are in the caller's axes."""
    with np.errstate(invalid="ignore"):
        restored = init.astype(np.int32, order="C")
    stacks = [array[np.newaxis] for array in (labels, init, restored)]
    if arguments.is_stack:
        stack_axis = remove_channel_axis(arguments.axes or "").index("N")
        stacks = [np.moveaxis(array, stack_axis, 0) for array in (labels, init, restored)]
    for image_labels, image_init, output in zip(*stacks, strict=True):
        mask = image_labels >= arguments.start_label
        ids = np.unique(image_init[mask])
        if not np.array_equal(ids, np.unique(output[mask])):
            raise InputError(f"keep_ids requires int32 ids, but init ranges from {ids[0]} to {ids[-1]}")
        # A component that the mask disconnects has a higher label, and retains its id from `init`.
        mask &= image_labels < arguments.start_label + len(ids)
        output[mask] = ids[image_labels[mask] - arguments.start_label]
    return restored


def segment_sweep(
    image: ArrayLike,
    counts: Iterable[int],
    preset: Preset = Qem.preset,
    *,
    compactness: float = Qem.compactness,
    min_size: int | None = None,
    iterations: int | None = None,
    mask: ArrayLike | None = None,
    start_label: int = 1,
    axes: str | None = None,
    spacing: Sequence[float] | None = None,
    bands: bool = False,
    value_range: Sequence[float] | None = None,
    depth: ArrayLike | None = None,
    depth_weight: float = Qem.depth_weight,
    features: ArrayLike | None = None,
    edges: ArrayLike | None = None,
    threads: int | None = None,
) -> Iterator[tuple[int, Labels]]:
    """Yield (k, labels) for each count, largest first. This is faster than repeated `segment` calls.

    The labels and the other parameters are those of `segment`. For nested levels, use `hierarchy`.

    Example:
        >>> image = np.random.default_rng(0).random((40, 60))
        >>> [(k, int(labels.max())) for k, labels in qemsp_cli.segment_sweep(image, [10, 30])]
        [(30, 30), (10, 10)]
    """
    request = create_sweep_request(Qem(preset, compactness, iterations, depth_weight, min_size), counts)
    arguments = ImageArguments(image, mask, start_label, axes, bands, value_range, threads, spacing)
    return arguments.generate_labels(request, arguments.create_guides(None, depth, features, edges))


class Hierarchy:
    """Nested superpixels for every count up to `k`, as returned by `hierarchy`."""

    def __init__(self, tree: MergeTree, requested_count: int, axes: str | None, start_label: int) -> None:
        self._tree = tree
        self._max_count = max(requested_count, tree.region_count)
        self._layout = axes, start_label

    @property
    def k(self) -> int:
        """The region count of the finest level."""
        return self._tree.region_count

    def cut(self, k: int) -> Labels:
        """Return the level with `k` regions, or one region per component if the mask has more."""
        labels = self._tree.extract_labels(check_integer("k", k, maximum=self._max_count))
        return to_caller_layout(labels, *self._layout)

    @property
    def linkage(self) -> NDArray[np.float64]:
        """The linkage matrix for `scipy.cluster.hierarchy`. Leaf i is the finest level's i-th label."""
        return self._tree.compute_linkage()


def hierarchy(
    image: ArrayLike,
    k: int | None = None,
    preset: Preset = Qem.preset,
    *,
    size: float | None = None,
    compactness: float = Qem.compactness,
    min_size: int | None = None,
    iterations: int | None = None,
    mask: ArrayLike | None = None,
    start_label: int = 1,
    axes: str | None = None,
    spacing: Sequence[float] | None = None,
    bands: bool = False,
    value_range: Sequence[float] | None = None,
    depth: ArrayLike | None = None,
    depth_weight: float = Qem.depth_weight,
    features: ArrayLike | None = None,
    edges: ArrayLike | None = None,
    threads: int | None = None,
) -> Hierarchy:
    """Return the superpixels of one image or volume with their merge tree. See `segment` for the parameters.

    Returns:
        An object whose `cut(k)` returns the labels for any smaller count. Every region is connected and
        contained in one region of every coarser level. `linkage` is the linkage matrix in SciPy's format.

    Example:
        >>> levels = qemsp_cli.hierarchy(np.random.default_rng(0).random((40, 60)), 50)
        >>> int(levels.cut(50).max()), int(levels.cut(7).max()), levels.linkage.shape
        (50, 7, (49, 4))
    """
    settings = Qem(preset, compactness, iterations, depth_weight, min_size)
    request = create_request(settings, k, size)
    arguments = ImageArguments(image, mask, start_label, axes, bands, value_range, threads, spacing)
    guides = arguments.create_guides(None, depth, features, edges)
    validated_image = arguments.create_image()
    k = request.resolve_count(request.values[0], validated_image.area)
    tree = build_merge_tree(validated_image, k, settings, guides, arguments.threads)
    return Hierarchy(tree, k, arguments.axes, arguments.start_label)
