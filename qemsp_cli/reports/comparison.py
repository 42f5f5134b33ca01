"""Grouping of runs by delivered superpixel count, because more superpixels improve nearly every score."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from qemsp_cli.metrics import dataset
from qemsp_cli.metrics.columns import SCORE_COLUMNS
from qemsp_cli.metrics.dataset import Estimate, Scores, ScoreSample, estimate_score

COUNT_TOLERANCE = 0.05  # relative to the larger count
_EQUAL_COUNT_TOLERANCE = 0.005  # a run this close is preferred to an interpolation
AGGREGATORS: dict[str, Callable[[Any], Scores]] = {
    "superpixel": dataset.average_scores,
    "boundary": dataset.aggregate_boundary_counts,
    "saliency": dataset.aggregate_saliency_curves,
}


class RunInfo(NamedTuple):
    """A run's label, the label of its sweep, its setting in that sweep, and its requested count."""

    label: str
    sweep: str
    setting: float | None = None
    requested_k: int | None = None


@dataclass(eq=False)
class RunScores:
    """The per-image results of a run, or those interpolated between the two runs in `endpoints`."""

    metrics: str
    info: RunInfo
    results: list[Any]
    endpoints: tuple[RunScores, ...] = ()

    @cached_property
    def means(self) -> dict[str, Any]:
        """The scores over all images, with None for the undefined ones."""
        if not self.results:
            return dict.fromkeys(SCORE_COLUMNS[self.metrics])
        return AGGREGATORS[self.metrics](self.results)

    @property
    def k(self) -> float:
        """The mean delivered superpixel count."""
        return self.means["k"]

    @cached_property
    def intervals(self) -> dict[str, Estimate]:
        """The defined scores with their confidence intervals, by score name."""
        samples = self.create_samples()
        return {name: estimate for name, sample in samples.items() if (estimate := estimate_score(sample))}

    def create_samples(self) -> dict[str, ScoreSample]:
        """Return the per-image terms of each score, by score name."""
        if not self.results:
            return {}
        names = SCORE_COLUMNS[self.metrics]
        if self.metrics == "superpixel":
            return {name: _create_mean_sample(name, [row[name] for row in self.results]) for name in names}
        terms = np.array([np.hstack(result) for result in self.results]).T
        is_boundary = self.metrics == "boundary"
        score_function = dataset.compute_boundary_scores if is_boundary else dataset.compute_saliency_scores
        return {name: ScoreSample(terms, score_function, name) for name in names}


def group_by_count(sweeps: Sequence[Sequence[RunScores]]) -> list[list[RunScores]]:
    """Return groups of equal count, by ascending count, each with at most one member per sweep.

    Each run of the first sweep sets the count of a group, as does each later run that no group uses yet.
    """
    groups = []
    used_runs = set[RunScores]()
    for anchor_sweep in sweeps:
        for anchor in [run for run in anchor_sweep if run not in used_runs]:
            group: list[RunScores] = []
            for sweep in sweeps:
                member = anchor if sweep is anchor_sweep else _match_count(sweep, anchor.k)
                if member and all(_are_close(member.k, other.k) for other in (anchor, *group)):
                    group.append(member)
                    used_runs.update(member.endpoints or [member])
            groups.append(group)
    return sorted(groups, key=lambda group: group[0].k)


def _are_close(count: float, other_count: float) -> bool:
    return math.isclose(count, other_count, rel_tol=COUNT_TOLERANCE)


def _match_count(sweep: Sequence[RunScores], k: float) -> RunScores:
    """Return `sweep` interpolated at the count `k`, or its nearest run if `k` is outside its range."""
    nearest = min(sweep, key=lambda run: abs(run.k - k))
    if not math.isclose(nearest.k, k, rel_tol=_EQUAL_COUNT_TOLERANCE):
        for lower, upper in pairwise(sorted(sweep, key=lambda run: run.k)):
            if lower.k < k < upper.k:
                return _interpolate_runs(lower, upper, k)
    return nearest


def _interpolate_runs(lower: RunScores, upper: RunScores, k: float) -> RunScores:
    """Return each image's scores at the mean count `k`. Scores are closer to linear in log k than in k."""
    weights = dict.fromkeys(lower.results[0], math.log(k / lower.k) / math.log(upper.k / lower.k))
    weights["k"] = (k - lower.k) / (upper.k - lower.k)
    results: list[Scores] = [
        {
            name: None if None in (low[name], high[name]) else low[name] + weight * (high[name] - low[name])
            for name, weight in weights.items()
        }
        for low, high in zip(lower.results, upper.results, strict=True)
    ]
    info = RunInfo(f"{lower.info.sweep}@{round(k, 1):.10g}", lower.info.sweep)
    return RunScores(lower.metrics, info, results, (lower, upper))


def _create_mean_sample(name: str, values: Sequence[float | None]) -> ScoreSample:
    return ScoreSample(np.array([values], float), lambda means: {name: means[0]}, name)
