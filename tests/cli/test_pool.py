"""`qemsp pool`."""

from pathlib import Path

import imageio.v3 as iio
import nibabel
import numpy as np
import pytest
import tifffile
from PIL import Image

import qemsp_cli
from tests.commands import run_qemsp
from tests.helpers import make_blobs, save_image

pytestmark = pytest.mark.usefixtures("working_directory")
LABELS = np.uint8(np.indices((16, 32))[1] // 16 + 1)
IS_CLASS = np.indices((16, 32))[1] >= 12
MASK = make_blobs(0, (48, 64), 9)


@pytest.fixture
def masked_labels(working_directory):
    """The labels of a run in run/, which was segmented within `MASK`."""
    run_qemsp("segment", "photos/a.png", "-o", "run", "-k", 20, "--mask", save_image(Path("mask.png"), MASK))
    return iio.imread("run/labels/a.png")


def run_pool(values_path, *options, status=0):
    """Pool `values_path` over `LABELS`, and return the standard error."""
    label_path = save_image(Path("a.png"), LABELS)
    return run_qemsp(
        "pool", label_path, "--values", values_path, "-o", "out", *options, expected_exit_code=status
    ).stderr


def test_pool_preserves_palette(masked_labels):
    classes = np.zeros((48, 64), np.uint8)
    classes[masked_labels == 2] = 1
    classes[(masked_labels > 9) & (np.indices(classes.shape)[0] % 3 == 0)] = 3
    palette = [0, 0, 0, 200, 0, 0, 0, 200, 0, 0, 0, 200]
    scribbles = Image.fromarray(classes)
    scribbles.putpalette(palette)
    scribbles.save("scribbles.png")
    run_qemsp("pool", "run", "--values", "scribbles.png", "--ignore", 0, "-o", "out")
    pooled = Image.open("out/pooled/a.png")
    assert pooled.getpalette()[:12] == palette
    assert set(np.unique(pooled)) == {0, 1, 3}
    region_classes = qemsp_cli.pool(masked_labels, classes, "majority", 0, mask=MASK)
    assert np.array_equal(pooled, qemsp_cli.paint(masked_labels, region_classes, mask=MASK))
    result = run_qemsp(
        "pool", "run", "--values", "scribbles.png", "--reduce", "mean", "-o", "means", expected_exit_code=1
    )
    assert "cannot be averaged" in result.stderr


@pytest.mark.usefixtures("masked_labels")
def test_pool_rejects_ignore_value_outside_dtype():
    result = run_qemsp(
        "pool", "run", "--values", "photos", "--ignore", 300, "-o", "out", expected_exit_code=1
    )
    assert "is not representable" in result.stderr


def test_pool_preserves_array_format(masked_labels):
    scores = np.random.default_rng(0).random((21, 6, 8), np.float32)
    np.save("scores.npy", scores)
    arguments = "pool", "run", "--values", "scores.npy", "-o", "out"
    run_qemsp(*arguments)
    region_means = qemsp_cli.pool(masked_labels, scores, mask=MASK, axes="CYX")
    expected = qemsp_cli.paint(masked_labels, region_means, fill=np.nan, mask=MASK, axes="CYX")
    np.testing.assert_array_equal(np.load("out/pooled/a.npy"), expected, strict=True)
    assert "up to date" in run_qemsp(*arguments).stderr


@pytest.mark.parametrize("colors", [[0, 10], [[0, 0, 0], [200, 10, 0]], [[1] * 3, [3] * 3]])
def test_pool_requires_reduce_for_classes(colors):
    path = save_image(Path("classes.png"), np.uint8(colors)[np.uint8(IS_CLASS)])
    assert "--reduce majority" in run_pool(path, status=1)
    run_pool(path, "--reduce", "majority", "--force")
    assert np.array_equal(Image.open("out/pooled/a.png"), np.uint8(colors)[LABELS - 1])


def test_pool_requires_reduce_for_scribbles():
    scribbles = np.zeros_like(LABELS)
    scribbles[3] = 1
    scribbles[9] = 3
    assert "--reduce majority" in run_pool(save_image(Path("s.png"), scribbles), "--ignore", 0, status=1)


def test_pool_averages_integer_scores_with_notice():
    scores = np.random.default_rng(0).integers(256, size=LABELS.shape, dtype=np.uint8)
    assert "--reduce majority" in run_pool(save_image(Path("scores.png"), scores))
    assert iio.imread("out/pooled/a.png")[0, 0] == np.rint(scores[:, :16].mean())


def test_pool_averages_a_gray_photograph_without_notice():
    gray = np.uint8(7 * np.arange(32) + np.random.default_rng(0).integers(20, size=LABELS.shape))
    assert "--reduce" not in run_pool(save_image(Path("gray.png"), gray))
    assert iio.imread("out/pooled/a.png")[0, 0] == np.rint(gray[:, :16].mean())


def test_pool_does_not_invert_min_is_white_classes():
    tifffile.imwrite("classes.tif", IS_CLASS * np.uint8(10), photometric="miniswhite")
    run_pool("classes.tif", "--reduce", "majority")
    assert np.array_equal(tifffile.imread("out/pooled/a.tif"), (LABELS - 1) * 10)


def test_pool_ignores_nan_in_csv_classes():
    np.savetxt("classes.csv", np.where(IS_CLASS, 3, np.nan), delimiter=",")
    run_pool("classes.csv", "--reduce", "majority")
    assert (np.loadtxt("out/pooled/a.csv", delimiter=",") == 3).all()


def test_pool_takes_majority_of_rescaled_nifti_classes():
    classes = np.where(IS_CLASS, 3.0, 1.0)
    classes[0, 0] = 0
    nibabel.Nifti1Image(classes.T, np.eye(4), dtype=np.int16).to_filename("classes.nii")
    run_pool("classes.nii", "--reduce", "majority")
    assert np.array_equal(nibabel.load("out/pooled/a.nii").get_fdata().T, 2 * LABELS - 1)


@pytest.mark.parametrize("output", ["out.tif", "out.nii.gz"])
def test_pool_widens_half_precision_for_formats_without_it(output):
    np.save("values.npy", np.float16(np.dstack([LABELS / 4, LABELS / 8])))
    run_qemsp("pool", save_image(Path("a.png"), LABELS), "--values", "values.npy", "-o", output)
    pooled = tifffile.imread(output) if output == "out.tif" else np.asarray(nibabel.load(output).dataobj)
    assert pooled.dtype == np.float32
    assert np.unique(pooled).tolist() == [0.125, 0.25, 0.5]


def test_pool_rounds_integer_means_once():
    values = np.full((32, 32), 65_001, np.uint16)
    values.flat[:511] += 1  # the mean is 65,001.499, which float32 would round to a tie
    np.save("values.npy", values)
    np.save("labels.npy", np.ones_like(values))
    run_qemsp("pool", "labels.npy", "--values", "values.npy", "--reduce", "mean", "-o", "pooled.npy")
    assert np.all(np.load("pooled.npy") == 65_001)
