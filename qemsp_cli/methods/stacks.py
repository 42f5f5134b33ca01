"""Multithreaded segmentation of a stack of independent images. Labels equal those of separate calls."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from qemsp_cli.core.color import compute_features
from qemsp_cli.core.image import Image, as_image
from qemsp_cli.core.impulses import remove_impulses
from qemsp_cli.core.scaling import IDENTITY_SCALING, attach_band_scaling, find_unscaled_images
from qemsp_cli.errors import InputError
from qemsp_cli.methods.dispatch import SegmentationRequest, generate_segmentations
from qemsp_cli.methods.qem.features.channels import Guides, get_color_channel_names
from qemsp_cli.methods.qem.fused import make_fused_plan, run_fused_kernel
from qemsp_cli.methods.qem.parameters.plan import Plan
from qemsp_cli.resources import get_cpu_count
from qemsp_cli.settings import Qem

_CHUNK_PIXELS = 1 << 18  # milliseconds of work, so that Ctrl-C is handled promptly
_MIN_PIXELS_PER_THREAD = 4096  # without the fused kernel, threads on smaller images contend for the GIL


class ImageStack(NamedTuple):
    """Consecutive images of a stack, with their arguments for `as_image`."""

    start_index: int  # of the first image, in the entire stack
    values: np.ndarray
    masks: np.ndarray | None
    bands: bool
    axes: str  # of one image, in canonical order
    spacing: Sequence[float] | None
    value_range: Sequence[float] | None

    @property
    def indices(self) -> range:
        """The indices of these images in the entire stack."""
        return range(self.start_index, self.start_index + len(self.values))

    def slice_images(self, offset: int, count: int) -> ImageStack:
        """Return a view of up to `count` images, starting `offset` images after `start_index`."""
        window = slice(offset, offset + count)
        masks = None if self.masks is None else self.masks[window]
        return self._replace(start_index=self.start_index + offset, values=self.values[window], masks=masks)

    def create_image(self, index: int) -> Image:
        """Return the validated image at `index` of the entire stack."""
        values = self.values[index - self.start_index]
        mask = None if self.masks is None else self.masks[index - self.start_index]
        return as_image(
            values, mask, self.bands, axes=self.axes, spacing=self.spacing, value_range=self.value_range
        )


def check_stack_lengths(arrays: Mapping[str, np.ndarray | None], image_count: int) -> None:
    """Raise InputError unless every array, keyed by its parameter name, has `image_count` images."""
    for name, array in arrays.items():
        if array is not None and len(array) != image_count:
            raise InputError(f"{name} has {len(array)} images, but the stack has {image_count}")


def segment_stack(
    stack: ImageStack,
    request: SegmentationRequest,
    guides: Guides,
    threads: int | None,
    outputs: Mapping[Any, np.ndarray],
) -> None:
    """Write the labels of `stack` to `outputs[value][stack.indices]` for every requested value."""
    pixel_count = math.prod(next(iter(outputs.values())).shape[1:])
    chunk_length = max(_CHUNK_PIXELS // pixel_count, 1)
    chunks = [stack.slice_images(start, chunk_length) for start in range(0, len(stack.values), chunk_length)]
    can_fuse = chunk_length > 1 and guides.is_empty
    plans = _make_fused_plans(stack, request) if can_fuse else {}
    threads = threads or get_cpu_count()
    worker_count = min(threads, len(chunks), threads if plans else 1 + pixel_count // _MIN_PIXELS_PER_THREAD)

    def segment_chunk(chunk: ImageStack) -> None:
        completed = _segment_fused(chunk, plans, outputs) if plans else set()
        for index in sorted(set(chunk.indices) - completed):
            image_guides = Guides(*(None if guide is None else guide[index] for guide in guides))
            try:
                image = chunk.create_image(index)
                results = generate_segmentations(image, request, image_guides, threads // worker_count)
                for value, labels in results:
                    outputs[value][index] = labels
            except InputError as error:
                raise InputError(f"image {index} of the stack: {error}", error.path) from error

    with ThreadPoolExecutor(worker_count) as executor:
        list(executor.map(segment_chunk, chunks, buffersize=4 * worker_count))


def _make_fused_plans(stack: ImageStack, request: SegmentationRequest) -> dict[Any, Plan]:
    """Return a plan for every requested value, or an empty dict if the fused kernel does not apply."""
    if not isinstance(request.settings, Qem) or request.is_nested or stack.masks is not None:
        return {}
    image = stack.create_image(stack.start_index)
    plans = {}
    for value in request.values:
        k = request.resolve_count(value, math.prod(image.shape))
        plan = make_fused_plan(image.shape, image.channel_count, image.spacing, k, request.settings)
        if not plan:
            return {}
        plans[value] = plan
    return plans


def _segment_fused(
    stack: ImageStack, plans: Mapping[Any, Plan], outputs: Mapping[Any, np.ndarray]
) -> set[int]:
    """Segment small images in batched calls that release the GIL, and return the completed indices."""
    completed: set[int] = set()
    for indices, channel_names, features in _iter_feature_groups(stack):
        labels = np.empty(features.shape[:-1], np.int32)
        needs_fallback = np.zeros(len(indices), bool)
        remove_impulses(features[:, np.newaxis])
        for value, plan in plans.items():
            needs_fallback |= run_fused_kernel(features, channel_names, plan, labels)
            outputs[value][indices] = labels
        completed.update(indices[~needs_fallback].tolist())
    return completed


def _iter_feature_groups(stack: ImageStack) -> Iterator[tuple[np.ndarray, tuple[str, ...], np.ndarray]]:
    """Yield (indices, channel names, (N, H, W, F) features) for unmasked images with equal channels."""
    values = stack.values
    indices = np.array(stack.indices)
    is_rgb = values.dtype == np.uint8 and values.shape[3:] == (3,) and not stack.bands
    if is_rgb and stack.value_range is None and not np.ma.is_masked(values):
        values = np.ascontiguousarray(values)
        is_unscaled = find_unscaled_images(values)
        if is_unscaled.any():  # these are converted in one call, concatenated along Y
            concatenated = as_image(values[is_unscaled].reshape(-1, *values.shape[2:]))
            concatenated = concatenated._replace(scalings=(IDENTITY_SCALING,) * 2)
            features = compute_features(concatenated)
            features = features.reshape(-1, values.shape[1], *features.shape[1:])
            yield indices[is_unscaled], get_color_channel_names(concatenated), features
        indices = indices[~is_unscaled]
    groups: dict[tuple[str, ...], dict[int, np.ndarray]] = defaultdict(dict)
    for index in indices.tolist():
        if (image := stack.create_image(index)).mask is None:
            image = attach_band_scaling(image)
            groups[get_color_channel_names(image)][index] = compute_features(image)
    for channel_names, group in groups.items():
        yield np.array(list(group)), channel_names, np.array(list(group.values()))
