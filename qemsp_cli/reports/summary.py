"""Aggregation of per-image scores into per-run scores, confidence intervals and paired differences."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import groupby, product
from typing import Any

from qemsp_cli.metrics import dataset
from qemsp_cli.metrics.columns import SCORE_COLUMNS
from qemsp_cli.metrics.dataset import estimate_score
from qemsp_cli.reports.comparison import AGGREGATORS, COUNT_TOLERANCE, RunInfo, RunScores, group_by_count

METHOD_COLUMNS = ("method", "requested_k")  # last in every CSV table, so that the others keep their indices


class Summary:
    """The scores of several runs on the images that they have in common.

    `results` maps an image name to each run's result or None. `missing_images` maps an image name to the
    indices of the runs that have no `ev` for it because the image file is missing. `selected_columns` are
    the scores in tables and plots, by default all.
    """

    def __init__(
        self,
        metrics: str,
        runs: Sequence[RunInfo],
        results: Mapping[str, list[Any]],
        protocol: dict[str, Any],
        missing_images: Mapping[str, Sequence[int]],
        selected_columns: Sequence[str] = (),
    ) -> None:
        self.metrics = metrics
        self.columns = SCORE_COLUMNS[metrics]
        self._selected_columns = selected_columns
        count_column = ["k"] if "k" in self.columns and "k" not in selected_columns else []
        self.visible_columns = [*count_column, *selected_columns] if selected_columns else list(self.columns)
        self._missing_images = missing_images
        self._results = sorted(results.items())
        # Means over different images are not comparable, so an image counts only if every run scored it.
        complete = {name: row for name, row in self._results if None not in row}
        affected_runs = set[int]().union(*missing_images.values())
        runs_with_ev = {
            run for run in affected_runs for row in complete.values() if row[run]["ev"] is not None
        }
        common = [
            row for name, row in complete.items() if runs_with_ev.isdisjoint(missing_images.get(name, ()))
        ]
        self.runs = [RunScores(metrics, info, [row[run] for row in common]) for run, info in enumerate(runs)]
        self.image_count = len(common)
        self._protocol = {"images": self.image_count} | protocol
        groups = groupby(self.runs, lambda run: run.info.sweep)
        self.sweeps = {sweep: list(members) for sweep, members in groups}

    @cached_property
    def rows(self) -> list[dict[str, Any]]:
        """The rows of summary.csv, one per run."""
        rows = {run: {"run": run.info.label} | run.means | self._protocol for run in self.runs}
        for sweep in self.sweeps.values() if self.metrics == "boundary" else ():
            best = find_best_f(sweep) if self.image_count and len(sweep) > 1 else None
            for run in sweep:
                rows[run] |= {"best_f": best and best.f, "best_cutoff": best and best.setting}
        return [row | _get_method_cells(run) for run, row in rows.items()]

    @property
    def caption(self) -> str:
        """The image count and the protocol, on one line."""
        entries = (f"{name}: {value}" for name, value in self._protocol.items() if value is not None)
        return ", ".join(entries).replace("_", " ")

    @cached_property
    def groups(self) -> list[list[RunScores]]:
        """The groups of runs that are comparable with each other."""
        if self.metrics != "superpixel" or not self.image_count:
            return [self.runs]
        return group_by_count(list(self.sweeps.values()))

    def strip_common_directory(self, label: str) -> str:
        """Return a run's or sweep's `label` without the parent directory that several sweeps share."""
        prefix = os.path.commonprefix(list(self.sweeps)) if len(self.sweeps) > 1 else ""  # noqa: RUF071
        return label[prefix.rfind("/") + 1 :]

    def iterate_warnings(self, input_count: int) -> Iterator[str]:
        """Yield a message for means over fewer than the batch's `input_count` images, and unmatched runs."""
        total = self.image_count
        if total < input_count and (len(self.runs) > 1 or self._missing_images):
            yield f"The means cover the {total} of {input_count} images that every run has scores for."
        if self.metrics != "superpixel" or not total:
            return
        for name in self._selected_columns:
            if all(row[name] is None for row in self.rows):
                option = "--images" if name == "ev" else "--truth"
                yield f"--columns {name} is undefined for every image; check {option}."
        unmatched = [group[0] for group in self.groups if len(group) == 1]
        if unmatched and len(self.sweeps) > 1:
            labels = ", ".join(f"{run.info.label} (k = {run.k:.1f})" for run in unmatched)
            yield (
                f"Not compared: {labels}. No other method delivers a count within {COUNT_TOLERANCE:.0%}; "
                "give -k a list whose delivered counts span it."
            )
        for run, name in product(self.runs, self.columns):
            if 0 < (count := sum(scores[name] is not None for scores in run.results)) < total:
                label = run.info.label
                yield f"{label}: {name} covers {count} of {total} images; it is undefined for the rest."

    @property
    def image_columns(self) -> list[str]:
        """The columns of per_image.csv."""
        return ["run", "image", *self.columns, *METHOD_COLUMNS]

    def iterate_image_rows(self) -> Iterator[dict[str, Any]]:
        """Yield the rows of per_image.csv, including the images that the means exclude."""
        for index, run in enumerate(self.runs):
            for name, row in self._results:
                if (result := row[index]) is not None:
                    scores = result if self.metrics == "superpixel" else AGGREGATORS[self.metrics]([result])
                    yield {"run": run.info.label, "image": name} | scores | _get_method_cells(run)

    def iterate_intervals(self) -> Iterator[list[Any]]:
        """Yield the rows of intervals.csv."""
        for run in self.runs:
            for name, estimate in run.intervals.items():
                yield [run.info.label, name, *estimate, *_get_method_cells(run).values()]

    def iterate_comparisons(self) -> Iterator[list[Any]]:
        """Yield the rows of comparisons.csv: paired differences and Wilcoxon p-values."""
        for run, baseline in self._list_pairs():
            baseline_samples = baseline.create_samples()
            for name, sample in run.create_samples().items():
                if difference := estimate_score(sample, baseline_samples[name]):
                    p_value = dataset.compute_wilcoxon_p(sample, baseline_samples[name])
                    test = [*difference[:3], f"{p_value:.4g}", difference.image_count]
                    yield [run.info.label, baseline.info.label, name, *test, *_get_method_cells(run).values()]

    def _list_pairs(self) -> list[tuple[RunScores, RunScores]]:
        """Return the (run, baseline) pairs to test."""
        if self.metrics != "boundary":
            return [(run, baseline) for baseline, *runs in self.groups for run in runs]
        log_sizes = {
            run: math.log1p(sum(counts.predicted_count for counts in run.results)) for run in self.runs
        }
        baselines = self.runs[: len(next(iter(self.sweeps.values())))]
        return [
            (run, min(baselines, key=lambda baseline: abs(log_sizes[baseline] - log_sizes[run])))
            for run in self.runs[len(baselines) :]
        ]


def find_best_f(sweep: Sequence[RunScores]) -> dataset.BestF:
    """Return the maximum boundary F-measure along `sweep`."""
    precision, recall = ([run.means[name] for run in sweep] for name in ("precision", "recall"))
    return dataset.find_best_f([run.info.setting or 0 for run in sweep], precision, recall)


def _get_method_cells(run: RunScores) -> dict[str, Any]:
    return dict(zip(METHOD_COLUMNS, (run.info.sweep, run.info.requested_k), strict=True))
