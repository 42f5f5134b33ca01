"""The selection of the images that `render` draws, by --only and --worst."""

import csv
from collections.abc import Collection

import click

from qemsp_cli.batch.executors.scheduling import run_job
from qemsp_cli.batch.pairing import attach_auxiliary_inputs
from qemsp_cli.batch.tasks import Batch
from qemsp_cli.cli import resolve
from qemsp_cli.cli.progress import ProgressReporter
from qemsp_cli.io.suffixes import IMAGES, split_suffix


def select_named_images(batch: Batch, text: str) -> Batch:
    """Return `batch` restricted to the comma-separated names in `text`, or those on standard input for -."""
    if text == "-":
        entries = resolve.read_path_list()
        if entries[:1] == ["image"] and "image" not in batch.paths:  # the header of a CSV column
            del entries[0]
    else:
        entries = [text] if text in batch.paths else [item.strip() for item in text.split(",") if item]
    if not entries:
        raise click.UsageError(f"--only {text} has no names; expected at least one.")
    names = [_resolve_name(entry, batch.paths) for entry in entries]
    return batch._replace(paths={name: batch.paths[name] for name in sorted(names)})


def _resolve_name(entry: str, names: Collection[str]) -> str:
    """Return the one of `names` that `entry` is, also as a file name or as an escaped CSV cell."""
    stem, suffix = split_suffix(entry)
    cell = ",".join(next(csv.reader([entry]), ())).removeprefix("'")
    for name in (entry, cell, stem if suffix in IMAGES else entry):
        if name in names:
            return name
    raise click.UsageError(f"--only: no RUN has the image {entry!r}; expected a name such as {min(names)!r}.")


def select_worst_images(batch: Batch, params: resolve.Params) -> tuple[Batch, int]:
    """Return `batch` restricted to the --worst images of its first run, and the exit code of scoring them."""
    from qemsp_cli.batch.jobs.ranking import RankingJob

    job = resolve.create_job(RankingJob, params, {key: params[key] for key in ("tolerance", "ignore_truth")})
    paired_batch = attach_auxiliary_inputs(
        batch, resolve.get_auxiliary_paths(params), params["output_directory"]
    )
    reporter = ProgressReporter(params["quiet"], params["verbose"], "scored")
    results = run_job(job, paired_batch, resolve.create_execution(params), reporter)
    ranking = sorted((asa, task.name) for task, asa, *_ in results if asa is not None)[: params["worst"]]
    exit_code = reporter.finish_batch()
    for asa, name in ranking:
        reporter.print_message(f"ASA {asa:.4f}  {name}")
    return batch._replace(paths={name: batch.paths[name] for _, name in ranking}), exit_code
