"""Mean shift segmentation (Comaniciu and Meer 2002), with the path speedup of the EDISON implementation."""

import math
from typing import NamedTuple

import numpy as np
from numpy import float32, uint64

from qemsp_cli.core.color import RGB_TO_XYZ, STEPS_PER_UNIT, compute_features, count_feature_channels
from qemsp_cli.core.image import Image
from qemsp_cli.core.scaling import attach_band_scaling
from qemsp_cli.core.simd import LANES, load_lanes, make_lanes, reduce_sum, select_lanes, store_vector
from qemsp_cli.jit import inline, kernel
from qemsp_cli.methods.classical.pixel_graph import PixelGraph
from qemsp_cli.settings import MeanShift

MODE_OFFSET = 2**15  # the uint16 encoding of 0
_MAX_ITERATIONS = 100
_CONVERGENCE_THRESHOLD = 0.01  # a squared shift, in bandwidths
_PATH_THRESHOLD = 0.5  # a squared color distance, in bandwidths
_MERGE_THRESHOLD = 0.125  # in range bandwidths; reproduces Hanbury's region counts on BSDS500 train
_ROUNDING_OFFSET = 0.501  # means often end in .5, where rounding errors must not select the pixel
_MASKED_COLOR = float32(1e9)  # outside every range kernel
_MAX_COLOR = 500  # fits the uint16 encoding
_STRIP_PIXELS = 1 << 20  # modes propagate only within a strip, so the thread order has no effect
_Y, _X, _COLOR = 0, 1, 2  # coordinate indices of a point


class Window(NamedTuple):
    """The color planes and the two bandwidths that define a mean shift window."""

    planes: np.ndarray  # (H, C, W + LANES) float32
    spatial_bandwidth: float32
    range_bandwidth: float32
    weights: np.ndarray  # scratch: 1 for the pixels of the bounding square that are within both bandwidths


def segment_meanshift(image: Image, settings: MeanShift, threads: int | None = None) -> np.ndarray:
    """Return (H, W) labels that connect adjacent pixels with similar modes, with small regions merged."""
    graph = PixelGraph(image, "meanshift", threads)
    modes = find_modes(graph, build_planes(graph, image), settings)
    weights = graph.compute_distances(modes)
    threshold = _MERGE_THRESHOLD * settings.range_bandwidth * STEPS_PER_UNIT / math.sqrt(len(modes))
    del modes
    return graph.label_regions(weights < math.ceil(threshold), weights, settings.min_size)


def build_planes(graph: PixelGraph, image: Image) -> np.ndarray:
    """Return (H, C, W + LANES) float32 planes: CIE L*u*v* for RGB, lightness for gray, features for bands."""
    image = attach_band_scaling(image)
    features = compute_features(image, graph.threads, display_scaling=True)
    is_rgb = image.is_color and image.channel_count == 3
    channel_count = image.channel_count if image.is_color else count_feature_channels(image)
    height, width = graph.shape
    planes = np.full((height, channel_count, width + LANES), _MASKED_COLOR)

    def convert_strip(rows: slice) -> None:
        quantized = np.ascontiguousarray(features[rows, :, :channel_count].transpose(2, 0, 1))
        colors = quantized / float32(STEPS_PER_UNIT)
        colors = _lab_to_luv(*colors) if is_rgb else colors
        if image.mask is not None:
            colors[:, ~image.mask[rows]] = _MASKED_COLOR
        planes[rows, :, :width] = colors.swapaxes(0, 1)

    graph.process_strips(convert_strip)
    return planes


