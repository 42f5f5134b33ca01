"""Connected components and renumbering."""

import numpy as np
import pytest
from hypothesis import given
from skimage.measure import label

from qemsp_cli.core.labeling import label_components, renumber_labels
from tests.core.scenes import LABEL_MAPS
from tests.helpers import assert_same_regions


@given(LABEL_MAPS)
def test_label_components_matches_scikit_image(labels):
    components, component_labels = label_components(labels)
    assert_same_regions(components, label(labels, connectivity=1))
    assert np.array_equal(component_labels[components], labels)


@pytest.mark.parametrize("ids", [[-5, 0, 7], [1, 2**40, 2**62], [2.0, 3.0, 1e15], [0, 255, 65535]])
def test_renumber_labels_preserves_order(ids):
    assert renumber_labels(np.array([ids[::-1]]))[0].tolist() == [[3, 2, 1]]
