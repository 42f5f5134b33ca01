"""The progress bar and the messages on standard error."""

import os
import sys
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from qemsp_cli.batch.tasks import TaskResult
from qemsp_cli.cli.messages import MessageGroups
from qemsp_cli.cli.paths import restore_stream_names
from qemsp_cli.notices import escape_unprintable

_BAR_FORMAT = "{percentage:3.0f}%|{bar}| {desc} [{elapsed}<{remaining}]{postfix}"
_BAR_OPTIONS: dict[str, Any] = {"leave": False, "dynamic_ncols": True, "miniters": 0, "smoothing": 0.1}


def print_message(message: str) -> None:
    """Print `message` as one line on standard error, with paths relative to the working directory."""
    with suppress(OSError):  # a closed pipe must not stop the batch
        message = restore_stream_names(message)
        directory = f"{Path.cwd()}{os.sep}"
        line = escape_unprintable(message.replace(f" {directory}", " ").removeprefix(directory))
        click.echo(f"\r\x1b[K{line}" if sys.stderr.isatty() else line, err=True)  # erases the progress bar


class ProgressReporter:
    """The reporter that counts a batch's results, prints its messages and determines the exit code."""

    def __init__(self, is_quiet: bool, is_verbose: bool = False, success_status: str = "written") -> None:
        self._is_quiet = is_quiet
        self._success_status = success_status
        self._counts = Counter({success_status: 0, "up to date": 0, "failed": 0})
        self._errors = MessageGroups("error", is_verbose)
        self._warnings = MessageGroups("warning", is_verbose)
        self._bar: Any = None

    def print_message(self, message: str) -> None:
        """Print an informational `message`, unless --quiet is set. A compiler step goes to the bar only."""
        if message.startswith("compiling "):
            if self._bar is not None:
                self._bar.set_postfix_str(message)
        elif not self._is_quiet:
            print_message(message)

    def start_batch(self, total: int) -> None:
        """Show a progress bar for `total` images if standard error is a terminal."""
        if not self._is_quiet and sys.stderr.isatty():
            from tqdm import tqdm

            tqdm.monitor_interval = 0  # the monitor thread would prevent forking the workers
            self._bar = tqdm(total=total, desc=f"0/{total}", bar_format=_BAR_FORMAT, **_BAR_OPTIONS)

    def add_result(self, result: TaskResult) -> None:
        """Count `result`, and print those of its errors and warnings that have a new cause."""
        for groups, messages in ((self._errors, result.errors), (self._warnings, result.warnings)):
            for message in messages:
                if groups.add_message(message, result.task):
                    print_message(message)
        status = "up to date" if result.is_skipped else self._success_status
        self._counts["failed" if result.errors else status] += 1
        if self._bar is not None:
            self._bar.set_postfix_str("", refresh=False)
            self._advance_bar(0)

    def update_progress(self, read_progress: Callable[[], float]) -> None:
        """Show the progress of the running tasks, which `read_progress` returns in images."""
        if self._bar is not None and not self._advance_bar(read_progress()):
            self._bar.refresh()  # updates the clock; an update of 0 would distort the remaining time

    def finish_batch(self, output_path: Path | None = None) -> int:
        """Print the deferred messages, the counts and the `output_path`, and return the exit code."""
        if self._bar is not None:
            self._bar.close()
        for line in (*self._warnings.iter_deferred_lines(), *self._errors.iter_deferred_lines()):
            print_message(line)
        counts = ", ".join(f"{count} {status}" for status, count in self._counts.items() if count)
        has_results = self._counts.total() > self._counts["failed"]
        location = f" Results are in {output_path}" if output_path and has_results else ""
        self.print_message(f"Images: {counts or 'none in this shard'}.{location}")
        return 1 if self._counts["failed"] else 0

    def _advance_bar(self, running_progress: float) -> bool:
        """Update the bar, and return whether it advanced."""
        self._bar.set_description_str(f"{self._counts.total()}/{self._bar.total}", refresh=False)
        if (step := min(self._counts.total() + running_progress, self._bar.total) - self._bar.n) > 0:
            self._bar.update(step)
        return step > 0
