"""Encoding of label maps and other arrays with their image's geometry, and of region graphs."""

import gzip
import io
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import IO

import numpy as np

from qemsp_cli.core.axes import from_canonical_axes, remove_channel_axis
from qemsp_cli.errors import InputError
from qemsp_cli.io import suffixes
from qemsp_cli.io.formats import arrays
from qemsp_cli.io.metadata import LABELS_MARKER, ImageMetadata, create_array_metadata
from qemsp_cli.io.options import PNG_MAX_LABEL
from qemsp_cli.io.writers.png import encode_png
from qemsp_cli.io.writers.tiff import encode_tiff, write_tiled_labels

_NIFTI_UNIT_NAMES = {unit: name for name, unit in arrays.NIFTI_UNITS.items()}
_NIFTI_GEOMETRY_PREFIXES = ("pixdim", "xyzt_units", "qform_", "sform_", "srow_", "quatern_", "qoffset_")


def check_format(file_format: str, metadata: ImageMetadata, max_label: int = 0) -> None:
    """Raise InputError if `file_format` cannot store the image's axes or labels up to `max_label`."""
    if file_format in ("png", "csv") and metadata.axes != "YX":
        raise InputError(
            f"has axes {metadata.axes}, which {file_format} cannot hold; use --format tif or npy, "
            "or that suffix for a single file"
        )
    if file_format == "png" and max_label > PNG_MAX_LABEL:
        raise InputError(f"{max_label:,} labels do not fit a 16-bit PNG; use --format tif")


def encode_labels(labels: np.ndarray, file_format: str, metadata: ImageMetadata | None = None) -> bytes:
    """Return the file contents for `labels`, whose axes are in the canonical order NZYX."""
    metadata = metadata or create_array_metadata(labels.shape)
    max_label = int(labels.max())
    check_format(file_format, metadata, max_label)
    if file_format == "png":
        labels = labels.astype(">u2")
    elif file_format == "tif" and metadata.axes != "YX" and max_label <= PNG_MAX_LABEL:
        labels = labels.astype(np.uint16)  # ImageJ has no wider integers
    metadata = metadata._replace(palette=None, nodata=0, scaling=None)
    return encode_array(labels, file_format, metadata, LABELS_MARKER)


def encode_array(array: np.ndarray, file_format: str, metadata: ImageMetadata, marker: str = "") -> bytes:
    """Return the file contents for an array with `metadata.axes` and an optional last channel axis.

    The file declares the palette, nodata and scaling of `metadata`, as far as its format can.
    """
    if array.dtype == np.float16 and file_format in ("tif", "nii", "nii.gz"):
        array = array.astype(np.float32)  # ImageJ, OME and NIfTI have no half precision
    if file_format == "png":
        return encode_png(array, metadata.palette, marker)
    if file_format == "tif":
        return encode_tiff(array, metadata, marker)
    if file_format in ("nii", "nii.gz"):
        data = _encode_nifti(array, metadata, marker)
        return data if file_format == "nii" else gzip.compress(data, 1, mtime=0)
    if file_format == "npy":
        return encode_npy(array, remove_channel_axis(metadata.file_axes))
    if file_format == "csv":
        values = np.unique(array)
        cells = np.array([str(value) for value in values], object)
        return "".join(f"{','.join(cells[values.searchsorted(row)].tolist())}\n" for row in array).encode()
    buffer = io.BytesIO()
    if f".{file_format}" in suffixes.NETPBM:
        from netpbmfile import imwrite

        imwrite(buffer, array, maxval=np.iinfo(array.dtype).max)
    elif file_format == "webp":
        import imageio.v3 as iio

        iio.imwrite(buffer, array, extension=".webp", lossless=True)
    else:
        from PIL import Image

        image = Image.fromarray(array)
        if metadata.palette is not None:
            image.putpalette(metadata.palette.tobytes())
        image.save(buffer, file_format, optimize=False)
    return buffer.getvalue()


