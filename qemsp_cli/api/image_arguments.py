"""Conversion of image arguments to canonical axes, and of label maps to the caller's axes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qemsp_cli.api.validation import as_list, as_numeric_array, decode_mask
from qemsp_cli.core.axes import (
    check_axes,
    from_canonical_axes,
    remove_channel_axis,
    resolve_axes,
    resolve_channel_order,
    sort_axes,
    to_canonical_axes,
)
from qemsp_cli.core.image import Image, as_image
from qemsp_cli.errors import InputError, check_integer, check_number
from qemsp_cli.methods.dispatch import SegmentationRequest, Segmentations, generate_segmentations
from qemsp_cli.methods.qem.features.channels import NO_GUIDES, Guides
from qemsp_cli.methods.stacks import ImageStack, check_stack_lengths, segment_stack
from qemsp_cli.settings import AREA_RANGE, DEFAULT_COUNT, Settings

Labels = NDArray[np.int32]


@dataclass
class ImageArguments:
    """An image, volume or stack, with the validated keywords that all segmentation functions share."""

    image: Any
    mask: Any
    start_label: int
    axes: str | None  # None for canonical order
    bands: bool
    value_range: Sequence[float] | None
    threads: int | None
    spacing: Sequence[float] | None = None

    def __post_init__(self) -> None:
        self.mask = decode_mask(self.mask)
        self.start_label = check_integer("start_label", self.start_label, 0, 1)
        self.axes = None if self.axes is None else check_axes(self.axes)
        self.threads = None if self.threads is None else check_integer("threads", self.threads)
        if not isinstance(self.bands, int | np.bool_) or self.bands not in (False, True):
            raise InputError(
                f"bands must be True or False, not {self.bands!r}; index the array to select bands"
            )

    @property
    def is_stack(self) -> bool:
        return "N" in (self.axes or "")

    def create_image(self) -> Image:
        """Return the validated image or volume."""
        return as_image(
            self.image,
            self.mask,
            self.bands,
            axes=self.axes,
            spacing=self.spacing,
            value_range=self.value_range,
        )

    def create_stack(self, auxiliary_inputs: dict[str, Any]) -> ImageStack:
        """Return the validated stack. Every array in `auxiliary_inputs` must have its length."""
        images = as_numeric_array("image", self.image)
        images = to_canonical_axes(images, resolve_axes(images.shape, self.axes))
        masks = self.convert_map("mask", self.mask)
        check_stack_lengths({"mask": masks} | auxiliary_inputs, len(images))
        image_axes = sort_axes(self.axes or "")[1:]
        return ImageStack(0, images, masks, self.bands, image_axes, self.spacing, self.value_range)

    def convert_map(self, name: str, value: Any) -> np.ndarray | None:
        """Return `value`, which has the image's axes without C, in canonical axis order."""
        if value is None:
            return None
        array = as_numeric_array(name, value)
        if self.axes is None:
            return array
        axes = remove_channel_axis(self.axes)
        if array.ndim != len(axes):
            raise InputError(f"{name} must have the axes {axes} of the image, but has shape {array.shape}")
        return to_canonical_axes(array, axes)

    def create_guides(self, init: Any, depth: Any, features: Any, edges: Any) -> Guides:
        """Return the auxiliary inputs in canonical axis order."""
        return Guides(
            self.convert_map("init", init),
            self.convert_map("depth", depth),
            None if features is None else self._convert_features(as_numeric_array("features", features)),
            self.convert_map("edges", edges),
        )

    def _convert_features(self, features: np.ndarray) -> np.ndarray | None:
        image_shape = as_numeric_array("image", self.image).shape
        image_axes = resolve_axes(image_shape, self.axes, self.bands)
        spatial_axes = sort_axes(remove_channel_axis(image_axes))
        if features.ndim != len(spatial_axes) + 1:
            return self.convert_map("features", features)
        label_shape = tuple(image_shape[image_axes.index(axis)] for axis in spatial_axes)
        feature_axes = resolve_channel_order(features.shape, image_axes, label_shape, self.axes)
        return to_canonical_axes(features, feature_axes)

    def generate_labels(self, request: SegmentationRequest, guides: Guides = NO_GUIDES) -> Segmentations:
        """Return an iterator of (value, labels in the caller's axes) for `request.values`."""
        results: Iterable[tuple[Any, np.ndarray]]
        if not request.values:
            results = ()
        elif self.is_stack:
            stack = self.create_stack(guides._asdict())
            label_shape = stack.values.shape[: 1 + len(remove_channel_axis(stack.axes))]
            outputs = {value: np.empty(label_shape, np.int32) for value in request.sort_values()}
            segment_stack(stack, request, guides, self.threads, outputs)
            results = outputs.items()
        else:
            results = generate_segmentations(self.create_image(), request, guides, self.threads)
        return ((value, to_caller_layout(labels, self.axes, self.start_label)) for value, labels in results)

    def compute_labels(self, request: SegmentationRequest, guides: Guides = NO_GUIDES) -> Labels:
        """Return the label map of a `request` that has one value."""
        [(_, labels)] = self.generate_labels(request, guides)
        return labels


def to_caller_layout(labels: np.ndarray, axes: str | None, start_label: int = 1) -> np.ndarray:
    """Return canonical `labels` in the order of `axes`, numbered from `start_label`. May modify `labels`."""
    if start_label == 0:
        labels -= 1
    if axes is None:
        return labels
    return np.ascontiguousarray(from_canonical_axes(labels, remove_channel_axis(axes)))


def create_request(settings: Settings, k: int | None, size: float | None) -> SegmentationRequest:
    """Return a request for `k` superpixels, or for superpixels of `size` pixels on average."""
    if size is None:
        return SegmentationRequest(settings, "k", (DEFAULT_COUNT if k is None else check_integer("k", k),))
    if k is not None:
        raise InputError(f"pass k or size, not both (k={k!r}, size={size!r})")
    return SegmentationRequest(settings, "size", (check_number("size", size, *AREA_RANGE),))


def create_sweep_request(settings: Settings, counts: Iterable[int]) -> SegmentationRequest:
    """Return a request for the distinct values of `counts`."""
    distinct_counts = {check_integer("k", k) for k in as_list("counts", counts)}
    return SegmentationRequest(settings, "k", list(distinct_counts))
