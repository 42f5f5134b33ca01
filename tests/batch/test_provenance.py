"""Commands that read a run verify its maps against their images."""

import shutil
from pathlib import Path

import pytest

from tests.commands import run_qemsp
from tests.helpers import make_photo, save_image
from tests.runs.helpers import READER_COMMANDS, run_segment, write_photos

pytestmark = pytest.mark.usefixtures("working_directory")


@pytest.mark.parametrize("command", READER_COMMANDS)
def test_reader_rejects_labels_whose_image_has_changed(command):
    run_segment("-k 30")
    save_image(Path("photos/b.png"), make_photo(9))
    errors = run_qemsp(*command.format("out").split(), expected_exit_code=1).stderr
    assert "b.png has changed" in errors
    assert "1 failed" in errors


def test_images_option_accepts_composites_and_copies_of_the_originals():
    run_segment("-k 30")
    expected = run_qemsp("evaluate", "out").stdout
    write_photos("composite", 10)
    run_qemsp("render", "out", "--images", "composite", "-o", "pictures")
    shutil.move("photos", "originals")
    write_photos("photos", 20)
    run_qemsp("evaluate", "out/labels", "--images", "composite", expected_exit_code=1)
    assert run_qemsp("evaluate", "out", "--images", "originals").stdout == expected


def test_moved_run_is_not_paired_with_other_images_at_its_relative_path(monkeypatch):
    run_segment("-k 30")
    expected = run_qemsp("evaluate", "out").stdout
    write_photos("other/photos", 10)
    shutil.move("out", "other")
    monkeypatch.chdir("other")
    assert run_qemsp("evaluate", "out").stdout == expected
    assert "is the result of" in run_segment("-k 30", status=2)
