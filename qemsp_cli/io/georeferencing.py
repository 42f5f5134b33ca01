"""Region table columns that derive from image metadata: map coordinates, physical sizes and band names."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from qemsp_cli.io.metadata import ImageMetadata

Table = dict[str, np.ndarray]
_GEOCENTRIC_CRS = "EPSG:4978"  # meters from the Earth's center


def attach_georeference(nodes: Table, metadata: ImageMetadata) -> Table:
    """Return `nodes` with the map coordinates, physical sizes and named bands that `metadata` provides."""
    centroid = [nodes[name] for name in ("centroid_x", "centroid_y", "centroid_z") if name in nodes]
    georeference = metadata.georeference
    columns: Table = {}
    if georeference and georeference.transform and len(centroid) == 2:
        columns = _compute_map_columns(nodes, georeference.transform, georeference.crs)
    elif metadata.affine is not None:
        affine = np.asarray(metadata.affine)
        world = affine[:3, : len(centroid)] @ centroid + affine[:3, 3:]
        columns = dict(zip(("map_x", "map_y", "map_z"), world, strict=True))
    if georeference is None and metadata.spacing is not None:
        size_column = "true_volume" if len(centroid) == 3 else "true_area"
        columns[size_column] = nodes["area"] * float(math.prod(metadata.spacing))
    for statistic in ("mean", "std", "min", "max") if "min_0" in nodes else ("mean", "std"):
        for band, name in _sanitize_band_names(metadata.band_names or ()):
            columns[f"{statistic}_{name}"] = nodes[f"{statistic}_{band}"]
    return nodes | columns


def _compute_map_columns(nodes: Table, transform: tuple[float, ...], crs: str | None) -> Table:
    """Return centroids and areas in map units, and areas in m² on the ellipsoid if `crs` is terrestrial."""
    a, b, c, d, e, f = transform[:6]
    column = nodes["centroid_x"] + 0.5
    row = nodes["centroid_y"] + 0.5
    x = a * column + b * row + c
    y = d * column + e * row + f
    table = {"map_x": x, "map_y": y, "map_area": nodes["area"] * float(abs(a * e - b * d))}
    if crs is None or not len(x):
        return table
    from rasterio import Env, warp
    from rasterio._err import CPLE_BaseError  # the errors of `warp.transform` have no public base class

    def project_offset(dx: float, dy: float) -> np.ndarray:
        return np.array(warp.transform(crs, _GEOCENTRIC_CRS, x + dx, y + dy, np.zeros_like(x)))

    with suppress(CPLE_BaseError), Env(), np.errstate(invalid="ignore"):  # a local grid, or another planet
        width, height = (
            project_offset(-dx / 2, -dy / 2) - project_offset(dx / 2, dy / 2) for dx, dy in ((a, d), (b, e))
        )
        table["true_area"] = nodes["area"] * np.linalg.norm(np.cross(width, height, axis=0), axis=0)
    return table


def _sanitize_band_names(band_names: Sequence[str]) -> Iterator[tuple[int, str]]:
    """Yield each named band's index and an identifier that is unique, ignoring case, and is no band index."""
    used_names = {str(band) for band in range(len(band_names))}
    for band, text in enumerate(band_names):
        if (name := re.sub(r"\W+", "_", text).strip("_")) and name != str(band):
            while name.casefold() in used_names:
                name += f"_{band}"
            used_names.add(name.casefold())
            yield band, name
