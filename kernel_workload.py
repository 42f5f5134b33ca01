"""The inputs whose kernels a wheel contains. Running this file compiles them into QEMSP_CACHE_DIR.

It covers the manual's examples and common inputs, without extras. `.ci/run` fails if an example compiles.
"""

import contextlib
import multiprocessing
import shutil
import tempfile
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import psutil

import qemsp_cli
from qemsp_cli import cli
from qemsp_cli.notices import InputWarning
from qemsp_cli.resources import get_cpu_count

_SAMPLES = Path(__file__).parent / "sample_images"
_BYTES_PER_PROCESS = 1 << 30
_K = 50
warnings.simplefilter("ignore", InputWarning)

IMAGE = iio.imread(_SAMPLES / "scenes/images/landscape.png")
TRUTH = iio.imread(_SAMPLES / "scenes/truth/landscape.png")
MASK = TRUTH[0, 0] != TRUTH


def run_commands(*commands: str) -> None:
    """Run `qemsp` commands in this process, in a temporary copy of the sample images."""
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        shutil.copytree(_SAMPLES, ".", dirs_exist_ok=True)
        for command in commands:
            if exit_code := cli.run_command([*command.split(), "--jobs", "1", "--quiet"]):
                raise RuntimeError(f"qemsp {command} exited with code {exit_code}")


