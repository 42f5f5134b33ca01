"""The normalization of user feature maps and edge maps, and their interpolation into feature channels."""

import math
import sys

import numpy as np
from numpy import float32, uint64

from qemsp_cli.core.color import MAX_STEPS, STEPS_PER_UNIT
from qemsp_cli.core.simd import (
    LANES,
    load_lanes,
    load_scalar,
    make_zero_lanes,
    select_maximum,
    select_minimum,
    store_vector,
)
from qemsp_cli.core.threads import run_in_parallel
from qemsp_cli.errors import InputError
from qemsp_cli.jit import kernel

FEATURE_UNITS = 20  # per standard deviation, about a clear color difference in CIELAB
_MAX_FEATURES = 8
_SAMPLE_SIZE = 20_000
_POWER_ITERATIONS = 3
_MIN_DISTINCT_VALUES = 20
_OUTLIER_SPANS = 20


def normalize_features(features: np.ndarray, ndim: int) -> np.ndarray:
    """Return (*spatial, F) float32 maps with zero mean and unit variance, reduced by PCA if F is large."""
    features = np.asarray(features)
    if features.dtype.kind not in "biuf" or features.ndim - ndim not in (0, 1) or not features.size:
        raise InputError(
            f"features must be numbers with the image's {ndim} axes and then their channels, not "
            f"{features.dtype} of shape {features.shape}"
        )
    sample = rows = features.reshape(math.prod(features.shape[:ndim]), -1)
    if len(rows) > _SAMPLE_SIZE:
        sample = rows[np.random.default_rng(0).integers(len(rows), size=_SAMPLE_SIZE)]
    sample = sample[np.isfinite(sample).all(axis=1)].astype(float)
    if not len(sample):
        raise InputError("features must have finite values, but all sampled pixels are NaN or infinite")
    low, high = _find_inlier_range(sample)
    is_inlier = (sample >= low) & (sample <= high)
    mean = sample.sum(axis=0, where=is_inlier) / np.maximum(is_inlier.sum(axis=0), 1)
    sample = np.where(is_inlier, sample - mean, 0)
    axes = _find_principal_axes(sample)
    axes /= np.sqrt(np.square(sample @ axes).sum(axis=1).mean() / is_inlier.mean()) or 1
    result = np.empty((len(rows), axes.shape[1]), float32)
    for start in range(0, len(rows), _SAMPLE_SIZE):  # chunks bound the float64 temporaries
        chunk = rows[start : start + _SAMPLE_SIZE]
        centered = np.where((chunk >= low) & (chunk <= high), chunk - mean, 0)
        result[start : start + _SAMPLE_SIZE] = centered @ axes
    return result.reshape(*features.shape[:ndim], -1)


