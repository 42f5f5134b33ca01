"""Band selection, alpha, scaling, and the alignment of auxiliary inputs."""

import csv

import imagecodecs
import numpy as np
import pytest
import rasterio
import tifffile
from rasterio import Affine

from qemsp_cli.errors import InputError
from qemsp_cli.io.images import open_image, read_depth, read_features
from qemsp_cli.io.labels import read_mask
from qemsp_cli.io.options import ReadOptions
from qemsp_cli.notices import collect_notices
from tests.commands import run_qemsp
from tests.helpers import make_disc, make_photo
from tests.rasters import IMAGEJ_SETTINGS, UINT16_VOLUME, read_labels, read_raster, write_geotiff

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
DISC = make_disc((48, 64), 20)
DEFAULT_OPTIONS = ReadOptions()
SHAPE = (48, 64)


def write_scaled_geotiff(path, pixels, scales, offsets, **settings):
    with rasterio.open(write_geotiff(path, pixels, **settings), "r+") as dataset:
        dataset.scales = scales
        dataset.offsets = offsets
    return path


def write_reflectance(path, **settings):
    pixels = np.full((*SHAPE, 2), (1400, 5000), np.uint16) * DISC[..., np.newaxis]
    return write_scaled_geotiff(path, pixels, (1e-4, 1e-4), (-0.1, -0.1), nodata=0, **settings)


def make_bands(band_count, dtype=np.uint16, shape=SHAPE):
    return np.random.default_rng(0).integers(1, 250, (*shape, band_count)).astype(dtype)


def read_in_windows(path, **options):
    with open_image(path, ReadOptions(**options)) as source:
        return [source.read(slice(top, top + 7)) for top in range(0, source.metadata.shape[0], 7)]


NO_CRS = {"crs": None, "transform": None}


def read_with_notices(path, **options):
    with collect_notices(str(path)) as notices:
        return read_raster(path, **options), notices


@pytest.mark.parametrize(
    ("georeference", "is_aligned"),
    [
        ({"transform": Affine(10, 0, 550_000, 0, -10, 4e6)}, False),
        ({"transform": Affine(11, 0, 500_000, 0, -11, 4e6)}, False),
        ({"crs": "EPSG:32634"}, False),
        ({"transform": Affine(10, 0, 500_000.1, 0, -10, 4e6)}, True),
        ({"crs": "+proj=tmerc +lon_0=15 +k=0.9996 +x_0=500000 +ellps=WGS84"}, True),
        ({"crs": None, "transform": None}, True),
    ],
)
def test_read_mask_requires_the_georeference_of_its_image(tmp_path, georeference, is_aligned):
    metadata = read_raster(write_geotiff(tmp_path / "a.tif", make_photo())).metadata
    mask = write_geotiff(tmp_path / "mask.tif", DISC.astype(np.uint8), **georeference)
    if is_aligned:
        assert np.array_equal(read_mask(mask, ReadOptions(), metadata), DISC)
    else:
        with pytest.raises(InputError, match=r"pixels away from its image.*copy the image's coordinates"):
            read_mask(mask, ReadOptions(), metadata)


@pytest.mark.parametrize("settings", [{"metadata": None}, {"imagej": True}])
def test_auxiliary_tiff_follows_the_axes_of_its_volume(tmp_path, settings):
    tifffile.imwrite(tmp_path / "a.tif", UINT16_VOLUME, **IMAGEJ_SETTINGS)
    tifffile.imwrite(tmp_path / "truth.tif", UINT16_VOLUME, **settings)
    assert np.array_equal(
        read_labels(tmp_path / "truth.tif", DEFAULT_OPTIONS, read_raster(tmp_path / "a.tif").metadata),
        UINT16_VOLUME,
    )


def test_region_means_apply_scale_and_offset(tmp_path):
    run_qemsp("segment", write_reflectance(tmp_path / "a.tif"), "-k", 4, "--regions", "-o", tmp_path / "run")
    rows = list(csv.DictReader((tmp_path / "run/regions/a.nodes.csv").read_text().splitlines()))
    assert np.allclose([[float(row["mean_0"]), float(row["mean_1"])] for row in rows], [0.04, 0.4])


def test_scaling_is_applied_per_band(tmp_path):
    pixels = make_bands(3)
    path = write_scaled_geotiff(tmp_path / "a.tif", pixels, (1, 2, 3), (0, 10, 20))
    expected = pixels * [1, 2, 3] + [0, 10, 20]
    assert np.array_equal(read_raster(path, bands=(3, 1)).pixels, expected[..., [2, 0]])
    assert np.array_equal(np.concatenate([window.pixels for window in read_in_windows(path)]), expected)
    assert np.array_equal(read_features(path, ReadOptions()), expected)


