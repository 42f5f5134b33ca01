"""Conversion of the pixels of a mask, ground truth or label file to ids and foreground.

Stored values are the ids, and 0 is background, except in cutouts, soft masks and graded saliency truth.
"""

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from qemsp_cli.core import masks
from qemsp_cli.core.image import intersect_masks
from qemsp_cli.errors import InputError
from qemsp_cli.io.colors import convert_colors
from qemsp_cli.io.metadata import ImageMetadata
from qemsp_cli.io.options import MaskValues
from qemsp_cli.io.raster import RasterData, RasterSource
from qemsp_cli.notices import emit_notice

Role = Literal["labels", "truth", "graded", "mask"]
WINDOW_PIXELS = 1 << 22
_VOC_PALETTE = {1: (128, 0, 0), 2: (0, 128, 0), 255: (224, 224, 192)}
_VOC_VOID_ID = int.from_bytes(bytes(_VOC_PALETTE[255]))
_VOC_STEP = 32  # divides every level in the VOC palette
_MIN_PHOTOGRAPH_LEVELS = 64
_SOFT_THRESHOLD = 127
_MAX_BLACK = 16
_MIN_WHITE = 239
_MIN_SOFT_LEVELS = 6
_MIN_EDGE_RADIUS = 8  # JPEG ringing fills the block that contains the edge


