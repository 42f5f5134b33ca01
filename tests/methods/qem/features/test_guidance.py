"""Guidance by edge maps, feature maps, texture and depth."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

import qemsp_cli
from qemsp_cli.core.image import as_image
from qemsp_cli.errors import InputError
from qemsp_cli.methods.qem.features.channels import Guides
from qemsp_cli.methods.qem.features.depth import compute_depth_channel
from qemsp_cli.methods.qem.features.guidance import interpolate_into_channels
from qemsp_cli.methods.qem.parameters.presets import BEST
from qemsp_cli.methods.qem.segmentation import generate_superpixels
from qemsp_cli.settings import Qem
from tests.helpers import PRESETS, TUNED_PRESETS, assert_partition, make_disc, make_photo

all_presets = pytest.mark.parametrize("preset", PRESETS)
tuned_presets = pytest.mark.parametrize("preset", TUNED_PRESETS)

NOISE = np.random.default_rng(0).normal(128, 6, (96, 96, 3)).astype(np.uint8)
DISC = make_disc()
DISC_EDGES = ndimage.gaussian_gradient_magnitude(DISC * 1.0, 1) / 0.4


def compute_disc_asa(labels):
    return qemsp_cli.evaluate(labels, DISC)["asa"]


@pytest.mark.parametrize(("preset", "min_asa"), [("fast", 0.95), ("best", 0.98)])
def test_edges_reveal_boundary_without_color_contrast(preset, min_asa):
    assert compute_disc_asa(qemsp_cli.segment(NOISE, 30, preset)) < 0.92
    float_edges = DISC_EDGES.clip(0, 1)
    for edges in (float_edges, (float_edges * 255).astype(np.uint8)):
        labels = qemsp_cli.segment(NOISE, 30, preset, edges=edges)
        assert_partition(labels, 30)
        assert compute_disc_asa(labels) > min_asa


@tuned_presets
def test_features_reveal_boundary_at_any_scale_and_offset(preset):
    labels = qemsp_cli.segment(NOISE, 30, preset, features=DISC * 1.0)
    assert compute_disc_asa(labels) > 0.995
    assert np.array_equal(labels, qemsp_cli.segment(NOISE, 30, preset, features=DISC * 4096 - 50_000))


@pytest.mark.parametrize("depth", [None, 1.0 + DISC])
def test_best_uses_texture_with_and_without_depth(depth):
    arguments = (as_image(NOISE), [30], Qem("best"), Guides(depth=depth))
    [(_, with_texture)] = generate_superpixels(*arguments)
    [(_, without_texture)] = generate_superpixels(*arguments, parameters=replace(BEST, texture=None))
    assert not np.array_equal(with_texture, without_texture)


def test_coarse_many_channel_features_are_projected_and_upsampled():
    rng = np.random.default_rng(1)
    coverage = DISC.reshape(24, 4, 24, 4).mean(axis=(1, 3))
    features = coverage[..., np.newaxis] * rng.normal(size=100) + rng.normal(0, 0.05, (24, 24, 100))
    assert compute_disc_asa(qemsp_cli.segment(NOISE, 30, features=features)) > 0.985


@pytest.mark.parametrize("shape", [(1, 5, 7), (3, 11, 2), (4, 12, 30)])
def test_interpolation_matches_scipy(shape):
    maps = np.random.default_rng(0).normal(size=(*shape, 1))
    features = np.zeros((4, 12, 20, 4), np.int16)
    interpolate_into_channels(features, 2, maps, 10, threads=2)
    factors = np.divide((4, 12, 20), shape)
    expected = ndimage.zoom(maps[..., 0], factors, order=1, grid_mode=True, mode="nearest")
    assert features[..., 2] == pytest.approx(expected * 640, abs=1.01)
    assert not features[..., [0, 1, 3]].any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"edges": DISC_EDGES * 30}, "from 0 to 1"),
        ({"edges": NOISE}, "a 2-D map"),
        ({"features": np.full((9, 9), np.nan)}, "must have finite values"),
        ({"features": DISC, "preset": "paper"}, "takes no features"),
        ({"depth": np.zeros((96, 96))}, "holds no depth"),
    ],
)
def test_segment_rejects_invalid_guidance(options, message):
    with pytest.raises(InputError, match=message):
        qemsp_cli.segment(NOISE, 30, **options)


@all_presets
def test_depth_reveals_boundary_in_any_unit(preset):
    millimeters = np.where(DISC, 1200, 2000).astype(np.uint16)
    labels = qemsp_cli.segment(NOISE, 20, preset, depth=millimeters)
    assert compute_disc_asa(labels) > 0.995
    assert compute_disc_asa(qemsp_cli.segment(NOISE, 20, preset)) < 0.97
    assert np.array_equal(labels, qemsp_cli.segment(NOISE, 20, preset, depth=millimeters / 1000))


@all_presets
@pytest.mark.parametrize("missing_value", [0, np.nan])
def test_missing_depth_creates_no_boundaries(preset, missing_value):
    image = make_photo(0, (96, 96))
    depth = np.full((96, 96), 2.5)
    labels = qemsp_cli.segment(image, 20, preset, depth=np.where(DISC, missing_value, depth))
    assert np.array_equal(labels, qemsp_cli.segment(image, 20, preset, depth=depth))


def test_negative_depth_with_one_positive_pixel_is_used():
    depth = np.where(DISC, -1.2, -2.0)
    depth[3, 4] = 1
    assert compute_disc_asa(qemsp_cli.segment(NOISE, 20, depth=depth)) > 0.995


@tuned_presets
def test_depth_slope_reveals_crease(preset):
    _, x = np.indices((96, 96))
    labels = qemsp_cli.segment(NOISE, 12, preset, depth=np.exp(np.abs(x - 40.5) / 200))
    assert qemsp_cli.evaluate(labels, x > 40)["asa"] > 0.985


def test_depth_channel_of_single_row_needs_linear_memory():
    assert compute_depth_channel(np.linspace(1, 2, 10**6)[np.newaxis], None, 0.3).shape == (1, 10**6)
