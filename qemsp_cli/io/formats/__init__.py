"""File format readers. The signature of a TIFF or bitmap selects its reader, whatever the file's suffix."""

import os
import stat
from contextlib import ExitStack
from pathlib import Path

from qemsp_cli.errors import InputError
from qemsp_cli.io import suffixes
from qemsp_cli.io.formats import arrays
from qemsp_cli.io.formats.reader import FormatReader, check_level
from qemsp_cli.io.sidecars import (
    find_envi_header,
    find_georeference_sidecars,
    is_nifti_header,
    may_have_sidecars,
)


def open_reader(path: Path, level: int, stack: ExitStack) -> FormatReader:
    """Return the reader of pyramid level `level` of a file, which stays open until `stack` closes."""
    name = str(path)
    suffix = suffixes.get_suffix(name)
    is_bitmap = suffix in suffixes.BITMAPS
    is_envi = not is_bitmap and find_envi_header(name) is not None
    if suffix in suffixes.UNSUPPORTED and not is_envi:
        raise InputError(f"{suffix} files cannot be read; convert it to PNG, TIFF, NIfTI or .npy")
    if not stat.S_ISREG(os.stat(name).st_mode):  # opening a pipe would block
        raise InputError("is not a regular file")
    with open(name, "rb", buffering=0) as file:
        data = file.read(-1 if is_bitmap else 4)
    has_sidecars = may_have_sidecars(name) and bool(
        find_georeference_sidecars(name) or os.access(f"{name}.msk", os.F_OK)
    )
    if data.startswith(suffixes.SIGNATURES[".tif"]):
        from qemsp_cli.io.formats.tiff import open_tiff

        return open_tiff(path, level, has_sidecars, stack)
    is_nifti_pair = suffix in (".hdr", ".img") and is_nifti_header(str(path.with_suffix(".hdr")))
    if (suffix in suffixes.GDAL or is_envi) and not is_nifti_pair:
        from qemsp_cli.io.formats.gdal import open_gdal

        return open_gdal(path, level, stack)
    check_level(level, 1)
    if suffix in suffixes.NIFTI or is_nifti_pair:
        return arrays.open_nifti(path)
    if suffix == ".npy":
        return arrays.open_npy(path)
    if data.startswith(suffixes.SIGNATURES[".jpg"]):
        from qemsp_cli.io.formats.jpeg import open_jpeg

        reader = open_jpeg(data if is_bitmap else path.read_bytes())
    else:
        from qemsp_cli.io.formats.bitmap import open_bitmap

        reader = open_bitmap(path, data, is_complete=is_bitmap)
    if has_sidecars:
        from qemsp_cli.io.formats.gdal import attach_gdal_metadata

        attach_gdal_metadata(reader, path, stack)
    return reader
