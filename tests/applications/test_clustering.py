"""Clustering of superpixels by color."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import qemsp_cli
from qemsp_cli.errors import InputError
from tests.helpers import assert_partition, image_strategy, make_blobs

STRIPES = np.repeat([[0, 1, 2, 3]], 5, axis=1).repeat(4, axis=0)


def test_cluster_groups_similar_colors_that_are_not_adjacent():
    image = np.array([40, 200, 44, 120], np.uint8)[STRIPES]
    segments, classes = qemsp_cli.cluster(image, 10, labels=STRIPES)
    assert (segments.max(), classes.max()) == (4, 3)
    assert classes[0, 0] == classes[0, 10]


def test_cutoff_is_cielab_distance_at_gamma_2_2():
    image = np.array([30, 30, 60, 60], np.uint8)[STRIPES]
    distance = 116 * np.ptp((np.array([30, 60]) / 255) ** (2.2 / 3))
    results = qemsp_cli.cluster_sweep(image, [distance - 0.1, distance + 0.1], labels=STRIPES)
    assert [clustering.classes.max() for _, clustering in results] == [2, 1]


@pytest.mark.parametrize(("linkage", "class_count"), [("single", 1), ("average", 2)])
def test_linkage_changes_class_count(linkage, class_count):
    image = np.array([60, 80, 102, 126], np.uint8)[STRIPES]
    assert qemsp_cli.cluster(image, 12, labels=STRIPES, linkage=linkage).classes.max() == class_count


def test_cluster_rejects_too_many_superpixels():
    with pytest.raises(InputError, match="use fewer than"):
        qemsp_cli.cluster(np.zeros((1000, 1000), np.uint8), labels=np.arange(10**6).reshape(1000, -1))


@given(image_strategy(), st.integers(0, 99), st.booleans(), st.sampled_from([1, 2, 40]))
def test_cluster_partitions_any_mask(image, seed, is_masked, k):
    mask = make_blobs(seed, image.shape[:2]) | (not is_masked)
    segments = qemsp_cli.cluster(image, k=k, mask=mask).segments
    assert_partition(segments, segments.max(), mask)


def test_cluster_groups_supplied_supervoxels():
    labels = np.broadcast_to(STRIPES, (6, *STRIPES.shape))
    volume = np.array([40, 200, 44, 120], np.uint8)[labels]
    segments, classes = qemsp_cli.cluster(volume, 10, labels=labels, axes="ZYX")
    assert (segments.shape, segments.max(), classes.max()) == (volume.shape, 4, 3)


def test_cluster_finds_ball_in_volume():
    ball = np.linalg.norm(np.indices((24, 24, 24)) - 11.3, axis=0) < 8
    classes = qemsp_cli.cluster(np.where(ball, 200, 40).astype(np.uint8), 30, k=30, axes="ZYX").classes
    assert np.mean((classes == classes[11, 11, 11]) == ball) > 0.97
