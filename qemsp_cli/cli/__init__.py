"""The command-line interface. No other package prints."""

from qemsp_cli.cli.main import main, qemsp, run_command

__all__ = ["main", "qemsp", "run_command"]
