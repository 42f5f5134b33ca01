"""The implementation of `ClusterJob`."""

from contextlib import ExitStack

from qemsp_cli.applications.clustering import generate_clusterings
from qemsp_cli.batch.jobs import ClusterJob, image_reader
from qemsp_cli.batch.jobs.image_loaders import InMemoryImageLoader
from qemsp_cli.batch.jobs.outputs import LabelOutputs, choose_label_format, write_overlays_from_stored_labels
from qemsp_cli.batch.tasks import Task
from qemsp_cli.batch.workspace import Workspace
from qemsp_cli.io.metadata import ImageMetadata
from qemsp_cli.io.writers.tiff import encode_crs_sidecar


def check_metadata(job: ClusterJob, task: Task, metadata: ImageMetadata) -> None:
    """Raise InputError unless the input is one image or volume within --max-pixels."""
    image_reader.check_single_image(job, metadata)


def process_image(job: ClusterJob, task: Task, workspace: Workspace) -> None:
    """Write the segments and the color classes of the task's image for every --cutoff."""
    with ExitStack() as exit_stack:
        reader = image_reader.ImageReader(job, task, exit_stack)
        file_format = choose_label_format(job.options["format"], reader.metadata, workspace.output_types)
        loader = InMemoryImageLoader(reader)
    write_overlays_from_stored_labels(loader, job.read_options, workspace)
    if not workspace.rebuilds:
        return
    results = generate_clusterings(
        loader.image, workspace.values, job.settings, reader.ids, workspace.threads
    )
    for cutoff, (segments, classes) in results:
        outputs = LabelOutputs(loader, segments)
        writer = workspace.create_writer(cutoff)
        outputs.write_files(writer, file_format, workspace.threads)
        if "classes" in writer.to_write:
            loader.write_labels(writer, "classes", classes, file_format)
        crs_sidecar = encode_crs_sidecar(loader.metadata)
        writer.finish_image(segments.shape, crs_sidecar, k=outputs.region_count, clusters=int(classes.max()))
