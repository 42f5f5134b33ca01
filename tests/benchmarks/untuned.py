"""The default preset against fast-slic on scikit-image's sample images, to which nothing was tuned."""

from functools import partial

import numpy as np
from skimage import data

import qemsp_cli
from tests.benchmarks import common
from tests.benchmarks.peers import run_fast_slic

COUNTS = (100, 500, 2000, 5000)
IMAGE_NAMES = {
    "Color photographs": ("astronaut", "chelsea", "coffee", "rocket"),
    "Microscopy and astronomy": ("hubble_deep_field", "immunohistochemistry", "retina"),
    "Gray photographs": ("camera", "coins", "moon"),
    "Textures": ("brick", "grass", "gravel"),
    "Text and graphics": ("colorwheel", "logo", "page", "text"),
}


def load_rgb_image(name):
    """Return a sample image as (H, W, 3) uint8, the only input that fast-slic accepts."""
    pixels = np.atleast_3d(getattr(data, name)())[..., :3]
    return np.ascontiguousarray(np.broadcast_to(pixels, (*pixels.shape[:2], 3)))


def measure_speedups(images, k):
    """Return the table cell of the lowest and the highest speedup on `images`."""
    functions = {"qemsp": partial(qemsp_cli.segment, k=k, threads=1), "baseline": partial(run_fast_slic, k=k)}
    seconds = common.time_interleaved(functions, images, repeat_count=15)
    speedups = seconds["baseline"] / seconds["qemsp"]
    return f"{speedups.min():.1f}–{speedups.max():.1f}×"


def main():
    rows = []
    for title, names in IMAGE_NAMES.items():
        images = [load_rgb_image(name) for name in names]
        rows.append([title, *(measure_speedups(images, k) for k in COUNTS)])
    common.print_table(["Images", *(f"k={k}" for k in COUNTS)], rows)


if __name__ == "__main__":
    main()
