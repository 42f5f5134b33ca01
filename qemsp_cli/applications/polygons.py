"""Region outlines, traced along pixel edges by GDAL, and simplified as a coverage by GEOS."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, pairwise
from typing import Any

import numpy as np

Geometry = dict[str, Any]  # a GeoJSON Polygon, or a MultiPolygon for a disconnected region
_IDENTITY = (1, 0, 0, 0, 1, 0)  # x is the column and y the row, from the top left corner
_STRIP_PIXELS = 1 << 23
# GEOS limits the area of a removed triangle. Scaled by this, its tolerance is near the median superpixel's
# largest displacement.
_TOLERANCE_SCALE = 1.25


def trace_polygons(
    labels: np.ndarray, mask: np.ndarray | None = None, transform: Sequence[float] = _IDENTITY
) -> dict[int, Geometry]:
    """Return the geometries of (H, W) int32 `labels`, in label order. `mask` defaults to `labels > 0`."""
    from rasterio import Affine, features

    components = defaultdict(list)
    for shape, label in features.shapes(labels, labels > 0 if mask is None else mask, 4, Affine(*transform)):
        components[int(label)].append(shape["coordinates"])
    return {label: _create_geometry(polygons) for label, polygons in sorted(components.items())}


def _create_geometry(polygons: list[Any]) -> Geometry:
    if len(polygons) == 1:
        return {"type": "Polygon", "coordinates": polygons[0]}
    return {"type": "MultiPolygon", "coordinates": polygons}


def trace_simplified_polygons(
    labels: np.ndarray, tolerance: float | None, transform: Sequence[float] = _IDENTITY
) -> dict[int, Geometry]:
    """Return the geometries of the positive `labels`, simplified by `tolerance` pixels before `transform`."""
    if not tolerance:
        return trace_polygons(labels, None, transform)
    import shapely

    # Label 0 is part of the coverage, so that a mask's outline is simplified but the image's is not.
    geometries = trace_polygons(labels, np.ones(labels.shape, bool))
    coverage = _insert_junctions(to_multipolygons(list(geometries.values())), labels.shape[1])
    coverage = shapely.coverage_simplify(coverage, _TOLERANCE_SCALE * tolerance, simplify_boundary=False)
    parts, indices = shapely.get_parts(coverage, return_index=True)
    _, points, offsets = shapely.to_ragged_array(shapely.multipolygons(parts, indices=indices))
    a, b, c, d, e, f = transform
    x, y = points.T
    items: list[Any] = list(zip((a * x + b * y + c).tolist(), (d * x + e * y + f).tolist(), strict=True))
    for boundaries in offsets:  # group the points, then the rings, then the polygons
        items = [items[start:stop] for start, stop in pairwise(boundaries.tolist())]
    return {label: _create_geometry(item) for label, item in zip(geometries, items, strict=True) if label}


def _insert_junctions(multipolygons: np.ndarray, width: int) -> np.ndarray:
    """Return `multipolygons` with their neighbors' corners as vertices, which a coverage requires."""
    import shapely

    strides = np.array([1, width + 1])
    corners = shapely.get_coordinates(multipolygons).astype(np.int64) @ strides
    geometry_type, points, (ring_offsets, *offsets) = shapely.to_ragged_array(
        shapely.segmentize(multipolygons, 1)
    )
    points = points.round()
    is_corner = np.isin(points.astype(np.int64) @ strides, corners, kind="table")
    ring_offsets = np.append(0, is_corner.cumsum())[ring_offsets]
    return shapely.from_ragged_array(geometry_type, points[is_corner], (ring_offsets, *offsets))


def to_multipolygons(geometries: list[Geometry]) -> np.ndarray:
    """Return shapely's MultiPolygons, through ragged arrays, which take a quarter of the time of `shape`."""
    import shapely

    parts = [
        [item["coordinates"]] if item["type"] == "Polygon" else item["coordinates"] for item in geometries
    ]
    offsets: list[np.ndarray] = []
    for _ in range(3):  # flatten the polygons, then the rings, then the points
        offsets.insert(0, np.cumsum([0, *map(len, parts)]))
        parts = list(chain.from_iterable(parts))
    points = np.fromiter(chain.from_iterable(parts), float).reshape(-1, 2)
    return shapely.from_ragged_array(shapely.GeometryType.MULTIPOLYGON, points, offsets)


def trace_polygons_in_strips(
    labels: np.ndarray, nodes: Mapping[str, np.ndarray], transform: Sequence[float], tolerance: float = 0
) -> Iterator[tuple[np.ndarray, list[Geometry]]]:
    """Yield (row indices into `nodes`, geometries) for the regions that start in each strip of rows."""
    a, b, c, d, e, f = transform
    ids = nodes["label"]
    if not len(ids):
        return
    if tolerance:  # separate strips could simplify a shared border differently
        yield np.arange(len(ids)), list(trace_simplified_polygons(labels, tolerance, transform).values())
        return
    # A strip extends to the bottom of its regions. That overlap should be a small fraction of its height.
    height = max(_STRIP_PIXELS // labels.shape[1], 4 * int(np.median(nodes["bottom"] - nodes["top"])))
    strip_by_label = np.full(ids.max() + 1, -1, np.int32)
    strip_by_label[ids] = strips = nodes["top"] // height
    for strip in np.unique(strips):
        rows = np.flatnonzero(strips == strip)
        top = int(nodes["top"][rows].min())
        window = np.ascontiguousarray(labels[top : nodes["bottom"][rows].max()])
        window_transform = (a, b, c + b * top, d, e, f + e * top)
        geometries = trace_polygons(window, (strip_by_label == strip)[window], window_transform)
        yield rows, [geometries[label] for label in ids[rows].tolist()]
