"""Consecutive numbering of the regions in a stack of label maps."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from qemsp_cli.core.image import intersect_masks
from qemsp_cli.core.labeling import renumber_labels
from qemsp_cli.core.measures import iter_windows

_MAX_DENSE_ID = 1 << 16  # larger ids are renumbered first, so that the per-image offsets stay small


class LabelChunk(NamedTuple):
    """Consecutive images of a stack, whose regions are numbered from 1 across the chunk."""

    images: slice
    labels: np.ndarray  # the images concatenated along their first axis; 0 where masked out
    region_count: int
    offsets: np.ndarray  # the number of regions before each image


def find_original_ids(labels: np.ndarray, region_count: int, ids: np.ndarray) -> np.ndarray:
    """Return the id of each label 0..region_count, where `labels` renumbers `ids`. Entry 0 is arbitrary."""
    original_ids = np.zeros(region_count + 1, ids.dtype)
    original_ids[labels] = ids
    return original_ids


def iter_label_chunks(stack: np.ndarray, mask: np.ndarray | None) -> Iterator[LabelChunk]:
    """Yield (N, *spatial) ids in chunks, since per-call overhead would dominate for small images."""
    for images in iter_windows(stack.shape):
        ids = flatten_stack(np.asarray(stack[images]))
        chunk_mask = None if mask is None else intersect_masks(flatten_stack(mask[images]), None)
        image_count = len(stack[images])
        if image_count > 1:
            if ids.dtype.kind not in "iu" or max(-int(ids.min()), int(ids.max())) > _MAX_DENSE_ID:
                ids, _ = renumber_labels(ids, chunk_mask)
            id_span = int(ids.max()) - int(ids.min()) + 1
            dtype = np.int32 if id_span * image_count < 2**30 else np.int64
            shifts = id_span * np.arange(image_count, dtype=dtype)[:, np.newaxis]
            ids = np.add(ids.reshape(image_count, -1), shifts, dtype=dtype, casting="unsafe").reshape(
                ids.shape
            )
        labels, count = renumber_labels(ids, chunk_mask)
        last_labels = labels.reshape(image_count, -1)[:-1].max(axis=1)
        yield LabelChunk(images, labels, count, np.maximum.accumulate(np.append(0, last_labels)))


def flatten_stack(stack: np.ndarray) -> np.ndarray:
    """Return a stack of shape (N, H, ...) as (N * H, ...)."""
    return stack.reshape(-1, *stack.shape[2:])


def exclude_negative_ids(ids: np.ndarray, mask: np.ndarray | None) -> np.ndarray | None:
    """Return `mask` without negative ids, so that 0-based ids, with -1 for masked pixels, index a table."""
    return intersect_masks(mask, ids >= 0) if ids.dtype.kind in "if" and ids.min() < 0 else mask
