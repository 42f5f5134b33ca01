"""`_SUCCESS` exists only while a run is complete."""

import os
import shutil
from pathlib import Path

import pytest

from tests.commands import run_qemsp
from tests.helpers import make_photo, save_image
from tests.runs.helpers import OUTPUT, run_callback_job, run_segment, write_photos

SUCCESS_PATH = OUTPUT / "_SUCCESS"


@pytest.fixture(autouse=True)
def create_photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_photos("photos", 0)


def list_complete_runs():
    return sorted(path.parent.name for path in OUTPUT.rglob("_SUCCESS"))


def test_only_a_successful_command_touches_it():
    run_segment("-k 5")
    os.utime(SUCCESS_PATH, (1, 1))
    run_segment("-k 9", status=2)
    assert SUCCESS_PATH.stat().st_mtime == 1
    run_segment("-k 5")
    assert SUCCESS_PATH.stat().st_mtime >= (OUTPUT / "segments.csv").stat().st_mtime
    SUCCESS_PATH.unlink()
    assert "3 up to date" in run_segment("-k 5")
    assert SUCCESS_PATH.exists()


def test_failed_image_removes_it_until_the_image_is_removed():
    run_segment("-k 5,9")
    assert list_complete_runs() == ["k5", "k9", "out"]
    Path("photos/b.png").write_bytes(b"corrupt")
    run_segment("-k 5,9", status=1)
    run_segment("-k 5,9", images="photos/a.png")
    assert list_complete_runs() == []
    Path("photos/b.png").unlink()
    assert "2 up to date" in run_segment("-k 5,9 --sync")
    assert list_complete_runs() == ["k5", "k9", "out"]


def test_it_is_absent_while_a_command_works():
    observed_states = []
    for seed in (7, 8):
        save_image(Path("photos/a.png"), make_photo(seed))
        assert run_callback_job(lambda _: observed_states.append(SUCCESS_PATH.exists())) == 0
        assert SUCCESS_PATH.exists()
    assert observed_states == [False, False]


@pytest.mark.parametrize("change", ["image", "result", "extra", "color", "settings"])
def test_it_waits_for_the_outdated_shard(change):
    run_segment("-k 5 --overlay --shard 2/2")
    assert not SUCCESS_PATH.exists()
    run_segment("-k 5 --overlay --shard 1/2")
    assert SUCCESS_PATH.exists()
    options = {"extra": "--regions", "color": "--overlay --color red", "settings": "-k 9 --sync"}.get(
        change, ""
    )
    if change == "image":
        save_image(Path("photos/b.png"), make_photo(7))
    if change == "result":
        Path("out/labels/b.png").unlink()
    run_segment(f"-k 5 {options} --shard 1/2")
    assert not SUCCESS_PATH.exists()
    run_segment(f"-k 5 {options} --shard 2/2")
    assert SUCCESS_PATH.exists()


def test_sweep_needs_its_omitted_members_too():
    run_segment("-k 5,9 --shard 1/2")
    run_segment("-k 9,12")
    assert list_complete_runs() == ["k12", "k9"]


def test_rerun_of_one_member_does_not_renew_the_sweep():
    run_segment("-k 5,9")
    os.utime(SUCCESS_PATH, (1, 1))
    run_qemsp("segment", "photos", "-o", "out/k5", "-k", 5)
    assert SUCCESS_PATH.stat().st_mtime == 1
    run_qemsp("segment", "photos", "-o", "out/k5", "-k", 6, "--sync")
    assert list_complete_runs() == ["k5", "k9"]


def test_report_has_it_only_if_every_image_was_scored():
    command = ["evaluate", OUTPUT, "-o", "report", "--sync"]
    run_segment("-k 5 --shard 1/2")
    run_qemsp(*command)
    assert not Path("report/_SUCCESS").exists()
    run_segment("-k 5")
    run_qemsp(*command)
    assert Path("report/_SUCCESS").exists()
    Path("out/labels/a.png").write_bytes(b"corrupt")
    run_qemsp(*command, expected_exit_code=1)
    assert not Path("report/_SUCCESS").exists()


def test_report_in_the_directory_of_a_run_does_not_renew_it():
    run_segment("-k 5")
    os.utime(SUCCESS_PATH, (1, 1))
    run_qemsp("evaluate", OUTPUT, "-o", OUTPUT)
    assert SUCCESS_PATH.stat().st_mtime == 1


def test_render_has_none_if_worst_could_not_score_an_image():
    run_segment("-k 5")
    shutil.copytree("out/labels", "truth")
    command = ["render", OUTPUT, "-o", "drawn", "--truth", "truth", "--worst", 1, "--sync"]
    run_qemsp(*command)
    assert Path("drawn/_SUCCESS").exists()
    Path("truth/b.png").unlink()
    run_qemsp(*command, expected_exit_code=1)
    assert not Path("drawn/_SUCCESS").exists()


def test_file_with_contents_is_rejected():
    OUTPUT.mkdir()
    SUCCESS_PATH.write_text("notes")
    assert "was not written by qemsp" in run_segment("--sync", status=2)
    assert SUCCESS_PATH.read_text() == "notes"
