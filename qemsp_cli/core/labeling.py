"""Label maps: C-contiguous int32 of shape (H, W) or (Z, H, W), with regions 1..k and 0 for masked pixels."""

import math

import numpy as np
from numpy import uint32, uint64

from qemsp_cli.core.scratch import allocate_array
from qemsp_cli.core.simd import ROW_VECTOR_SIZE, append_set_bits, load_row_vector, load_scalar, to_bitmask
from qemsp_cli.core.union_find import find_shallow_root, union_sets
from qemsp_cli.errors import InputError
from qemsp_cli.jit import inline, kernel


def as_volume(labels: np.ndarray) -> np.ndarray:
    """Return `labels` as (Z, H, W), adding an axis to a 2-D map."""
    return labels if labels.ndim == 3 else labels[np.newaxis]


def renumber_labels(ids: np.ndarray, mask: np.ndarray | None = None) -> tuple[np.ndarray, int]:
    """Return arbitrary `ids` as labels 1..k in the same order, with 0 where `mask` is false, and k."""
    ids = np.asarray(ids)
    if ids.ndim not in (2, 3) or ids.size == 0 or ids.dtype.kind not in "biuf":
        raise InputError(f"a label map must be 2-D or 3-D integers, not {ids.dtype} of shape {ids.shape}")
    if mask is not None:
        labels = np.zeros(ids.shape, np.int32)
        if not mask.any():
            return labels, 0
        row, count = renumber_labels(ids[mask][np.newaxis])
        labels[mask] = row[0]
        return labels, count
    if ids.dtype.kind == "f" and not (np.isfinite(ids) & (ids == np.floor(ids))).all():
        raise InputError("a label map must contain integers, but it has fractions or NaN")
    min_id, max_id = int(ids.min()), int(ids.max())
    if max_id - min_id > ids.size + 2**16 or max(-min_id, max_id) >= 2**30:
        distinct_ids, index = np.unique(ids, return_inverse=True)
        return np.ascontiguousarray(index.reshape(ids.shape) + 1, np.int32), len(distinct_ids)
    labels = ids.astype(np.int32, order="C")
    return labels, _compact_ids(labels.reshape(-1), min_id, np.zeros(max_id - min_id + 1, np.int32))


@kernel
def _compact_ids(labels: np.ndarray, min_id: int, mapping: np.ndarray) -> int:
    for pixel in range(len(labels)):
        mapping[uint64(labels[pixel] - min_id)] = 1
    count = 0
    for offset in range(len(mapping)):
        count += mapping[offset]
        mapping[offset] = count
    if min_id != 1 or count != len(mapping):
        for pixel in range(len(labels)):
            labels[pixel] = mapping[uint64(labels[pixel] - min_id)]
    return count


def label_pixels(shape: tuple[int, ...], mask: np.ndarray | None) -> tuple[np.ndarray, int]:
    """Return a label map with one region per valid pixel, in raster order, and the region count."""
    if mask is None:
        return np.arange(1, math.prod(shape) + 1, dtype=np.int32).reshape(shape), math.prod(shape)
    labels = np.cumsum(mask, dtype=np.int32).reshape(shape)
    labels *= mask
    return labels, int(np.count_nonzero(mask))


def remap_labels(labels: np.ndarray, mapping: np.ndarray) -> np.ndarray:
    """Replace each label by its entry in `mapping`, in place, and return `labels`."""
    _apply_mapping(labels.reshape(-1), mapping)
    return labels


@kernel
def _apply_mapping(labels: np.ndarray, mapping: np.ndarray) -> None:
    for pixel in range(len(labels)):
        labels[pixel] = mapping[uint32(labels[pixel])]


