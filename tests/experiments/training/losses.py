"""Cross-entropy losses against the fraction of annotators, with extra weight on boundaries."""

import torch
from torch.nn import functional

_BOUNDARY_WEIGHT = 3
_SEPARATION_WEIGHT = 2


def compute_boundary_loss(logits, batch):
    """Return the weighted cross-entropy of the (N, H, W) boundary `logits`."""
    return functional.binary_cross_entropy_with_logits(
        logits.float(), batch.boundary_target, pos_weight=torch.tensor(_BOUNDARY_WEIGHT)
    )


def compute_embedding_loss(embedding, batch):
    """Return the weighted cross-entropy of pixel pairs, with squared distance as the odds of separation."""
    points = embedding.flatten(0, 2)[batch.pixel_indices].float()
    points = points - points.mean(1, keepdim=True)
    squared_norms = points.square().sum(2)
    squared_distances = squared_norms[:, :, None] + squared_norms[:, None] - 2 * points @ points.mT
    odds = squared_distances.clamp_min(0) + 1e-3
    positive_weight = _SEPARATION_WEIGHT * batch.separation_target
    total_weight = 1 - batch.separation_target + positive_weight
    return (total_weight * odds.log1p() - positive_weight * odds.log()).mean()
