"""The pixel sample to which a scaling is fitted. It does not depend on how the image is split into strips."""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from qemsp_cli.core.image import Image
from qemsp_cli.jit import kernel

Strip = tuple[np.ndarray, np.ndarray | None]  # (rows, W, C) values, and the (rows, W) mask or None

_MIN_PIXELS, _MAX_PIXELS = 512, 2048
_MAX_VALUES = 1 << 16
_FLAT_FRACTION = 0.98  # of equal neighbors, in a channel whose structure a uniform sample may miss
_BLOCK_PIXELS = 64
_STRIP_PIXELS = 1 << 22


class Sample(NamedTuple):
    """Valid pixels of an image, as float64."""

    values: np.ndarray  # (C, n)
    differences: np.ndarray  # (C, m): from each of the first m pixels to the next valid pixel


def sample_image(image: Image, area: int) -> Sample:
    """Return the sample of an in-memory image that has `area` valid pixels."""
    width = image.shape[-1]
    values = image.values.reshape(-1, width, image.channel_count)
    mask = None if image.mask is None else image.mask.reshape(-1, width)
    step = max(_STRIP_PIXELS // width, 1)
    windows = [slice(top, top + step) for top in range(0, len(values), step)]
    strips = [(values[window], None if mask is None else mask[window]) for window in windows]
    return sample_strips(lambda: strips, area, image.channel_count)


def sample_strips(read_strips: Callable[[], Iterable[Strip]], area: int, channel_count: int) -> Sample:
    """Return evenly spread valid pixels, and if a channel is nearly constant, more from where it changes."""
    if area == 0:
        return Sample(*np.zeros((2, channel_count, 1)))
    sample = _sample_uniformly(read_strips(), area, channel_count)
    is_flat = np.empty(channel_count, bool)
    if area == sample.differences.shape[1] or not _mark_flat_channels(sample.differences, is_flat):
        return sample
    edge_count = sum(int(np.count_nonzero(edges)) for _, edges in _iter_edges(read_strips(), is_flat))
    if edge_count == 0:
        return sample
    edge_sample = _sample_uniformly(_iter_edges(read_strips(), is_flat), edge_count, channel_count)
    return sample._replace(values=np.hstack([sample.values, edge_sample.values]))


@lru_cache(16)
def choose_ranks(area: int, channel_count: int) -> np.ndarray:
    """Return the sorted ranks, among the valid pixels, of each sampled pixel followed by its successor."""
    count = min(area, _MAX_PIXELS, max(_MAX_VALUES // channel_count, _MIN_PIXELS))
    starts = np.arange(count + 1) * area // count
    jitter = np.arange(count) * (5**0.5 - 1) / 2 % 1  # avoids aliasing with periodic patterns
    ranks = starts[:-1] + (jitter * np.diff(starts)).astype(np.int64)
    return np.stack([ranks, np.minimum(ranks + 1, area - 1)], axis=1).ravel()


def find_masked_indices(mask: np.ndarray | None, ranks: np.ndarray) -> np.ndarray:
    """Return `np.flatnonzero(mask)[ranks]` for sorted `ranks`, without listing all indices."""
    if mask is None:
        return ranks
    indices = np.empty_like(ranks)
    _locate_ranks(as_readonly_vector(mask.view(np.uint8)), ranks, indices)
    return indices


def as_readonly_vector(array: np.ndarray) -> np.ndarray:
    """Return a flat read-only view, so that one kernel signature serves read-only and writable arrays."""
    view = array.reshape(-1)
    view.setflags(write=False)
    return view


def _sample_uniformly(strips: Iterable[Strip], area: int, channel_count: int) -> Sample:
    ranks = choose_ranks(area, channel_count)
    pairs = np.empty((2, channel_count, len(ranks) // 2))
    valid_count = start = 0
    for values, mask in strips:
        first_rank = valid_count
        valid_count += values.size // channel_count if mask is None else int(np.count_nonzero(mask))
        end = len(ranks) if valid_count >= area else int(ranks.searchsorted(valid_count))
        indices = find_masked_indices(mask, ranks[start:end] - first_rank if first_rank else ranks[start:end])
        _gather_pairs(as_readonly_vector(values), indices, start, pairs)
        start = end
    return Sample(pairs[0], pairs[1])


def _iter_edges(strips: Iterable[Strip], is_selected: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each strip, masked to the pixels that differ from a valid left neighbor in a selected channel."""
    for values, mask in strips:
        edges = np.zeros(values.shape[:-1], bool)
        for channel in np.flatnonzero(is_selected):
            edges[:, 1:] |= values[:, 1:, channel] != values[:, :-1, channel]
        if mask is not None:
            edges[:, 1:] &= mask[:, 1:] & mask[:, :-1]
        yield values, edges


@kernel
def _gather_pairs(values: np.ndarray, indices: np.ndarray, start: int, pairs: np.ndarray) -> None:
    """Store each pair's first pixel in `pairs[0]`, and the difference to its second in `pairs[1]`."""
    channel_count = pairs.shape[1]
    for entry in range(len(indices)):
        pair, is_second = (start + entry) >> 1, (start + entry) & 1
        for channel in range(channel_count):
            value = np.float64(values[np.uint64(indices[entry] * channel_count + channel)])
            pairs[is_second, channel, pair] = value - pairs[0, channel, pair] if is_second else value


@kernel
def _mark_flat_channels(differences: np.ndarray, is_flat: np.ndarray) -> int:
    """Set `is_flat` for each channel whose differences are nearly all 0, and return their count."""
    flat_count = 0
    for channel in range(len(differences)):
        zero_count = 0
        for pair in range(differences.shape[1]):
            zero_count += differences[channel, pair] == 0
        is_flat[channel] = zero_count >= _FLAT_FRACTION * differences.shape[1]
        flat_count += is_flat[channel]
    return flat_count


@kernel
def _locate_ranks(mask: np.ndarray, ranks: np.ndarray, indices: np.ndarray) -> None:
    entry = first_rank = 0
    for start in range(0, len(mask), _BLOCK_PIXELS):
        if entry == len(ranks):
            return
        block = mask[start : start + _BLOCK_PIXELS]
        valid_count = np.uint8(0)
        for i in range(len(block)):
            valid_count = np.uint8(valid_count + (block[i] != 0))
        offset, rank = 0, first_rank
        while entry < len(ranks) and ranks[entry] < first_rank + valid_count:
            if valid_count == _BLOCK_PIXELS:
                offset = ranks[entry] - first_rank
            else:
                while rank < ranks[entry] or not block[offset]:
                    rank += block[offset] != 0
                    offset += 1
            indices[entry] = start + offset
            entry += 1
        first_rank += int(valid_count)
