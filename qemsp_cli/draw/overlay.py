"""The uint8 RGB boundary overlays that --overlay writes, for images, streamed rasters and stacks."""

import math
from collections.abc import Callable

import numpy as np

from qemsp_cli.core.image import Image
from qemsp_cli.draw.renderer import LabelRenderer, RenderStyle, copy_as_rgb, to_display_colors

_MAX_CONTACT_IMAGES = 64
_CELL_GAP = 4
_MAX_PIXELS, _MAX_SIDE = 25_000_000, 30_000  # within the limits of common image viewers
_STRIP_PIXELS = 1 << 22


def render_overlay(labels: np.ndarray, image: Image, style: RenderStyle) -> np.ndarray:
    """Return `image` with the boundaries of `labels` drawn on it. Label 0 is darkened."""
    return _create_renderer(labels, image, style).render_full()


def render_downsampled_overlay(
    labels: np.ndarray, read_rows: Callable[[slice], Image], style: RenderStyle
) -> np.ndarray:
    """Return the overlay of a streamed raster, downsampled by an integer factor.

    `read_rows` returns a strip of the image, with the intensity scaling of the entire raster.
    """
    import PIL.Image

    height, width = labels.shape
    factor = math.ceil(max(math.sqrt(height * width / _MAX_PIXELS), max(height, width) / _MAX_SIDE))
    rows, columns = (np.minimum(np.arange(0, side, factor) + factor // 2, side - 1) for side in labels.shape)
    colors = np.empty((len(rows), len(columns), 3), np.uint8)
    sampled_labels = np.empty((len(rows), len(columns)), np.int32)
    step = max(_STRIP_PIXELS // (width * factor), 1)
    for top in range(0, len(rows), step):
        strip = to_display_colors(read_rows(slice(top * factor, min((top + step) * factor, height))))
        downsampled = PIL.Image.fromarray(strip[..., 0] if strip.shape[2] == 1 else strip).reduce(factor)
        colors[top : top + step] = copy_as_rgb(np.atleast_3d(np.asarray(downsampled)))
        sampled_labels[top : top + step] = labels[rows[top : top + step]][:, columns]
    image = Image(colors, None, True, (1.0, 1.0))
    return LabelRenderer(sampled_labels, 0, image, style._replace(width=style.width or 1)).render_full()


def render_stack_overlay(
    stack: np.ndarray, get_image: Callable[[int], Image], style: RenderStyle
) -> np.ndarray:
    """Return a contact sheet of the overlays of an (N, ...) `stack` of label maps."""
    return render_contact_sheet(
        len(stack), lambda index: _create_renderer(stack[index], get_image(index), style)
    )


def render_contact_sheet(image_count: int, get_renderer: Callable[[int], LabelRenderer]) -> np.ndarray:
    """Return a grid of the first images of a stack, limited by `_MAX_CONTACT_IMAGES` and `_MAX_PIXELS`."""
    first_cell = get_renderer(0).render_upscaled()
    height, width = first_cell.shape[:2]
    cell_count = min(image_count, _MAX_CONTACT_IMAGES, max(_MAX_PIXELS // (height * width), 1))
    column_count = math.ceil(math.sqrt(cell_count))
    row_count = math.ceil(cell_count / column_count)
    y_step, x_step = height + _CELL_GAP, width + _CELL_GAP
    page = np.full((row_count * y_step - _CELL_GAP, column_count * x_step - _CELL_GAP, 3), 255, np.uint8)
    for index in range(cell_count):
        top, left = index // column_count * y_step, index % column_count * x_step
        cell = get_renderer(index).render_upscaled() if index else first_cell
        page[top : top + height, left : left + width] = cell
    return page


def _create_renderer(labels: np.ndarray, image: Image, style: RenderStyle) -> LabelRenderer:
    return LabelRenderer(np.asarray(labels), 0, image, style, spacing=image.spacing)
