"""The `fast` pipeline fused into one kernel, for stacks of unmasked images too small for threads."""

from functools import lru_cache

import numpy as np

from qemsp_cli.core.regions import PIXEL, get_lane_groups
from qemsp_cli.jit import allocating_kernel
from qemsp_cli.methods.qem.features.channels import to_volume_spacing
from qemsp_cli.methods.qem.features.pyramid import Level, downsample_rows
from qemsp_cli.methods.qem.grid import copy_interior
from qemsp_cli.methods.qem.parameters.contrast import build_weight_table
from qemsp_cli.methods.qem.parameters.plan import Plan, make_plan
from qemsp_cli.methods.qem.parameters.presets import FAST, select_parameters
from qemsp_cli.methods.qem.pipeline import create_blocks, merge_blocks, run_stages
from qemsp_cli.methods.qem.swap import MIN_PARALLEL_CELLS
from qemsp_cli.settings import Qem

_STAGE_COUNT = 3  # every plan is padded to this length, so that one compiled signature serves all


@lru_cache(64)
def make_fused_plan(
    shape: tuple[int, ...], channel_count: int, spacing: tuple[float, ...], k: int, settings: Qem
) -> Plan | None:
    """Return the fused kernel's plan for images of `shape`, or None if it does not support them."""
    if len(shape) != 2 or select_parameters(settings.preset, shape, channel_count) is not FAST:
        return None
    area = shape[0] * shape[1]
    if area >= MIN_PARALLEL_CELLS or settings.iterations is not None or settings.min_size:
        return None
    plan = make_plan((1, *shape), to_volume_spacing(spacing), area, min(k, area), FAST, settings)
    padding = _STAGE_COUNT - len(plan.stages)
    return plan._replace(stages=plan.stages + plan.stages[-1:] * padding) if padding >= 0 else None


def run_fused_kernel(
    features: np.ndarray, names: tuple[str, ...], plan: Plan, labels: np.ndarray
) -> np.ndarray:
    """Fill (N, H, W) `labels` from (N, H, W, C) `features` in one call that releases the GIL.

    Return (N,) flags of the images that have a region below the minimum size and need the general pipeline.
    """
    weights = build_weight_table(names, FAST, 1.0)
    is_undersized = np.zeros(len(features), bool)
    _segment_stack(
        features, get_lane_groups(features), weights, plan, labels.reshape(len(labels), -1), is_undersized
    )
    return is_undersized


@allocating_kernel
def _segment_stack(
    stack: np.ndarray,
    groups: tuple[int, ...],
    weights: np.ndarray,
    plan: Plan,
    labels: np.ndarray,
    is_undersized: np.ndarray,
) -> None:
    """Fill (N, H·W) `labels`, and flag the images that have an undersized region."""
    for index in range(len(stack)):
        levels = [Level(PIXEL, stack[index : index + 1], None)]
        for stage in plan.stages[::-1]:
            if stage.cell != PIXEL:
                coarse = Level(stage.cell, np.empty((*stage.shape, stack.shape[3]), np.int16), None)
                downsample_rows(levels[-1], None, coarse, None, 0, stage.shape[1])
                levels.append(coarse)
        blocks, peakedness = create_blocks(levels[max(len(levels) - 2, 0)], groups, weights, plan)
        labeling = run_stages(merge_blocks(blocks, peakedness, None, plan), levels, plan, 1, None, None, None)
        copy_interior(labeling.grid, labels[index])
        for size in labeling.sizes[1:]:
            is_undersized[index] |= size < plan.min_size
