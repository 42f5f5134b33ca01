"""Axis names: Y and X, Z for slices, C for channels and N for separate images. Imports no NumPy."""

import math
from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import TYPE_CHECKING

from qemsp_cli.errors import InputError

if TYPE_CHECKING:
    import numpy as np

CANONICAL_ORDER = "NZYXC"
MAX_COLOR_CHANNELS = 4
_MAX_UNDECLARED_BANDS = 16
_MAX_DISTORTION = 2
_ROUNDING_OFFSETS = (0, 0.5, 1)  # a downscaled size is rounded down, to nearest, or up


def check_axes(axes: str) -> str:
    """Return `axes` in upper case, or raise `InputError` if they cannot describe an array."""
    names = axes.upper() if isinstance(axes, str) else ""
    if len(set(names)) != len(names) or not set("YX") <= set(names) <= set(CANONICAL_ORDER):
        raise InputError(
            "axes must name each axis once, in array order: Y, X, and optionally Z for slices, "
            f"C for channels and N for separate images or time, as in ZYX; got {axes!r}"
        )
    return names


def resolve_axes(shape: Sequence[int], axes: str | None = None, bands: bool = False) -> str:
    """Return the validated `axes`, or the default ones for `shape`. Raises `InputError` if ambiguous."""
    shape = tuple(shape)
    if axes is not None:
        names = check_axes(axes)
        if len(names) != len(shape):
            raise InputError(f"axes {names} name {len(names)} axes, but the shape is {shape}")
        return names
    if not 2 <= len(shape) <= len(CANONICAL_ORDER):
        raise InputError(f"an image must have 2 to {len(CANONICAL_ORDER)} axes, but the shape is {shape}")
    if len(shape) == 2:
        return "YX"
    if len(shape) == 3 and (bands or _has_channels_last(shape)):
        return "YXC"
    choices = ", ".join(f"{names} for {_describe_axes(names, shape)}" for names in _list_likely_axes(shape))
    raise InputError(f"shape {shape} is ambiguous; specify --axes (axes= in Python): {choices}")


def _has_channels_last(shape: Sequence[int]) -> bool:
    size = shape[-1]
    return size <= MAX_COLOR_CHANNELS or (size <= _MAX_UNDECLARED_BANDS and size < min(shape[-3:-1]))


def _list_likely_axes(shape: Sequence[int]) -> tuple[str, ...]:
    if len(shape) == 3:
        has_colors_first = shape[0] <= MAX_COLOR_CHANNELS
        return ("CYX", "ZYX", "NYX", "YXC") if has_colors_first else ("ZYX", "NYX", "CYX", "YXC")
    if _has_channels_last(shape):
        return ("NYXC", "ZYXC") if len(shape) == 4 else ("NZYXC",)
    return ("NCYX", "ZCYX", "CZYX", "NZYX") if len(shape) == 4 else ("NZCYX", "NCZYX")


def _describe_axes(axes: str, shape: Sequence[int]) -> str:
    sizes = dict(zip(axes, shape, strict=True))
    noun = "volume" if "Z" in sizes else "image"
    description = f"{sizes['N']} {noun}s" if "N" in sizes else f"one {noun}"
    if "Z" in sizes:
        description += f" of {sizes['Z']} slices"
    if "C" in sizes:
        description += f" with {sizes['C']} channels {'last' if axes[-1] == 'C' else 'first'}"
    return description


def remove_channel_axis(axes: str) -> str:
    """Return `axes` without C, which are the axes of the image's labels and mask."""
    return axes.replace("C", "")


def sort_axes(axes: str) -> str:
    """Return `axes` in the canonical order."""
    return "".join(name for name in CANONICAL_ORDER if name in axes)


def to_canonical_axes(array: np.ndarray, axes: str) -> np.ndarray:
    """Return a view of `array`, which has `axes`, transposed to the canonical order."""
    return array.transpose([axes.index(name) for name in sort_axes(axes)])


def from_canonical_axes(array: np.ndarray, axes: str) -> np.ndarray:
    """Return a view of `array`, which is in the canonical order, transposed to `axes`."""
    return array.transpose([sort_axes(axes).index(name) for name in axes])


def check_spacing(spacing: Iterable[float], dimensions: int | None = None) -> tuple[float, ...]:
    """Return `spacing` as positive floats. Its order is (Y, X) or (Z, Y, X), whatever the array's axes."""
    sizes = _to_floats(spacing)
    allowed_counts = (2, 3) if dimensions is None else (dimensions,)
    if len(sizes) not in allowed_counts or not all(0 < size < math.inf for size in sizes):
        expected = " or ".join(",".join("ZYX"[-count:]) for count in allowed_counts)
        raise InputError(f"spacing must be a positive number for each of {expected}, not {spacing!r}")
    return sizes


