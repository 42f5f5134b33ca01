"""Conversion of a list of images to a stack."""

import numpy as np
import pytest

import qemsp_cli

IMAGES = np.random.default_rng(0).integers(0, 256, (12, 8, 10, 3), np.uint8)
LABELS = np.broadcast_to(np.arange(10) // 5 + 1, (12, 8, 10))


class CountingArray:
    """An array-like that counts its conversions."""

    def __init__(self, array):
        self.array = array
        self.conversion_count = 0

    def __array__(self, dtype=None, copy=None):
        self.conversion_count += 1
        return self.array


@pytest.mark.parametrize(
    "call",
    [
        lambda images: qemsp_cli.evaluate(list(LABELS), list(LABELS), image=images, axes="NYXC"),
        lambda images: qemsp_cli.render(list(LABELS), images, axes="NYXC"),
        lambda images: qemsp_cli.region_graph(list(LABELS), images, axes="NYXC"),
        lambda images: qemsp_cli.graph_arrays(list(LABELS), images, axes="NYXC"),
        lambda images: qemsp_cli.pool(list(LABELS), images, axes="NYXC"),
        lambda images: qemsp_cli.segment(images, 4, axes="NYXC"),
    ],
)
def test_api_converts_a_list_of_images_once(call):
    images = [CountingArray(image) for image in IMAGES]
    np.testing.assert_equal(call(images), call(IMAGES))
    assert {image.conversion_count for image in images} == {1}
