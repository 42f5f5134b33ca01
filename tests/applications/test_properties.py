"""The optional node columns, against scikit-image."""

import numpy as np
import pytest
from skimage import measure

import qemsp_cli
from qemsp_cli.core import measures
from qemsp_cli.errors import InputError
from tests.applications.property_reference import SHAPE_COLUMNS, compute_reference_properties
from tests.helpers import make_blobs, make_photo, make_random_labels

GROUPS = ("color", "texture", "shape")
LABELS = make_random_labels(0, (48, 64), 30)
VOLUME_LABELS = np.stack([make_random_labels(seed // 2, (12, 16), 9) for seed in range(7)])


def compute_nodes(labels, image, **options):
    return qemsp_cli.region_graph(labels, image, properties=GROUPS, **options)[0]


def assert_matches_reference(labels, image, spacing=None):
    axes = "ZYXC"[-image.ndim :]
    nodes = compute_nodes(labels, image, spacing=spacing, axes=axes)
    expected = compute_reference_properties(labels, image, spacing)
    assert nodes.keys() - qemsp_cli.region_graph(labels, image, axes=axes)[0].keys() == expected.keys()
    for name, column in expected.items():
        if not name.startswith("lbp_"):  # scikit-image pads with zeros
            tolerance = 0.03 if name.startswith("lab_") else 1e-6
            np.testing.assert_allclose(nodes[name], column, atol=tolerance, err_msg=name)


def assert_equal_tables(actual, expected):
    for name, column in expected.items():
        np.testing.assert_allclose(actual[name], column, atol=1e-6, err_msg=name)


@pytest.mark.parametrize("spacing", [None, (3, 0.5)])
@pytest.mark.parametrize(
    "image",
    [
        make_photo(),
        make_photo() // 20,
        make_photo() / 255,
        make_photo() * np.uint16(257),
        make_photo()[..., :1],
        np.dstack([make_photo(0), make_photo(1)]).astype(np.int16) - 100,
    ],
    ids=["rgb", "dark", "float", "uint16", "gray", "bands"],
)
def test_properties_match_scikit_image(image, spacing):
    assert_matches_reference(LABELS, image, spacing)


@pytest.mark.parametrize("spacing", [None, (3, 1, 0.5)])
def test_volume_properties_match_scikit_image(spacing):
    volume = np.random.default_rng(0).integers(256, size=(*VOLUME_LABELS.shape, 1), dtype=np.uint8)
    assert_matches_reference(VOLUME_LABELS, volume, spacing)


def test_lbp_histogram_matches_scikit_image_and_is_rotation_invariant():
    labels = np.pad(LABELS[1:-1, 1:-1], 1, constant_values=99)  # the border is a separate region
    image = np.random.default_rng(0).random((*labels.shape, 1))
    nodes = compute_nodes(labels, image)
    rotated_nodes = compute_nodes(np.rot90(labels), np.rot90(image))
    expected = compute_reference_properties(labels, image)
    for name in (f"lbp_{index}" for index in range(10)):
        np.testing.assert_allclose(nodes[name][:-1], expected[name][:-1])
        np.testing.assert_allclose(nodes[name], rotated_nodes[name])


def test_degenerate_shapes_match_scikit_image():
    labels = np.zeros((12, 12), int)
    labels[0, 0] = 1
    labels[0, 2:7] = 2
    labels[2:7, 0] = 3
    labels[2:5, 2:5] = 4
    labels[[6, 7, 8], [2, 3, 4]] = 5
    labels[[6, 7, 8], [9, 8, 7]] = 6
    nodes = compute_nodes(labels, labels, mask=labels)
    assert_equal_tables(nodes, measure.regionprops_table(labels, properties=SHAPE_COLUMNS))


def test_masked_pixels_act_like_the_image_border():
    image = make_photo() / 255
    expected = compute_nodes(LABELS[5:30, 9:40], image[5:30, 9:40])
    padded = np.full_like(image, np.nan)
    padded[5:30, 9:40] = image[5:30, 9:40]
    nodes = compute_nodes(LABELS, padded)
    assert_equal_tables(nodes, {name: expected[name] for name in list(expected)[8:]})


@pytest.mark.parametrize("scale", [np.uint8(1), np.float32(3.7)])
@pytest.mark.parametrize("axes", ["NYXC", "NZYXC"])
def test_stack_properties_equal_those_of_its_images(axes, scale):
    labels = np.stack([LABELS, LABELS[::-1], LABELS])
    images = np.stack([make_photo(0), make_photo(1) // 3, make_photo(2)]) * scale
    mask = np.stack([make_blobs(0, LABELS.shape), LABELS > 0, LABELS < 0])
    if "Z" in axes:
        labels, images, mask = (array.reshape(3, 4, 12, *array.shape[2:]) for array in (labels, images, mask))
    nodes = compute_nodes(labels, images, mask=mask, axes=axes)
    for index in range(3):
        expected = compute_nodes(labels[index], images[index], mask=mask[index], axes=axes[1:])
        assert_equal_tables({name: nodes[name][nodes["image"] == index] for name in nodes}, expected)


@pytest.mark.parametrize(("labels", "axes"), [(LABELS, "YXC"), (VOLUME_LABELS, "ZYXC")])
def test_properties_do_not_depend_on_the_window_size(labels, axes, monkeypatch):
    image = np.random.default_rng(0).integers(256, size=(*labels.shape, 3), dtype=np.uint8)
    expected = compute_nodes(labels, image, mask=labels != 3, axes=axes)
    monkeypatch.setattr(measures, "_WINDOW_VALUES", 1000)
    assert_equal_tables(compute_nodes(labels, image, mask=labels != 3, axes=axes), expected)


def test_three_bands_have_no_lab_columns():
    nodes = compute_nodes(LABELS, make_photo(), bands=True)
    assert "max_2" in nodes and "lab_mean_l" not in nodes


def test_graph_features_are_the_means_followed_by_the_properties():
    image = make_photo()
    nodes = compute_nodes(LABELS, image)
    names = ["mean_0", "mean_1", "mean_2", *list(nodes)[list(nodes).index("std_2") + 1 :]]
    features = qemsp_cli.graph_arrays(LABELS, image, properties="shape,color,texture")["x"]
    np.testing.assert_array_equal(features, np.float32([nodes[name] for name in names]).T, strict=True)


@pytest.mark.parametrize("properties", ["size", ["color", "size"], 3])
def test_unknown_properties_are_rejected(properties):
    with pytest.raises(InputError, match="properties must be"):
        qemsp_cli.region_graph(LABELS, LABELS, properties=properties)
