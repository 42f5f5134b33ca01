"""--properties and --simplify of `segment` and `cluster`."""

import json
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely
import tifffile
from pyogrio import raw
from shapely.geometry import shape

import qemsp_cli
from tests.commands import run_qemsp
from tests.helpers import make_blobs, make_photo, read_directory, save_image

pytestmark = pytest.mark.usefixtures("working_directory")
GROUPS = "color,texture,shape"
SEGMENT = "segment", "photos", "-k", 12


def assert_table_equals(path, expected):
    table = pd.read_csv(path)
    for name, column in expected.items():
        np.testing.assert_allclose(table[name], column, rtol=1e-6, atol=1e-6, err_msg=name)
    return table


def list_modification_times():
    return {path.as_posix(): path.stat().st_mtime_ns for path in Path("out").glob("*/a.*")}


def find_rewritten_files(*options):
    """Rerun into out/, and return the files of the image `a` that changed."""
    old_times = list_modification_times()
    run_qemsp(*SEGMENT, "-o", "out", *options)
    return {name for name, time in list_modification_times().items() if time != old_times.get(name)}


@pytest.mark.parametrize("command", ["segment", "cluster"])
def test_single_file_outputs_equal_those_of_the_api(command):
    mask = make_blobs(0, (48, 64), 9)
    options = "--regions", "--graph", "--polygons", "--properties", GROUPS, "--simplify", 1.5
    mask_path = save_image(Path("mask.png"), mask)
    run_qemsp(command, "photos/a.png", "-o", "a.png", "-k", 20, "--mask", mask_path, *options)
    arguments = iio.imread("a.png"), make_photo()
    nodes, _ = qemsp_cli.region_graph(*arguments, mask=mask, properties=GROUPS)
    assert list(assert_table_equals("a.nodes.csv", nodes)) == list(nodes)
    arrays = qemsp_cli.graph_arrays(*arguments, mask=mask, properties=GROUPS)
    assert np.array_equal(np.load("a.graph.npz")["x"], arrays["x"])
    features = json.loads(Path("a.polygons.geojson").read_text())["features"]
    assert [feature["properties"]["extent"] for feature in features] == nodes["extent"].tolist()
    geometries = qemsp_cli.polygons(arguments[0], mask=mask, tolerance=1.5).values()
    assert [shape(feature["geometry"]) for feature in features] == list(map(shape, geometries))


@pytest.mark.parametrize(("axes", "spacing"), [("NYX", (2, 1)), ("ZYX", (3, 2, 1))])
def test_stack_and_volume_properties_use_the_spacing(axes, spacing):
    np.save("a.npy", array := make_photo().transpose(2, 0, 1))
    options = "--axes", axes, "--spacing", ",".join(map(str, spacing)), "--properties", GROUPS
    run_qemsp("segment", "a.npy", "-o", "b.npy", "-k", 9, "--regions", "--graph", *options)
    nodes, _ = qemsp_cli.region_graph(np.load("b.npy"), array, axes=axes, spacing=spacing, properties=GROUPS)
    table = assert_table_equals("b.nodes.csv", nodes)
    assert ("orientation" in table) == ("lbp_0" in table) == (axes == "NYX")
    assert np.load("b.graph.npz")["x"].shape[1] == (26 if axes == "NYX" else 14)


def test_streamed_properties_equal_those_in_memory():
    tifffile.imwrite("a.tif", make_photo() * np.uint16(13), tile=(16, 16), photometric="rgb")
    arguments = "segment", "a.tif", "-k", 12, "--regions", "--properties", GROUPS
    run_qemsp(*arguments, "-o", "loaded.tif")
    run_qemsp(*arguments, "-o", "streamed.tif", "--max-pixels", 2000)
    assert_table_equals("streamed.nodes.csv", pd.read_csv("loaded.nodes.csv"))
    options = "--max-pixels", 2000, "--polygons", "--simplify", 1
    assert "omit --simplify" in run_qemsp(*arguments, "-o", "out", *options, expected_exit_code=1).stderr


