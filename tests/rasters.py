"""Writers and readers of small GIS and microscopy files."""

import warnings

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from rasterio import Affine

from qemsp_cli.errors import InputError
from qemsp_cli.io.images import open_image, read_image
from qemsp_cli.io.labels import read_single_map
from qemsp_cli.io.options import ReadOptions
from qemsp_cli.io.writers.encode import encode_labels

GEOREFERENCE = {"crs": "EPSG:32633", "transform": Affine(10, 0, 500_000, 0, -10, 4_000_000)}
UINT16_VOLUME = np.random.default_rng(0).integers(0, 4000, (6, 20, 30), np.uint16)
VOLUME_LABELS = UINT16_VOLUME.astype(np.int32) // 100
IMAGEJ_SETTINGS = {
    "imagej": True,
    "resolution": (4, 2),
    "metadata": {"axes": "ZYX", "spacing": 2, "unit": "um"},
}


def write_geotiff(path, pixels, **settings):
    """Write (H, W) or (H, W, C) pixels with rasterio's defaults, in any of GDAL's formats."""
    bands = np.moveaxis(np.atleast_3d(pixels), -1, 0)
    size = dict(zip(("count", "height", "width"), bands.shape, strict=True))
    path.parent.mkdir(parents=True, exist_ok=True)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
        with rasterio.open(
            path, "w", dtype=bands.dtype, **size, **{"driver": "GTiff"} | GEOREFERENCE | settings
        ) as file:
            file.write(bands)
    return path


def read_raster(path, **options):
    return read_image(path, ReadOptions(**options))


def write_bytes(path, data):
    path.write_bytes(data)
    return path


def write_band_vrt(path, *sources):
    bands = "".join(
        f'<VRTRasterBand dataType="Byte" band="{band}"><Description>B{band}</Description><SimpleSource>'
        f'<SourceFilename relativeToVRT="1">{source}</SourceFilename></SimpleSource></VRTRasterBand>'
        for band, source in enumerate(sources, 1)
    )
    return write_bytes(path, f'<VRTDataset rasterXSize="64" rasterYSize="48">{bands}</VRTDataset>'.encode())


def write_label_file(path, labels=VOLUME_LABELS, label_format=None, **options):
    metadata = read_raster(path, **options).metadata
    label_format = label_format or metadata.label_format
    return write_bytes(
        path.with_name(f"labels.{label_format}"), encode_labels(labels, label_format, metadata)
    )


def read_pixels_in_windows(path, window_size=50):
    with open_image(path, ReadOptions()) as source:
        assert source.metadata.is_windowed
        starts = range(0, source.metadata.shape[0], window_size)
        return np.concatenate([source.read(slice(start, start + window_size)).pixels for start in starts])


def assert_rejected(path, match="damaged"):
    for read_pixels in (read_raster, read_pixels_in_windows):
        with pytest.raises(InputError, match=match):
            read_pixels(path)


def write_vrt(source):
    path = source.with_name(f"{source.name}.vrt")
    rasterio.shutil.copy(source, path, driver="VRT")
    return path


def read_labels(path, options, image=None):
    """Return the ids of a file's only label map."""
    return read_single_map(path, options, image).ids
