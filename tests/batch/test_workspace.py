"""Scratch directories and progress reports of a task."""

import shutil
import time
from types import SimpleNamespace

import pytest

from qemsp_cli.cli.progress import ProgressReporter
from qemsp_cli.runs.directory import OutputDirectory
from tests.helpers import read_directory
from tests.runs.helpers import OUTPUT, run_callback_job

pytestmark = pytest.mark.usefixtures("working_directory")


def test_scratch_directory_needs_free_space_and_is_removed_before_the_commit(capsys, monkeypatch):
    directories = []
    existed_at_commit = []
    commit_plans = OutputDirectory.commit_plans

    def exhaust_disk(workspace):
        directories.append(workspace.create_scratch_directory(1000))
        (directories[0] / "data").touch()
        monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=10**9))
        workspace.create_scratch_directory(3 * 10**9)

    def record_commit(*arguments):
        existed_at_commit.append(directories[0].exists())
        commit_plans(*arguments)

    monkeypatch.setattr(OutputDirectory, "commit_plans", record_commit)
    assert run_callback_job(exhaust_disk) == 1
    assert existed_at_commit == [False]
    assert "needs 3.00 GB of scratch space in the output directory, which has 1.00" in capsys.readouterr().err
    assert read_directory(OUTPUT).keys() == {"run.json", "segments.csv"}


def test_report_progress_reaches_the_reporter():
    class RecordingReporter(ProgressReporter):
        max_progress = 0

        def update_progress(self, read_progress):
            self.max_progress = max(self.max_progress, read_progress())

    def report_until_received(workspace):
        deadline = time.monotonic() + 20
        while not report.max_progress and time.monotonic() < deadline:
            workspace.report_progress(0.4)
            time.sleep(0.01)

    report = RecordingReporter(is_quiet=True)
    run_callback_job(report_until_received, report)
    assert report.max_progress == 0.4
