"""Datasets of 32×32 images at k=75: one array in Python, 50,000 graphs, and a directory of PNG files."""

import tempfile
from multiprocessing import Pool
from pathlib import Path

import imageio.v3 as iio
import numpy as np
from fast_slic.avx2 import SlicAvx2
from skimage.graph import rag_mean_color
from skimage.segmentation import slic

import qemsp_cli
from tests.benchmarks import common

K = 75
SIDE = 32
IMAGE_COUNT = 50_000
BASELINE_SAMPLE_SIZE = 1000
FILE_COUNT = 10_000
SEGMENT_COMMAND = [*common.QEMSP_COMMAND, "segment", "-k", K, "-j", 2, "-q"]


def make_thumbnails(count):
    """Return (count, SIDE, SIDE, 3) crops of photographs downscaled by 4, which resemble CIFAR images."""
    photos = [common.resize_image(image, 1 / 4) for image in common.read_bsds_images("val")]
    rng = np.random.default_rng(0)
    crops = np.empty((count, SIDE, SIDE, 3), np.uint8)
    for index in range(count):
        photo = photos[index % len(photos)]
        top, left = rng.integers(np.subtract(photo.shape[:2], SIDE))
        crops[index] = photo[top : top + SIDE, left : left + SIDE]
    return crops


def format_row(title, seconds, baseline_title, baseline_seconds):
    """Return the table row of one comparison."""
    speedup = baseline_seconds / seconds
    return [title, f"{seconds:.2f}", baseline_title, f"{baseline_seconds:.2f}", f"{speedup:.2f}"]


def run_fast_slic_loop(stack):
    """Return the fast-slic labels of every image of `stack`."""
    return [SlicAvx2(num_components=K, compactness=10, num_threads=1).iterate(image) for image in stack]


def compare_in_memory(images):
    """Return the table rows for segmenting 2,000 images as one array."""
    functions = {
        "serial": lambda stack: qemsp_cli.segment(stack, K, axes="NYXC", threads=1),
        "parallel": lambda stack: qemsp_cli.segment(stack, K, axes="NYXC", threads=2),
        "baseline": run_fast_slic_loop,
    }
    (serial,), (parallel,), (baseline,) = common.time_interleaved(functions, [images[:2000]]).values()
    return [
        format_row("2,000 in Python, one thread", serial, "A loop over fast-slic", baseline),
        format_row("The same, two threads", parallel, "qemsp on one thread", serial),
    ]


def build_skimage_graph(image):
    """Return the edges of scikit-image's region adjacency graph of SLIC superpixels."""
    return np.array(rag_mean_color(image, slic(image, K)).edges)


def compare_graph_output(images, directory):
    """Return the table row for graphs. The baseline is extrapolated from a sample, without startup or I/O."""
    for name, stack in (("warm_up", images[:300]), ("dataset", images)):
        path = directory / f"{name}.npy"
        np.save(path, stack)
        seconds, _ = common.time_command(
            [*SEGMENT_COMMAND, path, "--axes", "NYXC", "--graph", "-o", directory / name]
        )
    build_skimage_graph(images[0])
    with Pool(2) as pool:
        pool.map(build_skimage_graph, images[:20])
        sample_seconds = common.time_call(pool.map, build_skimage_graph, images[:BASELINE_SAMPLE_SIZE])
    baseline_seconds = sample_seconds * len(images) / BASELINE_SAMPLE_SIZE
    title = f"{len(images):,} to graphs, whole command, two cores"
    return format_row(title, seconds, "slic and rag_mean_color", baseline_seconds)


def compare_file_batch(images, directory):
    """Return the table row for segmenting FILE_COUNT PNG files."""
    input_directory = directory / "files"
    input_directory.mkdir()
    for index, image in enumerate(images[:FILE_COUNT]):
        iio.imwrite(input_directory / f"{index}.png", image)
    seconds, _ = common.time_command([*SEGMENT_COMMAND, input_directory, "-o", directory / "qemsp"])
    script_seconds, _ = common.time_command(
        [*common.SLIC_SCRIPT_COMMAND, input_directory, directory / "script", K]
    )
    title = f"{FILE_COUNT:,} PNG files, whole command, two cores"
    return format_row(title, seconds, "A fast-slic script", script_seconds)


def main():
    images = make_thumbnails(IMAGE_COUNT)
    rows = compare_in_memory(images)
    with tempfile.TemporaryDirectory() as directory:
        rows.append(compare_graph_output(images, Path(directory)))
        rows.append(compare_file_batch(images, Path(directory)))
    common.print_table(["Job", "qemsp (s)", "Peer", "Peer (s)", "Speed-up"], rows)


if __name__ == "__main__":
    main()
