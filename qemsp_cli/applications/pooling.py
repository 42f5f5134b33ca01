"""Pooling of pixel values over regions, and painting of pooled rows back onto pixels."""

import numpy as np
from numpy import float64, uint32, uint64

from qemsp_cli.applications.numbering import LabelChunk, flatten_stack, iter_label_chunks
from qemsp_cli.core.image import find_nearest_indices, intersect_masks
from qemsp_cli.core.labeling import renumber_labels
from qemsp_cli.core.measures import RegionSizes
from qemsp_cli.core.sample import as_readonly_vector
from qemsp_cli.errors import InputError
from qemsp_cli.jit import kernel
from qemsp_cli.metrics.overlap import Overlaps, RegionPixels
from qemsp_cli.metrics.truth import find_labeled_pixels

_KERNEL_DTYPES = (np.uint8, np.float32)  # every dtype costs a compilation, so the others become float64


def pool_stack(
    stack: np.ndarray, mask: np.ndarray | None, values: np.ndarray, reduce: str, ignore: float | None
) -> np.ndarray:
    """Return a (regions, C) table for (N, *spatial) ids, from (N, *spatial, C) values that may be coarser."""
    if len(values) != len(stack):
        raise InputError(f"values has {len(values)} images, but labels has {len(stack)}; check axes")
    if np.greater(values.shape[1:-1], stack.shape[1:]).any():
        shapes = f"values has spatial shape {values.shape[1:-1]}, but labels has shape {stack.shape[1:]}"
        raise InputError(f"{shapes}; values may be smaller, but not larger")
    pool_chunk = _pool_means if reduce == "mean" else _pool_majorities
    chunks = iter_label_chunks(stack, mask)
    return np.concatenate([pool_chunk(chunk, values[chunk.images], ignore) for chunk in chunks])


def paint_stack(stack: np.ndarray, mask: np.ndarray | None, table: np.ndarray, fill: float) -> np.ndarray:
    """Return an (N, *spatial, ...) array with every region's row of `table`, and `fill` outside `mask`."""
    painted = np.empty((*stack.shape, *table.shape[1:]), table.dtype)
    fill_row = np.full((1, *table.shape[1:]), cast_fill_value(fill, table.dtype))
    count = 0
    for chunk in iter_label_chunks(stack, mask):
        rows = np.concatenate([fill_row, table[count : count + chunk.region_count]])
        rows.take(chunk.labels, axis=0, out=flatten_stack(painted[chunk.images]), mode="clip")
        count += chunk.region_count
    if count != len(table):
        raise InputError(f"table has {len(table)} rows, but labels has {count} regions; check mask and axes")
    return painted


def choose_fill_value(ignore: float | None, dtype: np.dtype) -> float:
    """Return the value of a region or pixel without data: `ignore`, else NaN, or 0 for integers."""
    default = np.nan if dtype.kind == "f" else 0
    return default if ignore is None else ignore


def cast_fill_value(value: float, dtype: np.dtype) -> np.ndarray:
    """Return `value` as `dtype`, or raise InputError if an integer dtype cannot represent it."""
    with np.errstate(invalid="ignore"):
        converted = np.asarray(value).astype(dtype)
    if dtype.kind != "f" and converted != value:
        raise InputError(f"fill or ignore value {value} is not representable as {dtype}; choose one that is")
    return converted


def _pool_means(chunk: LabelChunk, values: np.ndarray, ignore: float | None) -> np.ndarray:
    has_nodata = ignore is not None or hasattr(values, "mask")
    sums, counts = _sum_values(chunk, values, _find_valid_pixels(values, ignore) if has_nodata else None)
    if not has_nodata and np.isnan(sums).any():  # cheaper than scanning the pixels for NaN first
        sums, counts = _sum_values(chunk, values, _find_valid_pixels(values, None))
    means = sums / np.maximum(counts, 1)[:, np.newaxis]
    means[counts == 0] = choose_fill_value(ignore, means.dtype)
    return means.astype(np.float32 if values.dtype.kind == "f" and values.itemsize <= 4 else float)


def _sum_values(chunk: LabelChunk, values: np.ndarray, valid: np.ndarray | None) -> tuple[np.ndarray, ...]:
    """Return the (regions, C) sums and the (regions,) pixel counts of the `valid` values."""
    dtype = next((dtype for dtype in _KERNEL_DTYPES if np.can_cast(values.dtype, dtype)), float)
    rows = as_readonly_vector(np.ascontiguousarray(values, dtype)).reshape(-1, values.shape[-1])
    sums = np.zeros((chunk.region_count + 1, rows.shape[1]))
    counts = np.zeros(chunk.region_count + 1, np.int64)
    if len(rows) < chunk.labels.size:
        cells = np.arange(1, len(rows) + 1, dtype=np.int32).reshape(values.shape[:-1])
        overlaps = _count_overlaps(chunk, cells if valid is None else cells * valid, len(rows))
        _accumulate_cells(overlaps, rows, sums, counts)
    else:
        labels = chunk.labels if valid is None else chunk.labels * flatten_stack(valid)
        _accumulate_pixels(labels.reshape(-1), rows, sums, counts)
    return sums[1:], counts[1:]


