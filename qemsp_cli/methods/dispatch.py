"""Dispatch of a segmentation request to its method, for the API and the commands."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from qemsp_cli.core.image import Image
from qemsp_cli.methods.qem.features.channels import Guides
from qemsp_cli.methods.qem.hierarchy import build_merge_tree
from qemsp_cli.methods.qem.segmentation import generate_superpixels
from qemsp_cli.settings import Felzenszwalb, MeanShift, Qem, Settings, Slic, Watershed

Segmentations = Iterator[tuple[Any, np.ndarray]]  # pairs of a requested value and its labels


class SegmentationRequest(NamedTuple):
    """A method's settings, and the counts or sizes for which to compute a label map."""

    settings: Settings
    variable: str | None = None  # "k" or "size"; None if the method or `init` determines the count
    values: Sequence[Any] = (None,)
    is_nested: bool = False

    def resolve_count(self, value: Any, area: int) -> int:
        """Return the superpixel count that `value` requests for an image of `area` pixels."""
        if self.variable == "size":
            return max(round(area / value), 1)
        return value or 1

    def sort_values(self) -> list[Any]:
        """Return `values` in order of decreasing superpixel count."""
        return sorted(self.values, reverse=self.variable == "k")


def generate_segmentations(
    image: Image,
    request: SegmentationRequest,
    guides: Guides,
    threads: int | None,
    report_progress: Callable[[float], None] | None = None,
) -> Segmentations:
    """Return an iterator of (value, labels) for `request.values`, in order of decreasing count."""
    area = image.area if request.variable == "size" else 0
    count_by_value = {value: request.resolve_count(value, area) for value in request.sort_values()}
    counts = list(dict.fromkeys(count_by_value.values()))
    results: Segmentations
    match request.settings:
        case Qem() as settings if request.is_nested:
            tree = build_merge_tree(image, counts[0], settings, guides, threads)
            results = ((k, tree.extract_labels(k)) for k in counts)
        case Qem() as settings:
            results = generate_superpixels(image, counts, settings, guides, threads, progress=report_progress)
        case Slic() as settings:
            from qemsp_cli.methods.slic import segment_slic

            results = ((k, segment_slic(image, k, settings)) for k in counts)
        case Watershed() as settings:
            from qemsp_cli.methods.classical.watershed import segment_watershed

            results = segment_watershed(image, counts, settings, threads)
        case MeanShift() as settings:
            from qemsp_cli.methods.classical.meanshift import segment_meanshift

            results = zip(counts, [segment_meanshift(image, settings, threads)], strict=True)
        case Felzenszwalb() as settings:
            from qemsp_cli.methods.classical.felzenszwalb import segment_felzenszwalb

            results = zip(counts, [segment_felzenszwalb(image, settings, threads)], strict=True)
    return ((value, labels) for k, labels in results for value, count in count_by_value.items() if count == k)
