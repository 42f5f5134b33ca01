"""COCO annotations of region outlines."""

import math
from itertools import chain
from typing import Any

import numpy as np

from qemsp_cli.applications.polygons import Geometry

_SUBPIXELS = 5  # pycocotools draws a polygon's edges on a grid of this resolution


def create_annotation(geometry: Geometry, height: int, width: int) -> dict[str, Any]:
    """Return the area, box and segmentation of `geometry`, whose vertices are pixel corners."""
    polygons = [geometry["coordinates"]] if geometry["type"] == "Polygon" else geometry["coordinates"]
    # Lists of x, y, x, y and so on. For rings this short, they are faster than arrays.
    rings = [list(map(math.trunc, chain.from_iterable(ring))) for polygon in polygons for ring in polygon]
    segmentation: Any
    if len(rings) == len(polygons):
        segmentation = [ring[:-2] for ring in rings]
        area = sum(map(_compute_area, rings))
    else:  # a COCO polygon cannot have holes
        counts = _encode_runs([np.reshape(ring, (-1, 2)) for ring in rings], height, width)
        segmentation = {"size": [height, width], "counts": counts}
        area = sum(counts[1::2])
    left, top = (min(min(ring[axis::2]) for ring in rings) for axis in range(2))
    right, bottom = (max(max(ring[axis::2]) for ring in rings) for axis in range(2))
    box = [left, top, right - left, bottom - top]
    # Training and scoring skip a crowd, and readers recognize run lengths by their type.
    return {"iscrowd": 0, "area": area, "bbox": box, "segmentation": segmentation}


def _compute_area(ring: list[int]) -> float:
    return abs(math.sumprod(ring[:-2:2], ring[3::2]) - math.sumprod(ring[2::2], ring[1:-2:2])) / 2


def _encode_runs(rings: list[np.ndarray], height: int, width: int) -> list[int]:
    """Return the alternating lengths of the runs outside and inside closed `rings`, in column-major order.

    Oblique edges are rasterized as in pycocotools, so that the runs fit the neighbors' decoded polygons.
    """
    edges = _SUBPIXELS * np.concatenate([np.stack([ring[:-1], ring[1:]], axis=1) for ring in rings])
    edges = edges[edges[:, 0, 0] != edges[:, 1, 0]]  # a vertical edge starts or ends no run
    vectors = edges[:, 1] - edges[:, 0]
    # An edge is sampled once per subpixel of its longer axis, in ascending order.
    lengths = np.take_along_axis(vectors, np.abs(vectors).argmax(axis=1, keepdims=True), axis=1)
    origins = np.where(lengths > 0, edges[:, 0], edges[:, 1])
    step_counts = np.abs(lengths[:, 0])
    indices = np.repeat(np.arange(len(edges)), step_counts)
    steps = (np.arange(len(indices)) - (step_counts.cumsum() - step_counts)[indices])[:, np.newaxis]
    before, after = (
        (origins[indices] + (vectors / lengths)[indices] * step + 0.5).astype(np.int64)
        for step in (steps, steps + 1)
    )
    x, y = np.minimum(before, after).T
    crosses_center = (before[:, 0] != after[:, 0]) & (x % _SUBPIXELS == _SUBPIXELS // 2)
    offsets = x // _SUBPIXELS * height + (y + _SUBPIXELS // 2) // _SUBPIXELS
    offsets, crossing_counts = np.unique(offsets[crosses_center], return_counts=True)
    is_transition = (crossing_counts % 2 == 1) & (offsets < height * width)
    return np.diff(offsets[is_transition], prepend=0, append=height * width).tolist()
