"""The input images and reference outputs of the executor tests."""

from pathlib import Path

import pytest

from tests.commands import run_qemsp
from tests.helpers import make_photo, read_directory, save_image


@pytest.fixture
def expected_outputs(tmp_path, monkeypatch):
    """Write twelve images to photos/, and return the output files of a run without faults."""
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate([*"abcde", "gate", *"stuvwx"]):
        save_image(tmp_path / f"photos/{name}.png", make_photo(seed))
    run_qemsp("segment", "photos", "-k", 20, "--overlay", "-o", "expected")
    return read_directory(Path("expected"))
