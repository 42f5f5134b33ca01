"""Ground truth, preprocessed once for scoring any number of label maps."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from qemsp_cli.core.adjacency import find_boundary_pixels
from qemsp_cli.core.image import fill_masked_pixels, intersect_masks
from qemsp_cli.core.labeling import renumber_labels
from qemsp_cli.errors import InputError
from qemsp_cli.metrics.bitset import dilate_bits, pack_bits


class Truth:
    """One annotator's regions as labels in 1..max_label, with 0 for void and masked pixels."""

    def __init__(
        self,
        ids: np.ndarray,
        mask: np.ndarray | None = None,
        void: float | None = None,
        contours: np.ndarray | None = None,
    ) -> None:
        self.mask = mask
        self.contours = contours  # the annotator's thin boundaries, if the file stores them
        self._is_labeled = find_labeled_pixels(ids, void)
        ids = np.asarray(ids)
        is_scored = intersect_masks(mask, self._is_labeled)
        is_narrow_dtype = ids.dtype in (np.uint8, np.uint16)  # unused ids are then cheap, so skip renumbering
        if is_scored is None and is_narrow_dtype and (max_label := int(ids.max()) + 1) < 2**16:
            self.labels, self.max_label = np.add(ids, 1, dtype=np.uint16, order="C"), max_label
        else:
            self.labels, self.max_label = renumber_labels(ids, is_scored)

    @cached_property
    def filled_labels(self) -> np.ndarray:
        """The labels with void pixels assigned to the nearest region, because void often outlines objects."""
        if self._is_labeled is None:
            return self.labels
        filled = fill_masked_pixels(self.labels, self.labels != 0)
        return filled if self.mask is None else filled * self.mask

    @cached_property
    def boundary(self) -> np.ndarray:
        """The boundary pixels of `filled_labels`, as a bitset."""
        return pack_bits(find_boundary_pixels(self.filled_labels))

    def clear_void(self, bits: np.ndarray, radii: Sequence[int]) -> np.ndarray:
        """Return `bits` without the void pixels that are farther than `radii` from every labeled pixel."""
        return bits if self._is_labeled is None else bits & dilate_bits(pack_bits(self.labels != 0), radii)


def find_labeled_pixels(values: np.ndarray, void: float | None) -> np.ndarray | None:
    """Return a mask of the entries that are not `void`, NaN or masked, or None if that is all of them."""
    array = np.asarray(values)
    is_labeled = None if void is None else intersect_masks(array != void, None)
    if array.dtype.kind == "f":
        is_labeled = intersect_masks(is_labeled, array == array)
    if hasattr(values, "mask"):  # avoids the slow import of numpy.ma for other arrays
        is_labeled = intersect_masks(is_labeled, ~np.ma.getmaskarray(values))
    return is_labeled


def drop_empty_truths(truths: Sequence[Truth]) -> list[Truth]:
    """Return the truths that have a labeled pixel. Raise InputError if all are entirely void."""
    if truths and not any(truth.max_label for truth in truths):
        raise InputError("truth has no labeled pixel to score: all are void; check ignore_truth and mask")
    return [truth for truth in truths if truth.max_label]
