"""JPEG decoding that raises ValueError on lost data, which libjpeg otherwise fills with gray.

libjpeg reports only a stream's first warning, so a benign one hides a later loss. A stream that causes a
warning is therefore checked again without the benign causes.
"""

import re
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import product
from typing import NamedTuple

import imagecodecs  # loads a codec at its first use
import numpy as np
from simplejpeg import decode_jpeg

from qemsp_cli.io.formats.reader import FormatReader
from qemsp_cli.io.metadata import ImageMetadata

START_OF_IMAGE = b"\xff\xd8"
END_OF_IMAGE = b"\xff\xd9"
_START_OF_SCAN = 0xDA
_FIRST_RESTART = 0xD0
_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_SEQUENTIAL_FRAMES = (0xC0, 0xC1, 0xC9)
_PROGRESSIVE_FRAMES = (0xC2, 0xCA)
_FIRST_ARITHMETIC_FRAME = 0xC9
_APPLICATION_MARKERS = range(0xE0, 0xF0)
_COLOR_SPACES = {1: "GRAY", 3: "RGB", 4: "CMYK"}  # by component count
_FRAME_HEADER = struct.Struct(">BHHB")  # bits per sample, height, width and component count
_TAG_MARKER = re.compile(rb"\xff[\xe1\xe2]")  # of the segments for EXIF, XMP and ICC profiles
_SEGMENT_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")  # one with a length field, or the end of image
_RESTART_MARKER = re.compile(rb"\xff([\xd0-\xd7])")
_LOSS_WARNING = re.compile(r"premature end|bad \w+ code|instead of RST", re.IGNORECASE)
_UNUSED_BYTES_WARNING = re.compile(r"(\d+) extraneous bytes before marker")
_MAX_PADDING_BYTES = 16  # that some cameras leave after the last block
_PROBE_BYTES = b"\xa5\x3c\x69\x96" * 8
_ZERO_FILL = bytes(2)
_PREMATURE_END = "premature end of JPEG data"


class _Segment(NamedTuple):
    """A marker segment of a JPEG stream."""

    marker: int
    payload: bytes
    offset: int  # of the payload in the stream
    scan_data: bytes  # the entropy-coded bytes that follow a start of scan

    def to_bytes(self) -> bytes:
        length = (len(self.payload) + 2).to_bytes(2)
        return bytes([0xFF, self.marker]) + length + self.payload + self.scan_data


def open_jpeg(data: bytes) -> FormatReader:
    """Return the reader of the contents of a JPEG file."""
    frame = next((segment for segment in _parse_segments(data) if segment.marker in _FRAME_MARKERS), None)
    if frame is None or len(frame.payload) < _FRAME_HEADER.size:
        raise ValueError("the JPEG frame header (SOF marker) is missing")
    bit_depth, height, width, channel_count = _FRAME_HEADER.unpack_from(frame.payload)
    shape = height, width, channel_count
    if 0 in shape or channel_count not in _COLOR_SPACES:
        raise ValueError(
            f"the JPEG frame header declares {width}×{height} pixels of {channel_count} components"
        )
    metadata = ImageMetadata(
        file_type="bitmap",
        file_shape=shape,
        file_axes="YXC",
        dtype=np.dtype(np.uint16 if bit_depth > 8 else np.uint8),
        is_lossy=True,
        color_space="cmyk" if channel_count == 4 else "rgb",
        white_level=None if bit_depth in (8, 16) else 2**bit_depth - 1,
    )
    if _TAG_MARKER.search(data):
        from qemsp_cli.io.formats.bitmap import read_jpeg_tags

        # Pillow rejects other bit depths, and frames above its global size limit.
        header = _FRAME_HEADER.pack(8, 1, 1, channel_count)
        metadata = metadata._replace(
            **read_jpeg_tags(data[: frame.offset] + header + data[frame.offset + len(header) :])
        )
    return FormatReader(metadata, lambda _: _decode_pixels(data, _COLOR_SPACES[channel_count]).reshape(shape))


def _decode_pixels(data: bytes, color_space: str) -> np.ndarray:
    """Return the pixels in `color_space` (GRAY, RGB or CMYK): uint8, or uint16 above 8 bits of precision."""
    try:
        pixels = decode_jpeg(data, color_space, strict=True)
    except ValueError:
        check_stream(data)
        pixels = imagecodecs.jpeg8_decode(data + END_OF_IMAGE, outcolorspace=color_space)
    return ~pixels if color_space == "CMYK" else pixels  # Adobe stores the inks inverted


