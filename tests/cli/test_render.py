"""`qemsp render`."""

import shutil
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pytest
import rasterio

from tests.commands import run_qemsp
from tests.helpers import make_blobs, make_photo, read_csv_rows, save_image
from tests.rasters import write_geotiff

pytestmark = pytest.mark.usefixtures("working_directory")


def save_pyramid(name, pixels):
    with rasterio.open(write_geotiff(Path(name), pixels), "r+") as dataset:
        dataset.build_overviews([2])


def segment_five_band_pyramid(*options):
    save_pyramid("a.tif", np.dstack([make_photo(0), make_photo(1)])[..., :5] * np.uint16(20))
    run_qemsp("segment", "a.tif", "-o", "run", "-k", 4, *options)


def render_image(*options):
    run_qemsp("render", "run", "-o", "rendered", "--force", *options)
    return iio.imread("rendered/a.png")


def test_render_matches_segment_overlay():
    run_qemsp("segment", "photos", "-o", "run", "-k", 20, "--overlay")
    run_qemsp("render", "run", "-o", "rendered")
    assert Path("rendered/sub/c.png").read_bytes() == Path("run/overlays/sub/c.png").read_bytes()


def test_render_combines_runs_in_one_sheet():
    run_qemsp("segment", "photos", "-o", "run", "-k", 20)
    sheet = render_image("truth", "--style", "errors", "--truth", "truth", "--zoom", "5,5,20,10")
    assert sheet.shape[1] > 2 * 240


def test_random_style_needs_no_images():
    run_qemsp("render", "truth", "-o", "rendered", "--style", "random")
    assert iio.imread("rendered/a.png").shape == (48, 64, 3)


def test_mean_style_is_black_outside_mask_of_run():
    mask = make_blobs(0, (48, 64), 9)
    run_qemsp("segment", "photos/a.png", "--mask", save_image(Path("mask.png"), mask), "-k", 20, "-o", "run")
    assert np.array_equal(render_image("--style", "mean").any(axis=2), mask)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("run --style errors", "requires --truth"),
        ("run --color mud", "'mud'"),
        ("run --zoom 1,2,3", "X,Y,W,H"),
        ("run --tolerance 1", "without --truth"),
        ("truth", "--images"),
    ],
)
def test_render_rejects_invalid_arguments(arguments, expected):
    run_qemsp("segment", "photos", "-o", "run", "-k", 20)
    assert expected in run_qemsp("render", *arguments.split(), "-o", "rendered", expected_exit_code=2).stderr


@pytest.mark.parametrize("composite_name", ["composite.png", "composite.tif"])
@pytest.mark.parametrize(
    ("run_options", "render_options", "shape"),
    [
        ("--bands 4,3,2", "", (48, 64)),
        ("--bands 3,2,1 --range 0,5000", "", (48, 64)),
        ("--level 1", "", (24, 32)),
        ("--level 1 --bands 5", "--level 0", (24, 32)),
    ],
)
def test_composite_ignores_read_options_of_run(run_options, render_options, shape, composite_name):
    segment_five_band_pyramid(*run_options.split())
    composite = make_photo(2, shape)
    save_image(Path(composite_name), composite)
    rendered = render_image("--images", composite_name, *render_options.split())
    assert (rendered == composite).all(axis=-1).mean() > 0.6


def test_composite_pyramid_uses_level_of_run():
    segment_five_band_pyramid("--level", 1, "--bands", "4,3,2")
    save_pyramid("composite.tif", make_photo(2))
    assert render_image("--images", "composite.tif").shape == (24, 32, 3)
    result = run_qemsp(
        "render", "run", "-o", "level0", "--images", "composite.tif", "--level", 0, expected_exit_code=1
    )
    assert "(48, 64)" in result.stderr


def test_copy_of_original_uses_read_options_of_run():
    segment_five_band_pyramid("--bands", "4,3,2", "--range", "0,4000")
    shutil.copy("a.tif", "copy.tif")
    assert np.array_equal(render_image("--images", "copy.tif"), render_image())


def list_rendered_names():
    return sorted(path.stem for path in Path("rendered").rglob("*.png"))


def segment_photos():
    """Write `run`, and return its image names in order of increasing ASA."""
    run_qemsp("segment", "photos", "-o", "run", "-k", 20)
    run_qemsp("evaluate", "run", "--truth", "truth", "-o", "report")
    rows = sorted(read_csv_rows(Path("report/per_image.csv")), key=lambda row: float(row["asa"]))
    return [Path(row["image"]).name for row in rows]


def test_errors_sheet_shows_the_truth_and_a_legend():
    run_qemsp("segment", "photos", "-o", "run", "-k", 20)
    sheet = render_image("--style", "errors", "--truth", "truth")
    is_magenta = (sheet == (255, 0, 255)).all(axis=2)
    left_panel, right_panel = np.array_split(is_magenta[:200], 2, axis=1)
    assert left_panel.any()
    assert not right_panel.any()
    for color in [(255, 0, 255), (213, 94, 0), (0, 114, 178)]:
        assert (sheet[-26:] == color).all(axis=2).any()


def test_worst_draws_the_lowest_asa_of_the_first_run():
    names = segment_photos()
    for count in (1, 2, 99):
        run_qemsp("render", "run", "truth", "-o", "rendered", "--truth", "truth", "--worst", count)
        assert list_rendered_names() == sorted(names[:count])


def test_worst_reports_an_unscored_image_and_draws_the_next():
    names = segment_photos()
    next(Path("truth").rglob(f"{names[0]}.*")).write_bytes(b"damaged")
    run_qemsp("render", "run", "-o", "rendered", "--truth", "truth", "--worst", 1, expected_exit_code=1)
    assert list_rendered_names() == [names[1]]
    assert not Path("rendered/_SUCCESS").exists()


@pytest.mark.parametrize(
    ("value", "text"),
    [("a,sub/c", ""), ("a.png, sub/c.png", ""), ("-", 'image\r\na\r\n"sub/c"\r\na\r\n'), ("-", "a\0sub/c\0")],
)
def test_only_draws_the_named_images(value, text):
    run_qemsp("segment", "photos", "-o", "run", "-k", 20)
    run_qemsp("render", "run", "-o", "rendered", "--only", value, input=text)
    assert list_rendered_names() == ["a", "c"]


def test_only_reads_escaped_csv_cells():
    save_image(Path('odd/-a,"b".png'), make_photo())
    run_qemsp("segment", "odd", "-o", "run", "-k", 20)
    run_qemsp("render", "run", "-o", "rendered", "--only", "-", input='"\'-a,""b"""\n')
    assert list_rendered_names() == ['-a,"b"']


def test_another_selection_adds_images_unless_synchronized():
    run_qemsp("segment", "photos", "-o", "run", "-k", 20)
    for name in ("a", "b"):
        run_qemsp("render", "run", "-o", "rendered", "--only", name)
    assert list_rendered_names() == ["a", "b"]
    run_qemsp("render", "run", "-o", "rendered", "--only", "sub/c", "--sync")
    assert list_rendered_names() == ["c"]


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--only", "a,zebra"], "'zebra'"), (["--only", "-"], "no names"), (["--worst", 1], "requires --truth")],
)
def test_invalid_selection_is_a_usage_error(options, message):
    run_qemsp("segment", "photos", "-o", "run", "-k", 20)
    assert message in run_qemsp("render", "run", "-o", "rendered", *options, expected_exit_code=2).stderr
    assert not Path("rendered").exists()
