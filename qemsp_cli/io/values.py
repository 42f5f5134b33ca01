"""Reading the values that `pool` aggregates, and encoding the result in their dtype and format."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from qemsp_cli.core.axes import remove_channel_axis
from qemsp_cli.errors import InputError
from qemsp_cli.io import suffixes
from qemsp_cli.io.colors import convert_colors
from qemsp_cli.io.label_decoder import round_rescaled_ids
from qemsp_cli.io.labels import read_single_map
from qemsp_cli.io.metadata import ImageMetadata
from qemsp_cli.io.options import PNG_MAX_LABEL, ReadOptions
from qemsp_cli.io.raster import open_auxiliary_input
from qemsp_cli.io.writers.encode import encode_array, encode_npy


class ValueRaster(NamedTuple):
    """The contents of a --values file, and the properties that the pooled file inherits."""

    array: np.ndarray  # (..., C) at the file's resolution; indices if `palette` is set
    mask: np.ndarray | None  # False for transparent and nodata pixels
    suffix: str  # of the pooled file, without the dot
    metadata: ImageMetadata
    palette: np.ndarray | None = None
    nodata: float | None = None
    file_axes: str = "YX"
    scaling: np.ndarray | None = None  # (2, bands) scales and offsets, for a GeoTIFF to declare
    has_data: tuple[bool, ...] = ()  # per band of the file; `array` omits those that are False

    @property
    def is_categorical(self) -> bool:
        """Whether the file declares its values to be categories, which have no mean."""
        return self.palette is not None or self.array.dtype == bool

    def encode_pooled(self, pooled: np.ndarray, file_format: str) -> bytes:
        """Return a file of `pooled`, of shape (*image shape, C) and the kind of dtype of `array`."""
        dtype = self.array.dtype
        pooled = pooled.reshape(*self.metadata.shape, -1)
        if not all(self.has_data):  # restore the empty bands, so that band numbers match the input's
            fill = np.nan if dtype.kind == "f" else self.nodata or 0
            all_bands = np.full((*self.metadata.shape, len(self.has_data)), fill, pooled.dtype)
            all_bands[..., np.array(self.has_data)] = pooled
            pooled = all_bands
        if dtype.kind == "f" and self.nodata is not None:
            pooled = np.nan_to_num(pooled, nan=self.nodata)
        pooled = pooled.astype(dtype, copy=False)
        file_axes = self.file_axes
        if file_format != self.suffix:
            pooled = self._convert_values(pooled, file_format)
            file_axes = remove_channel_axis(file_axes) if pooled.shape[-1] == 1 else file_axes
        if file_format == "npy":
            return encode_npy(pooled if "C" in file_axes else pooled[..., 0], file_axes)
        if pooled.shape[-1] == 1:
            pooled = pooled[..., 0]
        if dtype.kind == "b":
            pooled = pooled * np.uint8(255)
        metadata = self.metadata._replace(palette=self.palette, nodata=self.nodata, scaling=self.scaling)
        return encode_array(pooled, file_format, metadata)

    def _convert_values(self, pooled: np.ndarray, file_format: str) -> np.ndarray:
        """Return `pooled` in a dtype of `file_format`. Raise InputError if that would change a value."""
        is_plane = self.metadata.axes == "YX"
        channel_count = pooled.shape[-1]
        if self.scaling is None:  # only a GeoTIFF can declare it
            is_table = file_format == "csv" and is_plane and channel_count == 1
            if is_table or file_format in ("npy", "tif", "nii", "nii.gz"):
                return pooled
            is_uint16 = pooled.dtype.kind in "biu" and 0 <= pooled.min() <= pooled.max() <= PNG_MAX_LABEL
            if file_format == "png" and is_plane and channel_count in (1, 3) and is_uint16:
                return pooled if pooled.dtype in (bool, np.uint8) else pooled.astype(np.uint16)
        raise InputError(
            f"its pooled {pooled.dtype} values of shape {pooled.shape} cannot be converted to {file_format}; "
            f"give -o the suffix .{self.suffix}"
        )


def read_values(path: Path, options: ReadOptions, image: ImageMetadata) -> ValueRaster:
    """Read a --values file in the axis order and orientation of `image`."""
    suffix = suffixes.get_suffix(path.name)
    if suffix in suffixes.MATRICES:
        matrix = read_single_map(path, options, image)
        array = matrix.ids if matrix.missing is None else np.where(matrix.missing, np.nan, matrix.ids)
        return ValueRaster(array[..., np.newaxis], None, "csv" if suffix in suffixes.TEXT else "npy", image)
    with open_auxiliary_input(path, options, image, suffix == ".npy") as raster:
        window = raster.read_stored()
        metadata = raster.metadata
        array = window.pixels
        if metadata.nifti_header is not None and not ((ids := round_rescaled_ids(array, metadata)) % 1).any():
            array = ids
        is_color = not (metadata.has_data_bands or raster.is_scaled)
        if is_color and metadata.palette is None and metadata.color_space not in ("rgb", "inverted"):
            array = convert_colors(array, window.alpha, metadata, raster.white_point)
    raster.emit_notices()
    nodata = metadata.nodata
    scaling = None
    if raster.is_scaled and image.georeference and image.axes == "YX":
        scaling = raster.get_scaling(raster.selected_bands)
    elif raster.is_scaled:  # only a GeoTIFF can declare the scaling
        array = raster.apply_scaling(array)
        nodata = None
    is_georeferenced = metadata.georeference and image.georeference
    if suffix in suffixes.TIFF | suffixes.GDAL or is_georeferenced or raster.is_scaled:
        suffix = ".tif"
    elif metadata.is_lossy or suffix not in suffixes.LABELS:
        suffix = ".png"
    mask = window.opaque_mask
    has_data = tuple(band in raster.used_bands for band in raster.selected_bands)
    file_axes = metadata.file_axes
    return ValueRaster(array, mask, suffix[1:], image, metadata.palette, nodata, file_axes, scaling, has_data)
