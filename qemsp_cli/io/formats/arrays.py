"""NumPy (.npy) and NIfTI files."""

from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.format import open_memmap

from qemsp_cli.errors import InputError, make_missing_extra_error
from qemsp_cli.io.formats.reader import FormatReader
from qemsp_cli.io.metadata import LABELS_MARKER, ImageMetadata

NIFTI_AXES = "XYZNC"
# NIfTI's third axis is Z. If qemsp writes a stack of 2-D maps along it, the description declares that.
NIFTI_STACK_AXES = "XYNZC"
NIFTI_STACK_DESCRIPTION = b"qemsp axes=XYN"
NIFTI_UNITS = {"meter": "m", "mm": "mm", "micron": "µm"}


def open_npy(path: Path) -> FormatReader:
    """Return a reader that maps the file again for each window, so that earlier windows are released."""
    array = open_memmap(path, mode="r")
    windowed_axes = tuple(range(array.ndim))
    metadata = ImageMetadata(
        file_type="array",
        file_shape=array.shape,
        file_axes="",
        dtype=array.dtype,
        windowed_axes=windowed_axes,
    )
    return FormatReader(metadata, lambda index: np.array(open_memmap(path, mode="r")[index]))


def import_nibabel() -> Any:
    """Return the nibabel module, or raise InputError, which fails only the NIfTI files of a batch."""
    try:
        return import_module("nibabel")
    except ImportError:
        raise InputError(str(make_missing_extra_error("NIfTI", "volumes"))) from None


def open_nifti(path: Path) -> FormatReader:
    """Return a reader of physical values, to which the file's slope and intercept are applied."""
    nibabel = import_nibabel()
    image = nibabel.load(path, mmap=False)
    if isinstance(image, nibabel.AnalyzeImage) and not isinstance(image, nibabel.Nifti1Pair):
        raise InputError("is an Analyze 7.5 image, which declares no orientation; convert it to NIfTI")
    if not 2 <= image.ndim <= 5:
        raise InputError(f"has shape {image.shape}, expected 2 to 5 axes: space, time and channels")
    is_stack = image.header["descrip"] == NIFTI_STACK_DESCRIPTION
    axes = (NIFTI_STACK_AXES if is_stack else NIFTI_AXES)[: image.ndim]
    sizes = {axis: size for axis, size in zip(axes, image.shape, strict=True) if size > 1 or axis in axes[:3]}
    dtype = image.get_data_dtype()
    color_fields = dtype.names or ()  # RGB or RGBA
    if color_fields:
        sizes["C"] = len(color_fields)
        dtype = np.dtype(np.uint8)
    elif (image.dataobj.slope, image.dataobj.inter) != (1, 0):
        dtype = np.promote_types(dtype, np.float32)

    def read_pixels(_: object) -> np.ndarray:
        array = np.asarray(image.dataobj, None if color_fields else dtype)
        if color_fields:
            array = np.stack([array[field] for field in color_fields], axis=-1)
        return array.reshape(metadata.file_shape)

    zooms = [float(str(zoom)) for zoom in image.header.get_zooms()]  # 0.7, not float32's 0.699999988
    metadata = ImageMetadata(
        file_type="nifti",
        file_shape=tuple(sizes.values()),
        file_axes="".join(sizes),
        dtype=dtype,
        is_qemsp_labels=image.header["intent_name"].item() == LABELS_MARKER.encode(),
        color_space="rgb" if color_fields else "bands",
        alpha=(3, "straight") if len(color_fields) == 4 else None,
        spacing_by_axis=dict(zip(axes[:3], zooms, strict=False)),
        unit=NIFTI_UNITS.get(image.header.get_xyzt_units()[0], ""),
        affine=image.header.get_best_affine(),
        nifti_header=image.header,
    )
    return FormatReader(metadata, read_pixels)
