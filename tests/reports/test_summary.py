"""The images that the means cover, confidence intervals and paired tests."""

import shutil
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pytest
from scipy import stats

from qemsp_cli.metrics.boundary import compute_boundary_counts
from qemsp_cli.metrics.dataset import aggregate_boundary_counts
from qemsp_cli.metrics.truth import Truth
from tests.commands import run_qemsp
from tests.helpers import read_csv_rows, save_image
from tests.summaries import save_external_runs, write_report

pytestmark = pytest.mark.usefixtures("working_directory")


def read_metric_rows(table_name, metric):
    return [row for row in read_csv_rows(f"report/{table_name}.csv") if row["metric"] == metric]


def read_rows_without_run(path):
    return [row | {"run": "", "method": ""} for row in read_csv_rows(path)]


@pytest.mark.parametrize("counts", ["10", "10,20"])
def test_means_exclude_maps_whose_image_is_missing(counts):
    run_qemsp("segment", "photos", "-k", counts, "-o", "out")
    Path("photos/b.png").unlink()
    run_qemsp("segment", "photos", "-k", counts, "-o", "remaining")
    write_report("remaining", "--truth", "truth")
    Path("report").rename("expected")
    _, result = write_report("out", "--truth", "truth")
    assert "2 of 3 images" in result.stderr
    for name in ("summary.csv", "intervals.csv"):
        rows = read_rows_without_run(f"report/{name}")
        assert rows == read_rows_without_run(f"expected/{name}")
        assert {row["images"] for row in rows} == {"2"}
    assert {row["image"] for row in read_csv_rows("report/per_image.csv")} == {"a", "b", "sub/c"}


def test_means_cover_every_map_if_all_images_are_missing():
    run_qemsp("segment", "photos", "-o", "out")
    shutil.rmtree("photos")
    (row,), _ = write_report("out")
    assert (row["images"], row["ev"]) == ("3", "")


def test_partially_undefined_score_reports_its_image_count():
    run_qemsp("segment", "photos", "-o", "out")
    save_image(Path("truth/a.png"), np.ones((48, 64), np.uint8))
    assert "br covers 2 of 3 images" in run_qemsp("evaluate", "out", "--truth", "truth").stderr


def test_intervals_and_paired_tests_match_scipy():
    region_counts = {"qem/k5": 5, "qem/k20": 20, "net/nSpixel_16/map": 20, "net/nSpixel_6/map": 5}
    save_external_runs(region_counts, image_count=8)
    rows, _ = write_report("qem", "net", "--truth", "masks", "--names", "A,B")
    assert [row["run"] for row in rows] == ["A/k5", "A/k20", "B/nSpixel_6/map", "B/nSpixel_16/map"]
    assert [row["requested_k"] for row in rows] == ["5", "20", "6", "16"]
    image_rows = read_csv_rows("report/per_image.csv")
    baseline_scores = [float(row["asa"]) for row in image_rows if row["run"] == "A/k20"]
    scores = [float(row["asa"]) for row in image_rows if row["run"] == "B/nSpixel_16/map"]

    interval = read_metric_rows("intervals", "asa")[1]
    expected = np.mean(baseline_scores), *stats.ttest_1samp(baseline_scores, 0).confidence_interval()
    assert [float(interval[name]) for name in ("mean", "low", "high")] == pytest.approx(expected, abs=1e-5)

    coarse, fine = read_metric_rows("comparisons", "asa")
    assert (coarse["baseline"], fine["baseline"]) == ("A/k5", "A/k20")
    difference = np.mean(scores) - np.mean(baseline_scores)
    expected = difference, *stats.ttest_rel(scores, baseline_scores).confidence_interval()
    assert [float(fine[name]) for name in ("difference", "low", "high")] == pytest.approx(expected, abs=1e-5)
    assert float(fine["p"]) == pytest.approx(stats.wilcoxon(scores, baseline_scores).pvalue, rel=1e-3)

    # Runs with equal k are adjacent, and only they compete for bold.
    lines = Path("report/summary.md").read_text(encoding="utf-8").splitlines()[2:6]
    is_bold = [line.split("|")[7].strip().startswith("**") for line in lines]
    assert sum(is_bold[:2]) == 1
    assert is_bold[2:] == [difference < 0, difference > 0]


def test_interval_of_ratio_uses_jackknife():
    save_external_runs({"run": 4}, image_count=4)
    counts = [
        compute_boundary_counts(
            iio.imread(f"run/{index}.png"), [Truth(iio.imread(f"masks/{index}.png"))], None
        )
        for index in range(4)
    ]
    replicates = [aggregate_boundary_counts(counts[:index] + counts[index + 1 :])["f"] for index in range(4)]
    expected_margin = stats.t.ppf(0.975, 3) * np.sqrt(3 * np.var(replicates))
    write_report("run", "--truth", "masks", "--metrics", "boundary")
    (row,) = read_metric_rows("intervals", "f")
    assert float(row["high"]) - float(row["mean"]) == pytest.approx(expected_margin, abs=1e-5)
