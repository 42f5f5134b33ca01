"""Messages on standard error: one line per shared cause, and the location of the results."""

import csv
import shutil
from pathlib import Path

import pytest

from qemsp_cli.batch.tasks import Task
from qemsp_cli.cli.messages import MessageGroups
from tests.commands import run_qemsp

pytestmark = pytest.mark.usefixtures("working_directory")
IMAGE_NAMES = ["a", "in", "file", "with space", "x1", "x22", "truth", "z"]


@pytest.fixture
def unpaired_maps(working_directory):
    Path("maps").mkdir()
    for name in IMAGE_NAMES:
        shutil.copy("truth/a.png", f"maps/{name}-copy.png")


@pytest.mark.usefixtures("unpaired_maps")
def test_wrong_truth_directory_is_reported_once():
    stderr = run_qemsp("evaluate", "maps", "--truth", "truth", expected_exit_code=1).stderr
    assert stderr.count("has no --truth file") == 1
    assert "7 more files have the same error as maps/" in stderr
    assert "Images: 8 failed." in stderr


@pytest.mark.usefixtures("unpaired_maps")
def test_verbose_prints_every_error():
    stderr = run_qemsp("evaluate", "maps", "--truth", "truth", "--verbose", expected_exit_code=1).stderr
    assert stderr.count("has no --truth file") == 8
    assert "more files" not in stderr


@pytest.mark.usefixtures("unpaired_maps")
def test_manifest_keeps_every_error():
    stderr = run_qemsp("segment", "maps", "--mask", "truth", "-o", "out", "-q", expected_exit_code=1).stderr
    assert len(stderr.splitlines()) == 2
    with open("out/segments.csv") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 8
    assert all(f"has no --mask file named {row['image']} " in row["error"] for row in rows)


def test_rare_cause_is_printed_in_full():
    groups = MessageGroups("warning", is_verbose=False)
    messages = [f"/data/{index}.png: is {index}×5 pixels" for index in range(200)]
    messages += ["/data/a.png: is truncated", "/data/b.png: is truncated", "/data/b.png: is truncated"]
    printed = [message for message in messages if groups.add_message(message, Task("x", "/x.png", {}))]
    assert printed == [messages[0], "/data/a.png: is truncated"]
    summary, *other_lines = groups.iter_deferred_lines()
    assert summary.startswith("199 more files have the same warning as /data/0.png, such as /data/1.png")
    assert other_lines == ["/data/b.png: is truncated"]


@pytest.mark.parametrize("arguments", ["segment photos -k 30", "evaluate truth --truth truth"])
def test_last_line_names_output_directory(arguments):
    for _ in range(2):
        assert run_qemsp(*arguments.split(), "-o", "out").stderr.endswith("Results are in out\n")
    assert not run_qemsp(*arguments.split(), "-o", "out", "-q").stderr
