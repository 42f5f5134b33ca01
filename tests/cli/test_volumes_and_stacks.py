"""The commands give the same results as the API for volumes and stacks."""

import imageio.v3 as iio
import numpy as np
import pytest
import tifffile

import qemsp_cli
from tests.commands import run_qemsp
from tests.helpers import assert_partition, make_photo
from tests.summaries import write_report

pytestmark = pytest.mark.usefixtures("working_directory")
VOLUME = np.stack([make_photo(seed, (20, 24))[..., 0] for seed in range(9)])


def save_imagej_volume(path, volume, slice_spacing):
    metadata = {"axes": "ZYX", "spacing": slice_spacing, "unit": "um"}
    tifffile.imwrite(path, volume, imagej=True, metadata=metadata)


def test_segment_requires_and_preserves_volume_axes():
    np.save("ct.npy", VOLUME.swapaxes(0, 1))
    command = "segment", "ct.npy", "-o", "out"
    assert "--axes" in run_qemsp(*command, "-k", 12, expected_exit_code=1).stderr
    command += "--axes", "YZX", "--force"
    run_qemsp(*command, "-k", 12, "--spacing", "3,1,1", "--overlay", "--regions", "--graph")
    labels = np.load("out/labels/ct.npy").swapaxes(0, 1)
    assert_partition(labels, 12)
    assert np.array_equal(labels, qemsp_cli.segment(VOLUME, 12, axes="ZYX", spacing=(3, 1, 1)))
    assert np.array_equal(np.load("out/graphs/ct.npz")["area"], np.bincount(labels.ravel())[1:])
    assert "cannot hold" in run_qemsp(*command, "--format", "png", expected_exit_code=1).stderr


def test_segment_uses_axes_and_spacing_of_tiff():
    save_imagej_volume("cells.tif", VOLUME, slice_spacing=3)
    run_qemsp("segment", "cells.tif", "-k", 12, "-o", "out")
    expected = qemsp_cli.segment(VOLUME, 12, axes="ZYX", spacing=(3, 1, 1))
    assert np.array_equal(tifffile.imread("out/labels/cells.tif"), expected)


def test_segment_rejects_polygons_of_volume():
    np.save("ct.npy", VOLUME)
    result = run_qemsp("segment", "ct.npy", "--axes", "ZYX", "--polygons", "-o", "out", expected_exit_code=1)
    assert "requires a 2-D image" in result.stderr


def test_evaluate_and_render_use_spacing_of_volume():
    volume = np.stack([make_photo(seed)[..., 0] for seed in (0, 0, 1, 1, 1, 2)])
    truth = volume // 100
    geometry = {"axes": "ZYX", "spacing": (4, 1, 1)}
    save_imagej_volume("cells.tif", volume, slice_spacing=4)
    np.save("truth.npy", truth)
    run_qemsp("segment", "cells.tif", "-o", "out", "-k", 30, "--overlay")
    labels = tifffile.imread("out/labels/cells.tif")

    (row,), _ = write_report("out", "--truth", "truth.npy")
    expected = qemsp_cli.evaluate(labels, truth, image=volume, **geometry)
    assert {name: float(row[name]) for name in expected} == pytest.approx(expected, abs=1e-6)
    result = run_qemsp(
        "evaluate", "out", "--truth", "truth.npy", "--metrics", "boundary", expected_exit_code=1
    )
    assert "2-D images" in result.stderr

    run_qemsp("render", "out", "-o", "rendered")
    assert np.array_equal(iio.imread("rendered/cells.png"), qemsp_cli.render(labels, volume, **geometry))
    assert np.array_equal(iio.imread("rendered/cells.png"), iio.imread("out/overlays/cells.png"))

    np.save("external.npy", labels)
    assert "--axes" in run_qemsp("evaluate", "external.npy", expected_exit_code=1).stderr
    result = run_qemsp("evaluate", "external.npy", "--axes", "ZYX", "--spacing", "4,1,1")
    assert f"{expected['co']:.4f}" in result.stdout


def test_evaluate_render_and_pool_process_stack_per_image():
    stack = np.stack([make_photo(seed) for seed in range(3)])
    truth = stack[..., 0] // 100
    np.save("stack.npy", stack)
    np.save("truth.npy", truth)
    run_qemsp("segment", "stack.npy", "--axes", "NYXC", "-o", "out", "-k", 20)
    labels = np.load("out/labels/stack.npy")

    (row,), _ = write_report("out", "--truth", "truth.npy", "--ignore-truth", 1)
    expected = qemsp_cli.evaluate(labels, truth, image=stack, ignore_truth=1, axes="NYXC")
    assert {name: float(row[name]) for name in expected} == pytest.approx(expected, abs=1e-6)

    run_qemsp("render", "out", "-o", "rendered")
    assert np.array_equal(iio.imread("rendered/stack.png"), qemsp_cli.render(labels, stack, axes="NYXC"))

    run_qemsp("pool", "out", "--values", "truth.npy", "--reduce", "majority", "-o", "classes")
    classes = qemsp_cli.pool(labels, truth, "majority", axes="NYX")
    assert np.array_equal(np.load("classes/pooled/stack.npy"), qemsp_cli.paint(labels, classes, axes="NYX"))
