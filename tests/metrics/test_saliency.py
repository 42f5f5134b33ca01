"""Saliency scores, through `evaluate_saliency`."""

import numpy as np
import PIL.Image
import pytest

import qemsp_cli
from qemsp_cli.errors import InputError
from tests.helpers import make_random_labels


def test_evaluate_saliency_matches_worked_example():
    scores = qemsp_cli.evaluate_saliency(np.array([[1, 0.2, 0.6, 0]]), np.array([[255, 255, 0, 0]]))
    assert scores == pytest.approx({"mae": 0.35, "max_f": 1.3 * 0.5 / (0.3 + 0.5)})


def test_evaluate_saliency_excludes_void():
    saliency = np.array([[1, 0.2, 0.6, 0, 0.9]])
    expected = pytest.approx(qemsp_cli.evaluate_saliency(saliency[:, :4], np.array([[1, 1, 0, 0]])))
    assert qemsp_cli.evaluate_saliency(saliency, [[1, 1, 0, 0, 255]], ignore_truth=255) == expected
    assert qemsp_cli.evaluate_saliency(saliency, [[1, 1, 0, 0, np.nan]]) == expected


def test_evaluate_saliency_rejects_an_ambiguous_palette():
    indices = make_random_labels(1, (30, 40), 2).astype(np.uint8) - 1
    palette_image = PIL.Image.fromarray(indices)
    palette_image.putpalette([255, 255, 255, 0, 0, 0])
    with pytest.raises(InputError, match="ambiguous"):
        qemsp_cli.evaluate_saliency(1.0 - indices, palette_image)
