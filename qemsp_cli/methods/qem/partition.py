"""The Python driver of the pipeline, which adds threads, masks, boundary strengths and initial labels."""

from collections.abc import Callable

import numpy as np

from qemsp_cli.core.image import find_nearest_indices
from qemsp_cli.core.labeling import find_component_labels, label_components
from qemsp_cli.core.regions import PIXEL, POSITION, allocate_regions, get_lane_groups
from qemsp_cli.errors import InputError
from qemsp_cli.methods.qem import pipeline
from qemsp_cli.methods.qem.costs import MERGE_WEIGHT, SLOPE
from qemsp_cli.methods.qem.features.pyramid import Pyramid
from qemsp_cli.methods.qem.grid import Labeling, get_interior, to_grid
from qemsp_cli.methods.qem.merge.rounds import RegionGraph
from qemsp_cli.methods.qem.parameters.contrast import build_weight_table
from qemsp_cli.methods.qem.parameters.groups import PresetParameters
from qemsp_cli.methods.qem.parameters.plan import make_plan
from qemsp_cli.methods.qem.postprocessing.connectivity import enforce_connectivity
from qemsp_cli.methods.qem.swap import create_swap_state
from qemsp_cli.settings import Qem


def check_capacity(area: int, k: int, settings: Qem) -> None:
    """Raise InputError unless `area` pixels suffice for `k` regions of the minimum size."""
    min_size = settings.min_size or 1
    if min_size * k > area:
        raise InputError(
            f"an image with {area:,} valid pixels cannot hold {k:,} superpixels of {min_size:,} pixels or "
            "more; decrease k or min_size (--min-size)"
        )


class Partition:
    """The regions of one image for one count: blocks at first, and pixel labels after any other step."""

    def __init__(self, pyramid: Pyramid, k: int, parameters: PresetParameters, settings: Qem) -> None:
        self._pyramid = pyramid
        features, names, _, area, spacing = pyramid.channels
        self.plan = make_plan(features.shape[:3], spacing, area, k, parameters, settings)
        self.pixel_level = pyramid[PIXEL]
        self.pixel_stage = self.plan.stages[-1]
        weights = build_weight_table(names, parameters, settings.depth_weight)
        self.labeling, self._peakedness = pipeline.create_blocks(
            pyramid[self.plan.blocks.sample_cell], get_lane_groups(features), weights, self.plan
        )

    def segment_blocks(self, progress: Callable[[float], None], keep_levels: bool) -> None:
        """Merge the blocks and swap their boundaries down to pixel resolution.

        `keep_levels` leaves the pyramid's coarse levels cached for another count.
        """
        pyramid = self._pyramid
        grid, blocks, _, _ = self.labeling
        block_strength = pyramid.compute_block_strength(grid, blocks, max(self.plan.blocks.size))
        merged = pipeline.merge_blocks(self.labeling, self._peakedness, block_strength, self.plan)
        levels = [pyramid[stage.cell] for stage in reversed(self.plan.stages)]
        if not keep_levels:
            pyramid.clear_cache()
        splitter = None if pyramid.channels.mask is None else self._split_components
        self.labeling = pipeline.run_stages(
            merged, levels, self.plan, pyramid.threads, pyramid.compute_strength, splitter, progress
        )

    def refine_labels(self, labels: np.ndarray, region_count: int, pass_count: int | None) -> None:
        """Replace the blocks by another method's (Z, H, W) labels, and swap their boundaries."""
        level = self.pixel_level
        weights = self.labeling.weights[MERGE_WEIGHT]
        self.set_labels(*enforce_connectivity(labels, region_count, level.features, weights))
        pass_count = pipeline.CONVERGENCE_PASSES if pass_count is None else pass_count
        strength = self._pyramid.compute_strength(level)
        threads = self._pyramid.threads
        state = create_swap_state(self.labeling.grid, level.features, self.pixel_stage)
        schedule = pipeline.SwapSchedule(pass_count, self.pixel_stage.refit_interval, 0, 0)
        self.labeling = pipeline.swap_boundaries(
            self.labeling, level, state, schedule, strength, self.plan.swap, threads
        )

    def set_labels(self, labels: np.ndarray, region_count: int) -> None:
        """Replace the blocks by (Z, H, W) labels. A region inherits the slope of one block it overlaps."""
        grid, blocks, _, weights = self.labeling
        regions = allocate_regions(region_count, blocks.groups)
        slopes = blocks.mean[get_interior(grid), POSITION, SLOPE]
        centers = np.ix_(*map(find_nearest_indices, labels.shape, slopes.shape, strict=True))
        regions.mean[labels[centers], POSITION, SLOPE] = slopes
        self.labeling = Labeling(to_grid(labels), regions, np.empty(region_count + 1, np.int64), weights)
        self.update_statistics()

    def update_statistics(self) -> None:
        """Recompute the regions' statistics and sizes from their pixels."""
        self.labeling = pipeline.update_statistics(self.labeling, self.pixel_level)

    def build_graph(self) -> RegionGraph:
        """Return the adjacency graph of the regions at pixel resolution."""
        strength = self._pyramid.compute_strength(self.pixel_level)
        return pipeline.build_graph(self.labeling, self.pixel_stage.neighborhood, strength)

    def _split_components(self, labeling: Labeling) -> Labeling:
        """Return `labeling` with one region per connected component, for the next merge to recombine.

        A mask can split a coarse cell, or separate two cells that were adjacent.
        """
        grid, regions, sizes, weights = labeling
        if len(find_component_labels(grid)) == len(sizes):
            return labeling
        grid[:], component_labels = label_components(grid)
        labeling = Labeling(grid, regions.select_rows(component_labels), sizes[component_labels], weights)
        return pipeline.update_statistics(labeling, self.pixel_level)
