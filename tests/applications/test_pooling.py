"""Pooling of values over regions, and painting of the pooled rows."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import qemsp_cli
from qemsp_cli.errors import InputError
from tests.helpers import make_random_labels

LABELS = make_random_labels(0, (40, 60), 5)


@given(
    seed=st.integers(0, 999),
    shape=st.sampled_from([(20, 30), (7, 11), (1, 1), (20, 9)]),
    channel_count=st.sampled_from([1, 3, 21]),
    ignore=st.sampled_from([None, 2]),
    dtype=st.sampled_from([np.uint8, np.int64, np.float16, np.float32]),
)
def test_pool_equals_reduction_of_upsampled_values(seed, shape, channel_count, ignore, dtype):
    labels = make_random_labels(seed, (20, 30), 12) * 3
    values = np.random.default_rng(seed).integers(0, 3, (*shape, channel_count)).astype(dtype)
    rows = ((np.arange(20) + 0.5) * shape[0] / 20).astype(int)
    columns = ((np.arange(30) + 0.5) * shape[1] / 30).astype(int)
    upsampled = values[rows][:, columns]
    is_valid = (upsampled != ignore).any(axis=2)
    means = qemsp_cli.pool(labels, values, "mean", ignore, axes="YXC")
    majorities = qemsp_cli.pool(labels, values, "majority", ignore, axes="YXC")
    assert majorities.dtype == dtype
    for label, mean, majority in zip(np.unique(labels), means, majorities, strict=True):
        pixels = upsampled[(labels == label) & is_valid]
        if len(pixels) == 0:
            pixels = np.full((1, channel_count), ignore)
        classes, counts = np.unique(pixels, axis=0, return_counts=True)
        assert mean == pytest.approx(pixels.mean(axis=0, dtype=float))
        assert np.array_equal(majority, classes[counts.argmax()])


@pytest.mark.parametrize("reduce", ["mean", "majority"])
@pytest.mark.parametrize("factor", [1, 2])
def test_pool_ignores_nan(reduce, factor):
    labels = np.array([[1, 1, 2, 2]]).repeat(factor, axis=1)
    np.testing.assert_equal(qemsp_cli.pool(labels, [[np.nan, 4, np.nan, np.nan]], reduce), [4, np.nan])


def test_pooled_table_is_indexed_by_zero_based_ids():
    values = np.array([[9.0, 1, 3, 5]])
    labels = np.array([[0, 1, 1, 2]])
    for ids in (labels, labels - 1):
        assert qemsp_cli.pool(ids, values)[ids][0, 1:].tolist() == [2, 2, 5]
    assert qemsp_cli.paint(labels - 1, [2.0, 5.0], fill=-7).tolist() == [[-7, 2, 2, 5]]


@pytest.mark.parametrize(
    ("values", "reduce", "message"),
    [
        (np.ones((8, 12, 18)), None, "channels first or last"),
        (np.ones((60, 40)), None, r"shape \(60, 40\), but labels has shape \(40, 60\)"),
        (LABELS / 7, "majority", "fractions"),
        (LABELS, "max", "reduce .*one of"),
    ],
)
def test_pool_rejects_invalid_arguments(values, reduce, message):
    with pytest.raises(InputError, match=message):
        qemsp_cli.pool(LABELS, values, reduce)


@pytest.mark.parametrize(
    ("table", "fill", "message"),
    [(np.ones(4), 0, "4 rows, but labels has 5 regions"), (np.ones(5, np.uint8), -1, "not representable")],
)
def test_paint_rejects_invalid_arguments(table, fill, message):
    with pytest.raises(InputError, match=message):
        qemsp_cli.paint(LABELS, table, fill=fill)
