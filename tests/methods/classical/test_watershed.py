"""The watershed and its gradient."""

import numpy as np
import pytest

import qemsp_cli
from qemsp_cli.core.image import as_image
from qemsp_cli.methods.classical.pixel_graph import NO_EDGE, PixelGraph
from qemsp_cli.methods.classical.watershed import compute_gradient, label_basins
from tests.helpers import assert_partition, assert_same_regions, make_photo
from tests.methods.classical import reference


@pytest.mark.parametrize("k", [1, 2, 25, 90])
def test_watershed_returns_exactly_k_regions(k):
    assert_partition(qemsp_cli.watershed(make_photo(0, (96, 128)), k), k)


def test_watershed_returns_at_most_one_region_per_minimum():
    assert qemsp_cli.watershed(np.full((20, 20), 99, np.uint8), 5).max() == 1


@pytest.mark.parametrize(("seed", "k"), [(0, 3), (1, 12), (2, 60)])
def test_label_basins_matches_higra(seed, k):
    import higra

    graph = PixelGraph(as_image(make_photo(0, (30, 40))), "watershed")
    weights = graph.sum_endpoints(np.zeros(graph.shape, np.uint16))
    distinct_weights = np.random.default_rng(seed).permutation(NO_EDGE)[: np.count_nonzero(weights == 0)]
    weights[weights == 0] = distinct_weights
    higra_graph = higra.get_4_adjacency_graph(graph.shape)
    tree, altitudes = higra.watershed_hierarchy_by_volume(higra_graph, distinct_weights.astype(float))
    expected = higra.labelisation_horizontal_cut_from_num_regions(tree, altitudes, k)
    assert_same_regions(next(label_basins(graph, graph.sort_edges(weights), [k])), expected)


@pytest.mark.parametrize(
    "image",
    [make_photo(), np.tile(make_photo(0, (40, 64)), (1, 300, 1))],
    ids=["one strip", "several strips"],
)
def test_gradient_matches_reference(image):
    expected = reference.compute_color_gradient(image)
    assert compute_gradient(as_image(image), 0) == pytest.approx(expected, abs=1e-3)
