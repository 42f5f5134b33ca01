"""`make train`: train the network on BSDS500 train, and write its weights."""

from pathlib import Path

import click
import cv2
import torch

from tests.experiments.training.crops import read_examples
from tests.experiments.training.export import export_onnx
from tests.experiments.training.fit import compute_mean_losses, train_network


@click.command()
@click.argument("bsds_directory", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("weights_path", type=click.Path(dir_okay=False, writable=True, path_type=Path))
@click.option("--steps", "step_count", type=click.IntRange(1), default=45_000, show_default=True)
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
@click.option("--hold-out", is_flag=True, help="Hold out every fifth image, and print the validation losses.")
def main(bsds_directory, weights_path, step_count, seed, hold_out):
    # More threads would change the summation order, and with it the final weights.
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    examples = read_examples(bsds_directory)
    if not examples:
        raise click.UsageError(
            f"{bsds_directory} has no images/train/*.jpg; expected BSDS500's data directory"
        )
    weights_path.parent.mkdir(parents=True, exist_ok=True)
    training_set = [example for index, example in enumerate(examples) if index % 5 or not hold_out]
    network = train_network(training_set, step_count, seed)
    export_onnx(network, weights_path)
    if hold_out:
        print("Held out: boundary and embedding losses", compute_mean_losses(network, examples[::5]))


main()
