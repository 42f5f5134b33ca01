"""One module per command, and the job classes through which the parent process refers to them.

The parent creates a job without importing its module, so it loads no NumPy if nothing is outdated.
`evaluate` and `nyu` define their jobs directly.
"""

from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar

from qemsp_cli.batch.job import Job
from qemsp_cli.batch.tasks import Batch, Task
from qemsp_cli.batch.workspace import Workspace
from qemsp_cli.errors import InputError, UsageError
from qemsp_cli.io.metadata import ImageMetadata
from qemsp_cli.io.options import PNG_MAX_LABEL
from qemsp_cli.settings import Cluster, Saliency, Settings

_import_once = cache(import_module)  # repeating it would take 2% of a thumbnail's time


@dataclass(frozen=True, kw_only=True)
class ImageJob(Job):
    """A job on input images. `modules[0]` implements `check_metadata` and `process_image`."""

    settings: Settings

    def estimate_memory(self, task: Task) -> int:
        from qemsp_cli.batch.jobs.image_reader import estimate_task_memory

        return estimate_task_memory(self, task)

    def check_limits(self, task: Task) -> None:
        from qemsp_cli.batch.jobs.image_reader import check_image_limits

        check_image_limits(self, task)

    def check_metadata(self, task: Task, metadata: ImageMetadata) -> None:
        """Raise InputError unless the command can process an image with `metadata`."""
        _import_once(self.modules[0]).check_metadata(self, task, metadata)

    def process_image(self, task: Task, workspace: Workspace) -> None:
        _import_once(self.modules[0]).process_image(self, task, workspace)


class LabelJob(Job):
    """A job on label maps. `modules[0]` implements `process_image`."""

    bytes_per_pixel: ClassVar[int]  # the peak memory with an RGB image
    bytes_per_map_pixel: ClassVar[int] = 0  # additional memory for every label map

    def estimate_memory(self, task: Task) -> int:
        from qemsp_cli.batch.jobs.label_loader import LabelLoader

        bytes_per_pixel = self.bytes_per_pixel + self.bytes_per_map_pixel * len(task.sources["maps"])
        return LabelLoader(task, self.read_options).estimate_memory(bytes_per_pixel)

    def check_limits(self, task: Task) -> None:
        from qemsp_cli.batch.jobs.label_loader import LabelLoader

        LabelLoader(task, self.read_options.make_header_only()).check_limits()

    def process_image(self, task: Task, workspace: Workspace) -> Any:
        _import_once(self.modules[0]).process_image(self, task, workspace)


class SegmentJob(ImageJob):
    """Computes superpixels."""

    command = "segment"
    modules = ("qemsp_cli.batch.jobs.segment",)

    @property
    def max_count(self) -> int:
        """The largest value of -k, or 0 if the count depends on the image."""
        return max(self.variable[1]) if self.variable and self.variable[0] == "k" else 0

    def check_batch(self, batch: Batch) -> None:
        if self.max_count <= PNG_MAX_LABEL:
            return
        from qemsp_cli.io.images import read_metadata

        with suppress(InputError):  # the image's task reports the error
            first_path = Path(next(iter(batch.paths.values())))
            if (self.options["format"] or read_metadata(first_path, self.read_options).label_format) == "png":
                raise UsageError(
                    f"-k is {self.max_count:,}, but a PNG holds at most {PNG_MAX_LABEL:,} labels; "
                    "use --format tif."
                )


@dataclass(frozen=True, kw_only=True)
class ClusterJob(ImageJob):
    """Clusters superpixels by color."""

    command = "cluster"
    modules = ("qemsp_cli.batch.jobs.cluster",)
    settings: Cluster


@dataclass(frozen=True, kw_only=True)
class SaliencyJob(ImageJob):
    """Computes a saliency map."""

    command = "saliency"
    main_directory = "saliency"
    modules = ("qemsp_cli.batch.jobs.saliency",)
    settings: Saliency


class PoolJob(LabelJob):
    """Replaces values by their mean or majority in every superpixel."""

    command = "pool"
    main_directory = "pooled"
    modules = ("qemsp_cli.batch.jobs.pool",)
    bytes_per_pixel = 60


class RenderJob(LabelJob):
    """Renders the label maps of one image."""

    command = "render"
    main_directory = ""
    modules = ("qemsp_cli.batch.jobs.render",)
    bytes_per_pixel = 60  # including the truth panel of the errors style
    bytes_per_map_pixel = 20

    def list_inputs(self, task: Task) -> list[str]:
        return super().list_inputs(task) + sorted({source.image_path for source in task.sources["maps"]})
