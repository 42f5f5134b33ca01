"""Pixel features: CIELAB for color and grayscale images, and projected intensities for bands.

Features are int16 of shape (*spatial, C), in units of 1 / STEPS_PER_UNIT, with C zero-padded to a multiple of
LANES. They need half the memory of float32 and are finer than 8-bit sRGB.
"""

from functools import cache

import numpy as np
from numpy import float32, uint32, uint64

from qemsp_cli.core.bands import PROJECTION_BUFFER_ROWS, project_bands
from qemsp_cli.core.image import BandProjection, Image, Scaling
from qemsp_cli.core.sample import as_readonly_vector
from qemsp_cli.core.scaling import IDENTITY_SCALING, resolve_scaling, scale_intensities
from qemsp_cli.core.simd import LANES
from qemsp_cli.core.threads import run_in_parallel
from qemsp_cli.core.tone_curve import (
    CHUNK_PIXELS,
    CODE_INTENSITIES,
    WHITE,
    find_codes,
    make_linear_curves,
    map_values,
)
from qemsp_cli.jit import inline, kernel

STEPS_PER_UNIT = 64
MAX_STEPS = 32767
RGB_TO_XYZ = np.array(
    [[0.412453, 0.357580, 0.180423], [0.212671, 0.715160, 0.072169], [0.019334, 0.119193, 0.950227]]
)
_RGB_TO_RELATIVE_XYZ = (RGB_TO_XYZ / RGB_TO_XYZ.sum(axis=1, keepdims=True)).astype(float32)
_NO_MASK = as_readonly_vector(np.empty(0, bool))


def count_feature_channels(image: Image) -> int:
    """Return the number of feature channels of `image`, without the padding."""
    projection = None if image.is_color else resolve_scaling(image).projection
    return 3 if projection is None else len(projection.gains)


def compute_features(
    image: Image,
    threads: int = 1,
    spare_channels: int = 0,
    gamma: float | None = None,
    display_scaling: bool = False,
) -> np.ndarray:
    """Return the features of `image`, 0 at masked pixels, followed by at least `spare_channels` of zeros.

    `gamma` replaces the sRGB transfer function. `display_scaling` preserves the contrast of a grayscale image
    in a standard range, for methods whose parameters are in CIELAB units.
    """
    scaling = resolve_scaling(image, display_scaling)
    parameters: tuple[object, object]
    if scaling.projection is None:
        if len(scaling.curves) > 1:  # the color kernels apply one curve to all channels
            image = image._replace(values=scale_intensities(image, display_scaling))
            scaling = Scaling(make_linear_curves(0, WHITE, is_clipped=False), is_fitted=True)
        lane_count = LANES
        convert = _gray_to_lab if image.channel_count == 1 else _rgb_to_lab
        parameters = _get_curve_and_table(image, scaling, gamma)
        buffer_shape = (2, 3 * CHUNK_PIXELS)
    else:
        lane_count = _round_up_to_lanes(len(scaling.projection.gains) + spare_channels)
        convert = _bands_to_features
        parameters = (scaling.curves, scaling.projection)
        buffer_shape = (lane_count + PROJECTION_BUFFER_ROWS, CHUNK_PIXELS)
    features = np.empty((*image.shape, lane_count), np.int16)
    pixels = image.values.reshape(-1, image.channel_count)
    mask = _NO_MASK if image.mask is None else as_readonly_vector(image.mask)

    def convert_pixels(chunk: slice) -> None:
        output = features.reshape(-1, lane_count)[chunk].reshape(-1)
        buffer = np.empty(buffer_shape, float32)
        convert(as_readonly_vector(pixels[chunk]), mask[chunk], *parameters, output, buffer)

    run_in_parallel(convert_pixels, len(pixels), threads)
    if image.is_color and spare_channels > 1:  # CIELAB leaves one lane free
        return np.pad(features, [(0, 0)] * len(image.shape) + [(0, _round_up_to_lanes(spare_channels - 1))])
    return features


