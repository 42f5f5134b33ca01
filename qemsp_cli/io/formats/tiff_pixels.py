"""TIFF pixels in windows, with checks for the damage that tifffile or GDAL would fill with gray or zeros."""

import math
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from imagecodecs import bitorder_decode
from tifffile import COMPRESSION, TIFF, TiffFile

from qemsp_cli.errors import InputError
from qemsp_cli.io.formats.reader import MAX_BLOCK_ROWS, Index

# The compressions in which each library overlooks damage. With the others it raises, or no check is possible.
_UNCHECKED_BY_TIFFFILE = {COMPRESSION.NONE, COMPRESSION.LZW, COMPRESSION.PACKBITS, COMPRESSION.JPEG}
_UNCHECKED_BY_GDAL = {COMPRESSION.ADOBE_DEFLATE, COMPRESSION.DEFLATE, COMPRESSION.PACKBITS, COMPRESSION.JPEG}


class SeriesArray:
    """One tifffile series, or several of one page each, as an array that is read by pages or by rows."""

    def __init__(self, series: list[Any]) -> None:
        first = series[0]
        self._series = series
        self._keyframe = keyframe = first.keyframe
        self.shape: tuple[int, ...] = first.shape if len(series) == 1 else (len(series), *first.shape)
        self._page_axis_count = page_axis_count = len(self.shape) - len(keyframe.shape)
        # Set if the data is contiguous. ImageJ then lists only the first page of a large stack.
        self._offset = first.dataoffset if len(series) == 1 and not first.is_multifile else None
        self._block_rows = keyframe.tilelength or keyframe.rowsperstrip
        self._cached_blocks: dict[int, tuple[int, np.ndarray]] = {}  # the last top row and block, by page
        self.windowed_axes: tuple[int, ...] = ()
        if self._offset is not None:
            self.windowed_axes = tuple(range(len(self.shape)))
        elif page_axis_count >= 0 and self.shape[page_axis_count:] == keyframe.shape:
            self.windowed_axes = tuple(range(page_axis_count))
            has_blocks = 0 < self._block_rows <= MAX_BLOCK_ROWS and keyframe.imagedepth == 1
            if first.is_multifile:  # each file may have a different layout
                has_blocks &= all(page is None or page.hash == keyframe.hash for page in first.pages)
            if has_blocks:
                self.windowed_axes += (page_axis_count + keyframe.axes.index("Y"),)

    def read(self, index: Index) -> np.ndarray:
        """Return the window `index`, or raise ValueError if its data is damaged."""
        first = self._series[0]
        if self._offset is not None:
            dtype = first.dtype.newbyteorder(first.parent.byteorder)
            array = np.memmap(first.parent.filehandle.path, dtype, "r", self._offset, self.shape)
            return np.array(array[index])
        pages = [page for series in self._series for page in series.pages]
        if any(page is None for page in pages) or len(pages) * self._keyframe.size < math.prod(self.shape):
            raise InputError(f"has too few pages for shape {self.shape}; copy it again, with all its files")
        if not index and len(self._series) == 1:
            for page in pages:
                _check_page(page)
            return first.asarray(maxworkers=1)
        axis_count = self._page_axis_count
        page_indices = np.arange(len(pages)).reshape(self.shape[:axis_count])[index[:axis_count]]
        indices = np.ravel(page_indices).tolist()
        if len(index) > axis_count:
            parts = [self._read_rows(pages[page_index], page_index, index[-1]) for page_index in indices]
        else:
            parts = [_read_page(pages[page_index]) for page_index in indices]
        pixels = parts[0] if len(parts) == 1 else np.stack(parts)
        return pixels.reshape(*np.shape(page_indices), *parts[0].shape)

    def _read_rows(self, page: Any, page_index: int, rows: slice) -> np.ndarray:
        """Return `rows` of `page`. The last decoded block is cached for the next window."""
        plane_count, _, _, width, sample_count = self._keyframe.shaped
        pixels = np.empty((plane_count, rows.stop - rows.start, width, sample_count), self._keyframe.dtype)
        for top in range(rows.start - rows.start % self._block_rows, rows.stop, self._block_rows):
            if self._cached_blocks.get(page_index, (-1,))[0] != top:
                self._cached_blocks[page_index] = top, self._read_block(page, top)
            block = self._cached_blocks[page_index][1]
            start = max(top, rows.start)
            stop = min(top + self._block_rows, rows.stop)
            pixels[:, start - rows.start : stop - rows.start] = block[:, start - top : stop - top]
        shape = list(self._keyframe.shape)
        shape[self._keyframe.axes.index("Y")] = rows.stop - rows.start
        return pixels.reshape(shape)

    def _read_block(self, page: Any, top: int) -> np.ndarray:
        """Return the strip or row of tiles that starts at row `top`, as (planes, rows, X, samples)."""
        keyframe = self._keyframe
        plane_count, _, height, width, sample_count = keyframe.shaped
        column_count = math.ceil(width / (keyframe.tilewidth or width))
        row_count = math.ceil(height / self._block_rows)
        block_height = min(self._block_rows, height - top)
        block = np.zeros((plane_count, block_height, width, sample_count), keyframe.dtype)
        for plane in range(plane_count):
            start = (plane * row_count + top // self._block_rows) * column_count
            for index, data in _read_segments(page, range(start, start + column_count)):
                tile, (_, _, _, left, _), _ = keyframe.decode(
                    data, index, jpegtables=page.jpegtables, jpegheader=keyframe.jpegheader
                )
                block[plane, :, left : left + tile.shape[2]] = tile[0, : block.shape[1], : width - left]
        return block


def check_tiff_for_gdal(path: str, width: int | None) -> None:
    """Raise ValueError on damage in the pages that are `width` pixels wide, or in any if it is None."""
    with TiffFile(path) as file:
        pages: Any = file.pages
        for page in pages:
            if width in (None, page.keyframe.imagewidth):
                _check_page(page, _UNCHECKED_BY_GDAL)


def _read_page(page: Any) -> np.ndarray:
    with _open_handle(page):
        _check_page(page)
        return page.asarray(maxworkers=1)


def _check_page(page: Any, compressions: Collection[int] = _UNCHECKED_BY_TIFFFILE) -> None:
    """Raise ValueError if `page` has a damaged strip or tile. Only those in `compressions` are decoded."""
    is_past_end = max(page.dataoffsets, default=0) >= page.parent.filehandle.size
    if is_past_end or page.keyframe.compression in compressions:
        for _ in _read_segments(page, range(math.prod(page.keyframe.chunked)), compressions):
            pass


@contextmanager
def _open_handle(page: Any) -> Iterator[Any]:
    """Yield the open file handle of `page`. tifffile leaves the other files of an OME data set closed."""
    handle = page.parent.filehandle
    was_closed = handle.closed
    handle.open()
    try:
        yield handle
    finally:
        if was_closed:
            handle.close()


def _read_segments(
    page: Any, indices: Iterable[int], compressions: Collection[int] = _UNCHECKED_BY_TIFFFILE
) -> Iterator[tuple[int, bytes]]:
    """Yield the index and encoded bytes of each nonempty strip or tile, or raise ValueError on damage."""
    segment_name = "tile" if page.keyframe.is_tiled else "strip"
    with _open_handle(page) as handle:
        for index in indices:
            if index >= len(page.databytecounts):
                raise ValueError(f"{segment_name} {index} is missing")
            if not (page.databytecounts[index] and page.dataoffsets[index]):  # sparse files omit empty tiles
                continue
            handle.seek(page.dataoffsets[index])
            if not (data := handle.read(page.databytecounts[index])):
                raise ValueError(f"{segment_name} {index} starts after the end of the file")
            if page.keyframe.compression in compressions:
                try:
                    _check_segment(page, index, data)
                except (ValueError, RuntimeError) as error:  # imagecodecs raises subclasses of RuntimeError
                    raise ValueError(f"{segment_name} {index}: {error}") from error
            yield index, data


def _check_segment(page: Any, index: int, data: bytes) -> None:
    """Raise ValueError if a strip or tile is a damaged JPEG, or decompresses to the wrong size."""
    keyframe = page.keyframe
    if keyframe.compression == COMPRESSION.JPEG:
        from qemsp_cli.io.formats import jpeg

        tables = (page.jpegtables or jpeg.START_OF_IMAGE).removesuffix(jpeg.END_OF_IMAGE)
        jpeg.check_stream(tables + data.removeprefix(jpeg.START_OF_IMAGE))
        return
    if keyframe.fillorder == 2:
        data = bytes(bitorder_decode(data))
    byte_count = len(TIFF.DECOMPRESSORS[keyframe.compression](data))
    if keyframe.is_subsampled:
        return
    _, _, height, width, sample_count = keyframe.shaped
    bit_depth = keyframe.bitspersample
    pixel_bits = sum(bit_depth) if isinstance(bit_depth, tuple) else bit_depth * sample_count
    segment_height = keyframe.tilelength or keyframe.rowsperstrip
    segment_width = keyframe.tilewidth or width
    row, column = divmod(index, math.ceil(width / segment_width))
    visible_height = min(segment_height, height - row % math.ceil(height / segment_height) * segment_height)
    visible_width = min(segment_width, width - column * segment_width)
    row_bytes = math.ceil(segment_width * pixel_bits / 8)
    # Writers may omit the rows beyond the image, or both the rows and the columns.
    is_cropped = byte_count == visible_height * math.ceil(visible_width * pixel_bits / 8)
    is_truncated = byte_count < visible_height * row_bytes and not is_cropped
    is_oversized = byte_count > keyframe.tiledepth * segment_height * row_bytes
    if is_truncated or (is_oversized and keyframe.compression == COMPRESSION.PACKBITS):
        raise ValueError(f"{byte_count} bytes, expected {visible_height * row_bytes}")
