"""End-to-end command times against a fast-slic script, and large images against fast-slic."""

import itertools
import shutil
import tempfile
from functools import partial
from pathlib import Path

import imageio.v3 as iio
import numpy as np

import qemsp_cli
from tests.benchmarks import common
from tests.benchmarks.peers import run_fast_slic

REPEAT_COUNT = 3


def create_datasets(directory):
    """Write the input images under `directory`, and return (title, input directory, k, flags) per case."""
    paths = common.list_bsds_paths("train") + common.list_bsds_paths("val")
    for name in ("single", "photos", "thumbnails"):
        (directory / name).mkdir()
    shutil.copy(paths[0], directory / "single")
    for index, path in enumerate(paths):
        for copy_index in range(2):
            shutil.copy(path, directory / f"photos/{copy_index}-{path.name}")
        downscaled = common.resize_image(iio.imread(path), 0.2)
        for shift in range(32) if index < 250 else ():
            iio.imwrite(directory / f"thumbnails/{index}-{shift}.jpg", downscaled[shift:, shift:][:32, :32])
    return [
        ("600 BSDS JPEGs, k=500", directory / "photos", 500, []),
        ("The same with overlays", directory / "photos", 500, ["--overlay"]),
        ("8,000 JPEG thumbnails of 32×32, k=75", directory / "thumbnails", 75, []),
        ("One BSDS JPEG, k=500", directory / "single", 500, []),
        ("One 20-megapixel JPEG, k=5000", common.LARGE_IMAGE_PATH.parent, 5000, []),
    ]


def compare_commands(directory):
    """Print the times of `qemsp segment` and of the script, including startup and file I/O."""
    # Every run gets a new directory, since on ext4 deleting files slows the creation of the next ones.
    output_directories = (directory / f"output{index}" for index in itertools.count())
    rows = []
    for title, input_directory, k, flags in create_datasets(directory):
        segment_command = [*common.QEMSP_COMMAND, "segment", input_directory, "-k", k, "-j", 2, "-q", *flags]
        measurements = []
        for _ in range(1 + REPEAT_COUNT):  # the first repetition is a warm-up
            commands = (
                [*segment_command, "-o", next(output_directories)],
                [*common.SLIC_SCRIPT_COMMAND, input_directory, next(output_directories), k, *flags],
            )
            measurements.append([common.time_command(command) for command in commands])
        (seconds, megabytes), (script_seconds, _) = np.median(measurements[1:], axis=0)
        timing_cells = [f"{seconds:.2f}", f"{script_seconds:.2f}", f"{script_seconds / seconds:.2f}×"]
        rows.append([title, *timing_cells, f"{megabytes:.0f}"])
    common.print_table(["Input", "qemsp, s", "Script, s", "Speed", "Peak MB"], rows)


def compare_image_sizes():
    """Print the time of `segment` against fast-slic from 0.15 to 100 megapixels, on one and two threads."""
    photo = iio.imread(common.LARGE_IMAGE_PATH)
    rows = []
    for megapixels in (0.15, 1.5, 20, 100):
        image = photo if megapixels == 20 else common.resize_image(photo, (megapixels / 20) ** 0.5)
        k = 500 if megapixels < 20 else 5000
        row = [megapixels, k]
        for threads in (1, 2):
            functions = {
                "qemsp": partial(qemsp_cli.segment, k=k, threads=threads),
                "baseline": partial(run_fast_slic, k=k, threads=threads),
            }
            pause_seconds = 0.05 if threads > 1 else 0  # OpenMP threads busy-wait after fast-slic returns
            seconds = common.time_interleaved(functions, [image], REPEAT_COUNT, pause_seconds)
            row += [common.format_milliseconds(seconds["qemsp"]), f"{common.compute_speedup(seconds):.2f}×"]
        rows.append(row)
    columns = [
        "Megapixels",
        "k",
        "One thread, ms",
        "Against fast-slic",
        "Two threads, ms",
        "Against fast-slic",
    ]
    common.print_table(columns, rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        compare_commands(Path(temporary_directory))
    compare_image_sizes()
