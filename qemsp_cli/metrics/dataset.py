"""Aggregation of per-image results into dataset scores, confidence intervals and paired tests."""

from collections.abc import Callable, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np

Scores = dict[str, float | None]
SALIENCY_BETA_SQUARED = 0.3
CONFIDENCE_LEVEL = 0.95
_MIN_DIVISOR = 1e-300


class BoundaryCounts(NamedTuple):
    """One image's terms of the boundary scores. Truth counts and areas are summed over annotators."""

    matched_predicted_count: int  # predicted boundary pixels that any annotator matches
    predicted_count: int
    matched_truth_count: int
    truth_count: int
    covered_area: float  # `truth_area` with each region weighted by its best intersection over union
    truth_area: int
    rand_index: float
    voi: float


class SaliencyCurves(NamedTuple):
    """A saliency map's mean absolute error, and its precision and recall at 256 thresholds."""

    mae: float
    precision: np.ndarray
    recall: np.ndarray


class BestF(NamedTuple):
    """The point of a precision-recall curve with the maximum F-measure."""

    f: float
    precision: float
    recall: float
    setting: float


class ScoreSample(NamedTuple):
    """One score of one run, as a function of the means of per-image terms."""

    terms: np.ndarray  # (terms, images); NaN where an image lacks the score
    score_function: Callable[[np.ndarray], Mapping[str, np.ndarray]]
    name: str

    def compute_score(self, means: np.ndarray) -> np.ndarray:
        """Return the score for (terms, ...) `means`."""
        return self.score_function(means)[self.name]


class Estimate(NamedTuple):
    """A score with its confidence interval, whose bounds are None for a single image."""

    value: float
    low: float | None
    high: float | None
    image_count: int


def compute_f_measure(precision: np.ndarray, recall: np.ndarray, beta_squared: float = 1) -> np.ndarray:
    """Return the elementwise F-measure, which is 0 where precision and recall are both 0."""
    divisor = np.maximum(beta_squared * precision + recall, _MIN_DIVISOR)
    return (1 + beta_squared) * precision * recall / divisor


def average_scores(rows: Sequence[Scores]) -> Scores:
    """Return each score's mean over the per-image `rows` in which it is not None."""
    columns = {name: [value for row in rows if (value := row[name]) is not None] for name in rows[0]}
    return {name: fmean(values) if values else None for name, values in columns.items()}


def aggregate_boundary_counts(counts: Sequence[BoundaryCounts]) -> Scores:
    """Return a dataset's boundary scores from its per-image `counts`."""
    return {name: float(value) for name, value in compute_boundary_scores(np.mean(counts, axis=0)).items()}


def compute_boundary_scores(means: np.ndarray) -> dict[str, np.ndarray]:
    """Return the boundary scores for `means`, whose first axis holds the fields of `BoundaryCounts`."""
    precision_hits, predicted_total, recall_hits, truth_total, covered_area, area, rand_index, voi = means
    precision = precision_hits / np.maximum(predicted_total, _MIN_DIVISOR)
    recall = recall_hits / np.maximum(truth_total, _MIN_DIVISOR)
    contour_scores = {"precision": precision, "recall": recall, "f": compute_f_measure(precision, recall)}
    return contour_scores | {"covering": covered_area / area, "rand_index": rand_index, "voi": voi}


def average_curves(curves: Sequence[SaliencyCurves]) -> SaliencyCurves:
    """Return the mean of each field over the per-image `curves`."""
    return SaliencyCurves._make(np.mean(field, axis=0) for field in zip(*curves, strict=True))


def aggregate_saliency_curves(curves: Sequence[SaliencyCurves]) -> Scores:
    """Return a dataset's saliency scores from its per-image `curves`."""
    means = np.hstack(average_curves(curves))
    return {name: float(value) for name, value in compute_saliency_scores(means).items()}


def compute_saliency_scores(means: np.ndarray) -> dict[str, np.ndarray]:
    """Return the saliency scores for `means`, whose first axis joins the fields of `SaliencyCurves`."""
    precision, recall = np.split(means[1:], 2)
    return {"mae": means[0], "max_f": compute_f_measure(precision, recall, SALIENCY_BETA_SQUARED).max(axis=0)}


def find_best_f(settings: Sequence[float], precision: Sequence[float], recall: Sequence[float]) -> BestF:
    """Return the maximum F-measure of a sweep, interpolating linearly between adjacent `settings`."""
    positions = np.linspace(0, len(settings) - 1, 100 * (len(settings) - 1) + 1)
    curves = [np.interp(positions, range(len(settings)), curve) for curve in (precision, recall, settings)]
    f = compute_f_measure(curves[0], curves[1])
    return BestF(*(float(curve[f.argmax()]) for curve in (f, *curves)))


def estimate_score(sample: ScoreSample, baseline: ScoreSample | None = None) -> Estimate | None:
    """Return a score, or its paired difference from `baseline`, with its interval. None if no image has it.

    Some scores are ratios of sums, so this uses the jackknife standard error, which is exact for a mean.
    """
    from scipy.special import stdtrit

    operands = [(1, sample)] if baseline is None else [(1, sample), (-1, baseline)]
    is_scored = ~np.any([np.isnan(operand.terms[0]) for _, operand in operands], axis=0)
    if not (count := int(is_scored.sum())):
        return None
    value = 0.0
    replicates = np.zeros(count)
    for sign, operand in operands:
        terms = operand.terms[:, is_scored]
        value += sign * float(operand.compute_score(terms.mean(axis=1)))
        if count > 1:
            leave_one_out_means = (terms.sum(axis=1, keepdims=True) - terms) / (count - 1)
            replicates += sign * operand.compute_score(leave_one_out_means)
    if count == 1:
        return Estimate(value, None, None, count)
    margin = float(stdtrit(count - 1, (1 + CONFIDENCE_LEVEL) / 2) * np.sqrt((count - 1) * replicates.var()))
    return Estimate(value, value - margin, value + margin, count)


def compute_wilcoxon_p(sample: ScoreSample, baseline: ScoreSample) -> float:
    """Return the p-value of the two-sided signed-rank test on the per-image scores, excluding ties."""
    from scipy.stats import wilcoxon

    differences = sample.compute_score(sample.terms) - baseline.compute_score(baseline.terms)
    differences = differences[np.abs(differences) > 0]  # also drops NaN
    return float(wilcoxon(differences).pvalue) if len(differences) > 1 else 1.0
