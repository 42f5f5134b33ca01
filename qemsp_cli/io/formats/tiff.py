"""TIFF metadata through tifffile: baseline, ImageJ, OME, pyramids and Aperio slides. GDAL reads GeoTIFFs."""

import re
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile

from qemsp_cli.errors import InputError
from qemsp_cli.io.formats.reader import FormatReader, check_level
from qemsp_cli.io.formats.tiff_pixels import SeriesArray
from qemsp_cli.io.metadata import LABELS_MARKER, MICRONS_PER_UNIT, AlphaType, ColorSpace, ImageMetadata
from qemsp_cli.io.suffixes import SIGNATURES
from qemsp_cli.notices import emit_notice

_ASSOCIATED_IMAGE_NAME = re.compile(r"\b(label|macro|overview|preview|thumbnail)\b", re.IGNORECASE)
_MAX_PADDING_BYTES = 16  # that writers add to align the end of a page
# Pixel scale, tie points, transformation, geo keys, GDAL's metadata and nodata, and RPC coefficients.
_GDAL_TAGS = (33550, 33922, 34264, 34735, 42112, 42113, 50844)
_JPEG_COMPRESSIONS = (COMPRESSION.JPEG, COMPRESSION.OJPEG)
_CHROMA_STEP_OFFSET = 46  # from SOC to the second component's horizontal subsampling factor
_AXIS_NAMES = {"T": "N", "Z": "Z", "Y": "Y", "X": "X", "C": "C", "S": "C"}  # by tifffile's code
_UNIT_ALIASES = dict.fromkeys(("um", "micron", "microns", "μm", "\\u00B5m"), "µm") | {"pixel": ""}
_COLOR_SPACES: dict[int, ColorSpace] = {
    PHOTOMETRIC.MINISBLACK: "bands",
    PHOTOMETRIC.MINISWHITE: "inverted",
    PHOTOMETRIC.SEPARATED: "cmyk",
    PHOTOMETRIC.RGB: "rgb",
    PHOTOMETRIC.PALETTE: "rgb",
    PHOTOMETRIC.YCBCR: "ycbcr",
}


def open_tiff(path: Path, level: int, has_sidecars: bool, stack: ExitStack) -> FormatReader:
    """Return the reader of pyramid level `level` of a TIFF, which stays open until `stack` closes."""
    file: Any = stack.enter_context(TiffFile(path))
    series = _select_series(file)
    _check_page_count(file, series[0])
    page = series[0].keyframe
    needs_gdal = (
        has_sidecars
        or any(code in page.tags for code in _GDAL_TAGS)
        or any(candidate.keyframe.is_mask for candidate in file.series)
        or page.compression == COMPRESSION.LERC  # which stores NaN in a mask that tifffile discards
    )
    if not needs_gdal:
        return _create_reader(file, series, level)
    from qemsp_cli.io.formats import gdal

    is_single_page = len(series) == 1 and series[0].size == page.size
    is_microscopy = file.is_imagej or file.is_ome or file.is_svs
    if is_single_page and not is_microscopy and _get_color_space(page) not in ("cmyk", "ycbcr"):
        reader = gdal.open_gdal(path, level, stack)
        alpha = reader.metadata.alpha and (_get_alpha(page) or reader.metadata.alpha)  # GDAL omits its type
        orientation = 1 if reader.metadata.georeference else _get_orientation(page)
        reader.update_metadata(icc_profile=page.iccprofile, alpha=alpha, orientation=orientation)
        reader.update_metadata(is_qemsp_labels=page.software == LABELS_MARKER)
        return reader
    reader = _create_reader(file, series, level)
    gdal.attach_gdal_metadata(reader, path, stack)
    if level and (reader.metadata.georeference or reader.read_mask):
        raise InputError(f"has coordinates or a mask only for level 0, not for level {level}; omit --level")
    nodata = reader.metadata.nodata
    if nodata is not None and reader.metadata.is_paged and page.samplesperpixel == 1:
        reader.read_mask = lambda index: reader.read_pixels(index) != nodata  # GDAL masks only the first page
    return reader


def _select_series(file: Any) -> list[Any]:
    """Return the file's only image series, or its single-page series if they share a shape and dtype."""
    images = [series for series in file.series if not (series.keyframe.is_reduced or series.keyframe.is_mask)]
    first, *others = images or file.series[:1]
    if first.is_pyramidal or file.is_svs:
        others = [series for series in others if not _is_associated_image(file, series)]
    images = [first, *others]
    are_pages = all((series.shape, series.dtype) == (first.keyframe.shape, first.dtype) for series in images)
    if others and (file.is_ome or first.is_pyramidal or not are_pages):
        raise InputError(f"contains {len(images)} separate images, expected 1; save them as separate files")
    return images