def label_components(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a map of the 4- or 6-connected components, in raster order, and each component's label."""
    run_components, component_labels = _find_run_components(labels)
    components = allocate_array(labels.shape, np.int32)
    width = labels.shape[-1]
    _paint_runs(labels.reshape(-1, width), run_components, components.reshape(-1, width))
    return components, component_labels


def find_component_labels(labels: np.ndarray) -> np.ndarray:
    """Return each connected component's label, as `label_components` does, without the component map."""
    return _find_run_components(labels)[1]


def _find_run_components(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the component of each run of equal labels in a row, and each component's label."""
    parent, run_labels = allocate_array((2, labels.size + 1), np.int32)  # unused pages cost no memory
    run_ends = allocate_array((labels.size + 1 + ROW_VECTOR_SIZE,), uint32)
    row_starts = np.empty(labels.size // labels.shape[-1] + 1, np.int64)
    parent = parent[: _connect_runs(as_volume(labels), row_starts, run_ends, run_labels, parent)]
    return parent, run_labels[: 1 + _enumerate_components(parent, run_labels)].copy()


@kernel
def _enumerate_components(parent: np.ndarray, labels: np.ndarray) -> int:
    """Replace each run's parent by its component, compact `labels` by component, and return their count."""
    count = 0
    for run in range(1, len(parent)):
        parent_run = uint32(parent[run])  # never after its child
        is_root = parent[run] == run
        labels[count + 1] = labels[run]
        count += is_root
        parent[run] = count if is_root else parent[parent_run]
    return count


@kernel
def _connect_runs(
    labels: np.ndarray,
    row_starts: np.ndarray,
    run_ends: np.ndarray,
    run_labels: np.ndarray,
    parent: np.ndarray,
) -> int:
    """Store each run's last column and label, from index 1; join adjacent runs; return the end index."""
    depth, height, width = labels.shape
    parent[0] = run_labels[0] = 0
    row_starts[0] = count = 1
    for row in range(depth * height):
        start = row * width
        row_starts[row + 1] = count = append_run_ends(labels, start, width, run_ends, count)
        for run in range(row_starts[row], count):
            run_labels[uint64(run)] = label = load_scalar(labels, start + run_ends[uint64(run)])
            parent[uint64(run)] = run if label else 0
        if row % height:
            _connect_rows(row_starts[row], count, row_starts[row - 1], run_ends, run_labels, parent)
        if row >= height:
            _connect_rows(row_starts[row], count, row_starts[row - height], run_ends, run_labels, parent)
    return count


@inline
def append_run_ends(labels: np.ndarray, start: int, width: int, run_ends: np.ndarray, count: int) -> int:
    """Append the last column of each run in the row at the flat index `start`, and return the new count.

    `run_ends` is uint32, with `count` entries and ROW_VECTOR_SIZE spare ones.
    """
    vector_width = (width - 1) // ROW_VECTOR_SIZE * ROW_VECTOR_SIZE
    for x in range(0, vector_width, ROW_VECTOR_SIZE):
        is_last = load_row_vector(labels, start + x) != load_row_vector(labels, start + x + 1)
        count = append_set_bits(run_ends, count, to_bitmask(is_last), x)
    for x in range(vector_width, width - 1):
        run_ends[uint64(count)] = x
        count += load_scalar(labels, start + x) != load_scalar(labels, start + x + 1)
    run_ends[count] = width - 1
    return count + 1


@inline
def _connect_rows(
    start: int, end: int, other_start: int, run_ends: np.ndarray, run_labels: np.ndarray, parent: np.ndarray
) -> None:
    """Join overlapping runs of two rows. To avoid a branch, unequal labels join run 0 to itself."""
    run, neighbor = uint64(start), uint64(other_start)
    while run < uint64(end):
        is_equal = uint64(run_labels[run] == run_labels[neighbor])
        root = find_shallow_root(parent, run * is_equal)
        union_sets(parent, root, find_shallow_root(parent, neighbor * is_equal))
        last_x, neighbor_last_x = run_ends[run], run_ends[neighbor]
        run += uint64(last_x <= neighbor_last_x)
        neighbor += uint64(neighbor_last_x <= last_x)


@kernel
def _paint_runs(labels: np.ndarray, run_components: np.ndarray, components: np.ndarray) -> None:
    run = 0
    for y in range(len(labels)):
        previous_label = ~labels[y, 0]
        for x in range(labels.shape[1]):
            run += labels[y, x] != previous_label
            previous_label = labels[y, x]
            components[y, x] = run_components[uint64(run)]
