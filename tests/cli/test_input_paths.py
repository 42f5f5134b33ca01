"""How INPUT and RUN arguments are searched, named and paired."""

import os
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pytest

from qemsp_cli.batch.discovery import find_images
from qemsp_cli.batch.inputs import open_runs
from tests.commands import run_qemsp
from tests.helpers import assert_partition, make_blobs, make_photo, read_csv_rows, save_image

pytestmark = pytest.mark.usefixtures("working_directory")


def segment_photos(*arguments, **options):
    return run_qemsp("segment", "photos", "-o", "out", *arguments, **options)


def read_manifest_column(name):
    return [row[name] for row in read_csv_rows("out/segments.csv")]


def test_invalid_files_get_one_error_line_and_batch_continues():
    for name in ("broken.jpg", "phone.HEIC", "Thumbs.db", "._a.jpg", "notes.txt"):
        Path("photos", name).write_bytes(b"junk")
    lines = sorted(segment_photos("-q", expected_exit_code=1).stderr.splitlines())
    assert [Path(line.split(":")[0]) for line in lines] == [
        Path("photos/broken.jpg"),
        Path("photos/phone.HEIC"),
    ]
    assert read_manifest_column("status") == ["ok", "ok", "failed", "failed", "ok"]


def test_image_names_derive_from_directories_files_and_path_list():
    listed_path = save_image(Path("more/=é v1.2.PNG").absolute(), make_photo())
    Path("more/loop").symlink_to(Path("more").absolute())
    Path("more/self").symlink_to("self")
    path_list = f"\ufeffphotos/b.png\r\n\r\n{listed_path}\r\n"
    run_qemsp("segment", "photos/sub", "more", "photos/a.png", "-", "-o", "out", input=path_list)
    assert read_manifest_column("image") == ["'=é v1.2", "a", "b", "more/=é v1.2", "sub/c"]


@pytest.mark.skipif(os.name == "nt", reason="a file name cannot contain a newline")
def test_nul_separated_list_preserves_newlines_in_names():
    save_image(Path("two\nlines.png"), make_photo())
    run_qemsp("segment", "-", "-k", 9, "-o", "out", input="two\nlines.png\0")
    assert os.listdir("out/labels") == ["two\nlines.png"]


def test_name_collision_is_usage_error():
    save_image(Path("photos/a.jpg"), make_photo())
    assert "would share" in segment_photos(expected_exit_code=2).stderr


def test_empty_directory_is_usage_error():
    Path("empty").mkdir()
    assert "no images" in run_qemsp("segment", "empty", "-o", "out", expected_exit_code=2).stderr


@pytest.mark.parametrize("output_directory", ["photos/out", "photos"])
def test_search_skips_run_outputs(output_directory):
    run_qemsp("segment", "photos", "-o", "photos/other", "--overlay")
    arguments = "segment", "photos", "-o", output_directory, "--overlay"
    run_qemsp(*arguments)
    assert "Images: 3 up to date." in run_qemsp(*arguments).stderr


def test_search_finds_images_in_directory_of_their_run():
    run_qemsp("segment", "photos/sub", "-o", "photos/sub")
    assert "3 written" in segment_photos().stderr


def test_search_works_without_inode_numbers(monkeypatch):
    Path("photos/sub/loop").symlink_to(Path("photos").absolute())
    Path("photos/out").mkdir()
    original_stat = Path.stat

    def get_stat_without_inode(path, **options):
        mode, _, *other_fields = original_stat(path, **options)
        return os.stat_result((mode, 0, *other_fields))

    monkeypatch.setattr(Path, "stat", get_stat_without_inode)
    assert list(find_images(["photos"], Path("photos/out").absolute())) == ["a", "b", "sub/c"]


def test_search_finds_envi_scene_once():
    Path("scenes").mkdir()
    for name in ("a.img", "a.hdr", "b", "b.hdr", "c.bil", "c.bil.hdr", "d.tif", "d.hdr"):
        Path("scenes", name).write_text("ENVI\n")
    Path("scenes/ct.nii.gz").touch()
    paths = find_images(["scenes"], Path("out").absolute())
    file_names = {name: Path(path).name for name, path in paths.items()}
    assert file_names == {"a": "a.img", "b": "b.hdr", "c": "c.bil", "ct": "ct.nii.gz", "d": "d.tif"}


def test_masks_pair_by_path_or_stem_and_errors_name_them():
    mask = make_blobs(0, (48, 64), 9)
    save_image(Path("masks/a.png"), mask)
    save_image(Path("masks/elsewhere/c.png"), mask[:9])
    stderr = segment_photos("--mask", "masks", "-k", 20, expected_exit_code=1).stderr
    assert "no --mask file named b" in stderr
    assert "mask has shape (9, 64)" in stderr
    assert_partition(iio.imread("out/labels/a.png").astype(np.int32), 20, mask)


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX file names and FIFOs")
def test_special_characters_are_accepted_and_fifo_is_rejected():
    names = ["carriage\rreturn", "new\nline", 'quote",comma']
    for name in names:
        save_image(Path(f"photos/{name}.png"), make_photo())
    os.mkfifo("photos/pipe.png")
    assert "pipe.png: is a pipe" in segment_photos(expected_exit_code=1).stderr
    assert set(read_manifest_column("image")) == {"a", "b", "sub/c", "pipe", *names}
    os.unlink("photos/pipe.png")
    assert "Images: 6 up to date." in segment_photos().stderr
    os.mkfifo("truth/notes.txt")
    assert "notes.txt: is a pipe" in run_qemsp("evaluate", "truth", expected_exit_code=1).stderr


def test_run_with_overlays_and_no_metadata_is_rejected():
    segment_photos("--overlay")
    for name in ("run.json", "segments.csv"):
        Path("out", name).unlink()
    assert "contains both overlays" in run_qemsp("evaluate", "out", expected_exit_code=2).stderr


@pytest.mark.parametrize(("grid_steps", "expected_settings"), [((16, 8), [12, 48]), ((8, 8), [None])])
def test_external_sweep_is_detected_by_region_counts(grid_steps, expected_settings):
    y, x = np.indices((48, 64))
    for region_count, step in zip((12, 48), grid_steps, strict=True):
        directory = Path(f"net/net2_nSpixel_{region_count}/map_csv")
        directory.mkdir(parents=True)
        for name in ("a", "b"):
            np.savetxt(directory / f"{name}.csv", y // step * 64 + x // step, "%d", ",")
    runs = open_runs([Path("net")], None)
    assert [run.setting for run in runs] == expected_settings
    assert sum(len(run.sources) for run in runs) == 4
