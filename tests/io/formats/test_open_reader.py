"""Behavior that all formats share."""

import subprocess
import sys

import imagecodecs
import numpy as np
import pytest
import scipy.io
import tifffile
from PIL import Image

from qemsp_cli.errors import InputError
from qemsp_cli.io.images import read_image
from qemsp_cli.io.labels import read_mask, read_truth
from qemsp_cli.io.options import ReadOptions
from tests.commands import run_qemsp
from tests.helpers import assert_same_regions, make_photo, make_random_labels, save_image
from tests.rasters import read_labels, write_bytes

READ_OPTIONS = ReadOptions(10**6)
RGB_16_BIT = np.random.default_rng(0).integers(0, 65536, (9, 11, 3), np.uint16)


def test_label_readers_decode_palette_rgb_and_matlab_maps(tmp_path):
    ids = make_random_labels(0, (20, 30), 6).astype(np.uint8)
    palette_image = Image.fromarray(ids)
    palette_image.putpalette([0, 0, 0] * 256)
    palette_image.save(tmp_path / "palette.png")
    assert np.array_equal(read_labels(tmp_path / "palette.png", READ_OPTIONS), ids)
    colors = np.array([(0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1), (1, 1, 0), (9, 9, 9), (0, 1, 1)], np.uint8)
    assert_same_regions(read_labels(save_image(tmp_path / "color.png", colors[ids]), READ_OPTIONS), ids)
    cell = np.array([[{"Segmentation": ids, "Boundaries": ids == 2}]])
    scipy.io.savemat(tmp_path / "one.mat", {"groundTruth": cell})
    (annotation,) = read_truth(tmp_path / "one.mat", READ_OPTIONS)
    assert np.array_equal(annotation.ids, ids)
    assert np.array_equal(annotation.contours, ids == 2)
    assert np.array_equal(
        read_mask(save_image(tmp_path / "mask.png", colors[ids - 1]), READ_OPTIONS), ids > 1
    )


def test_read_image_preserves_16_bit_color(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", RGB_16_BIT.transpose(2, 0, 1), photometric="rgb", compression="lzw")
    write_bytes(tmp_path / "a.png", imagecodecs.png_encode(RGB_16_BIT))
    write_bytes(tmp_path / "a.ppm", b"P6 11 9 65535\n" + RGB_16_BIT.astype(">u2").tobytes())
    np.save(tmp_path / "a.npy", RGB_16_BIT)
    for path in tmp_path.iterdir():
        assert np.array_equal(read_image(path, READ_OPTIONS).pixels, RGB_16_BIT), path


def test_read_image_rejects_multiple_frames_but_skips_overviews_and_previews(tmp_path):
    first = Image.fromarray(make_photo(0))
    second = Image.fromarray(make_photo(1))
    for name in ("a.tif", "a.gif", "a.png", "a.webp"):
        first.save(tmp_path / name, save_all=True, append_images=[second])
        with pytest.raises(InputError, match=r"2 pages|is ambiguous"):
            read_image(tmp_path / name, READ_OPTIONS)
    first.save(tmp_path / "phone.jpg", "MPO", save_all=True, append_images=[second])
    with tifffile.TiffWriter(tmp_path / "pyramid.tif") as file:
        file.write(make_photo())
        file.write(make_photo()[::2, ::2], subfiletype=1)
    assert all(
        read_image(tmp_path / name, READ_OPTIONS).pixels.shape == (48, 64, 3)
        for name in ("phone.jpg", "pyramid.tif")
    )


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".bmp", ".ppm", ".webp"])
def test_read_image_rejects_oversized_and_truncated_files(tmp_path, suffix):
    path = save_image(tmp_path / f"a{suffix}", make_photo())
    with pytest.raises(InputError, match="--max-pixels"):
        read_image(path, ReadOptions(100))
    with pytest.raises(InputError):
        read_image(write_bytes(path, path.read_bytes()[: path.stat().st_size * 3 // 4]), READ_OPTIONS)


def test_segment_reports_every_unreadable_scientific_file(tmp_path):
    names = ["a.nii.gz", "b.vrt", "c.img", "d.h5", "e.svs", "f.jp2", "g.hdr", "h.nrrd"]
    for name in names:
        write_bytes(tmp_path / name, b"junk" * 99)
    stderr = run_qemsp("segment", tmp_path, "-o", tmp_path / "out", "-j", 1, expected_exit_code=1).stderr
    assert all(f"{name}: " in stderr for name in names)


def test_read_image_imports_no_gdal_and_changes_no_pillow_global(tmp_path):
    paths = [
        str(save_image(tmp_path / f"a.{suffix}", make_photo()))
        for suffix in ("jpg", "png", "gif", "webp", "tif")
    ]
    script = (
        "import sys, pathlib; from PIL import Image, GifImagePlugin as gif\n"
        "state = lambda: (Image.MAX_IMAGE_PIXELS, gif.LOADING_STRATEGY); before = state()\n"
        "from qemsp_cli.io.images import ReadOptions, read_image\n"
        "for path in sys.argv[1:]: read_image(pathlib.Path(path), ReadOptions())\n"
        "print(state() == before, 'rasterio' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script, *paths], text=True) == "True False\n"
