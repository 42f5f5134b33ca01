"""`qemsp segment --method slic`."""

import numpy as np
import pytest
from skimage.segmentation import slic

from tests.commands import run_qemsp
from tests.helpers import assert_partition, make_photo

pytestmark = pytest.mark.usefixtures("working_directory")


def segment_array(image, *options, k=12):
    np.save("a.npy", image)
    run_qemsp("segment", "a.npy", "-o", "run", "--method", "slic", "-k", k, "--format", "npy", *options)
    return np.load("run/labels/a.npy")


@pytest.mark.parametrize(("options", "compactness"), [([], 10), (["--compactness", 40], 40)])
def test_rgb_labels_equal_scikit_image(options, compactness):
    photo = make_photo()
    assert np.array_equal(segment_array(photo, *options), slic(photo, 12, compactness))


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((48, 64), "YX"),
        ((48, 64, 3), "YXC"),
        ((48, 64, 6), "YXC"),
        ((16, 48, 64), "ZYX"),
        ((2, 48, 64), "NYX"),
    ],
)
def test_16_bit_superpixels_follow_an_edge_off_the_grid(shape, axes):
    image = np.random.default_rng(0).integers(1000, 1010, shape, np.uint16)
    x_axis = axes.index("X")
    image.swapaxes(0, x_axis)[27:] += 2000
    labels = segment_array(image, "--axes", axes, k=48)
    for label_map in labels if "N" in axes else [labels]:
        assert_partition(label_map, label_map.max())
        assert set(label_map[..., :27].flat).isdisjoint(label_map[..., 27:].flat)


@pytest.mark.parametrize("k", [1, 2, 12, 5000])
def test_labels_cover_exactly_the_mask(k):
    mask = np.zeros((48, 64), bool)
    mask[10:40, 10:30] = mask[0, 0] = mask[45:, 60:] = True
    np.save("mask.npy", mask)
    labels = segment_array(make_photo(), "--mask", "mask.npy", k=k)
    assert_partition(labels, labels.max(), mask)


def test_sweep_by_size_has_no_count_warning():
    result = run_qemsp("segment", "photos", "-o", "run", "--method", "slic", "--size", "70,300")
    assert "delivered" not in result.stderr
