"""The input image of segment, cluster and saliency: its limits, its mask and its guides."""

import math
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from qemsp_cli.batch.jobs import ImageJob
from qemsp_cli.batch.jobs.auxiliary import (
    attach_error_path,
    check_auxiliary_sizes,
    get_input_path,
    read_layers,
    select_layer,
)
from qemsp_cli.batch.tasks import Task
from qemsp_cli.core.image import check_shape, intersect_masks
from qemsp_cli.errors import InputError
from qemsp_cli.io.checks import check_pixel_limit
from qemsp_cli.io.images import RasterData, open_image, read_metadata
from qemsp_cli.io.labels import open_mask
from qemsp_cli.io.metadata import ImageMetadata
from qemsp_cli.io.options import ReadOptions
from qemsp_cli.io.suffixes import IMAGES, get_suffix
from qemsp_cli.resources import estimate_pairwise_bytes
from qemsp_cli.settings import Cluster, Settings

_STREAMING_BYTES = 1 << 30


class ImageReader:
    """A task's image, open until `exit_stack` closes. Its metadata is checked before any decoding."""

    def __init__(self, job: ImageJob, task: Task, exit_stack: ExitStack) -> None:
        self.options = job.read_options
        self._source = exit_stack.enter_context(open_image(Path(task.path), self.options))
        self.metadata = self._source.metadata
        job.check_metadata(task, self.metadata)
        self._read_mask = None
        if path := get_input_path(task, "mask"):
            mask_metadata, self._read_mask = exit_stack.enter_context(
                open_mask(path, self.options, self.metadata)
            )
            check_shape("mask", mask_metadata.shape, self.metadata.shape)
        self.ids, self._label_mask = read_input_labels(task, self.options, self.metadata)

    def read_window(self, window: slice = slice(None)) -> RasterData:
        """Return `window` of the first axis, masked by --mask and by the mask of the input labels."""
        data = self._source.read(window)
        if self._read_mask:
            data = data._replace(mask=intersect_masks(data.mask, self._read_mask(window)))
        if self._label_mask is not None:
            data = data._replace(mask=intersect_masks(data.mask, self._label_mask[window]))
        return data


def read_input_labels(
    task: Task, options: ReadOptions, image: ImageMetadata
) -> tuple[np.ndarray | None, np.ndarray | None]:
    """Return the ids and the mask of --init or --labels, or (None, None) if the task has neither."""
    if not (sources := task.sources.get("init") or task.sources.get("labels")):
        return None, None
    ids, mask = select_layer(read_layers(sources[0], options, image), sources[0])
    with attach_error_path(sources[0].path):
        check_shape("label map", ids.shape, image.shape)
    return ids, mask


def get_known_count(task: Task, k: int) -> int | None:
    """Return `k`, or the superpixel count that the run of --labels recorded, or None for other labels."""
    if "labels" not in task.sources:
        return k
    origin = task.sources["labels"][0].provenance
    return int(float(origin.row.k)) if origin and origin.row.k else None


def estimate_image_memory(settings: Settings, metadata: ImageMetadata) -> int:
    """Return the peak bytes of in-memory processing. Every three bands count as one RGB image."""
    return settings.estimate_memory(math.prod(metadata.shape) * math.ceil(metadata.channel_count / 3))


def estimate_task_memory(job: ImageJob, task: Task) -> int:
    """Return the peak bytes of `task` from its image's header, including a clustering's distance matrix."""
    if get_suffix(task.path) not in IMAGES:
        return _STREAMING_BYTES
    metadata = read_metadata(Path(task.path), job.read_options.make_header_only())
    is_streamed = math.prod(metadata.shape) > job.read_options.max_pixels
    image_bytes = _STREAMING_BYTES if is_streamed else estimate_image_memory(job.settings, metadata)
    if not isinstance(job.settings, Cluster):
        return image_bytes
    count = get_known_count(task, job.settings.k)
    if count is None:
        ids, _ = read_input_labels(task, job.read_options, metadata)
        count = 0 if ids is None else len(np.unique_values(ids))
    return image_bytes + estimate_pairwise_bytes(count)


def check_image_limits(job: ImageJob, task: Task) -> None:
    """Raise InputError if the headers show that the image or an auxiliary input exceeds a limit."""
    options = job.read_options.make_header_only()
    metadata = read_metadata(Path(task.path), options)
    job.check_metadata(task, metadata)
    check_auxiliary_sizes(task, options, metadata)


def check_single_image(job: ImageJob, metadata: ImageMetadata) -> None:
    """Raise InputError if the image is a stack or exceeds --max-pixels."""
    check_pixel_limit(metadata.shape, job.read_options.max_pixels)
    if "N" in metadata.axes:
        raise InputError(f"{job.command} requires one image or volume, not a stack with axes {metadata.axes}")


def check_two_dimensional(metadata: ImageMetadata, method: str) -> None:
    """Raise InputError if the image is a volume of several slices, which `method` cannot process."""
    if "Z" in metadata.axes and metadata.shape[-3] > 1:
        raise InputError(
            f"{method} works on 2-D images, not on a volume of shape {metadata.shape}; "
            "replace Z by N in --axes to process the slices independently"
        )
