"""Which commands are rejected because they would lose results."""

import json
import os
import shutil
from pathlib import Path

import pytest

from tests.commands import run_qemsp
from tests.helpers import make_disc, make_photo, read_directory, save_image
from tests.runs.helpers import NAMES, OUTPUT, edit_labels, run_segment, write_photos

pytestmark = pytest.mark.usefixtures("working_directory")


@pytest.mark.parametrize("directory", ["card2", "photos"])
def test_plan_rejects_other_images_with_the_same_names_without_force(directory):
    run_segment()
    files_before = read_directory(OUTPUT)
    shutil.move("photos", "elsewhere")
    write_photos(directory, 10)
    assert "--force" in run_qemsp("segment", directory, "-o", "out", expected_exit_code=2).stderr
    assert read_directory(OUTPUT) == files_before
    assert "3 up to date" in run_qemsp("segment", "elsewhere", "-o", "out").stderr
    assert "3 written" in run_qemsp("segment", directory, "-o", "out", "--force").stderr


def test_plan_rejects_other_images_that_share_one_name():
    run_segment()
    files_before = read_directory(OUTPUT)
    shutil.move("photos", "elsewhere")
    write_photos("photos", 10)
    os.rename("photos/b.png", "photos/d.png")
    shutil.rmtree("photos/sub")
    assert "another image named a" in run_segment(status=2)
    assert read_directory(OUTPUT) == files_before


@pytest.mark.parametrize("counts", ["30", "30,40"])
def test_force_keeps_the_results_of_images_outside_the_inputs(counts):
    run_segment(f"-k {counts}")
    files_before = read_directory(OUTPUT)
    stderr = run_qemsp(
        "segment", "photos/a.png", "-o", "out", "-k", 40, "--force", expected_exit_code=2
    ).stderr
    assert "2 images" in stderr
    assert read_directory(OUTPUT) == files_before
    assert "1 written" in run_qemsp("segment", "photos/a.png", "-o", "out", "-k", counts, "--force").stderr
    assert read_directory(OUTPUT).keys() == files_before.keys()


def test_masked_run_resumes_after_a_move_but_rejects_other_masks():
    for name in NAMES:
        save_image(Path(f"masks/{name}.png"), make_disc((48, 64), 20))
        save_image(Path(f"smaller/{name}.png"), make_disc((48, 64), 15))
    run_segment("--mask masks -k 9")
    Path("archive").mkdir()
    shutil.move("out", "archive")
    command = ("segment", "photos", "-o", "archive/out", "-k", 9, "--mask")
    assert "3 up to date" in run_qemsp(*command, "masks").stderr
    assert "mask was" in run_qemsp(*command, "smaller", expected_exit_code=2).stderr


def test_edited_manifest_cannot_delete_files_outside_its_run():
    run_segment("-k 30")
    path = Path("out/segments.csv")
    path.write_text(path.read_text().replace("labels/a.png", "../truth/a.png"))
    run_segment("-k 40 --force", status=None)
    assert Path("truth/a.png").exists()


@pytest.mark.parametrize("shard", ["1/4", "2/4", "3/4", "4/4"])
def test_every_shard_rejects_replaced_images(shard):
    run_segment()
    before = read_directory(OUTPUT)
    for seed, name in enumerate([*NAMES, "new"], start=10):
        save_image(Path(f"photos/{name}.png"), make_photo(seed))
    assert "--force" in run_segment(f"--shard {shard}", status=2)
    assert read_directory(OUTPUT) == before


def test_single_image_is_rejected_if_its_neighbors_were_replaced_too():
    run_segment()
    for seed, name in enumerate(NAMES, start=10):
        save_image(Path(f"photos/{name}.png"), make_photo(seed))
    assert "another image named a" in run_segment(images="photos/a.png", status=2)


def test_shard_redoes_its_edited_images_if_another_image_is_unchanged():
    run_segment()
    save_image(Path("photos/a.png"), make_photo(10))
    save_image(Path("photos/sub/c.png"), make_photo(11))
    assert "2 written" in run_segment("--shard 1/2")


@pytest.mark.parametrize("options", ["-k 10,20", "-k 10,20 --force", "-k 10,30 --force --shard 1/2"])
def test_sweep_keeps_the_values_that_are_left_out(options):
    run_segment("-k 10,20,40")
    edit_labels("out/k40/labels/a.png")
    before = read_directory(OUTPUT / "k40")
    run_segment(options)
    assert read_directory(OUTPUT / "k40") == before
    recorded_counts = json.loads((OUTPUT / "run.json").read_text())["settings"]["k"]
    assert [f"k{k}" for k in recorded_counts] == sorted(path.name for path in OUTPUT.glob("k*"))


@pytest.mark.parametrize("options", ["-k 10,20 --compactness 2", "-k 30", "--size 100,200"])
def test_force_with_other_settings_rejects_deleting_an_edit_of_another_value(options):
    run_segment("-k 10,20,40")
    edit_labels("out/k40/labels/a.png")
    before = read_directory(OUTPUT)
    assert "k40/labels/a.png may have been edited" in run_segment(f"{options} --force", status=2)
    assert read_directory(OUTPUT) == before


def test_force_with_one_value_of_a_sweep_names_its_directory():
    run_segment("-k 10,20")
    before = read_directory(OUTPUT)
    assert "-o out/k10" in run_segment("-k 10 --force", status=2)
    run_qemsp("segment", "photos", "-k", 10, "--force", "-o", OUTPUT / "k10")
    assert read_directory(OUTPUT) == before