def _is_associated_image(file: Any, series: Any) -> bool:
    """Return whether `series` is a slide's label, overview or thumbnail rather than another scene."""
    if series.is_pyramidal:
        return False
    if file.is_ome:
        return bool(_ASSOCIATED_IMAGE_NAME.search(series.name))
    if series.kind == "generic":  # only scenes are tiled, or as large as the first image
        return not series.keyframe.is_tiled and series.keyframe.size < file.pages.first.size
    return series.kind != "shaped"  # scanners' formats store one scene; tifffile's may store several


def _check_page_count(file: Any, series: Any) -> None:
    """Raise InputError if the file is truncated, since tifffile would return only the remaining pages."""
    handle = file.filehandle
    handle.seek(file.pages.next_page_offset)
    byte_order: Any = "little" if file.byteorder == "<" else "big"
    next_offset = int.from_bytes(handle.read(file.tiff.offsetsize), byte_order)
    plane_count = (file.imagej_metadata or {}).get("images", 1)
    lacks_planes = series.size < plane_count * series.keyframe.imagelength * series.keyframe.imagewidth
    if next_offset >= handle.size or (lacks_planes and not _is_extracted_page(file)):
        raise InputError(f"is truncated at {handle.size:,} bytes, and pages are missing; copy it again")
    if lacks_planes:
        message = f"has 1 of the {plane_count} planes in its ImageJ description, and is read as one image"
        emit_notice(message, Path(handle.path))


def _is_extracted_page(file: Any) -> bool:
    """Return whether the file ends with its only page, like a slice that kept its stack's description.

    A large ImageJ stack lists one page too, but the pixels of its other planes follow that page's.
    """
    page = file.pages.first
    pixels_end = max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True)))
    has_trailing_tags = page.offset >= pixels_end or any(tag.valueoffset >= pixels_end for tag in page.tags)
    has_trailing_pixels = not has_trailing_tags and file.filehandle.size > pixels_end + _MAX_PADDING_BYTES
    return len(file.pages) == 1 and pixels_end <= file.filehandle.size and not has_trailing_pixels


def _create_reader(file: Any, images: list[Any], level: int) -> FormatReader:
    """Return a reader that decodes pyramid level `level` of the series `images` with tifffile."""
    levels = images[0].levels
    check_level(level, len(levels))
    base_page = images[0].keyframe
    series = levels[level]
    page = series.keyframe
    array = SeriesArray([series, *images[1:]])
    axes = "".join(_AXIS_NAMES.get(code, "?") for code in series.axes)
    has_known_axes = len(images) == 1 and "?" not in axes and len(set(axes)) == len(axes)
    is_slide = file.is_svs or (images[0].is_pyramidal and base_page.is_tiled)
    metadata = ImageMetadata(
        file_type="slide" if is_slide else "raster",
        file_shape=array.shape,
        file_axes=axes if has_known_axes else "",
        dtype=series.dtype,
        windowed_axes=array.windowed_axes,
        is_paged=len(array.shape) > len(page.shape),
        is_ome=file.is_ome,
        is_qemsp_labels=base_page.software == LABELS_MARKER,
        is_lossy=page.compression in _JPEG_COMPRESSIONS,
        color_space=_get_aperio_color_space(file, page) or _get_color_space(page),
        icc_profile=base_page.iccprofile,
        alpha=_get_alpha(page),
        orientation=_get_orientation(page),
        level_count=len(levels),
        downsample=(base_page.imagelength / page.imagelength, base_page.imagewidth / page.imagewidth),
    )
    reader = FormatReader(metadata, array.read)
    if page.photometric == PHOTOMETRIC.PALETTE and "C" not in series.axes:
        colors = page.colormap.T
        reader.update_metadata(palette=(colors >> 8 if colors.max() > 255 else colors).astype(np.uint8))
    if page.photometric == PHOTOMETRIC.MINISWHITE and page.bitspersample in (2, 4, 12):
        reader.update_metadata(white_level=2**page.bitspersample - 1)
    if "C" in series.axes or (file.imagej_metadata or {}).get("channels", 1) > 1:  # ImageJ tags 3 as RGB
        is_rgb = file.is_shaped and page.photometric == PHOTOMETRIC.RGB
        reader.update_metadata(color_space="rgb" if is_rgb else "bands")
    if file.is_ome:
        _apply_ome_metadata(reader, file.ome_metadata)
    elif file.is_imagej:
        _apply_imagej_metadata(reader, file.imagej_metadata, base_page.resolution)
    elif file.is_svs and (match := re.search(r"\|MPP = ([\d.]+)", base_page.description)):
        for axis in "YX":
            _set_spacing(reader, axis, float(match[1]), "µm")
    return reader