def test_scaling_applies_to_depth_but_not_to_ids_or_masks(tmp_path):
    path = write_scaled_geotiff(tmp_path / "a.tif", np.uint16(DISC * 3), (0.5,), (2,))
    assert np.array_equal(read_depth(path, ReadOptions()), DISC * 1.5 + 2)
    assert np.array_equal(read_labels(path, ReadOptions()), DISC * 3)
    assert np.array_equal(read_mask(path, ReadOptions()), DISC)


@pytest.mark.parametrize(("settings", "dtype"), [({}, "uint16"), (NO_CRS, "float32")])
def test_pool_preserves_physical_values(tmp_path, settings, dtype):
    path = write_reflectance(tmp_path / "a.tif", **settings)
    run_qemsp("segment", path, "-k", 4, "-o", tmp_path / "run")
    run_qemsp("pool", tmp_path / "run", "--values", path, "-o", tmp_path / "pool")
    pooled = read_raster(output_path := tmp_path / "pool/pooled/a.tif")
    assert np.allclose(pooled.pixels[DISC], [0.04, 0.4])
    assert np.array_equal(pooled.to_image().mask, DISC)
    assert tifffile.imread(output_path).dtype == dtype


def test_vrt_nodata_is_applied_per_band(tmp_path):
    pixels = make_bands(2, np.int16)
    pixels[:3, :, 0] = pixels[20, :, 1] = 0
    pixels[:, :4, 1] = -9999
    bands = ""
    for index, nodata in enumerate((0, -9999)):
        write_geotiff(tmp_path / f"{index}.tif", pixels[..., index])
        bands += (
            f'<VRTRasterBand dataType="Int16" band="{index + 1}"><NoDataValue>{nodata}</NoDataValue>'
            f'<SimpleSource><SourceFilename relativeToVRT="1">{index}.tif</SourceFilename></SimpleSource>'
            "</VRTRasterBand>"
        )
    path = tmp_path / "a.vrt"
    path.write_text(f'<VRTDataset rasterXSize="64" rasterYSize="48">{bands}</VRTDataset>')
    assert np.array_equal(read_raster(path).mask, (pixels != (0, -9999)).all(axis=-1))
    assert np.array_equal(read_raster(path, bands=(2,)).mask, pixels[..., 1] != -9999)


def test_nodata_values_tag_masks_only_that_color(tmp_path):
    pixels = np.where(DISC[..., np.newaxis], np.uint8([1, 2, 9]), np.uint8([1, 2, 3]))
    with rasterio.open(path := write_geotiff(tmp_path / "a.tif", pixels), "r+") as dataset:
        dataset.update_tags(NODATA_VALUES="1 2 3")
    assert np.array_equal(read_raster(path).mask, DISC)


@pytest.mark.parametrize("settings", [{}, {"tiled": True, "blockxsize": 16, "blockysize": 16}])
def test_nodata_in_any_band_masks_the_pixel(tmp_path, settings):
    pixels = make_bands(4)
    pixels[:, :5, 3] = pixels[9, 30, 0] = 0
    path = write_geotiff(tmp_path / "a.tif", pixels, nodata=0, **settings)
    expected = pixels.all(axis=-1)
    assert np.array_equal(read_raster(path).mask, expected)
    assert np.array_equal(np.concatenate([window.mask for window in read_in_windows(path)]), expected)
    assert np.array_equal(read_raster(path, axes="ZYX").mask, np.moveaxis(pixels, -1, 0) != 0)


@pytest.mark.parametrize("nodata", [0, 255])
@pytest.mark.parametrize("bands", [None, (3, 2)])
def test_8_bit_rgb_uses_the_dataset_mask(tmp_path, nodata, bands):
    pixels = make_bands(3, np.uint8)
    pixels[~DISC] = pixels[..., 2] = pixels[20:30, :, 1] = nodata
    image = read_raster(path := write_geotiff(tmp_path / "a.tif", pixels, nodata=nodata), bands=bands)
    with rasterio.open(path) as dataset:
        assert np.array_equal(image.mask, dataset.dataset_mask() != 0)
    assert image.metadata.channel_count == len(bands or "RGB")


@pytest.mark.parametrize(("name", "fill"), [("a.tif", -9999), ("a.tif", np.nan), ("a.npy", np.nan)])
def test_empty_bands_are_skipped_with_a_notice(tmp_path, name, fill):
    pixels = make_bands(60, np.float32)
    pixels[..., 30:35] = fill
    if name == "a.npy":
        np.save(tmp_path / name, pixels)
    else:
        write_geotiff(tmp_path / name, pixels, nodata=-9999)
    image, (notice,) = read_with_notices(tmp_path / name, bands="all")
    assert np.array_equal(image.pixels, np.delete(pixels, slice(30, 35), axis=-1))
    assert image.mask is None
    assert image.metadata.band_names[29:31] == ("band30", "band36")
    assert "31,32,33,34,35" in notice
    assert "--bands" in notice


