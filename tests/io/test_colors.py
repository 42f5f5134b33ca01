"""Conversion of stored values to sRGB."""

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from qemsp_cli.io.images import read_image
from qemsp_cli.io.options import ReadOptions
from tests.helpers import make_photo
from tests.rasters import read_raster, write_geotiff

READ_OPTIONS = ReadOptions(10**6)


def compute_mean_error(path):
    return np.abs(read_raster(path).pixels - make_photo().astype(float)).mean()


def test_read_image_converts_cmyk_and_icc_profiles_to_srgb(tmp_path):
    Image.fromarray(make_photo()).convert("CMYK").save(tmp_path / "cmyk.tif")
    assert np.array_equal(read_image(tmp_path / "cmyk.tif", READ_OPTIONS).pixels, make_photo())
    profile = imagecodecs.cms_profile("adobergb")
    stored = imagecodecs.cms_transform(
        make_photo(), imagecodecs.cms_profile("srgb"), profile, colorspace="rgb"
    )
    Image.fromarray(stored).save(tmp_path / "adobe.png", icc_profile=bytes(profile))
    assert compute_mean_error(tmp_path / "adobe.png") < 1 < np.abs(stored.astype(int) - make_photo()).mean()


def test_read_image_divides_by_premultiplied_alpha(tmp_path):
    alpha = np.uint8(np.broadcast_to(np.linspace(60, 255, 64), (48, 64)))
    premultiplied = np.uint8(np.rint(make_photo() * (alpha[..., None] / 255)))
    tifffile.imwrite(tmp_path / "a.tif", np.dstack([premultiplied, alpha]), extrasamples=["assocalpha"])
    write_geotiff(tmp_path / "b.tif", np.dstack([premultiplied, alpha]), alpha="premultiplied")
    assert compute_mean_error(tmp_path / "a.tif") < 1
    assert compute_mean_error(tmp_path / "b.tif") < 1


@pytest.mark.parametrize("compression", ["jpeg", None])
def test_read_image_converts_planar_ycbcr_to_rgb(tmp_path, compression):
    planes = np.moveaxis(np.asarray(Image.fromarray(make_photo()).convert("YCbCr")), -1, 0)
    settings = {"photometric": "ycbcr", "planarconfig": "separate", "subsampling": (1, 1)}
    tifffile.imwrite(tmp_path / "a.tif", planes, compression=compression, **settings)
    assert compute_mean_error(tmp_path / "a.tif") < 3


@pytest.mark.parametrize("white", [1, 255, 65535])
def test_icc_profile_applies_to_floats_of_any_range(tmp_path, white):
    profile = imagecodecs.cms_profile("adobergb")
    stored = imagecodecs.cms_transform(
        make_photo(), imagecodecs.cms_profile("srgb"), profile, colorspace="rgb"
    )
    pixels = stored * np.float32(white / 255)
    tifffile.imwrite(tmp_path / "a.tif", pixels, photometric="rgb", iccprofile=bytes(profile))
    assert np.abs(read_raster(tmp_path / "a.tif").pixels * (255 / white) - make_photo()).mean() < 1