def encode_npy(array: np.ndarray, file_axes: str) -> bytes:
    """Return a .npy file of `array`, transposed from the canonical order to `file_axes`."""
    buffer = io.BytesIO()
    np.save(buffer, np.ascontiguousarray(from_canonical_axes(array, file_axes)))
    return buffer.getvalue()


def write_labels(
    path: Path, windows: Iterable[np.ndarray], file_format: str, metadata: ImageMetadata
) -> None:
    """Write int32 labels from windows along their first axis, streaming them to a 2-D TIFF or a .npy file."""
    check_format(file_format, metadata)
    if file_format == "tif" and metadata.axes == "YX":
        write_tiled_labels(path, windows, metadata)
    elif file_format == "npy" and remove_channel_axis(metadata.file_axes) == metadata.axes:
        with open(path, "wb") as file:
            _write_npy(file, windows, metadata.shape, "<i4")
    else:
        path.write_bytes(encode_labels(np.concatenate(list(windows)), file_format, metadata))


def write_graphs(path: Path, batches: Sequence[Mapping[str, np.ndarray]]) -> None:
    """Write the graph arrays of consecutive `batches` as one .npz file, without a concatenated copy."""
    with zipfile.ZipFile(path, "w") as archive:
        for name in batches[0]:
            chunks = [batch[name] for batch in batches]
            if name.endswith("_ptr"):
                chunks = [np.append(0, np.concatenate([np.diff(chunk) for chunk in chunks]).cumsum())]
            shape = (sum(map(len, chunks)), *chunks[0].shape[1:])
            if name == "edge_index":  # in C order, all sources precede all targets
                shape = (2, sum(chunk.shape[1] for chunk in chunks))
                chunks = [chunk[row] for row in range(2) for chunk in chunks]
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                _write_npy(file, chunks, shape, chunks[0].dtype.str)


def _write_npy(file: IO[bytes], chunks: Iterable[np.ndarray], shape: tuple[int, ...], dtype: str) -> None:
    np.lib.format.write_array_header_1_0(file, {"descr": dtype, "fortran_order": False, "shape": shape})
    file.writelines(np.ascontiguousarray(chunk, dtype).data for chunk in chunks)


def _encode_nifti(array: np.ndarray, metadata: ImageMetadata, marker: str) -> bytes:
    """Return an uncompressed NIfTI file with the geometry of the source image."""
    nibabel = arrays.import_nibabel()
    axes = f"{metadata.axes}C"[: array.ndim]
    is_2d_stack = metadata.axes == "NYX"
    nifti_axes = arrays.NIFTI_STACK_AXES if is_2d_stack else arrays.NIFTI_AXES
    nifti_axes = nifti_axes[: max(map(nifti_axes.index, axes)) + 1]
    axes += "".join(name for name in nifti_axes if name not in axes)
    padded = np.expand_dims(array, tuple(range(array.ndim, len(axes))))
    data = padded.transpose([*map(axes.index, nifti_axes)])
    needs_nifti2 = max(data.shape) >= 2**15 or isinstance(metadata.nifti_header, nibabel.Nifti2Header)
    image_class = nibabel.Nifti2Image if needs_nifti2 else nibabel.Nifti1Image
    if metadata.nifti_header is None:
        voxel_size = [*(metadata.spacing or ())[::-1], 1, 1, 1][:3]
        image = image_class(data, np.diag([*voxel_size, 1]), dtype=data.dtype)
        image.header.set_xyzt_units(_NIFTI_UNIT_NAMES.get(metadata.unit))
    else:  # the source's scaling, display window and intent do not apply to the output
        image = image_class(data, None, dtype=data.dtype)
        for field in metadata.nifti_header:
            if field.startswith(_NIFTI_GEOMETRY_PREFIXES):
                image.header[field] = metadata.nifti_header[field]
    if is_2d_stack:
        image.header["descrip"] = arrays.NIFTI_STACK_DESCRIPTION
    image.header["intent_name"] = marker
    return image.to_bytes()
