"""`--overlay` with `--color` and `--width`."""

from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pytest
import tifffile

from tests.commands import run_qemsp
from tests.helpers import make_photo, read_directory, save_image

pytestmark = pytest.mark.usefixtures("working_directory")
RED_LINES = ["--overlay", "--color", "red", "--width", 3]


def count_red_pixels(path):
    return np.count_nonzero((iio.imread(path) == (255, 0, 0)).all(axis=2))


def test_overlay_matches_render_with_the_same_line_options():
    run_qemsp("segment", "photos", "-o", "run", "-k", 20, *RED_LINES)
    run_qemsp("render", "run", "-o", "rendered", *RED_LINES[1:])
    assert Path("rendered/a.png").read_bytes() == Path("run/overlays/a.png").read_bytes()


@pytest.mark.parametrize(
    ("arguments", "function_name"),
    [
        (["segment", "photos", "-k", 20], "image_loaders.generate_segmentations"),
        (["segment", "photos", "-k", 20, "--format", "csv"], "image_loaders.generate_segmentations"),
        (["segment", "volume.npy", "-k", 8, "--axes", "YXZ"], "image_loaders.generate_segmentations"),
        (["cluster", "photos", "-k", 20], "cluster.generate_clusterings"),
    ],
)
def test_changed_line_options_redraw_from_stored_labels(monkeypatch, arguments, function_name):
    np.save("volume.npy", np.tile(make_photo(), 2))
    run_qemsp(*arguments, "-o", "fresh", *RED_LINES)
    run_qemsp(*arguments, "-o", "run", "--overlay")
    default_overlays = read_directory(Path("run/overlays"))
    monkeypatch.setattr(f"qemsp_cli.batch.jobs.{function_name}", None)
    run_qemsp(*arguments, "-o", "run", *RED_LINES)
    assert read_directory(Path("run/overlays")) == read_directory(Path("fresh/overlays")) != default_overlays
    assert "written" not in run_qemsp(*arguments, "-o", "run", *RED_LINES).stderr
    run_qemsp(*arguments, "-o", "run", "--overlay")
    assert read_directory(Path("run/overlays")) == default_overlays


def test_rerun_without_overlay_keeps_the_line_options():
    run_qemsp("segment", "photos", "-o", "run", "-k", 20, *RED_LINES)
    save_image(Path("photos/a.png"), make_photo(9))
    assert "1 written" in run_qemsp("segment", "photos", "-o", "run", "-k", 20).stderr
    assert count_red_pixels("run/overlays/a.png")
    assert "written" not in run_qemsp("segment", "photos", "-o", "run", "-k", 20, *RED_LINES).stderr


def test_changed_line_options_keep_an_edited_overlay():
    run_qemsp("segment", "photos", "-o", "run", "-k", 20, "--overlay")
    Path("run/overlays/a.png").write_bytes(b"edited")
    assert "has been edited" in run_qemsp("segment", "photos", "-o", "run", "-k", 20, *RED_LINES).stderr
    assert Path("run/overlays/a.png").read_bytes() == b"edited"
    assert count_red_pixels("run/overlays/sub/c.png")


@pytest.mark.parametrize("options", [["--axes", "YXN"], ["--max-pixels", 2000]])
def test_line_options_apply_to_stacks_and_streamed_rasters(options):
    metadata = None if "--axes" in options else {"axes": "YXS"}
    tifffile.imwrite("a.tif", make_photo(), tile=(16, 16), metadata=metadata)
    np.save("a.npy", make_photo())
    run_qemsp("segment", "a.tif" if metadata else "a.npy", "-o", "run", "-k", 6, *options, *RED_LINES)
    assert count_red_pixels("run/overlays/a.png")


@pytest.mark.parametrize("command", ["segment", "cluster"])
def test_line_options_require_overlay(command):
    result = run_qemsp(command, "photos", "-o", "run", "--width", 2, expected_exit_code=2)
    assert "--width has no effect without --overlay" in result.stderr