class LabelMap(NamedTuple):
    """A decoded label map, or a window of one."""

    ids: np.ndarray
    metadata: ImageMetadata
    intensity: np.ndarray  # 0 for the background; bool unless the values may be graded
    void: int | None = None  # the id of unlabeled pixels, if the file declares one
    missing: np.ndarray | None = None  # NaN and nodata pixels
    contours: np.ndarray | None = None

    def replace_void(self, void: int) -> LabelMap:
        """Return a copy with `void` as the void id, which the missing pixels also receive."""
        ids = self.ids if self.missing is None else np.where(self.missing, np.int64(void), self.ids)
        return self._replace(ids=ids, void=void)

    def assign_void(self) -> LabelMap:
        """Return a map in which the missing pixels, if any, have a void id that no other pixel has."""
        if self.missing is None:
            return self
        fill_value, *other_values = np.unique(self.ids[self.missing])
        valid_ids = self.ids[~self.missing]
        if not other_values and abs(float(fill_value)) < 2**31 and fill_value not in valid_ids:
            return self._replace(void=int(fill_value))
        return self.replace_void(int(valid_ids.min(initial=0)) - 1)

    def compute_mask(self) -> np.ndarray:
        """Return the pixels that are nonzero, opaque and not missing."""
        return self.intensity != 0 if self.missing is None else (self.intensity != 0) & ~self.missing

    def find_salient_pixels(self) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the salient pixels, and the pixels that are not void."""
        labeled = None if self.void is None else self.ids != self.void
        is_salient = masks.find_foreground(self.intensity, labeled)
        if ((self.intensity > 0) & ~is_salient).any(where=True if labeled is None else labeled):
            emit_notice(
                "its truth has several gray levels, of which those above half the maximum are salient; "
                "use --mask-values stored if every nonzero value is"
            )
        return is_salient, labeled


class LabelDecoder:
    """Selects a decoding from `sample`, which is the entire file except for a mask, and applies it."""

    def __init__(self, raster: RasterSource, role: Role, mask_values: MaskValues | None) -> None:
        if raster.metadata.is_lossy:
            raise InputError("is a JPEG or a lossy WebP, whose compression changes ids; save it as PNG")
        self.sample = sample = raster.read_sample() if role == "mask" else raster.read_stored()
        self._raster = raster
        self._metadata = raster.metadata
        self._palette = raster.metadata.palette
        self._is_bitmap = raster.metadata.file_type == "bitmap"
        self._is_gray = bool((sample.pixels[..., 1:] == sample.pixels[..., :1]).all())
        self._alpha_threshold = 0 if sample.alpha is None else sample.alpha.max() / 2
        ids = self._compute_ids(sample.pixels)
        self._void = _find_voc_void(self._palette, sample.pixels, ids)
        self._mode: Literal["auto", "stored", "brightness", "cutout", "soft"] = "auto"
        if mask_values == "stored":
            self._mode = "stored"
        elif mask_values == "brightness" and role in ("mask", "graded"):
            self._mode = "brightness"
            self._brightness_threshold = np.nanmax(self._compute_brightness(sample)) / 2
        else:
            self._detect_mode(ids, role)

    def _detect_mode(self, ids: np.ndarray, role: Role) -> None:
        """Detect a cutout or a soft mask, and raise InputError if the values cannot be ids."""
        remedy = "use --mask-values stored to keep its values"
        visible = self._find_visible(self.sample)
        visible_ids = ids if visible is None else np.where(visible, ids, 0)
        if visible is not None and visible.any() and (not visible_ids.any() or masks.has_shades(visible_ids)):
            self._mode = "cutout"
            emit_notice(f"is a cutout, so all its opaque pixels are one region; {remedy}", self._raster.path)
            return
        if role in ("mask", "graded"):
            self._check_background(ids, visible)
        if role != "labels" and self._is_8_bit_gray_image(ids) and self._has_soft_edges():
            self._mode = "soft"
            emit_notice(f"has soft edges, so it is binarized at mid-gray; {remedy}", self._raster.path)
        elif role != "mask" and self._is_continuous_tone(visible_ids, role):
            raise InputError(
                "has continuous tones, so it is a photograph, an overlay, or a map that was blurred, resized "
                "or saved as JPEG; use the original map, or --mask-values stored if its values are ids"
            )

    def decode_window(self, window: RasterData) -> LabelMap:
        """Return the ids and the intensities of a window of the file."""
        ids = self._compute_ids(window.pixels)
        missing = find_missing_pixels(ids, window.mask)
        visible = self._find_visible(window)
        if self._mode == "cutout":
            intensity = np.ones(ids.shape, bool) if visible is None else visible
        elif self._mode == "soft":
            intensity = self._get_gray_levels(window.pixels[..., 0]) > _SOFT_THRESHOLD
        elif self._mode == "brightness":
            intensity = self._compute_brightness(window) > self._brightness_threshold
        elif self._mode == "stored" or not self._is_gray or self._palette is not None:
            intensity = ids != 0
        else:  # a window may contain colors that the sample did not
            intensity = ids if window.pixels.shape[-1] == 1 else window.pixels.max(axis=-1)
        if self._mode in ("cutout", "soft"):
            ids = intensity * np.uint8(255)
        if visible is not None:
            intensity = intensity * visible
            hidden_ids = ids[~visible]
            if (hidden_ids != hidden_ids[0]).any() or hidden_ids[0] in ids[visible]:
                ids = np.where(visible, ids, np.int64(ids.max()) + 1)  # transparency is a separate region
        return LabelMap(ids, self._metadata, intensity, self._void, missing)

    def _compute_ids(self, pixels: np.ndarray) -> np.ndarray:
        if self._is_gray:
            ids = pixels[..., 0]
            return ids.astype(np.uint8) if ids.dtype == bool else round_rescaled_ids(ids, self._metadata)
        if pixels.shape[-1] != 3 or pixels.dtype not in (np.uint8, np.uint16):
            raise InputError(f"has {pixels.shape[-1]} channels of {pixels.dtype}; expected one, or RGB")
        return masks.pack_colors(pixels)

    def _compute_brightness(self, window: RasterData) -> np.ndarray:
        return convert_colors(window.pixels, window.alpha, self._metadata).max(axis=-1)

    def _get_gray_levels(self, values: np.ndarray) -> np.ndarray:
        return values if self._palette is None else self._palette.max(axis=1)[values]

    def _find_visible(self, window: RasterData) -> np.ndarray | None:
        """Return the opaque pixels, or None if all are."""
        visible = None if window.alpha is None else window.alpha > self._alpha_threshold
        return None if visible is None or visible.all() else visible

    def _read_windows(self, overlap: int = 0) -> Iterator[tuple[RasterData, slice]]:
        """Yield each window with `overlap` extra rows on both sides, and the slice of its interior."""
        shape = self._metadata.shape
        row_count = max(WINDOW_PIXELS // math.prod(shape[1:]), 1)
        for start in range(0, shape[0], row_count):
            offset = min(overlap, start)
            window = self._raster.read_stored(slice(start - offset, start + row_count + overlap))
            yield window, slice(offset, offset + row_count)

    def _check_background(self, ids: np.ndarray, visible: np.ndarray | None) -> None:
        """Raise InputError if the stored values do not identify the background."""
        palette = self._palette
        if self._is_bitmap and palette is not None and masks.is_ambiguous_palette(palette, ids, visible):
            raise InputError(
                "is ambiguous: its palette is gray, and entry 0 is not the darkest; use --mask-values stored "
                "if index 0 is background, or --mask-values brightness if the dark pixels are"
            )
        is_multicolored = self.sample.pixels.shape[-1] > 1 and ids.min() != ids.max()
        window_masks = (self.decode_window(window).compute_mask() for window, _ in self._read_windows())
        if is_multicolored and all(mask.all() for mask in window_masks):
            raise InputError(
                "has several colors but no black, transparent or nodata pixel, so it has no background; use "
                "--mask-values brightness if the dark pixels are background, or else --mask-values stored"
            )

    def _is_8_bit_gray_image(self, ids: np.ndarray) -> bool:
        if self._metadata.file_type in ("array", "nifti") or ids.dtype != np.uint8 or min(ids.shape[-2:]) < 2:
            return False
        return self._palette is None or (self._is_bitmap and masks.is_gray_palette(self._palette))

    def _has_soft_edges(self) -> bool:
        """Return whether the file has many gray levels, all on the edges between black and white."""
        sample = self._get_gray_levels(self.sample.pixels[..., 0])
        counts = np.bincount(sample.ravel(), minlength=256)
        black = counts[: _SOFT_THRESHOLD + 1].argmax()
        white = _SOFT_THRESHOLD + 1 + counts[_SOFT_THRESHOLD + 1 :].argmax()
        grays = np.setdiff1d(np.flatnonzero(counts), [black, white])
        if len(grays) < _MIN_SOFT_LEVELS or black > _MAX_BLACK or white < _MIN_WHITE:
            return False
        are_grays_rare = 3 * np.median(counts[grays]) <= min(counts[black], counts[white])
        if not (are_grays_rare and grays[0] <= _SOFT_THRESHOLD < grays[-1]):
            return False
        is_solid = masks.find_solid_pixels(sample)[((sample != black) & (sample != white))[..., :-1, :-1]]
        if 2 * np.count_nonzero(is_solid) >= is_solid.size:
            return False
        from scipy.ndimage import maximum_filter, minimum_filter

        is_mid_gray = (sample > _MAX_BLACK) & (sample < _MIN_WHITE)
        is_ramp = (minimum_filter(sample, 3) < sample) & (sample < maximum_filter(sample, 3))
        if 8 * np.count_nonzero(is_ramp[is_mid_gray]) < np.count_nonzero(is_mid_gray):
            return False  # thin classes, which are local extrema
        # Only mid-grays measure the blur, so that thin classes with small ids do not widen the edge.
        edge_length = int(np.count_nonzero(~masks.find_solid_pixels(sample > _SOFT_THRESHOLD)))
        edge_width = np.count_nonzero(is_mid_gray) / max(edge_length, 1)
        radius = _MIN_EDGE_RADIUS + int(1.5 * edge_width)
        for window, rows in self._read_windows(radius):
            levels = self._get_gray_levels(window.pixels[..., 0])
            is_light = levels > _SOFT_THRESHOLD
            is_edge = maximum_filter(is_light, 2 * radius + 1) != minimum_filter(is_light, 2 * radius + 1)
            if not (is_edge | (levels == black) | (levels == white))[rows].all():
                return False
        return True

    def _is_continuous_tone(self, ids: np.ndarray, role: Role) -> bool:
        """Return whether the values vary continuously, so that they cannot be region ids."""
        if self._metadata.file_type == "array" or ids.ndim != 2 or min(ids.shape) < 2:
            return False
        if not self._is_gray:
            return masks.has_shades(ids)
        if role == "graded" or ids.dtype != np.uint8:
            return False
        solid_fraction = np.mean(masks.find_solid_pixels(ids))
        if role == "truth" and solid_fraction > 0.25 and masks.has_shades(ids) and _has_ramps(ids):
            return True
        return bool(solid_fraction < 0.5 and self._is_photograph(ids))

    def _is_photograph(self, ids: np.ndarray) -> bool:
        """Return whether uint8 ids have many values, with more and smaller steps than regions would have."""
        level_count = np.count_nonzero(np.bincount(ids.ravel()))
        if level_count < _MIN_PHOTOGRAPH_LEVELS or ids.size < 64 * level_count:
            return False
        step_count = int(np.count_nonzero(ids[:, 1:] != ids[:, :-1]))
        return 3 * step_count > ids.size and masks.has_small_steps(self._get_gray_levels(ids))


def find_missing_pixels(ids: np.ndarray, mask: np.ndarray | None = None) -> np.ndarray | None:
    """Return the pixels that are NaN or outside `mask`, or None if there are none."""
    is_present = intersect_masks(mask, ~np.isnan(ids) if ids.dtype.kind == "f" else None)
    return None if is_present is None else ~is_present


def round_rescaled_ids(values: np.ndarray, metadata: ImageMetadata) -> np.ndarray:
    """Round the values of a scaled integer NIfTI that are within half a quantization step of an integer.

    nibabel scales floats to the full range of the integer type, so 1 is read back as 1.00002.
    """
    header = metadata.nifti_header
    if header is None or values.dtype.kind != "f" or header.get_data_dtype().kind not in "iu":
        return values
    value_span = values.max(initial=0) - values.min(initial=0)
    tolerance = value_span * (0.51 / np.iinfo(header.get_data_dtype()).max + 1e-6)
    rounded = np.rint(values)
    return np.where(np.abs(values - rounded) <= tolerance, rounded, values)


def _find_voc_void(palette: np.ndarray | None, pixels: np.ndarray, ids: np.ndarray) -> int | None:
    """Return 255 for VOC's palette, or the id of its void color in an RGB or reordered copy."""
    if palette is None:
        is_voc = pixels.shape[-1] == 3 and pixels.dtype == np.uint8 and not (pixels % _VOC_STEP).any()
        return _VOC_VOID_ID if is_voc and _VOC_VOID_ID in ids else None
    # A TIFF's 16-bit palette may be read back one level off.
    if len(palette) > 255 and np.abs(palette[[*_VOC_PALETTE]] - [*_VOC_PALETTE.values()]).max() <= 1:
        return 255
    used_ids = np.flatnonzero(np.bincount(ids.ravel()))
    void_ids = used_ids[(palette[used_ids] == _VOC_PALETTE[255]).all(axis=1)]
    return int(void_ids[0]) if len(void_ids) == 1 and not (palette[used_ids] % _VOC_STEP).any() else None


def _has_ramps(ids: np.ndarray) -> bool:
    """Return whether many consecutive steps have the same sign, as in a blur but not in thin classes."""
    signs = [np.sign(np.diff(rows.astype(np.int16))) for rows in (ids, ids.T)]
    ramp_count = sum(np.count_nonzero(sign[:, 1:] * sign[:, :-1] > 0) for sign in signs)
    return bool(10 * ramp_count > sum(map(np.count_nonzero, signs)))
