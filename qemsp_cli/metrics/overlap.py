"""The sparse contingency table of two label maps, such as superpixels and ground truth."""

from typing import NamedTuple

import numpy as np

from qemsp_cli.jit import inline, kernel

_BLOCK_SIZE = np.uint64(8)


class Overlaps(NamedTuple):
    """One entry per overlapping pair of labels, sorted by region. Pixels with label 0 are excluded."""

    region: np.ndarray
    truth: np.ndarray
    intersection: np.ndarray  # in pixels
    region_area: np.ndarray  # indexed by label, as is `truth_area`
    truth_area: np.ndarray

    def find_majority_labels(self, region_count: int) -> np.ndarray:
        """Return the majority truth label of regions 0..region_count: the lowest in a tie, 0 for none."""
        order = np.lexsort((self.truth, -self.intersection, self.region))
        largest_entries = order[np.diff(self.region, prepend=0) != 0]
        majority = np.zeros(region_count + 1, np.int32)
        majority[self.region[largest_entries]] = self.truth[largest_entries]
        return majority


class RegionPixels:
    """The pixel indices of a label map, sorted by region once for any number of overlap tables."""

    def __init__(self, labels: np.ndarray, area: np.ndarray) -> None:
        self._ends = np.append(0, area.cumsum())
        self._pixels = np.empty(self._ends[-1], np.uint32)
        self._table = np.empty((len(self._pixels) + 1, 3), np.int32)  # untouched pages use no memory
        _sort_pixels(labels.reshape(-1), self._ends.copy(), self._pixels)

    def count_overlaps(self, truth: np.ndarray, max_label: int) -> Overlaps:
        """Return the overlaps with `truth`, a map of the same shape with labels 0..max_label."""
        counts = np.zeros(max_label + 1, np.int32)
        entry_count = _fill_table(self._pixels, self._ends, truth.reshape(-1), counts, self._table)
        region, truth_label, area = self._table[:entry_count].T.astype(np.int64, order="C")
        return Overlaps(region, truth_label, area, np.bincount(region, area), np.bincount(truth_label, area))


@kernel
def _sort_pixels(labels: np.ndarray, cursors: np.ndarray, pixels: np.ndarray) -> None:
    """Fill `pixels` by counting sort. `cursors[r - 1]` is the write offset of region r."""
    region = offset = 0
    for pixel in range(len(labels)):
        if labels[pixel] != region:
            cursors[region - 1] = offset  # label 0 uses the spare last cursor
            region = labels[pixel]
            offset = cursors[region - 1]
        if region != 0:
            pixels[np.uint64(offset)] = pixel
            offset += 1


@kernel
def _fill_table(
    pixels: np.ndarray, ends: np.ndarray, truth: np.ndarray, counts: np.ndarray, table: np.ndarray
) -> int:
    """Write (region, truth label, area) rows to `table` and return their count. `counts` must be zero."""
    entry_count = 0
    for region in range(1, len(ends)):
        first_entry = entry_count
        region_pixels = pixels[ends[region - 1] : ends[region]]
        end, area = np.uint64(0), np.uint64(len(region_pixels))
        while end < area:
            start = end
            label = truth[region_pixels[end]]
            # Most regions lie within one truth region, so runs are long and are skipped in blocks.
            while end + _BLOCK_SIZE <= area and _is_block_uniform(truth, region_pixels, end, label):
                end += _BLOCK_SIZE
            while end < area and truth[region_pixels[end]] == label:
                end += np.uint64(1)
            if label != 0:
                table[entry_count, 0], table[entry_count, 1] = region, label
                entry_count += counts[label] == 0
                counts[label] += end - start
        for entry in range(first_entry, entry_count):
            table[entry, 2] = counts[table[entry, 1]]
            counts[table[entry, 1]] = 0
    return entry_count


@inline
def _is_block_uniform(truth: np.ndarray, pixels: np.ndarray, start: int, label: int) -> bool:
    for offset in range(_BLOCK_SIZE):  # noqa: SIM110 - Numba has no generator expressions
        if truth[pixels[start + offset]] != label:
            return False
    return True
