"""The `qemsp evaluate` command."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from qemsp_cli.cli import options, resolve
from qemsp_cli.cli.param_types import make_list_type
from qemsp_cli.cli.progress import ProgressReporter, print_message
from qemsp_cli.io import suffixes
from qemsp_cli.metrics.columns import SCORE_COLUMNS

_EXAMPLES = options.format_examples(
    "evaluate out --truth truth -o report",
    "evaluate out --truth truth --columns br,asa --per-image --format csv",
    "evaluate sweep slic_labels --names QEM,SLIC --truth truth --tolerance 1 --annotators worst",
)
_COLUMN_HELP = {
    "k": "Number of superpixels delivered.",
    "br": "Boundary recall: fraction of the truth's boundary within --tolerance of a superpixel's.",
    "bp": "Boundary precision: fraction of the superpixels' boundary within --tolerance of the truth's.",
    "ue": "Undersegmentation error: fraction of pixels that leak across a truth boundary.",
    "ue_levinshtein": "Levinshtein's error: mean relative excess area of a truth region's superpixels.",
    "asa": "Achievable segmentation accuracy, if each superpixel gets its majority truth label.",
    "co": "Compactness: 1 for circles, 0.785 for squares. Needs no truth.",
    "ev": "Explained variation: fraction of the color variance that the means explain. Needs no truth.",
    "contour_density": "Fraction of pixels on a superpixel boundary. Needs no truth.",
    "disconnected": "Number of labels with several connected components. Needs no truth.",
    "precision": "Fraction of the boundary pixels that match any annotator's.",
    "recall": "Fraction of the annotators' boundary pixels that are matched.",
    "f": "Harmonic mean of precision and recall.",
    "covering": "Area-weighted mean of each truth region's best intersection over union.",
    "rand_index": "Fraction of pixel pairs that are grouped as in the truth.",
    "voi": "Variation of information, in bits.",
    "mae": "Mean absolute error between the map, from 0 to 1, and the mask.",
    "max_f": "Best F-measure over 256 thresholds.",
}
_COLUMN_DEFINITIONS = {
    f"Columns of --metrics {metrics}": [
        (", ".join(filter(None, (name, column.short_name))) + column.arrow, _COLUMN_HELP[name])
        for name, column in columns.items()
    ]
    for metrics, columns in SCORE_COLUMNS.items()
}


@options.command(epilog=_EXAMPLES, definitions=_COLUMN_DEFINITIONS)
@options.run_paths
@options.output_option(help="Also write tables, confidence intervals and a plot to this directory.")
@options.option(
    "--metrics",
    type=click.Choice(SCORE_COLUMNS),
    default="superpixel",
    help="boundary is the BSDS benchmark.",
)
@options.option(
    "--format",
    "output_format",
    type=click.Choice(["table", "csv", "json"]),
    default="table",
    help="Format of standard output. csv and json have full precision.",
)
@options.flag("--per-image", help="Print each image's scores instead of the means.")
@options.option(
    "--columns",
    type=make_list_type(click.STRING),
    metavar="NAME,...",
    help="The scores to print, tabulate and plot, such as br,asa,co.",
)
@options.names
@options.truth_options
@options.option(
    "--annotators", type=click.Choice(["mean", "worst"]), default="mean", help="Aggregation over annotators."
)
@options.images
@options.mask
@options.input_options
@options.flag("--sync", help="Make the report in DIR match this command, as evaluate always does.")
@options.execution_options
def evaluate(output_directory: Path | None, metrics: str, **params: Any) -> int:
    """Score label maps from qemsp or any other tool.

    RUN is an output directory of qemsp, a sweep, a directory of label maps, one label file, or a directory
    of methods with a sweep each. Methods are compared with the first, at equal delivered counts. Means
    cover the images that every run has. In the columns below, ↑ means that higher is better, and ↓ lower.
    """
    from qemsp_cli.batch.inputs import check_run_type, create_label_batch, open_runs
    from qemsp_cli.batch.pairing import attach_auxiliary_inputs
    from qemsp_cli.reports.writer import check_report_directory, write_report
    from qemsp_cli.runs.manifest import read_metadata
    from qemsp_cli.runs.success import remove_success_files, touch_success_file

    truth = params["truth"]
    if metrics != "superpixel":
        resolve.reject_options(["tolerance", "annotators"], f"with --metrics {metrics}")
        if not truth:
            raise click.UsageError(f"--metrics {metrics} requires --truth.")
    if not output_directory:
        resolve.reject_options(["sync"], "without -o")
    columns = _resolve_columns(params["columns"] or (), metrics)
    auxiliary_paths = resolve.get_auxiliary_paths(params)
    map_suffixes = suffixes.IMAGES if metrics == "saliency" else suffixes.LABELS
    runs = open_runs(params["run_paths"], output_directory, map_suffixes, auxiliary_paths.values())
    check_run_type(runs, metrics == "saliency")
    named_runs = resolve.rename_runs(runs, params)
    batch = create_label_batch(runs, bool(truth and truth.is_file()))
    batch = attach_auxiliary_inputs(batch, auxiliary_paths, output_directory)
    if output_directory:
        check_report_directory(output_directory)
    owns_success_file = output_directory and not read_metadata(output_directory, ignore_damage=True)
    if output_directory and owns_success_file:  # in a run's directory, it describes the run
        remove_success_files([output_directory])
    for run in runs:
        if run.unstarted_count:
            print_message(
                f"{run.label}: {run.unstarted_count} of its images belong to shards that have not run."
            )

    # Imported late, so that usage errors do not wait for NumPy and Numba to load.
    from qemsp_cli.batch.jobs.evaluate import EvaluateJob, score_images
    from qemsp_cli.reports.comparison import RunInfo
    from qemsp_cli.reports.summary import Summary
    from qemsp_cli.reports.tables import format_output

    protocol = {name: params[name] for name in ("tolerance", "annotators", "ignore_truth")}
    job = resolve.create_job(EvaluateJob, params, {}, metrics=metrics, **protocol)
    reporter = ProgressReporter(params["quiet"], params["verbose"], "scored")
    results = score_images(job, batch, resolve.create_execution(params), reporter)
    exit_code = reporter.finish_batch()
    run_infos = [RunInfo(run.label, run.sweep, run.setting, run.requested_k) for run in named_runs]
    summary = Summary(metrics, run_infos, *results, columns)
    for warning in summary.iterate_warnings(len(batch.paths)):
        print_message(warning)
    if output_directory:  # first, so that a slow or closed pipe cannot affect it
        write_report(output_directory, summary)
    try:
        click.echo(format_output(summary, params["output_format"], params["per_image"]), nl=False)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes it again at exit
        return resolve.EXIT_BROKEN_PIPE
    is_complete = exit_code == 0 and not any(run.unstarted_count for run in runs)
    if output_directory and owns_success_file and is_complete:
        touch_success_file(output_directory)
    if output_directory:
        reporter.print_message(f"Results are in {output_directory}")
    return exit_code


def _resolve_columns(names: Sequence[str], metrics: str) -> list[str]:
    """Return the distinct score names for --columns, which also accepts the terminal's abbreviations."""
    columns = SCORE_COLUMNS[metrics]
    aliases = {alias: name for name, column in columns.items() for alias in (name, column.short_name or name)}
    for name in names:
        if name.strip() not in aliases:
            raise click.UsageError(
                f"--columns has {name!r}, but the scores of --metrics {metrics} are {', '.join(columns)}."
            )
    return list(dict.fromkeys(aliases[name.strip()] for name in names))
