"""TIFF writers: rasterio for GeoTIFF, and tifffile for baseline, ImageJ and OME TIFF."""

import errno
import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from isal import isal_zlib

from qemsp_cli.io.metadata import LABELS_MARKER, MICRONS_PER_UNIT, Georeference, ImageMetadata
from qemsp_cli.io.writers.png import MAP_COMPRESSION_LEVEL

_TILE_SIZE = 256
_DEFLATE: dict[str, Any] = {"compression": "zlib", "compressionargs": {"level": 1}, "maxworkers": 1}
_NIL_UUID = "urn:uuid:00000000-0000-0000-0000-000000000000"  # keeps the bytes reproducible


def encode_tiff(array: np.ndarray, metadata: ImageMetadata, software: str) -> bytes:
    """Return `array` as a TIFF. Only a GeoTIFF declares the nodata and the scaling of `metadata`."""
    palette = metadata.palette
    buffer = io.BytesIO()
    if metadata.georeference and metadata.axes == "YX":
        bands = np.moveaxis(np.atleast_3d(array), -1, 0)
        profile = _build_profile(metadata.georeference, bands.shape, array.dtype.name)
        with _open_geotiff(buffer, "w", **profile, nodata=metadata.nodata) as dataset:
            if metadata.scaling is not None:
                dataset.scales, dataset.offsets = metadata.scaling.tolist()
            if palette is not None:
                dataset.write_colormap(1, dict(enumerate(map(tuple, palette.tolist()))))
            dataset.write(bands)
        return buffer.getvalue()
    axes = metadata.axes.replace("N", "T")
    options: dict[str, Any] = {"photometric": "minisblack"}
    if palette is not None:
        options = {"photometric": "palette", "colormap": palette.T.astype(np.uint16) * 257}
    elif array.shape[len(axes) :] == (3,) and array.dtype == np.uint8:
        axes += "S"
        options = {"photometric": "rgb"}
    elif array.ndim > len(axes):
        array = np.moveaxis(array, -1, -3)
        axes = axes.replace("YX", "CYX")
    if axes[-1] == "X" and array.shape[-1] == 1:  # tifffile interprets a last axis of size 1 as samples
        array = array[..., np.newaxis]
        axes += "S"
        options["planarconfig"] = "contig"
    _write_calibrated_tiff(buffer, array, metadata, axes, array.dtype, software=software or None, **options)
    return buffer.getvalue()


def write_tiled_labels(path: Path, windows: Iterable[np.ndarray], metadata: ImageMetadata) -> None:
    """Write a tiled int32 BigTIFF from consecutive windows of rows."""
    height, width = metadata.shape
    if not metadata.georeference:
        tiles = (tile for strip in _split_into_strips(windows) for tile in _compress_tiles(strip))
        layout = {"shape": metadata.shape, "tile": (_TILE_SIZE, _TILE_SIZE), "bigtiff": True}
        _write_calibrated_tiff(
            path, tiles, metadata, "YX", np.dtype(np.int32), software=LABELS_MARKER, **layout
        )
        return
    profile = _build_profile(metadata.georeference, (1, height, width), "int32") | {"tiled": True}
    with _open_geotiff(path, "w", **profile, nodata=0, bigtiff="yes") as dataset:
        for top, strip in zip(range(0, height, _TILE_SIZE), _split_into_strips(windows), strict=True):
            dataset.write(strip, 1, window=((top, top + len(strip)), (0, width)))
    with _open_geotiff(path) as dataset:  # GDAL reports no errors while it closes a file
        dataset.read(1, window=((height - 1, height), (0, width)))


def _compress_tiles(strip: np.ndarray) -> Iterator[bytes]:
    """Yield a strip's zero-padded tiles, compressed by ISA-L in a quarter of tifffile's time."""
    for left in range(0, strip.shape[1], _TILE_SIZE):
        tile = np.zeros((_TILE_SIZE, _TILE_SIZE), np.int32)
        tile[: len(strip), : strip.shape[1] - left] = strip[:, left : left + _TILE_SIZE]
        yield isal_zlib.compress(tile.data, MAP_COMPRESSION_LEVEL)


