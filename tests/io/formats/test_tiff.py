"""The axes, scenes, levels and calibration that a TIFF declares."""

import csv
import io

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from qemsp_cli.errors import InputError
from qemsp_cli.io.images import read_metadata
from qemsp_cli.io.labels import read_mask
from qemsp_cli.io.options import ReadOptions
from tests.commands import run_qemsp
from tests.helpers import make_disc, make_photo, save_image
from tests.rasters import IMAGEJ_SETTINGS, UINT16_VOLUME, read_raster, write_bytes, write_label_file

PAGES = np.random.default_rng(0).integers(0, 256, (50, 20, 30), np.uint8)


def save_pyramid_and_image(path, is_ome, name, shape):
    scene = np.zeros((64, 64), np.uint8)
    with tifffile.TiffWriter(path, ome=is_ome) as writer:
        writer.write(scene, subifds=1, tile=(16, 16))
        writer.write(scene[::2, ::2], subfiletype=1, tile=(16, 16))
        writer.write(np.zeros(shape, np.uint8), metadata={"Name": name})


VOLUME = np.random.default_rng(0).integers(0, 255, (4, 40, 50), np.uint8)
SHAPE = (48, 64)
DISC = make_disc(SHAPE, 20)


def write_imagej(path, pixels, offset, scale):
    tifffile.imwrite(path, np.uint16(pixels), imagej=True, metadata={"cf": 0, "c0": offset, "c1": scale})
    return path


@pytest.mark.parametrize("is_appended", [False, True])
def test_undeclared_page_axis_requires_the_axes_option(tmp_path, is_appended):
    for pages in UINT16_VOLUME if is_appended else [UINT16_VOLUME]:
        tifffile.imwrite(path := tmp_path / "a.tif", pages, append=True)
    for options in ({}, {"bands": "all"}):
        with pytest.raises(InputError, match="--axes"):
            read_raster(path, **options)
    image = read_raster(path, axes="CYX", bands=(6, 1, 2))
    assert np.array_equal(image.pixels, np.moveaxis(UINT16_VOLUME[[5, 0, 1]], 0, -1))
    assert image.metadata.has_data_bands
    assert image.metadata.band_names == ("band6", "band1", "band2")


@pytest.mark.parametrize(
    "settings",
    [
        {"imagej": True, "metadata": {"axes": "CYX", "Labels": ["DAPI", "GFP", "RFP"]}},
        {"ome": True, "metadata": {"axes": "CYX", "Channel": {"Name": ["DAPI", "GFP", "RFP"]}}},
    ],
)
def test_channel_pages_are_read_as_named_bands(tmp_path, settings):
    tifffile.imwrite(path := tmp_path / "a.tif", UINT16_VOLUME[:3], photometric="minisblack", **settings)
    for axes in (None, "YXC"):
        image = read_raster(path, axes=axes)
        assert np.array_equal(image.pixels, np.moveaxis(UINT16_VOLUME[:3], 0, -1))
        assert image.metadata.has_data_bands
        assert image.metadata.band_names == ("DAPI", "GFP", "RFP")
    assert read_raster(path, axes="ZYX").metadata.shape == (3, 20, 30)
    with pytest.raises(InputError, match="does not fit its axes CYX"):
        read_raster(path, axes="YXZ")


@pytest.mark.parametrize(
    "settings", [IMAGEJ_SETTINGS, IMAGEJ_SETTINGS | {"truncate": True}, {"ome": True}, {"metadata": None}]
)
def test_truncated_volume_is_rejected(tmp_path, settings):
    tifffile.imwrite(path := tmp_path / "a.tif", UINT16_VOLUME, **settings)
    with pytest.raises(InputError, match="truncated"):
        read_raster(write_bytes(path, path.read_bytes()[:4000]))


def test_hyperstack_has_time_slice_and_channel_axes(tmp_path):
    data = np.random.default_rng(0).integers(0, 255, (2, 3, 2, 8, 9), np.uint8)
    tifffile.imwrite(path := tmp_path / "a.tif", data, imagej=True, metadata={"axes": "TZCYX"})
    image = read_raster(path)
    assert image.metadata.axes == "NZYX"
    assert np.array_equal(image.get_stack_item(1).to_image().values, np.moveaxis(data[1], 1, -1))
    with tifffile.TiffFile(write_label_file(path, data[:, :, 0].astype(np.int32))) as file:
        assert file.series[0].axes == "TZYX"


