"""Rendering of one label map in the boundaries, mean, random or errors style, or of its truth."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from qemsp_cli.core.image import Image, check_shape
from qemsp_cli.core.measures import compute_moments
from qemsp_cli.core.scaling import to_display_uint8
from qemsp_cli.draw import layers, views
from qemsp_cli.draw.views import sample_view
from qemsp_cli.errors import InputError
from qemsp_cli.metrics.superpixel import compute_tolerance_radii
from qemsp_cli.metrics.truth import Truth, drop_empty_truths

_RANDOM_COLOR_COUNT = 65521  # a prime, so that ids which pack RGB channels rarely share a color


class RenderStyle(NamedTuple):
    """The appearance options of `render`. The field names match the command's options."""

    style: str = "boundaries"
    color: layers.Color | None = None
    width: int | None = None
    tolerance: int = 2


class LabelRenderer:
    """Renders uint8 RGB views of labels 1..region_count, computing colors and errors once for all views."""

    def __init__(
        self,
        labels: np.ndarray,
        region_count: int,
        image: Image | None,
        options: RenderStyle,
        truths: Sequence[Truth] = (),
        spacing: Sequence[float] | None = None,
        ids: ArrayLike = (),  # of labels 1..region_count, for the random style
    ) -> None:
        self._labels = labels
        self._options = options
        self._spacing = spacing or (1.0,) * labels.ndim
        self._errors: tuple[np.ndarray, np.ndarray, int] | None = None
        self._palette: np.ndarray | None = None
        self._outlined_maps = [labels]
        self._line_color = options.color or "black"
        if options.style == "random":
            color_indices = (np.asarray(ids).astype(np.int64) - 1) % _RANDOM_COLOR_COUNT
            self._palette = _build_palette(_generate_random_colors()[color_indices])
            return
        if image is None:
            raise InputError(f"style {options.style!r} requires an image; pass image, or use style 'random'")
        check_shape("label map", labels.shape, image.shape)
        self._colors = to_display_colors(image)
        if not options.color:  # chosen from the entire image, so that all its views have the same color
            self._line_color = layers.choose_line_color(self._colors, labels)
        if options.style == "truth":
            self._outlined_maps = [truth.filled_labels.astype(np.int32) for truth in truths]
        elif options.style == "mean":
            self._palette = _build_palette(compute_moments(labels, region_count, self._colors)[0].round())
        elif options.style == "errors":
            if not (truths := drop_empty_truths(truths)):
                raise InputError("style 'errors' requires ground truth, but truths is empty")
            radii = compute_tolerance_radii(options.tolerance, self._spacing)
            line_width = (options.width or layers.choose_line_width(labels.shape)) if labels.ndim == 2 else 1
            self._errors = layers.count_error_votes(labels, region_count, truths, radii, line_width // 2)

    def render_full(self) -> np.ndarray:
        """Return an image at its original size, or three orthogonal slices of a volume."""
        if self._labels.ndim == 2:
            return self._render_view(())
        slice_views = views.build_slice_views(self._labels, self._spacing)
        return views.assemble_slices(*map(self._render_view, slice_views))

    def render_upscaled(self) -> np.ndarray:
        """Return the same as `render_full`, but upscale a small 2-D image to the minimum panel size."""
        shape = self._labels.shape
        is_small = len(shape) == 2 and views.choose_panel_scale(shape) > 1
        return self.render_detail((0, 0, shape[1], shape[0])) if is_small else self.render_full()

    def render_detail(self, box: views.Box) -> np.ndarray:
        """Return `box` magnified. Lines are drawn after the magnification, so they stay thin."""
        if self._labels.ndim != 2:
            raise InputError(f"zoom requires a 2-D image, not a volume of shape {self._labels.shape}")
        return self._render_view(views.build_detail_view(self._labels.shape, box))

    def _render_view(self, view: views.View) -> np.ndarray:
        labels = sample_view(self._labels, view)
        _, color, width, _ = self._options
        if self._palette is not None:
            canvas = self._palette.take(labels, axis=0)
        else:
            canvas = copy_as_rgb(sample_view(self._colors, view))
            if not labels.all():
                np.floor_divide(canvas, 3, out=canvas, where=(labels == 0)[..., np.newaxis])
        if self._errors is None:
            if self._palette is None or color or width:
                for outlined in self._outlined_maps:
                    layers.draw_boundaries(canvas, sample_view(outlined, view), self._line_color, width)
            return canvas
        leaked, missed, annotator_count = self._errors
        layers.convert_to_light_gray(canvas.reshape(-1))
        layers.draw_boundaries(canvas, labels, color or layers.ERROR_LINE_COLOR, width)
        layers.draw_errors(canvas, sample_view(leaked, view), sample_view(missed, view), annotator_count)
        if view:  # in a magnified view, lines are too thin to hide an error
            layers.draw_boundaries(canvas, labels, color or "black", width)
        return canvas


def to_display_colors(image: Image) -> np.ndarray:
    """Return `image` as uint8 with 1 or 3 channels. Other band counts are averaged in three groups."""
    values = to_display_uint8(image)
    if image.channel_count in (1, 3):
        return values
    groups = np.array_split(np.arange(max(image.channel_count, 3)) % image.channel_count, 3)
    grouped_bands = [values[..., group[0] : group[-1] + 1] for group in groups]
    means = [bands.sum(axis=-1, dtype=np.uint32) // bands.shape[-1] for bands in grouped_bands]
    return np.stack(means, axis=-1, dtype=np.uint8, casting="unsafe")


def copy_as_rgb(colors: np.ndarray) -> np.ndarray:
    """Return a (..., 3) copy of (..., 1) gray or (..., 3) RGB `colors`."""
    return np.concatenate([colors] * (3 // colors.shape[-1]), axis=-1)


@cache
def _generate_random_colors() -> np.ndarray:
    """Return a fixed table of RGB colors, so that a class has one color in all images."""
    return np.random.default_rng(0).integers(40, 256, (_RANDOM_COLOR_COUNT, 3))


def _build_palette(colors: np.ndarray) -> np.ndarray:
    """Return (n, 1 or 3) region `colors` as an (n + 1, 3) uint8 lookup table, with black for label 0."""
    return copy_as_rgb(np.concatenate([np.zeros((1, colors.shape[1])), colors]).astype(np.uint8))
