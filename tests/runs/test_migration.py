"""Runs that earlier releases wrote are opened, scored, drawn and rerun into."""

import json
import os
import shutil
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pytest

from qemsp_cli import __version__
from tests.commands import run_qemsp
from tests.helpers import make_photo, read_csv_rows, read_directory, save_image
from tests.runs.helpers import READER_COMMANDS, edit_labels

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"
STORED_TIME = 1e9
# The commands that made the stored runs. Release 0.2.0's `plain` also had --graph and --polygons.
COMMANDS = {
    "plain": "segment photos -k 6 --overlay --regions",
    "sweep": "segment photos -k 4,8 --mask masks",
    "pictures": "render plain",
    "clusters": "cluster photos --labels plain",
}


@pytest.fixture(params=["0.1.0", "0.2.0"], autouse=True)
def release(request, tmp_path, monkeypatch):
    shutil.copytree(STORED_DIRECTORY / request.param, tmp_path / "study")
    for path in (tmp_path / "study").rglob("*"):
        os.utime(path, (STORED_TIME, STORED_TIME))
    monkeypatch.chdir(tmp_path / "study")
    return request.param


@pytest.mark.parametrize(("run", "expected_counts"), [("plain", [6]), ("sweep", [4, 8])])
def test_evaluate_scores_every_stored_map(run, expected_counts):
    before = read_directory(Path(run))
    run_qemsp("evaluate", run, "--truth", "masks", "-o", "report")
    rows = read_csv_rows("report/summary.csv")
    assert [float(row["k"]) for row in rows] == expected_counts
    assert all(row["images"] == "2" and 0 < float(row["ev"]) < 1 for row in rows)
    assert read_directory(Path(run)) == before


@pytest.mark.parametrize("run", ["plain", "sweep/k4", "clusters"])
def test_render_draws_every_stored_map(run):
    run_qemsp("render", run, "-o", "drawn")
    for name in ("a", "sub/b"):
        drawn = iio.imread(f"drawn/{name}.png")
        image = iio.imread(f"photos/{name}.png")
        assert drawn.shape == image.shape and not np.array_equal(drawn, image)


def test_evaluate_rejects_a_map_whose_image_changed():
    save_image(Path("photos/a.png"), make_photo(9, (24, 32)))
    assert "has changed" in run_qemsp("evaluate", "plain", expected_exit_code=1).stderr


@pytest.mark.parametrize("run", COMMANDS)
def test_rerun_equals_a_new_run(run, release):
    command = COMMANDS[run].split()
    stored_files = read_directory(Path(run)).keys()
    assert "2 written" in run_qemsp(*command, "-o", run).stderr
    assert "2 up to date" in run_qemsp(*command, "-o", run).stderr
    run_qemsp(*command, "-o", "new")
    rerun_files = read_directory(Path(run))
    new_files = {name: data for name, data in read_directory(Path("new")).items() if name.endswith(".png")}
    assert new_files.items() <= rerun_files.items()
    assert stored_files <= rerun_files.keys()
    metadata = json.loads(Path(run, "run.json").read_text())
    assert metadata["version"] == __version__
    assert metadata["format_version"] == 2
    assert release == "0.1.0" or not Path(run, "previous").exists()


@pytest.mark.parametrize("images", ["photos", "photos/sub/b.png"])
@pytest.mark.parametrize(
    ("run", "options", "label_path", "expected_count"),
    [
        ("plain", "-k 6", "plain/labels/a.png", 5),
        ("sweep", "-k 4,8 --mask masks", "sweep/k4/labels/a.png", 3),
    ],
)
def test_edited_map_stays_readable_after_a_rerun(images, run, options, label_path, expected_count):
    os.utime("photos/a.png", (STORED_TIME + 0.1,) * 2)  # as when it is copied after the run
    edited_bytes = edit_labels(label_path)
    for _ in range(2):
        run_qemsp(
            "segment", images, *options.split(), "-o", run, expected_exit_code=1 if images == "photos" else 0
        )
        assert Path(label_path).read_bytes() == edited_bytes
        run_qemsp("evaluate", run, "-o", "report")
        assert float(read_csv_rows("report/per_image.csv")[0]["k"]) == expected_count
    save_image(Path("photos/a.png"), make_photo(9, (24, 32)))
    assert "has changed" in run_qemsp("evaluate", run, expected_exit_code=1).stderr


def test_sweep_value_that_is_not_requested_stays_unchanged():
    before = read_directory(Path("sweep/k8"))
    run_qemsp("segment", "photos", "-k", "4,6", "--mask", "masks", "-o", "sweep", "--force")
    assert read_directory(Path("sweep/k8")) == before
    run_qemsp("evaluate", "sweep", "-o", "report")
    assert [float(row["k"]) for row in read_csv_rows("report/summary.csv")] == [4, 6, 8]


@pytest.mark.parametrize("release", ["0.1.0"], indirect=True)
@pytest.mark.parametrize("command", READER_COMMANDS)
@pytest.mark.parametrize("run", ["plain", "sweep/k4", "clusters"])
def test_reader_leaves_a_format_1_run_unchanged_and_rejects_a_changed_image(command, run):
    files_before = read_directory(Path(run))
    run_qemsp(*command.format(run).split())
    assert read_directory(Path(run)) == files_before
    save_image(Path("photos/a.png"), make_photo(9, (24, 32)))
    assert "has changed" in run_qemsp(*command.format(run).split(), expected_exit_code=1).stderr


@pytest.mark.parametrize("release", ["0.1.0"], indirect=True)
def test_format_1_rerun_keeps_edits_and_the_results_of_other_images():
    edited_bytes = edit_labels("plain/labels/a.png")
    notes = b"label,class\n1,sky\n"
    Path("plain/regions/sub/b.nodes.csv").write_bytes(notes)
    run_qemsp("evaluate", "plain")
    assert "k was 6" in run_qemsp("segment", "photos", "-k", 7, "-o", "plain", expected_exit_code=2).stderr
    assert (
        "has been edited" in run_qemsp(*COMMANDS["plain"].split(), "-o", "plain", expected_exit_code=1).stderr
    )
    assert Path("plain/labels/a.png").read_bytes() == edited_bytes
    assert notes in read_directory(Path("plain/previous")).values()

    omitted_labels = iio.imread("sweep/k4/labels/sub/b.png")
    run_qemsp("segment", "photos/a.png", "-k", "4,8", "--mask", "masks", "-o", "sweep")
    assert np.array_equal(iio.imread("sweep/k4/labels/sub/b.png"), omitted_labels)
    assert "2 scored" in run_qemsp("evaluate", "sweep").stderr
