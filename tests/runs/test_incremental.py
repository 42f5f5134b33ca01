"""Which outputs a rerun keeps and which it writes again."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.commands import run_qemsp
from tests.helpers import make_photo, read_csv_rows, read_directory, save_image
from tests.runs.helpers import OUTPUT, edit_labels, run_segment, write_geotiff

pytestmark = pytest.mark.usefixtures("working_directory")


def test_rerun_writes_only_missing_and_outdated_outputs():
    run_segment("-k 30")
    modification_time = Path("out/labels/a.png").stat().st_mtime_ns
    assert "3 written" in run_segment("-k 30 --overlay")
    assert Path("out/labels/a.png").stat().st_mtime_ns == modification_time
    save_image(Path("photos/b.png"), make_photo(9))
    Path("out/labels/sub/c.png").unlink()
    assert "2 written, 1 up to date" in run_segment("-k 30")
    run_qemsp("segment", "photos", "-o", "fresh", "-k", 30, "--overlay")
    assert read_directory(OUTPUT) == read_directory(Path("fresh"))  # including the unrequested overlay


@pytest.mark.parametrize("file", ["labels/a.png", "overlays/a.png", "regions/a.edges.csv"])
def test_rerun_replaces_an_empty_file(file):
    run_segment("--overlay --regions")
    files_before = read_directory(OUTPUT)
    (OUTPUT / file).write_bytes(b"")
    assert "1 written, 2 up to date" in run_segment()
    assert read_directory(OUTPUT) == files_before


def test_rerun_replaces_a_file_of_zeros():
    run_segment("--overlay")
    overlay = Path("out/overlays/a.png")
    data = overlay.read_bytes()
    overlay.write_bytes(bytes(len(data)))
    assert "1 written" in run_segment("--overlay")
    assert overlay.read_bytes() == data


def test_edited_map_is_kept_reported_and_scored_until_force():
    run_segment("-k 30")
    original_bytes = Path("out/labels/a.png").read_bytes()
    edited_bytes = edit_labels("out/labels/a.png")
    assert "a.png: has been edited" in run_segment("-k 30")
    assert "a.png: has been edited" in run_segment("-k 30 --overlay", status=1)
    run_qemsp("evaluate", "out", "-o", "report")
    assert [float(row["k"]) for row in read_csv_rows("report/per_image.csv")] == [29, 30, 30]
    save_image(Path("photos/a.png"), make_photo(8))
    assert "out of date" in run_segment("-k 30", status=1)
    assert Path("out/labels/a.png").read_bytes() == edited_bytes
    save_image(Path("photos/a.png"), make_photo(0))
    run_segment("-k 30 --force")
    assert Path("out/labels/a.png").read_bytes() == original_bytes


def test_failed_image_keeps_its_result_until_it_is_restored():
    run_segment()
    files_before = read_directory(OUTPUT)
    image_bytes = Path("photos/a.png").read_bytes()
    Path("photos/a.png").write_bytes(b"junk")
    run_segment("--force", status=1)
    Path("photos/a.png").write_bytes(image_bytes)
    assert "3 up to date" in run_segment()
    assert read_directory(OUTPUT) == files_before


def test_geopackage_with_a_write_ahead_log_counts_as_edited_and_is_backed_up_whole():
    write_geotiff("scenes/a.tif")
    run_segment("-k 10 --polygons", "scenes")
    with closing(sqlite3.connect(shutil.copy("out/polygons/a.gpkg", "open.gpkg"))) as database:
        database.executescript("PRAGMA journal_mode=WAL; CREATE TABLE notes AS SELECT 'sky' AS class")
        for ending in ("-wal", "-shm"):
            shutil.copy(f"open.gpkg{ending}", f"out/polygons/a.gpkg{ending}")
    assert "a.gpkg: has been edited" in run_segment("-k 10 --polygons", "scenes")
    run_segment("-k 20 --polygons --force", "scenes")
    assert [path.name for path in OUTPUT.glob("polygons/*")] == ["a.gpkg"]
    (backup_path,) = OUTPUT.glob("previous/*/polygons/a.gpkg")
    with closing(sqlite3.connect(backup_path)) as database:
        assert database.execute("SELECT class FROM notes").fetchall() == [("sky",)]


def test_default_format_follows_each_image():
    run_segment()
    write_geotiff("photos/scene.tif")
    assert "1 written, 3 up to date" in run_segment()
    assert sorted(path.name for path in OUTPUT.glob("labels/*.*")) == ["a.png", "b.png", "scene.tif"]
