"""Preservation of the image's georeference in label files."""

import pyogrio
import pytest
import rasterio
from rasterio.control import GroundControlPoint

from tests.commands import run_qemsp
from tests.helpers import make_photo
from tests.rasters import write_geotiff

STREAMING_OPTIONS = [(), ("--max-pixels", 1000)]


@pytest.mark.parametrize("options", STREAMING_OPTIONS)
def test_labels_keep_control_points_without_a_crs(tmp_path, options):
    points = [GroundControlPoint(row, column, column * 2, -row) for row, column in ((0, 0), (0, 60), (40, 0))]
    write_geotiff(tmp_path / "a.tif", make_photo(), transform=None, crs=rasterio.CRS(), gcps=points)
    run_qemsp("segment", "a.tif", "-o", "out", "-k", 9, "--regions", "--polygons", *options, cwd=tmp_path)
    with rasterio.open(tmp_path / "out/labels/a.tif") as labels:
        assert [(point.x, point.y) for point in labels.gcps[0]] == [(0, 0), (120, 0), (0, -40)]
        assert not labels.gcps[1]


@pytest.mark.parametrize("command", ["segment", "cluster"])
@pytest.mark.parametrize(("label_format", "notice_count"), [("png", 1), ("npy", 1), ("tif", 0)])
def test_format_without_coordinates_prints_one_notice(tmp_path, command, label_format, notice_count):
    write_geotiff(tmp_path / "a.tif", make_photo())
    result = run_qemsp(command, "a.tif", "-o", "out", "-k", 9, "--format", label_format, cwd=tmp_path)
    assert result.stderr.count("--format tif keeps them") == notice_count


@pytest.mark.parametrize("options", STREAMING_OPTIONS)
@pytest.mark.parametrize(
    "projection",
    [
        "+proj=ob_tran +o_proj=longlat +o_lon_p=0 +o_lat_p=39.25 +lon_0=18 +datum=WGS84",
        "+proj=eqearth +lon_0=42 +datum=WGS84",
    ],
)
def test_crs_that_geotiff_cannot_express_is_kept_in_a_sidecar(tmp_path, projection, options):
    georeference = {
        "crs": rasterio.CRS.from_proj4(projection),
        "transform": rasterio.Affine(0.1, 0, 1, 0, -0.1, 9),
    }
    with rasterio.open(write_geotiff(tmp_path / "a.tif", make_photo(), **georeference)) as image:
        expected = image.crs
    assert expected
    for k in (9, 12):
        run_qemsp("segment", "a.tif", "-o", "out", "-k", k, "--force", "--polygons", *options, cwd=tmp_path)
    run_qemsp("pool", "out", "--values", "a.tif", "-o", "means", cwd=tmp_path)
    run_qemsp("cluster", "a.tif", "--labels", "out", "-o", "classes", cwd=tmp_path)
    for directory in ("out/labels", "means/pooled", "classes/labels", "classes/clusters"):
        with rasterio.open(tmp_path / directory / "a.tif") as output:
            assert output.crs == expected
    assert (
        rasterio.CRS.from_user_input(pyogrio.read_info(tmp_path / "out/polygons/a.gpkg")["crs"]) == expected
    )


def test_crs_that_geotiff_can_express_has_no_sidecar(tmp_path):
    write_geotiff(tmp_path / "a.tif", make_photo())
    run_qemsp("segment", "a.tif", "-o", "out", "-k", 9, cwd=tmp_path)
    assert [path.name for path in (tmp_path / "out/labels").iterdir()] == ["a.tif"]
