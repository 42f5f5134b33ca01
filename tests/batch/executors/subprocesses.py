"""Helpers that run the command in a subprocess, with the fault injection of `tests.gated`."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from tests.helpers import read_csv_rows

SEGMENT_ARGUMENTS = ("segment", "photos", "-k", "20", "--overlay", "-j", "2", "-o")
_SEARCH_PATHS = filter(None, [str(Path(__file__).parents[3]), os.environ.get("PYTHONPATH")])
ENVIRONMENT = os.environ | {"PYTHONPATH": os.pathsep.join(_SEARCH_PATHS)}


def start_command(*arguments, **options):
    """Start qemsp in a new session and return its Popen object."""
    command = [sys.executable, "-m", "tests.gated", *arguments]
    options = {"stderr": subprocess.PIPE, "stdout": subprocess.PIPE, "env": ENVIRONMENT} | options
    return subprocess.Popen(command, text=True, start_new_session=True, **options)


def wait_for_exit(process, expected_exit_code=0):
    """Assert the exit code of `process`, and return its stdout followed by its stderr."""
    stdout, stderr = process.communicate(timeout=300)
    assert process.returncode == expected_exit_code, stderr
    return stdout + stderr


def wait_until(condition):
    """Poll `condition` and return its first true value. Fail after 120 seconds."""
    deadline = time.monotonic() + 120
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.005)
    return value


def start_blocked_command(*arguments, **options):
    """Return a command that has written some labels, and the PID of its worker that blocks on gate.png."""
    Path("photos/gate.closed").touch()
    process = start_command(*SEGMENT_ARGUMENTS, "out", *arguments, **options)
    wait_until(lambda: any(Path("out").glob("labels/*")))
    (marker_path,) = wait_until(lambda: list(Path("photos").glob("gate.held*")))
    return process, int(marker_path.suffix.removeprefix(".held"))


def assert_crash_is_isolated(*arguments):
    """Assert that an image that kills its worker is tried twice, and is the only image to fail."""
    shutil.copy("photos/a.png", "photos/killer.png")
    output = wait_for_exit(start_command(*SEGMENT_ARGUMENTS, "killed", *arguments), 1)
    assert "killer.png: its worker was killed" in output
    failed_names = [row["image"] for row in read_csv_rows("killed/segments.csv") if row["status"] != "ok"]
    assert failed_names == ["killer"]
    assert len(list(Path("photos").glob("killer.killed*"))) == 2


def make_limit_setter(limit_name, value):
    """Return a `preexec_fn` that sets the resource limit `limit_name` to `value`."""
    import resource  # POSIX only

    return lambda: resource.setrlimit(getattr(resource, limit_name), (value, value))