def test_pyramid_level_scales_spacing_and_selects_the_mask_level(tmp_path):
    for name, pixels in (("a.tif", make_photo(0, (96, 96))), ("mask.tif", make_disc() * np.uint8(255))):
        with tifffile.TiffWriter(tmp_path / name, ome=True) as file:
            file.write(
                pixels, subifds=1, tile=(16, 16), metadata={"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
            )
            file.write(pixels[::2, ::2], subfiletype=1, tile=(16, 16))
    image = read_raster(tmp_path / "a.tif", level=1)
    assert np.array_equal(image.pixels, make_photo(0, (96, 96))[::2, ::2])
    assert not image.metadata.has_data_bands
    assert (image.metadata.spacing, image.metadata.downsample, image.metadata.label_format) == (
        (1, 1),
        (2, 2),
        "tif",
    )
    assert np.array_equal(
        read_mask(tmp_path / "mask.tif", ReadOptions(level=1), image.metadata), make_disc()[::2, ::2]
    )
    with pytest.raises(InputError, match="is not a pyramid"):
        read_raster(save_image(tmp_path / "a.png", make_photo()), level=1)


@pytest.mark.parametrize("flavor", ["imagej", "ome"])
def test_labels_inherit_the_pixel_size_of_a_2d_microscopy_image(tmp_path, flavor):
    fields = {"unit": "um"} if flavor == "imagej" else {"PhysicalSizeX": 0.25, "PhysicalSizeY": 0.5}
    pixels = np.arange(600, dtype=np.uint16).reshape(20, 30)
    tifffile.imwrite(tmp_path / "a.tif", pixels, resolution=(4, 2), metadata=fields, **{flavor: True})
    run_qemsp("segment", "a.tif", "-k", 4, "-o", "out", cwd=tmp_path)
    metadata = read_metadata(tmp_path / "out/labels/a.tif", ReadOptions())
    assert (metadata.spacing, metadata.unit) == ((0.5, 0.25), "µm")


@pytest.mark.parametrize("flavor", ["imagej", "ome"])
@pytest.mark.parametrize(("shape", "axes"), [((50, 20, 30), "ZYX"), ((2, 25, 20, 30), "NZYX")])
def test_segment_names_axes_for_pages_declared_as_channels(tmp_path, flavor, shape, axes):
    tifffile.imwrite(tmp_path / "a.tif", PAGES.reshape(shape), **{flavor: True})
    messages = run_qemsp("segment", "a.tif", "-k", 4, "-o", "flat", cwd=tmp_path).stderr
    assert messages.count(f"--axes {axes} ") == 1
    messages = run_qemsp("segment", "a.tif", "-k", 4, "-o", "volume", "--axes", axes, cwd=tmp_path).stderr
    assert "--axes" not in messages
    assert tifffile.imread(tmp_path / "volume/labels/a.tif").shape == shape


@pytest.mark.parametrize(
    ("page_count", "metadata", "options"),
    [(3, {}, ()), (6, {"Labels": list("abcdef")}, ()), (50, {}, ("--axes", "CYX"))],
)
def test_segment_has_no_notice_for_few_named_or_confirmed_channels(tmp_path, page_count, metadata, options):
    tifffile.imwrite(tmp_path / "a.tif", PAGES[:page_count], imagej=True, metadata={"axes": "CYX"} | metadata)
    assert "--axes" not in run_qemsp("segment", "a.tif", "-k", 4, "-o", "run", *options, cwd=tmp_path).stderr


@pytest.mark.parametrize("is_ome", [True, False])
@pytest.mark.parametrize("shape", [(64, 64), (20, 30)])
def test_read_metadata_rejects_a_second_scene_beside_a_pyramid(tmp_path, is_ome, shape):
    save_pyramid_and_image(tmp_path / "a.tif", is_ome, "scene 2", shape)
    with pytest.raises(InputError, match="contains 2 separate images"):
        read_metadata(tmp_path / "a.tif", ReadOptions())


@pytest.mark.parametrize("name", ["label image", "macro image", "Thumbnail"])
def test_read_metadata_skips_the_associated_images_of_a_slide(tmp_path, name):
    save_pyramid_and_image(tmp_path / "a.tif", True, name, (20, 30))
    assert read_metadata(tmp_path / "a.tif", ReadOptions()).shape == (64, 64)


@pytest.mark.parametrize("compression", ["raw", "tiff_lzw"])
@pytest.mark.parametrize("axes", ["ZYX", "CYX"])
def test_slice_of_an_imagej_stack_is_read(tmp_path, axes, compression):
    tifffile.imwrite(stack_file := io.BytesIO(), VOLUME, imagej=True, metadata={"axes": axes})
    description = Image.open(stack_file).tag_v2[270]
    Image.fromarray(VOLUME[2]).save(tmp_path / "a.tif", description=description, compression=compression)
    with pytest.warns(UserWarning, match="1 of the 4 planes"):
        assert np.array_equal(read_raster(tmp_path / "a.tif").pixels[..., 0], VOLUME[2])


@pytest.mark.parametrize("shape", [SHAPE, (3, 1, *SHAPE)])
def test_imagej_signed_16_bits_are_int16(tmp_path, shape):
    expected = np.broadcast_to(np.where(DISC, 150, -80), shape)
    pixels = read_raster(write_imagej(tmp_path / "a.tif", expected + 32768, -32768, 1)).pixels
    assert pixels.dtype == np.int16
    assert np.array_equal(pixels.ravel(), expected.ravel())


def test_imagej_linear_calibration_is_applied(tmp_path):
    path = write_imagej(tmp_path / "a.tif", DISC * 100, -1024, 0.5)
    assert np.array_equal(read_raster(path).pixels[..., 0], DISC * 50 - 1024)


@pytest.mark.parametrize(
    ("description", "compression", "expected"),
    [
        ("Aperio Image Library", 33003, (221, 82, 53)),  # as OpenSlide reads it
        ("Aperio Image Library", 33005, (120, 90, 200)),
        ("", 33003, (120, 90, 200)),
    ],
)
def test_aperio_33003_is_ycbcr(tmp_path, description, compression, expected):
    pixels = np.full((64, 64, 3), (120, 90, 200), np.uint8)
    tile = imagecodecs.jpeg2k_encode(pixels, codecformat="j2k", reversible=True, mct=False)
    layout = {"shape": pixels.shape, "dtype": np.uint8, "tile": (64, 64), "photometric": "rgb"}
    path = tmp_path / "a.svs"
    tifffile.imwrite(
        path, iter([tile]), compression=compression, description=description, metadata=None, **layout
    )
    assert (read_raster(path).pixels == expected).all()


def test_range_is_in_physical_units(tmp_path):
    values = np.where(DISC, 150, -80)
    path = write_imagej(tmp_path / "a.tif", values + 32768, -32768, 1)
    run_qemsp("segment", path, "-k", 12, "--range", "-160,240", "--regions", "-o", tmp_path / "run")
    rows = csv.DictReader((tmp_path / "run/regions/a.nodes.csv").read_text().splitlines())
    means = [float(row["mean_0"]) for row in rows]
    assert (min(means), max(means)) == (-80, 150)


@pytest.mark.parametrize(
    ("shape", "tile", "is_scene"),
    [((32, 48), (16, 16), True), ((64, 80), None, True), ((20, 30), None, False)],
)
def test_pyramid_without_metadata_skips_only_a_small_untiled_image(tmp_path, shape, tile, is_scene):
    scene = np.zeros((64, 64), np.uint8)
    with tifffile.TiffWriter(path := tmp_path / "a.tif") as writer:
        writer.write(scene, subifds=1, tile=(16, 16), metadata=None)
        writer.write(scene[::2, ::2], subfiletype=1, tile=(16, 16), metadata=None)
        writer.write(np.zeros(shape, np.uint8), tile=tile, metadata=None)
    if is_scene:
        with pytest.raises(InputError, match="contains 2 separate images"):
            read_metadata(path, ReadOptions())
    else:
        assert read_metadata(path, ReadOptions()).shape == (64, 64)


@pytest.mark.parametrize("dtype", [np.int16, np.float32])
def test_nodata_tag_masks_every_page(tmp_path, dtype):
    is_valid = VOLUME > 20
    pages = np.where(is_valid, VOLUME.astype(dtype), -9999)
    tifffile.imwrite(
        tmp_path / "a.tif", pages, photometric="minisblack", extratags=[(42113, "s", 0, "-9999")]
    )
    assert np.array_equal(read_raster(tmp_path / "a.tif", axes="ZYX").mask, is_valid)
    assert np.array_equal(read_raster(tmp_path / "a.tif", axes="CYX").mask, is_valid.all(axis=0))


def test_nonlinear_imagej_calibration_causes_a_notice(tmp_path):
    tifffile.imwrite(
        tmp_path / "a.tif", VOLUME[0], imagej=True, metadata={"cf": 1, "c0": 5, "c1": 2, "c2": 1}
    )
    with pytest.warns(UserWarning, match="nonlinear ImageJ calibration"):
        assert np.array_equal(read_raster(tmp_path / "a.tif").pixels[..., 0], VOLUME[0])
