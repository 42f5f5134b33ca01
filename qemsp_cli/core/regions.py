"""Region statistics (area, mean and variance), which merge and split in constant time.

Dong et al. keep a covariance matrix per region, but only its diagonal enters their energy. Coordinates are
stored in groups of LANES: the position first, then the features.
"""

from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable
from numpy import float32, uint32, uint64

from qemsp_cli.core.color import STEPS_PER_UNIT
from qemsp_cli.core.labeling import append_run_ends, as_volume
from qemsp_cli.core.simd import (
    LANES,
    ROW_VECTOR_SIZE,
    Lanes,
    load_float64_lanes,
    load_lanes,
    make_float64_lanes,
    make_zero_lanes,
    reduce_sum,
    store_vector,
)
from qemsp_cli.jit import inline, kernel

POSITION = 0  # the group that holds (y, x, z, 0), in pixels from the image's corner
Cell = tuple[int, int, int]  # the size in pixels, along z, y and x, of one element of a downsampled array
PIXEL = (1, 1, 1)
_SUMS, _SQUARES = 0, 1


class Regions(NamedTuple):
    """The statistics of label r, in row r. Row 0 is empty."""

    area: np.ndarray  # (n + 1,) float32, in pixels
    mean: np.ndarray  # (n + 1, groups, LANES) float32
    variance: np.ndarray  # the same shape
    groups: tuple[int, ...]  # a tuple's length is known to the compiler, which unrolls loops over it

    @property
    def centroid(self) -> np.ndarray:
        return self.mean[:, POSITION, :2]

    @property
    def color(self) -> np.ndarray:
        return self.mean[:, POSITION + 1 :].reshape(len(self.area), -1)

    def select_rows(self, rows: np.ndarray) -> Regions:
        """Return a copy of the statistics at the indices `rows`."""
        return Regions(self.area[rows], self.mean.take(rows, 0), self.variance.take(rows, 0), self.groups)


@register_jitable
def allocate_regions(count: int, groups: tuple[int, ...]) -> Regions:
    """Return zeroed statistics for labels 0..count."""
    shape = count + 1, len(groups), LANES
    return Regions(np.zeros(count + 1, float32), np.zeros(shape, float32), np.zeros(shape, float32), groups)


@register_jitable
def truncate_regions(regions: Regions, count: int) -> Regions:
    """Return a view of the statistics of labels 0..count."""
    end = count + 1
    return Regions(regions.area[:end], regions.mean[:end], regions.variance[:end], regions.groups)


