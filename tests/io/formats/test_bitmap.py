"""JPEG, PNG, WebP, BMP, GIF and Netpbm files."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from qemsp_cli.io.images import read_image
from qemsp_cli.io.options import ReadOptions
from tests.helpers import make_photo, save_image
from tests.rasters import read_labels, read_raster, write_bytes

READ_OPTIONS = ReadOptions(10**6)
ADAM7_PASSES = [
    (0, 0, 8, 8),
    (0, 4, 8, 8),
    (4, 0, 8, 4),
    (0, 2, 4, 4),
    (2, 0, 4, 2),
    (0, 1, 2, 2),
    (1, 0, 2, 1),
]


def encode_chunk(name, payload):
    return len(payload).to_bytes(4) + name + payload + zlib.crc32(name + payload).to_bytes(4)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_read_image_applies_exif_orientation(tmp_path, suffix, orientation):
    exif = Image.Exif()
    path = tmp_path / f"a{suffix}"
    exif[274] = orientation
    Image.fromarray(make_photo()).save(path, exif=exif)
    assert np.array_equal(read_image(path, READ_OPTIONS).pixels, ImageOps.exif_transpose(Image.open(path)))


@pytest.mark.parametrize(("maxval", "dtype"), [(100, "u1"), (1023, ">u2")])
def test_netpbm_maxval_scales_colors_but_not_ids(tmp_path, maxval, dtype):
    values = np.rint(make_photo() * (maxval / 255)).astype(dtype)
    pixels = read_raster(write_bytes(tmp_path / "a.ppm", b"P6 64 48 %d\n" % maxval + values.tobytes())).pixels
    assert np.abs(pixels * (255 / np.iinfo(pixels.dtype).max) - make_photo()).max() < 2
    ids = write_bytes(tmp_path / "a.pgm", b"P5 64 48 %d\n" % maxval + values[..., 0].tobytes())
    assert np.array_equal(read_labels(ids, READ_OPTIONS), values[..., 0])


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp"])
@pytest.mark.parametrize("exif", [b"junk" * 9, b"II*\0\xff\xff\xff\x7f", b"MM\0*\0\0\0\x08\xff\xff", b"II"])
@pytest.mark.filterwarnings("error")
def test_read_image_ignores_malformed_exif(tmp_path, suffix, exif):
    Image.fromarray(make_photo()).save(tmp_path / f"a{suffix}", exif=b"Exif\0\0" + exif)
    assert np.array_equal(
        read_raster(tmp_path / f"a{suffix}").pixels,
        read_raster(save_image(tmp_path / f"b{suffix}", make_photo())).pixels,
    )


@pytest.mark.parametrize(("channel_count", "color_type"), [(1, 0), (3, 2)])
def test_interlaced_png_keeps_16_bits(tmp_path, channel_count, color_type):
    expected = np.random.default_rng(0).integers(0, 65536, (9, 11, channel_count), np.uint16)
    scanlines = b"".join(
        b"\0" + row.astype(">u2").tobytes()
        for top, left, row_step, column_step in ADAM7_PASSES
        for row in expected[top::row_step, left::column_step]
    )
    header = struct.pack(">IIBBBBB", 11, 9, 16, color_type, 0, 0, 1)
    chunks = [(b"IHDR", header), (b"IDAT", zlib.compress(scanlines)), (b"IEND", b"")]
    data = b"\x89PNG\r\n\x1a\n" + b"".join(encode_chunk(*chunk) for chunk in chunks)
    assert np.array_equal(read_raster(write_bytes(tmp_path / "a.png", data)).pixels, expected)


@pytest.mark.parametrize(("compression", "data"), [(0, b"\x01\x10\0\0"), (2, b"\x02\x01\x02\x10\0\x01")])
def test_4_bit_black_and_white_bmp_is_read(tmp_path, compression, data):
    header = struct.pack("<IiiHHIIiiII", 40, 4, 1, 1, 4, compression, len(data), 0, 0, 2, 0)
    header += b"\0\0\0\0\xff\xff\xff\0"  # the palette
    offset = 14 + len(header)
    signature = struct.pack("<2sI4xI", b"BM", offset + len(data), offset)
    path = write_bytes(tmp_path / "a.bmp", signature + header + data)
    assert read_labels(path, READ_OPTIONS).tolist() == [[0, 1, 1, 0]]
    assert read_image(path, READ_OPTIONS).pixels[..., 0].tolist() == [[0, 255, 255, 0]]
