"""Region tables and graph arrays."""

import networkx
import numpy as np
import pandas
import pytest
from skimage.graph import RAG
from skimage.measure import regionprops

import qemsp_cli
from qemsp_cli.applications.graph import build_region_tables
from qemsp_cli.core import measures
from tests.helpers import make_photo, make_random_labels

BOX_COLUMNS = {2: ["top", "left", "bottom", "right"], 3: ["front", "top", "left", "back", "bottom", "right"]}


def make_block_labels(seed, shape):
    """Return random int32 labels from 1 to 6 that are constant in blocks with sides of 3."""
    coarse = np.random.default_rng(seed).integers(1, 7, shape, np.int32)
    return np.ascontiguousarray(coarse[np.ix_(*(np.arange(side) // 3 for side in shape))])


def count_borders(labels):
    """Return the source, target and length columns of the edge table, by brute force."""
    views = [np.moveaxis(labels, axis, 0) for axis in range(labels.ndim)]
    pairs = np.sort(np.concatenate([[view[1:].ravel(), view[:-1].ravel()] for view in views], axis=1), axis=0)
    is_border = (pairs[0] != pairs[1]) & (pairs[0] != 0)
    edges, lengths = np.unique(pairs[:, is_border], axis=1, return_counts=True)
    return [*edges, lengths]


def assert_same_tables(actual, expected):
    assert list(actual) == list(expected)
    for name in actual:
        np.testing.assert_allclose(actual[name], expected[name], rtol=1e-6, atol=1e-9, err_msg=name)


def test_region_graph_matches_scikit_image():
    image = make_photo()
    labels = qemsp_cli.segment(image, 40)
    nodes, edges = map(pandas.DataFrame, qemsp_cli.region_graph(labels, image))
    for node, region in zip(nodes.itertuples(), regionprops(labels, image), strict=True):
        assert (node.label, node.area) == (region.label, region.area)
        assert (node.top, node.left, node.bottom, node.right) == region.bbox
        assert (node.centroid_y, node.centroid_x) == pytest.approx(region.centroid)
        assert (node.mean_0, node.mean_1, node.mean_2) == pytest.approx(region.intensity_mean)
        assert (node.std_0, node.std_1, node.std_2) == pytest.approx(region.intensity_std)
    expected_edges = RAG(labels, connectivity=1).edges
    assert networkx.utils.edges_equal(networkx.from_pandas_edgelist(edges).edges, expected_edges)
    assert nodes.perimeter.sum() == 2 * edges.length.sum() + 2 * sum(labels.shape)


@pytest.mark.parametrize("shape", [(20, 17), (9, 8, 10)])
def test_region_tables_match_scikit_image_for_any_window_size(shape, monkeypatch, tmp_path):
    labels = np.lib.format.open_memmap(tmp_path / "labels.npy", "w+", np.int32, shape)
    labels[:] = make_block_labels(0, shape) - 1
    values = 1e9 + np.random.default_rng(0).normal(size=(*shape, 2))
    expected_nodes, expected_edges = build_region_tables(labels, 5, values)
    monkeypatch.setattr(measures, "_WINDOW_VALUES", 50)
    nodes, edges = build_region_tables(labels, 5, values)
    assert_same_tables(nodes, expected_nodes)
    assert_same_tables(edges, expected_edges)
    for row, region in enumerate(regionprops(labels)):
        mask = labels == region.label
        assert tuple(nodes[name][row] for name in BOX_COLUMNS[len(shape)]) == region.bbox
        centroid = [nodes[f"centroid_{axis}"][row] for axis in "zyx"[-len(shape) :]]
        assert centroid == pytest.approx(region.centroid)
        perimeter = sum(np.diff(np.pad(mask, 1), axis=axis).sum() for axis in range(mask.ndim))
        assert nodes["perimeter"][row] == perimeter
        assert (nodes["area"][row], nodes["std_1"][row]) == pytest.approx((mask.sum(), values[mask, 1].std()))
    assert np.array_equal(list(edges.values()), count_borders(labels))


def test_region_tables_do_not_overflow_32_bits():
    values = np.full((3, 100_000, 1), 65535, np.uint16)
    nodes, _ = build_region_tables(np.ones((3, 100_000), np.int32), 1, values)
    assert (nodes["centroid_x"][0], nodes["mean_0"][0], nodes["std_0"][0]) == (49_999.5, 65535, 0)


def test_region_graph_is_independent_of_axis_order():
    labels = make_random_labels(0, (48, 64), 7) * 5
    image = make_photo()
    transposed_tables = qemsp_cli.region_graph(labels.T, image.T, axes="CXY")
    for actual, expected in zip(transposed_tables, qemsp_cli.region_graph(labels, image), strict=True):
        assert_same_tables(actual, expected)


def test_graph_arrays_match_scikit_image():
    _, labels = np.unique(make_random_labels(0, (48, 64), 30), return_inverse=True)
    image = make_photo()
    graph = qemsp_cli.graph_arrays(labels, image)
    expected_edges = networkx.DiGraph(RAG(labels, connectivity=1)).edges
    assert graph["edge_index"].T.tolist() == sorted(map(list, expected_edges))
    assert graph["x"][3] == pytest.approx(image[labels == 3].mean(axis=0))
    assert graph["pos"][3] == pytest.approx(np.argwhere(labels == 3).mean(axis=0))
    _, edges = qemsp_cli.region_graph(labels, image)
    assert np.array_equal(graph["edge_length"][np.less(*graph["edge_index"])], edges["length"])
    assert graph["node_ptr"].tolist() == [0, labels.max() + 1]
    assert graph["edge_ptr"].tolist() == [0, len(expected_edges)]


@pytest.mark.parametrize("axes", ["YX", "ZYX"])
@pytest.mark.parametrize(("dtype", "step"), [(np.int32, 1), (np.uint8, 40), (np.int64, 2**40), (float, 3)])
def test_stack_results_equal_per_image_results(axes, dtype, step, monkeypatch):
    shape = (4, 9, 7)[-len(axes) :]
    stack = np.stack([make_block_labels(seed, shape) for seed in range(7)]).astype(dtype) * step
    images = np.random.default_rng(0).integers(0, 255, (*stack.shape, 3), np.uint8)
    mask = stack != step
    mask[2] = False
    monkeypatch.setattr(measures, "_WINDOW_VALUES", 3 * stack[0].size)
    graph = qemsp_cli.graph_arrays(stack, images, mask=mask, axes=f"N{axes}C")
    tables = qemsp_cli.region_graph(stack, images, mask=mask, axes=f"N{axes}C")
    for index in range(7):
        arguments = {"labels": stack[index], "image": images[index], "mask": mask[index], "axes": f"{axes}C"}
        expected_graph = qemsp_cli.graph_arrays(**arguments)
        node_slice = slice(*graph["node_ptr"][index : index + 2])
        edge_slice = slice(*graph["edge_ptr"][index : index + 2])
        for name in ("x", "pos", "area"):
            assert np.array_equal(graph[name][node_slice], expected_graph[name]), name
        for name in ("edge_index", "edge_length"):
            assert np.array_equal(graph[name][..., edge_slice], expected_graph[name]), name
        for table, expected in zip(tables, qemsp_cli.region_graph(**arguments), strict=True):
            assert_same_tables({name: table[name][table["image"] == index] for name in expected}, expected)

    channels_first = np.moveaxis(images, -1, 1)
    pooled = qemsp_cli.pool(stack, channels_first, mask=mask, axes=f"NC{axes}")
    assert pooled == pytest.approx(graph["x"])
    painted = qemsp_cli.paint(stack, pooled, mask=mask, axes=f"NC{axes}")
    region = stack[5] == stack[5].max()
    assert painted[5, 1][region] == pytest.approx(channels_first[5, 1][region].mean())
