"""The steps of the tuned presets against their reference implementations."""

import math
from collections import Counter
from unittest import mock

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy import ndimage
from skimage.measure import label

from qemsp_cli.core.color import STEPS_PER_UNIT
from qemsp_cli.core.regions import PIXEL, get_lane_groups, measure_regions
from qemsp_cli.methods.qem.blocks import expand_blocks, measure_blocks
from qemsp_cli.methods.qem.costs import SLOPE, fit_swap_model
from qemsp_cli.methods.qem.features.channels import Channels
from qemsp_cli.methods.qem.features.pyramid import Level, compute_level_shape, downsample_level
from qemsp_cli.methods.qem.features.texture import append_texture
from qemsp_cli.methods.qem.grid import Labeling, allocate_grid, get_interior, to_grid, upsample_labels
from qemsp_cli.methods.qem.merge import rounds
from qemsp_cli.methods.qem.merge.borders import find_borders
from qemsp_cli.methods.qem.merge.rounds import RegionGraph, merge_in_rounds
from qemsp_cli.methods.qem.neighborhood import build_neighborhood, build_removal_table, list_displacements
from qemsp_cli.methods.qem.parameters.contrast import build_weight_table
from qemsp_cli.methods.qem.parameters.groups import MergeParameters, SwapParameters
from qemsp_cli.methods.qem.parameters.presets import FAST
from qemsp_cli.methods.qem.swap import SwapState, run_swap_pass
from tests.methods.qem import reference

seeds = st.integers(0, 999)
shapes = st.tuples(st.sampled_from([1, 1, 2, 5]), st.integers(1, 9), st.integers(1, 20))
factors = st.sampled_from([(1, 2, 2), (1, 1, 1), (2, 2, 2), (2, 1, 1), (1, 1, 2)])
LAB_NAMES = ("lightness", "a", "b")
# Arbitrary values that activate every term of the costs.
MERGE = MergeParameters(0.3, 2.0, 1.5, 0.3, 4.0, 1.5, 0.25, 0.7)
SWAP = SwapParameters(0.4, 1.5, 0.5, 2.0, 1.2, 1.0, 0.1, 3.0, 0.2, 0.3)


def make_scene(seed, shape, site_count=5):
    """Return connected Voronoi labels with 5% masked cells, and int16 features with a mean per label."""
    rng = np.random.default_rng(seed)
    sites = rng.random((site_count, 3)) * shape
    distances = ((np.indices(shape).T[..., np.newaxis, :] - sites) ** 2).sum(axis=-1).T
    labels = label((distances.argmin(axis=0) + 1) * (rng.random(shape) > 0.05), connectivity=1)
    channel_count = 8 if seed % 3 == 0 else 4
    features = (
        rng.normal(0, 400, (*shape, channel_count))
        + rng.normal(0, 300, (labels.max() + 1, channel_count))[labels]
    )
    features[..., 3] = features[labels == 0] = 0
    return np.ascontiguousarray(labels, np.int32), np.ascontiguousarray(features, np.int16)


def make_labeling(seed, labels, features):
    """Return the labeling of a scene with random slopes, and a random float32 map of the same shape."""
    rng = np.random.default_rng(seed)
    grid = to_grid(labels)
    regions, sizes = measure_regions(grid, labels.max(), features, PIXEL, get_lane_groups(features))
    regions.mean[:, 0, SLOPE] = rng.random(len(sizes))
    weights = (
        build_weight_table((*LAB_NAMES, "edges", *["features"] * (features.shape[3] - 4)), FAST, 1.0) / 100
    )
    weights[:, 0] = 0.02, 0.03, 0.04, 0
    return Labeling(grid, regions, sizes, weights), rng.random(labels.shape, np.float32)


def make_graph(seed, shape):
    """Return the region graph of a random scene, and its boundary strength."""
    labeling, strength = make_labeling(seed, *make_scene(seed, shape, site_count=25))
    neighborhood = build_neighborhood(labeling.grid.shape, (1, 1, 1), 1)
    borders = find_borders(labeling.grid, 2**8, neighborhood, to_grid(strength, np.float32))
    return RegionGraph(*labeling, borders), strength


