"""GeoPackage and GeoJSON output, verified by rasterization and by GEOS."""

import json
import subprocess
import sys
from pathlib import Path

import nibabel
import numpy as np
import pyogrio
import pytest
import rasterio
import shapely
from rasterio import Affine
from rasterio.control import GroundControlPoint
from rasterio.crs import CRS
from rasterio.features import rasterize
from scipy.ndimage import find_objects

from qemsp_cli.applications import polygons
from qemsp_cli.errors import InputError
from qemsp_cli.io.georeferencing import attach_georeference
from qemsp_cli.io.metadata import Georeference, create_array_metadata
from qemsp_cli.io.writers.polygons import check_polygons, select_polygon_format, write_polygons
from qemsp_cli.notices import collect_notices
from tests.commands import run_qemsp
from tests.helpers import make_photo, make_random_labels, save_image
from tests.rasters import write_geotiff

SKEWED_TRANSFORM = Affine(10, 2, 500_000, -1, -10, 4_000_000)
SKEWED_GEOREFERENCE = Georeference(CRS.from_epsg(32633).to_wkt(), tuple(SKEWED_TRANSFORM)[:6])
GEOREFERENCE = Georeference(CRS.from_epsg(32633).to_wkt(), (10, 0, 500_000, 0, -10, 4_000_000))
LABELS = np.arange(1, 901, dtype=np.int32).reshape(30, 30)
METADATA = create_array_metadata(LABELS.shape)._replace(georeference=GEOREFERENCE)


def read_geometries(path):
    return [
        shapely.geometry.shape(feature["geometry"]) for feature in json.loads(path.read_text())["features"]
    ]


def build_node_table(labels):
    ids = np.unique(labels[labels > 0])
    boxes = [box for box in find_objects(labels) if box]
    return {
        "label": ids,
        "top": np.array([rows.start for rows, _ in boxes], int),
        "bottom": np.array([rows.stop for rows, _ in boxes], int),
        "area": np.bincount(labels.ravel())[ids],
        "mean_0": np.where(ids == 2, np.nan, ids / 4),
    }


def read_features(path):
    layer, _, geometries, columns = pyogrio.raw.read(path)
    return layer, shapely.from_wkb(geometries), dict(zip(layer["fields"], columns, strict=True))


def make_label_maps():
    ring = np.ones((40, 30), np.int32)
    ring[5:9, 5:9] = 2
    ring[9:12, 9:12] = 3  # touches the first hole at a corner
    ring[20:, :3] = 0
    blocks = np.arange(1, 61, dtype=np.int32).reshape(20, 3).repeat(2, 0).repeat(10, 1)
    noise = np.random.default_rng(0).integers(0, 3, (40, 30), np.int32)
    return [ring, blocks, noise, make_random_labels(0, (40, 30), 9)]


@pytest.mark.parametrize("labels", make_label_maps())
@pytest.mark.parametrize("georeference", [None, SKEWED_GEOREFERENCE])
def test_polygons_rasterize_to_original_labels(tmp_path, monkeypatch, labels, georeference):
    monkeypatch.setattr(polygons, "_STRIP_PIXELS", 60)
    metadata = create_array_metadata(labels.shape)._replace(georeference=georeference)
    nodes = build_node_table(labels)
    write_polygons(path := tmp_path / f"a.{select_polygon_format(metadata)}", labels, nodes, metadata)
    layer, shapes, columns = read_features(path)
    transform = SKEWED_TRANSFORM if georeference else Affine.identity()
    assert sorted(columns["label"]) == list(nodes["label"]) and shapely.is_valid(shapes).all()
    assert shapely.area(shapes) == pytest.approx(columns["area"] * abs(transform.determinant))
    rasterized = rasterize(zip(shapes, columns["label"], strict=True), labels.shape, transform=transform)
    assert np.array_equal(rasterized, labels)
    assert (
        (path.suffix, layer["crs"]) == (".gpkg", "EPSG:32633") if georeference else path.suffix == ".geojson"
    )


def test_geojson_uses_level_0_pixels_and_qupath_properties(tmp_path):
    labels = np.int32([[1, 1, 2]])
    metadata = create_array_metadata(labels.shape)._replace(downsample=(4, 2.5))
    write_polygons(tmp_path / "a.geojson", labels, build_node_table(labels), metadata)
    first, second = json.loads((tmp_path / "a.geojson").read_text(), parse_constant=pytest.fail)["features"]
    assert shapely.geometry.shape(second["geometry"]).bounds == (5, 0, 7.5, 4)
    assert first["properties"]["objectType"] == "annotation"
    assert first["properties"]["measurements"] == {
        "label": 1,
        "top": 0,
        "bottom": 1,
        "area": 2,
        "mean_0": 0.25,
    }


@pytest.mark.parametrize("georeference", [None, SKEWED_GEOREFERENCE])
@pytest.mark.parametrize("label", [0, 1])
def test_write_polygons_is_deterministic_with_or_without_regions(tmp_path, georeference, label):
    labels = np.full((3, 3), label, np.int32)
    metadata = create_array_metadata(labels.shape)._replace(georeference=georeference)
    paths = [tmp_path / f"{name}.{select_polygon_format(metadata)}" for name in "ab"]
    for path in paths:
        write_polygons(path, labels, build_node_table(labels), metadata)
    assert paths[0].read_bytes() == paths[1].read_bytes() and len(read_features(paths[0])[1]) == label


def test_check_polygons_rejects_volume():
    with pytest.raises(InputError, match="requires a 2-D image"):
        check_polygons(create_array_metadata((3, 4, 5)))


