"""Sampling of valid pixels."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from qemsp_cli.core.sample import find_masked_indices


@given(st.integers(0, 99), st.sampled_from([0.02, 0.5, 0.999]))
def test_find_masked_indices_matches_flatnonzero(seed, fraction):
    generator = np.random.default_rng(seed)
    mask = generator.random((23, 41)) < fraction
    mask[5, 5] = True
    ranks = np.sort(generator.integers(mask.sum(), size=50))
    assert np.array_equal(find_masked_indices(mask, ranks), np.flatnonzero(mask)[ranks])
