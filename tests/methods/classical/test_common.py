"""Properties that all three classical methods must have."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import qemsp_cli
from qemsp_cli import settings
from qemsp_cli.core import threads
from qemsp_cli.core.image import as_image
from qemsp_cli.errors import InputError
from qemsp_cli.methods.classical import felzenszwalb, meanshift, watershed
from tests.helpers import assert_partition, image_strategy, make_blobs, make_disc, make_photo

all_methods = pytest.mark.parametrize("method", ["watershed", "meanshift", "felzenszwalb"])


def run_method(method, image, thread_count):
    """Return the labels of a validated `image`, bypassing the public API."""
    if method == "watershed":
        return next(watershed.segment_watershed(image, [40], settings.Watershed(), thread_count))[1]
    if method == "meanshift":
        return meanshift.segment_meanshift(image, settings.MeanShift(), thread_count)
    return felzenszwalb.segment_felzenszwalb(image, settings.Felzenszwalb(), thread_count)


@all_methods
@given(image=image_strategy(), seed=st.integers(0, 99), is_masked=st.booleans())
def test_regions_are_connected_and_independent_of_masked_pixels(method, image, seed, is_masked):
    segment = getattr(qemsp_cli, method)
    mask = make_blobs(seed, image.shape[:2]) | (not is_masked)
    labels = segment(image, mask=mask)
    assert_partition(labels, labels.max(), mask)
    assert np.array_equal(labels, segment(np.where(mask[..., None], image, 7), mask=mask))


@all_methods
def test_regions_follow_edges_in_multiband_image(method):
    bands = np.random.default_rng(1).normal(0, 0.03, (96, 96, 5)) + make_disc()[..., None] * [0, 1, 0, 1, 0]
    assert qemsp_cli.evaluate(getattr(qemsp_cli, method)(bands), make_disc())["asa"] > 0.98


@pytest.mark.parametrize("method", ["meanshift", "felzenszwalb"])
def test_regions_satisfy_min_size(method):
    assert np.bincount(getattr(qemsp_cli, method)(make_photo(), min_size=37).ravel())[1:].min() >= 37


@all_methods
def test_labels_do_not_depend_on_thread_count(method, monkeypatch):
    monkeypatch.setattr(threads, "_PIXELS_PER_THREAD", 100)
    monkeypatch.setattr(meanshift, "_STRIP_PIXELS", 1000)
    image = as_image(make_photo(0, (90, 50)), make_blobs(0, (90, 50), 9))
    assert np.array_equal(run_method(method, image, 1), run_method(method, image, 3))


@all_methods
def test_method_rejects_volume(method):
    with pytest.raises(InputError, match=f"{method} works on 2-D images"):
        run_method(method, as_image(np.zeros((5, 6, 7)), axes="ZYX"), 1)


@all_methods
def test_labels_are_robust_to_dtype_and_fill_values(method):
    segment = getattr(qemsp_cli, method)
    rgb = make_photo(0, (96, 96))
    for image in (rgb, rgb[..., 0]):
        expected = segment(image)
        float_image = image / 255
        assert np.array_equal(segment(float_image), expected)
        float_image[:2] = 9999
        assert qemsp_cli.evaluate(segment(float_image)[2:], expected[2:])["asa"] > 0.9