def check_value_range(value_range: Iterable[float]) -> tuple[float, float]:
    """Return `value_range` as two finite floats, or raise `InputError` unless they are increasing."""
    bounds = _to_floats(value_range)
    if len(bounds) != 2 or not 0 < bounds[1] - bounds[0] < math.inf:
        raise InputError(f"the range must be two numbers LOW,HIGH with LOW < HIGH, not {value_range!r}")
    return bounds[0], bounds[1]


def _to_floats(values: Iterable[float]) -> tuple[float, ...]:
    try:
        return () if isinstance(values, str) else tuple(map(float, values))
    except TypeError, ValueError:
        return ()


class _Fit(IntEnum):
    """How well an array's spatial shape matches its image's, best first."""

    EQUAL = 0
    PROPORTIONAL = 1
    RESIZED = 2  # square, as many networks' outputs are, or proportional in Y and X only
    DISTORTED = 3
    NONE = 4


def resolve_channel_order(
    shape: tuple[int, ...],
    image_axes: str,
    label_shape: tuple[int, ...] | None,
    requested_axes: str | None = None,
) -> str:
    """Return the axes of an array that has its image's spatial axes, at any size, and one of channels.

    The channels are first, last, or where `image_axes` has them: whichever leaves the spatial shape that best
    fits `label_shape`, which is in the canonical order. If the user's `requested_axes` have a C, they are the
    result unless only another order fits. Raises `InputError` if several orders fit equally well.
    """
    spatial_axes = remove_channel_axis(image_axes)
    channels_last = f"{spatial_axes}C"
    channels_first = f"NC{spatial_axes[1:]}" if spatial_axes[0] == "N" else f"C{spatial_axes}"
    fits = {
        axes: _classify_fit(shape, axes, label_shape)
        for axes in (channels_last, channels_first, image_axes, requested_axes)
        if axes and "C" in axes and remove_channel_axis(axes) == spatial_axes
    }
    best_fit = min(fits.values())
    if requested_axes in fits and not best_fit <= _Fit.RESIZED < fits[requested_axes]:
        return requested_axes
    candidates = [axes for axes, fit in fits.items() if fit == best_fit]
    if len(candidates) == 1:
        return candidates[0]
    is_color_image = shape[-1] <= MAX_COLOR_CHANNELS and best_fit in (_Fit.EQUAL, _Fit.NONE)
    if is_color_image and channels_last in candidates:
        return channels_last
    choices = " or ".join(f"{axes} with {shape[axes.index('C')]} channels" for axes in candidates)
    raise InputError(
        f"shape {shape} can have its channels first or last: {choices}; specify --axes (axes= in Python), "
        "with the channels in the same position as those of an image that declares no axes"
    )


def _classify_fit(shape: tuple[int, ...], axes: str, label_shape: tuple[int, ...] | None) -> _Fit:
    names = sort_axes(remove_channel_axis(axes))
    sizes = tuple(shape[axes.index(name)] for name in names)
    if label_shape is None or len(sizes) != len(label_shape) or 0 in sizes:
        return _Fit.NONE
    if sizes == label_shape:
        return _Fit.EQUAL
    if "N" in names:
        if sizes[0] != label_shape[0]:
            return _Fit.NONE
        sizes = sizes[1:]
        label_shape = label_shape[1:]
    if _is_proportional(sizes, label_shape):
        return _Fit.PROPORTIONAL
    if sizes[-2] == sizes[-1] or _is_proportional(sizes[-2:], label_shape[-2:]):
        return _Fit.RESIZED
    distortion = abs(math.log(sizes[-2] * label_shape[-1] / (sizes[-1] * label_shape[-2])))
    return _Fit.DISTORTED if distortion <= math.log(_MAX_DISTORTION) else _Fit.NONE


def _is_proportional(sizes: tuple[int, ...], label_shape: tuple[int, ...]) -> bool:
    """Return whether one scale factor and one rounding mode turn `label_shape` into `sizes`."""
    pairs = list(zip(sizes, label_shape, strict=True))
    return any(
        max((size - offset) / full for size, full in pairs)
        < min((size - offset + 1) / full for size, full in pairs)
        for offset in _ROUNDING_OFFSETS
    )
