"""Keywords that all segmentation functions share."""

import numpy as np
import pytest

import qemsp_cli
from tests.helpers import assert_partition, make_disc, make_photo

METHODS = [
    lambda image, **options: qemsp_cli.segment(image, 20, **options),
    lambda image, **options: next(qemsp_cli.segment_sweep(image, [20], **options))[1],
    lambda image, **options: qemsp_cli.watershed(image, 20, **options),
    lambda image, **options: next(qemsp_cli.watershed_sweep(image, [20], **options))[1],
    lambda image, **options: qemsp_cli.meanshift(image, **options),
    lambda image, **options: qemsp_cli.felzenszwalb(image, **options),
    lambda image, **options: qemsp_cli.cluster(image, k=20, **options).segments,
]


@pytest.mark.parametrize("method", METHODS)
def test_labels_follow_start_label_and_axes(method):
    image, mask = make_photo(), make_disc((48, 64), 20)
    expected = method(image, mask=mask)
    assert np.array_equal(expected > 0, mask)
    assert np.array_equal(method(image, mask=mask, start_label=0), expected - 1)
    assert np.array_equal(method(image.transpose(2, 0, 1), mask=mask, axes="CYX"), expected)
    assert np.array_equal(method(image.T, mask=mask.T, axes="CXY"), expected.T)


def test_empty_sweep_yields_nothing():
    assert list(qemsp_cli.segment_sweep(make_photo(), [], "paper")) == []
    assert list(qemsp_cli.segment_sweep([make_photo()], [], axes="NYXC")) == []


def test_size_counts_pixels_within_mask():
    mask = make_disc((48, 64), 20)
    assert_partition(qemsp_cli.segment(make_photo(), size=64), 48)
    assert_partition(qemsp_cli.segment(make_photo(), size=50, mask=mask), round(mask.sum() / 50), mask)
    assert_partition(qemsp_cli.segment(make_photo(), size=1e9), 1)
