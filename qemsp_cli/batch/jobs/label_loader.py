"""The loader of the commands on label maps: a task's maps with their mask, ground truth and image."""

import math
import zlib
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property, lru_cache
from itertools import product
from pathlib import Path

import numpy as np

from qemsp_cli.api.label_stack import LabelStack
from qemsp_cli.batch.jobs import auxiliary
from qemsp_cli.batch.jobs.auxiliary import attach_error_path, get_input_path
from qemsp_cli.batch.tasks import Pooling, Source, Task
from qemsp_cli.core.axes import remove_channel_axis
from qemsp_cli.core.image import Image, check_shape, intersect_masks
from qemsp_cli.errors import InputError
from qemsp_cli.io.checks import check_pixel_limit
from qemsp_cli.io.images import read_grayscale, read_image, read_metadata
from qemsp_cli.io.labels import LabelMap, read_mask, read_truth
from qemsp_cli.io.metadata import ImageMetadata
from qemsp_cli.io.options import ReadOptions
from qemsp_cli.io.raster import open_auxiliary_input
from qemsp_cli.io.suffixes import IMAGES, get_suffix
from qemsp_cli.metrics.truth import Truth
from qemsp_cli.notices import emit_notice
from qemsp_cli.runs.digests import InputHasher

ImageKey = tuple[Path, ReadOptions]

_RGB_CHANNELS = 3


class FileLabelStack(LabelStack):
    """One run's label map for a task. Its truth and image are loaded on demand."""

    def __init__(
        self,
        loader: LabelLoader,
        source: Source,
        metadata: ImageMetadata,
        ids: np.ndarray,
        mask: np.ndarray | None,
        has_color_ids: bool,
    ) -> None:
        self._loader = loader
        self._source = source
        self.metadata = metadata
        self.has_color_ids = has_color_ids
        self.shape = ids.shape  # as stored, without an added N axis
        self.is_stack = "N" in metadata.axes
        self.ids = ids if self.is_stack else ids[np.newaxis]
        self.mask = mask if self.is_stack or mask is None else mask[np.newaxis]
        # Without --spacing, 2-D images are scored in pixels, like published results.
        self.spacing = metadata.spacing if "Z" in metadata.axes or loader.options.spacing else None

    def load_truths(self, index: int) -> list[Truth]:
        return self._loader.load_truths(self.shape, index if self.is_stack else None, self.get_mask(index))

    def load_image(self, index: int) -> Image | None:
        return self._loader.load_image(self._source, self.shape, index if self.is_stack else None)


