"""The removal of hot pixels."""

import numpy as np
import pytest

import qemsp_cli
from qemsp_cli.core.color import STEPS_PER_UNIT
from qemsp_cli.core.impulses import remove_impulses
from tests.core import reference
from tests.core.scenes import compute_asa, make_textured_scene
from tests.helpers import make_photo


def add_hot_pixels(counts, fraction=0.01):
    is_hot = np.random.default_rng(1).random(counts.shape) < fraction
    return np.where(is_hot, np.uint16(65535), counts)


@pytest.mark.parametrize("channels", [1, slice(None)], ids=["gray", "color"])
@pytest.mark.parametrize("preset", ["fast", "best"])
def test_segment_ignores_hot_pixels(channels, preset):
    counts = make_textured_scene()[..., channels] * np.uint16(16)
    assert compute_asa(add_hot_pixels(counts), preset=preset) > compute_asa(counts, preset=preset) - 0.005


def test_stack_with_hot_pixels_has_the_labels_of_its_single_images():
    stack = add_hot_pixels(
        np.array([make_photo(seed, (80, 96))[..., 0] for seed in range(3)]) * np.uint16(16)
    )
    expected = [qemsp_cli.segment(image, 20) for image in stack]
    assert np.array_equal(qemsp_cli.segment(stack, 20, axes="NYX"), expected)


@pytest.mark.parametrize(("spacing", "is_removed"), [(8, True), (50, False)])
def test_remove_impulses_keeps_thin_lines_and_rare_points(spacing, is_removed):
    lines = np.zeros((1, 1, 100, 100, 4), np.int16)
    lines[0, 0, :, 2, 0] = lines[0, 0, 2, :, 0] = 50 * STEPS_PER_UNIT
    features = lines.copy()
    features[0, 0, 6::spacing, 6::spacing, 0] = 50 * STEPS_PER_UNIT
    expected = lines if is_removed else features.copy()
    remove_impulses(features)
    assert np.array_equal(features, expected)


@pytest.mark.parametrize("shape", [(1, 64, 70, 4), (1, 70, 64, 8), (3, 40, 40, 4)])
@pytest.mark.parametrize("has_mask", [False, True])
def test_remove_impulses_matches_reference(shape, has_mask):
    rng = np.random.default_rng(0)
    features = rng.normal(5000, 700 / shape[-1] ** 0.5, shape).astype(np.int16)
    features[rng.random(shape[:-1]) < 0.05] += np.int16(4000)
    mask = rng.random(shape[:-1]) < (0.9 if has_mask else 1)
    features[~mask] = 0
    expected = reference.remove_impulses(features, mask)
    assert not np.array_equal(features, expected)
    remove_impulses(features[np.newaxis], mask if has_mask else None)
    assert np.array_equal(features, expected)
