"""Conversion of label maps to region tables, graphs, polygons and pooled values."""

import math
from collections.abc import Iterable, Sequence
from importlib.util import find_spec
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from qemsp_cli.api.label_stack import ArrayLabelStack
from qemsp_cli.api.validation import (
    as_2d_array,
    as_list,
    as_numeric_array,
    check_optional_scalar,
    decode_mask,
)
from qemsp_cli.applications import PROPERTY_GROUPS
from qemsp_cli.applications.graph import build_stack_arrays, build_stack_tables
from qemsp_cli.applications.numbering import exclude_negative_ids, find_original_ids
from qemsp_cli.applications.polygons import trace_simplified_polygons
from qemsp_cli.applications.pooling import paint_stack, pool_stack
from qemsp_cli.applications.properties import PropertyRequest
from qemsp_cli.core.image import as_mask
from qemsp_cli.core.labeling import renumber_labels
from qemsp_cli.core.masks import can_be_class_map
from qemsp_cli.errors import InputError, check_number, make_missing_extra_error
from qemsp_cli.notices import emit_notice
from qemsp_cli.settings import Choice

Reduce = Literal["mean", "majority"]


def region_graph(
    labels: ArrayLike,
    image: ArrayLike,
    *,
    mask: ArrayLike | None = None,
    bands: bool = False,
    axes: str | None = None,
    properties: str | Iterable[str] | None = None,
    spacing: Sequence[float] | None = None,
) -> tuple[dict[str, NDArray[np.number]], dict[str, NDArray[np.number]]]:
    """Return the node and edge tables of the region adjacency graph, as columns for `pandas.DataFrame`.

    Args:
        labels: Region ids from any tool. Every value within the mask is a region.
        image: The values to measure, without scaling.
        mask: Zero at pixels that belong to no region.
        bands: Treat a fourth channel as data, not as alpha.
        axes: The image's axes, such as "CYX" or "ZYX". The other arrays omit C.
        properties: Any of "color", "texture" and "shape", as a list or separated by commas.
        spacing: The pixel size as (Y, X) or (Z, Y, X), for the gradient and the shape.

    Returns:
        Nodes: `label`, `area`, `centroid_y`, `centroid_x`, the half-open box `top`, `left`, `bottom`,
        `right`, `perimeter` in pixel sides, and `mean_C` and `std_C` for each channel C from 0.
        Edges: `source` < `target`, and the `length` of their border in pixel sides.
        A volume counts voxels and their faces, and adds `centroid_z`, `front` and `back`. A stack adds
        `image` to both tables.
        "color" adds CIELAB's `lab_mean_l` to `lab_std_b`, except for bands, and `min_C` and `max_C`.
        "texture" adds `gradient_mean`, `gradient_std` and, in 2-D, the histogram `lbp_0` to `lbp_9`.
        "shape" adds scikit-image's `extent`, `axis_major_length`, `axis_minor_length` and, in 2-D,
        `eccentricity` and `orientation`.

    Example:
        >>> nodes, edges = qemsp_cli.region_graph([[1, 1, 2]], [[10, 20, 60]])
        >>> nodes["mean_0"].tolist(), edges["length"].tolist()
        ([15.0, 60.0], [1])
    """
    stack = ArrayLabelStack(labels, mask, axes, spacing)
    request = PropertyRequest(_parse_properties(properties), bands, stack.spacing)
    values, is_valid = stack.extract_values(image, bands)
    nodes, edges = build_stack_tables(stack.ids, is_valid, values, request)
    if not stack.is_stack:
        del nodes["image"], edges["image"]
    return nodes, edges


def _parse_properties(properties: str | Iterable[str] | None) -> list[str]:
    names = properties.split(",") if isinstance(properties, str) else properties
    groups = [] if names is None else as_list("properties", names)
    return [Choice(PROPERTY_GROUPS).validate("properties", group) for group in groups]


def graph_arrays(
    labels: ArrayLike,
    image: ArrayLike,
    *,
    mask: ArrayLike | None = None,
    bands: bool = False,
    axes: str | None = None,
    properties: str | Iterable[str] | None = None,
    spacing: Sequence[float] | None = None,
) -> dict[str, NDArray[np.number]]:
    """Return the region adjacency graph of every image, as arrays for torch_geometric and networkx.

    Args:
        labels: Region ids from any tool. The nonnegative ids within the mask are the nodes, in order.
        image: The values to measure, without scaling.
        mask: Zero at pixels that belong to no region. For a masked result, pass `labels != 0`.
        bands: Treat a fourth channel as data, not as alpha.
        axes: The image's axes, such as "NYXC" for a stack. The other arrays omit C.
        properties: As for `region_graph`. Their columns are appended to `x`, in the order of its table.
        spacing: As for `region_graph`.

    Returns:
        For each node `x` (mean channels), `pos` (the centroid, as Y, X or Z, Y, X) and `area`.
        `edge_index` is (2, E), sorted, with both directions and nodes from 0 within each image, and
        `edge_length` counts each border's pixel sides. Image i has the nodes from `node_ptr[i]` to
        `node_ptr[i + 1]`, and likewise its edges by `edge_ptr`. Indices and areas are int64, others float32.

    Example:
        >>> graph = qemsp_cli.graph_arrays([[1, 2, 3]], [[10, 20, 60]])
        >>> graph["edge_index"].tolist()
        [[0, 1, 1, 2], [1, 0, 2, 1]]
    """
    stack = ArrayLabelStack(labels, mask, axes, spacing)
    request = PropertyRequest(_parse_properties(properties), bands, stack.spacing)
    values, is_valid = stack.extract_values(image, bands)
    return build_stack_arrays(stack.ids, exclude_negative_ids(stack.ids, is_valid), values, request)


