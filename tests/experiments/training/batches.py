"""Training batches: crops with soft targets for their pixels and for pairs of nearby pixels."""

from typing import NamedTuple

import numpy as np
import torch

from tests.experiments.training.crops import CROP_SIDE, count_disagreements

_BATCH_SIZE = 8
_GROUP_COUNT = 128  # groups of nearby pixels; all pairs within a group count, so few lookups give many
_GROUP_SIZE = 32
_RADIUS_RANGE = (3, 18)  # pixels from a group's center; the maximum is a superpixel's side at k=500


class Batch(NamedTuple):
    """The inputs and targets of one training step. Targets are fractions of the annotators."""

    rgb: torch.Tensor  # (crops, H, W, 3)
    boundary_target: torch.Tensor  # (crops, H, W): a boundary is adjacent to the pixel
    pixel_indices: torch.Tensor  # (groups, size): indices into the batch's pixels
    separation_target: torch.Tensor  # (groups, size, size): the two pixels lie in different regions


def sample_batch(sampler):
    """Return a batch of random crops from `sampler`."""
    examples = [sampler.sample_crop() for _ in range(_BATCH_SIZE)]
    rgb, regions, annotator_counts = map(np.stack, zip(*examples, strict=True))
    annotator_counts = annotator_counts.astype(np.float32)[:, None, None]
    boundary_target = _count_boundary_votes(regions) / annotator_counts
    crop_indices, y, x = _sample_groups(boundary_target, sampler.rng)
    member_regions = regions[crop_indices[:, None], y, x]
    separation_target = (
        count_disagreements(member_regions[:, :, None], member_regions[:, None])
        / annotator_counts[crop_indices]
    )
    pixel_indices = (crop_indices[:, None] * CROP_SIDE + y) * CROP_SIDE + x
    return Batch(*map(torch.from_numpy, (rgb, boundary_target, pixel_indices, separation_target)))


def _count_boundary_votes(regions):
    """Return, per pixel, the number of annotators who separate it from one of its four neighbors."""
    is_boundary = np.zeros(regions.shape, bool)
    differs_right = regions[:, :, 1:] != regions[:, :, :-1]
    differs_below = regions[:, 1:] != regions[:, :-1]
    is_boundary[:, :, 1:] |= differs_right
    is_boundary[:, :, :-1] |= differs_right
    is_boundary[:, 1:] |= differs_below
    is_boundary[:, :-1] |= differs_below
    return count_disagreements(is_boundary, False)


def _sample_groups(boundary_target, rng):
    """Return the groups' crop indices and their pixels' rows and columns. Most are centered on a boundary."""
    cumulative_weights = np.cumsum(boundary_target + 0.01, dtype=np.float64)
    flat_indices = cumulative_weights.searchsorted(rng.random(_GROUP_COUNT) * cumulative_weights[-1])
    crop_indices, *centers = np.unravel_index(flat_indices, boundary_target.shape)
    radii = np.exp(rng.uniform(*np.log(_RADIUS_RANGE), (_GROUP_COUNT, 1)))
    offsets = np.rint(rng.uniform(-1, 1, (2, _GROUP_COUNT, _GROUP_SIZE)) * radii).astype(int)
    coordinates = np.array(centers)[..., None] + offsets
    y, x = CROP_SIDE - 1 - abs(CROP_SIDE - 1 - abs(coordinates))  # reflected at the crop's border
    return crop_indices, y, x
