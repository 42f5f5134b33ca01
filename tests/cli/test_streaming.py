"""`qemsp segment` processes large rasters and stacks in windows, with the same results."""

from pathlib import Path
from unittest import mock

import imageio.v3 as iio
import numpy as np
import pandas as pd
import pytest
import tifffile

import qemsp_cli
from qemsp_cli.batch.jobs import image_loaders, outputs
from qemsp_cli.io.raster import RasterSource
from tests.commands import run_qemsp
from tests.helpers import make_disc, make_photo, read_directory, save_image

pytestmark = pytest.mark.usefixtures("working_directory")
IMAGE = make_photo()


def read_scene_outputs(run):
    return {name: data for name, data in read_directory(Path(run)).items() if "scene" in name}


def test_stack_in_windows_and_scratch_files_matches_api(monkeypatch):
    monkeypatch.setattr(image_loaders, "_STACK_WINDOW_VALUES", 3000)
    monkeypatch.setattr(image_loaders, "_MAX_IN_MEMORY_LABEL_BYTES", 0)
    monkeypatch.setattr(outputs, "_GRAPH_CHUNK_PIXELS", 500)
    images = np.stack([make_photo(seed, (20, 24)) for seed in range(9)]).transpose(0, 3, 1, 2)
    masks = np.stack([make_disc((20, 24), radius) for radius in range(9)])
    mask_areas = masks.sum(axis=(1, 2))
    np.save("stack.npy", images)
    np.save("masks.npy", masks)
    options = "--axes NCYX --mask masks.npy -k 12 --graph --regions --overlay --max-pixels 5000"
    result = run_qemsp("segment", "stack.npy", "-o", "out", *options.split())
    assert f"{np.sum(mask_areas < 12)} of its images do not have the requested" in result.stderr
    labels = np.load("out/labels/stack.npy")
    assert np.array_equal(labels, qemsp_cli.segment(images, 12, axes="NCYX", mask=masks))
    graph = np.load("out/graphs/stack.npz")
    expected_graph = qemsp_cli.graph_arrays(labels, images, axes="NCYX", mask=masks)
    assert list(graph) == list(expected_graph)
    for name, expected in expected_graph.items():
        np.testing.assert_allclose(graph[name], expected, rtol=1e-6, err_msg=name)
    nodes = pd.read_csv("out/regions/stack.nodes.csv")
    assert np.array_equal(nodes.groupby("image").area.sum(), mask_areas[1:])


def test_stack_windows_stay_within_max_pixels():
    np.save("stack.npy", np.stack([make_photo(seed) for seed in range(5)]))
    arguments = "segment", "stack.npy", "--axes", "NYXC", "-k", 9
    with mock.patch.object(
        RasterSource, "read_stored", autospec=True, side_effect=RasterSource.read_stored
    ) as read:
        run_qemsp(*arguments, "-o", "limited", "--max-pixels", 2 * 48 * 64)
    assert [call.args[1] for call in read.call_args_list] == [slice(0, 2), slice(2, 4), slice(4, 6)]
    run_qemsp(*arguments, "-o", "unlimited")
    assert np.array_equal(np.load("limited/labels/stack.npy"), np.load("unlimited/labels/stack.npy"))


@pytest.mark.parametrize("options", ["-k 30", "--size 40,200 --nested --mask mask.png"])
def test_streamed_raster_matches_in_memory_outputs(monkeypatch, options):
    tifffile.imwrite("scene.tif", IMAGE, tile=(16, 16))
    save_image(Path("mask.png"), make_disc((48, 64), 20))
    arguments = f"segment scene.tif {options} --format npy --regions --graph --polygons".split()
    run_qemsp(*arguments, "-o", "in_memory")
    monkeypatch.setattr("qemsp_cli.batch.jobs.segment._MIN_STREAMED_BYTES", 0)
    monkeypatch.setattr("qemsp_cli.batch.jobs.segment.get_available_memory", lambda: 1000)
    monkeypatch.delattr(image_loaders.InMemoryImageLoader, "segment")
    run_qemsp(*arguments, "-o", "streamed")
    expected = read_scene_outputs("in_memory")
    assert len(expected) >= 5
    assert read_scene_outputs("streamed") == expected


def test_raster_over_max_pixels_is_streamed():
    tifffile.imwrite("scene.tif", IMAGE, tile=(16, 16))
    run_qemsp("segment", "scene.tif", "-o", "out", "-k", 30, "--max-pixels", 2000, "--overlay")
    with tifffile.TiffFile("out/labels/scene.tif") as file:
        assert file.is_bigtiff
        assert np.array_equal(file.asarray(), qemsp_cli.segment(IMAGE, 30))
    assert iio.imread("out/overlays/scene.png").shape == IMAGE.shape


@pytest.mark.parametrize(
    "arguments", ["scene.tif --preset paper", "scene.tif --depth scene.tif", "photos/a.png"]
)
def test_unstreamable_input_over_max_pixels_is_rejected(arguments):
    tifffile.imwrite("scene.tif", IMAGE, tile=(16, 16))
    result = run_qemsp("segment", *arguments.split(), "--max-pixels", 2000, "-o", "out", expected_exit_code=1)
    assert "--max-pixels" in result.stderr
