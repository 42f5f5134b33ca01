"""The Berkeley benchmark's boundary and region scores (Martin et al. 2004; Arbeláez et al. 2011)."""

import math
from collections.abc import Sequence
from statistics import fmean

import numpy as np

from qemsp_cli.core.image import check_shape
from qemsp_cli.core.measures import RegionSizes
from qemsp_cli.errors import InputError
from qemsp_cli.jit import inline, kernel
from qemsp_cli.metrics.bitset import build_point_set, pack_bits
from qemsp_cli.metrics.dataset import BoundaryCounts
from qemsp_cli.metrics.matching import count_matches, find_matched_points
from qemsp_cli.metrics.overlap import Overlaps, RegionPixels
from qemsp_cli.metrics.superpixel import renumber_scored_regions
from qemsp_cli.metrics.truth import Truth, drop_empty_truths

MATCH_RADIUS_FRACTION = 0.0075  # of the image diagonal
# The neighbors x1..x8 of Lam, Lee and Suen 1992 as (dy, dx): east first, then counterclockwise.
_NEIGHBOR_OFFSETS = np.array([(0, 1), (-1, 1), (-1, 0), (-1, -1), (0, -1), (1, -1), (1, 0), (1, 1)])


def compute_boundary_counts(
    ids: np.ndarray, truths: Sequence[Truth], mask: np.ndarray | None
) -> BoundaryCounts:
    """Return the terms that one (H, W) label map contributes to a dataset's boundary scores."""
    if ids.ndim != 2:
        raise InputError(f"boundary metrics require 2-D images, not {ids.ndim}-D; use the superpixel metrics")
    labels, region_count = renumber_scored_regions(ids, mask)
    if not (truths := drop_empty_truths(truths)):
        raise InputError("boundary metrics require ground truth, but truths is empty")
    radius = MATCH_RADIUS_FRACTION * math.hypot(*labels.shape)
    radii = (int(radius),) * 2
    contours = pack_bits(extract_contours(labels))
    predicted = build_point_set(np.bitwise_or.reduce([truth.clear_void(contours, radii) for truth in truths]))
    references = [build_point_set(truth.clear_void(_pack_contours(truth), radii)) for truth in truths]
    if len(references) == 1:  # which points are matched matters only with several annotators
        precision_hits = recall_hits = count_matches(predicted, references[0], radius)
    else:
        is_matched = np.array([find_matched_points(predicted, points, radius) for points in references])
        precision_hits = int(is_matched.any(axis=0).sum())
        recall_hits = int(is_matched.sum())

    regions = RegionPixels(labels, RegionSizes(labels, region_count).area)
    tables = [regions.count_overlaps(truth.labels, truth.max_label) for truth in truths]
    return BoundaryCounts(
        matched_predicted_count=precision_hits,
        predicted_count=len(predicted.x),
        matched_truth_count=recall_hits,
        truth_count=sum(len(points.x) for points in references),
        covered_area=sum(map(_compute_covered_area, tables)),
        truth_area=sum(int(table.intersection.sum()) for table in tables),
        rand_index=fmean(map(_compute_rand_index, tables)),
        voi=fmean(map(_compute_variation_of_information, tables)),
    )


def _pack_contours(truth: Truth) -> np.ndarray:
    """Return an annotator's masked contours as a bitset, extracting and caching them if none are stored."""
    if truth.contours is None:
        truth.contours = extract_contours(truth.filled_labels)
    check_shape("map of contours", truth.contours.shape, truth.labels.shape, "truth")
    return pack_bits(truth.contours if truth.mask is None else truth.contours & truth.mask)


def _compute_covered_area(table: Overlaps) -> float:
    """Return the sum of the truth regions' areas, each weighted by its best intersection over union."""
    union = table.region_area[table.region] + table.truth_area[table.truth] - table.intersection
    best_iou = np.zeros(len(table.truth_area))
    np.maximum.at(best_iou, table.truth, table.intersection / union)
    return float(best_iou @ table.truth_area)


