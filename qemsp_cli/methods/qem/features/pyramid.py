"""The feature pyramid, in which a cell stands for a box of pixels whose sides are powers of two."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable
from numpy import float32, uint64

from qemsp_cli.core.color import STEPS_PER_UNIT
from qemsp_cli.core.regions import PIXEL, POSITION, Cell, Regions
from qemsp_cli.core.scratch import allocate_array
from qemsp_cli.core.simd import LANES, Lanes, load_lanes, load_scalar, make_zero_lanes, store_vector
from qemsp_cli.core.threads import run_in_parallel
from qemsp_cli.jit import inline, kernel
from qemsp_cli.methods.qem.features.channels import EDGE_UNITS, Channels, Spacing
from qemsp_cli.methods.qem.grid import to_grid

_Mask = np.ndarray | None  # passed beside its `Level`, since Numba prunes None tests only on arguments


class Level(NamedTuple):
    """The features at one resolution."""

    cell: Cell
    features: np.ndarray  # (Z, H, W, C) int16, 0 outside the mask
    mask: np.ndarray | None  # (Z, H, W)


class Pyramid:
    """The levels of one image by cell size. They are computed on demand and cached for a sweep."""

    def __init__(self, channels: Channels, threads: int) -> None:
        self.channels = channels
        self.threads = threads
        self._levels = {PIXEL: Level(PIXEL, channels.features, channels.mask)}

    def __getitem__(self, cell: Cell) -> Level:
        if cell not in self._levels:
            finer = self[subdivide_cell(cell, self.channels.spacing)]
            self._levels[cell] = downsample_level(finer, cell, self.threads)
        return self._levels[cell]

    def clear_cache(self) -> None:
        """Drop the coarse levels, so that their memory is freed with the caller's last reference."""
        self._levels = {PIXEL: self._levels[PIXEL]}

    def compute_strength(self, level: Level) -> np.ndarray | None:
        """Return a float32 grid of the boundary strength from 0 to 1, or None without an edges channel."""
        if "edges" not in self.channels.names:
            return None
        grid = to_grid(level.features[..., self.channels.names.index("edges")], float32)
        return _scale_strength(grid, max(level.cell), STEPS_PER_UNIT)

    def compute_block_strength(self, grid: np.ndarray, blocks: Regions, side: float) -> np.ndarray | None:
        """Return the boundary strength for a `grid` of `blocks` that are `side` pixels long, or None."""
        if "edges" not in self.channels.names:
            return None
        group, lane = divmod(self.channels.names.index("edges"), LANES)
        return _scale_strength(blocks.mean[:, POSITION + 1 + group, lane].take(grid), side, 1)


def _scale_strength(means: np.ndarray, side: float, steps_per_unit: int) -> np.ndarray:
    # Averaging over a cell attenuates an edge, which is about two pixels wide.
    means *= max(side / 2, 1) / (EDGE_UNITS * steps_per_unit)
    return np.minimum(means, 1, out=means)


@lru_cache(256)
def subdivide_cell(cell: Cell, spacing: Spacing) -> Cell:
    """Return the cell of the next finer level, in which the physically longest sides are halved."""
    axes = list(zip(cell, spacing, strict=True))
    max_length = max(size * step for size, step in axes if size > 1)
    z, y, x = (max(size // 2, 1) if 1.5 * size * step > max_length else size for size, step in axes)
    return z, y, x


@register_jitable
def divide_cells(coarse: Cell, fine: Cell) -> Cell:
    """Return the count of `fine` cells in a `coarse` cell along z, y and x."""
    return coarse[0] // fine[0], coarse[1] // fine[1], coarse[2] // fine[2]


def compute_level_shape(shape: tuple[int, ...], cell: Cell) -> Cell:
    """Return the count of cells that cover `shape` along z, y and x. The last may be partial."""
    return -(-shape[0] // cell[0]), -(-shape[1] // cell[1]), -(-shape[2] // cell[2])


def downsample_level(fine: Level, cell: Cell, threads: int) -> Level:
    """Return the level of `cell`, whose features are the means over the valid cells of `fine`."""
    shape = compute_level_shape(fine.features.shape, divide_cells(cell, fine.cell))
    features = allocate_array((*shape, fine.features.shape[3]), np.int16)
    coarse = Level(cell, features, None if fine.mask is None else allocate_array(shape, bool))

    def fill_rows(rows: slice) -> None:
        downsample_rows(fine, fine.mask, coarse, coarse.mask, rows.start, rows.stop)

    run_in_parallel(fill_rows, shape[0] * shape[1], threads)
    return coarse


@kernel
def downsample_rows(
    fine: Level, mask: _Mask, coarse: Level, coarse_mask: _Mask, start: int, stop: int
) -> None:
    """Fill rows `start` to `stop` of `coarse`, counted through all z planes, from the next finer level.

    A cell always averages the corners of a box. They coincide where the box is only one cell long.
    """
    depth, height, width, channel_count = fine.features.shape
    factor = divide_cells(coarse.cell, fine.cell)
    for row in range(start, stop):
        z, y = divmod(row, coarse.features.shape[1])
        first_pixel = (z * factor[0] * height + y * factor[1]) * width
        z_step = height * width if factor[0] == 2 and 2 * z + 1 < depth else 0
        y_step = width if factor[1] == 2 and 2 * y + 1 < height else 0
        last_pixel = first_pixel + width - 1
        for channel in range(0, channel_count, LANES):
            index = row * coarse.features.shape[2]
            for pixel in range(first_pixel, last_pixel + 1, factor[2]):
                x_step = factor[2] - 1 if pixel < last_pixel else 0
                sums, count = _sum_corners(fine.features, mask, pixel, channel, y_step, x_step)
                if z_step:
                    back_sums, back_count = _sum_corners(
                        fine.features, mask, pixel + z_step, channel, y_step, x_step
                    )
                    sums += back_sums
                    count += back_count
                mean = sums * (float32(1) / float32(max(count, 1)))
                store_vector(coarse.features, index * channel_count + channel, mean)
                if coarse_mask is not None:
                    coarse_mask.flat[uint64(index)] = count > 0
                index += 1


@inline
def _sum_corners(
    features: np.ndarray, mask: _Mask, pixel: int, channel: int, y_step: int, x_step: int
) -> tuple[Lanes, int]:
    """Return the sum of the lanes from `channel`, and the valid count, at the corners of a rectangle."""
    sums = make_zero_lanes()
    count = 0
    for step in (0, y_step):
        left = (pixel + step) * features.shape[3] + channel
        sums += load_lanes(features, left) + load_lanes(features, left + x_step * features.shape[3])
        count += (
            2 if mask is None else load_scalar(mask, pixel + step) + load_scalar(mask, pixel + step + x_step)
        )
    return sums, count
