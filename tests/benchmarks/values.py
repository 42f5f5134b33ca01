"""Costs by dtype, band count, k and method. Arguments select tables: features, bands, saliency, memory."""

import sys
import tempfile
from functools import partial
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import tifffile
from skimage.segmentation import slic

import qemsp_cli
from qemsp_cli.core.color import compute_features
from qemsp_cli.core.image import as_image
from tests.benchmarks import common

SLIC_COMPACTNESS_VALUES = (0.03, 0.1, 0.2, 0.3, 0.5, 1, 3)


def make_image_variants(image):
    """Return the arguments of `as_image` for several dtypes and sizes of `image`, by title."""
    y, x = np.indices(image.shape[:2]) / np.reshape(image.shape[:2], (2, 1, 1))
    low_bits = np.random.default_rng(0).integers(16, size=image.shape, dtype=np.uint16)
    return {
        "8 bits": (image,),
        "With a mask": (image, np.hypot(y - 0.5, x - 0.5) < 0.45),
        "float32": (image / np.float32(255),),
        "float64": (image / 255,),
        "12 bits in uint16": (image * np.uint16(16) + low_bits,),
        "Grayscale": (image[..., 1].copy(),),
        "32×32": (image[:32, :32].copy(),),
        "32×32 grayscale": (image[:32, :32, 1].copy(),),
    }


def print_feature_table():
    """Print the time to convert an array to features."""
    variants_by_image = [make_image_variants(image) for image in common.read_bsds_images("val", 10)]
    functions = {"qemsp": lambda arguments: compute_features(as_image(*arguments))}
    rows = []
    for title in variants_by_image[0]:
        inputs = [variants[title] for variants in variants_by_image]
        seconds = common.time_interleaved(functions, inputs, repeat_count=9)
        rows.append([title, common.format_milliseconds(seconds["qemsp"], 3)])
    common.print_table(["BSDS image", "Array to features, ms"], rows)


def print_band_table():
    """Print the ASA and speedup on a hyperspectral cube, against SLIC at its most accurate compactness."""
    directory = common.DATA_DIRECTORY / "science" / "hyperspectral"
    cube = tifffile.imread(directory / "indian_pines.tif")
    truth = iio.imread(directory / "indian_pines_truth.png")
    cube = np.ascontiguousarray(cube if cube.shape[:2] == truth.shape else np.moveaxis(cube, 0, -1))

    def score_method(method):
        labels = method(cube)
        return qemsp_cli.evaluate(labels, truth, mask=truth > 0)["asa"], len(np.unique(labels))

    rows = []
    for k in (100, 300):
        segment = partial(qemsp_cli.segment, k=k, bands=True, threads=1)
        candidates = [partial(slic, n_segments=k, compactness=value) for value in SLIC_COMPACTNESS_VALUES]
        baseline = max(candidates, key=score_method)
        asa, _ = score_method(segment)
        baseline_asa, region_count = score_method(baseline)
        speedup = common.compute_speedup(
            common.time_interleaved({"qemsp": segment, "baseline": baseline}, [cube])
        )
        rows.append([k, f"{asa:.4f}", f"{baseline_asa:.4f} ({region_count} regions)", f"{speedup:.1f}"])
    common.print_table(["Indian Pines, k", "ASA", "scikit-image at its best compactness", "Speed-up"], rows)


def print_saliency_table():
    """Print the times of `segment` and `saliency` for k up to 25,000."""
    images = common.read_bsds_images("val", 6)
    rows = []
    for k in (200, 2500, 25_000):
        functions = {"segment": partial(qemsp_cli.segment, k=k), "saliency": partial(qemsp_cli.saliency, k=k)}
        seconds = common.time_interleaved(functions, images, repeat_count=1)
        rows.append([k, *map(common.format_milliseconds, seconds.values())])
    common.print_table(["k", "segment, ms", "saliency, ms"], rows)


def measure_cost_per_megapixel(method, image, threads):
    """Return (seconds, megabytes) per megapixel beyond the same call on a crop, which excludes startup."""
    script = f"import sys, numpy, qemsp_cli; qemsp_cli.{method}(numpy.load(sys.argv[1]), threads={threads})"
    crop = image[:300, :300]
    costs = []
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "image.npy")
        for pixels in (crop, crop, image):  # the first call may compile kernels
            np.save(path, np.ascontiguousarray(pixels))
            costs.append(common.time_command([sys.executable, "-c", script, path]))
    return np.subtract(costs[2], costs[1]) / (image[..., 0].size / 1e6)


def print_memory_table():
    """Print the time and memory of multiband QEM and of the classical methods on 6 megapixels."""
    photo = iio.imread(common.LARGE_IMAGE_PATH)[1000:3000, :3000]
    bands = tifffile.imread(common.DATA_DIRECTORY / "science/geo/Spain_7370579_S2Hand.tif")
    cases = [("segment", "13 bands of 16 bits", np.tile(np.moveaxis(bands, 0, -1), (4, 6, 1)), 1)]
    for method in ("watershed", "meanshift", "felzenszwalb"):
        cases += [(method, "RGB", photo, threads) for threads in (1, 2)]
    rows = []
    for method, title, image, threads in cases:
        seconds, megabytes = measure_cost_per_megapixel(method, image, threads)
        rows.append([method, title, threads, f"{seconds:.2f}", f"{megabytes:.0f}"])
    columns = ["Method", "6 megapixels of", "Threads", "Seconds per megapixel", "Bytes per pixel"]
    common.print_table(columns, rows)


TABLES = {
    "features": print_feature_table,
    "bands": print_band_table,
    "saliency": print_saliency_table,
    "memory": print_memory_table,
}

if __name__ == "__main__":
    for table_name in sys.argv[1:] or TABLES:
        TABLES[table_name]()
