"""Readers of images, and of the edge, depth and feature maps that guide their segmentation."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from qemsp_cli.errors import InputError
from qemsp_cli.io.metadata import ImageMetadata
from qemsp_cli.io.options import ReadOptions
from qemsp_cli.io.raster import RasterData, RasterSource, open_auxiliary_input, open_raster


@contextmanager
def open_image(path: Path, options: ReadOptions) -> Iterator[RasterSource]:
    """Yield the source of an image file, after reporting how its bands were selected."""
    with ExitStack() as stack:
        source = open_raster(path, options, stack)
        source.emit_notices()
        yield source


def read_image(path: Path, options: ReadOptions) -> RasterData:
    """Return all pixels of an image file as sRGB, gray or bands."""
    with open_image(path, options) as source:
        return source.read()


def read_metadata(path: Path, options: ReadOptions) -> ImageMetadata:
    """Return the metadata of an image file, resolved for `options`."""
    with ExitStack() as stack:
        return open_raster(path, options, stack).metadata


def read_grayscale(path: Path, options: ReadOptions, image: ImageMetadata | None = None) -> np.ndarray:
    """Return a gray image, which may be stored as equal channels, with 0 where it has no data."""
    with open_auxiliary_input(path, options, image) as source:
        source.emit_notices()
        if source.metadata.color_space == "inverted":  # as tifffile tags bool arrays; stored values decide
            source.metadata = source.metadata._replace(color_space="bands")
        data = source.read()
    pixels = np.nan_to_num(data.pixels, posinf=0, neginf=0) if data.pixels.dtype.kind == "f" else data.pixels
    if (pixels != pixels[..., :1]).any():
        raise InputError(f"has {pixels.shape[-1]} channels that differ, expected a grayscale image", path)
    gray = pixels[..., 0] * np.uint8(255) if pixels.dtype == bool else pixels[..., 0]
    return gray if data.mask is None else gray * data.mask


def read_depth(path: Path, options: ReadOptions, image: ImageMetadata | None = None) -> np.ndarray:
    """Return a depth map in the file's unit, with 0 or NaN where it has no data."""
    with open_auxiliary_input(path, options, image) as source:
        if (channel_count := source.metadata.channel_count) != 1:
            message = f"has {channel_count} channels, but a depth map has 1"
            raise InputError(f"{message}; use a 16-bit PNG, float TIFF or .npy", path)
        data = source.read_stored()
    depth = source.apply_scaling(data.pixels)[..., 0]
    mask = data.opaque_mask
    return depth if mask is None else np.where(mask, depth, 0)


def read_features(path: Path, options: ReadOptions, image: ImageMetadata | None = None) -> np.ndarray:
    """Return (*shape, feature_count) feature maps of any size, with their means where they have no data."""
    with open_auxiliary_input(path, options, image, is_data=True) as source:
        source.emit_notices()
        features, mask, *_ = source.read()
    if mask is None:
        return features
    if not mask.any():
        raise InputError("has only nodata pixels, expected feature values", path)
    return np.where(mask[..., np.newaxis], features, features[mask].mean(axis=0, dtype=np.float32))
