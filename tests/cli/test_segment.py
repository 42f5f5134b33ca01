"""`qemsp segment`: each option reaches the method or the reader, and matches the API."""

import json
import os
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pandas as pd
import pytest
import tifffile
from rasterio.features import rasterize

import qemsp_cli
from tests.commands import run_qemsp
from tests.helpers import assert_partition, make_disc, make_photo, read_csv_rows, read_directory, save_image

pytestmark = pytest.mark.usefixtures("working_directory")
IMAGE = make_photo(0)  # the pixels of photos/a.png


def run_segment(arguments, **options):
    return run_qemsp("segment", *arguments.split(), "-o", "out", **options)


def test_output_layout_is_identical_for_any_worker_count():
    run_segment("photos -k 30 --overlay --regions -j 1")
    run_qemsp("segment", "photos", "-o", "parallel", "-k", 30, "--overlay", "--regions", "-j", 3)
    files = read_directory(Path("out"))
    assert files == read_directory(Path("parallel"))
    patterns = ("labels/{}.png", "overlays/{}.png", "regions/{}.nodes.csv", "regions/{}.edges.csv")
    expected_paths = {pattern.format(name) for pattern in patterns for name in ("a", "b", "sub/c")}
    assert files.keys() == expected_paths | {"run.json", "segments.csv", "_SUCCESS"}
    assert np.array_equal(iio.imread("out/labels/b.png"), qemsp_cli.segment(make_photo(1), 30))
    assert pd.read_csv("out/regions/a.nodes.csv").area.sum() == 48 * 64
    row = read_csv_rows("out/segments.csv")[2]
    assert (row["image"], row["status"], row["k"]) == ("sub/c", "ok", "30")
    assert json.loads(Path("out/run.json").read_text())["settings"]["k"] == 30


def test_sweep_can_be_extended_or_replaced():
    run_segment("photos -k 10,40 --preset paper")
    assert [iio.imread(f"out/k{k}/labels/a.png").max() for k in (10, 40)] == [10, 40]
    assert "3 written" in run_segment("photos -k 10,20,40 --preset paper").stderr
    run_segment("photos --size 128 --format npy --force")
    assert np.load("out/labels/a.npy").max() == 24
    assert not list(Path("out").glob("k*"))


@pytest.mark.parametrize("method", ["watershed", "meanshift", "felzenszwalb"])
def test_classical_method_matches_api(method):
    run_segment(f"photos --method {method}")
    assert np.array_equal(iio.imread("out/labels/a.png"), getattr(qemsp_cli, method)(IMAGE))


@pytest.mark.parametrize(
    ("option", "keywords"),
    [
        ("--preset learned", {"preset": "learned"}),
        ("--min-size 70", {"min_size": 70}),
        ("--range 90,140", {"value_range": (90, 140)}),
        ("--range -500,140", {"value_range": (-500, 140)}),
        ("--bands all", {"bands": True}),
        ("--spacing 1,4", {"spacing": (1, 4)}),
        ("--edges edges.png", {"edges": np.eye(48, 64, dtype=np.uint8) * 255}),
        ("--features features.npy", {"features": np.random.default_rng(0).random((6, 8, 5))}),
    ],
)
def test_option_matches_api_keyword_and_is_recorded(option, keywords):
    if "edges" in keywords:
        save_image(Path("edges.png"), keywords["edges"])
    if "features" in keywords:
        np.save("features.npy", keywords["features"])
    run_segment(f"photos/a.png -k 30 {option}")
    labels = iio.imread("out/labels/a.png")
    assert np.array_equal(labels, qemsp_cli.segment(IMAGE, 30, **keywords))
    assert not np.array_equal(labels, qemsp_cli.segment(IMAGE, 30))
    assert "--force" in run_segment("photos/a.png -k 30", expected_exit_code=2).stderr


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("-k 0", "-k"),
        ("-k 5,x", "-k"),
        ("-k 70000", "--format tif"),
        ("-k 70000 --format png", "--format tif"),
        ("-k 5 --size 9", "-k has no effect"),
        ("--method meanshift -k 5", "-k has no effect"),
        ("--sigma 1", "--sigma has no effect"),
        ("--depth-weight 2", "without --depth"),
        ("--compactness nan", "finite"),
        ("--shard 3/2", "I/N"),
        ("--mask missing", "does not exist"),
        ("--axes XX", "each axis once"),
        ("--spacing 1", "spacing must be"),
        ("--spacing 1,0,1", "spacing must be"),
        ("--range 5,1", "LOW < HIGH"),
        ("--bands 0", "--bands"),
        ("--bands red", "--bands"),
        ("--nested", "without a list"),
        ("--nested -k 5,9 --method watershed", "--nested has no effect"),
        ("--edges photos --method meanshift", "--edges has no effect"),
        ("--features photos --preset paper", "--features has no effect"),
        ("--min-size 5 --method watershed", "--min-size has no effect"),
    ],
)
def test_invalid_option_is_rejected_before_output_is_created(options, expected):
    assert expected in run_segment(f"photos {options}", expected_exit_code=2).stderr
    assert not Path("out").exists()


