"""A batched priority queue of 64-bit keys, whose upcoming entries are known and can be prefetched.

The smallest keys are sorted into a batch. Only a new key below the end of the batch needs the heap.
"""

import numpy as np
from numpy import float32, uint32, uint64

from qemsp_cli.jit import inline, kernel

MAX_KEY = uint64(2**64 - 1)  # marks an entry that is never selected
_SAMPLE_COUNT = 128
_BATCH_DIVISOR = 8  # a batch contains about 1/8 of the keys


@inline
def make_key(cost: float32, index: int) -> uint64:
    """Return a key that sorts by the nonnegative `cost` and then by `index`, which is `uint32(key)`."""
    return uint64(float32(cost).view(uint32)) << uint64(32) | uint64(index)


def select_batch(keys: np.ndarray) -> np.ndarray:
    """Return the smallest keys in ascending order. `keys` must be ordered by index."""
    sample = np.sort(keys[:: len(keys) // _SAMPLE_COUNT + 1])
    limit = min(sample[len(sample) // _BATCH_DIVISOR], MAX_KEY - uint64(1))
    batch = np.empty(len(keys), uint64)  # untouched pages use no physical memory
    batch = batch[: _filter_keys(keys, limit, batch)]
    _sort_by_cost(batch, np.empty_like(batch), np.empty(256, np.int64))
    return batch


@kernel
def _filter_keys(keys: np.ndarray, limit: uint64, selected: np.ndarray) -> uint64:
    """Copy the keys up to `limit` to `selected`, and return their count."""
    count = uint64(0)
    for key in keys:
        selected[count] = key
        count += uint64(key <= limit)
    return count


@kernel
def _sort_by_cost(keys: np.ndarray, buffer: np.ndarray, offsets: np.ndarray) -> None:
    """Sort `keys` in place by their upper four bytes, with a stable radix sort."""
    for shift in range(32, 64, 8):
        offsets[:] = 0
        for key in keys:
            offsets[np.uint8(key >> uint64(shift))] += 1
        prefix_sum = 0
        for bucket in range(len(offsets)):
            offsets[bucket], prefix_sum = prefix_sum, prefix_sum + offsets[bucket]
        for key in keys:
            digit = np.uint8(key >> uint64(shift))
            buffer[uint64(offsets[digit])] = key
            offsets[digit] += 1
        keys, buffer = buffer, keys


@inline
def push_heap(heap: np.ndarray, size: int, key: uint64) -> int:
    """Add `key` to a binary min-heap, and return the new size."""
    index = uint64(size)
    while index > 0 and key < heap[(index - uint64(1)) >> uint64(1)]:
        heap[index] = heap[(index - uint64(1)) >> uint64(1)]
        index = (index - uint64(1)) >> uint64(1)
    heap[index] = key
    return size + 1


@inline
def pop_heap(heap: np.ndarray, size: int) -> int:
    """Remove `heap[0]`, and return the new size."""
    size -= 1
    index = 0
    while 2 * index + 1 < size:
        child = 2 * index + 1
        child += heap[uint64(child + 1)] < heap[uint64(child)]
        heap[uint64(index)] = heap[uint64(child)]
        index = child
    push_heap(heap, index, heap[uint64(size)])
    return size
