"""Adjacency and boundaries, compared with reference implementations."""

import numpy as np
from hypothesis import given

from qemsp_cli.core.adjacency import compute_adjacency, find_boundary_pixels
from tests.core import reference
from tests.core.scenes import LABEL_MAPS


@given(LABEL_MAPS)
def test_compute_adjacency_matches_reference(labels):
    first, second, length = compute_adjacency(labels)
    assert list(zip(first, second, strict=True)) == reference.list_adjacent_labels(labels)
    assert length.sum() == sum(labels[p] != labels[q] for p, q in reference.iter_neighbor_pairs(labels.shape))


@given(LABEL_MAPS)
def test_find_boundary_pixels_matches_reference(labels):
    assert np.array_equal(find_boundary_pixels(labels), reference.find_boundary(labels))
