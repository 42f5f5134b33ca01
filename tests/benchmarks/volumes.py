"""Supervoxels against the SLIC of scikit-image and ITK. Arguments select tables: accuracy, speed."""

import sys
import tracemalloc
from functools import partial

import nibabel
import numpy as np
import SimpleITK
import tifffile
from scipy import ndimage
from skimage.segmentation import slic

import qemsp_cli
from tests.benchmarks import common

VOLUME_DIRECTORY = common.DATA_DIRECTORY / "science/volumes"
# (name, file suffix, voxel spacing, ignored truth label)
DATASETS = [
    ("em_gala", ".tif", (1, 1, 1), 0),
    ("confocal_1135", ".tif", (0.2837, 0.1268, 0.1268), None),
    ("ct", ".nii.gz", (3, 3, 3), None),
]
SLIC_COMPACTNESS_VALUES = (0.02, 0.05, 0.1, 0.2, 0.5, 1)


def read_volume(path):
    """Return the (Z, Y, X) voxels of a TIFF or NIfTI file."""
    return tifffile.imread(path) if path.suffix == ".tif" else np.asarray(nibabel.load(path).dataobj).T


def run_skimage_slic(volume, spacing, k, compactness):
    """Return the labels of scikit-image's SLIC."""
    relative_spacing = np.divide(spacing, min(spacing))
    return slic(volume.astype(float), k, compactness, spacing=relative_spacing, channel_axis=None)


def run_itk_slic(volume, spacing, k, compactness):
    """Return the labels of ITK's SLIC on one thread, with `compactness` relative to the value range."""
    side = (volume.size * np.prod(spacing) / k) ** (1 / 3)
    method = SimpleITK.SLICImageFilter()
    method.SetNumberOfThreads(1)
    method.SetSuperGridSize([max(round(side / step), 1) for step in spacing[::-1]])
    method.SetSpatialProximityWeight(float(compactness * np.ptp(volume.astype(float))))
    return SimpleITK.GetArrayFromImage(method.Execute(SimpleITK.GetImageFromArray(volume.astype(np.float32))))


def measure_accuracy(name, suffix, spacing, ignore_truth):
    """Return one dataset's table row. A peer gets its best compactness, and `fast` is rerun at its count."""
    volume = read_volume(VOLUME_DIRECTORY / f"{name}{suffix}")
    truth = read_volume(VOLUME_DIRECTORY / f"{name}_truth{suffix}")
    segment = partial(qemsp_cli.segment, volume, axes="ZYX", spacing=spacing)

    def score_labels(labels):
        return qemsp_cli.evaluate(labels, truth, axes="ZYX", ignore_truth=ignore_truth)

    row = [name, *(f"{score_labels(segment(1000, preset))['asa']:.4f}" for preset in ("fast", "best"))]
    for peer in (run_skimage_slic, run_itk_slic):
        trials = [score_labels(peer(volume, spacing, 1000, value)) for value in SLIC_COMPACTNESS_VALUES]
        peer_asa, k = max((scores["asa"], scores["k"]) for scores in trials)
        row.append(f"{peer_asa:.4f} with {k} (`fast`: {score_labels(segment(k))['asa']:.4f})")
    return row


def print_accuracy_table():
    """Print the ASA of both presets and both peers on three volumes."""
    rows = [measure_accuracy(*dataset) for dataset in DATASETS]
    common.print_table(["ASA, k=1000", "`fast`", "`best`", "scikit-image", "ITK"], rows)


def make_blob_volume(side):
    """Return a uint8 cube of smooth blobs with Gaussian noise, for `side` of at least 100."""
    rng = np.random.default_rng(0)
    blobs = ndimage.zoom(rng.random((25, 25, 25), np.float32), 4, order=1) > 0.5
    tile = (60 + 100 * blobs + rng.normal(0, 10, blobs.shape)).clip(0, 255).astype(np.uint8)
    return np.pad(tile, (0, side - len(tile)), mode="symmetric")


def print_speed_table():
    """Print the time and peak memory per voxel, and for the smaller volume the speedup over ITK."""
    rows = []
    for side in (200, 500):
        volume = make_blob_volume(side)
        k = volume.size // 1000
        segment = partial(qemsp_cli.segment, volume, k, axes="ZYX")
        tracemalloc.start()
        segment(threads=1)
        peak_bytes = tracemalloc.get_traced_memory()[1] + volume.nbytes
        tracemalloc.stop()
        durations = [common.time_call(segment, threads=threads) for threads in (1, 2)]
        speedup = ""
        if side == 200:
            speedup = f"{common.time_call(run_itk_slic, volume, (1, 1, 1), k, 0.1) / durations[0]:.1f}×"
        nanoseconds = [f"{1e9 * seconds / volume.size:.0f}" for seconds in durations]
        rows.append([f"{side}³", *nanoseconds, f"{peak_bytes / volume.size:.1f}", speedup])
    common.print_table(
        ["Volume", "ns per voxel", "On two threads", "Bytes per voxel", "Speed against ITK"], rows
    )


TABLES = {"accuracy": print_accuracy_table, "speed": print_speed_table}

if __name__ == "__main__":
    for table_name in sys.argv[1:] or TABLES:
        TABLES[table_name]()
