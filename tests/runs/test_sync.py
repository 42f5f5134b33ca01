"""--sync makes an output directory match the command."""

import shutil
from pathlib import Path

import pytest

from tests.commands import run_qemsp
from tests.helpers import make_photo, read_directory, save_image
from tests.runs.helpers import OUTPUT, edit_labels, run_segment, write_photos


@pytest.fixture(autouse=True)
def create_photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_photos("photos", 0)


def assert_equals_fresh_run(*command):
    run_qemsp(*command, "-o", "fresh")
    assert read_directory(OUTPUT) == read_directory(Path("fresh"))
    assert {path.relative_to(OUTPUT) for path in OUTPUT.rglob("*")} == {
        path.relative_to("fresh") for path in Path("fresh").rglob("*")
    }


def get_write_times(directory):
    return {path.name: path.stat().st_mtime_ns for path in Path(directory).rglob("*.png")}


@pytest.mark.parametrize(
    ("old_options", "new_options"),
    [
        ("-k 5 --overlay --regions", "-k 9"),
        ("-k 5 --overlay --color red --regions", "-k 5 --regions"),
        ("-k 5 --format png", "-k 5"),
        ("-k 5,9,12 --overlay", "-k 9,20"),
        ("-k 5,9", "-k 5,9 --compactness 0.9"),
        ("-k 5,9", "--size 100,200"),
        ("-k 5 --overlay", "-k 5,9"),
        ("-k 5,9", "-k 9 --overlay"),
    ],
)
def test_changed_options_and_images_give_a_fresh_run(old_options, new_options):
    run_segment(old_options)
    shutil.rmtree("photos/sub")
    save_image(Path("photos/a.png"), make_photo(7))
    save_image(Path("photos/d.png"), make_photo(8))
    run_segment(f"{new_options} --sync")
    assert_equals_fresh_run("segment", "photos", *new_options.split())


def test_results_move_into_a_sweep_and_back():
    run_segment("-k 5 --overlay")
    write_times = get_write_times("out/labels")
    run_segment("-k 5,9 --overlay --sync")
    assert get_write_times("out/k5/labels") == write_times
    assert "3 up to date" in run_segment("-k 5 --sync")
    assert get_write_times("out/labels") == write_times
    assert_equals_fresh_run("segment", "photos", "-k", 5)


@pytest.mark.parametrize(
    "command",
    [
        "render run",
        "pool run --values photos --reduce mean",
        "cluster photos --labels run",
        "saliency photos --labels run",
    ],
)
def test_other_commands_drop_a_removed_image(command):
    run_qemsp("segment", "photos", "-o", "run", "-k", 9)
    run_qemsp(*command.split(), "-o", OUTPUT)
    Path("photos/b.png").unlink()
    run_qemsp("segment", "photos", "-o", "run", "-k", 9, "--sync")
    assert "2 up to date" in run_qemsp(*command.split(), "-o", OUTPUT, "--sync").stderr
    assert_equals_fresh_run(*command.split())


def test_edit_blocks_new_settings_in_every_shard_unless_forced():
    run_segment("-k 5")
    edit_labels("out/labels/a.png")
    contents = read_directory(OUTPUT)
    for shard in ("1/1", "2/3"):
        assert "a.png has been edited" in run_segment(f"-k 9 --sync --shard {shard}", status=2)
    assert read_directory(OUTPUT) == contents
    run_segment("-k 9 --sync --force")
    assert_equals_fresh_run("segment", "photos", "-k", 9)


def test_obsolete_edits_and_foreign_files_stay():
    run_segment("-k 5,9,12")
    user_files = {"k5/labels/a.png": edit_labels("out/k5/labels/a.png"), "k5/notes.txt": b"notes"}
    user_files["k9/labels/b.png"] = edit_labels("out/k9/labels/b.png")
    Path("out/k5/notes.txt").write_text("notes")
    Path("photos/b.png").unlink()
    assert run_segment("-k 9,12 --sync").count("has been edited, so it is kept") == 2
    run_qemsp("segment", "photos", "-o", "fresh", "-k", "9,12")
    assert read_directory(OUTPUT) == read_directory(Path("fresh")) | user_files
    assert "k5" not in run_qemsp("evaluate", OUTPUT).stdout


@pytest.mark.parametrize("command", ["evaluate photos", "segment photos/a.png -o labels.png"])
def test_it_requires_an_output_directory(command):
    assert "--sync has no effect" in run_qemsp(*command.split(), "--sync", expected_exit_code=2).stderr


def test_results_of_another_command_are_rejected():
    run_segment("-k 5")
    result = run_qemsp("saliency", "photos", "-o", OUTPUT, "--sync", expected_exit_code=2)
    assert "holds results of qemsp segment" in result.stderr
