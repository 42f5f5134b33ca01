"""PNG, WebP, BMP, GIF and Netpbm files, and JPEG tags. Pillow parses headers; one library decodes a format.

Pillow's format classes are called directly, because `Image.open` has a size limit that only a global changes.
"""

import io
import struct
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import netpbmfile
import numpy as np
from imagecodecs import png_decode, webp_info
from PIL import Image, ImagePalette
from PIL.BmpImagePlugin import BmpImageFile
from PIL.GifImagePlugin import GifImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile
from PIL.WebPImagePlugin import WebPImageFile

from qemsp_cli.errors import InputError
from qemsp_cli.io.formats.reader import FormatReader
from qemsp_cli.io.metadata import LABELS_MARKER, ImageMetadata
from qemsp_cli.io.suffixes import detect_suffix

_PACKED_GRAY_MAXIMA = {"1": 1, "L;2": 3, "L;4": 15}  # by Pillow's raw mode
_ORIENTATION_TAG = 274
_ORIENTATION_KEYS = frozenset({"exif", "Raw profile type exif", "xmp", "XML:com.adobe.xmp"})
_EXIF_ERRORS = (SyntaxError, ValueError, TypeError, KeyError, struct.error)


def open_bitmap(path: Path, data: bytes, is_complete: bool) -> FormatReader:
    """Return the reader of a file that starts with `data`. The rest is read only for a known signature."""
    if (opener := _OPENERS.get(detect_suffix(data) or "")) is None:
        raise InputError(f"has the unknown file signature {data[:4]!r}; save it as PNG, TIFF or JPEG")
    with warnings.catch_warnings(action="ignore"):  # Pillow warns of malformed EXIF
        return opener(data if is_complete else path.read_bytes())


def read_jpeg_tags(data: bytes) -> dict[str, Any]:
    """Return the `ImageMetadata` fields that the EXIF, XMP and ICC segments of a JPEG file declare."""
    with warnings.catch_warnings(action="ignore"):
        image = JpegImageFile(io.BytesIO(data))
        return {"icc_profile": image.info.get("icc_profile"), "orientation": _get_orientation(image)}


def _open_png(data: bytes) -> FormatReader:
    image: Any = PngImageFile(io.BytesIO(data))
    raw_mode = image.png.im_rawmode
    if b"eXIf" in data or b"Raw profile type exif" in data:
        with suppress(*_EXIF_ERRORS):
            image.getexif()  # decodes the pixels if EXIF follows them
    if image.mode == "P" or (image.mode == "1" and "transparency" not in image.info):
        return _create_reader(image)  # libpng would expand the indices
    # Pillow would truncate 16-bit color to 8 bits, and does not convert a transparent color to alpha.
    reader = _create_reader(image, lambda: png_decode(data))
    if ";16" in raw_mode:
        reader.update_metadata(dtype=np.dtype(np.uint16))
    if raw_mode == "LA;16B":  # which Pillow reports as RGBA
        reader.update_metadata(file_shape=(image.height, image.width, 2), alpha=(1, "straight"))
    return _restore_packed_gray(reader, raw_mode)


def _open_webp(data: bytes) -> FormatReader:
    return _create_reader(WebPImageFile(io.BytesIO(data)), is_lossy=not webp_info(data)["lossless"])


def _open_bmp(data: bytes) -> FormatReader:
    image: Any = BmpImageFile(io.BytesIO(data))
    tile = image.tile[0]
    if image.mode == "1" and tile.args[0] == "L;4":  # a black and white palette, which Pillow cannot unpack
        image._mode = "P"
        image.palette = ImagePalette.raw("RGB", b"\0\0\0\xff\xff\xff")
        image.tile[0] = tile = tile._replace(args=("P;4", *tile.args[1:]))
    reader = _create_reader(image)
    return _restore_packed_gray(reader, tile.args[0]) if tile.codec_name == "raw" else reader