def _lab_to_luv(lightness: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    white_x, white_y, white_z = RGB_TO_XYZ.sum(axis=1).tolist()
    companded = ((lightness + 16) / 116 + offset for offset in (a / 500, 0, b / -200))
    x, y, z = (np.where(f > 6 / 29, f * f * f, (f - 4 / 29) * (108 / 841)) for f in companded)
    x, y, z = x * white_x, y * white_y, z * white_z
    scale = 1 / (x + 15 * y + 3 * z + 1e-12)
    white_scale = 1 / (white_x + 15 * white_y + 3 * white_z)
    u = 52 * lightness * (x * scale - white_x * white_scale)
    v = 117 * lightness * (y * scale - white_y * white_scale)
    return np.array([lightness, u, v]).clip(-_MAX_COLOR, _MAX_COLOR)


def find_modes(graph: PixelGraph, planes: np.ndarray, settings: MeanShift) -> np.ndarray:
    """Return the (C, H, W) color to which each pixel converges, as uint16 steps from MODE_OFFSET."""
    channel_count = planes.shape[1]
    bandwidths = float32(settings.spatial_bandwidth), float32(settings.range_bandwidth)
    side = 2 * int(settings.spatial_bandwidth) + 2
    modes = np.zeros((channel_count, *graph.shape), np.uint16)

    def process_strip(rows: slice) -> None:
        window = Window(planes, *bandwidths, np.empty((side, side + LANES), float32))
        has_mode = np.zeros(modes[0, rows].shape, bool) if graph.mask is None else ~graph.mask[rows]
        path = np.empty((_MAX_ITERATIONS + 1, 2), np.int64)
        point = np.empty(_COLOR + channel_count, float32)
        _find_strip_modes(window, (0,) * channel_count, modes, rows.start, has_mode, path, point)

    graph.process_strips(process_strip, _STRIP_PIXELS)
    return modes


@kernel
def _find_strip_modes(
    window: Window,
    channels: tuple[int, ...],  # a tuple's length is a compile-time constant
    modes: np.ndarray,
    top: int,
    has_mode: np.ndarray,
    path: np.ndarray,
    point: np.ndarray,
) -> None:
    """Fill `modes` for the strip at row `top`. Similar pixels on a window's path inherit its mode."""
    for row, start_x in np.ndindex(has_mode.shape):
        if has_mode[row, start_x]:
            continue
        point[_Y], point[_X] = top + row, start_x
        for channel in range(len(channels)):
            point[_COLOR + channel] = window.planes[top + row, channel, start_x]
        path[0, _Y], path[0, _X] = top + row, start_x
        path_length = 1
        y = x = 0
        is_known = False
        for _ in range(_MAX_ITERATIONS):
            if _shift_point(window, channels, point) < _CONVERGENCE_THRESHOLD:
                break
            y, x = int(point[_Y] + _ROUNDING_OFFSET), int(point[_X] + _ROUNDING_OFFSET)
            squared_distance = float32(0)
            for channel in range(len(channels)):
                squared_distance += (window.planes[y, channel, x] - point[_COLOR + channel]) ** 2
            is_similar = squared_distance < _PATH_THRESHOLD * window.range_bandwidth**2
            if is_similar and 0 <= y - top < len(has_mode):
                is_known = has_mode[y - top, x]
                if is_known:
                    break
                path[path_length, _Y], path[path_length, _X] = y, x
                path_length += 1
        for channel in range(len(channels)):
            converged = np.uint16(point[_COLOR + channel] * STEPS_PER_UNIT + (MODE_OFFSET + 0.5))
            mode = modes[channel, y, x] if is_known else converged
            for step in range(path_length):
                has_mode[path[step, _Y] - top, path[step, _X]] = True
                modes[channel, path[step, _Y], path[step, _X]] = mode


@inline
def _shift_point(window: Window, channels: tuple[int, ...], point: np.ndarray) -> float32:
    """Move `point` to the mean of its window, and return the squared shift in bandwidths."""
    planes, radius, color_radius, weights = window
    top, left = max(math.ceil(point[_Y] - radius), 0), max(math.ceil(point[_X] - radius), 0)
    row_count = min(int(point[_Y] + radius) + 1, len(planes)) - top
    column_count = min(int(point[_X] + radius) + 1, planes.shape[2] - LANES) - left
    weight_sum = dy_sum = dx_sum = make_lanes(0, 0, 0, 0)
    for column in range(0, column_count, LANES):
        dx = make_lanes(0, 1, 2, 3) + (float32(left + column) - point[_X])
        for row in range(row_count):
            dy = float32(top + row) - point[_Y]
            squared_distance = make_lanes(0, 0, 0, 0)
            for channel in range(len(channels)):
                difference = load_lanes(planes, (top + row, channel, left + column)) - point[_COLOR + channel]
                squared_distance += difference * difference
            is_in_disk = dx * dx <= radius * radius - dy * dy
            weight = select_lanes(is_in_disk & (squared_distance <= color_radius * color_radius), 1, 0)
            store_vector(weights, (row, column), weight)
            weight_sum += weight
            dy_sum += weight * dy
            dx_sum += weight * dx
    normalizer = float32(1) / max(reduce_sum(weight_sum), float32(1))
    squared_shift = float32(0)
    for channel in range(len(channels)):
        color_sum = make_lanes(0, 0, 0, 0)
        for column in range(0, column_count, LANES):
            for row in range(row_count):
                difference = load_lanes(planes, (top + row, channel, left + column)) - point[_COLOR + channel]
                color_sum += difference * load_lanes(weights, (row, column))
        squared_shift += _move_point(
            point, _COLOR + channel, reduce_sum(color_sum) * normalizer, color_radius
        )
    squared_shift += _move_point(point, _Y, reduce_sum(dy_sum) * normalizer, radius)
    return squared_shift + _move_point(point, _X, reduce_sum(dx_sum) * normalizer, radius)


@inline
def _move_point(point: np.ndarray, axis: int, step: float32, bandwidth: float32) -> float32:
    point[uint64(axis)] += step
    return (step / bandwidth) ** 2
