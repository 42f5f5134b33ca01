"""The output files of one label map: labels, overlay, region tables, graph and polygons."""

from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from threading import Lock
from typing import Any

import numpy as np

from qemsp_cli.applications.graph import (
    build_region_arrays,
    build_region_tables,
    build_stack_arrays,
    build_stack_tables,
)
from qemsp_cli.applications.properties import PropertyRequest, Table
from qemsp_cli.batch.jobs.auxiliary import read_layers
from qemsp_cli.batch.jobs.image_loaders import (
    ImageLoader,
    InMemoryImageLoader,
    StackLoader,
    StreamedImageLoader,
)
from qemsp_cli.batch.tasks import Source
from qemsp_cli.batch.workspace import OutputWriter, Workspace
from qemsp_cli.core.lazy_array import LazyArray
from qemsp_cli.core.measures import iter_windows
from qemsp_cli.io.georeferencing import attach_georeference
from qemsp_cli.io.metadata import ImageMetadata
from qemsp_cli.io.options import ReadOptions
from qemsp_cli.io.tables import encode_columns
from qemsp_cli.io.writers.encode import check_format, write_graphs
from qemsp_cli.io.writers.png import encode_png
from qemsp_cli.io.writers.polygons import check_polygons, select_polygon_format, write_polygons
from qemsp_cli.notices import emit_notice
from qemsp_cli.resources import get_cpu_count

_GRAPH_CHUNK_PIXELS = 1 << 19  # small enough for the tables of a stack's chunk to stay in the CPU cache


def choose_label_format(
    requested_format: str | None, metadata: ImageMetadata, output_types: Collection[str], label_count: int = 0
) -> str:
    """Return the file format of the labels. Raise InputError if an output cannot represent the image."""
    file_format = requested_format or metadata.label_format
    check_format(file_format, metadata, label_count)
    if metadata.georeference and file_format != "tif":
        emit_notice(
            f"is georeferenced, but {file_format} labels have no coordinates; --format tif keeps them"
        )
    if "polygons" in output_types:
        check_polygons(metadata)
    return file_format


def write_overlays_from_stored_labels(
    loader: InMemoryImageLoader, options: ReadOptions, workspace: Workspace
) -> None:
    """Finish the rebuilds that need only an overlay from their stored labels, and remove them."""
    for value, (_, target, plan) in list(workspace.rebuilds.items()):
        if plan.to_write == {"overlay"}:
            source = Source(f"{target.directory}/{plan.row.file}", is_qemsp_output=True)
            labels = read_layers(source, options, loader.metadata)[0].ids
            writer = workspace.create_writer(value)
            _write_overlay(writer, loader, np.ascontiguousarray(labels, np.int32))
            writer.finish_image(labels.shape)
            del workspace.rebuilds[value]


def _write_overlay(writer: OutputWriter, loader: ImageLoader, labels: np.ndarray) -> None:
    from qemsp_cli.draw.renderer import RenderStyle

    color, width = writer.options.line_color, writer.options.line_width
    style = RenderStyle(color=color or None, width=int(float(width)) if width else None)
    writer.write_bytes("overlay", "png", encode_png(loader.render_overlay(labels, style)))


class LabelOutputs:
    """Writes one label map's files. `parent_labels` is the next nested level, or empty for the coarsest."""

    def __init__(
        self, loader: ImageLoader, labels: np.ndarray, parent_labels: np.ndarray | None = None
    ) -> None:
        self._loader = loader
        self._labels = labels
        self._parent_labels = parent_labels
        self._is_stack = isinstance(loader, StackLoader)
        self.region_count = int(labels.max())

    def write_files(self, writer: OutputWriter, file_format: str, threads: int | None) -> None:
        """Write the outputs in `writer.to_write`, with the labels in `file_format`."""
        if "main" in writer.to_write:
            self._loader.write_labels(writer, "main", self._labels, file_format)
        if "overlay" in writer.to_write:
            _write_overlay(writer, self._loader, self._labels)
        if "graph" in writer.to_write:
            with writer.create_file("graph", "npz") as path:
                write_graphs(path, self._build_graphs(writer.options.graph_properties, threads))
        if writer.to_write.isdisjoint(("nodes", "edges", "polygons")):
            return
        build_tables = cache(self._build_tables)
        for index, output_type in enumerate(("nodes", "edges")):
            if output_type in writer.to_write:
                table = build_tables(writer.options.node_properties)[index]
                writer.write_bytes(output_type, "csv", encode_columns(table))
        if "polygons" in writer.to_write:
            nodes, _ = build_tables(writer.options.polygon_properties)
            tolerance = float(writer.options.simplify or 0)
            with writer.create_file("polygons", select_polygon_format(self._loader.metadata)) as path:
                write_polygons(path, self._labels, nodes, self._loader.metadata, tolerance)

    def _create_request(self, properties: str) -> PropertyRequest:
        loader = self._loader
        scalings = loader.image.scalings if isinstance(loader, StreamedImageLoader) else None
        metadata = loader.metadata
        return PropertyRequest(
            properties.split(), metadata.has_data_bands, metadata.spacing, loader.value_range, scalings
        )

    def _build_tables(self, properties: str) -> tuple[Table, Table]:
        request = self._create_request(properties)
        labels = self._labels
        if self._is_stack:
            mask: Any = LazyArray(labels.shape, lambda window: labels[window] != 0)
            nodes, edges = build_stack_tables(labels, mask, self._loader.values, request)
        else:
            nodes, edges = build_region_tables(labels, self.region_count, self._loader.values, request)
        if self._parent_labels is not None:
            nodes["parent"] = self._find_parents(self._parent_labels)[nodes.get("image", 0), nodes["label"]]
        return attach_georeference(nodes, self._loader.metadata), edges

    def _find_parents(self, parent_labels: np.ndarray) -> np.ndarray:
        """Return every region's label in `parent_labels`, as an (image count, region_count + 1) array."""
        labels = self._labels
        parents = np.zeros((len(labels) if self._is_stack else 1, self.region_count + 1), np.int32)
        for window in iter_windows(labels.shape) if parent_labels.size else ():
            image_indices = np.arange(window.start, window.stop).reshape(-1, *[1] * (labels.ndim - 1))
            parents[image_indices if self._is_stack else 0, labels[window]] = parent_labels[window]
        return parents

    def _build_graphs(self, properties: str, threads: int | None) -> list[Table]:
        """Return the graph arrays of the image, or of every chunk of a stack."""
        request = self._create_request(properties)
        if not self._is_stack:
            return [build_region_arrays(self._labels, self.region_count, self._loader.values, request)]
        step = max(_GRAPH_CHUNK_PIXELS // self._labels[0].size, 1)
        read_lock = Lock()

        def build_chunk(start: int) -> Table:
            with read_lock:
                values = self._loader.values[start : start + step]
            labels = self._labels[start : start + step]
            return build_stack_arrays(labels, labels != 0, values, request)

        with ThreadPoolExecutor(threads or get_cpu_count()) as executor:
            return list(executor.map(build_chunk, range(0, len(self._labels), step)))
