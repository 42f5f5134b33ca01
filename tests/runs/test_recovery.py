"""Reruns after run.json or segments.csv is lost or damaged."""

from pathlib import Path

import pytest

from tests.commands import run_qemsp
from tests.helpers import read_directory
from tests.runs.helpers import OUTPUT, edit_labels, read_backups, read_results, run_segment

pytestmark = pytest.mark.usefixtures("working_directory")
DAMAGES = ("missing", "empty", "zeros", "truncated")
LOST_RECORDS = [
    *(([name], damage) for name in ("run.json", "segments.csv") for damage in DAMAGES),
    (["run.json", "segments.csv"], "empty"),
    (["segments.csv"], "within the first row"),
    (["segments.csv"], "zeros from the first row"),
]


def damage_record(path, damage):
    data = path.read_bytes()
    first_row = data[: data.find(b"overlay.png=")]
    damaged_data = {
        "zeros": bytes(len(data)),
        "truncated": data[:30],
        "within the first row": first_row,
        "zeros from the first row": first_row.ljust(len(data), b"\0"),
    }
    path.write_bytes(damaged_data.get(damage, b""))
    if damage == "missing":
        path.unlink()


def test_rerun_without_a_manifest_backs_up_only_the_edited_file():
    run_segment()
    edited_bytes = edit_labels("out/labels/a.png")
    Path("out/segments.csv").unlink()
    assert "previous" in run_segment()
    assert [path.read_bytes() for path in Path("out/previous").rglob("*.png")] == [edited_bytes]


@pytest.mark.parametrize(("record_names", "damage"), LOST_RECORDS)
def test_force_after_lost_records_leaves_no_stale_extras(record_names, damage):
    run_segment("-k 5 --overlay --regions")
    for name in record_names:
        damage_record(OUTPUT / name, damage)
    before = read_directory(OUTPUT)
    assert "--force" in run_segment("-k 9", status=2)
    assert read_directory(OUTPUT) == before
    for shard in ("1/2", "2/2"):
        run_segment(f"-k 9 --force --shard {shard}")
    run_qemsp("segment", "photos", "-k", 9, "-o", "new")
    assert read_results() == read_results(Path("new"))
    if "segments.csv" in record_names:
        assert before["overlays/a.png"] in read_backups()


@pytest.mark.parametrize("options", ["-k 5", "-k 5 --force"])
def test_rerun_after_a_lost_manifest_records_the_extras_again(options):
    run_segment("-k 5 --overlay")
    expected = read_results()
    edited_bytes = edit_labels("out/labels/b.png")
    (OUTPUT / "segments.csv").unlink()
    for shard in ("1/2", "2/2"):
        run_segment(f"{options} --shard {shard}")
    assert read_results() == expected
    assert read_backups() == [edited_bytes]


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize(
    ("counts", "record"), [("5", "run.json"), ("5,9", "run.json"), ("5,9", "k9/run.json")]
)
def test_rerun_with_the_same_settings_restores_run_json(counts, record, damage):
    run_segment(f"-k {counts} --overlay")
    before = read_directory(OUTPUT)
    damage_record(OUTPUT / record, damage)
    assert "3 up to date" in run_segment(f"-k {counts} --overlay")
    assert read_directory(OUTPUT) == before


def test_damaged_run_within_the_input_directory_is_recovered():
    run_qemsp("segment", "photos", "-o", "photos/out")
    Path("photos/out/run.json").write_text("")
    assert "3 written" in run_qemsp("segment", "photos", "-o", "photos/out", "--force").stderr


def test_foreign_run_json_is_never_lost():
    OUTPUT.mkdir()
    (OUTPUT / "run.json").write_text("{}")
    assert "not written by" in run_segment("--force", status=2)
    (OUTPUT / "run.json").unlink()
    run_segment()
    (OUTPUT / "run.json").write_text("{}")
    run_segment("--force")
    assert read_backups() == [b"{}"]
