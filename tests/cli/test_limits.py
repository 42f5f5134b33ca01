"""Memory estimates, and the rejection of inputs over a documented limit before they are decoded."""

import shutil
import tracemalloc
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import scipy.io

from qemsp_cli.batch.jobs import ClusterJob, PoolJob, RenderJob, image_loaders
from qemsp_cli.batch.jobs.evaluate import EvaluateJob
from qemsp_cli.batch.pairing import attach_auxiliary_inputs, create_image_batch
from qemsp_cli.errors import InputError
from qemsp_cli.io.options import ReadOptions
from qemsp_cli.io.raster import RasterSource
from qemsp_cli.resources import estimate_pairwise_bytes
from qemsp_cli.runs.digests import InputHasher
from qemsp_cli.settings import Cluster
from tests.commands import run_qemsp
from tests.helpers import make_photo, make_random_labels, save_image
from tests.rasters import read_labels

NEEDS_ONNX = pytest.mark.skipif(not find_spec("onnxruntime"), reason="needs the learned extra")


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def large_files():
    """Files that are large enough for their headers to be checked before they are hashed."""
    np.save("flat.npy", np.zeros((800, 800), np.uint8))
    np.save("cube.npy", np.zeros((8, 300, 300), np.uint8))
    np.save("bands.npy", np.zeros((200, 200, 5), np.float32))
    save_image(Path("small.png"), make_photo())
    band_xml = '<VRTRasterBand dataType="Float32" band="{}"><NoDataValue>0</NoDataValue></VRTRasterBand>'
    for name, side in (("huge.vrt", 130_000), ("large.vrt", 100_000)):
        bands = band_xml.format(1) + band_xml.format(2)
        Path(name).write_text(f'<VRTDataset rasterXSize="{side}" rasterYSize="{side}">{bands}</VRTDataset>')


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("segment huge.vrt", "16 gigapixels"),
        ("segment small.png --features huge.vrt", "huge.vrt: has 16,900,000,000 pixels"),
        ("render huge.vrt --style random", "16 gigapixels"),
        ("segment cube.npy --axes NYX --max-pixels 80000", "300×300 is over the limit"),
        ("segment cube.npy --axes ZYX --max-pixels 700000", "--max-pixels"),
        ("segment flat.npy --preset paper --max-pixels 1000", "or stream with"),
        ("segment cube.npy --axes ZYX --preset paper", "2-D images"),
        ("segment cube.npy --axes ZYX --method watershed", "2-D images"),
        ("segment cube.npy --axes ZYX --polygons", "requires a 2-D image"),
        ("segment large.vrt --preset paper", "or stream with"),
        pytest.param("segment bands.npy --preset learned --bands all", "RGB or gray", marks=NEEDS_ONNX),
        ("segment small.png --features flat.npy --max-pixels 5000", "flat.npy: 800×800 is over the limit"),
        ("saliency large.vrt", "--max-pixels"),
        ("cluster flat.npy --max-pixels 1000", "--max-pixels"),
        ("cluster cube.npy --axes NYX", "not a stack"),
        ("saliency flat.npy -k 100000", "fewer than 100,000"),
    ],
)
def test_input_over_limit_is_rejected_from_header(large_files, command, expected):
    with (
        mock.patch.object(RasterSource, "_read_window") as decode,
        mock.patch.object(InputHasher, "concatenate_digests") as hash_inputs,
    ):
        assert expected in run_qemsp(*command.split(), "-o", "out", expected_exit_code=1).stderr
    decode.assert_not_called()
    hash_inputs.assert_not_called()


@pytest.mark.parametrize(
    "command", ["evaluate run", "render run -o out", "pool run --values flat.npy -o out"]
)
def test_run_over_max_pixels_is_rejected_before_image_is_hashed(large_files, command):
    run_qemsp("segment", "flat.npy", "-o", "run", "-k", 4)
    with mock.patch.object(InputHasher, "concatenate_digests") as hash_inputs:
        assert (
            "--max-pixels" in run_qemsp(*command.split(), "--max-pixels", 1000, expected_exit_code=1).stderr
        )
    hash_inputs.assert_not_called()


def test_stored_result_stays_up_to_date_under_lower_limit(large_files):
    arguments = "cluster", "flat.npy", "-o", "run", "-k", 4
    run_qemsp(*arguments)
    assert "up to date" in run_qemsp(*arguments, "--max-pixels", 1000).stderr


def test_size_that_overflows_png_is_rejected_before_segmenting(monkeypatch):
    save_image(Path("large.png"), np.zeros((260, 260), np.uint8))
    monkeypatch.delattr(image_loaders.InMemoryImageLoader, "segment")
    result = run_qemsp("segment", "large.png", "--size", 1, "-o", "out", expected_exit_code=1)
    assert "67,600 labels do not fit" in result.stderr


def test_matlab_matrix_over_max_pixels_is_not_loaded():
    scipy.io.savemat("labels.mat", {"labels": np.ones((40, 50))})
    with mock.patch("scipy.io.matlab.loadmat") as load, pytest.raises(InputError, match="--max-pixels"):
        read_labels(Path("labels.mat"), ReadOptions(max_pixels=1000))
    load.assert_not_called()


@pytest.mark.parametrize("label_path", ["run", "other.npy"])
def test_cluster_memory_estimate_uses_region_count_of_labels(label_path):
    save_image(Path("a.png"), make_photo())
    run_qemsp("segment", "a.png", "-o", "run", "-k", 600)
    np.save("other.npy", np.arange(48 * 64).reshape(48, 64) % 600 * 1000)
    batch = create_image_batch(["a.png"], [], Path("out"))
    job = ClusterJob(options={}, settings=Cluster())
    default_bytes = job.estimate_memory(batch.create_task("a"))
    batch = attach_auxiliary_inputs(batch, {"labels": Path(label_path)}, None)
    extra_bytes = job.estimate_memory(batch.create_task("a")) - default_bytes
    assert extra_bytes == estimate_pairwise_bytes(600) - estimate_pairwise_bytes(Cluster().k)


@pytest.mark.parametrize("dtype", [np.uint8, np.float64])
@pytest.mark.parametrize(
    ("job_class", "command"),
    [
        (EvaluateJob, "evaluate --images"),
        (RenderJob, "render -o out --images"),
        (PoolJob, "pool -o out --values"),
    ],
)
def test_memory_estimate_covers_many_bands(job_class, command, dtype):
    np.save("labels.npy", make_random_labels(0, (128, 160), 30))
    np.save("bands.npy", (np.random.default_rng(0).random((128, 160, 100)) * 200).astype(dtype))
    arguments = *command.split(), "bands.npy", "labels.npy", "--axes", "YXC"
    estimates = []
    process_image = job_class.process_image

    def estimate_and_process(job, task, workspace):
        estimates.append(job.estimate_memory(task))
        return process_image(job, task, workspace)

    with mock.patch.object(job_class, "process_image", estimate_and_process):
        run_qemsp(*arguments)  # also loads the kernels, which the measurement must exclude
    shutil.rmtree("out", ignore_errors=True)
    tracemalloc.start()
    try:
        run_qemsp(*arguments)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert 0.9 * peak_bytes < estimates[0] < 2 * peak_bytes
