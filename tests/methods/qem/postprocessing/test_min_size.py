"""The minimum superpixel size, which defaults to 1/16 of the mean area."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from skimage.measure import label

import qemsp_cli
from qemsp_cli.errors import InputError
from tests.helpers import PRESETS, TUNED_PRESETS, assert_partition, image_strategy, make_blobs, make_photo
from tests.shapes import make_stars, measure_areas


@pytest.mark.parametrize("preset", TUNED_PRESETS)
def test_isolated_bright_pixels_give_no_undersized_superpixels(preset):
    labels = qemsp_cli.segment(make_stars(), 500, preset)
    assert_partition(labels, 500)
    assert measure_areas(labels).min() >= labels.size / 500 / 16


@pytest.mark.parametrize("preset", TUNED_PRESETS)
@settings(max_examples=40)
@given(
    image=image_strategy(90),
    k=st.integers(1, 40),
    seed=st.integers(0, 99),
    smoothness=st.sampled_from([0, 1, 4, None]),
)
def test_undersized_superpixel_is_entire_mask_component(preset, image, k, seed, smoothness):
    shape = image.shape[:2]
    mask = np.ones(shape, bool) if smoothness is None else make_blobs(seed, shape, smoothness)
    labels = qemsp_cli.segment(image, k, preset, mask=mask)
    components = label(mask, connectivity=1)
    for small_label in 1 + np.flatnonzero(measure_areas(labels) < mask.sum() / k / 16):
        region = labels == small_label
        assert np.array_equal(region, components == components[region][0])


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("fraction", [0.3, 0.6, 0.95])
def test_feasible_min_size_preserves_count(preset, fraction):
    min_size = int(fraction * 96 * 128 / 40)
    labels = qemsp_cli.segment(make_photo(1, (96, 128)), 40, preset, min_size=min_size)
    assert_partition(labels, 40)
    assert measure_areas(labels).min() >= min_size


def test_min_size_above_mean_area_is_rejected():
    with pytest.raises(InputError, match="cannot hold 40 superpixels of 77"):
        qemsp_cli.segment(make_photo(), 40, min_size=77)


def test_min_size_infeasible_for_mask_components_is_rejected():
    mask = np.ones((10, 31), bool)
    mask[:, 15] = False  # a component of 150 pixels holds only one region of 100
    with pytest.raises(InputError, match="no room for 3"):
        qemsp_cli.segment(make_photo(0, mask.shape), 3, mask=mask, min_size=100)


def test_undersized_initial_region_grows_and_keeps_its_id():
    initial_labels = np.repeat([[1, 3]], 32, axis=1).repeat(48, axis=0)
    initial_labels[20, 10] = 2
    labels = qemsp_cli.segment(np.full(initial_labels.shape, 99, np.uint8), init=initial_labels, iterations=0)
    assert labels[20, 10] == 2
    assert measure_areas(labels)[1] == 64
