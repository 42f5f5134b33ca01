"""A PNG encoder on ISA-L, five times as fast as libpng's fastest setting."""

import struct
from collections.abc import Iterator

import numpy as np
from isal import isal_zlib

_NO_FILTER = 0
_UP_FILTER = 2  # stores each row as its difference from the previous row
_COLOR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}  # by channel count
_PALETTE_COLOR_TYPE = 3
# ISA-L's levels 1 and 2 seed their hash table from a memory address, so their bytes differ between processes.
MAP_COMPRESSION_LEVEL = 0
_COLOR_COMPRESSION_LEVEL = 3
_STRIP_BYTES = 1 << 22  # bounds the size of temporary arrays


def encode_png(pixels: np.ndarray, palette: np.ndarray | None = None, software: str = "") -> bytes:
    """Return a PNG of 8-bit or 16-bit (H, W) or (H, W, C) pixels, which are indices if `palette` is set."""
    height, width, channel_count = (*pixels.shape, 1)[:3]
    color_type = _COLOR_TYPES[channel_count] if palette is None else _PALETTE_COLOR_TYPE
    chunks = [(b"IHDR", struct.pack(">IIBB3x", width, height, 8 * pixels.itemsize, color_type))]
    if palette is not None:
        chunks.append((b"PLTE", palette.tobytes()))
    if software:
        chunks.append((b"tEXt", f"Software\0{software}".encode()))
    level = MAP_COMPRESSION_LEVEL if channel_count == 1 else _COLOR_COMPRESSION_LEVEL
    chunks += [(b"IDAT", b"".join(_compress_rows(pixels, level))), (b"IEND", b"")]
    parts = [b"\x89PNG\r\n\x1a\n"]
    for tag, data in chunks:
        parts += [len(data).to_bytes(4), tag, data, isal_zlib.crc32(data, isal_zlib.crc32(tag)).to_bytes(4)]
    return b"".join(parts)


def _compress_rows(pixels: np.ndarray, level: int) -> Iterator[bytes]:
    """Yield the parts of the zlib stream of the filtered rows."""
    compressor = isal_zlib.compressobj(level)
    row_bytes = pixels.nbytes // len(pixels)
    step = _STRIP_BYTES // row_bytes + 1
    for top in range(0, len(pixels), step):
        strip = np.ascontiguousarray(pixels[top : top + step], pixels.dtype.newbyteorder(">"))
        rows = strip.view(np.uint8).reshape(-1, row_bytes)
        filtered = np.empty((len(rows), 1 + row_bytes), np.uint8)
        filtered[:, 0] = _UP_FILTER
        filtered[0, 0] = _NO_FILTER
        filtered[0, 1:] = rows[0]
        np.subtract(rows[1:], rows[:-1], out=filtered[1:, 1:])
        yield compressor.compress(filtered.data)
    yield compressor.flush()
