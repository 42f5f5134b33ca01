"""`qemsp import-nyu`."""

import imageio.v3 as iio
import numpy as np
import pytest

from tests.commands import run_qemsp
from tests.helpers import make_photo
from tests.summaries import write_report

h5py = pytest.importorskip("h5py")
pytestmark = pytest.mark.usefixtures("working_directory")


def test_import_nyu_writes_cropped_images_depth_and_labels():
    image = make_photo(0, (480, 640))
    y, x = np.indices((480, 640))
    datasets = {
        "images": image,
        "depths": np.float32(1 + x / 1000),
        "labels": np.uint16(y // 200),
        "instances": np.uint8(x // 320),
    }
    with h5py.File("nyu.mat", "w", userblock_size=512) as file:
        for name, array in datasets.items():
            file[name] = np.stack([array.T] * 2)
    run_qemsp("import-nyu", "nyu.mat", "-o", "nyu")
    assert np.array_equal(iio.imread("nyu/images/0002.png"), image[16:-16, 16:-16])
    assert np.array_equal(iio.imread("nyu/depth/0001.png"), 1000 + x[16:-16, 16:-16])
    assert np.unique(iio.imread("nyu/labels/0001.png")).tolist() == [0, 1, 2, 3, 4]
    run_qemsp("segment", "nyu/images", "--depth", "nyu/depth", "-o", "out")
    (row,), _ = write_report("out", "--truth", "nyu/labels")
    assert row["ignore_truth"] == "0"


def test_import_nyu_rejects_other_format():
    assert "damaged" in run_qemsp("import-nyu", "photos/a.png", "-o", "nyu", expected_exit_code=2).stderr
