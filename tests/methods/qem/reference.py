"""Slow reference implementations of the tuned presets' steps, from the formulas in docs/algorithm.md."""

import itertools
from collections import Counter

import numpy as np
from skimage.measure import label


def measure_boxes(features, mask, box_indices):
    """Return the count, mean and variance of the valid pixels in every box, given each axis's box indices."""
    shape = [indices[-1] + 1 for indices in box_indices]
    count = np.zeros(shape, int)
    mean, variance = np.zeros((2, *shape, features.shape[-1]))
    for box in np.ndindex(*shape):
        window = np.ix_(*(indices == index for indices, index in zip(box_indices, box, strict=True)))
        if len(values := features[window][mask[window]]):
            count[box], mean[box], variance[box] = len(values), values.mean(axis=0), values.var(axis=0)
    return count, mean, variance


def list_block_indices(shape, block_shape, cell):
    """Return, for each axis, the block index of every pixel. Blocks consist of whole cells."""
    axes = zip(shape, block_shape, cell, strict=True)
    return [np.arange(length) // size * count // -(-length // size) for length, count, size in axes]


def iter_neighbors(labels, cell, max_distance):
    """Yield (Manhattan distance, coordinates) of the neighbors of `cell` within the bounds of `labels`."""
    for displacement in itertools.product((-1, 0, 1), repeat=3):
        neighbor = np.add(cell, displacement)
        distance = np.abs(displacement).sum()
        if 0 < distance <= max_distance and (neighbor >= 0).all() and (neighbor < labels.shape).all():
            yield distance, tuple(neighbor)


def measure_borders(labels, strength):
    """Return the border length and the integrated strength, by pair of labels."""
    lengths, strengths = Counter(), Counter()
    for cell in np.ndindex(labels.shape):
        for _, neighbor in iter_neighbors(labels, cell, 1):
            if 0 < labels[cell] < labels[neighbor]:
                lengths[labels[cell], labels[neighbor]] += 1
                strengths[labels[cell], labels[neighbor]] += (strength[cell] + strength[neighbor]) / 2
    return lengths, strengths


def is_removable(cube):
    """Return whether the center's side neighbors in a 3×3×3 mask are connected via its 18 neighbors."""
    distance = np.abs(np.indices(cube.shape) - 1).sum(axis=0)
    components = label(cube & (distance > 0) & (distance < 3), connectivity=1)
    return len(set(components[distance == 1]) - {0}) == 1


def approximate_log2(value):
    """Return log₂, interpolated linearly between powers of two."""
    mantissa, exponent = np.frexp(value)
    return exponent + 2 * mantissa - 2 if value else -127


def compute_log_merge_cost(first, second, weights, params, length, strength):
    """Return log₂ of the cost of merging two (area, mean, variance) regions. The slope is `mean[0, 3]`."""
    area_a, mean_a, variance_a = first
    area_b, mean_b, variance_b = second
    weight, damping = weights[:2]
    squares = (mean_a - mean_b) ** 2
    fraction = area_b / (area_a + area_b)
    slope = (mean_a[0, 3] + mean_b[0, 3]) / 2
    spatial = (params.spatial_weight + params.slope_weight * slope) * (weight[0] @ squares[0])
    chi_square = (variance_a - variance_b) ** 2 / (variance_a + variance_b + 0.05)
    variance = (1 - fraction) * variance_a + fraction * variance_b + params.difference_damping * squares
    groups = (weight * (squares + params.variance_weight * chi_square) / (1 + damping * variance)).sum(axis=1)
    activity = weight[1] @ (squares + variance_a + variance_b)[1]
    scale = activity / (activity + params.guidance_variance) if len(weight) > 2 else 1
    guidance = groups[2:].sum() + params.edge_weight * strength / length
    log_size = params.size_exponent * approximate_log2(area_a * fraction)
    log_size -= params.length_exponent * approximate_log2(length)
    return log_size + approximate_log2(spatial + groups[1] + scale * guidance)


def merge_statistics(*regions):
    """Return the (area, mean, variance) of the union of `regions`."""
    total_area = sum(area for area, _, _ in regions)
    total_mean = sum(area * mean for area, mean, _ in regions) / total_area
    scatter = sum(area * (variance + (mean - total_mean) ** 2) for area, mean, variance in regions)
    return total_area, total_mean, scatter / total_area


def merge_in_rounds(regions, edges, k, weights, params, fraction):
    """Return the merged pairs in order. `regions` is by label, `edges` is {(a, b): [length, strength]}."""
    regions = dict(regions)
    roots = {region: region for region in regions}
    merged_pairs = []

    def compute_bucket(a, b, edge):
        return int(16 * compute_log_merge_cost(regions[a], regions[b], weights, params, *edge) + 2048)

    while len(regions) > k and edges:
        buckets = {pair: compute_bucket(*pair, edge) for pair, edge in edges.items()}
        threshold = sorted(buckets.values())[min(int(np.ceil(fraction * len(regions))), len(edges)) - 1]
        for pair in sorted((pair for pair in edges if buckets[pair] <= threshold), key=buckets.get):
            a, b = sorted(map(roots.get, pair))
            if a != b and len(regions) > k and compute_bucket(a, b, edges[pair]) <= threshold + 1:
                regions[a] = merge_statistics(regions[a], regions.pop(b))
                roots = {region: a if root == b else root for region, root in roots.items()}
                merged_pairs.append([a, b])
        contracted = {}
        for pair, edge in edges.items():
            a, b = sorted(map(roots.get, pair))
            if a != b:
                contracted[a, b] = np.add(contracted.get((a, b), 0), edge)
        edges = contracted
    return merged_pairs


def run_swap_pass(labels, features, regions, weights, params, min_size, attenuation, reverse):
    """Return (Z, H, W) `labels` after one pass over all cells. `features` are in unquantized units."""
    labels = labels.copy()
    weight, damping = weights[2:4]
    damped = (regions.variance * damping)[:, 1:].reshape(len(regions.area), -1).astype(float)
    color_variance = damped[:, :4].sum(axis=1, keepdims=True) + 1e-12
    scales = np.where(
        np.arange(damped.shape[1]) < 4, 1, color_variance / (color_variance + params.guidance_variance)
    )
    total_variance = (damped * scales).sum(axis=1)
    log_variance = (np.log1p(damped) * scales).sum(axis=1)
    neighbor_weights = {1: 1, 2: params.diagonal_weight / 2**0.5}
    weight_sum = 6 + 12 * neighbor_weights[2] if len(labels) > 1 else 4 + 4 * neighbor_weights[2]

    def compute_gain(cell, target):
        source = labels[cell]
        position = np.array([cell[1], cell[2], cell[0], 0]) + 0.5
        spatial = params.spatial_weight + params.slope_weight * regions.mean[[source, target], 0, 3].mean()
        reward = params.reward * total_variance[source] / (total_variance[source] + params.reward_variance)

        def compute_cost(region):
            squares = (features[cell] - regions.mean[region, 1:].ravel()) ** 2
            color = (weight[1:].ravel() * squares / (1 + damped[region])) @ scales[[source, target]].min(
                axis=0
            )
            support = sum(
                neighbor_weights[distance] / weight_sum * attenuation[cell] * attenuation[neighbor]
                for distance, neighbor in iter_neighbors(labels, cell, 2)
                if labels[neighbor] == region
            )
            distance = weight[0] @ (position - regions.mean[region, 0]) ** 2
            penalty = (params.variance_penalty + params.penalty_growth * log_variance[region]) * log_variance[
                region
            ]
            return spatial * distance + color + penalty - reward * support

        return compute_cost(source) - compute_cost(target)

    def find_targets(cell):
        return {labels[neighbor] for _, neighbor in iter_neighbors(labels, cell, 1)} - {labels[cell], 0}

    for z, y in list(np.ndindex(labels.shape[:2]))[:: -1 if reverse else 1]:
        cells = [(z, y, x) for x in range(labels.shape[2]) if labels[z, y, x] and find_targets((z, y, x))]
        extremes = [(min(find_targets(cell)), max(find_targets(cell))) for cell in cells]
        moves = [
            max((compute_gain(cell, target), target) for target in targets)
            for cell, targets in zip(cells, extremes, strict=True)
        ]
        for cell, (gain, target) in zip(cells, moves, strict=True):
            in_source = labels == labels[cell]
            cube = np.pad(in_source, 1)[tuple(slice(index, index + 3) for index in cell)]
            if (
                gain > 0
                and target in find_targets(cell)
                and is_removable(cube)
                and in_source.sum() > min_size
            ):
                labels[cell] = target
    return labels
