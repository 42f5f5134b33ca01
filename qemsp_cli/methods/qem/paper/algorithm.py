"""Algorithm 1: merge from single pixels, swap boundary pixels, and enforce connectivity."""

from collections.abc import Iterator, Sequence

import numpy as np

from qemsp_cli.core.regions import PIXEL, POSITION, compute_region_statistics, get_lane_groups
from qemsp_cli.methods.qem.blocks import measure_blocks
from qemsp_cli.methods.qem.features.channels import CONTRAST_WEIGHTS, Channels, pack_weights
from qemsp_cli.methods.qem.features.pyramid import Level
from qemsp_cli.methods.qem.paper.exact_swap import run_exact_pass
from qemsp_cli.methods.qem.paper.greedy_merge import merge_greedily
from qemsp_cli.methods.qem.postprocessing.connectivity import enforce_connectivity
from qemsp_cli.settings import Qem

_MERGE_LAMBDA = 0.1
_MAX_PASSES = 100
_REFIT_INTERVAL = 10  # in passes; moves update the statistics, but rounding errors accumulate
_MIN_RELATIVE_GAIN = 1e-4  # of the energy
_MIN_COLOR_ENERGY = 0.01  # per pixel; keeps λ positive in a uniform image
_DEPTH_SCALE = 7.0  # pixels per unit of the depth channel


def segment_as_published(channels: Channels, settings: Qem, counts: Sequence[int]) -> Iterator[np.ndarray]:
    """Yield (H, W) labels for every k in the descending `counts`, from one sequence of merges."""
    pixels = np.empty(channels.features.shape[:3], np.int32)
    level = Level(PIXEL, channels.features, channels.mask)
    regions = measure_blocks(pixels, pixels.shape, level, PIXEL, get_lane_groups(channels.features))
    merges = merge_greedily(regions, pixels[0], counts, _build_weights(channels, settings, _MERGE_LAMBDA))
    del regions  # lets the merge free them when it compacts the remaining ones
    for labels, k in merges:
        yield _swap_and_connect(channels, settings, labels, k)


def refine_as_published(channels: Channels, settings: Qem, labels: np.ndarray, k: int) -> np.ndarray:
    """Return another method's (H, W) labels 1..k after the swap, as in the paper's Fig. 4."""
    weights = _build_weights(channels, settings, _MERGE_LAMBDA)
    return _swap_and_connect(channels, settings, *enforce_connectivity(labels, k, channels.features, weights))


def _build_weights(channels: Channels, settings: Qem, spatial_weight: float) -> np.ndarray:
    """Return the (groups, LANES) weights of λ·F_spatial + F_color. Depth is a spatial coordinate."""
    depth = spatial_weight * (_DEPTH_SCALE * settings.depth_weight) ** 2
    weights = dict.fromkeys(CONTRAST_WEIGHTS, 1.0) | {"depth": depth}
    return pack_weights(channels.names, spatial_weight, weights)


def _swap_and_connect(channels: Channels, settings: Qem, labels: np.ndarray, k: int) -> np.ndarray:
    """Swap `labels` in place, rebalancing λ before every pass, and return them with connected regions."""
    features = channels.features[0]
    weights = _build_weights(channels, settings, _MERGE_LAMBDA)
    color_weights = _build_weights(channels, settings, 0)
    spatial_weights = _build_weights(channels, settings, 1) - color_weights
    for index in range(_MAX_PASSES if settings.iterations is None else settings.iterations):
        if index % _REFIT_INTERVAL == 0:
            regions = compute_region_statistics(labels, k, features)
        scatter = np.einsum("r,rgl->gl", regions.area, regions.variance, dtype=np.float64)
        if scatter[POSITION].sum() <= 0:  # every region is one pixel
            break
        color_energy = max((scatter * color_weights).sum(), _MIN_COLOR_ENERGY * channels.area)
        spatial_energy = (scatter * spatial_weights).sum()
        weights = _build_weights(channels, settings, settings.compactness * color_energy / spatial_energy)
        gain = run_exact_pass(labels, features, regions, weights, reverse=index % 2 == 1)
        if gain <= _MIN_RELATIVE_GAIN * (scatter * weights).sum():
            break
    return enforce_connectivity(labels, k, features, weights)[0]
