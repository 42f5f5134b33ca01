"""Windowed TIFF reading, and the rejection of damaged strips and tiles."""

import os

import numpy as np
import pytest
import rasterio.shutil
import tifffile

from qemsp_cli.errors import InputError
from qemsp_cli.io.images import open_image
from qemsp_cli.io.labels import open_mask
from qemsp_cli.io.options import ReadOptions
from tests.helpers import make_disc, make_photo
from tests.rasters import assert_rejected, read_pixels_in_windows, read_raster, write_geotiff, write_vrt

WINDOWED_LAYOUTS = {
    "strips": ("YXS", {"rowsperstrip": 7, "compression": "lzw", "predictor": True}),
    "tiles": ("YXS", {"tile": (16, 32), "compression": "zlib"}),
    "jpeg tiles": ("YXS", {"tile": (16, 16), "compression": "jpeg"}),
    "contiguous": ("YXS", {"byteorder": ">"}),
    "planes": ("SYX", {"tile": (16, 16), "photometric": "rgb", "planarconfig": "separate"}),
    "pages": ("CYX", {"tile": (16, 16), "ome": True, "photometric": "minisblack"}),
    "time": ("TYX", {"imagej": True, "compression": "zlib"}),
}
PIXELS = make_photo(0, (120, 120))


def write_compressed_tiff(path, library, compression, is_tiled):
    if library == "tifffile":
        layout = {"tile": (64, 64)} if is_tiled else {"rowsperstrip": 64}
        tifffile.imwrite(path, PIXELS, compression=compression, **layout)
        return path
    layout = {"tiled": True, "blockxsize": 64} if is_tiled else {}
    write_geotiff(path, PIXELS, compress=compression, blockysize=64, **layout)
    return write_vrt(path) if library == "vrt" else path


def truncate_byte_count(path, page_index=0):
    with tifffile.TiffFile(path, mode="r+") as file:
        page = file.pages[page_index]
        first, *others = page.databytecounts
        page.tags["TileByteCounts" if page.is_tiled else "StripByteCounts"].overwrite((first // 2, *others))


def clear_second_half(path):
    with tifffile.TiffFile(path) as file:
        byte_count = file.pages[0].databytecounts[0]
        offset = file.pages[0].dataoffsets[0]
    with path.open("r+b") as file:
        file.seek(offset + byte_count // 2)
        file.write(bytes(byte_count - byte_count // 2))


VOLUME = np.random.default_rng(0).integers(0, 255, (4, 40, 50), np.uint8)


def write_multi_file_ome(directory, axis, settings):
    uuids = [f"urn:uuid:00000000-0000-0000-0000-00000000000{index}" for index in range(len(VOLUME))]
    sizes = " ".join(f'Size{name}="{len(VOLUME) if name == axis else 1}"' for name in "ZCT")
    planes = "".join(
        f'<TiffData First{axis}="{index}" IFD="0" PlaneCount="1">'
        f'<UUID FileName="{index}.ome.tif">{uuid}</UUID></TiffData>'
        for index, uuid in enumerate(uuids)
    )
    for index, uuid in enumerate(uuids):
        description = (
            f'<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="{uuid}">'
            f'<Image ID="Image:0"><Pixels DimensionOrder="XYZCT" Type="uint8" SizeX="50" SizeY="40" {sizes}>'
            f"{planes}</Pixels></Image></OME>"
        )
        path = directory / f"{index}.ome.tif"
        tifffile.imwrite(path, VOLUME[index], description=description, metadata=None, **settings)


@pytest.mark.parametrize("name", WINDOWED_LAYOUTS)
def test_windows_match_the_full_image_above_max_pixels(tmp_path, name):
    axes, settings = WINDOWED_LAYOUTS[name]
    pixels = make_photo(0, (50, 70)) if axes == "YXS" else np.moveaxis(make_photo(0, (50, 70)), -1, 0)
    tifffile.imwrite(path := tmp_path / "a.tif", pixels, metadata={"axes": axes}, **settings)
    expected = read_raster(path).pixels
    with open_image(path, ReadOptions(max_pixels=100)) as source:
        assert source.metadata.is_windowed
        assert source.metadata.label_format == ("npy" if name == "time" else "tif")
        for window in (slice(0, 1), slice(1, 20), slice(2, 99), slice(0, 16)):
            assert np.array_equal(source.read(window).pixels, expected[window])
        with pytest.raises(InputError, match="--max-pixels"):
            source.read()


def test_open_mask_reads_windows_above_max_pixels(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", make_disc(), photometric="miniswhite", tile=(16, 16))
    with open_mask(path, ReadOptions(max_pixels=100)) as (_, read_window):
        assert np.array_equal(read_window(slice(20, 50)), make_disc()[20:50])


@pytest.mark.parametrize("damage", [truncate_byte_count, clear_second_half])
@pytest.mark.parametrize("is_tiled", [True, False])
@pytest.mark.parametrize("compression", ["jpeg", "deflate", "lzw", "packbits"])
@pytest.mark.parametrize("library", ["tifffile", "gdal", "vrt"])
def test_damaged_segment_is_rejected(tmp_path, library, compression, is_tiled, damage):
    path = write_compressed_tiff(tmp_path / "a.tif", library, compression, is_tiled)
    assert np.array_equal(read_raster(path).pixels, read_pixels_in_windows(path))
    damage(tmp_path / "a.tif")
    assert_rejected(path)


@pytest.mark.parametrize("compression", [None, "jpeg", "lzw", "zstd", "webp"])
@pytest.mark.parametrize("kept_fraction", [0, 0.5])
def test_truncated_last_tile_is_rejected(tmp_path, compression, kept_fraction):
    path = write_compressed_tiff(tmp_path / "a.tif", "tifffile", compression, True)
    with tifffile.TiffFile(path) as file:
        size = file.pages[0].dataoffsets[-1] + int(file.pages[0].databytecounts[-1] * kept_fraction)
    os.truncate(path, size)
    assert_rejected(path)


def test_damaged_overview_is_rejected_only_at_its_level(tmp_path):
    path = write_compressed_tiff(tmp_path / "a.tif", "gdal", "jpeg", True)
    with rasterio.open(path, "r+") as dataset:
        dataset.build_overviews([2])
    truncate_byte_count(path, page_index=1)
    assert read_raster(path).pixels.shape == PIXELS.shape
    with pytest.raises(InputError, match="damaged"):
        read_raster(path, level=1)


@pytest.mark.parametrize("settings", [{}, {"tile": (16, 16), "compression": "lzw"}])
@pytest.mark.parametrize("axis", "CZ")
@pytest.mark.parametrize("name", ["0.ome.tif", "2.ome.tif"])
@pytest.mark.filterwarnings("error")
def test_multi_file_ome_is_read_in_windows(tmp_path, name, axis, settings):
    write_multi_file_ome(tmp_path, axis, settings)
    expected = np.moveaxis(VOLUME, 0, -1) if axis == "C" else VOLUME[..., np.newaxis]
    assert np.array_equal(read_raster(tmp_path / name).pixels, expected)
    assert np.array_equal(read_pixels_in_windows(tmp_path / name, 3), expected)
    os.truncate(tmp_path / "1.ome.tif", (tmp_path / "1.ome.tif").stat().st_size - 100)
    assert_rejected(tmp_path / name)