def _compute_rand_index(table: Overlaps) -> float:
    pixel_count = float(table.intersection.sum())
    areas = (table.region_area, table.truth_area, table.intersection)
    region_pairs, truth_pairs, common_pairs = (np.square(area, dtype=float).sum() for area in areas)
    disagreements = region_pairs + truth_pairs - 2 * common_pairs
    return float(1 - disagreements / max(pixel_count * (pixel_count - 1), 1))


def _compute_variation_of_information(table: Overlaps) -> float:
    area_product = table.region_area[table.region] * table.truth_area[table.truth]
    information = np.log2(area_product / table.intersection**2)
    return float(table.intersection @ information / table.intersection.sum())


def extract_contours(labels: np.ndarray) -> np.ndarray:
    """Return the boundaries of (H, W) `labels` as a boolean array, thinned to a width of one pixel."""
    padded = np.zeros(np.add(labels.shape, 2), bool)
    _mark_boundary_blocks(labels, padded)
    pixels = np.flatnonzero(padded)
    flat_offsets = _NEIGHBOR_OFFSETS @ np.array([labels.shape[1] + 2, 1])
    _thin_boundaries(padded.reshape(-1), pixels, flat_offsets, np.empty_like(pixels))
    return padded[1:-1, 1:-1]


@kernel
def _mark_boundary_blocks(labels: np.ndarray, padded: np.ndarray) -> None:
    """Set each pixel that is the top left of a 2×2 block with two regions. `padded` is (H + 2, W + 2)."""
    last = labels.shape[1] - 1
    for y in range(len(labels)):
        row, below = labels[y], labels[min(y + 1, len(labels) - 1)]
        right, diagonal = row[1:], below[1:]  # slices let the loop vectorize
        output = padded[y + 1, 1:]
        for x in range(last):
            is_side_boundary = _is_boundary(row[x], right[x]) | _is_boundary(row[x], below[x])
            output[x] = is_side_boundary | _is_boundary(row[x], diagonal[x])
        output[last] = _is_boundary(row[last], below[last])


@inline
def _is_boundary(label: int, neighbor_label: int) -> bool:
    return (label != neighbor_label) & (label != 0) & (neighbor_label != 0)


def _build_thinning_table() -> np.ndarray:
    """Return whether Guo-Hall thinning removes a pixel, indexed by [subiteration, 8-bit neighborhood]."""
    x = np.unpackbits(np.arange(256, dtype=np.uint8)[np.newaxis], axis=0, bitorder="little").astype(bool)
    sides, corners = x[0::2], x[1::2]
    next_sides = np.roll(sides, -1, axis=0)
    is_single_arc = (~sides & (corners | next_sides)).sum(axis=0) == 1
    neighbor_count = np.minimum((sides | corners).sum(axis=0), (corners | next_sides).sum(axis=0))
    is_candidate = is_single_arc & (neighbor_count >= 2) & (neighbor_count <= 3)
    return is_candidate & ~np.array([(x[1] | x[2] | ~x[7]) & x[0], (x[5] | x[6] | ~x[3]) & x[4]])


_IS_REMOVABLE = _build_thinning_table()


@kernel
def _thin_boundaries(image: np.ndarray, pixels: np.ndarray, offsets: np.ndarray, scratch: np.ndarray) -> None:
    """Thin a flattened boolean `image` in place until it is stable. `pixels` lists its set indices."""
    subiteration = unchanged_count = 0
    while unchanged_count < 2:
        removal_count = 0
        for pixel in pixels:
            neighborhood = 0
            for bit in range(8):
                neighborhood |= image[pixel + offsets[bit]] << bit
            scratch[removal_count] = pixel
            removal_count += image[pixel] & _IS_REMOVABLE[subiteration, neighborhood]
        for pixel in scratch[:removal_count]:
            image[pixel] = False
        subiteration = 1 - subiteration
        unchanged_count = 0 if removal_count else unchanged_count + 1
