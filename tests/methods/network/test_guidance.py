"""The bundled network's predictions, with input scaling, masking and tiling."""

import sys

import numpy as np
import pytest
from scipy import ndimage

import qemsp_cli
from qemsp_cli.core.image import as_image
from qemsp_cli.errors import InputError, UsageError
from qemsp_cli.methods import network
from qemsp_cli.methods.network import choose_downsampling_factor, predict_guidance, runtime
from tests import shapes
from tests.helpers import make_disc, make_photo


def predict_array(image, mask=None, superpixel_side=17, threads=1, **options):
    """Return the network's prediction for an unvalidated array."""
    return predict_guidance(as_image(image, mask, **options), superpixel_side, threads)


def make_two_color_image(foreground):
    """Return a noisy RGB image with one color in the `foreground` mask and another outside it."""
    colors = np.where(foreground[..., None], (190, 120, 60), (70, 110, 150))
    return np.random.default_rng(0).normal(colors, 4).astype(np.uint8)


def find_outline(foreground, radius):
    """Return a mask of the pixels within `radius` of the boundary of `foreground`."""
    dilated = ndimage.binary_dilation(foreground, iterations=radius)
    return dilated & ~ndimage.binary_erosion(foreground, iterations=radius)


def assert_predictions_equal(first, second):
    assert np.array_equal(first.embedding, second.embedding)
    assert np.array_equal(first.edges, second.edges)


def assert_outline_detected(foreground, prediction):
    assert prediction.edges[find_outline(foreground, 1)].mean() > 0.5
    assert prediction.edges[~find_outline(foreground, 4)].mean() < 0.05
    rings = find_outline(foreground, 4) & ~find_outline(foreground, 2)
    inner, outer = (prediction.embedding[rings & side].mean(axis=0) for side in (foreground, ~foreground))
    assert np.linalg.norm(inner - outer) > 1  # distance 1 is a boundary probability of 0.5


@pytest.mark.parametrize(
    "transform",
    [lambda rgb: rgb, lambda rgb: rgb[..., 0], lambda rgb: rgb // 4, lambda rgb: rgb / 255],
    ids=["color", "gray", "dark", "float"],
)
def test_guidance_detects_outline(transform):
    foreground = make_disc((91, 101))
    assert_outline_detected(foreground, predict_array(transform(make_two_color_image(foreground))))


def test_guidance_edges_are_aligned_with_outline():
    foreground = make_disc((91, 101))
    weights = predict_array(make_two_color_image(foreground)).edges * find_outline(foreground, 4)
    assert np.allclose(ndimage.center_of_mass(weights), ndimage.center_of_mass(foreground), atol=1.5)


@pytest.mark.parametrize("shape", [(1, 1), (1, 40), (17, 2), (16, 32), (3, 1700)])
def test_guidance_has_image_shape(shape):
    embedding, edges = predict_array(make_photo(0, shape), axes="YXC")
    assert embedding.shape == (*shape, runtime.EMBEDDING_CHANNELS)
    assert np.isfinite(embedding).all()
    assert edges.shape == shape
    assert 0 <= edges.min() <= edges.max() <= 1


def test_guidance_for_gray_is_independent_of_unit_and_channel_count():
    gray = make_photo()[..., 1]
    assert_predictions_equal(predict_array(gray), predict_array(gray.astype(np.uint16) * 12 + 100))
    assert_predictions_equal(predict_array(gray), predict_array(np.dstack([gray] * 3)))


@pytest.mark.parametrize("factor", [1, 3])
def test_guidance_ignores_masked_pixels_and_mask_boundary(factor, monkeypatch):
    mask = make_disc((96 * factor, 96 * factor), 29 * factor)
    monkeypatch.setattr(network, "_MIN_AREA", int(mask.sum()) // factor**2)
    image = make_two_color_image(np.ones_like(mask))
    altered_image = np.where(mask[..., None], image, make_photo(1, mask.shape))
    prediction = predict_array(image, mask, superpixel_side=24)
    assert_predictions_equal(prediction, predict_array(altered_image, mask, superpixel_side=24))
    assert prediction.edges[find_outline(make_disc(), 1)].mean() < 0.2


def test_guidance_is_zero_for_empty_mask():
    assert not predict_array(make_photo(), np.zeros((48, 64))).edges.any()


@pytest.mark.parametrize("shape", [(40, 1600), (800, 40)])
def test_tiled_guidance_has_no_seams_for_any_thread_count(shape):
    image = make_photo(2, shape)
    tiled = predict_array(image)
    expected = runtime.run_network(runtime.load_network(), image)
    assert np.abs(tiled.edges - expected.edges).max() < 0.02
    assert np.abs(tiled.embedding - expected.embedding).max() < 0.1
    assert_predictions_equal(tiled, predict_array(image, threads=3))


def test_guidance_downsamples_large_image():
    foreground = make_disc((500, 500), 120)
    large_image = make_two_color_image(foreground).repeat(2, axis=0).repeat(2, axis=1)
    assert_outline_detected(foreground, predict_array(large_image, superpixel_side=36))


@pytest.mark.parametrize("area", [100, 154_401, 999_999, 1_000_000, 2_470_416, 20_000_000])
def test_downsampling_factor_decreases_only_for_small_superpixels(area):
    assert len({choose_downsampling_factor(area, (area / k) ** 0.5) for k in (1, 200, 1000, 3900)}) == 1
    for side in (1, 5, 15, 16, 40, 300):
        factor = choose_downsampling_factor(area, side)
        assert factor == 1 or (side / factor >= 8 and area / factor**2 >= 250_000)
    assert area / choose_downsampling_factor(area, 300) ** 2 < 1_000_000


def test_learned_uses_best_only_for_graphics():
    photograph = shapes.make_patchwork(0)[0]
    graphics = [shapes.make_faint_edge(100)[0], shapes.make_wires(photograph)[0], np.zeros((1, 1), np.uint8)]
    for image in (photograph, *graphics):
        learned, best = (qemsp_cli.segment(image, 100, preset) for preset in ("learned", "best"))
        assert np.array_equal(learned, best) == (image is not photograph)


def test_is_graphic_ignores_masked_pixels():
    photograph = shapes.make_patchwork(0)[0]
    mask = make_disc(photograph.shape[:2], 40)
    cutout = photograph * mask[..., np.newaxis]
    assert network.is_graphic(as_image(cutout))
    assert not network.is_graphic(as_image(cutout, mask))


def test_guidance_rejects_bands_and_volumes():
    with pytest.raises(InputError, match="preset learned requires RGB or gray, not 3 bands"):
        qemsp_cli.segment(make_photo(), 9, "learned", bands=True)
    with pytest.raises(InputError, match=r"learned preset .* not volumes"):
        qemsp_cli.segment(np.zeros((5, 6, 7)), 9, "learned", axes="ZYX")


def test_guidance_without_onnxruntime_reports_install_command(monkeypatch):
    runtime.load_network.cache_clear()
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(UsageError, match=r"pip install .*\[learned\]"):
        predict_array(make_photo())
