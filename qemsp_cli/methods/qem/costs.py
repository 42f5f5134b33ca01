"""The merge and swap costs of the tuned presets. docs/algorithm.md gives their formulas."""

from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable
from numpy import float32

from qemsp_cli.core.regions import POSITION, Regions, get_offset, load_feature
from qemsp_cli.core.simd import (
    LANES,
    Lanes,
    approximate_log2,
    load_lanes,
    load_scalar,
    reduce_sum,
    store_vector,
)
from qemsp_cli.jit import inline, kernel
from qemsp_cli.methods.qem.grid import get_interior, to_grid
from qemsp_cli.methods.qem.parameters.groups import MergeParameters, SwapParameters

SLOPE = 3  # the unused lane of a region's mean position, so that merges average the slope
MERGE_WEIGHT, MERGE_DAMPING, SWAP_WEIGHT, SWAP_DAMPING = range(4)  # weight table rows, as in `ChannelWeights`
_VARIANCE_EPSILON = 0.05  # exceeds the rounding error of a variance


class SwapModel(NamedTuple):
    """The regions, and their terms in the swap cost."""

    regions: Regions
    weight: np.ndarray  # (regions, groups, LANES): w / (1 + δv), and (λ + μs) / 2 for position
    penalty: np.ndarray  # (regions,): keeps a high-variance region from absorbing its neighbors
    reward_scale: np.ndarray  # (regions,): near 0 in a uniform region, where β would preserve block corners
    guidance_scale: np.ndarray  # (regions,): weights the groups after the first; near 0 in uniform color


@inline
def compute_merge_cost(
    regions: Regions, weights: np.ndarray, params: MergeParameters, a: int, b: int, length: float, edge: float
) -> float32:
    """Return log₂ of the cost of merging `a` and `b`, whose border has `length` and mean strength `edge`."""
    distance, area = compute_merge_terms(regions, weights, params, a, b, edge)
    return combine_merge_terms(params, distance, area, length)


@inline
def combine_merge_terms(params: MergeParameters, distance: float32, area: float32, length: float) -> float32:
    """Return log₂ of the merge cost from the results of `compute_merge_terms` and the border's `length`."""
    log_size = float32(params.size_exponent) * approximate_log2(area)
    log_size -= float32(params.length_exponent) * approximate_log2(length)
    return log_size + approximate_log2(abs(distance))


@inline
def compute_merge_terms(
    regions: Regions, weights: np.ndarray, params: MergeParameters, a: int, b: int, edge: float
) -> tuple[float32, float32]:
    """Return the weighted squared distance between `a` and `b`, and |A||B| / (|A| + |B|)."""
    fraction = regions.area[b] / (regions.area[a] + regions.area[b])
    offset_a, offset_b = get_offset(regions, a, POSITION), get_offset(regions, b, POSITION)
    delta = load_lanes(regions.mean, offset_a) - load_lanes(regions.mean, offset_b)
    slope = (
        load_scalar(regions.mean, offset_a + SLOPE) + load_scalar(regions.mean, offset_b + SLOPE)
    ) * float32(0.5)
    spatial_weight = float32(params.spatial_weight) + float32(params.slope_weight) * slope
    distance = delta * delta * load_lanes(weights, (MERGE_WEIGHT, POSITION)) * spatial_weight
    scale = float32(1)
    for group in range(POSITION + 1, len(regions.groups)):
        offset_a, offset_b = get_offset(regions, a, group), get_offset(regions, b, group)
        delta = load_lanes(regions.mean, offset_a) - load_lanes(regions.mean, offset_b)
        variance_a, variance_b = (
            load_lanes(regions.variance, offset_a),
            load_lanes(regions.variance, offset_b),
        )
        variance = variance_a + (variance_b - variance_a) * fraction
        variance += delta * delta * params.difference_damping
        # Variances are compared by χ², which needs no square root and shares one division with the damping.
        variance_sum = variance_a + variance_b + _VARIANCE_EPSILON
        variance_delta = variance_a - variance_b
        numerator = delta * delta * variance_sum + variance_delta * variance_delta * params.variance_weight
        denominator = variance_sum * (variance * load_lanes(weights, (MERGE_DAMPING, group)) + 1)
        weight = load_lanes(weights, (MERGE_WEIGHT, group))
        distance += numerator * weight * scale / denominator
        if group == POSITION + 1 and len(regions.groups) > 2:
            activity = reduce_sum((delta * delta + variance_a + variance_b) * weight)
            scale = _compute_saturation(activity, params.guidance_variance)
    return reduce_sum(distance) + float32(params.edge_weight) * scale * edge, regions.area[a] * fraction