def _find_inlier_range(sample: np.ndarray) -> tuple[float, float]:
    """Return the range of (n, F) values outside of which a value is a fill value or an outlier."""
    distinct = np.unique([sample.min(axis=1), sample.max(axis=1)])  # a frequent fill value counts once
    if len(distinct) < _MIN_DISTINCT_VALUES:  # a class map has no outliers
        return -sys.float_info.max, sys.float_info.max
    low, high = distinct[[len(distinct) // 20, -1 - len(distinct) // 20]]
    margin = _OUTLIER_SPANS * (high - low)
    return low - margin, high + margin


def _find_principal_axes(sample: np.ndarray) -> np.ndarray:
    """Return the (F, components) leading principal axes of a centered (n, F) sample, by randomized SVD."""
    channel_count = sample.shape[1]
    if channel_count <= _MAX_FEATURES:
        return np.eye(channel_count)
    basis = np.random.default_rng(0).normal(size=(channel_count, min(channel_count, 3 * _MAX_FEATURES)))
    for _ in range(_POWER_ITERATIONS):
        basis = np.linalg.qr(sample.T @ (sample @ basis))[0]
    projected = sample @ basis
    return basis @ np.linalg.eigh(projected.T @ projected)[1][:, -_MAX_FEATURES:]


def normalize_edges(edges: np.ndarray, ndim: int) -> np.ndarray:
    """Return boundary strengths as float32 in [0, 1]. Integers span their dtype's range, or are 0 and 1."""
    edges = np.asarray(edges)
    if edges.dtype.kind not in "biuf" or edges.ndim != ndim or not edges.size:
        raise InputError(f"edges must be a {ndim}-D map of numbers, not {edges.dtype} of shape {edges.shape}")
    strength = edges.astype(float32)
    if edges.dtype.kind == "f":
        np.nan_to_num(strength, copy=False)
    low, high = float(strength.min()), float(strength.max())
    spans_dtype = edges.dtype.kind in "iu" and edges.itemsize <= 2 and high > 1
    full_scale = np.iinfo(edges.dtype).max if spans_dtype else 1
    if low < -1e-3 or high > full_scale * (1 + 1e-3):  # resampling overshoots slightly
        raise InputError(f"edges must range from 0 to 1, or be 8- or 16-bit, not from {low:g} to {high:g}")
    strength /= float32(full_scale)
    return strength.clip(0, 1, out=strength)


def interpolate_into_channels(
    features: np.ndarray, channel: int, maps: np.ndarray, units: float, threads: int
) -> None:
    """Write (z, y, x, F) `maps` times `units`, resized linearly, to (Z, H, W, C) `features` at `channel`."""
    map_rows = np.require(maps, float32, ["C", "W"]).reshape(*maps.shape[:2], -1)
    coordinates = tuple(  # of the pixel centers, in the grid of the maps
        ((np.arange(size) + 0.5) * (map_size / size) - 0.5).clip(0, map_size - 1)
        for size, map_size in zip(features.shape[:3], maps.shape[:3], strict=True)
    )
    channels = tuple(range(channel, channel + maps.shape[3]))  # a tuple, so that its loop is unrolled
    scale = float32(units * STEPS_PER_UNIT)

    def interpolate_chunk(rows: slice) -> None:
        buffer = np.zeros((maps.shape[2] + 1) * len(channels), float32)
        _interpolate_rows(map_rows, coordinates, channels, scale, (rows.start, rows.stop), buffer, features)

    run_in_parallel(interpolate_chunk, features.shape[0] * features.shape[1], threads)


@kernel
def _interpolate_rows(
    maps: np.ndarray,
    coordinates: tuple[np.ndarray, ...],
    channels: tuple[int, ...],
    scale: float32,
    row_range: tuple[int, int],
    buffer: np.ndarray,
    features: np.ndarray,
) -> None:
    map_z, map_y, map_x = coordinates
    for row in range(row_range[0], row_range[1]):
        z, y = divmod(row, len(map_y))
        buffer[:] = 0
        for dz, dy in np.ndindex(2, 2):
            weight = float32(abs(1 - dz - map_z[z] % 1) * abs(1 - dy - map_y[y] % 1)) * scale
            if weight:
                map_row = maps[int(map_z[z]) + dz, int(map_y[y]) + dy]
                for i in range(len(map_row)):
                    buffer[i] += map_row[i] * weight
        for x in range(len(map_x)):
            left = int(load_scalar(map_x, x))
            fraction = float32(load_scalar(map_x, x) - left)
            source = left * len(channels)
            target = (row * len(map_x) + x) * features.shape[3] + channels[0]
            vector_end = len(channels) // LANES * LANES
            for i in range(0, vector_end, LANES):
                values = load_lanes(buffer, source + i)
                values += (load_lanes(buffer, source + i + len(channels)) - values) * fraction
                limit = make_zero_lanes() + MAX_STEPS
                store_vector(features, target + i, select_minimum(select_maximum(values, 0 - limit), limit))
            for i in range(vector_end, len(channels)):
                value = load_scalar(buffer, source + i)
                value += (load_scalar(buffer, source + i + len(channels)) - value) * fraction
                features.flat[uint64(target + i)] = np.int32(
                    min(max(value, float32(-MAX_STEPS)), float32(MAX_STEPS))
                )
