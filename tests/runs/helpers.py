"""Commands and input files for the tests of output directories."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import imageio.v3 as iio
import rasterio

from qemsp_cli.batch.job import Job
from qemsp_cli.batch.pairing import create_image_batch
from qemsp_cli.batch.runner import run_batch
from qemsp_cli.batch.tasks import Execution
from qemsp_cli.cli.progress import ProgressReporter
from tests.commands import run_qemsp
from tests.helpers import make_photo, read_directory, save_image

NAMES = ("a", "b", "sub/c")
OUTPUT = Path("out")
READER_COMMANDS = [
    "evaluate {}",
    "render {} -o drawn",
    "render {} -o drawn --style random",
    "pool {} --values photos -o pooled",
    "cluster photos --labels {} -o segments",
    "saliency photos --labels {} -o salient",
    "segment photos --init {} -o refined",
]


def run_segment(options="", images="photos", status=0):
    """Return the command's standard error."""
    return run_qemsp("segment", images, "-o", OUTPUT, *options.split(), expected_exit_code=status).stderr


def read_results(directory=OUTPUT):
    """Return the contents of a run without its backups."""
    return {
        name: data for name, data in read_directory(directory).items() if not name.startswith("previous/")
    }


def read_backups():
    return sorted(read_directory(OUTPUT / "previous").values())


def write_photos(directory, seed):
    """Write an image for each of `NAMES` below `directory`."""
    for index, name in enumerate(NAMES):
        save_image(Path(f"{directory}/{name}.png"), make_photo(seed + index))


def edit_labels(path):
    """Merge two regions of the label file at `path`, and return its new contents."""
    labels = iio.imread(path)
    labels[labels == 2] = 1
    return save_image(Path(path), labels).read_bytes()


def write_geotiff(path, seed=0):
    Path(path).parent.mkdir(exist_ok=True)
    profile = {
        "driver": "GTiff",
        "width": 64,
        "height": 48,
        "count": 3,
        "dtype": "uint8",
        "crs": "EPSG:32633",
    }
    with rasterio.open(path, "w", transform=rasterio.Affine(10, 0, 5e5, 0, -10, 4e6), **profile) as file:
        file.write(make_photo(seed).transpose(2, 0, 1))


def build_external_overviews(path, resampling="nearest"):
    Path(f"{path}.ovr").unlink(missing_ok=True)
    with rasterio.Env(TIFF_USE_OVR=True), rasterio.open(path, "r+") as file:
        file.build_overviews([2], rasterio.enums.Resampling[resampling])
    assert Path(f"{path}.ovr").exists()


@dataclass(frozen=True, kw_only=True)
class CallbackJob(Job):
    """Calls `callback` with its workspace, then writes a constant main output."""

    command = "segment"
    callback: Callable

    def process_image(self, task, workspace):
        self.callback(workspace)
        writer = workspace.create_writer()
        writer.write_bytes("main", "png", b"labels")
        writer.finish_image((1, 1))


def run_callback_job(callback, report=None):
    """Run a `CallbackJob` on photos/a.png, and return the exit code."""
    report = report or ProgressReporter(is_quiet=True)
    batch = create_image_batch(["photos/a.png"], [], OUTPUT)
    run_batch(CallbackJob(callback=callback), batch, {}, OUTPUT, Execution(), report)
    return report.finish_batch()
