"""The time to build the wheel, and the first and later times of commands with and without its kernels."""

import itertools
import os
import shutil
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np

from tests.benchmarks import common

ROOT = Path(__file__).parents[2]
SAMPLES = ROOT / "sample_images"
REPEAT_COUNT = 3


def list_commands():
    """Return the arguments of five ordinary commands by title, without the output option."""
    segment = ["segment", common.list_bsds_paths("val")[0], "-k", 500]
    scenes = SAMPLES / "scenes"
    return {
        "One BSDS JPEG": segment,
        "`--preset best`": [*segment, "--preset", "best"],
        "`--mask`": ["segment", scenes / "images", "--mask", scenes / "truth"],
        "A volume": ["segment", SAMPLES / "volume" / "images"],
        "`evaluate`": ["evaluate", scenes / "truth", "--truth", scenes / "truth"],
    }


def install_wheel(directory):
    """Build the wheel, unpack it to `directory`/package with bytecode, and return the build's seconds."""
    seconds, _ = common.time_command(
        [sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", directory, ROOT]
    )
    (wheel,) = directory.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(directory / "package")
    common.time_command([sys.executable, "-m", "compileall", directory / "package"])
    return seconds


def time_commands(directory):
    """Return each command's first and median later seconds, starting with an empty cache in `directory`."""
    os.environ["QEMSP_CACHE_DIR"] = str(directory / "cache")
    output_directories = (directory / f"output{index}" for index in itertools.count())
    durations = []
    for arguments in list_commands().values():
        first_seconds, *later_seconds = (
            common.time_command([*common.QEMSP_COMMAND, *arguments, "-q", "-o", next(output_directories)])[0]
            for _ in range(1 + REPEAT_COUNT)
        )
        durations.append((first_seconds, np.median(later_seconds)))
    return durations


def compare_first_and_later_commands(directory):
    """Print the build time, and the times of the commands with the wheel's kernels and without them."""
    print(f"Building the wheel takes {install_wheel(directory):.0f} s.\n")
    os.environ.update(PYTHONPATH=str(directory / "package"), PYTHONSAFEPATH="1")
    wheel_durations = time_commands(directory / "wheel")
    shutil.rmtree(directory / "package" / "qemsp_cli" / "jit" / "kernels")
    fallback_durations = time_commands(directory / "fallback")
    rows = [
        [title, *(f"{seconds:.2f}" for seconds in (*wheel, *fallback))]
        for title, wheel, fallback in zip(list_commands(), wheel_durations, fallback_durations, strict=True)
    ]
    common.print_table(["Command", "Wheel: first, s", "Later, s", "Fallback: first, s", "Later, s"], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        compare_first_and_later_commands(Path(temporary_directory))
