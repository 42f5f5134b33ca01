"""Alignment of auxiliary inputs with oriented and georeferenced images."""

import nibabel
import numpy as np
import pytest
import SimpleITK
from PIL import Image, ImageOps

from qemsp_cli.errors import InputError
from qemsp_cli.io import label_decoder as label_decoder
from qemsp_cli.io.images import read_metadata
from qemsp_cli.io.labels import read_mask
from qemsp_cli.io.options import ReadOptions
from tests.commands import run_qemsp
from tests.helpers import (
    make_photo,
    read_csv_rows,
    save_image,
)
from tests.rasters import read_labels, read_raster

DEFAULTS = ReadOptions()


def write_oriented_photo(path, orientation, shape):
    exif = Image.Exif()
    exif[274] = orientation
    path.parent.mkdir(exist_ok=True)
    Image.fromarray(make_photo(0, shape)).save(path, exif=exif)
    return path


@pytest.mark.parametrize("suffix", ["png", "csv"])
@pytest.mark.parametrize("shape", [(30, 30), (30, 40)])
@pytest.mark.parametrize("orientation", range(2, 9))
def test_ambiguous_auxiliary_orientation_requires_option(tmp_path, orientation, shape, suffix):
    path = write_oriented_photo(tmp_path / "image.png", orientation, shape)
    metadata = read_raster(path).metadata
    upright = np.asarray(ImageOps.exif_transpose(Image.open(path)))[..., 0] // 64
    for choice, ids in (("stored", make_photo(0, shape)[..., 0] // 64), ("upright", upright)):
        auxiliary_path = tmp_path / f"a.{suffix}"
        if suffix == "png":
            save_image(auxiliary_path, ids)
        else:
            np.savetxt(auxiliary_path, ids, "%d")
        assert np.array_equal(read_labels(auxiliary_path, ReadOptions(orientation=choice), metadata), upright)
        if orientation >= 5 and shape[0] != shape[1]:  # the aspect ratio resolves the ambiguity
            assert np.array_equal(read_labels(auxiliary_path, DEFAULTS, metadata), upright)
        else:
            with pytest.raises(InputError, match="--orientation"):
                read_labels(auxiliary_path, DEFAULTS, metadata)


def test_evaluate_requires_orientation_for_rotated_image(tmp_path):
    write_oriented_photo(tmp_path / "images/a.png", 3, (48, 64))
    save_image(tmp_path / "truth/a.png", np.uint8(np.indices((48, 64))[1] < 20))
    save_image(tmp_path / "images/b.png", make_photo()[::-1, ::-1])
    save_image(tmp_path / "truth/b.png", np.uint8(np.indices((48, 64))[1] >= 44))
    run_qemsp("segment", "images", "-k", 20, "-o", "run", cwd=tmp_path)
    arguments = ("evaluate", "run", "--truth", "truth", "-o", "report")
    assert "a.png: is ambiguous" in run_qemsp(*arguments, expected_exit_code=1, cwd=tmp_path).stderr
    run_qemsp(*arguments, "--orientation", "stored", cwd=tmp_path)
    oriented_row, reference_row = read_csv_rows(tmp_path / "report/per_image.csv")
    assert oriented_row | {"image": "b"} == reference_row


def test_nifti_mask_may_match_the_qform_alone(tmp_path):
    volume = np.random.default_rng(0).integers(2, size=(8, 9, 10), dtype=np.uint8)
    scan = nibabel.Nifti1Image(volume.T, None)
    scan.set_qform(np.diag([2, 2, 2, 1]), "scanner")
    scan.set_sform(nibabel.affines.from_matvec(2 * np.eye(3), [14, 0, 0]), "aligned")
    scan.to_filename(tmp_path / "scan.nii")
    SimpleITK.WriteImage(SimpleITK.ReadImage(tmp_path / "scan.nii") > 0, tmp_path / "mask.nii")
    metadata = read_metadata(tmp_path / "scan.nii", DEFAULTS)
    assert np.array_equal(read_mask(tmp_path / "mask.nii", DEFAULTS, metadata), volume)
