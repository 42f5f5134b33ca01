"""Checks of GDAL's inputs for network references, and for damage that it would read as gray or zeros."""

import gzip
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from rasterio.errors import RasterioIOError
from rasterio.io import DatasetReader

from qemsp_cli.errors import InputError
from qemsp_cli.io import sidecars, suffixes

LOCAL_DRIVERS = ["GTiff", "JP2OpenJPEG", "ENVI", "EHdr", "HFA", "PNG", "JPEG", "WEBP", "BMP", "GIF", "PNM"]
# A fallback for `check_local`: no remote file is allowed, and curl rejects this proxy before it connects.
OFFLINE_SETTINGS = {
    "CPL_VSIL_CURL_ALLOWED_FILENAME": "none",
    "GDAL_HTTP_PROXY": "offline://",
    "GDAL_HTTPS_PROXY": "offline://",
    "GDAL_VRT_ENABLE_PYTHON": "NO",
}
_SOURCE_FORMATS = (".tif", ".jp2", ".j2k", ".jpg", ".png")  # besides ERDAS and ENVI
_XML_OR_JSON = re.compile(rb"<[A-Za-z_:?]{4}|\"\w{4,}\"\s*:")  # either may describe a web service
# The elements that make a VRT open files other than its sources, or open them at other locations.
_UNSAFE_ELEMENTS = {"gdalwarpoptions", "pansharpeningoptions", "processingsteps", "openoptions", "array"}
_CONVERSION_HINT = "qemsp reads local rasters only, so make it one file with gdal_translate or rio convert"


def check_local(path: str, visited_paths: set[str]) -> None:
    """Raise InputError if `path` refers to anything but local rasters, since GDAL would open it."""
    if (real_path := os.path.realpath(path)) in visited_paths:
        return
    visited_paths.add(real_path)
    for sidecar in (f"{path}{suffix}" for suffix in (".msk", ".ovr", ".MSK", ".OVR")):
        if os.path.exists(sidecar):
            _check_raster_signature(sidecar)
            check_local(sidecar, visited_paths)
    aux_path = f"{path}.aux.xml"
    if os.path.isfile(aux_path) and b"OVERVIEW_FILE" in Path(aux_path).read_bytes().upper():
        raise InputError(f"has an OVERVIEW_FILE reference in {aux_path}; {_CONVERSION_HINT}")
    if suffixes.get_suffix(path) != ".vrt":
        return
    for element in ElementTree.parse(path).iter():
        attributes = {name.lower() for name in element.attrib}  # GDAL treats attributes as elements
        names = {element.tag.lower(), element.get("key", "").lower(), *attributes}
        if names & (_UNSAFE_ELEMENTS | {"overview_file"}) or attributes & {"sourcefilename", "sourcedataset"}:
            raise InputError(f"is a VRT with <{element.tag}>, expected a mosaic or stack; {_CONVERSION_HINT}")
        if "}" in element.tag:
            raise InputError(f"is a VRT with an XML namespace in <{element.tag}>; {_CONVERSION_HINT}")
    for source in sidecars.iter_vrt_sources(path):
        if "://" in source or source.startswith("/vsi") or not os.path.isfile(source):
            raise InputError(f"has the source {source!r}, which is not a local file; {_CONVERSION_HINT}")
        if suffixes.get_suffix(source) != ".vrt":
            _check_raster_signature(source)
        check_local(source, visited_paths)


def _check_raster_signature(path: str) -> None:
    with open(path, "rb") as file:
        prefix = file.read(1024)
    has_signature = suffixes.detect_suffix(prefix) in _SOURCE_FORMATS or prefix.startswith(b"EHFA_HEADER")
    is_raster = has_signature or sidecars.find_envi_header(path)
    if not is_raster or _XML_OR_JSON.search(prefix.partition(b"\0")[0]):
        raise InputError(f"refers to {path}, expected a TIFF, JPEG, PNG or ENVI raster; {_CONVERSION_HINT}")


def check_integrity(dataset: Any, is_overview: bool) -> None:
    """Raise ValueError if the files of `dataset` are damaged, or InputError if a VRT's source is."""
    if dataset.driver == "VRT":
        for source in sidecars.find_pixel_files(dataset.name):
            try:
                _check_file(source)
            except (ValueError, EOFError) as error:
                raise InputError(f"has the damaged source {source} ({error}); copy it again") from error
    else:
        _check_file(dataset.name, dataset.width)
    if is_overview:
        for overview_path in sidecars.find_secondary_pixel_files(dataset.name, level=1):
            _check_file(overview_path)


def _check_file(path: str, width: int | None = None) -> None:
    """Raise ValueError if an ENVI, TIFF or JPEG file is damaged. `width` selects the TIFF pages."""
    with open(path, "rb") as file:
        suffix = suffixes.detect_suffix(file.read(4))
    if sidecars.find_envi_header(path):
        # The other formats with a .hdr raise on truncation.
        with suppress(RasterioIOError), DatasetReader(path, driver=["ENVI"]) as dataset:
            _check_envi_size(dataset)
    elif suffix == ".tif":
        from qemsp_cli.io.formats.tiff_pixels import check_tiff_for_gdal

        check_tiff_for_gdal(path, width)
    elif suffix == ".jpg":
        from qemsp_cli.io.formats.jpeg import check_stream

        check_stream(Path(path).read_bytes())


def _check_envi_size(dataset: Any) -> None:
    fields = dataset.tags(ns="ENVI")
    pixel_bytes = dataset.count * dataset.height * dataset.width * np.dtype(dataset.dtypes[0]).itemsize
    expected_size = int(fields.get("header_offset", 0)) + pixel_bytes
    open_data: Any = open if fields.get("file_compression", "0") == "0" else gzip.open
    with open_data(dataset.name, "rb") as file:
        size = file.seek(0, os.SEEK_END)
    if size < expected_size:
        raise ValueError(f"{size:,} bytes, shorter than the {expected_size:,} that its .hdr declares")
