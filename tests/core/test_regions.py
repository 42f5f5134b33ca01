"""Region statistics, compared with NumPy."""

import numpy as np
import pytest
from hypothesis import given

from qemsp_cli.core.color import STEPS_PER_UNIT, compute_features
from qemsp_cli.core.image import as_image
from qemsp_cli.core.regions import compute_region_statistics
from tests.core.scenes import LABEL_MAPS
from tests.helpers import make_photo


@given(LABEL_MAPS)
def test_region_statistics_match_numpy(labels):
    features = compute_features(as_image(make_photo(1, labels.shape)))
    regions = compute_region_statistics(labels, labels.max(), features)
    for region in range(1, labels.max() + 1):
        points = np.hstack([np.argwhere(labels == region) + 0.5, features[labels == region] / STEPS_PER_UNIT])
        assert regions.area[region] == len(points)
        assert np.delete(regions.mean[region], [2, 3]) == pytest.approx(points.mean(axis=0), abs=1e-3)
        assert np.delete(regions.variance[region], [2, 3]) == pytest.approx(points.var(axis=0), abs=1e-2)
