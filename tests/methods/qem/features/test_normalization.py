"""The normalization of user feature maps."""

import tracemalloc

import numpy as np
import pytest

from qemsp_cli.methods.qem.features.guidance import normalize_features
from tests.core.scenes import TRUTH, compute_asa

SHAPE = (160, 200)


@pytest.mark.parametrize("fill_value", [-9999, 65535, -3.4e38])
@pytest.mark.parametrize("channel_count", [1, 4, 30])
@pytest.mark.parametrize("fill_count", [4, 3000])
def test_user_features_ignore_fill_values(fill_value, channel_count, fill_count):
    generator = np.random.default_rng(0)
    features = generator.normal(size=(7, channel_count))[TRUTH[::2, ::2]]
    features += generator.normal(0, 0.1, features.shape)
    filled, missing = features.copy(), features.copy()
    filled.reshape(-1, channel_count)[:fill_count] = fill_value
    missing.reshape(-1, channel_count)[:fill_count] = np.nan
    assert normalize_features(filled, 2).std() == pytest.approx(
        normalize_features(missing, 2).std(), rel=0.01
    )
    flat_image = np.zeros(SHAPE, np.uint8)
    assert compute_asa(flat_image, features=filled) > compute_asa(flat_image, features=missing) - 0.02


def test_user_features_need_no_channel_covariance_matrix():
    channel_count = 4000
    features = np.random.default_rng(0).normal(size=(7, 7, channel_count))
    tracemalloc.start()
    assert normalize_features(features, 2).shape == (7, 7, 8)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < channel_count**2