def _get_color_space(page: Any) -> ColorSpace:
    if page.photometric not in _COLOR_SPACES:
        raise InputError(f"color space {PHOTOMETRIC(page.photometric).name} is unsupported; save it as RGB")
    is_interleaved_jpeg = page.planarconfig == 1 and page.compression in _JPEG_COMPRESSIONS
    if page.photometric == PHOTOMETRIC.YCBCR and is_interleaved_jpeg:
        return "rgb"  # the JPEG decoder converts it
    return _COLOR_SPACES[page.photometric]


def _get_aperio_color_space(file: Any, page: Any) -> ColorSpace | None:
    """Return the decoded color space of an Aperio 33003 page, which is YCbCr whatever its photometric tag."""
    if not (file.is_svs and page.compression == COMPRESSION.APERIO_JP2000_YCBC):
        return None
    tile_index = int(np.argmax(np.greater(page.databytecounts, 0)))
    file.filehandle.seek(page.dataoffsets[tile_index])
    tile = file.filehandle.read(page.databytecounts[tile_index])
    is_subsampled = tile[tile.index(SIGNATURES[".j2k"][0]) + _CHROMA_STEP_OFFSET] > 1
    return "rgb" if is_subsampled else "ycbcr"  # imagecodecs converts only subsampled chroma to RGB


def _get_alpha(page: Any) -> tuple[int, AlphaType] | None:
    for band, sample_type in enumerate(page.extrasamples, page.samplesperpixel - len(page.extrasamples)):
        if sample_type != EXTRASAMPLE.UNSPECIFIED:
            return band, "premultiplied" if sample_type == EXTRASAMPLE.ASSOCALPHA else "ambiguous"
    return None


def _get_orientation(page: Any) -> int:
    orientation = page.tags.valueof("Orientation")
    return int(orientation) if orientation in range(2, 9) else 1


def _apply_ome_metadata(reader: FormatReader, xml: str) -> None:
    """Set the channel names and spacing that OME-XML declares."""
    if (pixels := ElementTree.fromstring(xml).find(".//{*}Pixels")) is None:
        return
    names = tuple(channel.get("Name", "") for channel in pixels.iterfind("{*}Channel"))
    reader.update_metadata(band_names=names)
    for axis in "XYZ":
        if size := pixels.get(f"PhysicalSize{axis}"):
            _set_spacing(reader, axis, float(size), pixels.get(f"PhysicalSize{axis}Unit", "µm"))


def _apply_imagej_metadata(reader: FormatReader, fields: dict[str, Any], resolution: Any) -> None:
    """Set the channel names, spacing and linear value calibration that an ImageJ description declares."""
    labels = fields.get("Labels")
    if isinstance(labels, list) and len(labels) == fields.get("channels", 1):  # otherwise they label slices
        reader.update_metadata(band_names=tuple(label.partition("\n")[0] for label in labels))
    unit = str(fields.get("unit", ""))
    is_calibrated = unit not in ("", "pixel") or resolution != (1, 1) or "spacing" in fields
    if is_calibrated and 0 not in resolution:
        sizes = {"X": 1 / resolution[0], "Y": 1 / resolution[1], "Z": abs(float(fields.get("spacing", 1)))}
        for axis, size in sizes.items():
            _set_spacing(reader, axis, size, str(fields.get(f"{axis.lower()}unit", unit)))
    if fields.get("cf", 0) != 0:
        emit_notice("has a nonlinear ImageJ calibration, which is not applied, so values are as stored")
    if fields.get("cf") != 0 or reader.metadata.dtype.kind != "u":  # function 0 is linear, for unsigned gray
        return
    scale = float(fields.get("c1", 1))
    offset = float(fields.get("c0", 0))
    if (scale, offset, reader.metadata.dtype.itemsize) == (1, -32768, 2):  # how ImageJ stores int16, ids too
        read_unsigned = reader.read_pixels
        reader.read_pixels = lambda index: (read_unsigned(index) ^ np.uint16(0x8000)).view(np.int16)
        # A lookup table does not change calibrated values.
        reader.update_metadata(dtype=np.dtype(np.int16), color_space="bands", palette=None)
    elif (scale, offset) != (1, 0):
        reader.update_metadata(scaling=np.array([[scale], [offset]]))


def _set_spacing(reader: FormatReader, axis: str, size: float, unit: str) -> None:
    """Set the spacing along `axis` from the pixel `size` at level 0, converted to the first axis's unit."""
    metadata = reader.metadata
    unit = _UNIT_ALIASES.get(unit, unit)
    common_unit = metadata.unit or unit
    if unit in MICRONS_PER_UNIT and common_unit in MICRONS_PER_UNIT:
        size *= MICRONS_PER_UNIT[unit] / MICRONS_PER_UNIT[common_unit]
    if axis != "Z":
        size *= metadata.downsample["YX".index(axis)]
    reader.update_metadata(spacing_by_axis={**metadata.spacing_by_axis, axis: size}, unit=common_unit)