def make_maps(channel_count: int) -> np.ndarray:
    """Return (H, W, `channel_count`) float32 maps that are smooth and mutually independent."""
    coarse = np.random.default_rng(0).random((*(np.array(TRUTH.shape) // 8), channel_count), np.float32)
    return coarse.repeat(8, axis=0).repeat(8, axis=1)


def segment_small_images() -> None:
    """Run the default preset on single images and on a stack."""
    qemsp_cli.segment(IMAGE, _K)
    qemsp_cli.segment(np.stack([IMAGE[:32, :32]] * 2), _K, axes="NYXC")


def segment_with_options() -> None:
    """Run the presets with masks, depth, a minimum size and initial labels."""
    for preset in ("fast", "best"):
        for mask in (None, MASK):
            dict(qemsp_cli.segment_sweep(IMAGE, [_K, 2 * _K], preset, mask=mask))
            qemsp_cli.segment(
                IMAGE, _K, preset, mask=mask, depth=TRUTH + 1.0, min_size=MASK.sum() // (2 * _K)
            )
            qemsp_cli.segment(IMAGE, preset=preset, mask=mask, init=TRUTH)
            qemsp_cli.hierarchy(IMAGE, _K, preset, mask=mask).cut(_K // 2)
    qemsp_cli.segment(np.tile(IMAGE, (5, 5, 1)), _K, threads=2)


def segment_with_guidance() -> None:
    """Run the tuned presets with edges, and `best` with guidance like that of the network of `learned`."""
    for preset in ("fast", "best"):
        qemsp_cli.segment(IMAGE, _K, preset, edges=MASK)
    for mask in (None, MASK):
        for k in (_K, _K // 10):  # only large superpixels need coarse levels
            qemsp_cli.segment(IMAGE, k, "best", mask=mask, features=make_maps(8), edges=MASK)


def segment_multiband_images() -> None:
    """Run the default preset on as many bands as common satellites have."""
    for band_count in (4, 7):
        for mask in (None, MASK):
            qemsp_cli.segment(make_maps(band_count), _K, bands=True, mask=mask)


def segment_masked_volume() -> None:
    """Run the default preset on a volume with a mask, and with a minimum size that moves voxels."""
    volume = iio.imread(_SAMPLES / "volume/images/cells.tif")
    qemsp_cli.segment(volume, _K, axes="ZYX", mask=volume > np.median(volume))
    mask = volume > volume.min()
    qemsp_cli.segment(volume, _K, axes="ZYX", mask=mask, min_size=int(mask.sum() / (1.2 * _K)))


def segment_with_other_methods() -> None:
    """Run the published algorithm and the classical methods."""
    for mask in (None, MASK):
        qemsp_cli.segment(IMAGE, _K, "paper", mask=mask)
        qemsp_cli.watershed(IMAGE, _K, mask=mask)
        qemsp_cli.meanshift(IMAGE, mask=mask)
        qemsp_cli.felzenszwalb(IMAGE, mask=mask)
    qemsp_cli.meanshift(IMAGE[..., 0])


def process_pixel_formats() -> None:
    """Convert, measure and draw color, gray and RGBA images of each common dtype, also as bands."""
    for image in (IMAGE, IMAGE * np.uint16(16), IMAGE * np.int16(16), IMAGE / np.float32(255), IMAGE / 255):
        for pixels in (image, image[..., 0].copy(), np.dstack([image, image.max() * MASK])):
            qemsp_cli.watershed(pixels, _K, bands=True)
            qemsp_cli.watershed(pixels, _K, value_range=(0, float(pixels.max())))
            labels = qemsp_cli.watershed(pixels, _K)
            qemsp_cli.graph_arrays(labels, pixels, properties=["color", "texture", "shape"])
            qemsp_cli.render(labels, pixels, "mean")


def process_labels() -> None:
    """Score, draw and pool a label map."""
    for mask in (None, MASK):
        labels = qemsp_cli.watershed(IMAGE, _K, mask=mask)
        qemsp_cli.evaluate(labels, TRUTH, image=IMAGE, mask=mask)
        for truths in ([TRUTH], [TRUTH, TRUTH]):  # several annotators need another matching kernel
            qemsp_cli.evaluate_boundaries(labels, truths, mask=mask)
        qemsp_cli.evaluate_saliency(qemsp_cli.saliency(IMAGE, labels, mask=mask), MASK, mask=mask)
        qemsp_cli.polygons(labels, mask=mask)
        qemsp_cli.cluster(IMAGE, labels=labels, mask=mask)
        for style in ("boundaries", "mean", "random", "errors"):
            qemsp_cli.render(labels, IMAGE, style, truths=TRUTH if style == "errors" else None, mask=mask)
        for values in (TRUTH, IMAGE / 255, make_maps(3)):
            qemsp_cli.pool(labels, values[::8, ::8], mask=mask)
            qemsp_cli.paint(labels, qemsp_cli.pool(labels, values, mask=mask), mask=mask)
        qemsp_cli.pool(labels, TRUTH, "majority", ignore=0, mask=mask)


def process_files() -> None:
    """Run every command on the sample files."""
    run_commands(
        "segment photos -o photo_labels -k 50,100 --nested --overlay --regions --graph",
        "segment scenes/images -o scene_labels -k 50,100 --regions --properties color,texture,shape",
        "segment rgbd/images --depth rgbd/depth -o rgbd_labels -k 50",
        "segment volume/images -o volume_labels -k 50 --overlay --regions",
        "segment satellite -o satellite_labels --bands 4,3,2 -k 50 --overlay --regions",
        "segment satellite -o streamed_labels --bands all -k 50 --max-pixels 30000",
        "evaluate scene_labels --truth scenes/truth",
        "evaluate scene_labels --truth scenes/truth --metrics boundary",
        "evaluate volume_labels --truth volume/truth",
        "render scene_labels --truth scenes/truth --style errors -o sheets",
        "render photo_labels/k50 --style mean -o rendered",
        "pool scene_labels/k50 --values scenes/truth --reduce majority -o pooled",
        "export pooled -o annotations.json",
        "render pooled --style mean -o rendered_classes",
        "evaluate pooled --truth scenes/truth",
        "cluster photos --labels photo_labels/k50 -o clusters",
        "saliency photos --labels photo_labels/k50 -o saliency",
    )


TASKS: list[Callable[[], None]] = [  # the slowest first
    segment_small_images,
    segment_with_options,
    segment_with_guidance,
    segment_multiband_images,
    segment_masked_volume,
    segment_with_other_methods,
    process_pixel_formats,
    process_labels,
    process_files,
]

if __name__ == "__main__":
    memory_limit = max(psutil.virtual_memory().available // _BYTES_PER_PROCESS, 1)
    process_count = min(len(TASKS), get_cpu_count(), memory_limit)
    with ProcessPoolExecutor(process_count, multiprocessing.get_context("spawn")) as pool:
        for future in [pool.submit(task) for task in TASKS]:
            future.result()