@given(seeds, shapes, factors)
def test_downsample_level_matches_box_means(seed, shape, factor):
    labels, features = make_scene(seed, shape)
    box_indices = [np.arange(length) // size for length, size in zip(shape, factor, strict=True)]
    count, mean, _ = reference.measure_boxes(features, labels != 0, box_indices)
    _, coarse, mask = downsample_level(Level(PIXEL, features, labels != 0), factor, threads=1 + seed % 2)
    assert np.array_equal(mask, count > 0)
    assert coarse == pytest.approx(mean, abs=1)


@given(seeds, shapes, factors, st.floats(1, 4))
def test_measure_blocks_matches_box_statistics(seed, shape, factor, side):
    labels, features = make_scene(seed, shape)
    block_shape = tuple(math.ceil(length / side) for length in compute_level_shape(shape, factor))
    box_indices = reference.list_block_indices(shape, block_shape, factor)
    count, mean, variance = reference.measure_boxes(features, labels != 0, box_indices)
    grid = allocate_grid(block_shape)
    blocks = measure_blocks(
        grid, block_shape, Level(PIXEL, features, labels != 0), factor, get_lane_groups(features)
    )
    mask = count > 0
    assert np.array_equal(get_interior(grid), np.cumsum(mask).reshape(mask.shape) * mask)
    assert blocks.area[1:].tolist() == count[mask].tolist()
    assert blocks.color[1:] == pytest.approx(mean[mask] / STEPS_PER_UNIT, abs=1e-3)
    variances = blocks.variance[1:, 1:].reshape(variance[mask].shape)
    assert variances == pytest.approx(variance[mask] / STEPS_PER_UNIT**2, abs=1e-2)


@given(seeds, shapes, st.floats(1, 4))
def test_expand_blocks_repeats_blocks_and_counts_cells(seed, shape, side):
    blocks = make_scene(seed, tuple(math.ceil(length / side) for length in shape))[0]
    mask = make_scene(seed, shape)[0] != 0
    sizes = np.empty(blocks.max() + 1, np.int64)
    grid = expand_blocks(to_grid(blocks), blocks.shape, sizes, shape, mask)
    expected = blocks[np.ix_(*reference.list_block_indices(shape, blocks.shape, PIXEL))] * mask
    assert np.array_equal(grid, to_grid(expected))
    assert np.array_equal(sizes[1:], np.bincount(expected.ravel(), minlength=len(sizes))[1:])


@given(seeds, shapes, factors)
def test_upsample_labels_repeats_cells_and_updates_sizes(seed, shape, factor):
    coarse = make_scene(seed, compute_level_shape(shape, factor))[0]
    mask = make_scene(seed, shape)[0] != 0
    sizes = np.bincount(coarse.ravel())
    fine = upsample_labels(to_grid(coarse), sizes, factor, shape, mask, threads=1 + seed % 2)
    expected = np.kron(coarse, np.ones(factor, int))[: shape[0], : shape[1], : shape[2]] * mask
    assert np.array_equal(fine, to_grid(expected))
    assert np.array_equal(sizes[1:], np.bincount(expected.ravel(), minlength=len(sizes))[1:])


@pytest.mark.parametrize("ndim", [2, 3])
def test_removal_table_matches_local_connectivity(ndim):
    table = build_removal_table(ndim)
    for bitmask in range(256) if ndim == 2 else np.random.default_rng(0).integers(len(table), size=1500):
        cube = np.zeros((3, 3, 3), bool)
        for bit, displacement in enumerate(list_displacements(ndim)):
            cube[tuple(np.add(displacement, 1))] = bitmask >> bit & 1
        assert table[bitmask] == reference.is_removable(cube)


@settings(max_examples=30)
@given(seeds, shapes)
def test_find_borders_matches_reference_after_summing_duplicates(seed, shape):
    graph, strength = make_graph(seed, shape)
    lengths, strengths = Counter(), Counter()
    for a, b, length, strength_sum in zip(*graph.borders, strict=True):
        lengths[a, b] += length
        strengths[a, b] += strength_sum
    expected_lengths, expected_strengths = reference.measure_borders(get_interior(graph.grid), strength)
    assert lengths == expected_lengths
    assert strengths == pytest.approx(expected_strengths, abs=1e-4)


@settings(max_examples=30)
@given(seeds, shapes, st.sampled_from([0.3, 0.8]))
def test_merge_in_rounds_matches_reference_order(seed, shape, fraction):
    graph, _ = make_graph(seed, shape)
    edges = {(a, b): [length, strength] for a, b, length, strength in zip(*graph.borders, strict=True)}
    assume(len(edges) == len(graph.borders.first))  # the reference has one entry per pair of regions
    labels = range(1, len(graph.sizes))
    regions = {region: [column[region].astype(float) for column in graph.regions[:3]] for region in labels}
    expected = reference.merge_in_rounds(regions, edges, 3, graph.weights, MERGE, fraction)
    large_cache = np.zeros((1 << 16, 2), np.uint64)  # a collision would leave two entries for one pair
    with mock.patch.object(rounds, "create_edge_cache", return_value=large_cache):
        assert merge_in_rounds(graph, 3, 0, MERGE, fraction).pairs.tolist() == expected


@settings(max_examples=30)
@given(seeds, shapes, st.booleans(), st.integers(1, 12))
def test_swap_pass_matches_reference_moves(seed, shape, reverse, min_size):
    labels, features = make_scene(seed, shape)
    (grid, regions, sizes, weights), random_map = make_labeling(seed, labels, features)
    is_attenuated = len(labels) == 1 and seed % 2
    attenuation = random_map if is_attenuated else np.ones(shape)
    expected = reference.run_swap_pass(
        labels, features / STEPS_PER_UNIT, regions, weights, SWAP, min_size, attenuation, reverse
    )
    neighborhood = build_neighborhood(grid.shape, (1, 1, 1), SWAP.diagonal_weight)
    dirty = to_grid(np.ones(shape), np.uint8)
    state = SwapState(grid, features, PIXEL, neighborhood, SWAP.reward, min_size, dirty)
    attenuation = to_grid(attenuation, np.float32) if is_attenuated else None
    model = fit_swap_model(regions, weights, SWAP)
    move_count, _ = run_swap_pass(state, attenuation, model, sizes, reverse, 1)
    assert np.array_equal(get_interior(grid), expected)
    assert move_count == np.count_nonzero(expected != labels)
    assert np.array_equal(sizes[1:], np.bincount(expected.ravel(), minlength=len(sizes))[1:])


@pytest.mark.parametrize("shape", [(1, 1), (3, 40), (23, 17)])
def test_texture_matches_minimum_filtered_roughness(shape):
    rng = np.random.default_rng(0)
    mask = rng.random(shape) > 0.1
    features = np.zeros((1, *shape, 4), np.int16)
    features[0, ..., 0] = rng.integers(2000, size=shape) * mask
    lightness = np.where(mask, features[0, ..., 0] / STEPS_PER_UNIT, np.nan)
    differences = [
        ndimage.correlate1d(lightness, [1, -2, 1], axis, mode="constant", cval=np.nan) for axis in (0, 1)
    ]
    roughness = ndimage.uniform_filter(np.nansum(np.abs(differences), axis=0) / 4, 3, mode="constant")
    min_roughness = ndimage.minimum_filter(np.where(mask, roughness, 1e9), 5, mode="nearest")
    channels = Channels(features, LAB_NAMES, mask[np.newaxis], mask.sum(), (1, 1, 1))
    texture = append_texture(channels, threads=min(shape[0], 3)).features[0, ..., 3]
    assert texture == pytest.approx(26 * STEPS_PER_UNIT * (min_roughness + 0.2) ** 0.25 * mask, abs=1.01)
