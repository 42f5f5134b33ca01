"""The `qemsp pool` command."""

from pathlib import Path
from typing import Any

import click

from qemsp_cli.cli import options, resolve
from qemsp_cli.cli.param_types import EXISTING_PATH, FiniteFloat

_EXAMPLES = options.format_examples(
    "pool out --values scores -o pooled",
    "pool out --values scribbles --reduce majority --ignore 0 -o classes",
)


@options.command(epilog=_EXAMPLES)
@click.argument("run_path", metavar="RUN", type=EXISTING_PATH)
@options.input_option(
    "--values", required=True, help="Scores, masks or scribbles, paired by name. Smaller ones are upsampled."
)
@options.make_output_option(*options.LABEL_SUFFIXES, ".pgm", ".ppm", ".pnm", ".bmp", ".gif", ".webp")
@options.option(
    "--reduce",
    type=click.Choice(["mean", "majority"]),
    show_default="mean for scores; majority for a palette or 1-bit file",
    help="Use majority for classes. Required for other values that may be classes.",
)
@options.option("--ignore", type=FiniteFloat(), metavar="VALUE", help="Exclude the pixels with this value.")
@options.flag("--regions", help="Also write a table of each superpixel's values or class.")
@options.mask
@options.images
@options.layout_options
@options.max_pixels
@options.batch_options
def pool(run_path: Path, reduce: str | None, ignore: float | None, **params: Any) -> int:
    """Pool pixel values within superpixels.

    RUN is a single run, as for evaluate. Each region is filled with the mean or the majority of its values,
    and the result is written to DIR/pooled in the format and palette of --values. A run of classes is a
    RUN for render, evaluate and export.
    """
    from qemsp_cli.batch.inputs import create_label_batch, list_subdirectories, open_run
    from qemsp_cli.batch.jobs import PoolJob

    image_directories = list_subdirectories(resolve.get_auxiliary_paths(params).values())
    run = open_run(run_path, params["output_directory"], image_directories)
    settings = {"runs": [run.label], "reduce": reduce, "ignore": ignore}
    job = resolve.create_job(PoolJob, params, settings, extras=("nodes",) if params["regions"] else ())
    return resolve.run_job(job, params, create_label_batch([run], False))
