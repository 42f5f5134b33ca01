"""The implementation of `SegmentJob`."""

import math
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain, pairwise
from typing import Any

import numpy as np

from qemsp_cli.batch.jobs import SegmentJob
from qemsp_cli.batch.jobs.auxiliary import get_input_path
from qemsp_cli.batch.jobs.image_loaders import (
    ImageLoader,
    InMemoryImageLoader,
    StackLoader,
    StreamedImageLoader,
)
from qemsp_cli.batch.jobs.image_reader import (
    ImageReader,
    check_two_dimensional,
    estimate_image_memory,
)
from qemsp_cli.batch.jobs.outputs import LabelOutputs, choose_label_format, write_overlays_from_stored_labels
from qemsp_cli.batch.tasks import Task
from qemsp_cli.batch.workspace import Workspace
from qemsp_cli.errors import InputError
from qemsp_cli.io.checks import check_pixel_limit
from qemsp_cli.io.images import read_depth, read_features, read_grayscale
from qemsp_cli.io.metadata import ImageMetadata
from qemsp_cli.io.writers.encode import check_format
from qemsp_cli.io.writers.tiff import encode_crs_sidecar
from qemsp_cli.methods.dispatch import SegmentationRequest, Segmentations
from qemsp_cli.methods.qem.features.channels import Guides
from qemsp_cli.notices import emit_notice
from qemsp_cli.resources import get_available_memory
from qemsp_cli.settings import Qem, Slic

_MIN_STREAMED_BYTES = 1 << 26  # smaller images skip the query of the available memory
_GUIDE_READERS = {"depth": read_depth, "features": read_features, "edges": read_grayscale}


def process_image(job: SegmentJob, task: Task, workspace: Workspace) -> None:
    """Segment the task's image, and write its outputs for every value of -k or --size."""
    with ExitStack() as exit_stack:
        reader = ImageReader(job, task, exit_stack)
        metadata = reader.metadata
        file_format = choose_label_format(job.options["format"], metadata, workspace.output_types)
        loader = _create_loader(job, task, reader)
        if isinstance(loader, InMemoryImageLoader):  # the labels of the other loaders may exceed the memory
            write_overlays_from_stored_labels(loader, job.read_options, workspace)
        if not workspace.rebuilds:
            return
        # All nested levels are computed: every level depends on the finest, and its table on the next one.
        levels = job.options["nested"]
        variable = job.variable and job.variable[0]
        request = SegmentationRequest(job.settings, variable, levels or workspace.values, bool(levels))
        if file_format == "png" and not isinstance(loader, StackLoader):
            counts = [request.resolve_count(value, loader.area) for value in workspace.values]
            check_format(file_format, metadata, max(counts))
        guides = {
            role: read_guide(path, job.read_options, metadata)
            for role, read_guide in _GUIDE_READERS.items()
            if (path := get_input_path(task, role))
        }
        results = loader.segment(request, Guides(reader.ids, **guides), workspace)
        for value, labels, parent_labels in _pair_levels(results, request.is_nested):
            if value not in workspace.rebuilds:
                continue
            outputs = LabelOutputs(loader, labels, parent_labels)
            if isinstance(loader, StackLoader):
                _report_stack_counts(request, value, labels)
            else:
                _report_count(request, value, outputs.region_count, loader.area)
            writer = workspace.create_writer(value)
            outputs.write_files(writer, file_format, workspace.threads)
            writer.finish_image(metadata.shape, encode_crs_sidecar(metadata), k=outputs.region_count)


def _can_stream(job: SegmentJob, task: Task) -> bool:
    return job.settings.can_stream and task.sources.keys() <= {"images", "mask"}


