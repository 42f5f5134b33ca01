"""The depth channel, which acts as a third spatial coordinate."""

import numpy as np
from numpy import float32, uint64

from qemsp_cli.core.color import STEPS_PER_UNIT
from qemsp_cli.errors import InputError
from qemsp_cli.jit import inline, kernel

_STEPS_PER_LOG_UNIT = 50 * STEPS_PER_UNIT
_FOCAL_LENGTH = 0.8  # in image widths, as in common depth cameras
_STENCIL_RADIUS = 1 / 240  # of the finite differences, in image widths
_LIGHT_DIRECTION = (float32(0.5), float32(0.87))  # oblique, so that the floor and both side walls differ


def compute_depth_channel(depth: np.ndarray, mask: np.ndarray | None, shading: float) -> np.ndarray:
    """Return (H, W) int16 log depth relative to the first valid pixel, so the depth unit cancels.

    `shading` weights an added hillshade term, since depth is continuous at a crease such as a wall's base.
    """
    depth = np.asarray(depth)
    if depth.dtype.kind not in "iuf":
        raise InputError(f"depth has dtype {depth.dtype}, expected an integer or floating-point dtype")
    if depth.dtype.kind != "u" and np.count_nonzero(depth < 0) > np.count_nonzero(depth > 0):
        depth = -depth  # the camera looks along -z
    with np.errstate(divide="ignore", invalid="ignore"):
        log_depth = np.log(depth, dtype=float32, order="C")
        if mask is not None:
            log_depth[~mask] = np.nan
        log_depth -= log_depth.flat[np.isfinite(log_depth).argmax()]
    radius = min(max(round(max(depth.shape) * _STENCIL_RADIUS), 1), *depth.shape) if shading else 0
    channel = np.empty(depth.shape, np.int16)
    valid = np.empty(depth.shape, bool)
    scale = float32(_FOCAL_LENGTH * max(depth.shape) / max(radius, 1))
    _apply_shading(np.pad(log_depth, radius, mode="edge"), radius, scale, float32(shading), channel, valid)
    if not valid.any():
        raise InputError("the depth map holds no depth values: expected a finite, nonzero value in the mask")
    _fill_holes(channel, valid)
    return channel


@kernel
def _apply_shading(
    padded: np.ndarray, radius: int, scale: float32, shading: float32, channel: np.ndarray, valid: np.ndarray
) -> None:
    """Write the shaded, quantized log depth to `channel`, and flag its finite pixels in `valid`."""
    for y in range(len(channel)):
        above, below = padded[y, radius:], padded[y + 2 * radius, radius:]
        left = padded[y + radius]
        center, right = left[radius:], left[2 * radius :]
        for x in range(channel.shape[1]):
            dy = scale * _compute_min_difference(above[x], center[x], below[x])
            dx = scale * _compute_min_difference(left[x], center[x], right[x])
            normal_length = np.sqrt(float32(1) + dy * dy + dx * dx)
            illumination = (dy * _LIGHT_DIRECTION[0] + dx * _LIGHT_DIRECTION[1]) / normal_length
            value = (center[x] + shading * illumination) * float32(_STEPS_PER_LOG_UNIT)
            valid[y, x] = np.isfinite(value)
            clipped = min(max(value, float32(-32767)), float32(32767))
            channel[y, x] = np.int32(np.rint(clipped)) if valid[y, x] else 0


@inline
def _compute_min_difference(before: float32, center: float32, after: float32) -> float32:
    """Return the smaller one-sided difference, which ignores an adjacent discontinuity or hole."""
    backward = center - before
    forward = after - center
    return backward if abs(backward) < abs(forward) or np.isnan(forward) else forward


def _fill_holes(depth: np.ndarray, valid: np.ndarray) -> None:
    """Fill invalid pixels in place from a pyramid of means. Nearest-neighbor filling would create edges."""
    if not valid.all():
        shape = [-(-side // 2) for side in depth.shape]
        coarse = np.empty(shape, np.int16)
        coarse_valid = np.empty(shape, bool)
        _downsample_depth(depth, valid, coarse, coarse_valid)
        _fill_holes(coarse, coarse_valid)
        _interpolate_holes(coarse, valid, depth)


@kernel
def _downsample_depth(
    fine: np.ndarray, valid: np.ndarray, coarse: np.ndarray, coarse_valid: np.ndarray
) -> None:
    """Write the mean of the valid pixels in every 2×2 box of `fine` to `coarse`."""
    height, width = fine.shape
    for y in range(len(coarse)):
        top, bottom = 2 * y, min(2 * y + 1, height - 1)
        for x in range(width // 2):  # an odd last column is separate, so that this loop vectorizes
            coarse[y, x], coarse_valid[y, x] = _average_valid(fine, valid, top, bottom, 2 * x, 2 * x + 1)
        if width % 2:
            coarse[y, -1], coarse_valid[y, -1] = _average_valid(fine, valid, top, bottom, -1, -1)


@inline
def _average_valid(
    fine: np.ndarray, valid: np.ndarray, top: int, bottom: int, left: int, right: int
) -> tuple[np.int32, np.bool_]:
    """Return the mean of the valid pixels among four, and whether any is valid. Invalid pixels are 0."""
    count = np.int32(valid[top, left] + valid[top, right] + valid[bottom, left] + valid[bottom, right])
    depth_sum = np.int32(fine[top, left] + fine[top, right] + fine[bottom, left] + fine[bottom, right])
    return np.int32(float32(depth_sum) / max(float32(count), float32(1))), count > 0


@kernel
def _interpolate_holes(coarse: np.ndarray, valid: np.ndarray, fine: np.ndarray) -> None:
    """Fill the invalid pixels of `fine` by bilinear interpolation of the half-resolution `coarse`."""
    height, width = coarse.shape
    for y in range(len(fine)):
        near = coarse[y // 2]
        far = coarse[min(max(y // 2 + 2 * (y % 2) - 1, 0), height - 1)]
        for x in range(fine.shape[1]):
            if not valid[y, x]:
                near_x = uint64(x // 2)
                far_x = uint64(min(max(x // 2 + 2 * (x % 2) - 1, 0), width - 1))
                fine[y, x] = (9 * near[near_x] + 3 * (far[near_x] + near[far_x]) + far[far_x] + 8) // 16