def check_stream(data: bytes) -> None:
    """Raise ValueError if the stream has lost data. Padding and a missing end marker are no loss."""
    if not _get_first_warning(data):
        return
    segments = [segment for segment in _parse_segments(data) if segment.marker not in _APPLICATION_MARKERS]
    frame = next((segment for segment in segments if segment.marker in _FRAME_MARKERS), None)
    scans = [segment for segment in segments if segment.marker == _START_OF_SCAN]
    if frame is None or not scans:
        raise ValueError(_PREMATURE_END)
    is_arithmetic = frame.marker >= _FIRST_ARITHMETIC_FRAME  # whose decoder cannot detect a premature end
    has_end_marker = END_OF_IMAGE in data[scans[-1].offset + len(scans[-1].payload) :]
    if not has_end_marker and (is_arithmetic or not _has_all_scans(frame, scans)):
        raise ValueError(_PREMATURE_END)
    if not has_end_marker and scans[-1].scan_data.endswith(_ZERO_FILL):
        # An interrupted copy leaves zeros, which would decode as blocks.
        segments[-1] = scans[-1]._replace(scan_data=scans[-1].scan_data.rstrip(b"\0") + _ZERO_FILL)
    if frame.marker in _SEQUENTIAL_FRAMES:
        segments = _map_scans(_reset_spectral_selection, segments)
    warning = _get_first_warning(_join_segments(segments))
    if _LOSS_WARNING.search(warning) or _has_unused_data(warning, scans):
        raise ValueError(warning)
    if warning and not is_arithmetic and _has_incomplete_interval(segments):
        raise ValueError(_PREMATURE_END)


def _get_first_warning(data: bytes) -> str:
    """Return simplejpeg's first warning or error, or "". The smallest scale skips most of the transform."""
    try:
        decode_jpeg(data, "GRAY", min_height=1, min_width=1, strict=True)
    except ValueError as warning:
        with suppress(ValueError):  # four components have no conversion to gray
            decode_jpeg(data, "CMYK", min_height=1, min_width=1, strict=True)
            return ""
        return str(warning)
    return ""


def _parse_segments(data: bytes) -> Iterator[_Segment]:
    """Yield the segments before the end of image, without the padding between them."""
    match = _SEGMENT_MARKER.search(data)
    while match and match[0] != END_OF_IMAGE:
        marker = match[0][1]
        offset = match.end() + 2
        end = match.end() + int.from_bytes(data[match.end() : offset])
        match = _SEGMENT_MARKER.search(data, end)
        scan_data = data[end : match.start() if match else None] if marker == _START_OF_SCAN else b""
        yield _Segment(marker, data[offset:end], offset, scan_data)


def _join_segments(segments: list[_Segment]) -> bytes:
    return b"".join([START_OF_IMAGE, *(segment.to_bytes() for segment in segments), END_OF_IMAGE])


def _map_scans(transform: Callable[[_Segment], _Segment], segments: list[_Segment]) -> list[_Segment]:
    return [transform(segment) if segment.marker == _START_OF_SCAN else segment for segment in segments]


def _reset_spectral_selection(scan: _Segment) -> _Segment:
    """Return `scan` with the sequential selection. The zeros of some encoders cause a warning."""
    return scan._replace(payload=scan.payload[:-3] + bytes([0, 63, 0]))


def _has_all_scans(frame: _Segment, scans: list[_Segment]) -> bool:
    """Return whether the scans code each coefficient of each component down to its last bit."""
    missing = set(product(frame.payload[6::3], range(64)))
    for scan in scans:
        first, last, approximation = scan.payload[-3:] if frame.marker in _PROGRESSIVE_FRAMES else (0, 63, 0)
        if approximation & 0x0F == 0:
            missing -= set(product(scan.payload[1:-3:2], range(first, last + 1)))
    return not missing


def _has_unused_data(warning: str, scans: list[_Segment]) -> bool:
    """Return whether the blocks ended well before their data did, which means that some were misread."""
    match = _UNUSED_BYTES_WARNING.search(warning)
    byte_count = int(match[1]) if match else 0
    if byte_count <= _MAX_PADDING_BYTES:
        return False
    intervals = (interval for scan in scans for interval in _RESTART_MARKER.split(scan.scan_data))
    return not any(interval.endswith(interval[-1:] * byte_count) for interval in intervals if interval)


def _has_incomplete_interval(segments: list[_Segment]) -> bool:
    """Return whether bytes after each restart interval change the pixels, as they do if one is incomplete.

    This needs no warning, so it covers padded scans and the streams that simplejpeg cannot decode.
    """
    streams = map(_join_segments, (segments, _map_scans(_append_probes, segments)))
    return not np.array_equal(*map(imagecodecs.jpeg8_decode, streams))


def _append_probes(scan: _Segment) -> _Segment:
    """Return the scan with probe bytes after each restart interval, and with one interval more."""
    parts = _RESTART_MARKER.split(scan.scan_data)
    intervals = parts[::2]
    markers = [bytes([_FIRST_RESTART + index % 8]) for index in range(len(intervals))]
    if parts[1::2] != markers[:-1]:
        raise ValueError("JPEG restart markers are out of sequence")
    scan_data = b"".join(
        interval.rstrip(b"\xff") + _PROBE_BYTES + b"\xff" + marker
        for interval, marker in zip(intervals, markers, strict=True)
    )
    return scan._replace(scan_data=scan_data + _PROBE_BYTES)
