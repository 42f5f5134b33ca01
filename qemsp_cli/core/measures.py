"""Exact properties of regions 1..count, accumulated in 64 bits without image-sized temporary arrays."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy import uint32, uint64

from qemsp_cli.core.sample import as_readonly_vector
from qemsp_cli.jit import inline, kernel

_WINDOW_VALUES = 1 << 22
_AREA, _FACES, _SUM, _START, _STOP, _END = 0, 1, 4, 7, 10, 13  # all but the area have a column per axis
_MOMENT_DTYPES = (np.uint8, np.uint16, np.int16, np.float32)  # others are converted, to limit compilations


def iter_windows(shape: Sequence[int]) -> Iterator[slice]:
    """Yield slices of the first axis that are small enough to copy."""
    step = max(_WINDOW_VALUES // math.prod(shape[1:]), 1)
    return (slice(start, min(start + step, shape[0])) for start in range(0, shape[0], step))


class RegionSizes:
    """Each region's area, and its pixel sides or voxel faces across each axis, with the image border's."""

    _column_count = _SUM

    def __init__(self, labels: np.ndarray, count: int) -> None:
        self._ndim = labels.ndim
        self._table = np.zeros((count + 1, self._column_count), np.int64)
        self._table[:, _START:_STOP] = max(labels.shape)
        volume = as_readonly_vector(np.asarray(labels)).reshape(-1, *labels.shape[-2:])
        zero_row = as_readonly_vector(np.zeros(labels.shape[-1], np.int32))
        _measure_runs(volume, zero_row, self._table, np.empty((2, len(zero_row) + 1), np.int64))
        self.area = self._table[1:, _AREA]
        self.face_counts = 2 * self._get_columns(_FACES)

    def compute_surface(self, spacing: Sequence[float]) -> np.ndarray:
        """Return each region's perimeter, or in a volume its surface area, in the unit of `spacing`."""
        return self.face_counts @ (math.prod(spacing) / np.array(spacing))

    def _get_columns(self, z_column: int) -> np.ndarray:
        return self._table[1:, z_column + 3 - self._ndim : z_column + 3]


class RegionGeometry(RegionSizes):
    """Region sizes, centroids and half-open bounding boxes, with one column per axis."""

    _column_count = _END

    def __init__(self, labels: np.ndarray, count: int) -> None:
        super().__init__(labels, count)
        self.centroid = self._get_columns(_SUM) / np.maximum(self.area, 1)[:, np.newaxis]
        self.box_start = self._get_columns(_START)
        self.box_stop = self._get_columns(_STOP)


def compute_moments(labels: np.ndarray, count: int, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (count, C) means and variances of (*spatial, C) `values`, which are read by windows."""
    area = np.zeros(count + 1, np.int64)
    moments = np.zeros((count + 1, values.shape[-1], 3))
    for window in iter_windows(values.shape):
        chunk = np.asarray(values[window])
        chunk = np.ascontiguousarray(chunk, chunk.dtype if chunk.dtype in _MOMENT_DTYPES else float)
        zero = 0.0 if chunk.dtype.kind == "f" else 0
        chunk_labels = as_readonly_vector(np.asarray(labels[window]))
        _accumulate_moments(chunk_labels, as_readonly_vector(chunk), zero, area, moments)
    origin, sums, squares = moments[1:].transpose(2, 0, 1)
    divisor = np.maximum(area[1:, np.newaxis], 1)
    return origin + sums / divisor, np.maximum(squares / divisor - (sums / divisor) ** 2, 0)


@kernel
def _measure_runs(labels: np.ndarray, zero_row: np.ndarray, table: np.ndarray, buffer: np.ndarray) -> None:
    """Add each run to its region's row of `table`. Only backward faces count; forward ones are as many."""
    starts, face_sums = buffer[0], buffer[1]
    for z, y in np.ndindex(labels.shape[:2]):
        row, above = labels[z, y], labels[z, y - 1] if y else zero_row
        if len(labels) == 1:  # None compiles a faster loop
            run_count = _find_runs(row, above, None, starts, face_sums)
        else:
            run_count = _find_runs(row, above, labels[z - 1, y] if z else zero_row, starts, face_sums)
        for run in range(run_count):
            start, end = starts[run], starts[run + 1]
            length = end - start
            packed_faces = face_sums[run + 1] - face_sums[run]
            record = table[uint32(row[uint64(start)])]
            record[_AREA] += length
            record[_FACES] += length if len(labels) == 1 else packed_faces >> 32
            record[_FACES + 1] += packed_faces & 0xFFFFFFFF
            record[_FACES + 2] += 1
            if table.shape[1] == _END:
                record[_SUM] += z * length
                record[_SUM + 1] += y * length
                record[_SUM + 2] += (start + end - 1) * length >> 1
                for axis, low, high in ((0, z, z + 1), (1, y, y + 1), (2, start, end)):
                    record[_START + axis] = min(record[_START + axis], low)
                    record[_STOP + axis] = max(record[_STOP + axis], high)


@inline
def _find_runs(
    row: np.ndarray, above: np.ndarray, front: np.ndarray | None, starts: np.ndarray, face_sums: np.ndarray
) -> int:
    """Return the run count; store each run's start and the faces before it (Y in the low word, Z above)."""
    run_count = packed_faces = 0
    label = -1
    for x in range(len(row)):  # branch-free, since runs are short
        starts[uint64(run_count)], face_sums[uint64(run_count)] = x, packed_faces
        run_count += row[x] != label
        label = row[x]
        packed_faces += above[x] != label
        if front is not None:
            packed_faces += (front[x] != label) << 32
    starts[run_count], face_sums[run_count] = len(row), packed_faces
    return run_count


@kernel
def _accumulate_moments(
    labels: np.ndarray, values: np.ndarray, zero: float, area: np.ndarray, moments: np.ndarray
) -> None:
    """Sum each run in the type of `zero`, relative to its region's first pixel to avoid cancellation."""
    channel_count = uint64(moments.shape[1])
    end = uint64(0)
    while end < len(labels):
        start = end
        region = uint32(labels[start])
        while end < len(labels) and labels[end] == region:
            end += uint64(1)
        for channel in range(channel_count if region else uint64(0)):
            record = moments[region, channel]
            if area[region] == 0:
                record[0] = values[start * channel_count + channel]
            origin = type(zero)(record[0])
            total = squares = zero
            for pixel in range(start, end):
                deviation = values[pixel * channel_count + channel] - origin
                total += deviation
                squares += deviation * deviation
            record[1] += total
            record[2] += squares
        area[region] += np.int64(end - start)
