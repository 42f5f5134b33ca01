"""The `qemsp saliency` command."""

from typing import Any

from qemsp_cli.cli import options, resolve
from qemsp_cli.settings import Saliency

_EXAMPLES = options.format_examples("saliency photos -o out", "evaluate out --truth masks --metrics saliency")


@options.command(epilog=_EXAMPLES)
@options.inputs
@options.make_output_option(".png")
@options.labels
@options.make_setting_option(Saliency, "k")
@options.mask
@options.input_options
@options.batch_options
def saliency(**params: Any) -> int:
    """Compute saliency maps (Zhu et al. 2014).

    INPUT is as for segment. Grayscale maps are written to DIR/saliency.
    """
    from qemsp_cli.batch.jobs import SaliencyJob

    if params["labels"]:
        resolve.reject_options(["k"], "with --labels")
    job = resolve.create_job(SaliencyJob, params, {}, settings=resolve.create_settings(Saliency, params))
    return resolve.run_job(job, params)