def test_segment_writes_polygons_with_named_band_columns(tmp_path):
    scene = Path(__file__).parents[3] / "sample_images/satellite/fields.tif"
    run_qemsp("segment", scene, "--size", 150, "--bands", "4,1,2", "--polygons", "-o", tmp_path)
    layer, shapes, columns = read_features(tmp_path / "polygons/fields.gpkg")
    with rasterio.open(tmp_path / "labels/fields.tif") as labels, rasterio.open(scene) as image:
        rasterized = rasterize(
            zip(shapes, columns["label"], strict=True), image.shape, transform=image.transform
        )
        assert np.array_equal(rasterized, labels.read(1)) and layer["crs"] == image.crs and len(shapes) == 128
        assert columns["mean_nir"][0] == pytest.approx(
            image.read(4)[rasterized == columns["label"][0]].mean()
        )
    assert shapely.get_x(shapely.centroid(shapes)) == pytest.approx(columns["map_x"], abs=1e-3)


@pytest.mark.parametrize(
    ("band_count", "mean_count", "deviation_count"), [(620, 620, 620), (1200, 1200, 0), (2100, 1995, 0)]
)
def test_geopackage_omits_columns_over_the_sqlite_limit(tmp_path, band_count, mean_count, deviation_count):
    nodes = {"label": np.array([1]), "top": np.array([0]), "bottom": np.array([1])}
    for statistic in ("mean", "std"):
        nodes |= {f"{statistic}_{band}": np.array([float(band)]) for band in range(band_count)}
    band_names = tuple(f"b{band}" for band in range(band_count))
    nodes = attach_georeference(nodes, create_array_metadata((1, 1))._replace(band_names=band_names))
    with collect_notices("scene.tif") as notices:
        write_polygons(tmp_path / "a.gpkg", LABELS[:1, :1], nodes, METADATA)
    metadata, _, _, values = pyogrio.raw.read(tmp_path / "a.gpkg")
    columns = dict(zip(metadata["fields"], values, strict=True))
    assert sum(name.startswith("mean_b") for name in columns) == mean_count
    assert sum(name.startswith("std_b") for name in columns) == deviation_count
    assert columns["mean_b619"] == [619]
    assert len(notices) == 1 and "--regions" in notices[0]


@pytest.mark.parametrize("directory", ["wow!", "a.zip!b", "a?b#c;d"])
def test_streamed_outputs_are_written_below_a_path_with_uri_syntax(tmp_path, directory):
    write_geotiff(tmp_path / "a.tif", make_photo())
    run_qemsp("segment", "a.tif", "-o", directory, "-k", 9, "--polygons", "--max-pixels", 1000, cwd=tmp_path)
    (tmp_path / directory).rename(tmp_path / "renamed")
    assert pyogrio.read_info(tmp_path / "renamed/polygons/a.gpkg")["features"] == 9


def test_polygons_follow_a_world_file_without_a_crs(tmp_path):
    save_image(tmp_path / "a.png", make_photo())
    (tmp_path / "a.pgw").write_text("10\n0\n0\n-10\n500005\n3999995\n")
    run_qemsp("segment", "a.png", "-o", "out", "-k", 9, "--polygons", cwd=tmp_path)
    with rasterio.open(tmp_path / "out/labels/a.tif") as labels:
        assert labels.bounds.left == 500_000
        geometries = read_geometries(tmp_path / "out/polygons/a.geojson")
        assert shapely.union_all(geometries).bounds == tuple(labels.bounds)


def test_nifti_with_one_slice_has_polygons(tmp_path):
    nibabel.save(nibabel.Nifti1Image(make_photo()[..., :1], np.eye(4)), tmp_path / "a.nii")
    run_qemsp("segment", "a.nii", "-o", "out", "-k", 9, "--polygons", cwd=tmp_path)
    geometries = read_geometries(tmp_path / "out/polygons/a.geojson")
    assert len(geometries) == 9
    assert shapely.union_all(geometries).bounds == (0, 0, 48, 64)


def write_under_size_limits(directory):
    """Print for feature file size limit whether the write failed, or else whether its result is complete."""
    import resource

    write_polygons(directory / "complete.gpkg", LABELS, build_node_table(LABELS), METADATA)
    expected = (directory / "complete.gpkg").read_bytes()
    for limit in range(len(expected) - (24 << 12), len(expected) + (8 << 12), 1 << 13):
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.getrlimit(resource.RLIMIT_FSIZE)[1]))
        try:
            write_polygons(path := directory / f"{limit}.gpkg", LABELS, build_node_table(LABELS), METADATA)
            print("complete" if path.read_bytes() == expected else "incomplete")
        except OSError:
            print("failed")


@pytest.mark.skipif(sys.platform == "win32", reason="needs RLIMIT_FSIZE")
def test_geopackage_is_complete_or_fails_on_a_nearly_full_disk(tmp_path, request):
    script = f"import sys, pathlib, {__name__} as m; m.write_under_size_limits(pathlib.Path(sys.argv[1]))"
    command = [sys.executable, "-W", "ignore", "-c", script, tmp_path]
    output = subprocess.check_output(command, text=True, cwd=request.config.rootpath)
    assert set(output.split()) == {"failed", "complete"}


def test_polygons_of_an_image_with_only_control_points_cause_a_notice(tmp_path):
    points = [GroundControlPoint(row, column, 5 + column, row) for row, column in [(0, 0), (0, 40), (40, 0)]]
    write_geotiff(tmp_path / "a.tif", make_photo(), transform=None, gcps=points)
    result = run_qemsp("segment", "a.tif", "-k", 4, "--polygons", "-o", "out", cwd=tmp_path)
    assert "polygons are in pixels" in result.stderr
    assert (tmp_path / "out/polygons/a.geojson").exists()
