"""Felzenszwalb's graph-based segmentation."""

import numpy as np
import pytest
from skimage import segmentation

import qemsp_cli
from tests.helpers import assert_same_regions, make_photo
from tests.methods.classical import reference


@pytest.mark.parametrize(("seed", "scale", "min_size"), [(0, 8, 1), (1, 8, 6), (2, 100, 12), (3, 0, 4)])
def test_felzenszwalb_matches_reference(seed, scale, min_size):
    image = make_photo(seed, (14, 17))
    expected = reference.segment_graph(image, scale, min_size)
    assert_same_regions(qemsp_cli.felzenszwalb(image, scale, 0, min_size), expected)


def test_felzenszwalb_matches_scikit_image_on_gray_row():
    """In one gray row, 8-connectivity equals 4-connectivity. Distinct step sizes prevent ties."""
    steps = np.random.default_rng(0).permutation(40) * np.resize([1, -1], 40)
    row = (np.cumsum(steps) + 128).clip(0, 255).astype(np.uint8)[np.newaxis]
    assert_same_regions(qemsp_cli.felzenszwalb(row, 20.5, 0, 1), segmentation.felzenszwalb(row, 20.5, 0, 1))
