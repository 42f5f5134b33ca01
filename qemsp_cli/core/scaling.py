"""The scaling of an image's values to intensities in 0..255, fitted once to a sample.

A color image that fills a standard range is treated as sRGB. Any other image is stretched by a fitted tone
curve, which is invariant to the unit and the offset of the values.
"""

import numpy as np

from qemsp_cli.core import tone_curve
from qemsp_cli.core.bands import fit_band_projection
from qemsp_cli.core.image import STANDARD_WHITE_POINTS, Image, Scaling
from qemsp_cli.core.sample import Sample, as_readonly_vector, choose_ranks, find_masked_indices, sample_image
from qemsp_cli.core.tone_curve import WHITE
from qemsp_cli.jit import inline, kernel

_WHITE_POINTS = tuple(map(float, STANDARD_WHITE_POINTS))
_EIGHT_BIT_WHITE_POINTS = (*_WHITE_POINTS, 16.0 * WHITE, 256.0 * WHITE)  # also shifted to 12 or 16 bits
_MIN_BRIGHT_INTENSITY = 16  # an image with no brighter pixel does not fill its range
_TAIL_DIVISOR = 50  # a channel's range excludes its lowest and highest 2%
_DISPLAY_SAMPLE_SIZE = 250_000
_DISPLAY_PERCENTILES = (0.01, 99.99)
_INTENSITY_TABLE = tone_curve.CODE_INTENSITIES.astype(np.float32)

IDENTITY_SCALING = Scaling(np.empty((0, *tone_curve.CURVE_SHAPE)), is_fitted=False)  # for uint8 values


def resolve_scaling(image: Image, display_scaling: bool = False) -> Scaling:
    """Return the scaling of `image`. With `display_scaling`, grayscale keeps a standard range too."""
    if image.scalings is not None:
        return image.scalings[display_scaling]
    area = image.area
    if area and image.values.dtype == np.uint8 and _can_use_standard_range(image, display_scaling):
        indices = find_masked_indices(image.mask, choose_ranks(area, image.channel_count))
        if _has_bright_pixel(as_readonly_vector(image.values), image.channel_count, indices, display_scaling):
            return IDENTITY_SCALING  # usually decided by the first pixel
    return fit_scaling(image, sample_image(image, area), display_scaling)


def attach_band_scaling(image: Image) -> Image:
    """Return `image` with the scaling of its bands precomputed, since fitting it is slow."""
    return image if image.is_color else image._replace(scalings=(resolve_scaling(image),) * 2)


def find_unscaled_images(stack: np.ndarray) -> np.ndarray:
    """Return whether each image of a C-contiguous, unmasked (N, H, W, 3) uint8 stack has IDENTITY_SCALING."""
    is_unscaled = np.empty(len(stack), bool)
    indices = choose_ranks(stack.shape[1] * stack.shape[2], 3)
    _mark_bright_images(as_readonly_vector(stack), indices, is_unscaled)
    return is_unscaled


def fit_scaling(image: Image, sample: Sample, display_scaling: bool) -> Scaling:
    """Return the scaling for a `sample` of `image`, or of the raster of which `image` is a window."""
    if image.value_range is not None:
        curves = tone_curve.make_linear_curves(*image.value_range, is_clipped=True)
        if image.is_color:
            return Scaling(curves, is_fitted=False)
        curves = curves.repeat(image.channel_count, axis=0)
        return Scaling(curves, False, fit_band_projection(curves, sample, has_common_unit=True))
    quantiles, curves = tone_curve.fit_curves(sample, 1 if image.is_color else image.channel_count)
    if not image.is_color:
        return Scaling(curves, True, fit_band_projection(curves, sample, has_common_unit=False))
    if not _can_use_standard_range(image, display_scaling):
        return Scaling(curves, is_fitted=True)
    is_float = image.values.dtype.kind == "f"
    white, is_eight_bit = _find_white_point(sample.values, quantiles[0], curves[0], is_float, display_scaling)
    if white == WHITE and image.values.dtype == np.uint8:
        return IDENTITY_SCALING
    is_srgb = is_eight_bit or 0 < white <= WHITE  # sensor counts can span 16 bits by their offsets alone
    if not is_srgb and (offsets := _find_channel_offsets(sample.values)) is not None:
        curves = tone_curve.fit_curves(sample._replace(values=sample.values - offsets[:, np.newaxis]), 1)[1]
        return Scaling(tone_curve.shift_curve(curves[0], offsets), is_fitted=True)
    if white:
        return Scaling(tone_curve.make_linear_curves(0, white, is_clipped=False), is_fitted=False)
    return Scaling(curves, is_fitted=True)


def _can_use_standard_range(image: Image, display_scaling: bool) -> bool:
    return image.is_color and image.value_range is None and (display_scaling or image.channel_count == 3)


def _find_channel_offsets(values: np.ndarray) -> np.ndarray | None:
    """Return the black level of each of (C, n) channels, if those differ by more than any channel's range."""
    tail_count = values.shape[1] // _TAIL_DIVISOR
    low, high = np.sort(values)[:, [tail_count, -1 - tail_count]].T
    return low if np.ptp(low) > (high - low).max() > 0 else None


