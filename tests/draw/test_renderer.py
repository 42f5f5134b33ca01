"""The styles and views of `render`."""

import numpy as np
import pytest
from scipy import ndimage

import qemsp_cli
from tests.helpers import make_photo

HALVES = np.repeat([[1, 2]], 32, axis=1).repeat(48, axis=0)


@pytest.mark.parametrize(("width", "columns"), [(None, [31]), (3, [30, 31, 32])])
def test_lines_have_requested_width_and_color(width, columns):
    expected = make_photo()
    expected[:, columns] = (255, 0, 0)
    assert np.array_equal(qemsp_cli.render(HALVES, make_photo(), color="red", width=width), expected)


def test_default_line_width_grows_with_image_size():
    rendered = qemsp_cli.render(np.repeat([[1, 2]], 3000, axis=1), np.full((1, 6000), 99, np.uint8))
    assert np.count_nonzero(rendered[0, :, 0] == 255) == 4


@pytest.mark.parametrize("gray_level", [0, 120, 200, 255])
@pytest.mark.parametrize("width", [None, 3])
def test_default_line_color_contrasts_with_any_gray(gray_level, width):
    rendered = qemsp_cli.render(HALVES, np.full((48, 64, 3), gray_level, np.uint8), width=width)
    assert (np.abs(rendered[:, 31] @ [0.299, 0.587, 0.114] - gray_level) > 100).all()


def test_mean_style_fills_region_with_mean_color():
    expected = make_photo()[:, :32].mean(axis=(0, 1))
    assert qemsp_cli.render(HALVES, make_photo(), "mean")[0, 0] == pytest.approx(expected, abs=0.5)


def test_random_style_uses_one_color_per_region():
    assert len(np.unique(qemsp_cli.render(HALVES, style="random").reshape(-1, 3), axis=0)) == 2


@pytest.mark.parametrize("dtype", [np.uint8, np.int64, np.float32])
def test_random_color_depends_only_on_the_id(dtype):
    [colors] = qemsp_cli.render(np.array([[0, 3, 7, 255]], dtype), style="random")
    assert len(np.unique(colors, axis=0)) == 4
    assert np.array_equal(qemsp_cli.render([[255, 3]], style="random")[0], colors[[3, 1]])


def test_errors_style_highlights_leaks_and_missed_boundaries():
    truth = np.where(np.indices(HALVES.shape)[1] < 40, 1, 2)
    red, _, blue = qemsp_cli.render(HALVES, make_photo(), "errors", truths=truth)[5].T.astype(int)
    assert np.flatnonzero(blue > red).tolist() == list(range(32, 39))
    assert np.flatnonzero(red > blue).tolist() == [39, 40]


def test_zoom_magnifies_pixels_but_not_lines():
    image = make_photo(0, (300, 400))
    labels = np.indices((300, 400))[1] // 200
    magnified = qemsp_cli.render(labels, image, color="red", zoom=(190, 20, 20, 10))
    expected = image[20:30, 190:210].repeat(20, axis=0).repeat(20, axis=1)
    expected[:, 199] = (255, 0, 0)
    assert np.array_equal(magnified, expected)
    page = qemsp_cli.sheet([image], ["a"], (190, 20, 20, 10), details=[magnified])
    assert 190 < (page == (255, 0, 0)).all(axis=2).sum() <= 200


def test_volume_slices_preserve_physical_proportions():
    z, y, x = np.indices((21, 81, 61))
    ball = np.sqrt((4 * (z - 10)) ** 2 + (y - 40) ** 2 + (x - 30) ** 2) < 25
    rendered = qemsp_cli.render(ball, 50 + 99 * ball.astype(np.uint8), "mean", axes="ZYX", spacing=(4, 1, 1))
    boxes = ndimage.find_objects(ndimage.label(rendered[..., 0] == 149)[0])
    sides = [span.stop - span.start for box in boxes for span in box]
    assert len(boxes) == 3
    assert max(sides) < 1.1 * min(sides)


def test_volume_slices_intersect_mask():
    labels = np.zeros((20, 20, 20), int)
    labels[:3, :3, :3] = 1
    rendered = qemsp_cli.render(labels, style="random", mask=labels, axes="ZYX")
    assert ndimage.label(rendered.any(axis=2) & (rendered != 255).any(axis=2))[1] == 3


def test_render_accepts_channels_first():
    expected = qemsp_cli.render(HALVES, make_photo())
    assert np.array_equal(qemsp_cli.render(HALVES, make_photo().transpose(2, 0, 1), axes="CYX"), expected)


def list_line_colors(rendered):
    """Return the distinct colors of a rendered gray image that are not gray."""
    return np.unique(rendered[np.ptp(rendered, axis=2) > 0], axis=0).tolist()


def test_default_line_color_is_the_same_in_every_view():
    gradient = np.tile(np.linspace(0, 255, 48).astype(np.uint8)[:, np.newaxis], (1, 64))
    colors = list_line_colors(qemsp_cli.render(HALVES, gradient))
    assert len(colors) == 1
    for top in (0, 40):
        assert list_line_colors(qemsp_cli.render(HALVES, gradient, zoom=(28, top, 8, 8))) == colors
    volume = qemsp_cli.render(np.stack([HALVES] * 5), np.stack([gradient] * 5), axes="ZYX")
    assert len(list_line_colors(volume)) == 1


def test_default_line_color_contrasts_with_both_black_and_white():
    image = np.zeros((48, 64), np.uint8)
    image[24:] = 255
    (color,) = list_line_colors(qemsp_cli.render(HALVES, image))
    assert 100 < np.dot(color, [0.299, 0.587, 0.114]) < 155


def test_default_line_color_ignores_masked_pixels():
    image = np.full((48, 64), 240, np.uint8)
    mask = np.indices(image.shape)[0] < 8
    expected = list_line_colors(qemsp_cli.render(HALVES, image))
    assert list_line_colors(qemsp_cli.render(HALVES, image, mask=mask)) == expected
