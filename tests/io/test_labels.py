"""Void labels in ground truth, and resampling of masks."""

import numpy as np
import pytest
import tifffile

from qemsp_cli.io import label_decoder as label_decoder
from qemsp_cli.io import labels
from qemsp_cli.io.labels import open_mask, read_mask, read_truth
from qemsp_cli.io.metadata import create_array_metadata
from qemsp_cli.io.options import ReadOptions
from qemsp_cli.notices import InputWarning
from tests.helpers import (
    make_disc,
    make_random_labels,
)
from tests.rasters import write_bytes, write_geotiff

pytestmark = pytest.mark.filterwarnings("error::qemsp_cli.notices.InputWarning")

DEFAULTS = ReadOptions()
DISC = make_disc()


@pytest.mark.parametrize(
    ("fill_value", "nodata"), [(np.nan, None), (np.nan, np.nan), (-3, -3), (-3.4e38, -3.4e38)]
)
def test_read_truth_marks_nan_and_nodata_as_void(tmp_path, fill_value, nodata):
    ids = make_random_labels(0, DISC.shape, 4) - 1
    path = write_geotiff(tmp_path / "a.tif", np.float32(np.where(DISC, ids, fill_value)), nodata=nodata)
    (truth,) = read_truth(path, DEFAULTS)
    assert np.array_equal(truth.ids != truth.void, DISC) and np.array_equal(truth.ids[DISC], ids[DISC])
    assert np.array_equal(truth.replace_void(2).ids != 2, DISC & (ids != 2))


def test_csv_nan_is_void_and_masked(tmp_path):
    path = write_bytes(tmp_path / "a.csv", b"1.0e+00,nan\n0,NaN\n")
    (truth,) = read_truth(path, DEFAULTS)
    assert (truth.ids == truth.void).tolist() == [[False, True], [False, True]]
    assert read_mask(path, DEFAULTS).tolist() == [[True, False], [False, False]]


@pytest.mark.parametrize("window_pixels", [100, 1 << 22])
def test_scaled_mask_is_resampled_in_every_window(tmp_path, monkeypatch, window_pixels):
    monkeypatch.setattr(labels, "WINDOW_PIXELS", window_pixels)
    tifffile.imwrite(path := tmp_path / "mask.tif", np.uint8(DISC), tile=(16, 16))
    for expected in (DISC.repeat(16, 0).repeat(16, 1), DISC[1::3, 1::3]):
        with (
            pytest.warns(InputWarning, match="nearest neighbor"),
            open_mask(path, DEFAULTS, create_array_metadata(expected.shape)) as (metadata, read_window),
        ):
            windows = [read_window(slice(top, top + 23)) for top in range(0, len(expected), 23)]
        assert metadata.shape == expected.shape
        assert np.array_equal(np.concatenate(windows), expected)


def test_coarser_mask_pyramid_is_read_at_level_0(tmp_path):
    with tifffile.TiffWriter(path := tmp_path / "mask.tif") as writer:
        writer.write(np.uint8(DISC), subifds=1, tile=(16, 16))
        writer.write(np.uint8(DISC[::4, ::4]), subfiletype=1, tile=(16, 16))
    with pytest.warns(InputWarning, match="nearest neighbor"):
        mask = read_mask(path, ReadOptions(level=1), create_array_metadata((192, 192)))
    assert np.array_equal(mask, DISC.repeat(2, 0).repeat(2, 1))


@pytest.mark.parametrize(
    ("mask_shape", "expected"),
    [
        ((62, 93), True),
        ((63, 94), True),
        ((93, 62), False),
        ((62, 88), False),
        ((999, 1499), False),
        ((2, 2), False),
    ],
)
def test_scaled_copy_needs_matching_proportions(mask_shape, expected):
    assert labels.is_scaled_copy(mask_shape, (1000, 1500)) == expected
