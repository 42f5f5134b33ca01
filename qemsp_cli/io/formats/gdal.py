"""Georeferenced rasters through rasterio: GeoTIFF and COG, JPEG 2000, VRT, ENVI and ERDAS."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import NodataShadowWarning, NotGeoreferencedWarning, RasterioIOError
from rasterio.io import DatasetReader
from rasterio.windows import Window, subdivide

from qemsp_cli.errors import InputError
from qemsp_cli.io import suffixes
from qemsp_cli.io.formats import gdal_checks
from qemsp_cli.io.formats.reader import MAX_BLOCK_ROWS, FormatReader, Index, check_level
from qemsp_cli.io.metadata import Georeference, ImageMetadata
from qemsp_cli.io.sidecars import find_envi_data, find_envi_header

_CACHE_BYTES = 128 << 20  # GDAL's default is 5% of physical memory, in every worker
# The whole-image PNG decoder does not report a truncated file.
_SETTINGS = {"GDAL_CACHEMAX": _CACHE_BYTES, "GDAL_PNG_WHOLE_IMAGE_OPTIM": "NO"} | gdal_checks.OFFLINE_SETTINGS
_RGB = [ColorInterp.red, ColorInterp.green, ColorInterp.blue]


@contextmanager
def configure_gdal(**settings: Any) -> Iterator[None]:
    """Enter a GDAL environment with a bounded cache, no network access, and `settings`."""
    with rasterio.Env(**_SETTINGS, **settings), warnings.catch_warnings():
        warnings.simplefilter("ignore", NotGeoreferencedWarning)
        warnings.simplefilter("ignore", NodataShadowWarning)  # `RasterSource` applies both alpha and nodata
        yield


def open_gdal(path: Path, level: int, stack: ExitStack) -> FormatReader:
    """Return the reader of overview level `level` of a raster, which stays open until `stack` closes."""
    if suffixes.get_suffix(path.name) == ".hdr":
        if (data_path := find_envi_data(str(path))) is None:
            raise InputError("has no ENVI data file in its directory; if it is Radiance HDR, save it as TIFF")
        path = Path(data_path)
    base = _open_dataset(path, stack)
    check_level(level, 1 + len(base.overviews(1)))
    dataset = _open_dataset(path, stack, overview_level=level - 1) if level else base
    check_once = cache(lambda: gdal_checks.check_integrity(dataset, is_overview=level > 0))

    def read_pixels(index: Index) -> np.ndarray:
        check_once()  # deferred, so that reading metadata stays fast
        window = _get_window(dataset, index[1] if index else slice(None))
        try:
            if len(set(dataset.dtypes)) == 1:
                return dataset.read(window=window)
            return np.stack([dataset.read(band, window=window) for band in dataset.indexes])
        except RasterioIOError as error:  # only its cause names the source and the block
            raise ValueError(error.__cause__ or error) from error

    metadata = _read_metadata(base, dataset)
    return FormatReader(metadata, read_pixels, _create_mask_reader(dataset, metadata))


def attach_gdal_metadata(reader: FormatReader, path: Path, stack: ExitStack) -> None:
    """Add the coordinates, mask, nodata and scaling that GDAL finds to the reader of another library."""
    dataset = _open_dataset(path, stack)
    if georeference := _get_georeference(dataset):
        reader.update_metadata(georeference=georeference, orientation=1)  # it refers to the stored pixels
    if reader.metadata.alpha is None:
        reader.update_metadata(nodata=_get_nodata(dataset))
        reader.read_mask = None if reader.metadata.is_paged else _create_mask_reader(dataset, reader.metadata)
    if reader.metadata.scaling is None:
        reader.update_metadata(scaling=_get_scaling(dataset))


def _open_dataset(path: Path, stack: ExitStack, **options: Any) -> Any:
    """Return a rasterio dataset, opened offline after `check_local`, that closes with `stack`."""
    name = str(path.absolute())
    gdal_checks.check_local(name, set())
    drivers = ["VRT"] if suffixes.get_suffix(name) == ".vrt" else gdal_checks.LOCAL_DRIVERS
    stack.enter_context(configure_gdal())
    try:
        return stack.enter_context(DatasetReader(name, driver=drivers, **options))
    except RasterioIOError as error:
        if path.suffix.lower() in suffixes.ENVI and not find_envi_header(name):
            raise InputError("is not an ERDAS raster, and has no ENVI .hdr in its directory") from error
        raise ValueError(error.__cause__ or error) from error


def _read_metadata(base: Any, overview: Any) -> ImageMetadata:
    """Return the metadata of the dataset `base`, with the shape and coordinates of `overview`."""
    structure = base.tags(ns="IMAGE_STRUCTURE")
    interpretations = list(base.colorinterp)
    colors = [interpretation for interpretation in interpretations if interpretation != ColorInterp.alpha]
    is_inverted = structure.get("MINISWHITE") == "YES"
    is_color = not is_inverted and (colors == _RGB or len(colors) == 1)
    has_alpha = ColorInterp.alpha in interpretations and base.count > 1
    bit_depth = is_inverted and base.tags(1, "IMAGE_STRUCTURE").get("NBITS")
    dtype = np.result_type(*base.dtypes)
    palette = None
    if interpretations[0] == ColorInterp.palette and is_color and dtype.kind == "u":
        colormap = base.colormap(1)
        palette = np.zeros((1 << 8 * min(dtype.itemsize, 2), 3), np.uint8)
        palette[list(colormap)] = [color[:3] for color in colormap.values()]
    return ImageMetadata(
        file_shape=(overview.count, *overview.shape),
        file_axes="CYX",
        dtype=dtype,
        windowed_axes=(1,) if base.block_shapes[0][0] <= MAX_BLOCK_ROWS else (),
        is_lossy=structure.get("COMPRESSION", "").endswith("JPEG"),
        color_space="inverted" if is_inverted else "rgb" if is_color else "bands",
        palette=palette,
        white_level=2 ** int(bit_depth) - 1 if bit_depth else None,
        band_names=tuple(name or "" for name in base.descriptions),
        alpha=(interpretations.index(ColorInterp.alpha), "ambiguous") if has_alpha else None,
        nodata=_get_nodata(base),
        scaling=_get_scaling(base),
        georeference=_get_georeference(overview),
        level_count=1 + len(base.overviews(1)),
        downsample=(base.height / overview.height, base.width / overview.width),
    )


def _get_window(dataset: Any, rows: slice) -> Window:
    return Window.from_slices(rows.indices(dataset.height)[:2], (0, dataset.width))


def _get_nodata(dataset: Any) -> float | None:
    return next((value for value in dataset.nodatavals if value is not None), None)


def _get_scaling(dataset: Any) -> np.ndarray | None:
    scaling = np.array([dataset.scales, dataset.offsets])
    return None if (scaling.T == (1, 0)).all() else scaling


def _get_georeference(dataset: Any) -> Georeference | None:
    gcps, gcp_crs = dataset.gcps
    transform = None if dataset.transform.is_identity else tuple(dataset.transform)[:6]
    crs = dataset.crs or gcp_crs
    if not (transform or gcps or crs or dataset.rpcs):
        return None
    wkt = crs.to_wkt() if crs else None
    return Georeference(wkt, transform, () if transform else tuple(gcps), dataset.rpcs)


def _create_mask_reader(dataset: Any, metadata: ImageMetadata) -> Callable[[Index], np.ndarray] | None:
    """Return a reader of GDAL's masks in the layout of `metadata`, or None if they only repeat its alpha."""
    if all(MaskFlags.all_valid in flags or MaskFlags.alpha in flags for flags in dataset.mask_flag_enums):
        return None
    file_shape = metadata.file_shape
    is_band_last = metadata.file_axes == "YXC"
    row_axis = 0 if is_band_last else len(file_shape) - 2

    def read_mask(index: Index) -> np.ndarray:
        slices = [*index, *[slice(None)] * (len(file_shape) - len(index))]
        masks = _read_band_masks(dataset, _get_window(dataset, slices[row_axis]))
        slices[row_axis] = slice(None)
        shape = (*file_shape[:row_axis], masks.shape[1], *file_shape[row_axis + 1 :])
        masks = np.moveaxis(masks, 0, -1) if is_band_last else masks
        return np.broadcast_to(masks[0] if len(shape) == 2 else masks, shape)[tuple(slices)]

    return read_mask


def _read_band_masks(dataset: Any, window: Window) -> np.ndarray:
    """Return (bands, rows, X) booleans, or (1, rows, X) if one mask applies to every band."""
    if MaskFlags.per_dataset in dataset.mask_flag_enums[0]:
        return dataset.read_masks([1], window=window) != 0
    masks = np.empty((dataset.count, window.height, window.width), bool)
    # GDAL reads the pixels again for each band's mask, so each chunk must fit in its block cache.
    block_height, block_width = dataset.block_shapes[0]
    row_bytes = block_width * dataset.count * np.result_type(*dataset.dtypes).itemsize
    for chunk in subdivide(window, max(_CACHE_BYTES // 4 // row_bytes, block_height), block_width):
        top = chunk.row_off - window.row_off
        masks[:, top : top + chunk.height, chunk.toslices()[1]] = dataset.read_masks(window=chunk)
    # One channel of a valid 8-bit color can equal nodata. GDAL's dataset mask is this union too.
    if dataset.dtypes[0] == "uint8" and set(_RGB) <= set(dataset.colorinterp):
        return masks[np.not_equal(dataset.colorinterp, ColorInterp.alpha)].any(axis=0, keepdims=True)
    return masks
