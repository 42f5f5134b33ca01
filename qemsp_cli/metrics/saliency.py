"""Scores of a saliency map against the mask of the salient object."""

import numpy as np

from qemsp_cli.core.image import check_shape
from qemsp_cli.core.masks import find_foreground
from qemsp_cli.errors import InputError
from qemsp_cli.metrics.dataset import SaliencyCurves


def compute_saliency_curves(
    saliency: np.ndarray, truth: np.ndarray, mask: np.ndarray | None
) -> SaliencyCurves:
    """Return the mean absolute error and the precision-recall curve over `mask`, which must exclude void."""
    check_shape("truth", truth.shape, saliency.shape, "saliency map")
    if mask is not None:
        saliency, truth = saliency[mask], truth[mask]
    if truth.size == 0:
        raise InputError("no pixels to score: all are void or outside the mask; check mask and ignore_truth")
    is_salient = truth if truth.dtype == bool else find_foreground(truth, None)
    normalized = saliency / np.float32({"uint8": 255, "uint16": 65535}.get(saliency.dtype.name, 1))
    low, high = normalized.min(), normalized.max()
    if not (low >= 0 and high <= 1):
        raise InputError(f"saliency values span {low:g} to {high:g}; expected 0 to 1, uint8 or uint16")
    bins = saliency if saliency.dtype == np.uint8 else np.rint(normalized * 255).astype(np.uint8)
    positives = np.bincount(bins.ravel(), minlength=256)[::-1].cumsum()[::-1]
    hits = np.bincount(bins[is_salient], minlength=256)[::-1].cumsum()[::-1]
    mae = float(np.abs(normalized - is_salient).mean(dtype=np.float64))
    return SaliencyCurves(mae, hits / np.maximum(positives, 1), hits / max(hits[0], 1))