def _pool_majorities(chunk: LabelChunk, values: np.ndarray, ignore: float | None) -> np.ndarray:
    """Return every region's most frequent value. With several channels, a class is a whole color."""
    valid = _find_valid_pixels(values, ignore)
    rows = np.asarray(values).reshape(-1, values.shape[-1])
    classes, class_count = _enumerate_classes(rows, None if valid is None else valid.reshape(1, -1))
    row_by_class = np.zeros(class_count + 1, np.intp)
    row_by_class[classes[0]] = np.arange(len(rows))
    overlaps = _count_overlaps(chunk, classes.reshape(values.shape[:-1]), class_count)
    majorities = overlaps.find_majority_labels(chunk.region_count)[1:]
    table = rows[row_by_class[majorities]]
    if not majorities.all():
        table[majorities == 0] = cast_fill_value(choose_fill_value(ignore, rows.dtype), rows.dtype)
    return table


def _enumerate_classes(rows: np.ndarray, valid: np.ndarray | None) -> tuple[np.ndarray, int]:
    """Return (1, n) ids from 1 for the distinct `valid` rows, in lexicographic order, and the id count."""
    classes = np.zeros((1, len(rows)), np.int32)
    count = 0
    selection = True if valid is None else valid
    for channel in rows.T[:, np.newaxis]:
        if rows.dtype.kind == "f" and np.any(channel != np.floor(channel), where=selection):
            raise InputError("values contains fractions, but a majority needs integers; set reduce to mean")
        ids, span = renumber_labels(channel, valid)
        classes, count = renumber_labels(classes * np.int64(span) + ids, valid) if count else (ids, span)
    return classes, count


def _find_valid_pixels(values: np.ndarray, ignore: float | None) -> np.ndarray | None:
    """Return the mask of pixels that are NaN in no channel and differ from `ignore` in at least one."""
    has_data = find_labeled_pixels(values, None)
    valid = None if has_data is None else np.asarray(has_data.all(axis=-1))
    return valid if ignore is None else intersect_masks(valid, (np.asarray(values) != ignore).any(axis=-1))


def _count_overlaps(chunk: LabelChunk, cells: np.ndarray, cell_count: int) -> Overlaps:
    """Return the overlaps of the regions with (N, *spatial) `cells`, upsampled by nearest neighbor."""
    shape = (len(chunk.labels) // len(cells), *chunk.labels.shape[1:])
    for axis, size in reversed(list(enumerate(shape, start=1))):
        if cells.shape[axis] != size:
            cells = cells.take(find_nearest_indices(cells.shape[axis], size), axis=axis)
    areas = RegionSizes(chunk.labels, chunk.region_count).area
    return RegionPixels(chunk.labels, areas).count_overlaps(cells, cell_count)


@kernel
def _accumulate_pixels(labels: np.ndarray, rows: np.ndarray, sums: np.ndarray, counts: np.ndarray) -> None:
    end = uint64(0)
    while end < len(labels):
        pixel = end
        region = uint32(labels[pixel])
        while end < len(labels) and labels[end] == region:
            end += uint64(1)
        counts[region] += np.int64(end - pixel)
        total = sums[region]
        while pixel + uint64(4) <= end:  # unrolled, since every addition depends on the previous one
            a = rows[pixel]
            b = rows[pixel + uint64(1)]
            c = rows[pixel + uint64(2)]
            d = rows[pixel + uint64(3)]
            for channel in range(len(total)):
                total[channel] += (float64(a[channel]) + b[channel]) + (float64(c[channel]) + d[channel])
            pixel += uint64(4)
        for index in range(pixel, end):
            row = rows[index]
            for channel in range(len(total)):
                total[channel] += row[channel]


@kernel
def _accumulate_cells(overlaps: Overlaps, rows: np.ndarray, sums: np.ndarray, counts: np.ndarray) -> None:
    for index, area in enumerate(overlaps.intersection):
        counts[overlaps.region[index]] += area
        total = sums[overlaps.region[index]]
        row = rows[overlaps.truth[index] - 1]
        for channel in range(len(total)):
            total[channel] += float64(area) * row[channel]