def test_band_with_one_valid_pixel_is_not_skipped(tmp_path):
    pixels = make_bands(2)
    pixels[..., 1] = 0
    pixels[-1, -1, 1] = 7
    image, notices = read_with_notices(write_geotiff(tmp_path / "a.tif", pixels, nodata=0))
    assert (image.metadata.channel_count, image.mask.sum(), notices) == (2, 1, [])


def test_pool_preserves_band_numbers_around_an_empty_band(tmp_path):
    path = write_geotiff(tmp_path / "a.tif", np.full((*SHAPE, 3), (5, -9999, 7), np.int16), nodata=-9999)
    assert "skipped: 2" in run_qemsp("segment", path, "-k", 4, "-o", tmp_path / "run").stderr
    run_qemsp("pool", tmp_path / "run", "--values", path, "-o", tmp_path / "pool")
    assert (tifffile.imread(tmp_path / "pool/pooled/a.tif") == (5, -9999, 7)).all()


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
def test_npy_has_no_alpha(tmp_path, dtype):
    np.save(path := tmp_path / "a.npy", np.dstack([make_photo(), DISC]).astype(dtype))
    image = read_raster(path).to_image()
    assert image.channel_count == 4
    assert image.mask is None


@pytest.mark.parametrize("write", [write_geotiff, tifffile.imwrite])
@pytest.mark.parametrize(
    ("band", "channel_count", "expected_notice"),
    [
        (make_photo(1)[..., 0], 4, "--bands 1-3"),
        (DISC * make_photo(1)[..., 0], 4, "--bands 1-3"),
        (DISC, 4, "--bands 1-3"),
        (np.where(DISC, 90, 255), 3, "--bands all"),
        (DISC * 255, 3, None),
        (DISC * 0, 3, None),
    ],
)
def test_tagged_alpha_is_never_dropped_silently(tmp_path, write, band, channel_count, expected_notice):
    pixels = np.dstack([make_photo(), np.uint8(band)])
    write(path := tmp_path / "a.tif", pixels)
    image, notices = read_with_notices(path)
    assert np.array_equal(image.pixels, pixels[..., :channel_count])
    assert np.array_equal(image.mask, None if channel_count == 4 or band.all() else band != 0)
    assert [expected_notice in notice for notice in notices] == ([True] if expected_notice else [])


@pytest.mark.parametrize("white", [1, 255])
def test_outlier_does_not_change_the_white_point(tmp_path, white):
    pixels = make_photo() * np.float32(white / 255)
    settings = {"photometric": "rgb", "iccprofile": bytes(imagecodecs.cms_profile("adobergb"))}
    tifffile.imwrite(path := tmp_path / "a.tif", pixels, **settings)
    expected, notices = read_with_notices(path)
    assert len(notices) == (white != 1)
    pixels[0, 0] = 6 * white
    tifffile.imwrite(path, pixels, **settings)
    with collect_notices(""):
        streamed = np.concatenate([window.pixels for window in read_in_windows(path, max_pixels=1000)])
        assert np.array_equal(read_raster(path).pixels, streamed)
    assert np.array_equal(streamed[1:], expected.pixels[1:])


def test_bands_option_accepts_ranges(tmp_path):
    path = write_geotiff(tmp_path / "a.tif", make_bands(7))
    run_qemsp("segment", path, "-k", 4, "--bands", "1-3,6-7", "--regions", "-o", tmp_path / "run")
    columns = (tmp_path / "run/regions/a.nodes.csv").read_text().splitlines()[0].split(",")
    assert [name[-1] for name in columns if name.startswith("mean_band")] == list("12367")
    for text in ("3-1", "0-2", "1-", "1-2-3"):
        assert (
            "--bands"
            in run_qemsp(
                "segment", path, "--bands", text, "-o", tmp_path / "other", expected_exit_code=2
            ).stderr
        )


@pytest.mark.filterwarnings("error::rasterio.errors.NodataShadowWarning")
def test_alpha_and_nodata_both_apply(tmp_path):
    pixels = np.dstack([make_bands(3, np.uint8), np.uint8(DISC * 255)])
    pixels[24, :, :3] = 0
    assert np.array_equal(
        read_raster(write_geotiff(tmp_path / "a.tif", pixels, nodata=0)).mask, pixels.all(axis=-1)
    )
