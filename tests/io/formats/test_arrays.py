"""NumPy and NIfTI files."""

import tracemalloc

import nibabel
import numpy as np
import pytest
import SimpleITK

from qemsp_cli.errors import InputError
from qemsp_cli.io.images import open_image
from qemsp_cli.io.labels import read_mask
from qemsp_cli.io.options import ReadOptions
from qemsp_cli.io.writers.encode import write_labels
from tests.commands import run_qemsp
from tests.rasters import (
    UINT16_VOLUME,
    VOLUME_LABELS,
    read_labels,
    read_raster,
    write_label_file,
)

DEFAULT_OPTIONS = ReadOptions()
VOLUME = np.random.default_rng(0).integers(0, 255, (4, 40, 50), np.uint8)


@pytest.mark.parametrize("codes", [(1, 1), (1, 0), (0, 2), (0, 0)])
def test_nifti_labels_inherit_the_affine(tmp_path, codes):
    affine = np.array([[0, -0.5, 0, 9], [-0.25, 0, 0, 8], [0, 0, 2, -7], [0, 0, 0, 1]])
    source = nibabel.Nifti1Image(UINT16_VOLUME.T, affine)
    source.set_qform(affine, codes[0])
    source.set_sform(affine, codes[1])
    source.header.set_slope_inter(2, -1000)
    source.header.set_xyzt_units("mm")
    source.to_filename(path := tmp_path / "a.nii.gz")
    image = read_raster(path)
    assert np.array_equal(image.pixels[..., 0], UINT16_VOLUME * 2.0 - 1000)
    assert image.metadata.spacing == (
        2,
        0.5,
        0.25,
    )
    labels = nibabel.load(label_path := write_label_file(path))
    assert np.array_equal(np.asarray(labels.dataobj), VOLUME_LABELS.T)
    assert labels.get_data_dtype() == np.int32
    assert np.array_equal(labels.affine, nibabel.load(path).affine)
    itk_labels = SimpleITK.ReadImage(label_path)
    itk_image = SimpleITK.ReadImage(path)
    assert all(
        getattr(itk_labels, name)() == getattr(itk_image, name)()
        for name in ("GetOrigin", "GetSpacing", "GetDirection")
    )
    assert np.array_equal(read_labels(label_path, DEFAULT_OPTIONS, image.metadata), VOLUME_LABELS)


def test_read_mask_rejects_a_nifti_in_another_orientation(tmp_path):
    volume = nibabel.Nifti1Image(UINT16_VOLUME.T, np.diag([2, 2, 2, 1]))
    volume.to_filename(tmp_path / "a.nii")
    volume.slicer[::-1].to_filename(tmp_path / "flipped.nii")
    with pytest.raises(InputError, match="away from its image"):
        read_mask(tmp_path / "flipped.nii", DEFAULT_OPTIONS, read_raster(tmp_path / "a.nii").metadata)


@pytest.mark.parametrize("axes", ["ZYX", "XYZ", "NYX", "YXN"])
def test_npy_labels_and_auxiliary_inputs_follow_the_image_axes(tmp_path, axes):
    order = ["ZYX".index(name) for name in axes.replace("N", "Z")]
    np.save(path := tmp_path / "a.npy", np.stack([UINT16_VOLUME.transpose(order)] * 2))
    image = read_raster(path, axes=f"C{axes}")
    assert np.array_equal(image.pixels[..., 1], UINT16_VOLUME)
    assert image.metadata.label_format == "npy"
    write_labels(
        labels := tmp_path / "labels.npy", [VOLUME_LABELS[:2], VOLUME_LABELS[2:]], "npy", image.metadata
    )
    assert np.array_equal(np.load(labels), VOLUME_LABELS.transpose(order))
    assert np.array_equal(read_mask(labels, DEFAULT_OPTIONS, image.metadata), VOLUME_LABELS > 0)
    assert np.array_equal(read_labels(labels, ReadOptions(axes=f"C{axes}")), VOLUME_LABELS)


def test_npy_window_allocates_a_fraction_of_the_stack(tmp_path):
    np.save(path := tmp_path / "a.npy", np.zeros((2000, 32, 32, 3), np.uint8))
    tracemalloc.start()
    with open_image(path, ReadOptions(axes="NYXC")) as source:
        assert source.read(slice(100, 110)).get_stack_item(9).to_image().shape == (32, 32)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < path.stat().st_size / 10


@pytest.mark.parametrize("image_class", [nibabel.Nifti1Pair, nibabel.Nifti2Pair])
def test_nifti_pair_is_read_by_either_name(tmp_path, image_class):
    affine = np.diag([1.0, 2, 3, 1])
    image_class(VOLUME.T, affine).to_filename(tmp_path / "a.img")
    for name in ("a.img", "a.hdr"):
        image = read_raster(tmp_path / name)
        assert np.array_equal(image.pixels[..., 0], VOLUME)
        assert np.array_equal(image.metadata.affine, affine)


def test_nifti_pair_is_segmented_once(tmp_path):
    (tmp_path / "scans").mkdir()
    affine = np.diag([1.0, 2, 3, 1])
    nibabel.Nifti1Pair(VOLUME[0].T, affine).to_filename(tmp_path / "scans/a.img")
    run_qemsp("segment", tmp_path / "scans", "-o", tmp_path / "out", "-k", 4, "-j", 1)
    (label_path,) = (tmp_path / "out").rglob("*.nii.gz")
    assert np.array_equal(nibabel.load(label_path).affine, affine)


def test_analyze_pair_is_named_in_the_error(tmp_path):
    nibabel.AnalyzeImage(VOLUME.T, np.eye(4)).to_filename(tmp_path / "a.img")
    with pytest.raises(InputError, match="Analyze"):
        read_raster(tmp_path / "a.img")
