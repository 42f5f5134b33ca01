"""Shared fixtures, and the seeded Hypothesis profile."""

import os
import re
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.commands import run_qemsp
from tests.helpers import make_photo, make_random_labels, read_csv_rows, save_image

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# The libraries that have no build for Python 3.15, each with a pattern for the ids of the tests that need it.
PYTHON_314_LIBRARIES = {"onnxruntime": r"learned(?!\.md)|/network/", "h5py": "import.nyu", "higra": "higra"}


def pytest_collection_modifyitems(items):
    for library, pattern in PYTHON_314_LIBRARIES.items():
        if find_spec(library) is None:
            for item in items:
                if re.search(pattern, item.nodeid):
                    item.add_marker(pytest.mark.skip(reason=f"needs {library}"))


@pytest.fixture(scope="session")
def data_directory():
    """Return the directory of public datasets, or skip the test if it does not exist."""
    directory = Path(os.environ.get("QEMSP_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not directory.is_dir():
        pytest.skip(f"dataset directory {directory} does not exist; set QEMSP_DATA")
    return directory


@pytest.fixture(scope="session")
def reference_directory(data_directory):
    """Return the directory that holds the outputs of external evaluators."""
    return data_directory.parent / "reference"


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    """Change to a temporary directory with three images in photos/ and their ground truth in truth/."""
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(["a", "b", "sub/c"]):
        save_image(tmp_path / "photos" / f"{name}.png", make_photo(seed))
        save_image(tmp_path / "truth" / f"{name}.png", make_random_labels(seed, (48, 64), 4).astype("uint8"))
    return tmp_path


@pytest.fixture
def run_evaluate(tmp_path):
    """Return a function that runs `qemsp evaluate` with its arguments and returns the summary's rows."""

    def run_command(*arguments):
        run_qemsp("evaluate", *arguments, "-o", tmp_path / "report")
        return read_csv_rows(tmp_path / "report" / "summary.csv")

    return run_command
