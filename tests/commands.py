"""Runs the command line in the test process, which avoids the cost of interpreter startup."""

import contextlib
import io
import sys
from subprocess import CompletedProcess
from unittest import mock

from qemsp_cli.batch.executors import scheduling
from qemsp_cli.cli import run_command


def run_qemsp(*arguments, expected_exit_code=0, input="", cwd="."):
    """Run a command in `cwd`, assert its exit code unless None is expected, and return a CompletedProcess.

    Without -j, a thread replaces the worker processes, which would each reload the kernels.
    """
    executor_class = scheduling.ProcessExecutor if "-j" in arguments else scheduling.ThreadExecutor
    stdin = io.TextIOWrapper(io.BytesIO(input.encode()), encoding="utf-8")
    with (
        contextlib.chdir(cwd),
        contextlib.redirect_stdout(io.StringIO()) as stdout,
        contextlib.redirect_stderr(io.StringIO()) as stderr,
        mock.patch.object(sys, "stdin", stdin),
        mock.patch.object(scheduling, "ProcessExecutor", executor_class),
    ):
        exit_code = run_command(list(map(str, arguments)))
    result = CompletedProcess(arguments, exit_code, stdout.getvalue(), stderr.getvalue())
    assert "Traceback" not in result.stderr, result.stderr
    assert "unexpected" not in result.stderr, result.stderr
    assert expected_exit_code in (None, exit_code), result.stderr
    return result
