"""Region polygons as a GeoPackage in the image's CRS, or as GeoJSON for an image without a CRS."""

import errno
import json
import math
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from itertools import chain, compress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from qemsp_cli.applications.polygons import Geometry, to_multipolygons, trace_polygons_in_strips
from qemsp_cli.errors import InputError, make_missing_extra_error
from qemsp_cli.io.metadata import ImageMetadata
from qemsp_cli.notices import emit_notice

Table = Mapping[str, np.ndarray]
Strips = Iterator[tuple[np.ndarray, list[Geometry]]]  # row indices in the node table, and their geometries
_FIXED_DATE = "1970-01-01T00:00:00.000Z"  # keeps the bytes reproducible
_LAYER = "superpixels"
_SPREAD_PREFIXES = ("std_", "min_", "max_")
_MAX_COLUMNS = 1998  # SQLite's 2,000, minus the feature id and the geometry


def select_polygon_format(metadata: ImageMetadata) -> str:
    """Return "gpkg" for an image with a CRS and a transform, otherwise "geojson"."""
    georeference = metadata.georeference
    return "gpkg" if georeference and georeference.crs and georeference.transform else "geojson"


def check_polygons(metadata: ImageMetadata) -> None:
    """Raise InputError if polygons cannot be written for an image with this metadata."""
    if math.prod(metadata.shape[:-2]) > 1:
        raise InputError(f"has axes {metadata.axes}, but --polygons requires a 2-D image")
    if select_polygon_format(metadata) == "gpkg" and not (find_spec("pyogrio") and find_spec("shapely")):
        raise InputError(str(make_missing_extra_error("--polygons for a georeferenced image", "geo")))


def write_polygons(
    path: Path, labels: np.ndarray, nodes: Table, metadata: ImageMetadata, tolerance: float = 0
) -> None:
    """Write one feature per row of `nodes`, with that row as attributes. `tolerance` is in pixels."""
    check_polygons(metadata)
    crs, transform, *_ = metadata.georeference or (None, None)
    if metadata.georeference and not transform:
        emit_notice("has no affine transform, so its polygons are in pixels; warp it to get map coordinates")
    # A world file's transform applies even without a CRS. QuPath expects a slide's pixels at level 0.
    scale_y, scale_x = metadata.downsample
    labels = labels.reshape(labels.shape[-2:])
    strips = trace_polygons_in_strips(labels, nodes, transform or (scale_x, 0, 0, 0, scale_y, 0), tolerance)
    if crs and transform:
        with _get_pyogrio_path(path) as staged_path:
            _write_geopackage(str(staged_path), strips, _select_columns(nodes), crs)
    else:
        _write_geojson(path, strips, nodes)


@contextmanager
def _get_pyogrio_path(path: Path) -> Iterator[Path]:
    """Yield `path`, or a temporary substitute if pyogrio would parse it as a URI, as it does with "!"."""
    from pyogrio.util import vsi_path

    if vsi_path(path) == str(path):
        yield path
        return
    with TemporaryDirectory() as directory:
        yield (staged_path := Path(directory, "polygons.gpkg"))
        shutil.move(staged_path, path)


def _select_columns(nodes: Table) -> Table:
    """Return at most `_MAX_COLUMNS` columns, omitting duplicates, then spreads, then the last means."""
    if len(nodes) <= _MAX_COLUMNS:
        return nodes
    # A named band's column is the same array as its numbered one, and follows it.
    unique_names = {id(column): name for name, column in nodes.items()}.values()
    names = [name for name in nodes if not name.startswith(("mean_", *_SPREAD_PREFIXES))]
    means = [name for name in unique_names if name.startswith("mean_")][: _MAX_COLUMNS - len(names)]
    spreads = [name for name in unique_names if name.startswith(_SPREAD_PREFIXES)]
    omitted = "the numbered duplicates of the named bands' columns"
    if len(names + means + spreads) > _MAX_COLUMNS:
        spreads = []
        omitted = f"all band statistics except the means of the first {len(means):,} bands"
    emit_notice(
        f"a GeoPackage holds at most {_MAX_COLUMNS:,} columns, not {len(nodes):,}, so its polygons omit "
        f"{omitted}; --regions writes every column"
    )
    return {name: nodes[name] for name in names + means + spreads}


def _write_geojson(path: Path, strips: Strips, nodes: Table) -> None:
    """Write one feature per line. GIS tools read `properties`, and QuPath reads only `measurements`."""
    encoder = json.JSONEncoder(separators=(",", ":"), check_circular=False)
    with open(path, "w", encoding="utf-8", newline="") as file:
        file.write('{"type":"FeatureCollection","features":[')
        separator = "\n"
        for rows, geometries in strips:
            records = zip(*(column[rows].tolist() for column in nodes.values()), strict=True)
            for geometry, record in zip(geometries, records, strict=True):
                # JSON has no NaN or infinity.
                values = dict(compress(zip(nodes, record, strict=True), map(math.isfinite, record)))
                properties = values | {"objectType": "annotation", "measurements": values}
                feature = {"type": "Feature", "geometry": geometry, "properties": properties}
                file.write(separator + encoder.encode(feature))
                separator = ",\n"
        file.write("\n]}\n")


def _write_geopackage(path: str, strips: Strips, nodes: Table, crs: str) -> None:
    """Write the features one strip at a time, and raise OSError if the file is incomplete."""
    from pyogrio import errors, get_gdal_config_option, raw, read_info, set_gdal_config_options

    previous_date = get_gdal_config_option("OGR_CURRENT_DATE")
    set_gdal_config_options({"OGR_CURRENT_DATE": _FIXED_DATE})
    try:
        first_strip = next(strips, (np.zeros(0, np.intp), list[Geometry]()))
        is_multipart = any(geometry["type"] != "Polygon" for geometry in first_strip[1])
        for index, (rows, geometries) in enumerate(chain([first_strip], strips)):
            raw.write(
                path,
                _encode_wkb(geometries),
                [column[rows] for column in nodes.values()],
                list(nodes),
                layer=_LAYER,
                driver="GPKG",
                geometry_type="MultiPolygon" if is_multipart else "Polygon",
                promote_to_multi=is_multipart,
                crs=crs,
                append=index > 0,
                dataset_options={"VERSION": "1.2"},  # older QGIS releases warn about later versions
            )
        # GDAL writes the spatial index when it closes the file, and reports no errors then.
        has_index = read_info(path, layer=_LAYER)["capabilities"]["fast_spatial_filter"]
        count_query = f"SELECT COUNT(*) FROM rtree_{_LAYER}_geom"
        if not has_index or raw.read(path, sql=count_query)[-1][0] != len(nodes["label"]):
            raise OSError(errno.EIO, "the GeoPackage's spatial index is incomplete; the disk may be full")
    except (errors.DataSourceError, errors.DataLayerError) as error:
        raise OSError(errno.EIO, str(error)) from error
    finally:
        set_gdal_config_options({"OGR_CURRENT_DATE": previous_date})


def _encode_wkb(geometries: list[Geometry]) -> np.ndarray:
    import shapely

    is_single = [geometry["type"] == "Polygon" for geometry in geometries]
    multipolygons = to_multipolygons(geometries)
    return shapely.to_wkb(np.where(is_single, shapely.get_geometry(multipolygons, 0), multipolygons))