def _split_into_strips(windows: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Yield the rows of `windows` as int32 strips of `_TILE_SIZE` rows, of which the last may be shorter."""
    pending: list[np.ndarray] = []
    for window in windows:
        while len(window) >= (capacity := _TILE_SIZE - sum(map(len, pending))):
            yield np.concatenate([*pending, window[:capacity]], dtype=np.int32)
            pending.clear()
            window = window[capacity:]
        if len(window):
            pending.append(np.array(window))
    if pending:
        yield np.concatenate(pending, dtype=np.int32)


def _write_calibrated_tiff(
    target: Any, data: Any, metadata: ImageMetadata, axes: str, dtype: np.dtype, **options: Any
) -> None:
    """Write `data` with tifffile, declaring `axes` and the spacing in ImageJ or OME metadata."""
    from tifffile import imwrite

    spacing = dict(zip("XYZ", (metadata.spacing or ())[::-1], strict=False))
    tags: dict[str, Any] = {"axes": axes}
    if spacing:
        options |= {"resolution": (1 / spacing["X"], 1 / spacing["Y"]), "resolutionunit": "NONE"}
    if axes in ("YX", "YXS") and not spacing:
        tags.clear()
    elif dtype in (np.uint8, np.uint16, np.float32) and not metadata.is_ome:
        options["imagej"] = True
        if spacing:
            tags["unit"] = metadata.unit.replace("µ", "u").encode("unicode_escape").decode() or "pixel"
        if "Z" in spacing:
            tags["spacing"] = spacing["Z"]
    elif dtype.itemsize <= 4 or dtype.kind == "f":  # OME has no 64-bit integers
        options["ome"] = True
        for axis, size in spacing.items():
            tags[f"PhysicalSize{axis}"] = size
            tags[f"PhysicalSize{axis}Unit"] = metadata.unit if metadata.unit in MICRONS_PER_UNIT else "pixel"
        tags["UUID"] = _NIL_UUID
    imwrite(target, data, dtype=dtype, metadata=tags or None, **options, **_DEFLATE)


def encode_crs_sidecar(metadata: ImageMetadata) -> bytes | None:
    """Return the .aux.xml that a GeoTIFF with this metadata needs, or None if its tags can hold the CRS."""
    crs = metadata.georeference and metadata.georeference.crs
    return _generate_crs_sidecar(crs) if crs else None


@lru_cache
def _generate_crs_sidecar(crs: str) -> bytes | None:
    """Return the sidecar that GDAL writes if GeoTIFF cannot express `crs`, as for a rotated pole."""
    profile = _build_profile(Georeference(crs, None), (1, 1, 1), "uint8")
    with TemporaryDirectory() as directory:
        with _open_geotiff(Path(directory, "probe.tif"), "w", allow_sidecar=True, **profile):
            sidecar_path = Path(directory, "probe.tif.aux.xml")
        return sidecar_path.read_bytes() if sidecar_path.exists() else None


@contextmanager
def _open_geotiff(target: Any, mode: str = "r", allow_sidecar: bool = False, **profile: Any) -> Iterator[Any]:
    """Yield a rasterio dataset, and convert its I/O errors to an OSError with GDAL's message."""
    import rasterio

    from qemsp_cli.io.formats.gdal import configure_gdal

    try:
        with (
            configure_gdal(GDAL_PAM_ENABLED=allow_sidecar),
            rasterio.open(target, mode, **profile) as dataset,
        ):
            yield dataset
    except rasterio.errors.RasterioIOError as error:
        raise OSError(errno.EIO, str(error.__cause__ or error)) from error


def _build_profile(georeference: Georeference, shape: tuple[int, ...], dtype: str) -> dict[str, Any]:
    """Return rasterio's creation options for a GeoTIFF of `shape` (bands, H, W)."""
    from rasterio import CRS, Affine

    return (
        dict(zip(("count", "height", "width"), shape, strict=True))
        | {
            "driver": "GTiff",
            "dtype": dtype,
            "crs": georeference.crs or CRS(),  # control points require a CRS object, even an empty one
            "transform": georeference.transform and Affine(*georeference.transform),
            "gcps": list(georeference.gcps) or None,
            "rpcs": georeference.rpcs,
            "compress": "deflate",
            "zlevel": 1,
            "tiled": min(shape[1:]) > 4 * _TILE_SIZE,
            "alpha": "unspecified",
        }
    )
