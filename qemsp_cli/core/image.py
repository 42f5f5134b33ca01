"""The validated image or volume that every method receives, and the conversion of arrays to it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from qemsp_cli.core.axes import (
    check_spacing,
    check_value_range,
    remove_channel_axis,
    resolve_axes,
    to_canonical_axes,
)
from qemsp_cli.errors import InputError
from qemsp_cli.notices import emit_notice

STANDARD_WHITE_POINTS = (1, 255, 65535)  # of floats, 8 bits and 16 bits, in any dtype
_STRIP_VALUES = 1 << 20  # bounds the size of temporary arrays
_NON_RGB_PILLOW_MODES = ("P", "PA", "LA", "La", "RGBa", "CMYK", "YCbCr", "HSV", "LAB")


class BandProjection(NamedTuple):
    """The float32 coefficients of `features = gains * (basis @ x)` for `x = weights * (intensities - mean)`.

    An incomplete basis adds a last feature, the residual's norm, for rare objects that the sample missed.
    """

    mean: np.ndarray  # (bands,)
    weights: np.ndarray  # (bands,)
    basis: np.ndarray  # (components, bands), orthonormal
    gains: np.ndarray  # (features,)


class Scaling(NamedTuple):
    """The mapping from an image's values to intensities."""

    curves: np.ndarray  # one tone curve for all channels, or one per channel
    is_fitted: bool  # otherwise black and white come from a standard range or from `value_range`
    projection: BandProjection | None = None  # for bands


class Image(NamedTuple):
    """An image or volume in the canonical axis order, with its validity mask."""

    values: np.ndarray  # (H, W, C) or (Z, H, W, C), C-contiguous, in the original units, without alpha
    mask: np.ndarray | None  # bool, of the spatial shape; None if all pixels are valid
    is_color: bool  # grayscale or RGB; otherwise bands
    spacing: tuple[float, ...]  # the pixel size along each spatial axis
    value_range: tuple[float, float] | None = None  # the requested black and white values
    scalings: tuple[Scaling, Scaling] | None = None  # precomputed, without and with display scaling

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape[:-1]

    @property
    def channel_count(self) -> int:
        return self.values.shape[-1]

    @property
    def is_volume(self) -> bool:
        return self.values.ndim == 4

    @property
    def area(self) -> int:
        """The number of valid pixels."""
        return math.prod(self.shape) if self.mask is None else int(np.count_nonzero(self.mask))


def as_image(
    image: np.ndarray | Image,
    mask: np.ndarray | None = None,
    bands: bool = False,
    *,
    axes: str | None = None,
    spacing: Sequence[float] | None = None,
    value_range: Sequence[float] | None = None,
    is_window: bool = False,
) -> Image:
    """Return a validated `Image` in which transparent and non-finite pixels are masked.

    `mask` has the image's axes without C. Values are copied only if their layout must change.
    Channels without data are skipped, unless `is_window` marks `image` as a part of a larger one.
    """
    if isinstance(image, Image):
        result = image._replace(mask=intersect_masks(image.mask, as_mask(mask, image.shape)))
    else:
        values, mask = split_values_and_mask(image, mask, bands, axes, is_window)
        is_color = values.shape[-1] == 1 or (values.shape[-1] == 3 and not bands)
        result = Image(_to_kernel_layout(values), mask, is_color, (1.0,) * (values.ndim - 1))
    if spacing is not None:
        result = result._replace(spacing=check_spacing(spacing, len(result.shape)))
    if value_range is not None:
        result = result._replace(value_range=check_value_range(value_range))
    return result


