"""The properties of an image that are known before its pixels are read, and that its outputs inherit."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

# "rgb" is gray if there is one channel, and "inverted" is gray with white at 0.
ColorSpace = Literal["rgb", "bands", "cmyk", "ycbcr", "inverted"]
# GDAL and tifffile tag any fourth band as straight alpha by default, so their tag is "ambiguous".
AlphaType = Literal["straight", "ambiguous", "premultiplied"]
# Identifies a label file outside its run: the Software of a PNG or TIFF, and the intent name of a NIfTI.
LABELS_MARKER = "qemsp labels"
# By OME's unit symbol.
MICRONS_PER_UNIT = {"Å": 1e-4, "pm": 1e-6, "nm": 1e-3, "µm": 1.0, "mm": 1e3, "cm": 1e4, "m": 1e6}


class Georeference(NamedTuple):
    """The mapping from pixel coordinates to a coordinate reference system."""

    crs: str | None  # WKT
    # (a, b, c, d, e, f): x = a·column + b·row + c and y = d·column + e·row + f, from a pixel's corner
    transform: tuple[float, ...] | None
    gcps: tuple[Any, ...] = ()  # rasterio's ground control points, in `crs`
    rpcs: Any = None


class ImageMetadata(NamedTuple):
    """A file's declarations. A `RasterSource` resolves them for the read options, and adds derived fields."""

    axes: str = "YX"  # derived; of the labels: "YX", "ZYX", "NYX" or "NZYX"
    shape: tuple[int, ...] = ()  # derived; of the labels, after the EXIF orientation
    channel_count: int = 1  # derived; without alpha
    spacing: tuple[float, ...] | None = None  # derived; along the spatial `axes`, if all are declared
    has_data_bands: bool = False  # derived; the channels are data, not color
    is_windowed: bool = False  # derived; a window can be read without decoding the entire file
    label_format: str = "png"  # derived; the default of --format

    file_type: Literal["bitmap", "raster", "slide", "array", "nifti"] = "raster"
    file_shape: tuple[int, ...] = ()
    file_axes: str = "YX"  # in storage order, C included; "" from a format that declares none
    dtype: Any = None
    windowed_axes: tuple[int, ...] = ()  # the indices of the file axes along which a window can be read
    is_paged: bool = False  # the first file axis indexes pages, so the last one is not bands
    is_ome: bool = False
    is_lossy: bool = False
    is_qemsp_labels: bool = False  # has `LABELS_MARKER`, so it is upright and 0 is outside the mask

    color_space: ColorSpace = "rgb"
    palette: Any = None  # (entry_count, 3) uint8
    icc_profile: bytes | None = None
    white_level: int | None = None  # if it is not the maximum of `dtype`
    band_names: tuple[str, ...] | None = None  # "" for an unnamed band
    alpha: tuple[int, AlphaType] | None = None  # the band index and its type
    nodata: float | None = None  # for outputs to declare; masks already account for it
    scaling: Any = None  # (2, band_count) or (2, 1): physical value = stored value * scale + offset

    orientation: int = 1  # EXIF, from 1 to 8
    spacing_by_axis: Mapping[str, float] = {}
    unit: str = ""  # of the spacing
    georeference: Georeference | None = None
    affine: Any = None  # NIfTI's 4×4 matrix from (X, Y, Z, 1) indices to world coordinates
    nifti_header: Any = None
    level_count: int = 1  # of a pyramid
    downsample: tuple[float, float] = (1, 1)  # the pixel size relative to level 0, along Y and X


def create_array_metadata(shape: tuple[int, ...]) -> ImageMetadata:
    """Return the metadata of an array in canonical axis order that has no file."""
    axes = "NZYX"[-len(shape) :]
    return ImageMetadata(axes, shape, file_axes=axes, label_format="png" if axes == "YX" else "npy")
