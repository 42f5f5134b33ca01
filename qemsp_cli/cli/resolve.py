"""Conversion of a command's parsed parameters to library objects. Parameters match fields by name."""

import os
import re
import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import fields, replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from qemsp_cli.applications import PROPERTY_GROUPS
from qemsp_cli.batch.tasks import Batch, Execution
from qemsp_cli.cli.paths import restore_stream_names, spooled_streams
from qemsp_cli.cli.progress import ProgressReporter
from qemsp_cli.errors import UsageError, make_missing_extra_error
from qemsp_cli.io.options import ReadOptions
from qemsp_cli.runs.rows import ExtraOptions
from qemsp_cli.settings import Settings

if TYPE_CHECKING:
    from qemsp_cli.batch.inputs import Run
    from qemsp_cli.batch.job import Job

type Params = Mapping[str, Any]
# Input digests depend on this order.
_AUXILIARY_ROLES = ("init", "labels", "depth", "features", "edges", "values", "mask", "images", "truth")
EXIT_BROKEN_PIPE = 141  # as a shell reports SIGPIPE
_CONTROL_CHARACTER = re.compile(r"[\x01-\x08\x0e-\x1a]")
_NETPBM_HEADER = re.compile(r"P[1-6]\s+(#.*\s+)*\d+\s+\d+\s")  # its pixels may all be printable
_OUTPUTS = {
    "overlay": ["overlay"],
    "regions": ["nodes", "edges"],
    "graph": ["graph"],
    "polygons": ["polygons"],
}


def _is_specified(name: str) -> bool:
    return click.get_current_context().get_parameter_source(name) != ParameterSource.DEFAULT


def reject_options(names: Collection[str], condition: str) -> None:
    """Raise a usage error if the user specified one of `names`, which have no effect under `condition`."""
    for param in click.get_current_context().command.params:
        if param.name in names and _is_specified(param.name):
            raise click.UsageError(f"{param.opts[0]} has no effect {condition}.")


def create_settings[T: Settings](settings_class: type[T], params: Params) -> T:
    """Return settings with the values that the user specified, and the class's defaults for the rest."""
    return settings_class(
        **{name: params[name] for name in settings_class.get_declarations() if _is_specified(name)}
    )


def create_job[T: Job](job_class: type[T], params: Params, options: Params, **job_fields: Any) -> T:
    """Return a job that records `options`, its settings if it has any, and the read options in run.json."""
    read_options = ReadOptions(
        **{field.name: params[field.name] for field in fields(ReadOptions) if field.name in params}
    )
    if "runs" in options:
        options = {**options, "runs": list(map(restore_stream_names, options["runs"]))}
    if "settings" in job_fields:
        options = {**options, **job_fields["settings"].to_record()}
    return job_class(options={**options, **read_options.to_record()}, read_options=read_options, **job_fields)


def create_execution(params: Params) -> Execution:
    """Return the execution options in `params`."""
    return Execution(**{name: params[name] for name in Execution._fields if params.get(name) is not None})


def get_auxiliary_paths(params: Params) -> dict[str, Path | None]:
    """Return the paths of the auxiliary inputs that the command accepts, by role."""
    return {role: params[role] for role in _AUXILIARY_ROLES if role in params}


def list_extra_outputs(params: Params) -> tuple[str, ...]:
    """Return the output types that are requested in addition to the labels."""
    return tuple(output for flag, outputs in _OUTPUTS.items() if params[flag] for output in outputs)


def create_extra_options(params: Params) -> ExtraOptions:
    """Return the options of the requested extra outputs."""
    if not params["overlay"]:
        reject_options(["color", "width"], "without --overlay")
    if not params["polygons"]:
        reject_options(["simplify"], "without --polygons")
        if not params["regions"] and not params["graph"]:
            reject_options(["properties"], "without --regions, --graph or --polygons")
    check_simplify_extra(params)
    groups = " ".join(group for group in PROPERTY_GROUPS if group in (params["properties"] or ()))
    options = ExtraOptions(
        params["color"] or "",
        str(params["width"] or ""),
        groups,
        groups,
        groups,
        str(params["simplify"] or ""),
    )
    return ExtraOptions().merge_options(options, list_extra_outputs(params))


