"""The three ways to hold an image during segmentation: in memory, as a stack, or streamed from its file."""

import math
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import numpy as np

from qemsp_cli.batch.jobs.image_reader import ImageReader
from qemsp_cli.batch.workspace import OutputWriter, Workspace
from qemsp_cli.core.lazy_array import LazyArray
from qemsp_cli.core.measures import iter_windows
from qemsp_cli.core.scratch import allocate_array, use_scratch_directory
from qemsp_cli.core.streaming import StreamedImage
from qemsp_cli.io.writers.encode import encode_labels, write_labels
from qemsp_cli.methods.dispatch import SegmentationRequest, Segmentations, generate_segmentations
from qemsp_cli.methods.qem.features.channels import Guides
from qemsp_cli.methods.qem.segmentation import estimate_scratch_bytes
from qemsp_cli.methods.stacks import ImageStack, check_stack_lengths, segment_stack
from qemsp_cli.resources import get_cpu_count

if TYPE_CHECKING:
    from qemsp_cli.draw.renderer import RenderStyle

_STACK_WINDOW_VALUES = 1 << 23
_MAX_IN_MEMORY_LABEL_BYTES = 1 << 28  # the labels of a larger stack are stored in scratch files


class InMemoryImageLoader:
    """Holds an entire image or volume in memory."""

    def __init__(self, reader: ImageReader) -> None:
        data = reader.read_window()
        self.metadata = reader.metadata
        self.value_range = reader.options.value_range
        self.values = data.pixels
        self.image = data.to_image(self.value_range)
        self.area = self.image.area

    def segment(self, request: SegmentationRequest, guides: Guides, workspace: Workspace) -> Segmentations:
        """Return the label maps. Unless another output needs them, the pixels now belong to the method."""
        results = generate_segmentations(self.image, request, guides, workspace.threads)
        if workspace.output_types == {"main"}:
            del self.image, self.values
        # An exhausted iterator frees the method's arrays before the outputs are encoded.
        return iter(list(results)) if len(request.values) == 1 else results

    def write_labels(
        self, writer: OutputWriter, output_type: str, labels: np.ndarray, file_format: str
    ) -> None:
        writer.write_bytes(output_type, file_format, encode_labels(labels, file_format, self.metadata))

    def render_overlay(self, labels: np.ndarray, style: RenderStyle) -> np.ndarray:
        from qemsp_cli.draw.overlay import render_overlay

        return render_overlay(labels, self.image, style)


class _WindowedLoader:
    """Reads values and writes labels in windows along the first axis."""

    def __init__(self, reader: ImageReader) -> None:
        self._reader = reader
        self.metadata = reader.metadata
        self.value_range = reader.options.value_range
        shape = (*self.metadata.shape, self.metadata.channel_count)
        self.values: Any = LazyArray(shape, lambda window: reader.read_window(window).pixels)

    def write_labels(
        self, writer: OutputWriter, output_type: str, labels: np.ndarray, file_format: str
    ) -> None:
        with writer.create_file(output_type, file_format) as path:
            write_labels(
                path, (labels[window] for window in iter_windows(labels.shape)), file_format, self.metadata
            )


class StackLoader(_WindowedLoader):
    """Reads a stack of independent images in windows."""

    def segment(self, request: SegmentationRequest, guides: Guides, workspace: Workspace) -> Segmentations:
        shape = self.metadata.shape
        check_stack_lengths(guides._asdict(), shape[0])
        label_bytes = 4 * math.prod(shape) * len(request.values)
        with ExitStack() as exit_stack:
            if label_bytes > _MAX_IN_MEMORY_LABEL_BYTES:
                exit_stack.enter_context(
                    use_scratch_directory(workspace.create_scratch_directory(label_bytes))
                )
            outputs = {value: allocate_array(shape, np.int32) for value in request.sort_values()}
        step = max(
            _STACK_WINDOW_VALUES // math.prod(self.values.shape[1:]), workspace.threads or get_cpu_count()
        )
        step = min(step, self._reader.options.max_pixels // math.prod(shape[1:]))
        for start in range(0, shape[0], step):
            stack = self._read_images(start, step)
            segment_stack(stack, request, guides, workspace.threads, outputs)
            workspace.report_progress(stack.indices.stop / shape[0])
        return iter(outputs.items())

    def render_overlay(self, labels: np.ndarray, style: RenderStyle) -> np.ndarray:
        from qemsp_cli.draw.overlay import render_stack_overlay

        return render_stack_overlay(
            labels, lambda index: self._read_images(index, 1).create_image(index), style
        )

    def _read_images(self, start: int, count: int) -> ImageStack:
        pixels, mask, metadata, _ = self._reader.read_window(slice(start, start + count))
        axes = f"{metadata.axes[1:]}C"
        return ImageStack(
            start, pixels, mask, metadata.has_data_bands, axes, metadata.spacing, self.value_range
        )


class StreamedImageLoader(_WindowedLoader):
    """Streams a raster that exceeds the available memory. Per-pixel arrays are stored in scratch files."""

    def __init__(self, reader: ImageReader) -> None:
        super().__init__(reader)
        self.image = StreamedImage(
            lambda top, bottom: reader.read_window(slice(top, bottom))[:2],
            self.metadata.shape,
            bands=self.metadata.has_data_bands,
            spacing=self.metadata.spacing,
            value_range=self.value_range,
        )

    @property
    def area(self) -> int:
        return self.image.area

    def segment(self, request: SegmentationRequest, guides: Guides, workspace: Workspace) -> Segmentations:
        image: Any = self.image  # QEM accepts a StreamedImage in place of an Image
        with use_scratch_directory(workspace.create_scratch_directory(estimate_scratch_bytes(self.image))):
            yield from generate_segmentations(
                image, request, guides, workspace.threads, workspace.report_progress
            )

    def render_overlay(self, labels: np.ndarray, style: RenderStyle) -> np.ndarray:
        from qemsp_cli.draw.overlay import render_downsampled_overlay

        return render_downsampled_overlay(
            labels, lambda rows: self.image.read_rows(rows.start, rows.stop), style
        )


ImageLoader = InMemoryImageLoader | StackLoader | StreamedImageLoader
