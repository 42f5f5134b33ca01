"""The superpixel scores of Stutz, Hermans and Leibe 2018, for images and volumes."""

import math
from collections.abc import Sequence
from statistics import fmean

import numpy as np

from qemsp_cli.core.adjacency import find_boundary_pixels
from qemsp_cli.core.image import Image, check_shape
from qemsp_cli.core.labeling import find_component_labels, renumber_labels
from qemsp_cli.core.measures import RegionSizes, compute_moments
from qemsp_cli.core.scaling import scale_intensities
from qemsp_cli.errors import InputError
from qemsp_cli.jit import kernel
from qemsp_cli.metrics.bitset import count_bits, dilate_bits, pack_bits
from qemsp_cli.metrics.dataset import Scores
from qemsp_cli.metrics.overlap import Overlaps, RegionPixels
from qemsp_cli.metrics.truth import Truth, drop_empty_truths

_WORST_CASE_REDUCERS = {"br": min, "bp": min, "ue": max, "ue_levinshtein": max, "asa": min}


def compute_superpixel_scores(
    ids: np.ndarray,
    mask: np.ndarray | None,
    truths: Sequence[Truth],
    image: Image | None = None,
    *,
    spacing: Sequence[float] | None = None,
    tolerance: int = 2,
    annotators: str = "mean",
) -> Scores:
    """Return the superpixel scores of an (H, W) or (Z, H, W) label map, with None for undefined ones."""
    labels, region_count = renumber_scored_regions(ids, mask)
    spacing = spacing or (1.0,) * labels.ndim
    sizes = RegionSizes(labels, region_count)
    boundary = pack_bits(find_boundary_pixels(labels))

    scores: Scores = {"k": region_count, **dict.fromkeys(_WORST_CASE_REDUCERS)}
    if truths := drop_empty_truths(truths):
        regions = RegionPixels(labels, sizes.area)
        radii = compute_tolerance_radii(tolerance, spacing)
        dilated_boundary = dilate_bits(boundary, radii)
        rows = [_score_boundary(truth, boundary, dilated_boundary, radii) for truth in truths]
        for row, truth in zip(rows, truths, strict=True):
            table = regions.count_overlaps(truth.labels, truth.max_label)
            max_overlap = np.zeros(len(table.region_area), np.int64)
            row["asa"], row["ue"], row["ue_levinshtein"] = _score_overlaps(table, max_overlap)
        for name, select_worst in _WORST_CASE_REDUCERS.items():
            if values := [row[name] for row in rows if name in row]:
                scores[name] = float(fmean(values) if annotators == "mean" else select_worst(values))
    return scores | {
        "co": _compute_compactness(sizes, spacing),
        "ev": None if image is None else _compute_explained_variation(labels, sizes.area, image),
        "contour_density": count_bits(boundary.ravel(), boundary.ravel())[0] / int(sizes.area.sum()),
        "disconnected": int(np.count_nonzero(np.bincount(find_component_labels(labels)) > 1)),
    }


def renumber_scored_regions(ids: np.ndarray, mask: np.ndarray | None) -> tuple[np.ndarray, int]:
    """Return `ids` as labels 1..n with 0 outside `mask`, and n. Reject an empty mask."""
    labels, region_count = renumber_labels(ids, mask)
    if region_count == 0:
        raise InputError("mask is empty; expected at least one nonzero pixel to score")
    return labels, region_count


def compute_tolerance_radii(tolerance: int, spacing: Sequence[float]) -> list[int]:
    """Return `tolerance`, which is in units of the smallest spacing, as a rounded pixel radius per axis."""
    return [math.floor(min(tolerance, 2**31) * min(spacing) / side + 0.5) for side in spacing]


def _score_boundary(
    truth: Truth, boundary: np.ndarray, dilated_boundary: np.ndarray, radii: Sequence[int]
) -> dict[str, float]:
    """Return the recall and precision of a `boundary` bitset, omitting either one if it is undefined."""
    reference = truth.clear_void(truth.boundary, radii)
    predicted = truth.clear_void(boundary, radii)
    counts = {
        "br": count_bits(reference.ravel(), dilated_boundary.ravel()),
        "bp": count_bits(predicted.ravel(), dilate_bits(reference, radii).ravel()),
    }
    return {name: hits / pixel_count for name, (pixel_count, hits) in counts.items() if pixel_count}


def _compute_compactness(sizes: RegionSizes, spacing: Sequence[float]) -> float:
    """Return the size-weighted mean isoperimetric quotient: 4πA/P² in 2-D, 36πV²/S³ in 3-D."""
    ndim = len(spacing)
    sides = [side / min(spacing) for side in spacing]
    volume = sizes.area * math.prod(sides)
    quotient = (4 if ndim == 2 else 36) * np.pi * volume ** (ndim - 1) / sizes.compute_surface(sides) ** ndim
    return float((quotient * volume).sum() / volume.sum())


@kernel
def _score_overlaps(table: Overlaps, max_overlap: np.ndarray) -> tuple[float, float, float]:
    """Return the scores `asa`, `ue` and `ue_levinshtein`. `max_overlap` is zeroed scratch, by region."""
    pixel_count = correct_area = leaked_area = area_ratio_sum = 0.0
    for entry in range(len(table.intersection)):
        region, overlap = table.region[entry], table.intersection[entry]
        area = table.region_area[region]
        max_overlap[region] = max(max_overlap[region], overlap)
        leaked_area += min(overlap, area - overlap)
        area_ratio_sum += area / table.truth_area[table.truth[entry]]
        pixel_count += overlap
    for overlap in max_overlap:
        correct_area += overlap
    label_count = 0
    for area in table.truth_area:
        label_count += area != 0
    return correct_area / pixel_count, leaked_area / pixel_count, max(area_ratio_sum / label_count - 1, 0)


def _compute_explained_variation(labels: np.ndarray, area: np.ndarray, image: Image) -> float | None:
    """Return the fraction of the image variance that lies between regions, or None for a constant image."""
    check_shape("label map", labels.shape, image.shape)
    if image.mask is not None:  # transparent and NaN pixels have no color
        labels = labels * image.mask
        area = RegionSizes(labels, len(area)).area
    if not area.any():
        return None
    if area.sum() < image.area:  # unscored pixels must not affect the intensity scaling
        image = image._replace(mask=labels != 0)
    mean, variance = compute_moments(labels, len(area), scale_intensities(image))
    between = (area @ (mean - area @ mean / area.sum()) ** 2).sum()
    within = (area @ variance).sum()
    return float(between / (between + within)) if between + within > 1e-9 else None
