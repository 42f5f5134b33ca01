"""Superpixel methods of other libraries, as functions and as a command that writes label maps.

python -m tests.benchmarks.peers slic IMAGES -o OUT -k 200,500
"""

from pathlib import Path

import click
import imageio.v3 as iio
import numpy as np
from tqdm import tqdm

from qemsp_cli.batch.discovery import find_images
from qemsp_cli.core.labeling import renumber_labels
from qemsp_cli.io.atomic import create_scratch_directory, make_scratch_path, write_atomically
from qemsp_cli.io.images import read_depth
from qemsp_cli.io.options import ReadOptions
from qemsp_cli.io.writers.encode import encode_labels


def run_fast_slic(image, k, threads=1):
    """Return the labels of fast-slic's AVX2 implementation."""
    from fast_slic.avx2 import SlicAvx2

    return SlicAvx2(num_components=k, compactness=10, num_threads=threads).iterate(image)


def run_slic(image, k, compactness=10):
    """Return the labels of scikit-image's SLIC."""
    from skimage import segmentation

    return segmentation.slic(image, k, compactness)


def run_slic_with_depth(image, k, depth):
    """Return scikit-image's SLIC labels of CIELAB plus a fourth band, 100 * ln(depth)."""
    from scipy.ndimage import distance_transform_edt
    from skimage import color, segmentation

    nearest_valid = distance_transform_edt(depth == 0, return_distances=False, return_indices=True)
    filled = depth[tuple(nearest_valid)]
    bands = np.dstack([color.rgb2lab(image), 100 * np.log(filled / np.median(filled))])
    return segmentation.slic(bands, k, 10 / np.ptp(bands), convert2lab=False)  # slic rescales bands to 0..1


def import_opencv():
    """Return the cv2 module, limited to one thread."""
    import cv2

    cv2.setNumThreads(1)
    return cv2


def run_lsc(image, k):
    """Return the labels of OpenCV's Linear Spectral Clustering."""
    cv2 = import_opencv()
    side = round((image.shape[0] * image.shape[1] / k) ** 0.5)
    method = cv2.ximgproc.createSuperpixelLSC(cv2.cvtColor(image, cv2.COLOR_RGB2Lab), side)
    method.iterate(10)
    method.enforceLabelConnectivity()
    return method.getLabels()


def run_seeds(image, k):
    """Return the labels of OpenCV's SEEDS."""
    cv2 = import_opencv()
    method = cv2.ximgproc.createSuperpixelSEEDS(image.shape[1], image.shape[0], 3, k, 4)
    method.iterate(cv2.cvtColor(image, cv2.COLOR_RGB2Lab), 4)
    return method.getLabels()


def run_scan_segment(image, k):
    """Return the labels of OpenCV's ScanSegment (F-DBSCAN), in one slice, with small regions merged."""
    cv2 = import_opencv()
    method = cv2.ximgproc.createScanSegment(image.shape[1], image.shape[0], k, 1, True)
    method.iterate(cv2.cvtColor(image, cv2.COLOR_RGB2Lab))
    return method.getLabels()


PEERS = {
    "fast-slic": run_fast_slic,
    "slic": run_slic,
    "lsc": run_lsc,
    "seeds": run_seeds,
    "scan": run_scan_segment,
}


@click.command()
@click.argument("peer", type=click.Choice([*PEERS, "slic-compact", "slic-depth"]))
@click.argument("images", type=click.Path(exists=True))
@click.option("-o", "--out", "output_directory", type=Path, required=True)
@click.option("-k", "counts", default="500", help="Comma-separated counts; several get a subdirectory each.")
@click.option(
    "--depth", "depth_directory", type=Path, help="For slic-depth: PNG depth maps named like the images."
)
def main(peer, images, output_directory, counts, depth_directory):
    """Write PEER's label maps of IMAGES, skipping those that are up to date."""
    counts = list(map(int, counts.split(",")))
    scratch_directory = make_scratch_path(output_directory)
    with create_scratch_directory(scratch_directory):
        for name, path in tqdm(find_images([images], output_directory).items(), peer, disable=None):
            for k in counts:
                directory = output_directory / f"k{k}" if len(counts) > 1 else output_directory
                target = directory / f"{name}.png"
                if target.exists() and target.stat().st_mtime >= Path(path).stat().st_mtime:
                    continue
                image = iio.imread(path, mode="RGB")
                if peer == "slic-depth":
                    depth = read_depth(depth_directory / f"{name}.png", ReadOptions())
                    ids = run_slic_with_depth(image, k, depth)
                elif peer == "slic-compact":
                    ids = run_slic(image, k, compactness=20)
                else:
                    ids = PEERS[peer](image, k)
                write_atomically(target, encode_labels(renumber_labels(ids)[0], "png"), scratch_directory)


if __name__ == "__main__":
    main()
