"""Edge, depth and feature maps."""

import numpy as np
import pytest
import tifffile
from rasterio import Affine

from qemsp_cli.errors import InputError
from qemsp_cli.io.images import read_features, read_grayscale
from qemsp_cli.io.options import ReadOptions
from tests.helpers import make_disc, make_photo, save_image
from tests.rasters import read_raster, write_geotiff

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
DEFAULT_OPTIONS = ReadOptions()


def test_read_features_accepts_a_coarser_grid_with_the_same_bounds(tmp_path):
    metadata = read_raster(write_geotiff(tmp_path / "a.tif", make_photo())).metadata
    coarse = write_geotiff(
        tmp_path / "b.tif", make_photo()[::4, ::4], transform=Affine(40, 0, 500_000, 0, -40, 4e6)
    )
    assert np.array_equal(read_features(coarse, ReadOptions(), metadata), make_photo()[::4, ::4])


@pytest.mark.parametrize("size", [(48, 64), (6, 8), (7, 7)])
@pytest.mark.parametrize("feature_count", [3, 40])
def test_read_features_accepts_channels_first_or_last(tmp_path, size, feature_count):
    metadata = read_raster(save_image(tmp_path / "a.png", make_photo())).metadata
    features = np.random.default_rng(0).random((*size, feature_count), np.float32)
    for stored in (features, np.moveaxis(features, -1, 0)):
        np.save(tmp_path / "a.npy", stored)
        assert np.array_equal(read_features(tmp_path / "a.npy", DEFAULT_OPTIONS, metadata), features)


def test_read_grayscale_accepts_only_equal_channels(tmp_path):
    gray = make_photo()[..., 0]
    assert np.array_equal(
        read_grayscale(save_image(tmp_path / "a.png", np.dstack([gray] * 3)), DEFAULT_OPTIONS), gray
    )
    with pytest.raises(InputError, match="expected a grayscale"):
        read_grayscale(save_image(tmp_path / "b.png", make_photo()), DEFAULT_OPTIONS)


@pytest.mark.parametrize("white", [True, np.uint8(255)])
def test_read_grayscale_does_not_invert_a_min_is_white_tiff(tmp_path, white):
    tifffile.imwrite(tmp_path / "a.tif", make_disc() * white, photometric="miniswhite")
    assert np.array_equal(read_grayscale(tmp_path / "a.tif", DEFAULT_OPTIONS), make_disc() * 255)
