"""Guidance for the `learned` preset: pixel embeddings and edge strengths from the bundled network."""

import math
from functools import partial

import numpy as np
import PIL.Image

from qemsp_cli.core.image import Image, check_not_volume
from qemsp_cli.core.scaling import scale_intensities
from qemsp_cli.errors import InputError
from qemsp_cli.methods.network.runtime import Prediction, load_network, predict_tiled, run_network

# Above a BSDS500 image's 154,000 pixels, because too low a resolution costs more accuracy than too high.
_MIN_AREA = 250_000
_MIN_SUPERPIXEL_SIDE = 8  # in pixels of the network input
_SAMPLE_SIZE = 10_000  # pairs of adjacent pixels, along each axis
_MAX_GRAPHIC_EDGE_FRACTION = 0.2  # of those pairs that differ at all
# The mean squared difference over its 90th percentile. BSDS500 train reaches 5.
_MIN_GRAPHIC_PEAKEDNESS = 6


def check_supported(image: Image) -> None:
    """Raise InputError unless the network is installed and accepts `image`."""
    check_not_volume(image, "the learned preset")
    if not image.is_color:
        raise InputError(
            f"preset learned requires RGB or gray, not {image.channel_count} bands; use preset best"
        )
    load_network()


def is_graphic(image: Image) -> bool:
    """Return whether `image` is mostly flat, or a few sharp edges dominate it as in no natural photograph.

    The network, which was trained on photographs, misplaces the edges of such an image and ignores its lines.
    """
    pixels = _to_uint8(image)
    mask = np.broadcast_to(True, image.shape) if image.mask is None else image.mask
    step = math.prod(image.shape) // _SAMPLE_SIZE + 1
    samples = []
    for values, is_valid in ((pixels, mask), (pixels.swapaxes(0, 1), mask.T)):
        rows = values[::step].astype(np.float32)
        squares = np.square(np.diff(rows, axis=1)) @ np.full(rows.shape[2], 1 / rows.shape[2], np.float32)
        samples.append(squares[is_valid[::step, 1:] & is_valid[::step, :-1]])
    squares = np.concatenate(samples)
    if np.count_nonzero(squares) <= _MAX_GRAPHIC_EDGE_FRACTION * len(squares):
        return True
    return squares.mean() > _MIN_GRAPHIC_PEAKEDNESS * (np.quantile(squares, 0.9) + 1)


def predict_guidance(image: Image, superpixel_side: float, threads: int = 1) -> Prediction:
    """Return the network's prediction for `image`, downsampled by `choose_downsampling_factor`."""
    network = load_network()
    factor = choose_downsampling_factor(image.area, superpixel_side)
    pixels, mask = _downsample_image(_to_uint8(image), image.mask, factor)
    return predict_tiled(partial(run_network, network), pixels, mask, threads)


def choose_downsampling_factor(area: int, superpixel_side: float) -> int:
    """Return the integer factor that reduces an image of `area` pixels to about the network's training scale.

    Up to 3,900 superpixels it depends only on `area`, so the counts of a sweep reuse one prediction.
    """
    factor = math.isqrt(area // _MIN_AREA)
    while factor > 1 and superpixel_side < factor * _MIN_SUPERPIXEL_SIDE:
        factor //= 2
    return max(factor, 1)


def _to_uint8(image: Image) -> np.ndarray:
    """Return uint8 pixels, scaled like the QEM features so that the unit of a gray image has no effect."""
    pixels = scale_intensities(image, display_scaling=False)
    if pixels.dtype == np.uint8:
        return pixels
    return np.rint(pixels.clip(0, 255, out=pixels), out=pixels).astype(np.uint8)


def _downsample_image(
    pixels: np.ndarray, mask: np.ndarray | None, factor: int
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the mean of the unmasked pixels in each cell, and a mask of the mostly unmasked cells."""
    if factor == 1:
        return pixels, mask
    bitmap = PIL.Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    size = -(-bitmap.width // factor), -(-bitmap.height // factor)
    if mask is not None:
        bitmap.putalpha(PIL.Image.fromarray(mask))  # Pillow weights the colors by alpha
    cells = np.atleast_3d(np.asarray(bitmap.resize(size, PIL.Image.Resampling.HAMMING)))
    if mask is None:
        return cells, None
    return cells[..., :-1], cells[..., -1] > cells[..., -1].max() // 2
