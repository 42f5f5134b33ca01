"""Supervoxels."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from skimage.measure import label, regionprops

import qemsp_cli
from qemsp_cli.errors import InputError
from qemsp_cli.methods.qem import swap
from tests.helpers import TUNED_PRESETS, assert_partition, make_blobs, make_photo
from tests.shapes import measure_areas

tuned_presets = pytest.mark.parametrize("preset", TUNED_PRESETS)
segment_volume = partial(qemsp_cli.segment, axes="ZYX")


def compute_asa(labels, truth):
    return qemsp_cli.evaluate(labels, truth, axes="ZYX")["asa"]


def make_ball(shape=(40, 44, 48), noise=12):
    """Return a uint8 volume of a ball with Gaussian noise of sigma `noise`, and the ball's mask."""
    mask = np.linalg.norm(np.indices(shape).T - np.multiply(shape, 0.47), axis=-1).T < 14
    return np.random.default_rng(0).normal(np.where(mask, 150, 100), noise).astype(np.uint8), mask


@tuned_presets
@settings(max_examples=50)
@given(
    shape=st.tuples(*[st.sampled_from([1, 1, 2, 3, 7, 19])] * 3),
    spacing=st.sampled_from([(1, 1, 1), (5, 1, 1), (1, 1000, 0.001), (0.01, 1, 1)]),
    noise=st.sampled_from([0, 30]),
    smoothness=st.sampled_from([None, 0, 2]),
    k=st.integers(1, 40),
)
def test_segment_returns_exactly_k_connected_supervoxels(preset, shape, spacing, noise, smoothness, k):
    volume = np.random.default_rng(k).normal(128, noise, shape).clip(0, 255).astype(np.uint8)
    mask = np.ones(shape, bool) if smoothness is None else make_blobs(k, shape, smoothness)
    labels = segment_volume(volume, k, preset, mask=mask, spacing=spacing)
    component_count = label(mask, connectivity=1).max()
    assert_partition(labels, min(max(k, component_count), mask.sum()), mask)
    if component_count == 1:
        assert measure_areas(labels).min() >= mask.sum() / k / 16


@tuned_presets
@pytest.mark.parametrize("shape", [(1, 1, 500), (1, 500, 1), (500, 1, 1)])
def test_segment_partitions_line_along_any_axis(preset, shape):
    assert_partition(segment_volume(make_photo(0, (1, 500))[..., 0].reshape(shape), 9, preset), 9)


@tuned_presets
def test_single_slice_volume_equals_image(preset):
    image = make_photo(0, (96, 128))[..., 0]
    expected = qemsp_cli.segment(image, 30, preset)
    assert np.array_equal(segment_volume(image[np.newaxis], 30, preset)[0], expected)


@tuned_presets
def test_segment_finds_noisy_ball(preset):
    volume, truth = make_ball()
    assert compute_asa(segment_volume(volume, 60, preset), truth) > 0.997


@tuned_presets
def test_initial_grid_is_refined_to_fit_ball(preset):
    volume, truth = make_ball()
    grid = np.ravel_multi_index(np.indices(truth.shape) // 12, (4, 4, 4))
    refined = segment_volume(volume, preset=preset, init=grid)
    assert_partition(refined, 64)
    assert compute_asa(refined, truth) > 0.96 > compute_asa(grid, truth)


@tuned_presets
@pytest.mark.parametrize("spacing", [(4, 1, 1), (1, 1, 3)])
def test_supervoxels_are_isotropic_in_physical_units(preset, spacing):
    volume = np.random.default_rng(0).normal(size=[72 // step for step in spacing])
    labels = segment_volume(volume, 60, preset, spacing=spacing)
    extents = np.mean([np.std(region.coords * spacing, axis=0) for region in regionprops(labels)], axis=0)
    assert extents.max() < 1.3 * extents.min()


def test_labels_are_independent_of_thread_count(monkeypatch):
    monkeypatch.setattr(swap, "_MIN_STRIP_CELLS", 2000)
    monkeypatch.setattr("qemsp_cli.core.threads._PIXELS_PER_THREAD", 2000)
    volume = ndimage.gaussian_filter(make_ball(noise=40)[0], 1)
    labels = segment_volume(volume, 200, threads=1, min_size=200)
    assert np.array_equal(labels, segment_volume(volume, 200, threads=3, min_size=200))
    assert_partition(labels, 200)
    assert measure_areas(labels).min() >= 200


def test_coarse_features_guide_supervoxels():
    volume, truth = make_ball()
    features = ndimage.zoom(truth * 1.0, 0.5, order=1, grid_mode=True, mode="nearest")
    assert compute_asa(segment_volume(np.zeros_like(volume), 40, features=features), truth) > 0.985


@pytest.mark.parametrize("options", [{"preset": "paper"}, {"depth": np.ones((4, 5, 6))}])
def test_2d_only_options_reject_volume(options):
    with pytest.raises(InputError, match=r"(paper preset|depth) works on 2-D"):
        segment_volume(np.ones((4, 5, 6)), 3, **options)
