"""Methods are compared only at equal delivered counts."""

import math
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from qemsp_cli.reports.comparison import RunInfo, RunScores, group_by_count
from tests.helpers import read_csv_rows
from tests.summaries import save_external_runs, write_report


def create_sweep(method, counts):
    return [RunScores("superpixel", RunInfo(f"{method}{k}", method), [{"k": k, "br": None}]) for k in counts]


@pytest.mark.parametrize(
    ("sweep_counts", "expected"),
    [
        ([[200], [135]], ["B135", "A200"]),
        ([[200], [190]], ["A200 B190"]),
        ([[200], [189]], ["B189", "A200"]),
        ([[200], [191], [209]], ["A200 B191", "A200 C209"]),
        ([[200], [135], [133]], ["B135 C133", "A200"]),
        ([[200], [100, 200.5, 400]], ["B100", "A200 B200.5", "B400"]),
        ([[200], [195, 400]], ["A200 B@200"]),
        ([[100, 400], [135]], ["A100", "A@135 B135", "A400"]),
        ([[100, 200], [300, 70, 135]], ["A100 B@100", "A200 B@200"]),
        ([[100, 101]], ["A100", "A101"]),
    ],
)
def test_groups_have_equal_counts(sweep_counts, expected):
    groups = group_by_count(list(map(create_sweep, "ABC", sweep_counts, strict=False)))
    assert [" ".join(run.info.label for run in group) for group in groups] == expected


@pytest.mark.usefixtures("working_directory")
def test_unmatched_runs_get_warning_and_no_bold_or_test():
    save_external_runs({"baseline": 20, "other": 13}, image_count=4)
    _, result = write_report("baseline", "other", "--truth", "masks")
    assert "Not compared: other (k = 13.0), baseline (k = 19.5)" in result.stderr
    assert not read_csv_rows("report/comparisons.csv")
    assert "**" not in Path("report/summary.md").read_text(encoding="utf-8")
    assert "textbf" not in Path("report/summary.tex").read_text(encoding="utf-8")


@pytest.mark.usefixtures("working_directory")
def test_paired_test_uses_interpolated_scores_of_each_image():
    save_external_runs({"all/baseline": 10, "all/other/k5": 5, "all/other/k30": 30}, image_count=8)
    rows, result = write_report("all", "--truth", "masks")
    assert "Not compared" not in result.stderr
    image_rows = read_csv_rows("report/per_image.csv")
    baseline, lower, upper = np.reshape([float(row["asa"]) for row in image_rows], (3, -1))
    k, lower_k, upper_k = (float(row["k"]) for row in rows)
    other = lower + (upper - lower) * math.log(k / lower_k) / math.log(upper_k / lower_k)
    comparisons = {row["metric"]: row for row in read_csv_rows("report/comparisons.csv")}
    row = comparisons["asa"]
    assert (row["run"], row["baseline"], row["method"]) == ("all/other@10", "all/baseline", "all/other")
    expected = np.mean(other - baseline), *stats.ttest_rel(other, baseline).confidence_interval()
    assert [float(row[name]) for name in ("difference", "low", "high")] == pytest.approx(expected, abs=1e-5)
    assert float(row["p"]) == pytest.approx(stats.wilcoxon(other, baseline).pvalue, rel=1e-3)
    assert float(comparisons["k"]["difference"]) == 0
    assert "\n{other}$^\\dagger$ & 10 & " in Path("report/summary.tex").read_text(encoding="utf-8")
