"""JPEG streams with lost data are rejected, and those with benign warnings are decoded."""

import io
import re

import imagecodecs
import numpy as np
import pytest
from PIL import Image

from qemsp_cli.errors import InputError
from qemsp_cli.io.formats.jpeg import open_jpeg
from tests.helpers import make_photo
from tests.rasters import read_raster, write_bytes

PIXELS = make_photo(0, (96, 128))
END_MARKER = b"\xff\xd9"


def encode_jpeg(mode="RGB", **settings):
    Image.fromarray(PIXELS).convert(mode).save(file := io.BytesIO(), "JPEG", quality=95, **settings)
    return file.getvalue()


def encode_12_bit_jpeg(pixels=PIXELS):
    return imagecodecs.jpeg8_encode(np.uint16(pixels * (4095 / 255)), 99, bitspersample=12, subsampling="444")


def clear_spectral_selection(data):
    return data.replace(b"\x00\x3f\x00", b"\x00\x00\x00", 1) if b"\xff\xc2\x00" not in data else data


STREAMS = {
    "baseline": encode_jpeg(),
    "gray": encode_jpeg("L"),
    "cmyk": encode_jpeg("CMYK"),
    "progressive": encode_jpeg(progressive=True),
    "restart markers": encode_jpeg(restart_marker_rows=1),
    "12-bit": encode_12_bit_jpeg(),
    "16-bit lossless": imagecodecs.jpeg8_encode(
        PIXELS[..., 0] * np.uint16(257), lossless=True, bitspersample=16
    ),
}
BENIGN_EDITS = {
    "none": lambda data: data,
    "padding before DQT": lambda data: data.replace(b"\xff\xdb", b"\0\0\xff\xdb", 1),
    "padding before DHT": lambda data: data.replace(b"\xff\xc4", b"\0\0\xff\xc4"),
    "padding before RST": lambda data: data.replace(b"\xff\xd0", bytes(12) + b"\xff\xd0", 1),
    "unknown JFIF version": lambda data: data.replace(b"JFIF\0\x01", b"JFIF\0\x07"),
    "zero spectral selection": clear_spectral_selection,
    "no end marker": lambda data: data.removesuffix(END_MARKER),
    "half an end marker": lambda data: data.removesuffix(b"\xd9"),
}


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize("progressive", [False, True])
def test_jpeg_with_padding_is_decoded_and_with_lost_data_is_rejected(tmp_path, mode, progressive):
    path = tmp_path / "a.jpg"
    Image.fromarray(make_photo(0, (96, 128))).convert(mode).save(path, quality=95, progressive=progressive)
    data = path.read_bytes()
    expected = np.asarray(Image.open(path).convert("L" if mode == "L" else "RGB"))
    padded = data.replace(b"\xff\xdb", b"?\xff\xdb", 1)
    for intact in (
        data,
        data + b"trailer",
        data[:-2] + bytes(99) + data[-2:],
        padded,
    ):
        assert (
            np.abs(read_raster(write_bytes(path, intact)).pixels - np.atleast_3d(expected).astype(int)).max()
            <= 1
        )
    for damaged in (data[:-1500] + data[-700:], data[:-700] + b"\xff\xd9"):
        with pytest.raises(InputError, match="damaged"):
            read_raster(write_bytes(path, damaged))


@pytest.mark.parametrize("edit", BENIGN_EDITS)
@pytest.mark.parametrize("stream", STREAMS)
def test_benign_warning_changes_no_pixel(tmp_path, stream, edit):
    expected = read_raster(write_bytes(tmp_path / "a.jpg", STREAMS[stream])).pixels
    actual = read_raster(write_bytes(tmp_path / "b.jpg", BENIGN_EDITS[edit](STREAMS[stream]))).pixels
    assert np.array_equal(actual, expected)


@pytest.mark.parametrize("edit", BENIGN_EDITS)
@pytest.mark.parametrize("stream", STREAMS)
def test_benign_warning_hides_no_loss(tmp_path, stream, edit):
    data = STREAMS[stream]
    middle = len(data) // 2
    zero_filled = data[:middle] + bytes(10 * len(data))
    for damaged in (zero_filled, data[:middle], data[:middle] + END_MARKER, data[:-1500] + data[-700:]):
        with pytest.raises(InputError, match="damaged"):
            read_raster(write_bytes(tmp_path / "a.jpg", BENIGN_EDITS[edit](damaged)))


@pytest.mark.parametrize(
    ("stream", "marker"), [("progressive", b"\xff\xda"), ("restart markers", b"\xff\xd3")]
)
def test_truncation_at_a_marker_is_rejected(tmp_path, stream, marker):
    data = BENIGN_EDITS["padding before RST"](STREAMS[stream])
    for match in re.finditer(marker, data):
        with pytest.raises(InputError, match="damaged"):
            read_raster(write_bytes(tmp_path / "a.jpg", data[: match.start()]))


@pytest.mark.parametrize("expected", [PIXELS, PIXELS[..., :1]])
def test_12_bit_jpeg_has_white_at_4095(tmp_path, expected):
    pixels = read_raster(write_bytes(tmp_path / "a.jpg", encode_12_bit_jpeg(expected.copy()))).pixels
    assert pixels.dtype == np.uint16
    assert np.abs(pixels / 257 - expected).max() < 2


def test_12_bit_jpeg_follows_its_orientation(tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    payload = exif.tobytes()
    data = STREAMS["12-bit"]
    data = data[:2] + b"\xff\xe1" + (len(payload) + 2).to_bytes(2) + payload + data[2:]
    assert (
        np.abs(read_raster(write_bytes(tmp_path / "a.jpg", data)).pixels / 257 - np.rot90(PIXELS, -1)).max()
        < 2
    )


def replace_frame_size(data, height, width):
    offset = data.index(b"\xff\xc0") + 5
    return data[:offset] + height.to_bytes(2) + width.to_bytes(2) + data[offset + 4 :]


def test_open_jpeg_reads_tags_above_the_size_limit_of_pillow():
    exif = Image.Exif()
    exif[274] = 6
    data = replace_frame_size(encode_jpeg(exif=exif, icc_profile=b"profile"), 20_000, 30_000)
    metadata = open_jpeg(data).metadata
    assert metadata.file_shape == (20_000, 30_000, 3)
    assert (metadata.orientation, metadata.icc_profile) == (6, b"profile")


def test_frame_without_rows_is_rejected(tmp_path):
    with pytest.raises(InputError, match="declares 128×0 pixels"):
        read_raster(write_bytes(tmp_path / "a.jpg", replace_frame_size(encode_jpeg(), 0, 128)))