class LabelLoader:
    """Reads a task's files in canonical axis order, once for all runs. `void` is --ignore-truth."""

    def __init__(self, task: Task, options: ReadOptions, void: int | None = None) -> None:
        self._task = task
        self._sources = task.sources["maps"]
        self._void = void
        self.options = options
        self.mask_checksums: set[int | None] = set()  # of the label maps that have been loaded
        self._read_metadata = cache(read_metadata)
        self._read_image = lru_cache(maxsize=1)(read_image)
        self._image_options: dict[tuple[str, ReadOptions], ReadOptions] = {}
        self._images: dict[ImageKey, Image] = {}  # at most one entry, like `_layers`
        self._layers: dict[str, list[LabelMap]] = {}
        self._truths: tuple[int | None, np.ndarray | None, list[Truth]] | None = None  # with index and mask
        self._is_saliency = False
        # Truth and mask are aligned to the image of the first loaded map, or else to that map.
        self._alignment: tuple[ReadOptions, ImageMetadata | None] = options, None

    def estimate_memory(self, bytes_per_pixel: int) -> int:
        """Return the task's peak bytes from headers, or 0 if unknown. `bytes_per_pixel` is for RGB."""
        metadata = self._read_header(self._sources[0])
        if metadata is None or (pixel_count := math.prod(metadata.shape)) > self.options.max_pixels:
            return 0
        copy_count = 1  # of every value in its stored dtype
        working_bytes = 5  # per value, for scaling
        if path := get_input_path(self._task, "values"):
            if (suffix := get_suffix(path.name)) not in IMAGES:
                return pixel_count * bytes_per_pixel
            with open_auxiliary_input(
                path, self.get_options(self._sources[0]), metadata, suffix == ".npy"
            ) as raster:
                metadata = raster.metadata
            copy_count = 4  # pooled values are painted at the size of the labels
            working_bytes = 2
        bytes_per_value = copy_count * np.dtype(metadata.dtype).itemsize + working_bytes
        return pixel_count * (
            bytes_per_pixel + max(metadata.channel_count - _RGB_CHANNELS, 0) * bytes_per_value
        )

    def check_limits(self) -> None:
        """Raise InputError if headers show that every map, or an auxiliary input, exceeds --max-pixels."""
        headers = []
        for source in self._sources:
            with auxiliary.defer_input_errors():
                if metadata := self._read_header(source):
                    headers.append(metadata)
        if len(headers) == len(self._sources):
            check_pixel_limit(
                min((header.shape for header in headers), key=math.prod), self.options.max_pixels
            )
            auxiliary.check_auxiliary_sizes(self._task, self.get_options(self._sources[0]), headers[0])

    def load_stack(self, source: Source) -> FileLabelStack:
        """Return the label map of `source`, restricted to its regions and to --mask."""
        options = self.get_options(source)
        metadata = self._read_image_metadata(source)
        if source.path not in self._layers:
            self._layers = {source.path: auxiliary.read_layers(source, options, metadata)}
        layers = self._layers[source.path]
        ids, mask = auxiliary.select_layer(layers, source)
        if metadata is None:
            metadata = layers[0].metadata
            # Auxiliary inputs have the image's axis order, which a TIFF or NIfTI of labels does not preserve.
            if options.axes and set(remove_channel_axis(options.axes)) == set(metadata.axes):
                metadata = metadata._replace(file_axes=options.axes)
        self._set_alignment(options, metadata)
        if source.pooling and source.pooling.ignore is None:
            mask = intersect_masks(mask, self._load_pooling_mask(source, source.pooling))
        mask = self._apply_mask(mask, ids.shape)
        self.mask_checksums.add(None if mask is None else zlib.crc32(np.packbits(mask).data))
        return FileLabelStack(self, source, metadata, ids, mask, auxiliary.has_color_ids(layers[0]))

    def _load_pooling_mask(self, source: Source, pooling: Pooling) -> np.ndarray | None:
        """Return the pixels that pool assigned to a superpixel. The others look like class 0."""
        inputs = {"maps": pooling.superpixels, "mask": pooling.mask}
        sources = {role: (file,) for role, file in inputs.items() if file}
        if not all(Path(file.path).is_file() for (file,) in sources.values()):
            emit_notice("its superpixels or mask no longer exist, so masked pixels are class 0; pass --mask")
            return None
        task = self._task._replace(sources=self._task.sources | sources)
        if not pooling.mask:
            task.sources.pop("mask", None)
        options = replace(source.read_options or self.options, max_pixels=self.options.max_pixels)
        stack = LabelLoader(task, options).load_stack(pooling.superpixels)
        return None if stack.mask is None else stack.mask.reshape(stack.shape)

    def load_saliency(self, source: Source) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """Return a saliency map, its truth's salient pixels, and the mask of the scored pixels."""
        options = self.get_options(source)
        metadata = self._read_image_metadata(source)
        self._set_alignment(options, metadata)
        self._is_saliency = True
        if len(self.annotations) != 1:
            raise InputError(
                f"has {len(self.annotations)} annotators, but --metrics saliency requires one mask"
            )
        saliency = read_grayscale(source.require_path(), options, auxiliary.get_alignment(source, metadata))
        check_shape("truth", self.annotations[0].ids.shape, saliency.shape, "saliency map")
        is_salient, is_labeled = self.annotations[0].find_salient_pixels()
        return saliency, is_salient, self._apply_mask(is_labeled, saliency.shape)

    @cached_property
    def annotations(self) -> list[LabelMap]:
        """The maps of --truth, one per annotator."""
        return [
            annotation if self._void is None else annotation.replace_void(self._void)
            for source in self._task.sources.get("truth", ())
            for annotation in read_truth(source.require_path(), *self._alignment, self._is_saliency)
        ]

    def load_truths(self, shape: tuple[int, ...], index: int | None, mask: np.ndarray | None) -> list[Truth]:
        """Return the truths within `mask` for labels of `shape`. `index` selects one image of a stack."""
        for annotation in self.annotations:
            check_shape("truth", annotation.ids.shape, shape, "label map")
        is_cached = self._truths and self._truths[0] == index and np.array_equal(self._truths[1], mask)  # type: ignore[arg-type]
        if self._truths is None or not is_cached:
            selection = ... if index is None else index
            with attach_error_path(get_input_path(self._task, "truth")):
                truths = [
                    Truth(truth.ids[selection], mask, truth.void, truth.contours)
                    for truth in self.annotations
                ]
            self._truths = index, mask, truths
        return self._truths[2]

    def load_image(self, source: Source, shape: tuple[int, ...], index: int | None) -> Image | None:
        """Return the image of `source` as its run read it, or None. `index` selects one image of a stack."""
        if not (key := self._get_image_key(source)):
            return None
        path, options = key
        data = self._read_image(path, options)
        if index is not None:
            check_shape("label map", shape, data.pixels.shape[:-1])
            return data.get_stack_item(index).to_image(options.value_range)
        if key not in self._images:
            with attach_error_path(path):
                self._images = {key: data.to_image(options.value_range)}
        return self._images[key]

    def find_image_path(self, source: Source) -> str:
        """Return the --images file, or the image that this run or else another one recorded, or ""."""
        if "images" in self._task.sources:
            return self._task.sources["images"][0].path
        paths = [source.image_path] if source.image_path else [other.image_path for other in self._sources]
        return next((path for path in paths if path and Path(path).exists()), "")

    def get_options(self, source: Source) -> ReadOptions:
        """Return the command's options, completed by those with which the run read its image."""
        run_options = next(
            (other.read_options for other in (source, *self._sources) if other.read_options), None
        )
        if run_options is None:
            return self.options
        options = self.options.fill_from_record(run_options.to_record())
        # The options for the run's mask do not apply to the truth.
        return replace(options, orientation=self.options.orientation, mask_values=self.options.mask_values)

    @cached_property
    def _mask(self) -> np.ndarray | None:
        return read_mask(path, *self._alignment) if (path := get_input_path(self._task, "mask")) else None

    def _apply_mask(self, mask: np.ndarray | None, shape: tuple[int, ...]) -> np.ndarray | None:
        if self._mask is not None:
            check_shape("mask", self._mask.shape, shape)
        return intersect_masks(mask, self._mask)

    def _set_alignment(self, options: ReadOptions, metadata: ImageMetadata | None) -> None:
        if self._alignment[1] is None:
            self._alignment = options, metadata

    def _get_image_key(self, source: Source) -> ImageKey | None:
        """Return the path and the read options of the image of `source`, or None if it is unknown."""
        if not (path := self.find_image_path(source)):
            return None
        options = self.get_options(source)
        if get_input_path(self._task, "images") and options != self.options:
            if (path, options) not in self._image_options:
                self._image_options[path, options] = self._select_image_options(path, source)
            options = self._image_options[path, options]
        if source.is_qemsp_output and not options.axes and get_suffix(path) == ".npy":
            options = replace(options, axes="YXC")  # a run without --axes read it so; in 0.1.0, for any shape
        return Path(path), options

    def _select_image_options(self, path: str, source: Source) -> ReadOptions:
        """Return the options for the --images file at `path`, which may be a composite of the run's image.

        A composite has different bands and range. It inherits the run's level and axes only if they result in
        the shape of the labels.
        """
        options = self.get_options(source)
        run_source = next((other for other in (source, *self._sources) if other.provenance), source)
        if run_source.provenance is None or not (row := run_source.provenance.row).source_digest:
            return options
        if path == run_source.image_path:
            return options
        if not self.options.is_header_only and InputHasher().is_same_image(path, row.source_digest):
            return options
        options = replace(options, bands=self.options.bands, value_range=self.options.value_range)
        for level, axes in product((self.options.level, options.level), (options.axes, self.options.axes)):
            candidate = replace(options, level=level, axes=axes)
            with suppress(InputError):
                shape = read_metadata(Path(path), candidate.make_header_only()).shape
                if shape[-2:] == (float(row.height or 0), float(row.width or 0)):
                    return candidate
        return replace(options, level=self.options.level)

    def _read_image_metadata(self, source: Source) -> ImageMetadata | None:
        return self._read_metadata(*key) if (key := self._get_image_key(source)) else None

    def _read_header(self, source: Source) -> ImageMetadata | None:
        """Return the metadata of the image of `source`, or else of `source` if it is a raster."""
        metadata = self._read_image_metadata(source)
        if metadata or get_suffix(source.path) not in IMAGES:
            return metadata
        axes = self.get_options(source).axes
        options = ReadOptions(self.options.max_pixels, axes and remove_channel_axis(axes))
        return read_metadata(Path(source.path), options)
