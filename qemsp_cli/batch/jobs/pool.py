"""The implementation of `PoolJob`."""

import numpy as np

from qemsp_cli.applications.graph import build_stack_tables
from qemsp_cli.applications.pooling import cast_fill_value, choose_fill_value, paint_stack, pool_stack
from qemsp_cli.batch.jobs import PoolJob
from qemsp_cli.batch.jobs.auxiliary import attach_error_path
from qemsp_cli.batch.jobs.label_loader import FileLabelStack, LabelLoader
from qemsp_cli.batch.tasks import Task
from qemsp_cli.batch.workspace import Workspace
from qemsp_cli.core.masks import can_be_class_map, has_small_steps
from qemsp_cli.errors import InputError
from qemsp_cli.io.tables import encode_columns
from qemsp_cli.io.values import ValueRaster, read_values
from qemsp_cli.io.writers.tiff import encode_crs_sidecar
from qemsp_cli.notices import emit_notice


def process_image(job: PoolJob, task: Task, workspace: Workspace) -> None:
    """Write the task's --values, reduced per superpixel, in their original format."""
    loader = LabelLoader(task, job.read_options)
    [source] = task.sources["maps"]
    stack = loader.load_stack(source)
    values_path = task.sources["values"][0].require_path()
    values = read_values(values_path, loader.get_options(source), stack.metadata)
    array = values.array
    if values.mask is not None:
        array = np.ma.masked_array(array, np.broadcast_to(~values.mask[..., np.newaxis], array.shape))
    ignore = values.nodata if job.options["ignore"] is None else job.options["ignore"]
    with attach_error_path(values_path):
        reduction = job.options["reduce"] or _choose_reduction(values, job.options["ignore"])
        if reduction == "mean" and values.palette is not None:
            raise InputError("has a palette, whose indices cannot be averaged; use --reduce majority")
        if ignore is not None:
            ignore = cast_fill_value(ignore, array.dtype).item()  # as the input and output files store it
        value_maps = array if stack.is_stack else array[np.newaxis]
        table = pool_stack(stack.ids, stack.mask, value_maps, reduction, ignore)
        writer = workspace.create_writer()
        if "nodes" in writer.to_write:
            writer.write_bytes(
                "nodes", "csv", encode_columns(_build_node_table(stack, values, table, reduction, ignore))
            )
        if table.dtype.kind == "f" and array.dtype.kind != "f":  # much cheaper than rounding the pixels
            table = np.rint(np.nan_to_num(table)).astype(array.dtype)
        if "main" in writer.to_write:
            painted = paint_stack(stack.ids, stack.mask, table, choose_fill_value(ignore, table.dtype))
            file_format = job.options.get("format", values.suffix)  # set by the suffix of -o FILE
            writer.write_bytes("main", file_format, values.encode_pooled(painted, file_format))
    void = _format_void(array, ignore) if reduction == "majority" else ""
    crs_sidecar = encode_crs_sidecar(stack.metadata)
    writer.finish_image(stack.metadata.shape, crs_sidecar, k=len(table), reduce=reduction, ignore=void)


def _format_void(classes: np.ndarray, ignore: float | None) -> str:
    """Return the stored value of the pooled pixels without data, or "" if a class has that value too."""
    if ignore is None:
        return "" if np.any((classes == 0).all(axis=-1)) else "0"
    return str(255 * ignore if classes.dtype == bool else ignore)


def _build_node_table(
    stack: FileLabelStack, values: ValueRaster, table: np.ndarray, reduction: str, ignore: float | None
) -> dict[str, np.ndarray]:
    """Return each region's label, area and centroid, and its row of `table` in physical units."""
    nodes, _ = build_stack_tables(stack.ids, stack.mask, stack.ids[..., np.newaxis])
    columns = {name: nodes[name] for name in nodes if name.startswith(("label", "area", "centroid_"))}
    if values.scaling is not None:
        scales, offsets = values.scaling[:, np.array(values.has_data)]
        table = np.where((table == ignore).all(axis=1, keepdims=True), np.nan, table * scales + offsets)
    prefix = "value" if reduction == "mean" else "class"
    columns |= {f"{prefix}_{channel}": column for channel, column in enumerate(table.T)}
    if reduction == "majority" and table.shape[1] == 1:
        columns["class"] = columns.pop("class_0")
    return columns | {"image": nodes["image"]} if stack.is_stack else columns


def _choose_reduction(values: ValueRaster, ignore: float | None) -> str:
    """Return the default of --reduce, which is never "mean" for values that may be classes."""
    if values.is_categorical:
        return "majority"
    if values.scaling is not None:
        return "mean"
    if can_be_class_map(values.array, ignore):
        raise InputError(
            "may hold classes or scores; use --reduce majority for classes, masks and scribbles, "
            "or --reduce mean for scores"
        )
    is_integer_map = values.array.dtype.kind in "iu" and values.array.shape[-1] == 1
    if is_integer_map and values.array.any() and not has_small_steps(values.array[..., 0]):
        emit_notice(
            "its --values are integers that are averaged as scores; use --reduce majority for classes"
        )
    return "mean"
