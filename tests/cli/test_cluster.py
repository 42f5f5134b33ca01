"""`qemsp cluster`."""

from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pytest

import qemsp_cli
from tests.commands import run_qemsp
from tests.helpers import make_photo, read_csv_rows

pytestmark = pytest.mark.usefixtures("working_directory")


@pytest.fixture
def sweep(working_directory):
    """A sweep of three cutoffs in out/."""
    run_qemsp("segment", "photos", "-o", "superpixels", "--method", "felzenszwalb")
    run_qemsp("cluster", "photos", "-o", "out", "--labels", "superpixels", "--cutoff", "4.6,18.4,100")


@pytest.mark.usefixtures("sweep")
def test_cluster_matches_api():
    segments, classes = qemsp_cli.cluster(make_photo(0), 18.4, labels=qemsp_cli.felzenszwalb(make_photo(0)))
    assert np.array_equal(iio.imread("out/d18.4/labels/a.png"), segments)
    assert np.array_equal(iio.imread("out/d18.4/clusters/a.png"), classes)
    assert read_csv_rows("out/d18.4/segments.csv")[0]["clusters"] == str(classes.max())


@pytest.mark.usefixtures("sweep")
def test_cluster_sweep_gets_boundary_scores():
    run_qemsp("evaluate", "out", "--truth", "out/d18.4/labels", "--metrics", "boundary", "-o", "report")
    rows = read_csv_rows("report/summary.csv")
    assert [row["run"] for row in rows] == ["out/d4.6", "out/d18.4", "out/d100"]
    assert float(rows[1]["f"]) == float(rows[0]["best_f"]) == 1
    assert Path("report/precision_recall.png").exists()


def test_cluster_rejects_count_that_exceeds_memory():
    assert (
        "use fewer" in run_qemsp("cluster", "photos", "-o", "out", "-k", 10**7, expected_exit_code=2).stderr
    )