def split_values_and_mask(
    image: np.ndarray, mask: np.ndarray | None, bands: bool, axes: str | None = None, is_window: bool = False
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the values as (H, W, C) or (Z, H, W, C) without alpha, and the mask of valid pixels."""
    pillow_mode = getattr(image, "mode", None)
    needs_conversion = pillow_mode in _NON_RGB_PILLOW_MODES
    values = np.asarray(image.convert("RGBA") if needs_conversion else image)  # type: ignore[attr-defined]
    if values.ndim < 2 or values.size == 0 or values.dtype.kind not in "biuf":
        raise InputError(f"image must be (H, W) or (H, W, C) numbers, not {values.dtype} {values.shape}")
    axes = resolve_axes(values.shape, axes, bands)
    if "N" in axes:
        raise InputError(f"expected one image or volume, not a stack with axes {axes}")
    mask = as_mask(mask, tuple(size for size, name in zip(values.shape, axes, strict=True) if name != "C"))
    if mask is not None:
        mask = to_canonical_axes(mask, remove_channel_axis(axes))
    values = _to_channels_last(values, axes)
    is_masked_array = hasattr(image, "mask") and np.ma.is_masked(image)
    missing = _to_channels_last(np.ma.getmaskarray(image), axes) if is_masked_array else None
    valid = _find_valid_pixels(values, missing)
    if valid is not None and not is_window and not valid.any():
        is_present = np.isfinite(values) if missing is None else np.isfinite(values) & ~missing
        has_data = is_present.reshape(-1, values.shape[-1]).any(axis=0)
        if has_data.any() and not has_data.all():
            emit_notice(f"channels {np.flatnonzero(~has_data).tolist()} contain no data and are skipped")
            return values[..., has_data], intersect_masks(mask, is_present[..., has_data].all(axis=-1))
    if values.shape[-1] == 4 and not bands and (pillow_mode or _is_alpha(values[..., 3])):
        mask = intersect_masks(mask, values[..., 3] > 0)
        values = values[..., :3]
    return values, intersect_masks(mask, valid)


def _to_channels_last(array: np.ndarray, axes: str) -> np.ndarray:
    ordered = array if axes in ("YX", "YXC") else to_canonical_axes(array, axes)
    return ordered if "C" in axes else ordered[..., np.newaxis]


def _to_kernel_layout(values: np.ndarray) -> np.ndarray:
    """Return `values` C-contiguous and aligned, in a native dtype that Numba supports."""
    dtype = values.dtype
    if dtype.kind == "b":
        dtype = np.dtype(np.uint8)
    elif dtype.kind == "f":
        dtype = np.dtype(np.float32 if dtype.itemsize <= 4 else np.float64)
    values = np.ascontiguousarray(values, dtype if dtype.isnative else dtype.newbyteorder("="))
    return values if values.flags.aligned else values.copy()


def _find_valid_pixels(values: np.ndarray, missing: np.ndarray | None) -> np.ndarray | None:
    """Return the mask of pixels that are finite and not `missing` in any channel, or None if all are."""
    valid = None if missing is None else np.asarray(~missing.any(axis=-1))
    if values.dtype.kind == "f":
        strip_rows = max(_STRIP_VALUES * len(values) // values.size, 1)
        for top in range(0, len(values), strip_rows):
            is_finite = np.isfinite(values[top : top + strip_rows])
            if not is_finite.all():
                valid = np.ones(values.shape[:-1], bool) if valid is None else valid
                for channel in range(values.shape[-1]):  # much faster than a reduction along a short axis
                    valid[top : top + strip_rows] &= is_finite[..., channel]
    return valid


def _is_alpha(channel: np.ndarray) -> bool:
    """Return whether an array's fourth channel is alpha, with a notice if that may discard data."""
    evidence = (channel.dtype == np.uint8, is_transparency(channel))
    if any(evidence) and not all(evidence) and channel.min() != channel.max():
        emit_notice("the fourth channel is used as alpha, which masks its zeros; bands=True uses it as data")
    return any(evidence)


def is_transparency(channel: np.ndarray) -> bool:
    """Return whether `channel` looks like alpha: constant, or opaque in most of its nonzero pixels."""
    minimum, maximum = channel.min(), channel.max()
    if not maximum > 0 or minimum < 0:
        return False
    if minimum == maximum:
        return True
    opaque_values = STANDARD_WHITE_POINTS if channel.dtype.kind in "fb" else STANDARD_WHITE_POINTS[1:]
    opaque_count = np.count_nonzero(channel == maximum) if float(maximum) in opaque_values else 0
    return bool(opaque_count and 2 * opaque_count > np.count_nonzero(channel))


def check_not_volume(image: Image, method: str) -> None:
    """Raise `InputError` if `image` is a volume, which `method` does not support."""
    if image.is_volume:
        raise InputError(f"{method} works on 2-D images, not volumes; name the Z axis N to process slices")


def check_shape(
    name: str, shape: tuple[int, ...], expected: tuple[int, ...], reference: str = "image"
) -> None:
    """Raise `InputError` unless the input `name` has the spatial shape of its `reference`."""
    if len(shape) != len(expected):
        raise InputError(f"{name} must be a {len(expected)}-D array like the {reference}, not {shape}")
    if shape != expected:
        hint = "the axes may be transposed" if sorted(shape) == sorted(expected) else "they must be equal"
        raise InputError(f"{name} has shape {shape}, but {reference} has shape {expected}; {hint}")


def as_mask(mask: np.ndarray | None, shape: tuple[int, ...]) -> np.ndarray | None:
    """Return `mask`, which must have `shape`, as C-contiguous bool. Zero and NaN are false."""
    if mask is None:
        return None
    mask = np.asarray(mask)
    if mask.dtype.kind not in "biuf":
        raise InputError(f"mask must be an array of numbers, not of {mask.dtype}")
    check_shape("mask", mask.shape, shape)
    return np.ascontiguousarray(mask if mask.dtype == bool else (mask != 0) & (mask == mask))


def intersect_masks(first: np.ndarray | None, second: np.ndarray | None) -> np.ndarray | None:
    """Return the logical AND of two masks. None stands for an all-true mask, also in the result."""
    mask = second if first is None else first if second is None else first & second
    return None if mask is None or mask.all() else np.ascontiguousarray(mask)


def find_nearest_indices(size: int, output_size: int) -> np.ndarray:
    """Return the index along an axis of `size` pixels that is under the center of each of `output_size`."""
    return (2 * np.arange(output_size) + 1) * size // (2 * output_size)


def fill_masked_pixels(values: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
    """Return `values` with each masked pixel replaced by the nearest valid one."""
    if mask is None or not mask.any():
        return values
    from scipy.ndimage import distance_transform_edt

    return values[tuple(distance_transform_edt(~mask, return_distances=False, return_indices=True))]
