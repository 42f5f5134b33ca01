"""Sums of Gaussians of shortest-path distances."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import coo_array
from scipy.sparse.csgraph import shortest_path

from qemsp_cli.applications.geodesic import WeightedEdges, sum_geodesic_gaussians


@given(st.integers(0, 99), st.sampled_from([1, 7, 150]), st.sampled_from([0.3, 3, 8]))
def test_geodesic_sums_match_scipy(seed, node_count, max_length):
    rng = np.random.default_rng(seed)
    first, second = np.divmod(np.unique(rng.integers(node_count**2, size=2 * node_count)), node_count)
    lengths = rng.uniform(-max_length / 4, max_length, len(first)).clip(0).astype(np.float32)
    weights = rng.random((2, node_count))
    graph = coo_array((lengths + 1e-12, (first, second)), (node_count, node_count)).tocsr()
    expected = weights @ np.exp(-(shortest_path(graph, directed=False) ** 2) / 2)
    actual = sum_geodesic_gaussians(WeightedEdges(first, second, lengths), weights)
    assert actual == pytest.approx(expected, abs=2e-3)
