"""Every label file that qemsp writes reads back in every command, for any axes, sizes of 1 and format."""

import itertools
from pathlib import Path

import nibabel
import numpy as np
import pytest
import tifffile

import qemsp_cli
from qemsp_cli.core.axes import remove_channel_axis, to_canonical_axes
from qemsp_cli.io.images import read_metadata
from qemsp_cli.io.options import ReadOptions
from tests.commands import run_qemsp
from tests.rasters import read_labels
from tests.summaries import get_summary_rows

SIZES = {"N": 2, "Z": 3, "Y": 10, "X": 12, "C": 2}
LAYOUTS = {
    "npy": ("YX", "XY", "YXC", "CYX", "ZYX", "XYZ", "ZCYX", "NYX", "XYN", "NCYX", "NYXC", "NZYX", "ZNYXC"),
    "nii.gz": ("XY", "XYZ", "XYN", "XYC", "XYZN", "XYZC", "XYNC"),
    "tif": ("ZYX", "NYX", "ZCYX", "NZYX"),
}


def generate_cases():
    """Yield each layout in each format, with size 1 on no axis, on N or Z, and on a seeded subset of axes."""
    generator = np.random.default_rng(0)
    for suffix, layouts in LAYOUTS.items():
        for axes in layouts:
            is_2d = not set("NZ") & set(axes)
            formats = ("tif", "npy", "nii.gz", *(("png", "csv") if is_2d else ()))
            label_axes = remove_channel_axis(axes)
            for label_format in formats:
                subset = "".join(axis for axis in label_axes if generator.random() < 0.5)
                for singletons in dict.fromkeys(("", *(axis for axis in label_axes if axis in "NZ"), subset)):
                    # A NIfTI has no fourth axis of size 1.
                    if suffix != "nii.gz" or not set(singletons) & set(axes[3:]):
                        yield suffix, axes, singletons, label_format


def save_array(path, array, axes):
    path.parent.mkdir(exist_ok=True)
    if path.suffix == ".npy":
        np.save(path, array)
    elif path.suffix == ".tif":
        tifffile.imwrite(path, array, photometric="minisblack", metadata={"axes": axes.replace("N", "T")})
    else:
        nibabel.save(nibabel.Nifti1Image(array, np.diag([2, 2, 2, 1])), path)


@pytest.mark.parametrize(("suffix", "axes", "singletons", "label_format"), list(generate_cases()))
def test_labels_read_back_in_every_command(tmp_path, monkeypatch, suffix, axes, singletons, label_format):
    monkeypatch.chdir(tmp_path)
    shape = tuple(1 if axis in singletons else SIZES[axis] for axis in axes)
    image = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    image_path = Path(f"images/a.{suffix}")
    save_array(image_path, image, axes)
    options = ("--axes", axes)
    run_qemsp("segment", "images", "-o", "run", "-k", 4, "--format", label_format, *options)

    label_path = Path(f"run/labels/a.{label_format}")
    metadata = read_metadata(image_path, ReadOptions(axes=axes))
    labels = read_labels(label_path, ReadOptions(axes=axes), metadata)
    expected = qemsp_cli.segment(image, 4, axes=axes)
    assert np.array_equal(labels, to_canonical_axes(expected, remove_channel_axis(axes)))
    if suffix == label_format == "nii.gz":
        assert np.array_equal(nibabel.load(label_path).dataobj, expected)

    save_array(Path("truth/a.npy"), expected, axes)
    (scores,) = get_summary_rows("run", "--truth", "truth")
    assert float(scores["asa"]) == 1
    run_qemsp("evaluate", "run", "--truth", label_path, "--mask", label_path)
    run_qemsp("render", "run", "-o", "rendered")
    run_qemsp("pool", "run", "--values", "truth", "--reduce", "majority", "-o", "pooled_truth")
    assert np.array_equal(np.load("pooled_truth/pooled/a.npy"), expected)
    run_qemsp("pool", "run", "--values", label_path, "--reduce", "majority", "-o", "pooled_labels")
    pooled_path = Path(f"pooled_labels/pooled/a.{label_format}")
    assert np.array_equal(read_labels(pooled_path, ReadOptions(axes=axes), metadata), labels)
    run_qemsp("segment", "images", "--init", "run", "-o", "refined", *options)
    if metadata.axes == "YX":
        run_qemsp("saliency", "images", "--labels", "run", "-o", "salient", *options)
        run_qemsp("cluster", "images", "--labels", "run", "-o", "clustered", *options)

    image_path.unlink()
    (scores_without_image,) = get_summary_rows("run", "--truth", "truth")
    for column in ("k", "asa", "co"):
        assert scores_without_image[column] == scores[column]
    run_qemsp("render", "run", "--style", "random", "-o", "rendered_without_image")


@pytest.mark.parametrize(("slice_count", "suffix"), list(itertools.product((1, 3), ("nii", "nii.gz"))))
def test_stack_in_four_nifti_axes_reads_back(tmp_path, slice_count, suffix):
    """Stored runs of format 2 have a stack's labels as (X, Y, 1, N)."""
    labels = np.random.default_rng(0).integers(1, 5, (12, 10, slice_count), np.int32)
    save_array(tmp_path / "image.nii.gz", labels, "XYN")
    save_array(tmp_path / f"labels.{suffix}", labels[:, :, np.newaxis], "XYZN")
    options = ReadOptions(axes="XYN")
    for metadata in (read_metadata(tmp_path / "image.nii.gz", options), None):
        assert np.array_equal(read_labels(tmp_path / f"labels.{suffix}", options, metadata), labels.T)


def test_nifti_labels_of_stack_declare_their_axes(tmp_path):
    np.save(tmp_path / "a.npy", np.random.default_rng(0).integers(0, 256, (5, 10, 12), np.uint8))
    run_qemsp("segment", "a.npy", "-o", "run", "-k", 4, "--axes", "NYX", "--format", "nii.gz", cwd=tmp_path)
    metadata = read_metadata(tmp_path / "run/labels/a.nii.gz", ReadOptions())
    assert (metadata.axes, metadata.shape) == ("NYX", (5, 10, 12))
