"""The `paper` preset against a reference implementation with the paper's covariance matrices."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import qemsp_cli
from qemsp_cli.core.color import STEPS_PER_UNIT, compute_features
from qemsp_cli.core.image import as_image
from qemsp_cli.core.labeling import renumber_labels
from qemsp_cli.core.regions import compute_region_statistics
from qemsp_cli.methods.qem.features.channels import CONTRAST_WEIGHTS, pack_weights
from qemsp_cli.methods.qem.paper.exact_swap import run_exact_pass
from qemsp_cli.methods.qem.paper.priority_queue import select_batch
from qemsp_cli.methods.qem.postprocessing.connectivity import enforce_connectivity
from tests.helpers import (
    assert_partition,
    assert_same_regions,
    image_strategy,
    make_photo,
    make_random_labels,
)
from tests.methods.qem import paper_reference


def to_lab(image):
    return compute_features(as_image(image), display_scaling=True)[..., :3] / STEPS_PER_UNIT


def make_weights(spatial_weight):
    return pack_weights(("lightness", "a", "b"), spatial_weight, dict.fromkeys(CONTRAST_WEIGHTS, 1))


def swap_labels(labels, image, spatial_weight, reverse=False):
    """Return a copy of `labels` after one exact swap pass, and the decrease in energy."""
    labels = labels.copy()
    features = compute_features(as_image(image), display_scaling=True)
    regions = compute_region_statistics(labels, labels.max(), features)
    return labels, run_exact_pass(labels, features, regions, make_weights(spatial_weight), reverse)


@pytest.mark.parametrize(("seed", "k"), [(0, 2), (1, 5), (2, 9), (3, 20)])
def test_merge_matches_greedy_reference(seed, k):
    image = make_photo(seed, (7, 8))
    labels = qemsp_cli.segment(image, k, "paper", iterations=0)
    assert_same_regions(labels, paper_reference.merge_greedily(to_lab(image), k))


@pytest.mark.parametrize("seed", range(3))
def test_merge_is_exact_across_batches_and_compactions(seed):
    image = np.random.default_rng(seed).integers(256, size=(24, 30, 3), dtype=np.uint8)
    mask = np.ones((24, 30), bool)
    mask[5:9, 4:] = seed == 0
    for k, labels in qemsp_cli.segment_sweep(image, [400, 90, 6], "paper", iterations=0, mask=mask):
        assert_same_regions(labels, paper_reference.merge_by_means(to_lab(image), mask, k))


@given(st.lists(st.integers(0, 2**31), min_size=1, max_size=400))
def test_select_batch_returns_smallest_keys_in_order(costs):
    keys = np.array([cost << 32 | index for index, cost in enumerate(costs)], np.uint64)
    batch = select_batch(keys)
    assert len(batch) > 0
    assert np.array_equal(batch, np.sort(keys)[: len(batch)])


@pytest.mark.parametrize("seed", range(4))
def test_exact_pass_matches_reference_moves(seed):
    image = make_photo(seed, (10, 12))
    initial = renumber_labels(make_random_labels(seed, (10, 12), 5))[0]
    labels = swap_labels(initial, image, 0.7)[0]
    assert not np.array_equal(labels, initial)
    assert np.array_equal(labels, paper_reference.run_swap_pass(initial, to_lab(image), 0.7))


@given(image_strategy(max_side=16), st.integers(0, 99), st.floats(0.01, 30), st.booleans())
def test_exact_pass_never_increases_energy_at_fixed_lambda(image, seed, spatial_weight, reverse):
    initial = renumber_labels(make_random_labels(seed, image.shape[:2], 6))[0]
    labels, gain = swap_labels(initial, image, spatial_weight, reverse)
    before = paper_reference.compute_energy_terms(initial, to_lab(image)) @ (spatial_weight, 1)
    after = paper_reference.compute_energy_terms(labels, to_lab(image)) @ (spatial_weight, 1)
    assert after <= before * (1 + 1e-6)
    assert gain == pytest.approx(before - after, abs=1e-4 * before + 1e-6)
    assert len(np.unique(labels)) == initial.max()


def test_enforce_connectivity_merges_orphans_into_cheapest_neighbor():
    labels = np.array([[1, 1, 2, 2, 1, 3, 3]], np.int32)
    features = compute_features(as_image(np.array([[0, 0, 90, 90, 200, 210, 210]], np.uint8)))
    connected, k = enforce_connectivity(labels, 3, features, make_weights(0.1))
    assert connected.tolist() == [[1, 1, 2, 2, 3, 3, 3]]
    assert_partition(connected, k)