def check_simplify_extra(params: Params) -> None:
    """Raise a usage error if --simplify needs shapely on this machine, and it is not installed."""
    if params["simplify"] and not params["scheduler"] and not find_spec("shapely"):
        raise make_missing_extra_error("--simplify", "geo")


def rename_runs(runs: Sequence[Run], params: Params) -> list[Run]:
    """Return `runs` labeled by --names. The runs of a sweep keep their suffix, such as /k200."""
    if params["names"] is None:
        return [
            run._replace(label=restore_stream_names(run.label), sweep=restore_stream_names(run.sweep))
            for run in runs
        ]
    names = [name.strip() for name in params["names"]]
    paths = [path.as_posix() for path in params["run_paths"]]
    if any(run.sweep not in paths for run in runs):  # a directory of methods takes a name per method
        paths = list(dict.fromkeys(run.sweep for run in runs))
    if len(names) != len(paths) or len(set(names) - {""}) != len(set(paths)):
        raise click.UsageError(f"--names requires {len(paths)} distinct names, for {paths}, not {names}.")
    name_by_path = dict(zip(paths, names, strict=True))
    renamed_runs = []
    for run in runs:
        suffix = run.label.removeprefix(run.sweep) if run.label.startswith(run.sweep) else f"/{run.label}"
        renamed_runs.append(
            run._replace(label=name_by_path[run.sweep] + suffix, sweep=name_by_path[run.sweep])
        )
    return renamed_runs


def run_job(job: Job, params: Params, batch: Batch | None = None) -> int:
    """Run `job` on `batch`, by default the images of the INPUT arguments, and return the exit code."""
    from qemsp_cli.batch.pairing import create_image_batch
    from qemsp_cli.batch.runner import run_batch

    directory = params["output_directory"]
    if batch is None:
        paths = [path for path in params["inputs"] if path != "-"]
        batch = create_image_batch(paths, read_path_list() if "-" in params["inputs"] else [], directory)
    if spooled_streams:
        reject_options(["scheduler"], "with a pipe as input, which its workers cannot read")
    reporter = ProgressReporter(params["quiet"], params["verbose"])
    if params["single_output"]:
        return _run_single_image(job, params, batch, reporter)
    batch = batch._replace(origins=list(map(restore_stream_names, batch.origins)))
    run_batch(job, batch, get_auxiliary_paths(params), directory, create_execution(params), reporter)
    return reporter.finish_batch(directory)


def _run_single_image(job: Job, params: Params, batch: Batch, reporter: ProgressReporter) -> int:
    """Run `job` on the only image of `batch` for the file or stream of -o, and return the exit code."""
    from qemsp_cli.batch.pairing import attach_auxiliary_inputs
    from qemsp_cli.batch.single_file import run_single_image

    output = params["single_output"]
    reject_options(["shard", "sync"], f"with -o {output.path}, which is one file")
    if output.is_stream:
        reject_options([*_OUTPUTS, "scheduler"], f"with -o {output.path}, which is a stream; use -o FILE")
        job = replace(job, extras=())
    if output.file_format:
        if (label_format := params.get("label_format")) not in (None, output.file_format):
            raise click.UsageError(f"--format {label_format} conflicts with the suffix of -o {output.path}.")
        job = replace(job, options=job.options | {"format": output.file_format})
    batch = attach_auxiliary_inputs(batch, get_auxiliary_paths(params), None)
    try:
        run_single_image(job, batch, output, spooled_streams.values(), create_execution(params), reporter)
    except BrokenPipeError:
        return EXIT_BROKEN_PIPE
    return reporter.finish_batch(None if output.is_stream else Path(output.path))


def read_path_list() -> list[str]:
    """Return the paths on standard input, separated by newlines or by NUL, which no path can contain."""
    text = sys.stdin.buffer.read().decode("utf-8-sig", "surrogateescape")
    lines = re.split("\0" if "\0" in text else "[\r\n]", text)
    has_binary_line = any(_CONTROL_CHARACTER.search(line) and not os.path.exists(line) for line in lines)
    if has_binary_line or _NETPBM_HEADER.match(text):
        raise UsageError("- expects a list of paths, not binary data; use /dev/stdin as INPUT for an image")
    return list(filter(None, (line if os.path.exists(line) else line.strip() for line in lines)))