def test_init_and_depth_match_api():
    depth = np.where(make_disc((48, 64), 15), 1.0, 2.0)
    np.save("depth.npy", depth)
    run_segment("photos/a.png --init truth --depth depth.npy")
    expected = qemsp_cli.segment(IMAGE, init=iio.imread("truth/a.png"), depth=depth)
    assert np.array_equal(iio.imread("out/labels/a.png"), expected)


def test_nodata_raster_with_over_65535_labels_requires_tiff():
    mask = make_disc((300, 300), 149)
    heights = np.where(mask, make_photo(0, (300, 300))[..., 0], -9999.0).astype(np.float32)
    tifffile.imwrite("dem.tif", heights, extratags=[(42113, "s", 0, "-9999", True)])
    run_segment("dem.tif -k 66000 --format tif")
    assert_partition(tifffile.imread("out/labels/dem.tif"), 66000, mask)
    assert (
        "--format tif"
        in run_qemsp("segment", "dem.tif", "-o", "png", "--size", 1, expected_exit_code=1).stderr
    )


def test_count_above_pixel_count_is_reported():
    assert "delivered 3072 superpixels, not 5000" in run_segment("photos/a.png -k 5000").stderr


def test_band_numbers_start_at_one():
    cube = np.dstack([IMAGE, make_photo(1)]).transpose(2, 0, 1)
    np.save("cube.npy", cube)
    run_segment("cube.npy -k 30 --axes CYX --bands 6,2")
    assert np.array_equal(iio.imread("out/labels/cube.png"), qemsp_cli.segment(cube[[5, 1]], 30, axes="CYX"))


def test_level_selects_pyramid_level():
    with tifffile.TiffWriter("slide.tif") as file:
        file.write(IMAGE, subifds=1, tile=(16, 16))
        file.write(IMAGE[::2, ::2], subfiletype=1, tile=(16, 16))
    run_segment("slide.tif -k 30 --level 1 --format npy")
    assert np.array_equal(np.load("out/labels/slide.npy"), qemsp_cli.segment(IMAGE[::2, ::2], 30))


@pytest.mark.parametrize(
    ("arguments", "name"),
    [("photos/a.png -k 5,20,60", "a"), ("stack.npy --axes NYXC --size 10,40,99", "stack")],
)
def test_nested_levels_record_parent_labels(arguments, name):
    np.save("stack.npy", np.stack([make_photo(seed, (20, 24)) for seed in range(9)]))
    run_segment(f"{arguments} --nested --regions --format npy")
    runs = [path for path in Path("out").glob("[ks]*") if path.is_dir()]
    runs.sort(key=lambda run: np.load(run / f"labels/{name}.npy").max())
    assert len(runs) == 3
    coarser_labels = 0
    for run in runs:
        labels = np.load(run / f"labels/{name}.npy")
        parents = pd.read_csv(run / f"regions/{name}.nodes.csv").parent.to_numpy().reshape(-1, labels.max())
        parent_labels = np.take_along_axis(parents, labels.reshape(len(parents), -1) - 1, 1)
        assert (parent_labels.reshape(labels.shape) == coarser_labels).all()
        coarser_labels = labels


def test_nested_level_is_rebuilt_from_finest_level():
    run_segment("photos/a.png -k 5,60 --nested")
    os.remove("out/k5/labels/a.png")
    run_segment("photos/a.png -k 5,60 --nested")
    assert np.array_equal(iio.imread("out/k5/labels/a.png"), qemsp_cli.hierarchy(IMAGE, 60).cut(5))
    assert "--force" in run_segment("photos/a.png -k 5,60,90 --nested", expected_exit_code=2).stderr


def test_unspecified_optional_settings_are_not_recorded():
    run_segment("photos/a.png")
    settings = json.loads(Path("out/run.json").read_text())["settings"]
    recorded_names = {name for name, value in settings.items() if value is not None}
    assert recorded_names == {"command", "method", "preset", "compactness", "depth_weight", "k"}


def test_polygons_rasterize_to_labels():
    run_segment("photos/a.png -k 30 --polygons")
    features = json.loads(Path("out/polygons/a.geojson").read_text())["features"]
    shapes = [(feature["geometry"], feature["properties"]["label"]) for feature in features]
    assert np.array_equal(rasterize(shapes, IMAGE.shape[:2]), iio.imread("out/labels/a.png"))
