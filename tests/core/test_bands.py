"""The weighting and reduction of bands."""

import numpy as np
import pytest

from qemsp_cli.core.color import count_feature_channels
from qemsp_cli.core.image import as_image
from tests.core.scenes import compute_array_features, compute_asa, make_spectral_image
from tests.helpers import make_blobs, make_disc, make_photo


def test_band_features_are_invariant_to_units():
    bands = np.dstack([make_photo(), make_photo(1)])
    rescaled = bands * [1, 1e-3, 12, 1, 1e6, 3] + [0, 5, 100, -500, 0, 0]
    assert np.abs(compute_array_features(rescaled) - compute_array_features(bands)).max() <= 8


@pytest.mark.parametrize(
    ("material_count", "bands", "lane_count"), [(3, 13, 4), (4, 200, 4), (7, 60, 8), (3, 900, 4)]
)
def test_reduced_bands_separate_materials(material_count, bands, lane_count):
    image, material_ids = make_spectral_image(material_count, bands)
    actual = compute_array_features(image, bands=True).astype(float)
    assert actual.shape[-1] == lane_count
    means = np.array([actual[material_ids == material].mean(axis=0) for material in range(material_count)])
    assert np.array_equal(np.linalg.norm(actual[..., None, :] - means, axis=-1).argmin(axis=-1), material_ids)


def test_independent_bands_are_not_reduced():
    image = np.dstack([make_blobs(seed, (96, 96), 3) for seed in range(12)])
    assert count_feature_channels(as_image(image)) == 12


def test_residual_feature_detects_rare_object():
    image = make_spectral_image(3, 30, (256, 256))[0]
    spot = make_disc((256, 256), 2.5)
    image[spot, 17] += 30
    actual = compute_array_features(image, bands=True)
    assert actual.shape[-1] == 4 and actual[spot, 3].min() > actual[~spot, 3].max()


@pytest.mark.parametrize("side", [64, 96, 128, 256])
@pytest.mark.parametrize("contrast", [4, 10])
def test_segment_finds_a_disc_in_one_of_eight_noisy_bands(side, contrast):
    truth = make_disc((side, side), 0.3 * side)
    bands = np.random.default_rng(0).normal(size=(side, side, 8))
    bands[..., 5] += contrast * truth
    assert compute_asa(bands, truth, k=30) > 0.995
