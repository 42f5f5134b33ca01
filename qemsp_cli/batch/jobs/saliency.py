"""The implementation of `SaliencyJob`."""

import math
from contextlib import ExitStack

from qemsp_cli.applications.saliency import check_superpixel_count, compute_saliency
from qemsp_cli.batch.jobs import SaliencyJob, image_reader
from qemsp_cli.batch.tasks import Task
from qemsp_cli.batch.workspace import Workspace
from qemsp_cli.io.metadata import ImageMetadata
from qemsp_cli.io.writers.png import encode_png


def process_image(job: SaliencyJob, task: Task, workspace: Workspace) -> None:
    """Write the saliency map of the task's image as an 8-bit gray PNG."""
    with ExitStack() as exit_stack:
        reader = image_reader.ImageReader(job, task, exit_stack)
        image = reader.read_window().to_image(job.read_options.value_range)
    saliency = compute_saliency(image, job.settings, reader.ids, workspace.threads)
    writer = workspace.create_writer()
    writer.write_bytes("main", "png", encode_png((saliency * 255 + 0.5).astype("uint8")))
    writer.finish_image(saliency.shape)


def check_metadata(job: SaliencyJob, task: Task, metadata: ImageMetadata) -> None:
    """Raise InputError unless the input is one 2-D image within the pixel and superpixel limits."""
    image_reader.check_single_image(job, metadata)
    image_reader.check_two_dimensional(metadata, "saliency")
    if "mask" not in task.sources:  # a mask can exclude any number of superpixels
        count = image_reader.get_known_count(task, job.settings.k) or 0
        check_superpixel_count(min(count, math.prod(metadata.shape)))
