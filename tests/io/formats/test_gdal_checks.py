"""GDAL stays offline, and damaged rasters are rejected."""

import gzip
import os
import shutil
import socket

import numpy as np
import pytest
import rasterio
import rasterio.shutil

from qemsp_cli.errors import InputError
from qemsp_cli.io.formats import gdal_checks
from tests.helpers import make_photo
from tests.rasters import (
    assert_rejected,
    read_raster,
    write_band_vrt,
    write_bytes,
    write_geotiff,
    write_vrt,
)

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


@pytest.fixture
def url():
    """Yield the URL of a local socket, and assert afterwards that it received no connection."""
    with socket.create_server(("127.0.0.1", 0)) as server, rasterio.Env(GDAL_HTTP_TIMEOUT=1):
        yield f"http://127.0.0.1:{server.getsockname()[1]}/a.tif"
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


PIXELS = make_photo(0, (120, 120))


@pytest.mark.parametrize(("name", "driver"), [("a.tif", "GTiff"), ("a.img", "ENVI")])
def test_truncated_raster_is_rejected(tmp_path, name, driver):
    path = write_geotiff(tmp_path / name, make_photo(), driver=driver)
    with pytest.raises(InputError, match="again"):
        read_raster(write_bytes(path, path.read_bytes()[:5000]))


def test_check_local_rejects_network_references(tmp_path, url):
    service = (
        f'<GDAL_WMS><Service name="TMS"><ServerUrl>{url}</ServerUrl></Service><DataWindow>'
        "<TileLevel>0</TileLevel>"
        "<UpperLeftX>0</UpperLeftX><UpperLeftY>1</UpperLeftY><LowerRightX>1</LowerRightX>"
        "<LowerRightY>0</LowerRightY></DataWindow></GDAL_WMS>"
    ).encode()
    write_bytes(tmp_path / "service.tif", service)
    shutil.copy(write_band_vrt(tmp_path / "direct.vrt", url), tmp_path / "disguised.tif")
    shutil.copy(tmp_path / "direct.vrt", f"{write_geotiff(tmp_path / 'masked.tif', make_photo())}.msk")
    sources = [f"/vsicurl/{url}", "direct.vrt", "disguised.tif", "service.tif", "masked.tif"]
    paths = [write_band_vrt(tmp_path / f"{index}.vrt", source) for index, source in enumerate(sources)]
    for path in (*paths, tmp_path / "direct.vrt", tmp_path / "masked.tif"):
        with pytest.raises(InputError, match="local rasters only"):
            read_raster(path)
    with pytest.raises(InputError):
        read_raster(write_bytes(tmp_path / "service.jp2", service))


@pytest.mark.parametrize("prefix", ["", "/vsicurl/"])
def test_offline_settings_block_the_network_without_check_local(tmp_path, url, monkeypatch, prefix):
    monkeypatch.setattr(gdal_checks, "check_local", lambda *_: None)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(InputError):
        read_raster(write_band_vrt(tmp_path / "a.vrt", prefix + url))


@pytest.mark.parametrize(
    ("name", "driver"),
    [("a.tif", "GTiff"), ("a.img", "ENVI"), ("a.bil", "EHdr"), ("a.png", "PNG"), ("a.jpg", "JPEG")],
)
def test_truncated_vrt_source_is_rejected(tmp_path, name, driver):
    source = write_geotiff(tmp_path / name, PIXELS, driver=driver)
    path = write_vrt(source)
    assert np.array_equal(read_raster(path).pixels, read_raster(source).pixels)
    os.truncate(source, source.stat().st_size * 3 // 4)
    assert_rejected(path, match="libpng" if driver == "PNG" else name)


def test_vrt_source_with_a_hidden_jpeg_loss_is_rejected(tmp_path):
    source = write_geotiff(tmp_path / "a.jpg", PIXELS, driver="JPEG")
    path = write_vrt(source)
    data = source.read_bytes().replace(b"\xff\xdb", b"\0\0\xff\xdb", 1)
    source.write_bytes(data[: len(data) // 2] + b"\xff\xd9")
    assert_rejected(path, match="a.jpg")


def test_truncated_gzip_envi_is_rejected(tmp_path):
    path = write_geotiff(tmp_path / "a.img", PIXELS, driver="ENVI")
    path.write_bytes(gzip.compress(path.read_bytes()))
    header = path.with_suffix(".hdr")
    header.write_text(header.read_text() + "file compression = 1\n")
    path.with_suffix(".img.aux.xml").unlink(missing_ok=True)
    assert np.array_equal(read_raster(path).pixels, PIXELS)
    os.truncate(path, path.stat().st_size // 2)
    assert_rejected(path)
