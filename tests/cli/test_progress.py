"""The progress bar and the messages about compilation."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize("is_terminal", [True, False])
def test_compiler_steps_appear_only_on_a_terminal(working_directory, monkeypatch, is_terminal):
    monkeypatch.setenv("QEMSP_CACHE_DIR", str(working_directory / "cache"))
    script = f"import sys; sys.stderr.isatty = lambda: {is_terminal}; from qemsp_cli.cli import main; main()"
    arguments = ["render", "truth/a.png", "--style", "random", "-o", "a.png"]
    result = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, check=True)
    assert result.stderr.count(b"Compiling kernels") == 1
    assert (b"to machine code" in result.stderr) == is_terminal
