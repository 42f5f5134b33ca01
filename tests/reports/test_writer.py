"""A report is reproducible, and replaces only the files of an earlier report."""

from pathlib import Path

import pytest

from tests.commands import run_qemsp
from tests.helpers import make_photo, read_directory, save_image
from tests.summaries import save_external_runs, write_report

pytestmark = pytest.mark.usefixtures("working_directory")


def test_report_is_reproducible():
    save_external_runs({"qem/k5": 5, "qem/k20": 20, "other": 16}, image_count=8)
    arguments = "qem", "other", "--truth", "masks", "--names", "A,B"
    write_report(*arguments)
    expected = read_directory(Path("report"))
    write_report(*arguments)
    assert read_directory(Path("report")) == expected


def test_report_does_not_replace_user_file():
    user_file = save_image(Path("report/precision_recall.png"), make_photo())
    assert (
        "not from an earlier report"
        in run_qemsp("evaluate", "truth", "-o", "report", expected_exit_code=2).stderr
    )
    assert user_file.exists()


def test_report_does_not_replace_modified_file():
    write_report("truth")
    Path("report/summary.tex").write_text("Modified by the user.")
    assert (
        "summary.tex is not from"
        in run_qemsp("evaluate", "truth", "-o", "report", expected_exit_code=2).stderr
    )


def test_report_replaces_only_version_0_1_files_without_checksums():
    write_report("truth")
    for name in (".report.sha256", "summary.md", "intervals.csv", "comparisons.csv"):
        Path("report", name).unlink()
    assert (
        "summary.tex is not from"
        in run_qemsp("evaluate", "truth", "-o", "report", expected_exit_code=2).stderr
    )
    Path("report/summary.tex").unlink()
    (row,), _ = write_report("truth", "--truth", "truth")
    assert row["asa"] == "1.000000"