@inline
def _compute_saturation(value: float32, midpoint: float) -> float32:
    """Return value / (value + midpoint), which is 1 for any nonnegative value if `midpoint` is 0."""
    positive = max(value, float32(1e-12))
    return positive / (positive + float32(midpoint))


@register_jitable
def fit_swap_model(regions: Regions, weights: np.ndarray, params: SwapParameters) -> SwapModel:
    """Return a Gaussian model of every region, based on its variance."""
    penalty = np.empty_like(regions.area)
    model = SwapModel(
        regions, np.empty_like(regions.variance), penalty, np.empty_like(penalty), np.empty_like(penalty)
    )
    _fill_model(weights, params, model)
    return model


@kernel
def _fill_model(weights: np.ndarray, params: SwapParameters, model: SwapModel) -> None:
    regions, weight, penalty, reward_scale, guidance_scale = model
    for region in range(len(regions.area)):
        spatial_weight = params.spatial_weight + params.slope_weight * regions.mean[region, POSITION, SLOPE]
        store_vector(
            weight, (region, POSITION), load_lanes(weights, (SWAP_WEIGHT, POSITION)) * (spatial_weight / 2)
        )
        damped_sum = float32(1e-12)
        log_variance = float32(0)
        scale = float32(1)
        for group in range(POSITION + 1, len(regions.groups)):
            product = float32(1)
            for lane in range(LANES):
                variance = max(regions.variance[region, group, lane], float32(0))
                damped = variance * weights[SWAP_DAMPING, group, lane]
                weight[region, group, lane] = weights[SWAP_WEIGHT, group, lane] / (float32(1) + damped)
                damped_sum += damped * scale
                product *= float32(1) + damped
            log_variance += np.log(product) * scale
            if group == POSITION + 1:
                scale = guidance_scale[region] = _compute_saturation(damped_sum, params.guidance_variance)
        penalty[region] = (params.variance_penalty + params.penalty_growth * log_variance) * log_variance
        reward_scale[region] = damped_sum / (damped_sum + params.reward_variance)


def compute_attenuation(strength: np.ndarray, edge_weight: float) -> np.ndarray:
    """Return the grid exp(-edge_weight · strength / 2), which is every cell's factor on the reward."""
    grid = to_grid(get_interior(strength), float32)
    return np.exp(np.multiply(grid, -edge_weight / 2, out=grid), out=grid)


@inline
def compute_swap_gain(
    model: SwapModel,
    features: np.ndarray,
    pixel: int,
    position: Lanes,
    source: int,
    target: int,
    boundary_gain: float32,
) -> float32:
    """Return the cost decrease from moving the cell with raster index `pixel` from `source` to `target`."""
    regions, weight, penalty, reward_scale, guidance_scale = model
    source_offset, target_offset = (
        get_offset(regions, source, POSITION),
        get_offset(regions, target, POSITION),
    )
    to_source = position - load_lanes(regions.mean, source_offset)
    to_target = position - load_lanes(regions.mean, target_offset)
    spatial_weight = load_lanes(weight, source_offset) + load_lanes(weight, target_offset)
    gain = (to_source * to_source - to_target * to_target) * spatial_weight
    for group in range(POSITION + 1, len(regions.groups)):
        source_offset, target_offset = get_offset(regions, source, group), get_offset(regions, target, group)
        value = load_feature(regions, features, pixel, group)
        to_source = value - load_lanes(regions.mean, source_offset)
        to_target = value - load_lanes(regions.mean, target_offset)
        source_cost = to_source * to_source * load_lanes(weight, source_offset)
        group_gain = source_cost - to_target * to_target * load_lanes(weight, target_offset)
        scale = float32(1) if group == POSITION + 1 else min(guidance_scale[source], guidance_scale[target])
        gain += group_gain * scale
    return reduce_sum(gain) + (penalty[source] - penalty[target] + reward_scale[source] * boundary_gain)
