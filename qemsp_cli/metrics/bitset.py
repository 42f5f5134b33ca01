"""Bitsets: boolean arrays packed 64 pixels to a word, for fast dilation, counting and radius queries."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy import int64, uint64

from qemsp_cli.jit import inline, kernel

_ONE = uint64(1)
_LAST_BIT = uint64(63)
_ALL_BITS = uint64(2**64 - 1)


class PointSet(NamedTuple):
    """The set pixels of a 2-D bitset, indexed in raster order. A subset is another bitset of that shape."""

    bits: np.ndarray  # (H, words) uint64
    offsets: np.ndarray  # (H, words): the number of points before each word
    y: np.ndarray
    x: np.ndarray


def pack_bits(mask: np.ndarray) -> np.ndarray:
    """Return a (..., W) boolean array as a (..., ceil(W / 64)) uint64 bitset."""
    *leading_shape, width = mask.shape
    packed = np.zeros((*leading_shape, 8 * -(-width // 64)), np.uint8)
    packed[..., : -(-width // 8)] = np.packbits(mask, axis=-1, bitorder="little")
    return packed.view(uint64)


def unpack_bits(bits: np.ndarray, width: int) -> np.ndarray:
    """Return a bitset as a (..., width) boolean array."""
    return np.unpackbits(bits.view(np.uint8), axis=-1, count=width, bitorder="little").view(bool)


@kernel
def count_bits(bits: np.ndarray, other_bits: np.ndarray) -> tuple[int64, int64]:
    """Return the number of set bits in `bits` and in `bits & other_bits`. Both are flattened bitsets."""
    count = intersection_count = int64(0)
    for index in range(len(bits)):
        count += _count_ones(bits[index])
        intersection_count += _count_ones(bits[index] & other_bits[index])
    return count, intersection_count


def dilate_bits(bits: np.ndarray, radii: Sequence[int]) -> np.ndarray:
    """Return a bitset dilated by a box with one radius per axis. Padding bits after a row may become set."""
    *_, height, row_words = bits.shape
    dilated = bits.copy()
    planes = dilated.reshape(-1, height * row_words)
    _dilate_planes(planes, row_words, min(radii[-2], height), min(radii[-1], 64 * row_words))
    if bits.ndim == 3:
        _dilate_planes(dilated.reshape(1, -1), height * row_words, min(radii[0], len(bits)), 0)
    return dilated


@kernel
def _dilate_planes(planes: np.ndarray, row_words: int, y_radius: int, x_radius: int) -> None:
    """Dilate each flattened plane in place. Its rows are `row_words` words long."""
    for plane_index in range(len(planes)):
        plane = planes[plane_index]
        upper, lower = plane[: len(plane) - row_words], plane[row_words:]
        last = len(plane) - row_words - 1
        for _ in range(y_radius):  # each loop reads only words that it has not written yet
            for index in range(len(upper)):
                upper[index] |= lower[index]
            for index in range(len(upper)):
                lower[uint64(last - index)] |= upper[uint64(last - index)]
        for _, y in np.ndindex(x_radius, len(plane) // row_words):
            row = plane[y * row_words : (y + 1) * row_words]
            left = uint64(0)
            for index in range(len(row)):
                word = row[index]
                right = row[index + 1] if index + 1 < len(row) else uint64(0)
                row[index] = word | word << _ONE | word >> _ONE | left >> _LAST_BIT | right << _LAST_BIT
                left = word


@inline
def _count_ones(word: uint64) -> int64:
    """Return the population count of `word`. LLVM compiles this idiom to one instruction."""
    word -= (word >> uint64(1)) & uint64(0x5555555555555555)
    word = (word & uint64(0x3333333333333333)) + ((word >> uint64(2)) & uint64(0x3333333333333333))
    word = (word + (word >> uint64(4))) & uint64(0x0F0F0F0F0F0F0F0F)
    return int64((word * uint64(0x0101010101010101)) >> uint64(56))


def build_point_set(bits: np.ndarray) -> PointSet:
    """Return the set pixels of an (H, words) bitset with their coordinates."""
    counts = np.bitwise_count(bits)
    offsets = counts.cumsum(dtype=np.int64).reshape(bits.shape) - counts
    points = PointSet(bits, offsets, *np.empty((2, offsets[-1, -1] + counts[-1, -1]), np.int64))
    _fill_coordinates(points)
    return points


@kernel
def _fill_coordinates(points: PointSet) -> None:
    point = 0
    for y, word_index in np.ndindex(points.bits.shape):
        word = points.bits[y, word_index]
        while word:
            points.y[point], points.x[point] = y, 64 * word_index + _count_ones((word - _ONE) & ~word)
            point += 1
            word &= word - _ONE


@inline
def contains_point(points: PointSet, subset: np.ndarray, point: int) -> bool:
    """Return whether the bitset `subset` contains the point with index `point`."""
    return (subset[points.y[point], points.x[point] >> 6] >> uint64(points.x[point] & 63)) & _ONE != 0


@inline
def toggle_point(points: PointSet, subset: np.ndarray, point: int) -> None:
    """Add the point with index `point` to the bitset `subset`, or remove it if present."""
    subset[points.y[point], points.x[point] >> 6] ^= _ONE << uint64(points.x[point] & 63)


@inline
def query_disk(
    points: PointSet, subset: np.ndarray, y: int, x: int, disk: np.ndarray, output: np.ndarray
) -> int:
    """Write the points of `subset` in a disk at (y, x) to `output`, in raster order, and return their count.

    `disk[d]` is the half-width d rows from the center. The query stops when `output` is full.
    """
    height, row_words = subset.shape
    count = 0
    for row in range(max(y - len(disk) + 1, 0), min(y + len(disk) - 1, height - 1) + 1):
        half_width = disk[uint64(abs(row - y))]
        left, right = max(x - half_width, 0), min(x + half_width, 64 * row_words - 1)
        range_mask = _ALL_BITS << uint64(left & 63)
        for word_index in range(left >> 6, (right >> 6) + 1):
            index = uint64(row), uint64(word_index)
            if word_index == right >> 6:
                range_mask &= _ALL_BITS >> uint64(63 - (right & 63))
            hits = subset[index] & range_mask
            range_mask = _ALL_BITS
            while hits:
                lower_bits = (hits - _ONE) & ~hits
                output[count] = points.offsets[index] + _count_ones(points.bits[index] & lower_bits)
                count += 1
                if count == len(output):
                    return count
                hits &= hits - _ONE
    return count
