"""The `qemsp export` command."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from qemsp_cli.cli import options, resolve
from qemsp_cli.cli.param_types import EXISTING_PATH
from qemsp_cli.cli.progress import ProgressReporter, print_message
from qemsp_cli.errors import UsageError
from qemsp_cli.runs.layout import METADATA_FILE, SingleOutput

_EXAMPLES = options.format_examples(
    "export out -o annotations.json --simplify 1.5", "export slic_labels --images photos -o -"
)


@options.command(epilog=_EXAMPLES)
@click.argument("run_path", metavar="RUN", type=EXISTING_PATH)
@options.make_output_option(
    ".json", help="A .json file, a directory for annotations.json, or - for standard output."
)
@options.simplify
@options.images
@options.mask
@options.layout_options
@options.max_pixels
@options.execution_options
def export(run_path: Path, output_directory: Path, **params: Any) -> int:
    """Export label maps as COCO annotations.

    RUN is a single run, as for evaluate. Each region is one annotation, and in a pool run of classes, so are
    adjacent superpixels of one class. The file is written only if every image succeeds.
    """
    from qemsp_cli.batch.executors.scheduling import run_job
    from qemsp_cli.batch.inputs import create_label_batch, list_subdirectories, open_run
    from qemsp_cli.batch.jobs.export import ExportJob
    from qemsp_cli.batch.pairing import attach_auxiliary_inputs
    from qemsp_cli.batch.single_file import open_single_output
    from qemsp_cli.io.atomic import write_atomically
    from qemsp_cli.io.writers.coco import CocoWriter
    from qemsp_cli.runs.manifest import has_metadata_prefix

    output = params["single_output"] or SingleOutput(
        str(output_directory / "annotations.json"), "json", False
    )
    path = Path(output.path)
    if path.name == METADATA_FILE and has_metadata_prefix(path.parent):
        raise UsageError(f"{path} would replace the settings of a run; use another -o")
    resolve.check_simplify_extra(params)
    auxiliary_paths = resolve.get_auxiliary_paths(params)
    run = open_run(run_path, None, list_subdirectories(auxiliary_paths.values()))
    if run.unstarted_count:
        raise UsageError(f"{run.label} lacks {run.unstarted_count} images; run its remaining shards")
    batch = attach_auxiliary_inputs(create_label_batch([run], False), auxiliary_paths, None)
    job = resolve.create_job(ExportJob, params, {"simplify": params["simplify"]})
    reporter = ProgressReporter(params["quiet"], params["verbose"], "converted")
    try:
        with ExitStack() as stack:
            stream, scratch = stack.enter_context(open_single_output(output))
            writer = CocoWriter(stack.enter_context((scratch / "annotations").open("w+b")))
            for result in run_job(job, batch, resolve.create_execution(params), reporter):
                if not result.errors:
                    writer.add_image(result.result)
            if exit_code := reporter.finish_batch():
                print_message(f"{path} is not written, since it would be incomplete.")
            elif stream:
                stream.writelines(writer.encode_file())
            else:
                write_atomically(path, writer.encode_file(), scratch)
                reporter.print_message(f"Results are in {path}")
    except BrokenPipeError:
        return resolve.EXIT_BROKEN_PIPE
    return exit_code