@kernel
def _has_bright_pixel(values: np.ndarray, channel_count: int, indices: np.ndarray, allow_gray: bool) -> bool:
    """Return whether a sampled uint8 pixel is bright, in which case `_find_white_point` would give 255."""
    for pixel in indices[::2]:
        if _is_bright(values[pixel * channel_count : (pixel + 1) * channel_count], WHITE, allow_gray):
            return True
    return False


@kernel
def _mark_bright_images(stack: np.ndarray, indices: np.ndarray, flags: np.ndarray) -> None:
    size = len(stack) // max(len(flags), 1)
    for image in range(len(flags)):
        flags[image] = _has_bright_pixel(stack[image * size : (image + 1) * size], 3, indices, False)


@kernel
def _find_white_point(
    values: np.ndarray, quantiles: np.ndarray, curve: np.ndarray, is_float: bool, allow_gray: bool
) -> tuple[float, bool]:
    """Return the white point of the standard range that (C, n) `values` fill, or 0, and if they are 8-bit."""
    low, high = tone_curve.get_common_range(curve)
    # An exact 8-bit encoding takes precedence over a range that the values merely fill.
    for index, white in enumerate(_EIGHT_BIT_WHITE_POINTS + _WHITE_POINTS):
        if (white == 1 and not is_float) or low < -white / 100 or high > white * 1.01:
            continue
        is_eight_bit = index < len(_EIGHT_BIT_WHITE_POINTS)
        is_match = _are_eight_bit(quantiles, white) if is_eight_bit else high - low > white / 8
        if is_match:
            for pixel in range(values.shape[1]):
                if _is_bright(values[:, pixel], white, allow_gray):
                    return white, is_eight_bit
    return 0.0, False


@inline
def _are_eight_bit(quantiles: np.ndarray, white: float) -> bool:
    for quantile in quantiles:
        intensity = quantile * (WHITE / white)
        if 0 <= intensity <= WHITE and abs(intensity - np.rint(intensity)) > 1e-3:
            return False
    return True


@inline
def _is_bright(pixel: np.ndarray, white: float, allow_gray: bool) -> bool:
    minimum = maximum = pixel[0]
    for channel in range(1, len(pixel)):
        minimum, maximum = min(minimum, pixel[channel]), max(maximum, pixel[channel])
    is_in_range = _MIN_BRIGHT_INTENSITY - 0.01 <= maximum * (WHITE / white) <= WHITE * 1.01
    return is_in_range and (allow_gray or minimum < maximum)


def scale_intensities(image: Image, display_scaling: bool = True) -> np.ndarray:
    """Return (*spatial, C) intensities, 0 at masked pixels: float32, or uint8 that may alias `image.values`.

    Common values lie in 0..255, and outliers between MIN_INTENSITY and MAX_INTENSITY.
    """
    return _apply_scaling(image, resolve_scaling(image, display_scaling))


def _apply_scaling(image: Image, scaling: Scaling) -> np.ndarray:
    if scaling is IDENTITY_SCALING:
        return image.values if image.mask is None else image.values * image.mask[..., np.newaxis]
    intensities = tone_curve.map_values(image.values, scaling.curves, _INTENSITY_TABLE)
    if image.mask is not None:
        intensities[~image.mask] = 0
    return intensities


def to_display_uint8(image: Image) -> np.ndarray:
    """Return uint8 intensities for display, with rare bright objects visible. They may be `image.values`."""
    scaling = resolve_scaling(image, display_scaling=True)
    values = _apply_scaling(image, scaling)
    if values.dtype == np.uint8:
        return values
    if image.value_range is None and image.scalings is None and image.area:
        pixels = values.reshape(-1, image.channel_count) if image.mask is None else values[image.mask]
        pixels = pixels[:: len(pixels) // _DISPLAY_SAMPLE_SIZE + 1]
        channel_groups = [pixels] if image.is_color else pixels.T
        low, high = np.transpose([_find_display_range(group) for group in channel_groups])
        if not scaling.is_fitted and not _is_low_contrast_measurement(pixels, low[0], high[0]):
            low, high = 0, np.maximum(high, WHITE)
        values -= low
        values *= WHITE / (high - low)
        if image.mask is not None:
            values[~image.mask] = 0
    return np.rint(values.clip(0, WHITE, out=values), out=values).astype(np.uint8)


def _is_low_contrast_measurement(pixels: np.ndarray, low: float, high: float) -> bool:
    """Return whether (n, C) `pixels` lie in a standard range only by coincidence, as elevations may."""
    if pixels.shape[1] > 1 or high - low >= WHITE / 2:
        return False
    return bool(high < WHITE / 2 or np.mean(pixels == np.rint(pixels)) < 0.5)


def _find_display_range(values: np.ndarray) -> tuple[float, float]:
    """Return the black and white intensities, ignoring the two extremes, which may be fill values."""
    low, high = values.min(), values.max()
    interior = values[(values > low) & (values < high)]
    if 4 * interior.size > values.size:
        low, high = np.percentile(interior, _DISPLAY_PERCENTILES)
    return (low, high) if low < high else (0, WHITE)
