"""Validation and conversion of API arguments. Every error names the parameter."""

from typing import Any

import numpy as np

from qemsp_cli.core.masks import is_ambiguous_palette
from qemsp_cli.errors import InputError

_PHOTOMETRIC_TAG = 262
_MIN_IS_WHITE = 0


def as_numeric_array(name: str, value: Any) -> np.ndarray:
    """Return `value` as a nonempty numeric array of at least two dimensions."""
    try:
        array = np.asanyarray(value)
    except ValueError as error:
        raise InputError(f"{name} must be one array, whose elements all have the same shape") from error
    if array.dtype.kind not in "biuf" or array.ndim < 2 or array.size == 0:
        raise InputError(f"{name} must be an array of numbers, not {array.dtype} of shape {array.shape}")
    return array


def as_2d_array(name: str, value: Any) -> np.ndarray:
    """Return `value` as a numeric (H, W) array."""
    if (array := as_numeric_array(name, value)).ndim != 2:
        raise InputError(f"{name} must be a 2-D array, not one of shape {array.shape}")
    return array


def as_list(name: str, values: Any) -> list[Any]:
    """Return the iterable `values` as a list."""
    try:
        return list(values)
    except TypeError:
        raise InputError(f"{name} must be a list, such as [{values!r}], not {values!r}") from None


def check_optional_scalar(name: str, value: Any) -> None:
    """Raise InputError unless `value` is None or a numeric scalar."""
    if value is not None and (np.ndim(value) != 0 or np.asarray(value).dtype.kind not in "biuf"):
        raise InputError(f"{name} must be one number, not {value!r}")


def decode_mask(mask: Any, name: str = "mask") -> Any:
    """Return the stored values of a Pillow image or masked array, with 0 where transparent or masked.

    Colors become bool, as for the mask files of the commands. Other arguments are returned unchanged.
    """
    if hasattr(mask, "filled"):
        return mask.filled(0)
    if not hasattr(mask, "getbands"):
        return mask
    values = np.asarray(mask)
    is_min_is_white = getattr(mask, "tag_v2", {}).get(_PHOTOMETRIC_TAG) == _MIN_IS_WHITE
    if is_min_is_white and mask.mode in ("1", "L"):  # Pillow inverts these when it loads them
        values = ~values
    is_opaque = None
    if mask.has_transparency_data:
        alpha = np.asarray(mask.convert("RGBA"))[..., 3]
        is_opaque = alpha > alpha.max() / 2
    has_transparency = is_opaque is not None and not is_opaque.all()
    if mask.mode in ("LA", "PA"):
        values = values[..., 0]
    if mask.mode in ("P", "PA") and mask.format != "TIFF":
        palette = np.zeros((256, 3), np.uint8)
        entries = mask.getpalette() or []
        palette.flat[: len(entries)] = entries
        if is_ambiguous_palette(palette, values, is_opaque):
            raise InputError(
                f"{name} is ambiguous: its palette is gray, and entry 0 is not the darkest; pass "
                "np.asarray(image) to exclude index 0, or image.convert('L') to exclude black"
            )
        values = values != 0
    elif mask.mode == "P":
        values = values != 0
    elif mask.mode in ("RGB", "RGBA"):
        colors = values[..., :3]
        values = colors.any(axis=-1)
        if values.all() and not has_transparency and (colors != colors[0, 0]).any():
            raise InputError(
                f"{name} has several colors but no black or transparent pixel to exclude; pass a bool array"
            )
    if not has_transparency:
        return values
    return values * is_opaque if values[is_opaque].any() else is_opaque
