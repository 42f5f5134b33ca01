"""Which files the digests of an input cover."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile

from qemsp_cli.runs.digests import find_directories_without_sidecars
from tests.commands import run_qemsp
from tests.helpers import make_photo, read_csv_rows
from tests.runs.helpers import OUTPUT, build_external_overviews, run_segment, write_geotiff

pytestmark = pytest.mark.usefixtures("working_directory")


def write_ome_plane(z_index, seed, suffix=".ome.tif"):
    """Write one file of a data set that has two planes, each in its own file."""
    planes = "".join(
        f'<TiffData FirstZ="{z}" IFD="0" PlaneCount="1"><UUID FileName="z{z}{suffix}">urn:uuid:{z}</UUID>'
        "</TiffData>"
        for z in range(2)
    )
    description = (
        '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" '
        f'UUID="urn:uuid:{z_index}"><Image ID="Image:0"><Pixels ID="Pixels:0" DimensionOrder="XYZCT" '
        'Type="uint8" SizeX="64" SizeY="48" SizeZ="2" SizeC="1" SizeT="1">'
        f'<Channel ID="Channel:0:0" SamplesPerPixel="1"/>{planes}</Pixels></Image></OME>'
    )
    Path("cells").mkdir(exist_ok=True)
    tifffile.imwrite(
        f"cells/z{z_index}{suffix}", make_photo(seed)[..., 0], description=description, metadata=None
    )


def test_sidecar_changes_the_fingerprint_but_only_a_mask_changes_the_image_digest():
    for index in range(70):
        shutil.copy("photos/a.png", f"photos/sub/{index}.png")
    assert find_directories_without_sidecars(map(str, Path("photos").rglob("*.png"))) == {
        str(Path("photos/sub"))
    }
    run_segment("-k 9")
    Path("photos/sub/7.png.aux.xml").write_text("<PAMDataset/>")
    run_qemsp("evaluate", "out")
    assert "1 written, 72 up to date" in run_segment("-k 9")
    shutil.copy("truth/a.png", "photos/sub/7.png.msk")
    assert "has changed" in run_qemsp("evaluate", "out", expected_exit_code=1).stderr


@pytest.mark.parametrize(("images", "suffix"), [("cells", ".ome.tif"), ("cells/z0.tif", ".tif")])
def test_multi_file_ome_tiff_is_one_image_that_depends_on_every_file(images, suffix):
    for z_index in range(2):
        write_ome_plane(z_index, z_index, suffix)
    assert "1 written" in run_segment("-k 8", images)
    assert "1 up to date" in run_segment("-k 8", images)
    (label_path,) = OUTPUT.glob("labels/*")
    old_labels = tifffile.imread(label_path)
    write_ome_plane(1, 5, suffix)
    assert "has changed" in run_qemsp("evaluate", OUTPUT, expected_exit_code=1).stderr
    assert "1 written" in run_segment("-k 8", images)
    assert not np.array_equal(tifffile.imread(label_path), old_labels)


def test_renamed_copy_of_an_ome_tiff_is_a_separate_image():
    write_ome_plane(0, 0)
    write_ome_plane(1, 1)
    shutil.copy("cells/z0.ome.tif", "cells/copy.ome.tif")
    run_segment("-k 8", "cells")
    assert [row["image"] for row in read_csv_rows("out/segments.csv")] == ["copy.ome", "z0.ome"]


@pytest.mark.parametrize(("level", "expected_message"), [(1, "2 written"), (0, "2 up to date")])
def test_rebuilt_overviews_outdate_only_a_run_that_reads_them(level, expected_message):
    paths = [Path("scenes/a.tif"), Path("scenes/b.tif")]
    for seed, path in enumerate(paths):
        write_geotiff(path, seed)
        build_external_overviews(path)
    run_segment(f"-k 10 --level {level}", "scenes")
    run_qemsp("evaluate", OUTPUT)
    for path in paths:
        build_external_overviews(path, "average")
    run_qemsp("evaluate", OUTPUT, expected_exit_code=level)
    assert expected_message in run_segment(f"-k 10 --level {level}", "scenes")
