"""Label maps with their mask, ground truth and image: the input of scoring, rendering and pooling."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from qemsp_cli.api.validation import as_numeric_array, check_optional_scalar, decode_mask
from qemsp_cli.core.axes import (
    check_axes,
    check_spacing,
    from_canonical_axes,
    remove_channel_axis,
    resolve_axes,
    resolve_channel_order,
    sort_axes,
    to_canonical_axes,
)
from qemsp_cli.core.image import Image, as_image, as_mask, check_shape, intersect_masks, split_values_and_mask
from qemsp_cli.errors import InputError
from qemsp_cli.metrics.truth import Truth


class LabelStack(ABC):
    """Label maps in canonical axis order. One image or volume is represented as a stack of length 1."""

    ids: np.ndarray  # (N, [Z,] H, W)
    mask: np.ndarray | None  # of the same shape; None if every pixel belongs to a region
    is_stack: bool  # whether the input had an N axis
    spacing: Sequence[float] | None

    def get_mask(self, index: int) -> np.ndarray | None:
        """Return the mask of image `index`, or None if it excludes no pixel."""
        return None if self.mask is None else intersect_masks(self.mask[index], None)

    @abstractmethod
    def load_truths(self, index: int) -> list[Truth]:
        """Return the ground truth of image `index`, one entry per annotator."""

    @abstractmethod
    def load_image(self, index: int) -> Image | None:
        """Return image `index`, or None if no image is available."""


class ArrayLabelStack(LabelStack):
    """A label stack from the arguments of an API function."""

    def __init__(
        self, labels: Any, mask: Any, axes: str | None, spacing: Sequence[float] | None = None
    ) -> None:
        ids = np.asarray(as_numeric_array("labels", labels))
        self.spacing = None if spacing is None else check_spacing(spacing)
        self._has_axes = axes is not None
        default_axes = "ZYX" if len(self.spacing or ()) == 3 else "YX"
        self._image_axes = default_axes if axes is None else check_axes(axes)
        self.axes = remove_channel_axis(self._image_axes)
        if ids.ndim != len(self.axes):
            raise InputError(
                f"labels of shape {ids.shape} do not have the axes {self.axes}; "
                "pass axes='ZYX' for a volume, or axes='NYX' for a stack"
            )
        self.is_stack = "N" in self.axes
        self._caller_shape = ids.shape
        self.ids = self._to_stack(ids, self.axes)
        if self.spacing:
            check_spacing(self.spacing, self.ids.ndim - 1)
        mask = as_mask(decode_mask(mask), ids.shape)
        self.mask = None if mask is None else intersect_masks(self._to_stack(mask, self.axes), None)
        self._truths: list[np.ndarray] = []
        self._image: Image | np.ndarray | None = None

    def set_truths(self, truths: Any, void: int | None) -> None:
        """Store the `truths` and `ignore_truth` arguments for `load_truths`."""
        check_optional_scalar("ignore_truth", void)
        self._truths = self.convert_annotations(truths)
        self._void = void

    def load_truths(self, index: int) -> list[Truth]:
        return [Truth(truth[index], self.get_mask(index), self._void) for truth in self._truths]

    def convert_annotations(self, annotations: Any) -> list[np.ndarray]:
        """Return one map, or a list or array of maps, as a list of arrays with the shape of `ids`."""
        is_list = isinstance(annotations, list | tuple)
        if annotations is None or (is_list and not annotations):
            return []
        if not is_list or np.ndim(annotations[0]) < len(self.axes):
            array = as_numeric_array("truths", annotations)
            annotations = array if array.shape[1:] == self._caller_shape else [array]
        arrays = [as_numeric_array("truths", annotation) for annotation in annotations]
        for array in arrays:
            check_shape("truth", array.shape, self._caller_shape, "label map")
        return [self._to_stack(array, self.axes) for array in arrays]

    def set_image(self, image: Any, bands: bool, value_range: Sequence[float] | None = None) -> None:
        """Validate and store `image` for `load_image`. A list of images is converted only once."""
        self._image_options: dict[str, Any] = {"bands": bands, "value_range": value_range}
        if image is None:
            return
        if self._has_axes or len(self.axes) != 2:
            self._image = self._convert_images(image, bands)
            return
        # A Pillow image is not converted here, because an array would lose its palette.
        shape = tuple(getattr(image, "shape", ()))
        axes = self._resolve_array_axes(shape, bands) if len(shape) == 3 else None
        self._image = as_image(image, axes=axes, **self._image_options)
        check_shape("label map", self.ids.shape[1:], self._image.shape)

    def load_image(self, index: int) -> Image | None:
        if not isinstance(self._image, np.ndarray):
            return self._image
        return as_image(
            self._image[index], axes=f"{sort_axes(self.axes).lstrip('N')}C", **self._image_options
        )

    def extract_values(self, image: Any, bands: bool) -> tuple[np.ndarray, np.ndarray | None]:
        """Return `image` as unscaled (N, *spatial, C) values, and `mask` without its invalid pixels."""
        if self.is_stack or image is None:  # None is rejected by the conversion
            images = self._convert_images(image, bands)
            values, is_valid = split_values_and_mask(
                images.reshape(-1, *images.shape[-2:]), None, bands, "YXC"
            )
        else:
            self.set_image(image, bands)
            values, is_valid, *_ = cast(Image, self.load_image(0))
        mask = intersect_masks(self.mask, None if is_valid is None else is_valid.reshape(self.ids.shape))
        return values.reshape(*self.ids.shape, -1), mask

    def to_channels_last(self, array: np.ndarray, bands: bool = False) -> np.ndarray:
        """Return an image or value map as (N, *spatial, C)."""
        axes = self._resolve_array_axes(array.shape, bands)
        stack = self._to_stack(array, axes)
        return stack if "C" in axes else stack[..., np.newaxis]

    def to_caller_axes(self, stack: np.ndarray) -> np.ndarray:
        """Return an (N, *spatial) or (N, *spatial, C) array in the caller's axis order."""
        array = stack if self.is_stack else stack[0]
        if array.ndim == len(self.axes):
            return from_canonical_axes(array, self.axes)
        return from_canonical_axes(array, self._image_axes if "C" in self._image_axes else f"{self.axes}C")

    def _resolve_array_axes(self, shape: tuple[int, ...], bands: bool) -> str:
        if "C" in self._image_axes or len(shape) != len(self.axes) + 1:
            return resolve_axes(shape, self._image_axes)
        label_shape = self.ids.shape if self.is_stack else self.ids.shape[1:]
        return resolve_channel_order(shape, self.axes, label_shape, f"{self.axes}C" if bands else None)

    def _convert_images(self, image: Any, bands: bool) -> np.ndarray:
        images = self.to_channels_last(as_numeric_array("image", image), bands)
        if len(images) != len(self.ids):
            raise InputError(f"image is a stack of {len(images)} images, but labels has {len(self.ids)}")
        check_shape("label map", self.ids.shape[1:], images.shape[1:-1])
        return images

    def _to_stack(self, array: np.ndarray, axes: str) -> np.ndarray:
        array = to_canonical_axes(array, axes)
        return array if self.is_stack else array[np.newaxis]
