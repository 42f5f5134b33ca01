"""Morphological leveling (Meyer 2004), which removes small details without moving the remaining contours."""

import math

import numpy as np
from numpy import uint32

from qemsp_cli.jit import inline, kernel


def apply_leveling(plane: np.ndarray, max_radius: int) -> np.ndarray:
    """Return the leveling of an (H, W) uint16 `plane`, using its alternating sequential filter as marker."""
    dilated = _compute_reconstruction(apply_alternating_filter(plane, max_radius), plane)
    return ~_compute_reconstruction(~dilated, ~plane)


def apply_alternating_filter(plane: np.ndarray, max_radius: int) -> np.ndarray:
    """Return `plane` after an opening and a closing with each disk of radius 1 to `max_radius`."""
    for radius in range(1, max_radius + 1):
        for operation in (np.minimum, np.maximum, np.maximum, np.minimum):
            plane = _filter_with_disk(operation, plane, radius)
    return plane


def _filter_with_disk(operation: np.ufunc, plane: np.ndarray, radius: int) -> np.ndarray:
    """Return the erosion or dilation by a disk, chord by chord. Shifts are 20× faster than SciPy here."""
    result, chord = plane.copy(), plane.copy()
    half_width = 0
    for dy in range(radius, -1, -1):
        while half_width < math.isqrt(radius**2 - dy**2):
            half_width += 1
            _accumulate_shifts(operation, chord.T, plane.T, half_width)
        _accumulate_shifts(operation, result, chord, dy)
    return result


def _accumulate_shifts(operation: np.ufunc, result: np.ndarray, source: np.ndarray, shift: int) -> None:
    """Combine `result` in place with `source` shifted up and down by `shift` rows."""
    overlap = max(len(source) - shift, 0)
    operation(result[shift:], source[:overlap], out=result[shift:])
    operation(result[:overlap], source[shift:], out=result[:overlap])


def _compute_reconstruction(marker: np.ndarray, limit: np.ndarray) -> np.ndarray:
    """Return `marker` propagated to its 8-neighbors until stable, without rising above `limit`."""
    padded = np.pad(marker, 1)
    offsets = np.delete(np.add.outer(np.arange(-1, 2) * padded.shape[1], np.arange(-1, 2)), 4)
    queue = np.empty(padded.size, uint32)
    is_queued = np.zeros(padded.size, bool)
    _propagate_marker(padded.reshape(-1), np.pad(limit, 1).reshape(-1), offsets, queue, is_queued)
    return padded[1:-1, 1:-1]


@kernel
def _propagate_marker(
    marker: np.ndarray, limit: np.ndarray, offsets: np.ndarray, queue: np.ndarray, is_queued: np.ndarray
) -> None:
    """Reconstruct a flattened `marker` in place by Vincent's hybrid algorithm: two scans, then a queue."""
    first, last = offsets[-1], len(marker) - offsets[-1] - 1
    for pixel in range(first, last + 1):
        _dilate_pixel(marker, limit, pixel, offsets[:4])
    for pixel in range(last, first - 1, -1):
        _dilate_pixel(marker, limit, pixel, offsets[4:])
    head = tail = 0
    for pixel in range(first, last + 1):
        tail = _update_neighbors(marker, limit, pixel, offsets, queue, is_queued, tail)
    while head < tail:
        pixel = queue[head % len(queue)]
        is_queued[pixel] = False
        head += 1
        tail = _update_neighbors(marker, limit, pixel, offsets, queue, is_queued, tail)


@inline
def _update_neighbors(
    marker: np.ndarray,
    limit: np.ndarray,
    pixel: int,
    offsets: np.ndarray,
    queue: np.ndarray,
    is_queued: np.ndarray,
    tail: int,
) -> int:
    """Propagate `pixel` to its neighbors, enqueue those that change, and return the new `tail`."""
    for direction in range(8):
        neighbor = uint32(pixel + offsets[direction])
        value = min(marker[uint32(pixel)], limit[neighbor])
        if value > marker[neighbor]:
            marker[neighbor] = value
            if not is_queued[neighbor]:
                is_queued[neighbor] = True
                queue[tail % len(queue)] = neighbor
                tail += 1
    return tail


@inline
def _dilate_pixel(marker: np.ndarray, limit: np.ndarray, pixel: int, offsets: np.ndarray) -> None:
    value = marker[uint32(pixel)]
    for direction in range(4):
        value = max(value, min(marker[uint32(pixel + offsets[direction])], limit[uint32(pixel)]))
    marker[uint32(pixel)] = value
