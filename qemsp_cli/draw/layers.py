"""Layers drawn in place on an (H, W, 3) uint8 canvas: boundary lines and segmentation errors."""

from collections.abc import Sequence

import numpy as np

from qemsp_cli.core.adjacency import find_boundary_pixels
from qemsp_cli.core.measures import RegionSizes
from qemsp_cli.errors import InputError
from qemsp_cli.jit import inline, kernel
from qemsp_cli.metrics.bitset import dilate_bits, pack_bits, unpack_bits
from qemsp_cli.metrics.overlap import RegionPixels
from qemsp_cli.metrics.truth import Truth

Color = str | tuple[int, ...]

_SIDE_PER_LINE_WIDTH = 1500  # keeps lines visible when the image is scaled to fit a screen
# Yellow, blue and magenta suit dark images, light images, and those with both black and white areas.
_LINE_COLORS = np.array([(255, 255, 0), (0, 40, 190), (255, 0, 255)])
_LINE_COLOR_COSTS = np.array([0, 100, 200])  # per pixel, so that most images share one color
_RGB_TO_YCBCR = np.array([(0.299, -0.169, 0.5), (0.587, -0.331, -0.419), (0.114, 0.5, -0.081)])
_RGB_TO_CONTRAST = _RGB_TO_YCBCR * (1, 0.25, 0.55)  # chroma, above all Cb, hardly shows in a thin line
_MIN_CLEAR_CONTRAST = 100
_SAMPLE_SIZE = 509  # a prime, so that the sample spreads over the columns
# From Okabe and Ito's colorblind-safe palette.
_LEAK_COLOR, _MISS_COLOR = (0, 114, 178), (213, 94, 0)
ERROR_LINE_COLOR = "dimgray"
TRUTH_LINE_COLOR = "magenta"
_MIN_LEAK_OPACITY, _MIN_MISS_OPACITY = 0.25, 0.7


def choose_line_width(shape: Sequence[int]) -> int:
    """Return the default line width in pixels for an image of `shape`."""
    return max(1, round(max(shape) / _SIDE_PER_LINE_WIDTH))


def choose_line_color(colors: np.ndarray, labels: np.ndarray) -> Color:
    """Return the default line color that is most visible on the labeled pixels of (..., 1 or 3) `colors`."""
    indices = np.arange(_SAMPLE_SIZE) * labels.size // _SAMPLE_SIZE
    sample = colors.reshape(labels.size, -1)[indices[labels.flat[indices] != 0]]
    contrasts = np.linalg.norm((sample[:, np.newaxis] - _LINE_COLORS) @ _RGB_TO_CONTRAST, axis=2)
    costs = np.square(np.maximum(_MIN_CLEAR_CONTRAST - contrasts, 0)).sum(axis=0)
    return tuple(_LINE_COLORS[np.argmin(costs + len(sample) * _LINE_COLOR_COSTS)].tolist())


def draw_boundaries(canvas: np.ndarray, labels: np.ndarray, color: Color, width: int | None) -> None:
    """Draw the boundaries of `labels` on `canvas`."""
    width = width or choose_line_width(labels.shape)
    flags = np.empty(labels.shape[1] + width, bool)
    _draw_lines(labels, width, _parse_color(color), canvas.reshape(len(canvas), -1, copy=False), flags)


def _parse_color(color: Color) -> tuple[int, int, int]:
    from PIL import ImageColor

    try:
        red, green, blue, *_ = ImageColor.getrgb(color) if isinstance(color, str) else bytes(list(color))
    except ValueError, TypeError:
        raise InputError(f"color must be a name such as red, #rrggbb or (r, g, b), not {color!r}") from None
    return red, green, blue


@kernel
def _draw_lines(
    labels: np.ndarray, line_width: int, color: tuple[int, int, int], rows: np.ndarray, flags: np.ndarray
) -> None:
    """Draw a square at each pixel whose right or lower neighbor differs. One side only keeps lines thin.

    `rows` is the (H, 3·W) canvas, and `flags` is scratch space for W + `line_width` values.
    """
    height, width = labels.shape
    before, after = (line_width - 1) // 2, line_width // 2 + 1
    for y in range(height):
        row, below = labels[y], labels[min(y + 1, height - 1)]
        flags[:] = False
        for offset in range(line_width):
            shifted_flags = flags[offset:]
            for x in range(width - 1):
                shifted_flags[x] |= (row[x] != below[x]) | (row[x] != row[x + 1])
            shifted_flags[width - 1] |= row[-1] != below[-1]
        for line_y in range(max(y - before, 0), min(y + after, height)):
            _paint_row(rows[line_y], flags[before : before + width], color)


