"""The parameter values of the tuned presets. tests/experiments/search.py tunes them."""

import math
from dataclasses import replace

from qemsp_cli.methods.qem.parameters.groups import (
    ChannelWeights,
    ContrastParameters,
    MergeParameters,
    PresetParameters,
    Schedule,
    SliverParameters,
    SwapParameters,
)

FAST = PresetParameters(
    Schedule(
        blocks_per_region=11,
        min_block_area=21,
        quad_fraction=0.35,
        merge_fraction=0.7,
        surplus_fraction=0.24,
        coarse_passes=1,
        early_passes=1,
        pixel_passes=1,
        second_merge_cells=5.6,
        refit_interval=0,
        line_passes=4,
    ),
    MergeParameters(
        spatial_weight=0.128,
        slope_weight=7.05,
        variance_weight=1.82,
        difference_damping=0.271,
        edge_weight=18.7,
        size_exponent=1.42,
        length_exponent=0.18,
    ),
    SwapParameters(
        spatial_weight=0.421,
        slope_weight=5.8,
        variance_penalty=1.18,
        reward=2.45,
        diagonal_weight=1.4,
        reward_decay=1.01,
        reward_variance=0.0177,
        edge_weight=2.01,
        penalty_growth=0.07,
    ),
    SliverParameters(width=1.58, thin_structure_weight=0.417, contrast_weight=0.0916, mixture_weight=1),
    ContrastParameters(offset=5, peak_weight=0.0202, noise_weight=0.0101, slope_scale=4.58),
    lightness=ChannelWeights(1, 0.197, 1, 0.265),
    a=ChannelWeights(1.82, 0.436, 5.25, 4.37),
    b=ChannelWeights(2.11, 0.352, 2.36, 1.16),
    depth=ChannelWeights(0.00961, 0.000332, 0.0167, 0.00937),
    shading=0.689,
    features=ChannelWeights(0.04, 0.000864, 0.0567, 0.00188),
)
BEST = PresetParameters(
    Schedule(
        blocks_per_region=77,
        min_block_area=4,
        quad_fraction=0.3,
        merge_fraction=0.25,
        surplus_fraction=0.2,
        coarse_passes=2,
        early_passes=2,
        pixel_passes=6,
        second_merge_cells=16,
        refit_interval=2,
    ),
    MergeParameters(
        spatial_weight=0.0795,
        slope_weight=13.6,
        variance_weight=3.45,
        difference_damping=0.131,
        edge_weight=31.7,
        size_exponent=1.06,
        length_exponent=0.231,
    ),
    SwapParameters(
        spatial_weight=0.609,
        slope_weight=11.3,
        variance_penalty=2.44,
        reward=6.18,
        diagonal_weight=1,
        reward_decay=0.421,
        reward_variance=0.00351,
        edge_weight=2.28,
    ),
    SliverParameters(width=1.8, thin_structure_weight=0.357, contrast_weight=0.117, mixture_weight=0.1),
    ContrastParameters(offset=3, peak_weight=0.022, noise_weight=0.153, slope_scale=7.7),
    lightness=ChannelWeights(1, 0.405, 1, 0.193),
    a=ChannelWeights(3.02, 2.52, 3.98, 0.191),
    b=ChannelWeights(3.14, 1.15, 1.64, 0.142),
    depth=ChannelWeights(0.00401, 0.001, 0.0106, 0.0089),
    shading=1.01,
    features=ChannelWeights(0.0281, 0.00147, 0.0845, 0.0024),
    texture=ChannelWeights(1.98, 0.843, 4.26, 1.6),
)
LEARNED = PresetParameters(
    Schedule(
        blocks_per_region=34,
        min_block_area=9,
        quad_fraction=0.5,
        merge_fraction=0.4,
        surplus_fraction=0.2,
        coarse_passes=2,
        early_passes=2,
        pixel_passes=3,
        second_merge_cells=16,
        refit_interval=0,
    ),
    MergeParameters(
        spatial_weight=0.04,
        slope_weight=4.59,
        variance_weight=0.18,
        difference_damping=0.0366,
        edge_weight=137,
        size_exponent=1.15,
        length_exponent=0.316,
        guidance_variance=1,
    ),
    SwapParameters(
        spatial_weight=1.5,
        slope_weight=10.1,
        variance_penalty=0.908,
        reward=10,
        diagonal_weight=1,
        reward_decay=0.137,
        reward_variance=0.00468,
        edge_weight=1.15,
        penalty_growth=0.03,
        guidance_variance=0.02,
    ),
    SliverParameters(width=2.2, thin_structure_weight=0.271, contrast_weight=0.03, mixture_weight=0.2),
    ContrastParameters(offset=10.6, peak_weight=0.0798, noise_weight=0.00577, slope_scale=2.67),
    lightness=ChannelWeights(2.32, 0.0731, 1.98, 0.714),
    a=ChannelWeights(7.89, 0.402, 2.61, 0.235),
    b=ChannelWeights(6.13, 1.37, 2.01, 0.644),
    depth=ChannelWeights(0.054, 0.005, 0.072, 0.003),
    shading=0.8,
    features=ChannelWeights(0.0985, 0.000689, 0.168, 0.00284),
)
_FINE_SCHEDULE = FAST.schedule._replace(
    blocks_per_region=19, min_block_area=16, quad_fraction=0.6, merge_fraction=0.8
)
# For color clustering, which is most accurate with smooth boundaries.
SMOOTH = replace(
    FAST,
    schedule=_FINE_SCHEDULE._replace(surplus_fraction=0.1, coarse_passes=6, pixel_passes=5),
    merge=MergeParameters(
        spatial_weight=8.57,
        slope_weight=15,
        variance_weight=12.7,
        difference_damping=0.0364,
        edge_weight=18.7,
        size_exponent=1.46,
        length_exponent=1.22,
    ),
    swap=SwapParameters(
        spatial_weight=0.765,
        slope_weight=2.79,
        variance_penalty=1.12,
        reward=10.9,
        diagonal_weight=1,
        reward_decay=1.34,
        reward_variance=0.00442,
        edge_weight=2.01,
    ),
    slivers=SliverParameters(
        width=1, thin_structure_weight=0.123, contrast_weight=0.0292, mixture_weight=0.4
    ),
    contrast=ContrastParameters(offset=5, peak_weight=0.0214, noise_weight=0.00294, slope_scale=2.55),
    lightness=ChannelWeights(1, 0.0271, 1, 1.11),
    a=ChannelWeights(13.3, 0.377, 2.03, 3.76),
    b=ChannelWeights(5.67, 1.07, 1.05, 2.9),
)
# For saliency, which needs uniform region sizes.
COMPACT = replace(
    FAST,
    schedule=_FINE_SCHEDULE._replace(blocks_per_region=26, refit_interval=1),
    merge=MergeParameters(
        spatial_weight=15,
        slope_weight=15,
        variance_weight=1,
        difference_damping=0.15,
        edge_weight=5,
        size_exponent=1.5,
        length_exponent=0.25,
    ),
    swap=SwapParameters(
        spatial_weight=2,
        slope_weight=6.6,
        variance_penalty=1,
        reward=30,
        diagonal_weight=0.35,
        reward_decay=0.702,
        reward_variance=0.07,
        edge_weight=2.01,
    ),
    slivers=SliverParameters(
        width=1.68, thin_structure_weight=0.348, contrast_weight=0.0434, mixture_weight=0
    ),
    contrast=ContrastParameters(offset=5, peak_weight=0.00915, noise_weight=0.00611, slope_scale=8.45),
    lightness=ChannelWeights(1, 0.2, 1, 0.67),
    a=ChannelWeights(1, 0.13, 5, 3.3),
    b=ChannelWeights(1, 0.13, 1, 0.67),
)

