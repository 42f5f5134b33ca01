"""Bipartite matching of boundary pixels."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from qemsp_cli.metrics.bitset import build_point_set, pack_bits
from qemsp_cli.metrics.matching import count_matches, find_matched_points
from tests.metrics.reference import match_with_scipy


@given(
    seed=st.integers(0, 999),
    predicted_density=st.floats(0.02, 0.5),
    truth_density=st.floats(0.02, 0.5),
    radius=st.floats(0.5, 9),
    shape=st.sampled_from([(25, 30), (6, 150)]),
)
def test_matching_has_optimal_size_and_cost(seed, predicted_density, truth_density, radius, shape):
    noise = np.random.default_rng(seed).random((2, *shape))
    predicted = noise[0] < predicted_density
    truth = noise[1] < truth_density * np.linspace(0.3, 1.7, shape[1])
    point_sets = [build_point_set(pack_bits(mask)) for mask in (predicted, truth)]
    matched = predicted.copy()
    matched[predicted] = find_matched_points(*point_sets, radius)
    expected = match_with_scipy(predicted, truth, radius)
    assert count_matches(*point_sets, radius) == matched.sum() == expected[0]
    assert match_with_scipy(matched, truth, radius) == pytest.approx(expected, abs=1e-2)


def test_count_matches_does_not_enumerate_candidate_pairs():
    """This input has about 10¹⁰ candidate pairs."""
    predicted, truth = (build_point_set(pack_bits(indices % 3 == 0)) for indices in np.indices((1000, 1000)))
    assert count_matches(predicted, truth, 170) == 334_000
