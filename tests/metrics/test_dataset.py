"""Aggregation of scores over a dataset."""

import pytest

from qemsp_cli.metrics.dataset import find_best_f


def test_find_best_f_interpolates_between_settings():
    assert find_best_f([10, 20], [0.4, 0.8], [0.8, 0.4]) == pytest.approx((0.6, 0.6, 0.6, 15))