def _open_gif(data: bytes) -> FormatReader:
    return _create_reader(GifImageFile(io.BytesIO(data)))


def _open_netpbm(data: bytes) -> FormatReader:
    with netpbmfile.NetpbmFile(io.BytesIO(data)) as file:  # Pillow would rescale ids and truncate 16-bit RGB
        _check_single_frame(file.frames)
        metadata = ImageMetadata(
            file_type="bitmap",
            file_shape=file.shape,
            file_axes="YXC"[: len(file.shape)],
            dtype=np.dtype(file.dtype),
            white_level=None if file.maxval in (255, 65535) else file.maxval,
        )
    return FormatReader(metadata, lambda _: netpbmfile.imread(io.BytesIO(data)))


_OPENERS = {
    ".png": _open_png,
    ".webp": _open_webp,
    ".bmp": _open_bmp,
    ".gif": _open_gif,
    ".pgm": _open_netpbm,
    ".ppm": _open_netpbm,
}


def _create_reader(
    image: Any, decode_pixels: Callable[[], np.ndarray] | None = None, is_lossy: bool = False
) -> FormatReader:
    """Return the reader of a Pillow image. A transparent color or index counts as an alpha channel."""
    _check_single_frame(getattr(image, "n_frames", 1))
    has_color_key = "transparency" in image.info
    channel_count = len(image.getbands()) + has_color_key

    def read_pixels(_: object) -> np.ndarray:
        if decode_pixels:
            return decode_pixels().reshape(image.height, image.width, -1)
        if has_color_key:
            return np.dstack([image, image.convert("RGBA").getchannel("A")])
        return np.atleast_3d(image)

    metadata = ImageMetadata(
        file_type="bitmap",
        file_shape=(image.height, image.width, channel_count),
        file_axes="YXC",
        dtype=np.dtype(bool if image.mode == "1" and not has_color_key else np.uint8),
        is_lossy=is_lossy,
        is_qemsp_labels=image.info.get("Software") == LABELS_MARKER,
        palette=_get_palette(image) if image.mode == "P" else None,
        icc_profile=image.info.get("icc_profile"),
        alpha=(channel_count - 1, "straight") if image.mode.endswith("A") or has_color_key else None,
        orientation=_get_orientation(image),
    )
    return FormatReader(metadata, read_pixels)


def _check_single_frame(frame_count: int) -> None:
    if frame_count > 1:
        raise InputError(f"has {frame_count} pages or frames, expected 1; save them separately or as a TIFF")


def _restore_packed_gray(reader: FormatReader, raw_mode: str) -> FormatReader:
    """Return a reader of the stored values of 1-, 2- or 4-bit gray, which the decoders scale to 0..255."""
    white_level = _PACKED_GRAY_MAXIMA.get(raw_mode)
    if not white_level or reader.metadata.dtype != np.uint8:
        return reader
    divisors = np.array([255 // white_level, 1][: reader.metadata.file_shape[-1]], np.uint8)  # 1 for alpha
    metadata = reader.metadata._replace(white_level=white_level)
    return FormatReader(metadata, lambda index: reader.read_pixels(index) // divisors)


def _get_palette(image: Any) -> np.ndarray:
    """Return the palette as (256, 3) uint8."""
    placeholder = Image.new("P", (1, 1))  # image.getpalette() would decode the pixels
    placeholder.putpalette(image.palette)
    colors = placeholder.getpalette() or []
    palette = np.zeros((256, 3), np.uint8)
    palette.flat[: len(colors)] = colors
    return palette


def _get_orientation(image: Any) -> int:
    """Return the EXIF or XMP orientation, from 1 to 8. It is 1 if the metadata is malformed."""
    if _ORIENTATION_KEYS.isdisjoint(image.info):
        return 1
    with suppress(*_EXIF_ERRORS):
        # PNG's override of getexif would decode the pixels.
        if (orientation := Image.Image.getexif(image).get(_ORIENTATION_TAG, 1)) in range(2, 9):
            return int(orientation)
    return 1
