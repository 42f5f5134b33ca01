"""The executor for a single image."""

import os
from pathlib import Path

import pytest

from tests.batch.executors.subprocesses import start_command, wait_for_exit, wait_until
from tests.helpers import read_directory


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
@pytest.mark.usefixtures("expected_outputs")
def test_thread_executor_can_be_interrupted():
    Path("photos/gate.closed").touch()
    process = start_command("segment", "photos/gate.png", "-o", "out")
    wait_until(lambda: any(Path("photos").glob("gate.held*")))
    process.terminate()
    wait_for_exit(process, 130)
    assert read_directory(Path("out")).keys() == {"run.json", "segments.csv"}
