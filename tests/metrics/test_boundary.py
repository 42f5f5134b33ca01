"""The Berkeley benchmark's contours and scores."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage.metrics import variation_of_information
from skimage.morphology import thin

import qemsp_cli
from qemsp_cli.metrics.boundary import extract_contours
from tests.helpers import make_random_labels


def test_precision_counts_pixels_matched_by_any_annotator():
    columns = np.indices((300, 400))[1]
    truths = [columns > 101, columns > 197, columns > 99, columns > 50]
    scores = qemsp_cli.evaluate_boundaries(columns // 100, truths)
    assert (scores["precision"], scores["recall"]) == pytest.approx((2 / 3, 3 / 4), abs=0.01)


@given(st.integers(0, 999), st.tuples(st.integers(1, 24), st.integers(2, 24)))
def test_extract_contours_matches_scikit_image(seed, shape):
    labels = make_random_labels(seed, shape, 5)
    blocks = np.lib.stride_tricks.sliding_window_view(np.pad(labels, (0, 1), mode="edge"), (2, 2))
    assert np.array_equal(extract_contours(labels), thin(np.ptp(blocks, axis=(2, 3)) > 0))


def test_region_scores_match_definitions():
    labels, truth = make_random_labels(0, (20, 25), 6), make_random_labels(1, (20, 25), 3)
    scores = qemsp_cli.evaluate_boundaries(labels, truth)
    agreement = np.equal.outer(labels, labels) == np.equal.outer(truth, truth)
    assert scores["rand_index"] == pytest.approx((agreement.sum() - 500) / (500 * 499))
    assert scores["voi"] == pytest.approx(variation_of_information(labels, truth).sum())
    assert qemsp_cli.evaluate_boundaries(truth, truth) == pytest.approx(dict.fromkeys(scores, 1) | {"voi": 0})
