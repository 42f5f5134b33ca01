"""Dataset access, timing and table output for the benchmarks."""

import os
import subprocess
import sys
import time
from pathlib import Path

import imageio.v3 as iio
import numpy as np
from PIL import Image

import qemsp_cli
from qemsp_cli.io.labels import read_truth
from qemsp_cli.io.options import ReadOptions
from qemsp_cli.metrics.dataset import average_scores

DATA_DIRECTORY = Path(os.environ.get("QEMSP_DATA", Path(__file__).parents[3] / "shared" / "data"))
LARGE_IMAGE_PATH = DATA_DIRECTORY / "large" / "pier_20mp.jpg"
QEMSP_COMMAND = [sys.executable, "-m", "qemsp_cli"]
SLIC_SCRIPT_COMMAND = [sys.executable, Path(__file__).with_name("slic_script.py")]

# Runs in a fresh parent process, because RUSAGE_CHILDREN reports the peak over all earlier children.
_TIMER_SCRIPT = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def list_bsds_paths(split):
    """Return the sorted image paths of a BSDS500 split."""
    directory = DATA_DIRECTORY / "bsds500" / "images" / split
    paths = sorted(directory.glob("*.jpg"))
    if not paths:
        raise SystemExit(f"{directory} contains no BSDS500 images; set QEMSP_DATA to the dataset directory")
    return paths


def read_annotations(image_path):
    """Return the ground truth of every annotator of a BSDS500 image."""
    directory = DATA_DIRECTORY / "bsds500" / "groundTruth" / image_path.parent.name
    return read_truth(directory / f"{image_path.stem}.mat", ReadOptions())


def read_bsds_examples(split, count=None):
    """Return (image, ground-truth label maps) for the first `count` images of a BSDS500 split."""
    return [
        (iio.imread(path), [annotation.ids for annotation in read_annotations(path)])
        for path in list_bsds_paths(split)[:count]
    ]


def read_bsds_images(split, count=None):
    """Return the first `count` images of a BSDS500 split."""
    return [iio.imread(path) for path in list_bsds_paths(split)[:count]]


def resize_image(pixels, factor, resample=Image.Resampling.BICUBIC):
    """Return `pixels` with both sides scaled by `factor`."""
    size = (round(pixels.shape[1] * factor), round(pixels.shape[0] * factor))
    return np.array(Image.fromarray(pixels).resize(size, resample))


def resize_examples(examples, factor):
    """Return (image, truths) `examples` with both sides scaled by `factor`."""
    return [
        (
            resize_image(image, factor),
            [resize_image(truth, factor, Image.Resampling.NEAREST) for truth in truths],
        )
        for image, truths in examples
    ]


def add_noise(image, sigma, rng):
    """Return a uint8 `image` with Gaussian noise of standard deviation `sigma`."""
    return rng.normal(image, sigma).round().clip(0, 255).astype(np.uint8)


def compute_mean_scores(segment, examples, **options):
    """Return the mean scores of `segment(image)` over `examples`, passing `options` to `evaluate`."""
    return average_scores(
        [qemsp_cli.evaluate(segment(image), truths, **options) for image, truths in examples]
    )


def time_call(function, *arguments, **options):
    """Return the duration of one call in seconds."""
    start = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - start


def time_interleaved(functions, inputs, repeat_count=3, pause_seconds=0):
    """Return, by function name, the median seconds for every input. Calls alternate, after one warm-up."""
    for function in functions.values():
        function(inputs[0])
    seconds = {name: np.empty((len(inputs), repeat_count)) for name in functions}
    for index, repeat in np.ndindex(len(inputs), repeat_count):
        for name, function in functions.items():
            if pause_seconds:
                time.sleep(pause_seconds)
            seconds[name][index, repeat] = time_call(function, inputs[index])
    return {name: np.median(durations, axis=1) for name, durations in seconds.items()}


def time_command(command):
    """Return a command's duration in seconds, and the peak resident megabytes of its largest process."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    output = subprocess.check_output(
        [sys.executable, "-c", _TIMER_SCRIPT, *map(str, command)], env=environment
    )
    seconds, peak_rss = output.split()
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return float(seconds), int(peak_rss) * bytes_per_unit / 1e6


def compute_speedup(seconds, name="qemsp", baseline="baseline"):
    """Return the median ratio of the durations of `baseline` to those of `name`."""
    return float(np.median(seconds[baseline] / seconds[name]))


def format_milliseconds(seconds, decimals=1):
    """Return the median of durations in `seconds` as a string in milliseconds."""
    return f"{1000 * np.median(seconds):.{decimals}f}"


def format_table(columns, rows):
    """Return a Markdown table."""
    lines = [columns, ["---"] * len(columns), *rows]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


def print_table(columns, rows):
    """Print a Markdown table."""
    print(format_table(columns, rows), flush=True)