@inline
def _paint_row(row: np.ndarray, flags: np.ndarray, color: tuple[int, int, int]) -> None:
    """Set the flagged RGB pixels to `color`. Unlike a branch per pixel, the bit operations vectorize."""
    for x in range(len(flags)):
        bits = np.uint8(255 * flags[x])
        for channel in range(3):
            row[3 * x + channel] = row[3 * x + channel] & ~bits | color[channel] & bits


def create_error_legend(line_color: Color | None) -> dict[str, Color]:
    """Return the colors of the errors style by their meaning."""
    return {
        "True boundary": TRUTH_LINE_COLOR,
        "Missed boundary": _MISS_COLOR,
        "Leaked pixel": _LEAK_COLOR,
        "Superpixel boundary": line_color or ERROR_LINE_COLOR,
    }


def count_error_votes(
    labels: np.ndarray, region_count: int, truths: Sequence[Truth], radii: Sequence[int], line_radius: int
) -> tuple[np.ndarray, np.ndarray, int]:
    """Return the number of annotators for whom each pixel leaks, or is a missed boundary, and their total.

    Boundaries are matched at tolerance `radii`, and the missed ones are dilated by `line_radius`.
    """
    regions = RegionPixels(labels, RegionSizes(labels, region_count).area)
    beyond_tolerance = ~dilate_bits(pack_bits(find_boundary_pixels(labels)), radii)
    leaked, missed = np.zeros((2, *labels.shape), np.min_scalar_type(len(truths)))
    for truth in truths:
        majority = regions.count_overlaps(truth.labels, truth.max_label).find_majority_labels(region_count)
        _add_leak_votes(labels.reshape(-1), truth.labels.reshape(-1), majority, leaked.reshape(-1))
        missed_bits = truth.clear_void(truth.boundary, radii) & beyond_tolerance
        missed += unpack_bits(dilate_bits(missed_bits, [line_radius] * labels.ndim), labels.shape[-1])
    return leaked, missed, len(truths)


@kernel
def _add_leak_votes(labels: np.ndarray, truth: np.ndarray, majority: np.ndarray, votes: np.ndarray) -> None:
    for pixel in range(len(labels)):
        if truth[pixel] != majority[np.uint32(labels[pixel])] and truth[pixel] != 0:
            votes[pixel] += 1


@kernel
def convert_to_light_gray(flat_canvas: np.ndarray) -> None:
    """Convert a flattened canvas to light gray in place, as a background for the error colors."""
    for pixel in range(np.uint64(len(flat_canvas) // 3)):
        red, green, blue = 3 * pixel, 3 * pixel + 1, 3 * pixel + 2
        gray = np.uint16(flat_canvas[red] + flat_canvas[green] + flat_canvas[blue]) // np.uint16(6) + 120
        flat_canvas[red] = flat_canvas[green] = flat_canvas[blue] = gray


@kernel
def draw_errors(canvas: np.ndarray, leaked: np.ndarray, missed: np.ndarray, annotator_count: int) -> None:
    """Blend the error colors into `canvas`, with an opacity that increases with the (H, W) vote counts."""
    for y in range(len(canvas)):
        leak_votes, miss_votes = leaked[y], missed[y]
        for x in range(len(leak_votes)):
            if leak_votes[x]:
                _blend_pixel(canvas[y, x], _LEAK_COLOR, _MIN_LEAK_OPACITY, leak_votes[x] / annotator_count)
            if miss_votes[x]:
                _blend_pixel(canvas[y, x], _MISS_COLOR, _MIN_MISS_OPACITY, miss_votes[x] / annotator_count)


@inline
def _blend_pixel(pixel: np.ndarray, color: tuple[int, int, int], min_opacity: float, fraction: float) -> None:
    opacity = min_opacity + (1 - min_opacity) * fraction
    for channel in range(3):
        pixel[channel] = pixel[channel] * (1 - opacity) + opacity * color[channel] + 0.5
