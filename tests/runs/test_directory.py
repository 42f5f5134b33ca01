"""Backups of edited files and sidecars, and concurrent commands."""

from pathlib import Path

import pytest

from qemsp_cli.errors import OutputError
from tests.commands import run_qemsp
from tests.helpers import make_photo, read_directory, save_image
from tests.runs.helpers import (
    OUTPUT,
    build_external_overviews,
    read_backups,
    run_callback_job,
    run_segment,
    write_geotiff,
)

pytestmark = pytest.mark.usefixtures("working_directory")


@pytest.mark.parametrize("cause", ["other settings", "force", "edited image", "deleted labels"])
def test_sidecars_of_replaced_labels_move_to_previous(cause):
    write_geotiff("scenes/a.tif")
    run_segment("-k 10", "scenes")
    label_path = OUTPUT / "labels/a.tif"
    label_bytes = label_path.read_bytes()
    build_external_overviews(label_path)
    label_path.write_bytes(label_bytes)
    Path(f"{label_path}.aux.xml").write_text("<PAMDataset/>")
    sidecar_bytes = sorted(path.read_bytes() for path in OUTPUT.glob("labels/a.tif.*"))
    (OUTPUT / "labels/a.txt").write_text("notes")
    if cause == "edited image":
        write_geotiff("scenes/a.tif", seed=1)
    if cause == "deleted labels":
        label_path.unlink()
    options = {"other settings": "-k 50 --force", "force": "-k 10 --force"}.get(cause, "-k 10")
    assert "previous" in run_segment(options, "scenes")
    assert sorted(path.name for path in OUTPUT.glob("labels/*")) == ["a.tif", "a.txt"]
    assert read_backups() == sidecar_bytes


def test_sidecars_of_current_labels_stay():
    run_segment()
    (sidecar_path := OUTPUT / "labels/a.png.aux.xml").write_text("<PAMDataset/>")
    run_segment("--overlay")
    assert sidecar_path.exists()


def test_command_stops_if_another_changes_the_run_settings():
    with pytest.raises(OutputError, match="taken over"):
        run_callback_job(lambda workspace: run_segment("-k 30 --force"))
    run_qemsp("segment", "photos", "-o", "fresh", "-k", 30)
    assert read_directory(OUTPUT) == read_directory(Path("fresh"))


def test_file_edited_during_processing_is_backed_up():
    run_callback_job(lambda workspace: None)
    save_image(Path("photos/a.png"), make_photo(9))
    run_callback_job(lambda workspace: Path("out/labels/a.png").write_text("just edited"))
    assert [path.read_text() for path in Path("out/previous").rglob("*.png")] == ["just edited"]
