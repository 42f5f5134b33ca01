"""Rendering of label maps, and of comparison sheets, as RGB images."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from qemsp_cli.api.label_stack import ArrayLabelStack, LabelStack
from qemsp_cli.applications.numbering import find_original_ids
from qemsp_cli.core.labeling import renumber_labels
from qemsp_cli.draw.overlay import render_contact_sheet
from qemsp_cli.draw.renderer import LabelRenderer, RenderStyle
from qemsp_cli.draw.views import Box
from qemsp_cli.errors import InputError, check_integer
from qemsp_cli.settings import Choice

Style = Literal["boundaries", "mean", "random", "errors"]


def render(
    labels: ArrayLike,
    image: ArrayLike | None = None,
    style: Style = "boundaries",
    *,
    truths: ArrayLike | Sequence[ArrayLike] | None = None,
    mask: ArrayLike | None = None,
    color: str | tuple[int, ...] | None = None,
    width: int | None = None,
    zoom: tuple[int, int, int, int] | None = None,
    tolerance: int = 2,
    ignore_truth: int | None = None,
    bands: bool = False,
    value_range: tuple[float, float] | None = None,
    axes: str | None = None,
    spacing: Sequence[float] | None = None,
) -> NDArray[np.uint8]:
    """Return a label map rendered as uint8 RGB of shape (H, W, 3).

    A volume gives three orthogonal slices to scale, and a stack gives a grid of its first images.

    Args:
        labels: Region ids from any tool.
        image: Required for every style except "random".
        style: "boundaries" draws lines on the image; "mean" fills each region with its mean color, and
            "random" with a color that depends only on its id; "errors" shows missed truth boundaries in
            orange and leaked pixels in blue, with an opacity that increases with annotator agreement.
        truths: For "errors": a map of ids, or several.
        mask: Zero at pixels that belong to no region. They are drawn dark.
        color: The lines' color, as a name, "#rrggbb" or (r, g, b). By default one color per image:
            yellow, blue or magenta, whichever is most visible.
        width: The lines' width. By default 1 pixel, and more above 2,250 pixels a side. Passing `color`
            or `width` adds lines to the filled styles.
        zoom: (x, y, width, height) of a detail to magnify, with thin lines, instead of the full image.
        tolerance: For "errors", as in `evaluate`.
        ignore_truth: For "errors", as in `evaluate`.
        bands: Treat the image's channels as data bands, not as RGB or RGBA.
        value_range: The values to show as black and as white.
        axes: The image's axes, such as "CYX" or "ZYX". The other arrays omit C.
        spacing: The voxel size as (Z, Y, X).

    Example:
        >>> image = qemsp_cli.render([[1, 2]], np.full((1, 2, 3), 99, np.uint8), color="red")
        >>> image.tolist()
        [[[255, 0, 0], [99, 99, 99]]]
    """
    Choice(get_args(Style)).validate("style", style)
    width = None if width is None else check_integer("width", width, maximum=1000)
    options = RenderStyle(style, color, width, check_integer("tolerance", tolerance, minimum=0))
    stack = ArrayLabelStack(labels, mask, axes, spacing)
    stack.set_truths(truths if style == "errors" else None, ignore_truth)
    stack.set_image(None if style == "random" else image, bands, value_range)
    return next(render_views(stack, options, [_as_box(zoom)]))


def render_views(
    stack: LabelStack, options: RenderStyle, boxes: Sequence[Box | None]
) -> Iterator[np.ndarray]:
    """Yield a uint8 RGB view for every box, where None is the full image or a stack's contact sheet."""
    if stack.is_stack:
        if any(boxes):
            raise InputError(f"zoom requires one image, not a stack of {len(stack.ids)}")
        yield render_contact_sheet(len(stack.ids), partial(_create_renderer, stack, options))
        return
    renderer = _create_renderer(stack, options, 0)
    for box in boxes:
        yield renderer.render_detail(box) if box else renderer.render_full()


def _create_renderer(stack: LabelStack, options: RenderStyle, index: int) -> LabelRenderer:
    is_random = options.style == "random"
    image = None if is_random else stack.load_image(index)
    labels, region_count = renumber_labels(stack.ids[index], stack.get_mask(index))
    ids = find_original_ids(labels, region_count, stack.ids[index])[1:] if is_random else ()
    return LabelRenderer(labels, region_count, image, options, stack.load_truths(index), stack.spacing, ids)


def sheet(
    panels: Sequence[ArrayLike],
    captions: Sequence[str],
    zoom: tuple[int, int, int, int] | None = None,
    *,
    details: Sequence[ArrayLike] | None = None,
) -> NDArray[np.uint8]:
    """Return a captioned grid of equally sized uint8 RGB images, with at most four per row.

    Args:
        panels: The images, as returned by `render`.
        captions: One string per panel, of any number of lines.
        zoom: (x, y, width, height) of a detail to frame in every panel and to magnify below it.
        details: The results of `render` with the same `zoom`, which have thin lines. By default the
            panels are magnified, including their lines.

    Example:
        >>> panel = qemsp_cli.render(np.eye(300), style="random")
        >>> qemsp_cli.sheet([panel, panel], ["before", "after"]).shape
        (336, 618, 3)
    """
    from qemsp_cli.draw.sheets import compose_sheet

    if isinstance(captions, str) or not all(isinstance(caption, str) for caption in captions):
        raise InputError(f"captions must be a list of strings, one per panel, not {captions!r}")
    if details is not None:
        shapes = [np.shape(detail) for detail in details]
        if zoom is None or len(shapes) != len(panels) or len(set(shapes)) != 1:
            raise InputError(f"details requires zoom, and {len(panels)} images of equal shape, not {shapes}")
    detail_images = None if details is None else [_as_panel(detail) for detail in details]
    return compose_sheet([_as_panel(panel) for panel in panels], captions, _as_box(zoom), detail_images)


def _as_panel(image: ArrayLike) -> np.ndarray:
    array = np.asarray(image)
    if array.dtype != np.uint8 or array.ndim < 2 or array.shape[2:] not in ((), (3,), (4,)):
        raise InputError(
            f"a panel must be uint8 of shape (H, W, 3), not {array.dtype} of shape {array.shape}"
        )
    return array


def _as_box(zoom: Sequence[int] | None) -> Box | None:
    if zoom is None:
        return None
    if np.shape(zoom) != (4,):
        raise InputError(f"zoom must be (x, y, width, height), not {zoom!r}")
    x, y, width, height = (check_integer("every element of zoom", value, minimum=0) for value in zoom)
    return x, y, width, height
