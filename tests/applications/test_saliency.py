"""Saliency from robust background detection."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage.color import rgb2lab

import qemsp_cli
from qemsp_cli.applications import geodesic, saliency
from qemsp_cli.errors import InputError
from tests.applications import reference
from tests.commands import run_qemsp
from tests.helpers import image_strategy, make_blobs, make_disc, make_photo


def test_saliency_highlights_object_away_from_border():
    disc = make_disc()
    colors = np.where(disc[..., np.newaxis], (200, 40, 40), (60, 120, 70))
    image = np.random.default_rng(0).normal(colors, 4).astype(np.uint8)
    assert qemsp_cli.evaluate_saliency(qemsp_cli.saliency(image), disc)["mae"] < 0.03


@pytest.mark.parametrize("seed", range(3))
def test_saliency_matches_reference(seed):
    image = make_photo(seed)
    labels = qemsp_cli.segment(image, 40)
    expected = reference.compute_saliency(rgb2lab(image), labels)
    assert qemsp_cli.saliency(image, labels) == pytest.approx(expected, abs=0.01)


@given(image_strategy(), st.integers(0, 99), st.booleans(), st.sampled_from([1, 2, 40]))
def test_saliency_is_in_unit_range_and_zero_outside_mask(image, seed, is_masked, k):
    mask = make_blobs(seed, image.shape[:2]) | (not is_masked)
    values = qemsp_cli.saliency(image, k=k, mask=mask)
    assert 0 <= values.min() <= values.max() <= 1
    assert not values[~mask].any()


def test_subsampled_saliency_approximates_exact_saliency(monkeypatch):
    image = make_photo(0, (120, 160))
    labels = qemsp_cli.segment(image, 1500)
    expected = qemsp_cli.saliency(image, labels)
    monkeypatch.setattr(saliency, "_MAX_BACKGROUND_SAMPLES", 300)
    monkeypatch.setattr(geodesic, "_MAX_SOURCES", 300)
    assert 0 < np.abs(qemsp_cli.saliency(image, labels) - expected).mean() < 0.01


@pytest.mark.parametrize(
    ("shape", "message"),
    [((1000, 1000), "use fewer than 100,000"), ((1, 2001), "2,001 superpixels on the image border")],
)
def test_saliency_rejects_too_many_superpixels(shape, message):
    with pytest.raises(InputError, match=message):
        qemsp_cli.saliency(np.zeros(shape, np.uint8), labels=np.arange(np.prod(shape)).reshape(shape))


def test_saliency_rejects_volume():
    with pytest.raises(InputError, match=r"saliency.* 2-D"):
        qemsp_cli.saliency(np.zeros((6, 4, 20), np.uint8), axes="ZYX")


@pytest.mark.parametrize(("dataset", "max_error"), [("ecssd", 0.175), ("msra10k", 0.075)])
def test_saliency_error_on_public_datasets_is_bounded(
    data_directory, tmp_path, run_evaluate, dataset, max_error
):
    directory = data_directory / "saliency" / dataset
    run_qemsp("saliency", directory / "images", "-o", tmp_path / "out")
    (row,) = run_evaluate(tmp_path / "out", "--truth", directory / "masks", "--metrics", "saliency")
    assert float(row["mae"]) <= max_error