def test_georeferenced_polygons_are_simplified_in_pixels():
    transform = rasterio.Affine(30, 0, 500_000, 0, -10, 4_000_000)
    profile = {"width": 64, "height": 48, "count": 2, "dtype": "uint8", "crs": "EPSG:32633"}
    with rasterio.open("a.tif", "w", transform=transform, **profile) as file:
        file.write(make_photo().transpose(2, 0, 1)[:2])
        file.descriptions = "red", "=nir"
    run_qemsp(
        "segment", "a.tif", "-o", "b.tif", "-k", 12, "--polygons", "--simplify", 2, "--properties", "color"
    )
    metadata, _, geometries, _ = raw.read("b.polygons.gpkg")
    assert {"min_0", "max_nir"} <= set(metadata["fields"]) and "lab_mean_l" not in metadata["fields"]
    expected = list(map(shape, qemsp_cli.polygons(tifffile.imread("b.tif"), tolerance=2).values()))
    expected = shapely.transform(expected, lambda points: points * (30, -10) + (500_000, 4_000_000))
    assert shapely.equals_exact(shapely.from_wkb(geometries), expected).all()


def test_changed_options_rewrite_only_their_outputs():
    extras = "--regions", "--graph", "--polygons"
    nodes, graph, polygons = "out/regions/a.nodes.csv", "out/graphs/a.npz", "out/polygons/a.geojson"
    run_qemsp(*SEGMENT, "-o", "out", "--overlay", *extras)
    assert find_rewritten_files(*extras, "--properties", "shape,color") == {nodes, graph, polygons}
    assert find_rewritten_files(*extras, "--properties", "color,shape", "--simplify", 0) == set()
    assert find_rewritten_files(*extras, "--properties", "color,shape", "--simplify", 2) == {polygons}
    assert find_rewritten_files("--graph", "--properties", "texture") == {graph}
    assert find_rewritten_files() == set()
    expected = Path(polygons).read_bytes()
    Path(polygons).unlink()
    assert find_rewritten_files("--polygons", "--properties", "color,shape", "--simplify", 2) == {polygons}
    run_qemsp(*SEGMENT, "-o", "out", "--force")  # extras that are not requested keep their options
    assert Path(polygons).read_bytes() == expected
    assert "extent" in pd.read_csv(nodes)
    assert find_rewritten_files("--regions") == {nodes}
    assert "extent" not in pd.read_csv(nodes)


def test_changed_properties_keep_an_edited_table():
    run_qemsp(*SEGMENT, "-o", "out", "--regions")
    Path("out/regions/a.nodes.csv").write_text("edited")
    assert "has been edited" in run_qemsp(*SEGMENT, "-o", "out", "--regions", "--properties", "shape").stderr
    assert Path("out/regions/a.nodes.csv").read_text() == "edited"


def test_synced_sweep_equals_a_fresh_one():
    run_qemsp(*SEGMENT, "-o", "out", "--regions", "--polygons", "--properties", "color", "--simplify", 2)
    arguments = "segment", "photos", "-k", "12,20", "--regions", "--properties", "shape"
    run_qemsp(*arguments, "-o", "out", "--sync")
    run_qemsp(*arguments, "-o", "fresh")
    assert read_directory(Path("out")) == read_directory(Path("fresh"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--properties", "shape"], "no effect without --regions, --graph or --polygons"),
        (["--regions", "--simplify", 1], "no effect without --polygons"),
        (["--regions", "--properties", "size"], "'size' is not one of"),
        (["--polygons", "--simplify", "nan"], "not a finite number"),
    ],
)
def test_invalid_options_are_usage_errors(options, message):
    assert message in run_qemsp(*SEGMENT, "-o", "out", *options, expected_exit_code=2).stderr
