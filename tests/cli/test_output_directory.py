"""The output directory that every writing command shares: reruns, --force, and protection of files."""

import json
import shutil
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pytest

from tests.commands import run_qemsp
from tests.helpers import make_photo, read_csv_rows, read_directory, save_image

pytestmark = pytest.mark.usefixtures("working_directory")


def segment_photos(*arguments, **options):
    return run_qemsp("segment", "photos", "-o", "out", *arguments, **options)


def test_changed_settings_require_force_which_keeps_user_files():
    segment_photos("-k", 30, "--overlay")
    Path("out/labels/notes.txt").write_text("user data")
    original = read_directory(Path("out"))
    assert "k was 30, and is 40" in segment_photos("-k", 40, expected_exit_code=2).stderr
    assert read_directory(Path("out")) == original
    segment_photos("-k", 40, "--force")
    assert read_directory(Path("out")).keys() == {
        name for name in original if not name.startswith("overlays")
    }


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("segment photos -o out --init out", "is an input"),
        ("saliency photos --labels out -o out", "is an input"),
        ("render out -o photos", "is an input"),
        ("segment photos -o external", "not written by"),
    ],
)
def test_force_never_replaces_input_or_user_file(command, expected):
    segment_photos()
    save_image(Path("external/labels/a.png"), make_photo())
    original = read_directory(Path())
    assert expected in run_qemsp(*command.split(), "--force", expected_exit_code=2).stderr
    assert read_directory(Path()) == original


def test_force_on_one_shard_keeps_other_shards_and_marks_them_outdated():
    segment_photos("-k", 30)
    segment_photos("-k", 40, "--shard", "1/2", expected_exit_code=2)
    segment_photos("-k", 40, "--shard", "1/2", "--force")
    assert [iio.imread(f"out/labels/{name}.png").max() for name in ("a", "b", "sub/c")] == [40, 30, 40]
    assert "other settings" in run_qemsp("evaluate", "out", expected_exit_code=1).stderr
    segment_photos("-k", 40, "--shard", "2/2", "--force")
    run_qemsp("evaluate", "out")


def test_run_stays_valid_when_moved_with_its_images():
    segment_photos()
    Path("moved").mkdir()
    for directory in ("photos", "out"):
        shutil.move(directory, "moved")
    run_qemsp("render", "moved/out", "-o", "rendered")
    assert "3 up to date" in run_qemsp("segment", "moved/photos", "-o", "moved/out").stderr


def test_newer_run_format_is_rejected():
    segment_photos()
    path = Path("out/run.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    assert "upgrade" in run_qemsp("evaluate", "out", expected_exit_code=2).stderr


def test_user_file_at_overlay_path_is_preserved():
    segment_photos("-k", 30)
    user_file = save_image(Path("out/overlays/a.png"), make_photo())
    assert "not written by" in segment_photos("-k", 30, "--overlay", expected_exit_code=2).stderr
    segment_photos("-k", 40, "--force")
    assert np.array_equal(iio.imread(user_file), make_photo())


def test_reassigning_image_name_requires_force():
    segment_photos()
    save_image(Path("more/a.png"), make_photo(7))
    assert "is the result of" in run_qemsp("segment", "more", "-o", "out", expected_exit_code=2).stderr
    assert "under other names" in segment_photos("more", expected_exit_code=2).stderr
    segment_photos("more", "--force")
    names = [row["image"] for row in read_csv_rows("out/segments.csv")]
    assert names == ["more/a", "photos/a", "photos/b", "photos/sub/c"]


def test_failed_rows_are_removed_with_their_inputs():
    raw_path = Path("photos/a.DNG")  # has the same stem as photos/a.png
    raw_path.write_bytes(b"junk")
    long_path = save_image(Path(f"photos/{'x' * 248}.png"), make_photo())
    assert "3 written, 2 failed" in segment_photos("--regions", expected_exit_code=1).stderr
    raw_path.unlink()
    long_path.unlink()
    segment_photos("--regions")
    run_qemsp("evaluate", "out")
