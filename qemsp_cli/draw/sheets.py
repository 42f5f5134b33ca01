"""Comparison sheets: a grid of captioned panels, each with an optional magnified detail."""

import math
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.util import find_spec
from itertools import batched
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from qemsp_cli.draw.layers import Color
from qemsp_cli.draw.views import Box, build_detail_view, choose_panel_scale, clip_box
from qemsp_cli.errors import InputError

_MAX_COLUMNS = 4
_MIN_FONT_SIZE = 13  # only a caption that is wider than its panel is smaller
_FRAME_COLOR = (230, 20, 20)


def compose_sheet(
    panels: list[np.ndarray],
    captions: Sequence[str],
    zoom: Box | None,
    details: list[np.ndarray] | None,
    legend: Mapping[str, Color] | None = None,
) -> np.ndarray:
    """Return a uint8 RGB grid of `panels`. With `zoom` but no `details`, the panels' pixels are magnified."""
    if len(shapes := {panel.shape for panel in panels}) != 1:
        raise InputError(f"panels must be one or more images of equal shape, not of shapes {sorted(shapes)}")
    if len(panels) != len(captions):
        raise InputError(f"captions has length {len(captions)}; expected {len(panels)}, one per panel")
    if zoom is None:
        cells = [_upsample_panel(panel) for panel in panels]
    else:
        details = details or [panel[build_detail_view(panel.shape, zoom)] for panel in panels]
        cells = [_attach_detail(panel, zoom, detail) for panel, detail in zip(panels, details, strict=True)]
    height, width = cells[0].shape[:2]
    gap = max(6, width // 60)
    font_size = max(_MIN_FONT_SIZE, width // 26)
    text_width = max(_load_font(font_size).getlength(line) for text in captions for line in text.split("\n"))
    font_size = max(6, min(font_size, int(font_size * width / max(text_width, 1))))
    line_count = max(text.count("\n") + 1 for text in captions)
    x_step, y_step = width + gap, height + round(line_count * font_size * 1.35) + 2 * gap
    row_count = math.ceil(len(cells) / _MAX_COLUMNS)
    column_count = math.ceil(len(cells) / row_count)

    grid_width = column_count * x_step + gap
    footer = np.empty((0, grid_width, 3), np.uint8)
    if legend:
        footer = _render_legend(legend, grid_width, max(font_size, _MIN_FONT_SIZE))

    # Pillow draws only the text: a page in its memory would be copied several times.
    page = np.full((row_count * y_step + gap + len(footer), *footer.shape[1:]), 255, np.uint8)
    page[len(page) - len(footer) :] = footer
    margin = gap + (page.shape[1] - grid_width) // 2
    for row, items in enumerate(batched(zip(cells, captions, strict=True), column_count, strict=False)):
        top = gap + row * y_step
        caption_strip = Image.new("RGB", (page.shape[1], y_step - height), "white")
        draw_text = ImageDraw.Draw(caption_strip).multiline_text
        for column, (cell, caption) in enumerate(items):
            left = margin + column * x_step
            page[top : top + height, left : left + width] = np.atleast_3d(cell)[..., :3]
            position = (left + width / 2, gap)
            draw_text(position, caption, "black", _load_font(font_size), "ma", font_size // 3, "center")
        page[top + height : top + y_step] = caption_strip
    return page


def _render_legend(legend: Mapping[str, Color], min_width: int, font_size: int) -> np.ndarray:
    """Return an RGB strip with a color swatch and a label for each entry of `legend`."""
    font = _load_font(font_size)
    spans = [span for label, color in legend.items() for span in (("■ ", color), (f"{label}    ", "black"))]
    width = math.ceil(sum(font.getlength(text) for text, _ in spans))
    strip = Image.new("RGB", (max(min_width, width + 2 * font_size), 2 * font_size), "white")
    left = (strip.width - width + font_size) / 2
    for text, color in spans:
        ImageDraw.Draw(strip).text((left, 0), text, color, font)
        left += font.getlength(text)
    return np.asarray(strip)


def _upsample_panel(panel: np.ndarray) -> np.ndarray:
    scale = choose_panel_scale(panel.shape)
    return panel.repeat(scale, axis=0).repeat(scale, axis=1) if scale > 1 else panel


def _attach_detail(panel: np.ndarray, zoom: Box, detail_pixels: np.ndarray) -> np.ndarray:
    """Return the upscaled `panel` above its detail, with a frame on the `zoom` box and on the detail."""
    overview = Image.fromarray(_upsample_panel(panel)).convert("RGB")
    inset = Image.fromarray(detail_pixels).convert("RGB")
    scale = choose_panel_scale(panel.shape)
    stroke = max(2, overview.width // 240)
    zoom_bounds = [bound * scale for bound in clip_box(panel.shape, zoom)]
    for image, (left, top, right, bottom) in ((overview, zoom_bounds), (inset, [0, 0, *inset.size])):
        ImageDraw.Draw(image).rectangle((left, top, right - 1, bottom - 1), None, _FRAME_COLOR, stroke)
    cell = Image.new("RGB", (overview.width, overview.height + 2 * stroke + inset.height), "white")
    cell.paste(overview)
    cell.paste(inset, ((overview.width - inset.width) // 2, overview.height + 2 * stroke))
    return np.asarray(cell)


@cache
def _load_font(size: int) -> ImageFont.FreeTypeFont:
    """Return Matplotlib's font without its slow import. Pillow's default font lacks accented letters."""
    spec = find_spec("matplotlib")
    assert spec and spec.origin
    return ImageFont.truetype(Path(spec.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", size)
