"""Raster files of any format in canonical axis order (N, Z, Y, X, C), read entirely or in windows."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from qemsp_cli.core.axes import check_spacing, to_canonical_axes
from qemsp_cli.core.image import STANDARD_WHITE_POINTS, Image, as_image, intersect_masks, is_transparency
from qemsp_cli.errors import InputError
from qemsp_cli.io import alignment
from qemsp_cli.io.checks import check_pixel_limit, check_streaming_limit, translate_read_errors
from qemsp_cli.io.colors import convert_colors, is_profile_effective
from qemsp_cli.io.formats import open_reader
from qemsp_cli.io.formats.reader import FormatReader
from qemsp_cli.io.metadata import ImageMetadata
from qemsp_cli.io.options import ReadOptions
from qemsp_cli.notices import emit_notice

_FULL_WINDOW = slice(None)
_MAX_PNG_LABEL_PIXELS = 1 << 26  # larger label maps default to TIFF, which is read and written in windows
_SAMPLE_PIXELS = 1 << 22
_SAMPLE_WINDOW_COUNT = 16


class RasterData(NamedTuple):
    """The pixels of a file, or of a window of it."""

    pixels: np.ndarray  # (*shape, C) without alpha
    mask: np.ndarray | None  # False where there is no data
    metadata: ImageMetadata  # of the entire file
    alpha: np.ndarray | None = None  # only from `read_stored`; `read` merges it into `mask`

    @property
    def opaque_mask(self) -> np.ndarray | None:
        return intersect_masks(self.mask, None if self.alpha is None else self.alpha != 0)

    def to_image(self, value_range: tuple[float, float] | None = None) -> Image:
        """Return the validated image that the methods take."""
        axes = f"{self.metadata.axes}C"
        bands = self.metadata.has_data_bands
        spacing = self.metadata.spacing
        return as_image(self.pixels, self.mask, bands, axes=axes, spacing=spacing, value_range=value_range)

    def get_stack_item(self, index: int) -> RasterData:
        """Return the image at `index` along the N axis."""
        mask = None if self.mask is None else intersect_masks(self.mask[index], None)
        metadata = self.metadata._replace(axes=self.metadata.axes[1:], shape=self.metadata.shape[1:])
        return RasterData(self.pixels[index], mask, metadata)


class RasterSource:
    """An open raster file. It is not thread-safe.

    A window is a slice along the first canonical axis: rows, slices of a volume, or images of a stack.
    """

    def __init__(self, path: Path, reader: FormatReader, file_axes: str, options: ReadOptions) -> None:
        declared = reader.metadata
        if declared.dtype.kind not in "biuf" or 0 in declared.file_shape:
            raise InputError(f"is a {declared.file_shape} {declared.dtype} array, expected real numbers")
        self.path = path
        self._reader = reader
        self._file_axes = file_axes
        self._options = options
        self._shape = alignment.get_label_shape(declared.file_shape, file_axes)  # before EXIF orientation
        check_streaming_limit(self._shape)
        self._window_axis = file_axes.index(alignment.get_label_axes(file_axes)[0])
        self._is_windowed = self._window_axis in declared.windowed_axes and declared.orientation == 1
        self._cached_arrays: tuple[np.ndarray, np.ndarray | None] | None = None
        self._notices: list[str] = []
        self._band_palette = declared.palette if options.bands else None  # --bands selects from its colors
        band_count = declared.file_shape[file_axes.index("C")] if "C" in file_axes else 1
        if self._band_palette is not None:
            band_count = 3
        self._alpha_band = None if options.bands else self._find_alpha_band(band_count)
        self.selected_bands = self._select_bands(band_count)
        self.used_bands = self._find_bands_with_data()  # like `selected_bands`, indices in the file
        self.is_scaled = declared.scaling is not None and declared.palette is None
        self.metadata = self._resolve_metadata(band_count)

    def read(self, window: slice = _FULL_WINDOW) -> RasterData:
        """Return a window as sRGB, gray or bands in physical units, with transparent pixels masked."""
        white_point = self.white_point
        data = self.read_stored(window)
        with translate_read_errors(self.path):
            if self.metadata.has_data_bands or self.is_scaled:
                pixels = self.apply_scaling(data.pixels)
            else:
                pixels = convert_colors(data.pixels, data.alpha, self.metadata, white_point)
        return RasterData(pixels, data.opaque_mask, self.metadata)

    def read_stored(self, window: slice = _FULL_WINDOW) -> RasterData:
        """Return a window's stored values, or its palette indices, with alpha as a separate array."""
        with translate_read_errors(self.path):
            return self._split_bands(*self._read_window(window))

    def read_sample(self) -> RasterData:
        """Return the stored values of a small file, or of evenly spaced windows of a large one."""
        with translate_read_errors(self.path):
            return self._split_bands(*self._read_sample_windows())

    @cached_property
    def white_point(self) -> float:
        """The value of white for the ICC profile of a file that is neither uint8 nor uint16."""
        metadata = self.metadata
        is_color = not (metadata.has_data_bands or self.is_scaled or metadata.channel_count == 1)
        needs_estimate = is_color and metadata.dtype not in (np.uint8, np.uint16)
        profile = metadata.icc_profile
        if not (profile and needs_estimate and is_profile_effective(profile, metadata.color_space)):
            return 1
        pixels = self.read_sample().pixels
        positive_values = pixels[(pixels > 0) & np.isfinite(pixels)]
        upper_decile = np.percentile(positive_values, 90) if positive_values.size else 0  # ignores outliers
        candidates = (white for white in STANDARD_WHITE_POINTS if upper_decile <= 4 * white)
        white_point = next(candidates, STANDARD_WHITE_POINTS[-1])
        if white_point != 1:  # which ICC specifies for floats
            message = f"the ICC profile is applied with the estimated white point {white_point}"
            emit_notice(f"{message}; --bands all ignores the profile", self.path)
        return white_point

    def emit_notices(self) -> None:
        """Report the band selections that depended on pixel values."""
        for notice in self._notices:
            emit_notice(notice, self.path)

    def get_scaling(self, bands: list[int]) -> np.ndarray:
        """Return the (2, len(bands)) scales and offsets of a source that `is_scaled`."""
        if self._file_axes != self._reader.metadata.file_axes and np.ptp(self.metadata.scaling, axis=1).any():
            message = f"has a scale for each band, but --axes {self._file_axes} redefines them; omit --axes"
            raise InputError(message, self.path)
        return self.metadata.scaling.take(bands, axis=1, mode="clip")

    def apply_scaling(self, pixels: np.ndarray) -> np.ndarray:
        """Return stored `pixels` in physical units. Labels and masks are read without scaling."""
        if not self.is_scaled:
            return pixels
        values = np.empty(pixels.shape, self.metadata.dtype)
        for band, (scale, offset) in enumerate(self.get_scaling(self.used_bands).T):
            with np.errstate(over="ignore"):  # nodata may be the extreme of its dtype
                values[..., band] = pixels[..., band] * scale + offset
        return values

    def _split_bands(self, pixels: np.ndarray, band_masks: np.ndarray | None) -> RasterData:
        """Return the used bands, with the intersection of their masks and the alpha band."""
        alpha = None if self._alpha_band is None else pixels[..., self._alpha_band]
        mask = None
        if band_masks is not None:
            mask = np.ones(band_masks.shape[:-1], bool)
            for band in self.used_bands if self._band_palette is None else [0]:
                mask &= band_masks[..., band]
        if self._band_palette is not None:
            pixels = self._band_palette[pixels[..., 0]]
        if self.used_bands != list(range(pixels.shape[-1])):
            pixels = pixels.take(self.used_bands, axis=-1)
        return RasterData(np.ascontiguousarray(pixels), mask, self.metadata, alpha)

    def _read_window(self, window: slice) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the (*shape, C) pixels of all bands, and their masks of the same shape."""
        if self._is_windowed and window != _FULL_WINDOW:
            start, stop, _ = window.indices(self._shape[0])
            return self._read_canonical((_FULL_WINDOW,) * self._window_axis + (slice(start, stop),))
        check_pixel_limit(self._shape, self._options.max_pixels)
        pixels, masks = self._cached_arrays or self._read_canonical(())
        self._cached_arrays = None if window == _FULL_WINDOW else (pixels, masks)
        return pixels[window], None if masks is None else masks[window]

    def _read_canonical(self, index: tuple[slice, ...]) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the pixels and masks at the storage-order `index`, oriented and in canonical axis order."""
        orientation = self._reader.metadata.orientation

        def reorder_axes(array: np.ndarray) -> np.ndarray:
            array = array if self._file_axes == "YXC" else to_canonical_axes(array, self._file_axes)
            array = array if "C" in self._file_axes else array[..., np.newaxis]
            return alignment.apply_exif_orientation(array, orientation, len(self._shape) - 2)

        pixels = self._reader.read_pixels(index)
        if not pixels.dtype.isnative:
            pixels = pixels.astype(pixels.dtype.newbyteorder("="))
        read_mask = self._reader.read_mask
        return reorder_axes(pixels), None if read_mask is None else reorder_axes(read_mask(index))

    def _read_sample_windows(self) -> tuple[np.ndarray, np.ndarray | None]:
        pixel_count = math.prod(self._shape)
        if not self._is_windowed or pixel_count <= min(_SAMPLE_PIXELS, self._options.max_pixels):
            self._cached_arrays = self._read_window(_FULL_WINDOW)
            return self._cached_arrays
        length = self._shape[0]
        step = max(min(length * _SAMPLE_PIXELS // pixel_count, length) // _SAMPLE_WINDOW_COUNT, 1)
        starts = np.unique(np.linspace(0, length - step, _SAMPLE_WINDOW_COUNT).astype(int)).tolist()
        pixels, masks = zip(*(self._read_window(slice(start, start + step)) for start in starts), strict=True)
        return np.concatenate(pixels), None if masks[0] is None else np.concatenate(masks)

    def _find_alpha_band(self, band_count: int) -> int | None:
        """Return the index of the declared alpha band, unless it is data with a writer's default tag."""
        band, alpha_type = self._reader.metadata.alpha or (0, None)
        if alpha_type is None or band_count <= max(band, 1):
            return None
        if alpha_type == "straight" or self._options.is_header_only:
            return band
        pixels = self._read_sample_windows()[0]
        alpha = pixels[..., band]
        is_premultiplied = alpha_type == "premultiplied" and (pixels <= alpha[..., np.newaxis]).all()
        if not (is_premultiplied or is_transparency(alpha) or not alpha.any()):
            self._notices.append(
                f"band {band + 1} is tagged as alpha but is not mostly opaque, so it is used as data, "
                f"like near infrared; --bands 1-{band} excludes it"
            )
            return None
        if ((alpha != 0) & (alpha != alpha.max())).any():
            self._notices.append(f"band {band + 1} is used as alpha, as tagged; --bands all uses it as data")
        return band

    def _select_bands(self, band_count: int) -> list[int]:
        numbers = self._options.bands
        if not (numbers and isinstance(numbers, tuple)):
            return [band for band in range(band_count) if band != self._alpha_band]
        if invalid_numbers := [number for number in numbers if not 1 <= number <= band_count]:
            raise InputError(f"has no band {invalid_numbers[0]}; --bands must be from 1 to {band_count}")
        return [number - 1 for number in numbers]

    def _find_bands_with_data(self) -> list[int]:
        """Return the selected bands that are not entirely nodata or NaN, or all of them if each one is."""
        bands = self.selected_bands
        may_be_empty = self._reader.read_mask is not None or self._reader.metadata.dtype.kind == "f"
        is_single_band = len(bands) == 1 or self._band_palette is not None
        if is_single_band or not may_be_empty or self._options.is_header_only:
            return bands
        length = self._shape[0]
        step = max(length * _SAMPLE_PIXELS // math.prod(self._shape), 1)
        middle_row = slice(length // 2, length // 2 + 1)  # sufficient for most files
        empty_bands = set(bands)
        for window in (middle_row, *(slice(start, start + step) for start in range(0, length, step))):
            pixels, masks = self._read_window(window)
            has_data = np.isfinite(pixels) if masks is None else np.isfinite(pixels) & masks
            empty_bands -= set(np.flatnonzero(has_data.reshape(-1, pixels.shape[-1]).any(axis=0)).tolist())
            if not empty_bands:
                return bands
        if empty_bands == set(bands):
            return bands
        numbers = ",".join(str(band + 1) for band in sorted(empty_bands))
        self._notices.append(f"bands without any data are skipped: {numbers}; --bands selects the bands")
        return [band for band in bands if band not in empty_bands]

    def _resolve_metadata(self, band_count: int) -> ImageMetadata:
        """Return the declared metadata with its derived fields, for the selected axes and bands."""
        declared = self._reader.metadata
        options = self._options
        axes = alignment.get_label_axes(self._file_axes)
        has_empty_bands = self.used_bands != self.selected_bands
        names = declared.band_names if len(declared.band_names or ()) == band_count else None
        if (isinstance(options.bands, tuple) or has_empty_bands) and not any(names or ()):
            names = tuple(f"band{band + 1}" for band in range(band_count))
        palette = None if options.bands else declared.palette
        color_count = {"cmyk": 4, "rgb": 3, "ycbcr": 3}.get(declared.color_space)
        is_color = (len(self.used_bands) == color_count and not has_empty_bands) or palette is not None
        dtype = np.dtype(np.uint8) if palette is not None else declared.dtype.newbyteorder("=")
        shape = list(self._shape)
        sizes = [declared.spacing_by_axis.get(axis, 0.0) for axis in axes.replace("N", "")]
        if declared.orientation >= 5:  # rows and columns are transposed
            shape[-2:] = reversed(shape[-2:])
            sizes[-2:] = reversed(sizes[-2:])
        spacing = tuple(sizes) if all(0 < size < math.inf for size in sizes) else None
        return declared._replace(
            axes=axes,
            shape=tuple(shape),
            channel_count=3 if is_color and not options.bands else len(self.used_bands),
            spacing=check_spacing(options.spacing, len(sizes)) if options.spacing else spacing,
            has_data_bands=bool(options.bands) or (len(self.used_bands) > 1 and not is_color),
            is_windowed=self._is_windowed,
            label_format=self._select_label_format(axes),
            file_axes=self._file_axes,
            dtype=np.promote_types(dtype, np.float32) if self.is_scaled else dtype,
            palette=palette,
            band_names=tuple(names[band] for band in self.used_bands) if names and any(names) else None,
        )

    def _select_label_format(self, axes: str) -> str:
        declared = self._reader.metadata
        if declared.file_type == "nifti":
            return "nii.gz"
        if axes != "YX":
            return "tif" if "Z" in axes and declared.file_type != "array" else "npy"
        max_png_pixels = min(_MAX_PNG_LABEL_PIXELS, self._options.max_pixels)
        is_large = self._is_windowed and math.prod(self._shape) > max_png_pixels
        is_calibrated = declared.unit and {"Y", "X"} <= declared.spacing_by_axis.keys()
        has_coordinates = declared.georeference or is_calibrated
        return "tif" if has_coordinates or is_large or declared.file_type == "slide" else "png"


def open_raster(path: Path, options: ReadOptions, stack: ExitStack) -> RasterSource:
    """Return the source of an image file, which stays open until `stack` closes."""
    with translate_read_errors(path):
        reader = open_reader(path, options.level or 0, stack)
        axes = alignment.resolve_image_axes(path, reader.metadata, options)
        return RasterSource(path, reader, axes, options)


@contextmanager
def open_auxiliary_input(
    path: Path, options: ReadOptions, image: ImageMetadata | None, is_data: bool = False
) -> Iterator[RasterSource]:
    """Yield an auxiliary input, such as a mask, aligned with `image`. `is_data` reads it as bands."""
    spacing = None if image else options.spacing
    file_options = ReadOptions(
        options.max_pixels,
        bands="all" if is_data else None,
        spacing=spacing,
        is_header_only=options.is_header_only,
    )
    with ExitStack() as stack:
        with translate_read_errors(path):
            reader = open_reader(path, 0, stack)
            level = options.level or 0
            is_other_size = image and not set(image.shape) <= set(reader.metadata.file_shape)
            if is_other_size and 0 < level < reader.metadata.level_count:
                reader = open_reader(path, level, stack)
            axes = alignment.align_auxiliary_axes(reader, image, options)
            if image and reader.metadata.orientation == 1 and not reader.metadata.is_qemsp_labels:
                shape = alignment.get_label_shape(reader.metadata.file_shape, axes)
                reader.update_metadata(orientation=alignment.resolve_orientation(shape, image, options))
            source = RasterSource(path, reader, axes, file_options)
            if image:
                alignment.check_coregistration(source.metadata, image)
        yield source
