"""The `qemsp render` command."""

from typing import Any

import click

from qemsp_cli.cli import options, resolve
from qemsp_cli.cli.param_types import make_list_type

_EXAMPLES = options.format_examples(
    "render out -o rendered --style mean",
    "render out -o worst --truth truth --style errors --worst 10",
    "render out slic -o sheets --truth truth --zoom 120,80,100,60",
)


def _check_zoom(box: tuple[int, ...]) -> tuple[int, ...]:
    if len(box) != 4 or 0 in box[2:]:
        raise ValueError(f"expected X,Y,W,H with a width and height of at least 1, not {box}.")
    return box


@options.command(epilog=_EXAMPLES)
@options.run_paths
@options.make_output_option(".png")
@options.names
@options.option(
    "--only", metavar="NAME,...|-", help="Draw only these images, or those named on standard input."
)
@options.option(
    "--worst",
    type=click.IntRange(1),
    metavar="N",
    help="Draw only the N images of lowest ASA in the first RUN.",
)
@options.option(
    "--style",
    type=click.Choice(["boundaries", "mean", "random", "errors"]),
    default="boundaries",
    help="errors shows missed boundaries in orange and leaked pixels in blue, beside the truth.",
)
@options.line_options
@options.option(
    "--zoom",
    type=make_list_type(click.IntRange(0), _check_zoom),
    metavar="X,Y,W,H",
    help="Add a magnified view of this rectangle, with thin lines.",
)
@options.truth_options
@options.images
@options.input_options
@options.batch_options
def render(**params: Any) -> int:
    """Render label maps as images.

    RUN is as for evaluate. Several runs give one captioned sheet per image, with scores if --truth is given.
    """
    from qemsp_cli.batch.inputs import check_run_type, create_label_batch, open_runs
    from qemsp_cli.batch.jobs import RenderJob
    from qemsp_cli.cli.selection import select_named_images, select_worst_images
    from qemsp_cli.runs.success import remove_success_files

    images = params["images"]
    if not params["truth"]:
        if params["style"] == "errors":
            raise click.UsageError("--style errors requires --truth.")
        if params["worst"]:
            raise click.UsageError("--worst requires --truth.")
        resolve.reject_options(["tolerance", "ignore_truth"], "without --truth")
    runs = open_runs(
        params["run_paths"], params["output_directory"], auxiliary_paths=(params["truth"], images)
    )
    check_run_type(runs, is_saliency=False)
    if params["style"] != "random" and not images and not any(run.command for run in runs):
        raise click.UsageError(f"{runs[0].label} records no image paths; use --images or --style random.")
    settings = {
        name: params[name] for name in ("style", "color", "width", "zoom", "tolerance", "ignore_truth")
    }
    settings["runs"] = [run.label for run in runs]
    settings["names"] = params["names"] and [run.label for run in resolve.rename_runs(runs, params)]
    batch = create_label_batch(runs, bool(images and images.is_file()))
    if params["only"] is not None:
        batch = select_named_images(batch, params["only"])
    exit_code = 0
    if params["worst"]:
        batch, exit_code = select_worst_images(batch, params)
    if batch.paths:
        exit_code = (
            resolve.run_job(resolve.create_job(RenderJob, params, settings), params, batch) or exit_code
        )
    if exit_code and not params["single_output"]:  # an image that --worst could not score may be missing
        remove_success_files([params["output_directory"]])
    return exit_code
