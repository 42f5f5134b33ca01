"""The training loop."""

import numpy as np
import torch

from tests.experiments.training.batches import sample_batch
from tests.experiments.training.crops import CropSampler
from tests.experiments.training.losses import compute_boundary_loss, compute_embedding_loss
from tests.experiments.training.model import Network

_WARMUP_STEPS = 100
_DECAY_FRACTION = 0.8  # of the steps, over which the learning rates decay to zero
_LOG_INTERVAL = 1000


def train_network(examples, step_count, seed):
    """Return a network in evaluation mode, trained on `examples` for `step_count` batches."""
    torch.manual_seed(seed)
    network = Network()
    sampler = CropSampler(examples, np.random.default_rng(seed))
    optimizers = _create_optimizers(network)

    def compute_rate_factor(step):
        return min((step + 1) / _WARMUP_STEPS, 1, (1 - step / step_count) / _DECAY_FRACTION)

    schedulers = [
        torch.optim.lr_scheduler.LambdaLR(optimizer, compute_rate_factor) for optimizer in optimizers
    ]
    recent_losses = []
    for step in range(1, step_count + 1):
        losses = _compute_losses(network, sample_batch(sampler))
        losses.sum().backward()
        for optimizer, scheduler in zip(optimizers, schedulers, strict=True):
            optimizer.step()
            optimizer.zero_grad()
            scheduler.step()
        recent_losses.append(losses.tolist())
        if step % _LOG_INTERVAL == 0:
            print(
                f"Step {step} of {step_count}: boundary and embedding losses",
                np.mean(recent_losses, 0),
                flush=True,
            )
            recent_losses.clear()
    return network.eval()


@torch.no_grad()
def compute_mean_losses(network, examples, batch_count=200):
    """Return the mean boundary and embedding losses over seeded batches of `examples`."""
    sampler = CropSampler(examples, np.random.default_rng(0))
    return np.mean([_compute_losses(network, sample_batch(sampler)).tolist() for _ in range(batch_count)], 0)


def _compute_losses(network, batch):
    with torch.autocast("cpu", torch.bfloat16):
        embedding, logits = network(batch.rgb)
    return torch.stack([compute_boundary_loss(logits, batch), compute_embedding_loss(embedding, batch)])


def _create_optimizers(network):
    """Return Muon for the hidden weight matrices, and AdamW for the heads, biases and norms."""
    matrices = []
    other_parameters = []
    for name, weights in network.named_parameters():
        is_hidden_matrix = weights.ndim == 2 and not name.startswith(("embedding", "boundary"))
        (matrices if is_hidden_matrix else other_parameters).append(weights)
    return [
        torch.optim.Muon(matrices, lr=0.01, weight_decay=0.025, momentum=0.9, ns_steps=4),
        torch.optim.AdamW(other_parameters, lr=0.003, betas=(0.9, 0.99), weight_decay=0.01, fused=True),
    ]