def get_lane_groups(features: np.ndarray) -> tuple[int, ...]:
    """Return the indices of the lane groups for the position and (..., C) `features`."""
    return tuple(range(1 + features.shape[-1] // LANES))


def compute_region_statistics(labels: np.ndarray, count: int, features: np.ndarray) -> Regions:
    """Return the statistics of labels 1..count of a 2-D or 3-D label map."""
    volume = features.reshape(-1, *features.shape[-3:])
    return measure_regions(as_volume(labels), count, volume, PIXEL, get_lane_groups(features))[0]


@register_jitable
def measure_regions(
    labels: np.ndarray, count: int, features: np.ndarray, cell: Cell, groups: tuple[int, ...]
) -> tuple[Regions, np.ndarray]:
    """Return the statistics and exact cell counts of (Z, H, W) `labels`, which may be padded."""
    regions = allocate_regions(count, groups)
    cell_counts = np.zeros(count + 1, np.int64)
    moments = np.zeros((count + 1, len(groups), 2, LANES))
    run_starts = np.zeros(features.shape[2] + 2 + ROW_VECTOR_SIZE, uint32)
    _accumulate_runs(labels, features, regions, moments, run_starts, np.zeros((len(run_starts), 2, LANES)))
    _finalize_moments(moments, cell, regions, cell_counts)
    return regions, cell_counts


@inline
def get_offset(regions: Regions, region: int, group: int) -> int:
    """Return the flat index of (region, group) for `load_lanes` and `store_vector`, with constant strides."""
    return (region * len(regions.groups) + group) * LANES


@inline
def load_feature(regions: Regions, features: np.ndarray, pixel: int, group: int) -> Lanes:
    """Return one lane group of the features at the flat index `pixel`, in CIELAB units."""
    offset = (pixel * (len(regions.groups) - 1) + group - 1) * LANES
    return load_lanes(features, offset) * (1 / STEPS_PER_UNIT)


@inline
def add_pixels(
    regions: Regions, region: int, group: int, fraction: float32, mean: Lanes, variance: Lanes
) -> None:
    """Add pixels that are `fraction` of the union (Eq. 5, 6), or remove them if it is negative (Eq. 7, 8)."""
    offset = get_offset(regions, region, group)
    old_mean, old_variance = load_lanes(regions.mean, offset), load_lanes(regions.variance, offset)
    delta = mean - old_mean
    new_variance = (old_variance + delta * delta * fraction) * (float32(1) - fraction) + variance * fraction
    store_vector(regions.mean, offset, old_mean + delta * fraction)
    store_vector(regions.variance, offset, new_variance)


@inline
def add_area(regions: Regions, region: int, area: float32) -> float32:
    """Add `area` to a region, and return it as a fraction of the new area."""
    regions.area[region] += area
    return area / regions.area[region]


@inline
def merge_statistics(regions: Regions, target: int, source: int) -> None:
    """Add the statistics of region `source` to those of region `target`."""
    fraction = add_area(regions, target, regions.area[source])
    for group in range(len(regions.groups)):
        offset = get_offset(regions, source, group)
        mean, variance = load_lanes(regions.mean, offset), load_lanes(regions.variance, offset)
        add_pixels(regions, target, group, fraction, mean, variance)


@inline
def compute_quadratic_error(regions: Regions, weight: np.ndarray, a: int, b: int) -> float32:
    """Return the energy that a merge adds: |A||B| / (|A| + |B|) times the squared distance of the means."""
    distance = make_zero_lanes()
    for group in range(len(regions.groups)):
        mean_a = load_lanes(regions.mean, get_offset(regions, a, group))
        delta = mean_a - load_lanes(regions.mean, get_offset(regions, b, group))
        distance += delta * delta * load_lanes(weight, group * LANES)
    return regions.area[a] * (regions.area[b] / (regions.area[a] + regions.area[b])) * reduce_sum(distance)


@kernel
def _accumulate_runs(
    labels: np.ndarray,
    features: np.ndarray,
    regions: Regions,
    moments: np.ndarray,
    starts: np.ndarray,
    prefix_sums: np.ndarray,
) -> None:
    """Add each run of one label to `moments` as a difference of prefix sums, which are exact integers."""
    depth, height, width = features.shape[:3]
    z_padding, padding = (len(labels) - depth) // 2, (labels.shape[1] - height) // 2
    for z, y in np.ndindex(depth, height):
        row = labels[z + z_padding, y + padding, padding:]
        run_count = append_run_ends(row, 0, width, starts[1:], 0)
        for run in range(run_count):
            starts[uint64(run + 1)] += 1
        for run in range(run_count):
            length = float(starts[run + 1] - starts[run])
            center = make_float64_lanes(y, starts[run] + (length - 1) / 2, z, 1)  # the last lane counts cells
            variance = make_float64_lanes(0, (length * length - 1) * (1 / 12), 0, 0)
            offset = 2 * get_offset(regions, row[starts[run]], POSITION)
            _add_moments(moments, offset, center * length, (center * center + variance) * length)
        for group in range(POSITION + 1, len(regions.groups)):
            sums = squares = make_float64_lanes(0, 0, 0, 0)
            for x in range(width):
                pixel = (z * height + y) * width + x
                value = load_float64_lanes(features, (pixel * (len(regions.groups) - 1) + group - 1) * LANES)
                sums += value
                squares += value * value
                store_vector(prefix_sums, (2 * x + 2 + _SUMS) * LANES, sums)
                store_vector(prefix_sums, (2 * x + 2 + _SQUARES) * LANES, squares)
            for run in range(run_count):
                start, end = np.int64(starts[run]) * 2 * LANES, np.int64(starts[run + 1]) * 2 * LANES
                sums = load_float64_lanes(prefix_sums, end) - load_float64_lanes(prefix_sums, start)
                squares = load_float64_lanes(prefix_sums, end + LANES)
                squares = squares - load_float64_lanes(prefix_sums, start + LANES)
                _add_moments(moments, 2 * get_offset(regions, row[starts[run]], group), sums, squares)


@inline
def _add_moments(moments: np.ndarray, offset: int, sums: Lanes, squares: Lanes) -> None:
    store_vector(moments, offset, load_float64_lanes(moments, offset) + sums)
    store_vector(moments, offset + LANES, load_float64_lanes(moments, offset + LANES) + squares)


@kernel
def _finalize_moments(moments: np.ndarray, cell: Cell, regions: Regions, cell_counts: np.ndarray) -> None:
    """Fill `regions` and `cell_counts` from the sums and sums of squares in `moments`."""
    cell_size = make_float64_lanes(cell[1], cell[2], cell[0], 0)
    for region in range(1, len(cell_counts)):
        cell_counts[region] = count = moments[region, POSITION, _SUMS, -1]
        regions.area[region] = count * cell[0] * cell[1] * cell[2]
        for group in range(len(regions.groups)):
            mean = load_float64_lanes(moments, (region, group, _SUMS)) / count
            variance = load_float64_lanes(moments, (region, group, _SQUARES)) / count - mean * mean
            if group == POSITION:
                mean, variance = (mean + 0.5) * cell_size, variance * cell_size * cell_size
            else:
                mean, variance = mean * (1 / STEPS_PER_UNIT), variance * (1 / STEPS_PER_UNIT**2)
            store_vector(regions.mean, get_offset(regions, region, group), mean)
            store_vector(regions.variance, get_offset(regions, region, group), variance)
