"""The execution plan: the pyramid levels and the work at each, from the shape, count and settings only."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from qemsp_cli.core.regions import PIXEL, Cell
from qemsp_cli.methods.qem.features.channels import Spacing
from qemsp_cli.methods.qem.features.pyramid import compute_level_shape, subdivide_cell
from qemsp_cli.methods.qem.grid import pad_shape
from qemsp_cli.methods.qem.neighborhood import Neighborhood, build_neighborhood
from qemsp_cli.methods.qem.parameters.groups import (
    ContrastParameters,
    MergeParameters,
    PresetParameters,
    SliverParameters,
    SwapParameters,
)
from qemsp_cli.settings import Qem

_REFERENCE_SIDE = 17.6  # the superpixel side, in pixels, at which the parameters were tuned
_MIN_BLOCK_CELLS = 1.8  # per block side at the first swap level, unless that is the pixel level
_MIN_BLOCK_SIDE = 1.41  # in pixels; smaller blocks would differ too much in area, so they are single pixels
# Merging this many blocks of this area costs little beside the pixels, and larger ones would lose thin lines.
_CHEAP_BLOCK_COUNT = 10_000
_CHEAP_BLOCK_AREA = 36
_MIN_BLOCKS_PER_REGION = 2.9  # with fewer, the merge has almost no choice
_MIN_BLOCK_COUNT = 300  # these cost little, and fewer would blur edges at a low k
# In smaller superpixels a sliver is barely thinner than other regions, so it matters only in flat graphics.
_MIN_SLIVER_SIDE = 10  # in pixels
_GRAPHIC_PEAKEDNESS = 12.0


class Stage(NamedTuple):
    """The work at one pyramid level."""

    cell: Cell
    shape: Cell  # in cells
    neighborhood: Neighborhood
    reward: float  # β at this level
    min_cells: int  # the minimum region size
    swap_limit: int  # the minimum size in the swap: above `min_cells` if cells extend beyond the image
    pass_count: int
    max_extra_passes: int
    refit_interval: int
    has_second_merge: bool


class BlockLayout(NamedTuple):
    """The blocks from which the merge starts."""

    shape: Cell  # in blocks
    size: tuple[float, ...]  # the mean, in pixels along z, y and x
    neighborhood: Neighborhood
    sample_cell: Cell  # the level on which their variance is measured


class Plan(NamedTuple):
    """The stages of one segmentation, and the preset's parameters in a form that kernels accept."""

    k: int
    surplus: float  # the regions beyond k that the first merge leaves in a typical photograph
    min_peakedness: float  # an image below it gets no surplus, and so no second merge and no extra passes
    min_size: int  # in pixels
    merge: MergeParameters  # scaled by the compactness, like `swap`
    swap: SwapParameters
    quad_fraction: float
    merge_fraction: float
    early_passes: int
    line_passes: int
    slivers: SliverParameters
    contrast: ContrastParameters
    metric: np.ndarray  # the weights of y, x and z that give squared distances in superpixel sides
    blocks: BlockLayout
    stages: tuple[Stage, ...]  # from the coarsest level to pixels


