"""Morphological leveling."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from skimage import morphology

from qemsp_cli.methods.classical.leveling import apply_alternating_filter, apply_leveling
from tests.helpers import image_strategy


@given(image_strategy(30), st.integers(1, 3))
def test_leveling_matches_scikit_image(image, max_radius):
    plane = image[..., 0].astype(np.uint16)
    marker = plane.copy()
    for radius in range(1, max_radius + 1):
        for operation in (morphology.opening, morphology.closing):
            marker = operation(marker, morphology.disk(radius), mode="ignore")
    assert np.array_equal(apply_alternating_filter(plane, max_radius), marker)
    dilated = morphology.reconstruction(marker, np.maximum(marker, plane))
    expected = morphology.reconstruction(dilated, np.minimum(dilated, plane), "erosion")
    assert np.array_equal(apply_leveling(plane, max_radius), expected)
