"""Bitset operations."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from qemsp_cli.metrics.bitset import dilate_bits, pack_bits, unpack_bits


@given(
    seed=st.integers(0, 999),
    shape=st.sampled_from([(3, 130), (40, 5), (4, 5, 70)]),
    radii=st.lists(st.integers(0, 70), min_size=3, max_size=3),
)
def test_dilate_bits_matches_maximum_filter(seed, shape, radii):
    mask = np.random.default_rng(seed).random(shape) < 0.01
    radii = radii[: len(shape)]
    dilated = unpack_bits(dilate_bits(pack_bits(mask), radii), shape[-1])
    assert np.array_equal(dilated, ndimage.maximum_filter(mask, 2 * np.array(radii) + 1, mode="constant"))
