"""`qemsp saliency`."""

from pathlib import Path

import imageio.v3 as iio
import pytest

import qemsp_cli
from tests.commands import run_qemsp
from tests.helpers import make_photo, read_csv_rows, save_image

pytestmark = pytest.mark.usefixtures("working_directory")


def test_saliency_matches_api():
    run_qemsp("saliency", "photos", "-o", "out", "-k", 40)
    expected = qemsp_cli.saliency(make_photo(0), k=40) * 255
    assert iio.imread("out/saliency/a.png") == pytest.approx(expected, abs=0.51)


def test_saliency_run_requires_saliency_metrics():
    run_qemsp("saliency", "photos", "-o", "out", "-k", 40)
    for name in ("a", "b", "sub/c"):
        save_image(Path(f"masks/{name}.png"), iio.imread(f"out/saliency/{name}.png") > 99)
    run_qemsp("evaluate", "out", "--truth", "masks", "--metrics", "saliency", "-o", "report")
    (row,) = read_csv_rows("report/summary.csv")
    assert float(row["max_f"]) == 1
    assert 0 < float(row["mae"]) < 0.5
    assert "--metrics saliency" in run_qemsp("evaluate", "out", expected_exit_code=2).stderr
