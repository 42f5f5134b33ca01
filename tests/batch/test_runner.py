"""What `run_batch` adopts from an existing run, and which scratch directories it removes."""

import os
from pathlib import Path

import pytest
import tifffile

from qemsp_cli.io import atomic
from tests.commands import run_qemsp
from tests.helpers import make_photo, read_directory
from tests.runs.helpers import OUTPUT, run_segment

pytestmark = pytest.mark.usefixtures("working_directory")
GEOTIFF_TAGS = [(33550, "d", 3, (10, 10, 0), True), (33922, "d", 6, (0, 0, 0, 5e5, 4e6, 0), True)]


@pytest.mark.parametrize("counts", ["30", "30,40"])
def test_single_image_keeps_its_recorded_name(counts):
    run_segment(f"-k {counts}")
    files_before = read_directory(OUTPUT).keys()
    assert "1 written" in run_segment(f"-k {counts} --force", "photos/sub/c.png")
    result = run_qemsp("segment", "-", "-o", "out", "-k", counts, input="photos/sub/c.png")
    assert "1 up to date" in result.stderr
    assert read_directory(OUTPUT).keys() == files_before
    assert "3 up to date" in run_segment(f"-k {counts}")


def test_rerun_inherits_the_recorded_png_format():
    run_segment("--format png")
    tifffile.imwrite("photos/geo.tif", make_photo(), extratags=GEOTIFF_TAGS)
    run_segment()
    run_qemsp("segment", "photos/geo.tif", "-o", "new")
    assert Path("out/labels/geo.png").exists()
    assert Path("new/labels/geo.tif").exists()


def test_run_batch_removes_only_stale_scratch_directories(monkeypatch):
    """Locks may be local to a node, so staleness depends on the process id and the modification time."""
    live = atomic.make_scratch_path(OUTPUT)
    dead = Path(f"out/.partial-{atomic._get_host_id()}-4194999-0")
    with monkeypatch.context() as patch:
        patch.setattr(atomic, "_get_host_id", lambda: "node2")
        remote, abandoned = (atomic.make_scratch_path(OUTPUT) for _ in range(2))
    for directory in (live, dead, remote, abandoned):
        directory.mkdir(parents=True)
    os.utime(abandoned, (0, 0))
    run_segment()
    assert set(OUTPUT.glob(".partial-*")) == {live, remote}
