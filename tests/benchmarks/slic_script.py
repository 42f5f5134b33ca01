"""The baseline for batch commands: fast-slic and Pillow in two forked processes.

Arguments: IMAGES OUTPUT K [--overlay]
"""

import sys
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from fast_slic.avx2 import SlicAvx2
from PIL import Image


def segment_file(path, output_directory, k, has_overlay):
    """Write the labels of the image at `path` as a 16-bit PNG file, and optionally its boundary overlay."""
    slic = SlicAvx2(num_components=k, compactness=10, num_threads=1)
    pixels = np.array(Image.open(path).convert("RGB"))
    labels = slic.iterate(pixels)
    Image.fromarray(labels.astype(np.uint16)).save(Path(output_directory, f"{path.stem}.png"))
    if has_overlay:
        is_boundary = np.zeros(labels.shape, bool)
        is_boundary[:-1] = labels[:-1] != labels[1:]
        is_boundary[:, :-1] |= labels[:, :-1] != labels[:, 1:]
        pixels[is_boundary] = (255, 255, 0)
        Image.fromarray(pixels).save(Path(output_directory, f"{path.stem}.overlay.png"))


def main(input_directory, output_directory, k, *flags):
    Path(output_directory).mkdir()
    paths = sorted(Path(input_directory).iterdir())
    options = {"output_directory": output_directory, "k": int(k), "has_overlay": "--overlay" in flags}
    with get_context("fork").Pool(2) as pool:  # the default, forkserver, would import the libraries twice
        pool.map(partial(segment_file, **options), paths)


if __name__ == "__main__":
    main(*sys.argv[1:])
