"""Nested superpixels from a merge tree."""

import numpy as np
import pytest
from scipy.cluster import hierarchy

import qemsp_cli
from qemsp_cli.core.image import as_image
from qemsp_cli.methods.qem.hierarchy import build_merge_tree
from qemsp_cli.settings import Qem
from tests.helpers import PRESETS, assert_partition, assert_same_regions, make_photo


@pytest.mark.parametrize("preset", PRESETS)
def test_levels_are_nested_and_match_scipy_cuts(preset):
    image = make_photo(2, (96, 128))
    tree = build_merge_tree(as_image(image), 60, Qem(preset))
    finer_labels = tree.extract_labels(60)
    assert np.array_equal(finer_labels, qemsp_cli.segment(image, 60, preset))
    linkage = tree.compute_linkage()
    assert hierarchy.is_valid_linkage(linkage)
    assert hierarchy.is_monotonic(linkage)
    for k in (59, 20, 7, 1):
        labels = tree.extract_labels(k)
        assert_partition(labels, k)
        label_pairs = np.unique(np.stack([finer_labels.ravel(), labels.ravel()]), axis=1)
        assert label_pairs.shape[1] == finer_labels.max()
        assert_same_regions(labels, hierarchy.fcluster(linkage, k, "maxclust")[tree.labels - 1])
        finer_labels = labels


def test_mask_components_are_never_merged():
    mask = np.ones((48, 64), bool)
    mask[:, [20, 40]] = False
    tree = build_merge_tree(as_image(make_photo(), mask), 30, Qem())
    assert_partition(tree.extract_labels(1), 3, mask)
    linkage = tree.compute_linkage()
    assert hierarchy.is_valid_linkage(linkage)
    assert len(linkage) == 29
