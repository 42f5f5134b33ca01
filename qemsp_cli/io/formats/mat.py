"""MATLAB files: label maps as BSDS500 and its benchmark store them, and the NYU Depth V2 data set."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from qemsp_cli.errors import InputError, make_missing_extra_error
from qemsp_cli.io.checks import check_pixel_limit, translate_read_errors

_NYU_DATASETS = ("images", "depths", "labels", "instances")
_NYU_CROP = np.s_[..., 16:624, 16:464]  # removes the white border; columns are stored before rows


def read_mat_labels(path: Path, max_pixels: int) -> list[tuple[np.ndarray, np.ndarray | None]]:
    """Return the (H, W) ids of each label map, with its annotator's boundaries if the file has them."""
    from scipy.io.matlab import loadmat, matfile_version, whosmat

    if matfile_version(path)[0] == 2:
        raise InputError("is a MATLAB 7.3 file, expected version 7 or older; save it with -v7")
    for _, shape, _ in whosmat(path):
        check_pixel_limit(shape[:2], max_pixels)
    variables = {name: value for name, value in loadmat(path).items() if not name.startswith("__")}
    maps = []
    if "groundTruth" in variables:
        for cell in variables["groundTruth"].flat:
            struct = cell.flat[0] if cell.shape else cell
            boundaries = struct["Boundaries"] != 0 if "Boundaries" in struct.dtype.names else None
            maps.append((struct["Segmentation"], boundaries))
    elif "segs" in variables or len(variables) == 1:
        array = variables.get("segs", next(iter(variables.values())))
        maps = [(ids, None) for ids in (array.flat if array.dtype == object else [array])]
    if not maps or any(ids.ndim != 2 for ids, _ in maps):
        raise InputError(f"contains {list(variables)}, expected 'groundTruth', 'segs' or one 2-D matrix")
    return maps


@contextmanager
def open_nyu(path: Path) -> Iterator[Any]:
    """Yield nyu_depth_v2_labeled.mat (Silberman et al. 2012) as an h5py file, after checking its layout."""
    try:
        import h5py
    except ImportError:
        raise make_missing_extra_error("import-nyu (Python 3.14 only)", "nyu") from None
    with translate_read_errors(path):
        file = h5py.File(path, "r")
    with file:
        frame_count = len(file.get("images", ()))
        for name in _NYU_DATASETS:
            shape = (frame_count, 3, 640, 480) if name == "images" else (frame_count, 640, 480)
            if getattr(file.get(name), "shape", None) != shape:
                raise InputError(f"has no {name!r} of shape {shape}, as in nyu_depth_v2_labeled.mat", path)
        yield file


def read_nyu_frame(file: Any, index: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the RGB image, uint16 depth in millimeters and uint16 labels of a frame, cropped to 608×448.

    The labels have one id for each (class, instance), and 0 where unlabeled.
    """
    with translate_read_errors(Path(file.filename)):
        image, meters, classes, instances = (file[name][index][_NYU_CROP].T for name in _NYU_DATASETS)
    pairs = np.where(classes == 0, 0, classes.astype(np.int64) << 16 | instances)
    labels = np.searchsorted(np.union1d(pairs, 0), pairs)
    millimeters = np.rint(np.nan_to_num(meters) * 1000).clip(0, 65535)
    return image, millimeters.astype(np.uint16), labels.astype(np.uint16)