def _round_up_to_lanes(channel_count: int) -> int:
    return -(-channel_count // LANES) * LANES


def _get_curve_and_table(image: Image, scaling: Scaling, gamma: float | None) -> tuple[object, np.ndarray]:
    """Return the tone curve and a table indexed by its codes, or for uint8, None and a table by value."""
    table = _make_transfer_table(image.channel_count, gamma, scaling is IDENTITY_SCALING)
    if scaling is IDENTITY_SCALING:
        return None, table
    if image.values.dtype == np.uint8:
        return None, map_values(np.arange(256, dtype=np.uint8), scaling.curves, table)
    return scaling.curves[0], table


@cache
def _make_transfer_table(channel_count: int, gamma: float | None, is_uint8: bool) -> np.ndarray:
    """Return the linear light of each code or uint8 value, or for grayscale its lightness in steps."""
    values = (np.arange(WHITE + 1.0) if is_uint8 else CODE_INTENSITIES) / WHITE
    if gamma is None:
        linear = np.where(values <= 0.04045, values / 12.92, (np.abs(values + 0.055) / 1.055) ** 2.4)
    else:
        linear = np.sign(values) * np.abs(values) ** gamma
    table = linear.astype(float32)
    if channel_count == 1:
        _convert_to_lightness(table)
    return table


@kernel
def _convert_to_lightness(table: np.ndarray) -> None:
    for i in range(len(table)):
        fy = _apply_lab_curve(_compute_tristimulus(1, table[i], table[i], table[i]))
        table[i] = _quantize_feature(float32(116) * fy - float32(16))


@inline
def _load_planes(
    values: np.ndarray, channel_count: int, curve: np.ndarray | None, table: np.ndarray, buffer: np.ndarray
) -> None:
    """Map interleaved `values` through `curve` and `table` to consecutive planes in `buffer[0]`."""
    if curve is None:
        _gather_planes(values, channel_count, table, buffer[0])
    else:
        codes = buffer[1].view(uint32)[: len(values)]
        find_codes(curve, values, buffer[0], codes)
        _gather_planes(codes, channel_count, table, buffer[0])


@inline
def _gather_planes(codes: np.ndarray, channel_count: int, table: np.ndarray, planes: np.ndarray) -> None:
    width = len(codes) // channel_count
    for x in range(width):
        for channel in range(channel_count):
            planes[uint64(channel * width + x)] = table[uint32(codes[uint64(x * channel_count + channel)])]


@inline
def _clear_masked_pixels(mask: np.ndarray, lab: np.ndarray) -> None:
    pixels = lab.view(uint64)
    for i in range(len(mask)):
        pixels[i] *= mask[i]


@kernel
def _gray_to_lab(
    gray: np.ndarray,
    mask: np.ndarray,
    curve: np.ndarray | None,
    table: np.ndarray,
    lab: np.ndarray,
    buffer: np.ndarray,
) -> None:
    lightness = buffer[0]
    for start in range(0, len(gray), CHUNK_PIXELS):
        output = lab[4 * start : 4 * (start + CHUNK_PIXELS)]
        _load_planes(gray[start : start + CHUNK_PIXELS], 1, curve, table, buffer)
        for x in range(len(output) // 4):
            output[4 * x] = np.int32(lightness[x])
            output[4 * x + 1] = output[4 * x + 2] = output[4 * x + 3] = 0
        _clear_masked_pixels(mask[start : start + CHUNK_PIXELS], output)


@kernel
def _rgb_to_lab(
    rgb: np.ndarray,
    mask: np.ndarray,
    curve: np.ndarray | None,
    table: np.ndarray,
    lab: np.ndarray,
    buffer: np.ndarray,
) -> None:
    """Fill `lab` by chunks, whose planes hold RGB, XYZ, then f(XYZ). Separate short loops vectorize best."""
    for start in range(0, len(rgb) // 3, CHUNK_PIXELS):
        output = lab[4 * start : 4 * (start + CHUNK_PIXELS)]
        _load_planes(rgb[3 * start : 3 * (start + CHUNK_PIXELS)], 3, curve, table, buffer)
        width = len(output) // 4
        planes = buffer[0, : 3 * width]
        x_plane, y_plane, z_plane = planes[:width], planes[width : 2 * width], planes[2 * width :]
        for i in range(width):
            red, green, blue = x_plane[i], y_plane[i], z_plane[i]
            x_plane[i] = _compute_tristimulus(0, red, green, blue)
            y_plane[i] = _compute_tristimulus(1, red, green, blue)
            z_plane[i] = _compute_tristimulus(2, red, green, blue)
        for i in range(len(planes)):
            planes[i] = _apply_lab_curve(planes[i])
        for i in range(width):
            fx, fy, fz = x_plane[i], y_plane[i], z_plane[i]
            output[4 * i] = _quantize_feature(float32(116) * fy - float32(16))
            output[4 * i + 1] = _quantize_feature(float32(500) * (fx - fy))
            output[4 * i + 2] = _quantize_feature(float32(200) * (fy - fz))
            output[4 * i + 3] = 0
        _clear_masked_pixels(mask[start : start + CHUNK_PIXELS], output)


@kernel
def _bands_to_features(
    values: np.ndarray,
    mask: np.ndarray,
    curves: np.ndarray,
    projection: BandProjection,
    result: np.ndarray,
    buffer: np.ndarray,
) -> None:
    band_count = len(curves)
    lane_count = len(buffer) - PROJECTION_BUFFER_ROWS
    for start in range(0, len(values) // band_count, CHUNK_PIXELS):
        end = start + CHUNK_PIXELS
        output = result[start * lane_count : end * lane_count]
        chunk_mask = mask[start:end]
        project_bands(values[start * band_count : end * band_count], curves, projection, buffer)
        for lane in range(lane_count):
            component = buffer[lane]
            for x in range(len(chunk_mask)):
                component[x] *= chunk_mask[x]
            for x in range(len(output) // lane_count):
                output[uint64(x * lane_count + lane)] = _quantize_feature(component[x] * float32(100 / WHITE))


@inline
def _compute_tristimulus(axis: int, red: float32, green: float32, blue: float32) -> float32:
    matrix = _RGB_TO_RELATIVE_XYZ
    return matrix[axis, 0] * red + matrix[axis, 1] * green + matrix[axis, 2] * blue


@inline
def _apply_lab_curve(value: float32) -> float32:
    """Return CIELAB's f(value): a cube root, with a linear segment near 0."""
    # Dividing the exponent by 3 is accurate to 4%, and one step of Halley's method reduces that to 0.003%.
    bits = np.int32(float32(float32(value).view(np.int32)) * float32(1 / 3))
    estimate = np.int32(bits + 0x2A5137A0).view(float32)
    cube = estimate * estimate * estimate
    cube_root = estimate * (cube + value + value) / (cube + cube + value)
    return cube_root if value > float32(216 / 24389) else float32(841 / 108) * value + float32(4 / 29)


@inline
def _quantize_feature(value: float32) -> np.int16:
    steps = np.int32(np.rint(value * float32(STEPS_PER_UNIT)))
    return np.int16(min(max(steps, np.int32(-MAX_STEPS)), np.int32(MAX_STEPS)))