@lru_cache(64)
def make_plan(
    shape: Cell, spacing: Spacing, area: int, k: int, parameters: PresetParameters, settings: Qem
) -> Plan:
    """Return the plan for `k` superpixels in a (Z, H, W) image with `area` valid pixels."""
    schedule = parameters.schedule
    mean_area = area / k
    is_volume = shape[0] > 1
    side = _compute_cube_side(mean_area, shape, spacing)
    cheap_blocks = min(area / _CHEAP_BLOCK_AREA, _CHEAP_BLOCK_COUNT)
    target_blocks = max(k * schedule.blocks_per_region, cheap_blocks, _MIN_BLOCK_COUNT)
    min_blocks = max(k * _MIN_BLOCKS_PER_REGION, _MIN_BLOCK_COUNT)
    block_area = max(area / target_blocks, min(schedule.min_block_area, area / min_blocks))
    blocks, cells = _lay_out_blocks(block_area, shape, spacing)

    def can_merge_again(cell: Cell) -> bool:
        lengths = (cell[axis] * spacing[axis] for axis in range(3) if shape[axis] > cell[axis] or axis == 2)
        return side / max(lengths) >= schedule.second_merge_cells

    region_side = side / min(spacing[axis] for axis in range(3) if shape[axis] > 1 or axis == 2)
    pass_count = schedule.pixel_passes if settings.iterations is None else settings.iterations
    coarse_passes = schedule.coarse_passes + (len(cells) > 2)
    if settings.iterations is not None:
        coarse_passes = min(coarse_passes, settings.iterations)
    min_size = settings.min_size or math.ceil(mean_area / 16)
    has_slivers = pass_count and schedule.surplus_fraction
    second_merge_cell = next(filter(can_merge_again, cells), PIXEL) if has_slivers else None
    has_extra_passes = has_slivers and settings.iterations is None
    reward = parameters.swap.reward * settings.compactness**0.5

    def make_stage(cell: Cell) -> Stage:
        level_shape = compute_level_shape(shape, cell)
        lengths = tuple(size * step for size, step in zip(cell, spacing, strict=True))
        cell_side = math.prod(cell) ** (1 / (3 if is_volume else 2))
        resolution = min(1, max(1, region_side / _REFERENCE_SIDE) / cell_side)
        min_cells = -(-min_size // math.prod(cell))
        has_partial_cells = any(extent % size for extent, size in zip(shape, cell, strict=True))
        return Stage(
            cell,
            level_shape,
            build_neighborhood(pad_shape(level_shape), lengths, parameters.swap.diagonal_weight),
            float(reward * resolution**parameters.swap.reward_decay),
            min_cells,
            min_cells + min_cells // 2 + 1 if has_partial_cells else min_cells,
            pass_count if cell == PIXEL else coarse_passes,
            round(3 * region_side) if cell == PIXEL and has_extra_passes else 0,
            schedule.refit_interval,
            has_second_merge=cell == second_merge_cell,
        )

    # The swap can barely round small superpixels, so the merge does.
    small_region_factor = max(1, _REFERENCE_SIDE / region_side) ** 1.5
    merge_spatial_weight = parameters.merge.spatial_weight * settings.compactness * small_region_factor
    max_quad_fraction = (1 - _MIN_BLOCKS_PER_REGION * math.prod(blocks.size) / mean_area) / 0.75
    pixel_lengths = [spacing[1] / side, spacing[2] / side, spacing[0] / side if is_volume else 0, 0]
    return Plan(
        k,
        schedule.surplus_fraction * max(k, 32) if has_slivers else 0.0,
        0.0 if region_side >= _MIN_SLIVER_SIDE else _GRAPHIC_PEAKEDNESS,
        min_size,
        parameters.merge._replace(spatial_weight=merge_spatial_weight),
        parameters.swap._replace(spatial_weight=parameters.swap.spatial_weight * settings.compactness),
        float(min(schedule.quad_fraction, max_quad_fraction)),
        float(schedule.merge_fraction),
        schedule.early_passes,
        schedule.line_passes,
        parameters.slivers,
        parameters.contrast,
        np.array(pixel_lengths, np.float32) ** 2,
        blocks,
        tuple(map(make_stage, cells)),
    )


def _compute_cube_side(area: float, shape: Cell, spacing: Spacing) -> float:
    """Return the physical side of a cube of `area` pixels, clipped to the image and at least one thick."""
    log_spacing = np.log(spacing)
    log_shape = np.log(shape)
    breakpoints = np.sort(np.concatenate([log_spacing, log_spacing + log_shape]))
    log_areas = np.minimum(np.maximum(breakpoints[:, np.newaxis] - log_spacing, 0), log_shape).sum(axis=1)
    return math.exp(np.interp(math.log(area), log_areas, breakpoints))


def _lay_out_blocks(area: float, shape: Cell, spacing: Spacing) -> tuple[BlockLayout, list[Cell]]:
    """Return the most nearly cubic blocks of about `area` pixels, and the cells of the levels below them."""
    side = _compute_cube_side(area, shape, spacing)
    targets = [min(side / step, extent) for step, extent in zip(spacing, shape, strict=True)]
    size = tuple(float(target if target >= _MIN_BLOCK_SIDE else 1) for target in targets)
    z, y, x = (1 << int(math.log2(max(length / _MIN_BLOCK_CELLS, 1))) for length in size)
    cells = [(z, y, x)]
    while cells[-1] != PIXEL:
        cells.append(subdivide_cell(cells[-1], spacing))
    z, y, x = (math.ceil(extent / length - 1e-6) for extent, length in zip(shape, size, strict=True))
    lengths = tuple(length * step for length, step in zip(size, spacing, strict=True))
    neighborhood = build_neighborhood(pad_shape((z, y, x)), lengths, 1)
    return BlockLayout((z, y, x), size, neighborhood, cells[:2][-1]), cells
