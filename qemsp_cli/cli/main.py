"""The command group, the entry point and the exit codes."""

import atexit
import os
import signal
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from io import TextIOWrapper
from typing import NoReturn, cast

import click

from qemsp_cli import __version__
from qemsp_cli.cli.cluster import cluster
from qemsp_cli.cli.evaluate import evaluate
from qemsp_cli.cli.export import export
from qemsp_cli.cli.import_nyu import import_nyu
from qemsp_cli.cli.options import format_examples
from qemsp_cli.cli.pool import pool
from qemsp_cli.cli.progress import print_message
from qemsp_cli.cli.render import render
from qemsp_cli.cli.saliency import saliency
from qemsp_cli.cli.segment import segment
from qemsp_cli.errors import QemspError, UsageError
from qemsp_cli.tuning import configure_process

_EXIT_INTERRUPTED = 130


@click.group(
    commands=[segment, evaluate, render, pool, export, cluster, saliency, import_nyu],
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True, "max_content_width": 100},
    epilog=format_examples("segment photos -o out -k 500 --overlay", "evaluate out --truth truth -o report"),
)
@click.version_option(__version__, prog_name="qemsp")
def qemsp() -> None:
    """Generate an exact number of superpixels, and evaluate and render them.

    Exit codes: 0 success, 1 some images failed, 2 usage error, 130 interrupted, 141 closed pipe.
    """


def run_command(arguments: Sequence[str] | None = None) -> int:
    """Run the command in `arguments`, by default `sys.argv`, and return its exit code."""
    try:
        return qemsp.main(arguments, prog_name="qemsp", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except click.Abort, KeyboardInterrupt:
        print_message("Interrupted. Run the same command again to resume.")
        return _EXIT_INTERRUPTED
    except (QemspError, OSError) as error:
        print_message(f"Error: {error}")
        return 2 if isinstance(error, UsageError) else 1


def main() -> NoReturn:
    """Configure the process, run the command in `sys.argv`, and exit."""
    # A closed standard stream is None, and the next opened file would get its descriptor.
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    cast(TextIOWrapper, sys.stdout).reconfigure(errors="surrogateescape")  # file names need not be UTF-8
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    configure_process()
    exit_code = None
    atexit.register(lambda: _skip_finalization(exit_code))  # runs after the libraries' handlers
    exit_code = run_command()
    if threading.active_count() > 1 and exit_code == _EXIT_INTERRUPTED:
        os._exit(exit_code)  # a thread may still be running a kernel
    sys.exit(exit_code)


def _skip_finalization(exit_code: int | None) -> None:
    """Exit now if the command has returned: freeing Numba's objects would take 5% of a short command."""
    if exit_code is not None:
        with suppress(OSError):
            sys.stdout.flush()
        os._exit(exit_code)
