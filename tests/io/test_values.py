"""The files that `pool` reads and writes."""

import numpy as np
import pytest
import tifffile
from PIL import Image

from qemsp_cli.io.options import ReadOptions
from qemsp_cli.io.values import read_values
from tests.helpers import make_photo, save_image
from tests.rasters import read_raster, write_bytes, write_geotiff

DEFAULT_OPTIONS = ReadOptions()


def write_palette_image(path, ids):
    image = Image.fromarray(ids)
    image.putpalette(bytes(range(255, 0, -1)))
    image.save(path, optimize=False)


@pytest.mark.parametrize(
    ("name", "write", "pixels"),
    [
        *(
            (f"a.{suffix}", write_palette_image, make_photo()[..., 0] // 64)
            for suffix in ("png", "gif", "bmp", "tif")
        ),
        ("a.png", save_image, make_photo()),
        ("a.png", save_image, make_photo()[..., 0] * np.uint16(257)),
        ("a.pgm", save_image, make_photo()[..., 0]),
        ("a.tif", write_geotiff, np.float32(make_photo()[..., :2])),
        ("a.tif", tifffile.imwrite, np.int16(make_photo()[..., 0])),
        ("a.npy", np.save, np.float32(np.moveaxis(make_photo(), -1, 0))),
        ("a.npy", np.save, make_photo()[..., 0] > 99),
    ],
)
def test_pooled_values_preserve_format_dtype_and_palette(tmp_path, name, write, pixels):
    metadata = read_raster(save_image(tmp_path / "image.png", make_photo())).metadata
    write(tmp_path / name, pixels)
    values = read_values(tmp_path / name, DEFAULT_OPTIONS, metadata)
    assert values.suffix == name[2:]
    assert values.is_categorical == (write is write_palette_image or pixels.dtype == bool)
    pooled = write_bytes(
        tmp_path / f"pooled.{values.suffix}",
        values.encode_pooled(values.array[::-1].astype(float), values.suffix),
    )
    reloaded = read_values(pooled, DEFAULT_OPTIONS, metadata)
    assert np.array_equal(reloaded.array, values.array[::-1])
    assert reloaded.array.dtype == pixels.dtype
    assert np.array_equal(reloaded.palette, values.palette)
    assert name != "a.npy" or np.load(pooled).shape == pixels.shape
