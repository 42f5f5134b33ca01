"""CIELAB features and their layout."""

import numpy as np
import pytest
from skimage.color import rgb2lab

from qemsp_cli.core.color import STEPS_PER_UNIT, compute_features, count_feature_channels
from qemsp_cli.core.image import as_image
from tests.core.scenes import compute_array_features, make_spectral_image
from tests.helpers import make_blobs, make_photo


@pytest.mark.parametrize("white", [255, 65535])
def test_lab_features_match_scikit_image(white):
    image = np.random.default_rng(0).integers(0, white + 1, (60, 70, 3)).astype(np.min_scalar_type(white))
    assert np.abs(compute_features(as_image(image))[..., :3] / STEPS_PER_UNIT - rgb2lab(image)).max() < 0.05


@pytest.mark.parametrize("channels", [1, 3, 7])
def test_masked_values_do_not_affect_features(channels):
    image = np.dstack([make_photo(seed, (90, 70)) for seed in range(3)])[..., :channels]
    mask = make_blobs(0, (90, 70))
    expected = compute_array_features(image * 0.37, mask)
    assert not expected[~mask].any()
    for fill_value in (np.nan, np.inf, -9999):
        assert np.array_equal(
            compute_array_features(np.where(mask[..., None], image * 0.37, fill_value), mask), expected
        )


@pytest.mark.parametrize("channels", [1, 3, 6])
def test_features_are_invariant_to_threads_and_volume_shape(channels):
    image = np.dstack([make_photo(seed, (60, 50)) for seed in range(2)])[..., :channels] * 0.37
    volume = as_image(image.reshape(4, 15, 50, channels), axes="ZYXC")
    assert np.array_equal(
        compute_features(volume, threads=3).reshape(60, 50, -1), compute_array_features(image)
    )


@pytest.mark.parametrize("channels", [1, 2, 3, 4, 9])
@pytest.mark.parametrize("spare_count", [0, 1, 2, 6])
def test_spare_channels_are_zeros_after_the_features(channels, spare_count):
    image = as_image(make_spectral_image(5, channels, (12, 11))[0])
    actual = compute_features(image, spare_channels=spare_count)
    channel_count = count_feature_channels(image)
    assert (
        actual.shape[-1] == -(-(channel_count + spare_count) // 4) * 4
        and not actual[..., channel_count:].any()
    )
    assert np.array_equal(actual[..., :channel_count], compute_features(image)[..., :channel_count])
