"""Decoding times against imageio, and polygon output against a script that calls rasterio's `shapes`."""

import json
import tempfile
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pyogrio
import shapely
from rasterio import Affine
from rasterio.crs import CRS
from rasterio.features import shapes

import qemsp_cli
from qemsp_cli.io.images import read_image
from qemsp_cli.io.metadata import Georeference, create_array_metadata
from qemsp_cli.io.options import ReadOptions
from qemsp_cli.io.writers.polygons import write_polygons
from tests.benchmarks import common

TRANSFORM = Affine(10, 0, 500_000, 0, -10, 4_000_000)
CRS_NAME = "EPSG:32633"
REGION_COUNT = 100_000


def compare_decoders(directory):
    """Print the decoding times of JPEG and PNG files, which are written to `directory`."""
    jpeg_paths = common.list_bsds_paths("val")[:20]
    paths_by_title = {"JPEG, 481×321": jpeg_paths}
    for title, side in (("PNG, 481×321", None), ("PNG, 32×32", 32)):
        paths_by_title[title] = [directory / f"{side}-{path.stem}.png" for path in jpeg_paths]
        for png_path, jpeg_path in zip(paths_by_title[title], jpeg_paths, strict=True):
            iio.imwrite(png_path, iio.imread(jpeg_path)[:side, :side])
    decoders = {
        "qemsp": lambda path: read_image(path, ReadOptions()),
        "baseline": lambda path: iio.imread(path, plugin="pillow"),
    }
    rows = []
    for title, paths in paths_by_title.items():
        seconds = common.time_interleaved(decoders, paths)
        microseconds = [f"{np.median(durations) * 1e6:.0f}" for durations in seconds.values()]
        rows.append([title, *microseconds, f"{common.compute_speedup(seconds):.1f}"])
    common.print_table(["File", "qemsp, µs", "imageio, µs", "Speed-up"], rows)


def write_polygons_with_rasterio(path, labels, nodes):
    """Write a GeoPackage or GeoJSON file as a user's script would: trace everything, then write once."""
    is_geopackage = path.suffix == ".gpkg"
    transform = TRANSFORM if is_geopackage else Affine.identity()
    geometries, ids = zip(*shapes(labels, transform=transform), strict=True)
    columns = [column[np.int64(ids) - 1] for column in nodes.values()]
    if is_geopackage:
        wkb = shapely.to_wkb([shapely.geometry.shape(geometry) for geometry in geometries])
        pyogrio.raw.write(path, wkb, columns, list(nodes), geometry_type="Polygon", crs=CRS_NAME)
        return
    rows = zip(*(column.tolist() for column in columns), strict=True)
    features = [
        {"type": "Feature", "geometry": geometry, "properties": dict(zip(nodes, row, strict=True))}
        for geometry, row in zip(geometries, rows, strict=True)
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))


def write_polygons_with_qemsp(path, labels, nodes):
    """Write the same file with qemsp's writer."""
    metadata = create_array_metadata(labels.shape)
    if path.suffix == ".gpkg":
        georeference = Georeference(CRS.from_string(CRS_NAME).to_wkt(), tuple(TRANSFORM)[:6])
        metadata = metadata._replace(georeference=georeference)
    write_polygons(path, labels, nodes, metadata)


def compare_polygon_writers(directory):
    """Print the times to write the polygons of a 10-megapixel image to `directory`."""
    image = iio.imread(common.LARGE_IMAGE_PATH)[:2500, :4000]
    labels = qemsp_cli.segment(image, REGION_COUNT)
    nodes, _ = qemsp_cli.region_graph(labels, image)
    rows = []
    for suffix in ("gpkg", "geojson"):
        seconds = common.time_call(write_polygons_with_qemsp, directory / f"qemsp.{suffix}", labels, nodes)
        script_seconds = common.time_call(
            write_polygons_with_rasterio, directory / f"script.{suffix}", labels, nodes
        )
        rows.append([suffix, f"{seconds:.1f}", f"{script_seconds:.1f}", f"{seconds / script_seconds:.2f}"])
    columns = [f"{REGION_COUNT:,} regions in 10 MP", "qemsp, s", "Script, s", "Fraction of the script's time"]
    common.print_table(columns, rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        compare_decoders(Path(temporary_directory))
        compare_polygon_writers(Path(temporary_directory))