def polygons(
    labels: ArrayLike, *, mask: ArrayLike | None = None, tolerance: float = 0
) -> dict[int, dict[str, Any]]:
    """Return the outline of every region along pixel edges, including its holes.

    Args:
        labels: (H, W) ids from any tool. Every nonnegative id within the mask is a region.
        mask: Zero at pixels that belong to no region. For a masked result, pass `labels != 0`.
        tolerance: Simplify the outlines by about this many pixels, such as 1.5. Adjacent regions still
            share their borders. Needs the `geo` extra.

    Returns:
        A GeoJSON geometry for each id, in order, for `shapely.geometry.shape`: a Polygon, or a
        MultiPolygon for a region of several components. Points are (x, y) from the top left corner.

    Example:
        >>> qemsp_cli.polygons([[1, 1, 2]])[2]
        {'type': 'Polygon', 'coordinates': [[(2.0, 0.0), (2.0, 1.0), (3.0, 1.0), (3.0, 0.0), (2.0, 0.0)]]}
    """
    tolerance = check_number("tolerance", tolerance, 0, math.inf)
    if tolerance and not find_spec("shapely"):
        raise make_missing_extra_error("tolerance", "geo")
    ids = np.asarray(as_2d_array("labels", labels))
    is_region = exclude_negative_ids(ids, as_mask(decode_mask(mask), ids.shape))
    renumbered, region_count = renumber_labels(ids, is_region)
    original_ids = find_original_ids(renumbered, region_count, ids)
    geometries = trace_simplified_polygons(renumbered, tolerance)
    return {int(original_ids[label]): geometry for label, geometry in geometries.items()}


def pool(
    labels: ArrayLike,
    values: ArrayLike,
    reduce: Reduce | None = None,
    ignore: float | None = None,
    *,
    mask: ArrayLike | None = None,
    axes: str | None = None,
) -> NDArray[np.number]:
    """Return `values` reduced to one row per label, in the node order of `graph_arrays`.

    Args:
        labels: Region ids from any tool. Every nonnegative id within the mask gets a row.
        values: (H, W), (H, W, C) or (C, H, W), such as a network's scores or a mask. A smaller map is
            upsampled by nearest neighbor, without allocating the full-size array.
        reduce: "mean", or for classes "majority", where the lowest class wins a tie. By default it is
            "majority" for a Pillow palette image, and else "mean", with a warning if they may be classes.
        ignore: Pixels with this value in every channel are excluded, like those with NaN. A region with
            no other pixels gets this value, or NaN if it is None.
        mask: Zero at pixels that belong to no region.
        axes: The axes of `values`, such as "CYX" or "NCYX". Labels and mask omit C. The rows of a
            stack's images are concatenated. Without C, the order that matches the labels is used.

    Returns:
        (k,) or (k, C). A majority has the values' dtype. Means are float32 for float32 values, else float64.

    Example:
        >>> labels = np.array([[1, 1, 2, 2]])
        >>> qemsp_cli.pool(labels, [[0, 7, 0, 0]], "majority", ignore=0).tolist()
        [7, 0]
    """
    has_palette = getattr(values, "mode", None) == "P"
    reduction = reduce or ("majority" if has_palette else "mean")
    Choice(get_args(Reduce)).validate("reduce", reduction)
    if has_palette and reduction == "mean":
        raise InputError("values has a palette, whose indices cannot be averaged; pass reduce='majority'")
    check_optional_scalar("ignore", ignore)
    stack = ArrayLabelStack(labels, mask, axes)
    array = as_numeric_array("values", values)
    value_maps = stack.to_channels_last(array)
    table = pool_stack(stack.ids, exclude_negative_ids(stack.ids, stack.mask), value_maps, reduction, ignore)
    if reduce is None and not has_palette and can_be_class_map(np.asarray(value_maps), ignore):
        emit_notice("values may be classes, but are averaged; pass reduce='majority' or reduce='mean'")
    return table if array.ndim > len(stack.axes) else table[:, 0]


def paint(
    labels: ArrayLike,
    table: ArrayLike,
    *,
    mask: ArrayLike | None = None,
    fill: float = 0,
    axes: str | None = None,
) -> NDArray[np.number]:
    """Return an array in which every pixel has its label's row of `table`: the inverse of `pool`.

    Args:
        labels: As for `pool`.
        table: (k,) or (k, C), a row for each label, in order.
        mask: As for `pool`.
        fill: The value of pixels that belong to no region.
        axes: The axes of the result, as for `pool`.

    Example:
        >>> qemsp_cli.paint([[1, 1, 2]], [0.5, 0.25]).tolist()
        [[0.5, 0.5, 0.25]]
    """
    check_optional_scalar("fill", fill)
    # `paint_stack` rejects a stack that is mistaken for a volume, because its images repeat their ids.
    stack = ArrayLabelStack(labels, mask, axes or ("ZYX" if np.ndim(labels) == 3 else None))
    rows = np.asarray(table)
    if rows.ndim not in (1, 2) or rows.dtype.kind not in "biuf":
        raise InputError(
            f"table must be numbers of shape (k,) or (k, C), not {rows.dtype} of shape {rows.shape}"
        )
    return stack.to_caller_axes(
        paint_stack(stack.ids, exclude_negative_ids(stack.ids, stack.mask), rows, fill)
    )
