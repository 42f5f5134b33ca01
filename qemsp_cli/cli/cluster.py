"""The `qemsp cluster` command."""

from pathlib import Path
from typing import Any

from qemsp_cli.cli import options, resolve
from qemsp_cli.cli.param_types import make_list_type, make_setting_type
from qemsp_cli.errors import InputError, UsageError
from qemsp_cli.resources import check_pairwise_memory
from qemsp_cli.settings import DEFAULT_CUTOFF, DISTANCE_RANGE, Cluster

_EXAMPLES = options.format_examples(
    "cluster photos -o out --cutoff 18.4 --overlay",
    "cluster photos -o sweep --labels superpixels --cutoff 9.2,18.4,27.6",
)


@options.command(epilog=_EXAMPLES)
@options.inputs
@options.make_output_option(*options.LABEL_SUFFIXES)
@options.option(
    "--cutoff",
    type=make_list_type(make_setting_type(DISTANCE_RANGE)),
    default=str(DEFAULT_CUTOFF),
    metavar="D[,D...]",
    help="Maximum CIELAB distance at which clusters merge. A list creates a sweep.",
)
@options.make_setting_option(Cluster, "linkage")
@options.labels
@options.make_setting_option(Cluster, "k")
@options.overlay
@options.label_file_options
@options.line_options
@options.mask
@options.input_options
@options.batch_options
def cluster(cutoff: tuple[float, ...], **params: Any) -> int:
    """Segment images by clustering the colors of their superpixels.

    INPUT is as for segment. Connected segments are written to DIR/labels, and color classes to DIR/clusters.
    """
    from qemsp_cli.batch.jobs import ClusterJob

    if params["labels"]:
        resolve.reject_options(["k"], "with --labels")
    _check_memory(params["k"], params["labels"])
    job = resolve.create_job(
        ClusterJob,
        params,
        {"format": params["label_format"]},
        settings=resolve.create_settings(Cluster, params),
        variable=("cutoff", sorted(set(cutoff))),
        extras=("classes", *resolve.list_extra_outputs(params)),
        extra_options=resolve.create_extra_options(params),
    )
    return resolve.run_job(job, params)


def _check_memory(k: int, label_path: Path | None) -> None:
    """Raise UsageError if memory cannot hold all pairs of `k` superpixels, or of those of a stored run."""
    from qemsp_cli.runs.manifest import read_metadata, read_rows

    if label_path:
        rows = read_rows(label_path) if read_metadata(label_path) else ()
        k = max((int(float(row.k or 0)) for row in rows), default=0)
    try:
        check_pairwise_memory(k)
    except InputError as error:
        raise UsageError(str(error)) from error
