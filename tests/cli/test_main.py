"""The entry point: help, and every command in a new process with the default executor."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from qemsp_cli.cli.main import qemsp
from qemsp_cli.metrics.columns import SCORE_COLUMNS
from tests.commands import run_qemsp
from tests.helpers import read_directory

pytestmark = pytest.mark.usefixtures("working_directory")
# Each command gets several images, because a single image runs in a thread.
COMMAND_ARGUMENTS = {
    "export": "truth",
    "segment": "photos -k 30",
    "evaluate": "truth --truth truth --images photos",
    "render": "truth --images photos",
    "pool": "truth --values photos --reduce mean",
    "cluster": "photos -k 30",
    "saliency": "photos -k 30",
    "import-nyu": "nyu.mat",
}


def save_blank_nyu_file(path):
    h5py = pytest.importorskip("h5py")
    with h5py.File(path, "w", userblock_size=512) as file:
        file["images"] = np.zeros((2, 3, 640, 480), np.uint8)
        for name, dtype in (("depths", np.float32), ("labels", np.uint16), ("instances", np.uint8)):
            file[name] = np.ones((2, 640, 480), dtype)


def test_help_imports_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "qemsp_cli", "--help"]
    import_log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "click" in import_log
    for library in ("numpy", "numba", "tabulate"):
        assert library not in import_log


@pytest.mark.parametrize("command", qemsp.commands)
def test_help_shows_defaults_and_example(command):
    help_text = run_qemsp(command, "--help").stdout
    assert "[default:" in help_text
    assert f"  qemsp {command} " in help_text
    assert "--jobs" in help_text.partition("\nBatch execution:\n")[2]
    if command != "import-nyu":
        assert "--axes" in help_text.partition("\nInputs:\n")[2].partition("\n\n")[0]


def test_evaluate_help_defines_every_column():
    help_text = run_qemsp("evaluate", "--help").stdout
    for metrics, columns in SCORE_COLUMNS.items():
        section = help_text.partition(f"Columns of --metrics {metrics}:")[2].partition("\n\n")[0]
        assert re.findall(r"^  (\w+)", section, re.MULTILINE) == list(columns)


@pytest.mark.parametrize("command", qemsp.commands)
def test_default_executor_matches_thread_executor(command):
    if command == "import-nyu":
        save_blank_nyu_file("nyu.mat")
    arguments = [command, *COMMAND_ARGUMENTS[command].split()]
    expected = run_qemsp(*arguments, "-o", "expected")
    result = subprocess.run(
        [sys.executable, "-m", "qemsp_cli", *arguments, "-o", "actual"], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout == expected.stdout
    files = read_directory(Path("actual"))
    assert len(files) >= (1 if command == "export" else 3)  # it writes one file for all images
    assert files == read_directory(Path("expected"))
