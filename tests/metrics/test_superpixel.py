"""Superpixel scores, through `evaluate`."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage.segmentation import find_boundaries

import qemsp_cli
from qemsp_cli.errors import InputError
from tests.helpers import make_photo, make_random_labels
from tests.metrics.reference import compute_expected_scores

HALVES = np.repeat([[1, 2]], 10, axis=1).repeat(8, axis=0)
LABELS = make_random_labels(0, (30, 40), 9)
TRUTH = make_random_labels(1, (30, 40), 3)
IMAGE = make_photo(0, (30, 40))


@given(st.integers(0, 999), st.tuples(st.integers(1, 24), st.integers(2, 24)), st.integers(0, 5))
def test_evaluate_matches_reference(seed, shape, tolerance):
    labels = make_random_labels(seed, shape, 9) * 7 - 14
    truth = make_random_labels(seed + 1, shape, 3)
    image = make_photo(seed, shape)
    expected = compute_expected_scores(labels, truth, image, tolerance)
    expected["bp"] = compute_expected_scores(truth, labels, image, tolerance)["br"]  # recall, roles swapped
    assert qemsp_cli.evaluate(labels, truth, image=image, tolerance=tolerance) == pytest.approx(expected)


def test_evaluate_combines_annotators_by_mean_or_worst():
    truths = [HALVES, np.roll(HALVES, 5, axis=1), np.ones_like(HALVES)]
    mean, worst = (qemsp_cli.evaluate(HALVES, truths, annotators=rule) for rule in ("mean", "worst"))
    assert (mean["asa"], worst["asa"]) == pytest.approx((2.5 / 3, 0.5))
    assert (mean["br"], worst["br"]) == (0.5, 0)  # the third truth has no boundary and is excluded


def test_evaluate_excludes_void_from_overlaps_and_fills_it_for_recall():
    truth = HALVES.copy()
    truth[:, 8:12] = 255
    scores = qemsp_cli.evaluate(HALVES, truth, ignore_truth=255)
    assert (scores["asa"], scores["ue"], scores["br"]) == (1, 0, 1)
    assert qemsp_cli.evaluate(HALVES, truth)["asa"] == 0.8
    truth[:, 5:15] = 255  # too wide to locate the boundary
    assert qemsp_cli.evaluate(HALVES, truth, ignore_truth=255)["br"] is None


def test_evaluate_with_rectangular_mask_equals_crop():
    crop = np.s_[4:22, 7:31]
    mask = np.zeros(LABELS.shape, bool)
    mask[crop] = True
    expected = qemsp_cli.evaluate(LABELS[crop], TRUTH[crop], image=IMAGE[crop])
    assert qemsp_cli.evaluate(LABELS, TRUTH, image=IMAGE, mask=mask) == pytest.approx(expected)


def test_evaluate_handles_one_region_per_pixel_without_dense_table():
    ids = np.arange(1000 * 1000).reshape(1000, 1000)
    assert qemsp_cli.evaluate(ids * 2**30, ids.T)["asa"] == 1


def test_evaluate_reports_shape_mismatch():
    with pytest.raises(InputError, match=r"truth has shape \(20, 8\), but label map has shape \(8, 20\)"):
        qemsp_cli.evaluate(HALVES, HALVES.T)


def test_evaluate_infers_channel_axis_but_not_spatial_axes():
    expected = qemsp_cli.evaluate(LABELS, TRUTH, image=IMAGE)
    assert qemsp_cli.evaluate(LABELS.T, TRUTH.T, image=IMAGE.T, axes="CXY") == pytest.approx(expected)
    assert qemsp_cli.evaluate(LABELS, TRUTH, image=IMAGE.transpose(2, 0, 1)) == pytest.approx(expected)
    with pytest.raises(InputError, match="axes='ZYX' for a volume"):
        qemsp_cli.evaluate(np.stack([LABELS, TRUTH]))


def test_evaluate_averages_over_stack():
    asa = qemsp_cli.evaluate(LABELS, TRUTH)["asa"]
    scores = qemsp_cli.evaluate([LABELS, TRUTH], np.stack([TRUTH, TRUTH]), image=[IMAGE, IMAGE], axes="NYXC")
    assert (scores["asa"], scores["k"]) == pytest.approx(((asa + 1) / 2, 6))
    with pytest.raises(InputError, match="1 images, but labels has 2"):
        qemsp_cli.evaluate([LABELS, TRUTH], image=[IMAGE], axes="NYXC")


@given(st.integers(0, 999), st.sampled_from([(1, 1, 1), (3, 1, 1), (2, 0.5, 0.7)]))
def test_evaluate_matches_definitions_for_volume(seed, spacing):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(9, 7, 8, 11)), (0, 1, 1, 1))
    labels, truth = noise[:6].argmax(axis=0), noise[6:].argmax(axis=0)
    image = labels.astype(np.uint8) * 40
    scores = qemsp_cli.evaluate(labels, truth, image=image, axes="ZYX", spacing=spacing, tolerance=1)
    boundary, truth_boundary = (find_boundaries(ids, connectivity=1) for ids in (labels, truth))
    box = [3 if side < 2 * min(spacing) else 1 for side in spacing]
    regions = [labels == value for value in np.unique(labels)]
    volume = np.array([region.sum() for region in regions]) * np.prod(spacing)
    face_counts = [[np.diff(np.pad(region, 1), axis=axis).sum() for axis in range(3)] for region in regions]
    surface = np.array(face_counts) @ (np.prod(spacing) / np.array(spacing))
    expected = {
        "br": ndimage.maximum_filter(boundary, box, mode="constant")[truth_boundary].mean(),
        "bp": ndimage.maximum_filter(truth_boundary, box, mode="constant")[boundary].mean(),
        "asa": sum(np.bincount(truth[region]).max() for region in regions) / labels.size,
        "co": np.average(36 * np.pi * volume**2 / surface**3, weights=volume),
        "ev": 1,
        "contour_density": boundary.mean(),
        "disconnected": sum(ndimage.label(region)[1] > 1 for region in regions),
    }
    assert {name: scores[name] for name in expected} == pytest.approx(expected)


def test_compactness_uses_voxel_spacing():
    assert qemsp_cli.evaluate(np.ones((2, 8, 8)), spacing=(4, 1, 1))["co"] == pytest.approx(np.pi / 6)
    assert qemsp_cli.evaluate(np.ones((2, 8, 8)), axes="ZYX")["co"] < 0.3


@pytest.mark.parametrize(
    "arguments",
    [
        {"truths": "truth.png"},
        {"truths": 3},
        {"annotators": None},
        {"tolerance": 1.5},
        {"ignore_truth": [0, 1]},
        {"spacing": (1, 1, 1)},
    ],
)
def test_evaluate_rejects_invalid_arguments(arguments):
    with pytest.raises(InputError):
        qemsp_cli.evaluate(HALVES, **arguments)
