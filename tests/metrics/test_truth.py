"""The accepted representations of ground truth."""

import numpy as np
import PIL.Image
import pytest

import qemsp_cli
from qemsp_cli.errors import InputError
from tests.helpers import make_random_labels

LABELS = make_random_labels(0, (30, 40), 9)
pytestmark = pytest.mark.parametrize("evaluate", [qemsp_cli.evaluate, qemsp_cli.evaluate_boundaries])


@pytest.mark.parametrize(("dtype", "max_id"), [(np.uint8, 255), (np.uint16, 65534), (np.uint16, 65535)])
def test_truth_dtype_and_unused_ids_do_not_change_scores(evaluate, dtype, max_id):
    truth = make_random_labels(1, LABELS.shape, 3)
    sparse_truth = np.where(truth == truth.max(), max_id, truth - truth.min()).astype(dtype)
    assert evaluate(LABELS, sparse_truth) == pytest.approx(evaluate(LABELS, truth))


def test_truth_treats_nan_and_masked_entries_as_void(evaluate):
    truth = make_random_labels(1, LABELS.shape, 4)
    expected = evaluate(LABELS, truth, ignore_truth=2)
    assert expected != evaluate(LABELS, truth)
    assert evaluate(LABELS, np.where(truth == 2, np.nan, truth)) == expected
    assert evaluate(LABELS, np.ma.masked_equal(truth, 2)) == expected


def test_truth_accepts_single_channel_pillow_images(evaluate):
    truth = make_random_labels(1, LABELS.shape, 2).astype(np.uint8) - 1
    palette_image = PIL.Image.fromarray(truth)
    palette_image.putpalette([255, 255, 255, 0, 0, 0])
    expected = evaluate(LABELS, truth)
    assert evaluate(LABELS, palette_image) == expected
    assert evaluate(LABELS, [PIL.Image.fromarray(truth)]) == expected
    with pytest.raises(InputError, match="must be a 2-D array"):
        evaluate(LABELS, palette_image.convert("RGB"))
