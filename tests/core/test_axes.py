"""Axis names, and the channel order that the commands and the API share."""

import subprocess
import sys

import numpy as np
import pytest
import tifffile

import qemsp_cli
from qemsp_cli.core.axes import (
    check_axes,
    resolve_axes,
    resolve_channel_order,
)
from qemsp_cli.core.image import as_image
from qemsp_cli.errors import InputError
from qemsp_cli.io.options import ReadOptions
from tests.commands import run_qemsp
from tests.rasters import read_labels

IMAGE = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)


@pytest.mark.parametrize(
    ("shape", "options", "axes"),
    [
        ((5, 7), {}, "YX"),
        ((2, 2, 4), {}, "YXC"),
        ((17, 17, 16), {}, "YXC"),
        ((9, 9, 200), {"bands": True}, "YXC"),
        ((3, 40, 50), {"axes": "cyx"}, "CYX"),
        ((2, 3, 4, 5, 6), {"axes": "NCZYX"}, "NCZYX"),
    ],
)
def test_resolve_axes_accepts_unambiguous_shape(shape, options, axes):
    assert resolve_axes(shape, **options) == axes


@pytest.mark.parametrize(
    ("shape", "description"),
    [
        ((30, 101, 122), "ZYX for one volume of 30 slices"),
        ((1797, 28, 28), "NYX for 1797 images"),
        ((31, 64, 80), "CYX for one image with 31 channels first"),
        ((3, 64, 80), ": CYX"),
        ((64, 80, 17), "YXC for one image with 17 channels last"),
        ((1797, 8, 8), "NYX"),
        ((10, 32, 32, 3), "NYXC for 10 images with 3 channels last"),
        ((10, 3, 32, 32), "NCYX"),
    ],
)
def test_ambiguous_shape_is_rejected_with_likely_axes(shape, description):
    with pytest.raises(InputError, match=description):
        as_image(np.zeros(shape, np.uint8))


@pytest.mark.parametrize("axes", ["", "Y", "YXX", "TYX", "ZCY", "Y,X", 3])
def test_check_axes_rejects_invalid_names(axes):
    with pytest.raises(InputError, match="axes must name"):
        check_axes(axes)


def test_axes_module_does_not_import_numpy():
    code = "import sys, qemsp_cli.core.axes; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    ("shape", "image_axes", "label_shape", "requested_axes", "expected"),
    [
        ((21, 32, 32), "YXC", (64, 64), None, "CYX"),
        ((31, 32, 32), "YXC", (64, 64), None, "CYX"),
        ((32, 32, 21), "CYX", (64, 64), None, "YXC"),
        ((21, 32, 32), "YXC", (64, 64), "YXC", "CYX"),
        ((21, 31, 384), "YXC", (321, 481), None, "YXC"),
        ((384, 20, 30), "YXC", (321, 481), None, "CYX"),
        ((21, 32, 32), "YXC", (48, 64), None, "CYX"),
        ((21, 32, 32), "YXC", (321, 481), "CYX", "CYX"),
        ((384, 14, 20), "YX", (64, 64), None, "CYX"),
        ((32, 32, 32), "YXC", (64, 64), "CYX", "CYX"),
        ((3, 3, 3), "YX", (3, 3), None, "YXC"),
        ((21, 8, 8, 8), "ZYX", (32, 32, 32), None, "CZYX"),
        ((4, 21, 8, 8), "ZCYX", (16, 32, 32), None, "ZCYX"),
        ((5, 21, 8, 8), "NYX", (5, 32, 32), None, "NCYX"),
        ((5, 8, 8, 21), "NCYX", (5, 32, 32), None, "NYXC"),
    ],
)
def test_resolve_channel_order_returns_the_order_that_fits(
    shape, image_axes, label_shape, requested_axes, expected
):
    assert resolve_channel_order(shape, image_axes, label_shape, requested_axes) == expected


@pytest.mark.parametrize(
    ("shape", "label_shape"),
    [((32, 32, 32), (64, 64)), ((8, 12, 18), (40, 60)), ((21, 30, 40), (64, 64)), ((21, 32, 32), None)],
)
def test_resolve_channel_order_names_both_orders_if_ambiguous(shape, label_shape):
    with pytest.raises(InputError, match=f"YXC with {shape[2]} channels or CYX with {shape[0]} .*--axes"):
        resolve_channel_order(shape, "YXC", label_shape)


@pytest.mark.parametrize(("channel_count", "axes"), [(21, None), (32, "CYX")])
def test_commands_and_api_agree_on_channels_first_arrays(tmp_path, monkeypatch, channel_count, axes):
    monkeypatch.chdir(tmp_path)
    channels_last = np.random.default_rng(1).random((32, 32, channel_count), np.float32)
    channels_first = np.moveaxis(channels_last, -1, 0)
    tifffile.imwrite("a.tif", IMAGE)
    np.save("scores.npy", channels_first)
    options = ("--axes", axes) if axes else ()
    if axes:
        assert (
            "--axes"
            in run_qemsp(
                "segment", "a.tif", "--features", "scores.npy", "-o", "x", expected_exit_code=1
            ).stderr
        )

    labels = qemsp_cli.segment(IMAGE, 20, features=channels_last, axes="YXC")
    image = np.moveaxis(IMAGE, -1, 0) if axes else IMAGE
    assert np.array_equal(qemsp_cli.segment(image, 20, features=channels_first, axes=axes), labels)
    run_qemsp("segment", "a.tif", "-k", 20, "--features", "scores.npy", "-o", "run", *options)
    assert np.array_equal(read_labels(tmp_path / "run/labels/a.png", ReadOptions()), labels)

    table = qemsp_cli.pool(labels, channels_last, axes="YXC")
    assert np.array_equal(qemsp_cli.pool(labels, channels_first, axes=axes), table)
    run_qemsp("pool", "run", "--values", "scores.npy", "-o", "snapped", *options)
    assert np.array_equal(np.load("snapped/pooled/a.npy"), qemsp_cli.paint(labels, table, axes="CYX"))


def test_region_graph_reads_a_channel_first_image_by_its_labels():
    labels = qemsp_cli.segment(IMAGE, 20)
    np.testing.assert_equal(
        qemsp_cli.region_graph(labels, np.moveaxis(IMAGE, -1, 0)), qemsp_cli.region_graph(labels, IMAGE)
    )