TUNED_PRESETS = {"fast": FAST, "best": BEST, "learned": LEARNED}

# Voxels are noisy and a larger fraction lies on boundaries, so blocks are small and the reward is high.
_BEST_VOLUME = replace(
    BEST,
    schedule=BEST.schedule._replace(
        blocks_per_region=125, min_block_area=8, quad_fraction=0.4, early_passes=1, pixel_passes=10
    ),
    merge=BEST.merge._replace(slope_weight=BEST.merge.slope_weight / 2, size_exponent=1.4),
    swap=BEST.swap._replace(slope_weight=BEST.swap.slope_weight / 2, reward=11),
    contrast=BEST.contrast._replace(noise_weight=0.5),
)
_FAST_VOLUME_SCHEDULE = _BEST_VOLUME.schedule._replace(merge_fraction=0.8, pixel_passes=3)
_FAST_VOLUME = replace(_BEST_VOLUME, schedule=_FAST_VOLUME_SCHEDULE)
_LARGE_VOLUME_VOXELS = 4_000_000  # above this, blocks of 2³ would need more memory than the voxel arrays
_FAST_LARGE_VOLUME = replace(
    _BEST_VOLUME, schedule=_FAST_VOLUME_SCHEDULE._replace(min_block_area=27, surplus_fraction=0)
)

# Reading many bands or an edge map dominates the run time, so finer blocks and more passes add little.
_MAX_FAST_BANDS = 4
_FAST_FINE = replace(
    FAST,
    schedule=_FINE_SCHEDULE._replace(
        blocks_per_region=30, min_block_area=4, surplus_fraction=0.5, pixel_passes=3
    ),
)


def select_parameters(
    preset: str, shape: tuple[int, ...], channel_count: int, has_edges: bool = False
) -> PresetParameters:
    """Return the parameters of `preset` for an image of spatial `shape`; for `paper`, those of `best`."""
    if len(shape) == 2 or shape[0] == 1:
        has_large_input = has_edges or channel_count > _MAX_FAST_BANDS
        return _FAST_FINE if preset == "fast" and has_large_input else TUNED_PRESETS.get(preset, BEST)
    if preset != "fast":
        return _BEST_VOLUME
    return _FAST_LARGE_VOLUME if math.prod(shape) > _LARGE_VOLUME_VOXELS else _FAST_VOLUME
