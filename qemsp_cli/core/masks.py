"""Predicates on the stored values of masks, truth and class maps, shared by the file readers and the API."""

import numpy as np

_MAX_GRAY_TINT = 4  # intensity difference between the channels of a gray that a color quantizer produced
_MID_GRAY = 128
_MAX_ISOLATED_VALUES = 24  # values without a 3-pixel patch, which real label maps also contain
_MAX_CLASS_COUNT = 64


def is_gray_palette(palette: np.ndarray) -> bool:
    """Return whether every entry of an (entries, 3) palette is gray."""
    return bool(np.ptp(palette, axis=1).max() <= _MAX_GRAY_TINT)


def is_ambiguous_palette(palette: np.ndarray, indices: np.ndarray, visible: np.ndarray | None) -> bool:
    """Return whether the palette is all gray, with a visible entry 0 that is not the darkest.

    Unused entries are ignored, since writers pad a palette with black.
    """
    if not is_gray_palette(palette):
        return False
    if visible is not None:
        if not visible[indices == 0].all():
            return False
        indices = indices[visible]
    brightness = palette.max(axis=1)
    has_darker_entry = brightness[indices].min(initial=255) < brightness[0]
    return bool(has_darker_entry or (brightness[0] >= _MID_GRAY and not indices.any()))


def find_foreground(values: np.ndarray, labeled: np.ndarray | None) -> np.ndarray:
    """Return the salient pixels of saliency truth: nonzero ids, or intensities above half their maximum.

    Integers below 128 are ids. Only `labeled` pixels count for the maximum.
    """
    labeled_values = values if labeled is None else values[labeled]
    maximum = labeled_values.max(initial=0)
    has_fractions = values.dtype.kind == "f" and (labeled_values != np.floor(labeled_values)).any()
    return values > (maximum / 2 if has_fractions or maximum >= _MID_GRAY else 0)


def find_solid_pixels(values: np.ndarray) -> np.ndarray:
    """Return (..., H - 1, W - 1): whether each pixel equals its right and its lower neighbor."""
    corner = values[..., :-1, :-1]
    return (corner == values[..., 1:, :-1]) & (corner == values[..., :-1, 1:])


def has_shades(ids: np.ndarray) -> bool:
    """Return whether most distinct values of (..., H, W) fill no patch, as in a photograph or a blur."""
    corner = ids[..., :-1, :-1]
    solid = find_solid_pixels(ids)
    starts_run = solid.copy()
    starts_run[..., 1:] &= ~solid[..., :-1]
    patch_values = np.unique(corner[starts_run])
    isolated_values = np.setdiff1d(corner[~solid], patch_values)
    return len(isolated_values) > max(_MAX_ISOLATED_VALUES, 2 * len(patch_values))


def has_small_steps(values: np.ndarray) -> bool:
    """Return whether unequal neighbors in (..., W) are mostly close in value, as class ids would not be."""
    steps = np.abs(np.diff(values.astype(np.float32)))
    return bool(steps.any() and np.median(steps[steps > 0]) < values.std() / 2)


def pack_colors(pixels: np.ndarray) -> np.ndarray:
    """Return one int64 id for each color of (..., 3) uint8 or uint16 pixels."""
    return pixels @ (1 << 8 * pixels.itemsize * np.array([2, 1, 0], np.int64))


def can_be_class_map(values: np.ndarray, ignore: float | None) -> bool:
    """Return whether values of shape (..., H, W, C) may be class ids or colors, which a mean would alter."""
    is_color = values.shape[-1] == 3 and values.dtype == np.uint8
    if values.dtype == bool or not (is_color or values.shape[-1] == 1):
        return False
    if is_color and _has_shaded_center(values):  # avoids sorting a whole photograph
        return False
    ids = pack_colors(values) if is_color else values[..., 0]
    if ids.dtype.kind == "f":
        ids = np.nan_to_num(ids)
        if (ids != np.floor(ids)).any() or ids.max() <= 1:  # 0 and 1 are valid scores
            return False
    if ignore is not None and not is_color:  # scribbles are too thin to fill patches
        return True
    value_count = len(np.unique(ids))
    return value_count > 1 and (value_count <= _MAX_CLASS_COUNT or not has_shades(ids))


def _has_shaded_center(colors: np.ndarray) -> bool:
    """Return whether the 32×32 pixels after the center of (..., H, W, 3) have many colors without patches."""
    row, column = (size // 2 for size in colors.shape[-3:-1])
    ids = pack_colors(colors.reshape(-1, *colors.shape[-3:])[0, row : row + 32, column : column + 32])
    return len(np.unique(ids)) > _MAX_CLASS_COUNT and has_shades(ids)
