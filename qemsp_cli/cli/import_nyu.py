"""The `qemsp import-nyu` command."""

from pathlib import Path
from typing import Any

import click

from qemsp_cli.cli import options, resolve
from qemsp_cli.cli.progress import ProgressReporter

_EXAMPLES = options.format_examples(
    "import-nyu nyu_depth_v2_labeled.mat -o nyu", "segment nyu/images --depth nyu/depth -o out"
)


@options.command("import-nyu", epilog=_EXAMPLES)
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@options.output_directory
@options.batch_options
def import_nyu(file: Path, output_directory: Path, **params: Any) -> int:
    """Extract the labeled dataset of NYU Depth V2.

    Writes DIR/images, DIR/depth (in millimeters) and DIR/labels, cropped to 608×448. Requires the nyu extra.
    """
    from qemsp_cli.batch.jobs import nyu

    reporter = ProgressReporter(params["quiet"], params["verbose"])
    nyu.import_nyu(file, output_directory, resolve.create_execution(params), reporter)
    return reporter.finish_batch(output_directory)