def check_metadata(job: SegmentJob, task: Task, metadata: ImageMetadata) -> None:
    """Raise InputError unless the image is within the limits, and the method and outputs support it."""
    max_pixels = job.read_options.max_pixels
    if job.extra_options.simplify and math.prod(metadata.shape) > max_pixels:
        raise InputError(
            f"has {math.prod(metadata.shape):,} pixels, but --simplify holds all polygons in memory; "
            f"increase --max-pixels from {max_pixels:,}, or omit --simplify"
        )
    if metadata.is_windowed and "N" in metadata.axes:
        check_pixel_limit(metadata.shape[1:], max_pixels)
    elif not metadata.is_windowed or metadata.axes != "YX":
        check_pixel_limit(metadata.shape, max_pixels)
    elif math.prod(metadata.shape) > max_pixels and not _can_stream(job, task):
        raise InputError(
            f"has {math.prod(metadata.shape):,} pixels, more than --max-pixels {max_pixels:,}; increase "
            "it, or stream with the fast or best preset without --init, --depth, --edges and --features"
        )
    choose_label_format(job.options["format"], metadata, job.extras, job.max_count)
    if not isinstance(job.settings, Qem | Slic):
        check_two_dimensional(metadata, job.options["method"])
    elif isinstance(job.settings, Qem) and job.settings.preset in ("learned", "paper"):
        check_two_dimensional(metadata, f"the {job.settings.preset} preset")
        if job.settings.preset == "learned" and metadata.has_data_bands and metadata.channel_count > 2:
            raise InputError(
                f"the learned preset requires RGB or gray, not {metadata.channel_count} bands; "
                "use --preset best"
            )
    if "depth" in task.sources:
        check_two_dimensional(metadata, "depth")


def _create_loader(job: SegmentJob, task: Task, reader: ImageReader) -> ImageLoader:
    """Return the loader for the image, which streams it only if it exceeds --max-pixels or the memory."""
    metadata = reader.metadata
    if "N" in metadata.axes:
        return StackLoader(reader)
    if metadata.is_windowed and metadata.axes == "YX" and _can_stream(job, task):
        required_bytes = estimate_image_memory(job.settings, metadata)
        exceeds_memory = required_bytes > _MIN_STREAMED_BYTES and required_bytes > get_available_memory()
        if exceeds_memory or math.prod(metadata.shape) > job.read_options.max_pixels:
            return StreamedImageLoader(reader)
    return InMemoryImageLoader(reader)


def _pair_levels(
    results: Segmentations, is_nested: bool
) -> Iterator[tuple[Any, np.ndarray, np.ndarray | None]]:
    """Return an iterator of (value, labels, `parent_labels` for `LabelOutputs`)."""
    if not is_nested:
        return ((value, labels, None) for value, labels in results)
    pairs = pairwise(chain(results, [(None, np.empty(0))]))
    return ((value, labels, parent_labels) for (value, labels), (_, parent_labels) in pairs)


def _report_count(request: SegmentationRequest, value: Any, count: int, area: int) -> None:
    """Emit a notice if an image of `area` unmasked pixels has a different `count` than `value` requests."""
    k = request.resolve_count(value, area)
    if value is None or count == k:
        return
    if area == 0:
        emit_notice("has no pixel inside its mask, so all its labels are 0")
        return
    if isinstance(request.settings, Slic):  # its count is always approximate
        return
    limit = "mask components" if count > k else "pixels" if count == area else "basins"
    emit_notice(f"delivered {count} superpixels, not {k}, since it has {count} {limit}")


def _report_stack_counts(request: SegmentationRequest, value: Any, stack: np.ndarray) -> None:
    """Emit a notice if any label map in `stack` has a different count than `value` requests."""
    if value is None or isinstance(request.settings, Slic):
        return
    areas = [int(np.count_nonzero(labels)) for labels in stack] if request.variable == "size" else [0]
    counts = stack.reshape(len(stack), -1).max(axis=1)
    if mismatch_count := np.count_nonzero(counts != [request.resolve_count(value, area) for area in areas]):
        emit_notice(
            f"{mismatch_count:,} of its images do not have the requested superpixel count, since they have "
            "too few pixels or basins, or too many mask components"
        )
