"""Scores of label maps and saliency maps, as defined in docs/metrics.md."""

from collections.abc import Sequence
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from qemsp_cli.api.label_stack import ArrayLabelStack, LabelStack
from qemsp_cli.api.validation import as_2d_array, check_optional_scalar, decode_mask
from qemsp_cli.core.image import as_mask, check_shape, intersect_masks
from qemsp_cli.errors import InputError, check_integer
from qemsp_cli.metrics.boundary import compute_boundary_counts
from qemsp_cli.metrics.dataset import (
    Scores,
    aggregate_boundary_counts,
    aggregate_saliency_curves,
    average_scores,
)
from qemsp_cli.metrics.saliency import compute_saliency_curves
from qemsp_cli.metrics.superpixel import compute_superpixel_scores
from qemsp_cli.metrics.truth import find_labeled_pixels
from qemsp_cli.settings import Choice

Annotators = Literal["mean", "worst"]


def evaluate(
    labels: ArrayLike,
    truths: ArrayLike | Sequence[ArrayLike] | None = None,
    *,
    image: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    tolerance: int = 2,
    annotators: Annotators = "mean",
    ignore_truth: int | None = None,
    bands: bool = False,
    axes: str | None = None,
    spacing: Sequence[float] | None = None,
) -> dict[str, float | None]:
    """Return the scores of superpixels or supervoxels, as defined in Stutz, Hermans and Leibe 2018.

    Args:
        labels: Region ids from any tool. Every value within the mask is a region.
        truths: A map of ids of the same shape, or several, one for each annotator. NaN is void.
        image: The image, for `ev`.
        mask: Zero at pixels to exclude from all scores. For a masked result, pass `labels != 0`.
        tolerance: The maximum boundary displacement in pixels, for `br` and `bp`.
        annotators: How the scores against several annotators are aggregated.
        ignore_truth: The truth's value for void pixels.
        bands: Treat the image's channels as data bands, not as RGB or RGBA.
        axes: The image's axes, such as "ZYX" for a volume. The other arrays omit C. For a stack,
            the scores are averaged over its images.
        spacing: The voxel size as (Z, Y, X), or the pixel size as (Y, X), for `br`, `bp` and `co`.

    Returns:
        `k`, `br`, `bp`, `ue`, `ue_levinshtein`, `asa`, `co`, `ev`, `contour_density` and `disconnected`,
        with None for scores that lack their inputs. A truth with one region has no `br`.

    Example:
        >>> labels, truth = np.array([[1, 1, 2, 2]]), np.array([[7, 7, 7, 9]])
        >>> qemsp_cli.evaluate(labels, truth)["asa"]
        0.75
    """
    Choice(get_args(Annotators)).validate("annotators", annotators)
    tolerance = check_integer("tolerance", tolerance, minimum=0)
    stack = ArrayLabelStack(labels, mask, axes, spacing)
    stack.set_truths(truths, ignore_truth)
    stack.set_image(image, bands)
    return score_stack(stack, tolerance, annotators)


def score_stack(
    stack: LabelStack, tolerance: int, annotators: str = "mean", use_image: bool = True
) -> Scores:
    """Return the superpixel scores of `stack`, averaged over its images. `ev` requires `use_image`."""
    scores = [
        compute_superpixel_scores(
            ids,
            stack.get_mask(index),
            stack.load_truths(index),
            stack.load_image(index) if use_image else None,
            spacing=stack.spacing,
            tolerance=tolerance,
            annotators=annotators,
        )
        for index, ids in enumerate(stack.ids)
    ]
    return average_scores(scores) if stack.is_stack else scores[0]


def evaluate_boundaries(
    labels: ArrayLike,
    truths: ArrayLike | Sequence[ArrayLike],
    *,
    contours: Sequence[ArrayLike] | None = None,
    mask: ArrayLike | None = None,
    ignore_truth: int | None = None,
) -> dict[str, float | None]:
    """Return the Berkeley benchmark's scores of one segmentation (Arbeláez et al. 2011).

    Args:
        labels: (H, W) ids from any tool.
        truths: One (H, W) map of ids, or several, one for each annotator. NaN is void.
        contours: Each annotator's stored thin boundaries. Without them they are derived from `truths`.
        mask: (H, W), zero at pixels to exclude from all scores.
        ignore_truth: The truth's value for void pixels.

    Returns:
        `precision`, `recall`, `f`, `covering`, `rand_index` and `voi` (in bits).

    Example:
        >>> halves = np.repeat([[1, 2]], 10, axis=1).repeat(10, axis=0)
        >>> qemsp_cli.evaluate_boundaries(halves, halves)["f"]
        1.0
    """
    stack = ArrayLabelStack(as_2d_array("labels", labels), mask, None)
    stack.set_truths(truths, ignore_truth)
    annotations = stack.load_truths(0)
    if contours is not None:
        contour_maps = stack.convert_annotations(contours)
        if len(contour_maps) != len(annotations):
            raise InputError(
                f"truths has {len(annotations)} annotators, but contours has {len(contour_maps)}"
            )
        for truth, contour_map in zip(annotations, contour_maps, strict=True):
            truth.contours = contour_map[0] != 0
    return aggregate_boundary_counts([compute_boundary_counts(stack.ids[0], annotations, stack.get_mask(0))])


def evaluate_saliency(
    saliency: ArrayLike, truth: ArrayLike, *, mask: ArrayLike | None = None, ignore_truth: int | None = None
) -> dict[str, float | None]:
    """Return the scores of one saliency map.

    Args:
        saliency: (H, W) floats in 0..1, uint8 or uint16.
        truth: (H, W), salient where it is above half of its largest value. Palette indices, and
            integers that are all below 128, are ids: all but 0 are salient. NaN is void.
        mask: (H, W), zero at pixels to exclude from all scores.
        ignore_truth: The truth's value for void pixels, such as VOC's 255.

    Returns:
        `mae`, and `max_f`, the best F (β² = 0.3) over 256 thresholds.

    Example:
        >>> qemsp_cli.evaluate_saliency([[1.0, 0.5, 0.9]], [[1, 0, 255]], ignore_truth=255)
        {'mae': 0.25, 'max_f': 1.0}
    """
    check_optional_scalar("ignore_truth", ignore_truth)
    saliency_map = np.asarray(as_2d_array("saliency", saliency))
    truth_map = as_2d_array("truth", truth)
    check_shape("truth", truth_map.shape, saliency_map.shape, "saliency map")
    is_labeled = find_labeled_pixels(truth_map, ignore_truth)
    is_scored = intersect_masks(as_mask(decode_mask(mask), truth_map.shape), is_labeled)
    intensity = np.asarray(decode_mask(truth, "truth"))
    return aggregate_saliency_curves([compute_saliency_curves(saliency_map, intensity, is_scored)])
