"""The coordinates, masks and overviews of georeferenced rasters."""

import numpy as np
import pytest
import rasterio
import tifffile
from rasterio.control import GroundControlPoint
from rasterio.rpc import RPC

from qemsp_cli.errors import InputError
from qemsp_cli.io.images import open_image
from qemsp_cli.io.options import ReadOptions
from qemsp_cli.io.sidecars import find_pixel_files
from qemsp_cli.io.writers.encode import encode_labels
from tests.helpers import make_disc, make_photo, make_random_labels, save_image
from tests.rasters import GEOREFERENCE, read_raster, write_band_vrt, write_bytes, write_geotiff

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
FLAT_LABELS = make_random_labels(0, (48, 64), 5)


def open_label_file(path, **options):
    """Write labels for the image at `path`, and return them as a rasterio dataset."""
    metadata = read_raster(path, **options).metadata
    labels = FLAT_LABELS[: metadata.shape[0], : metadata.shape[1]]
    return rasterio.open(
        write_bytes(path.with_name("labels.tif"), encode_labels(labels, metadata.label_format, metadata))
    )


DISC = make_disc((48, 64), 20)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("a.tif", {"endianness": "big"}),
        ("a #1?.tif", {"driver": "COG"}),
        ("a.jp2", {"driver": "JP2OpenJPEG", "reversible": "yes", "quality": 100}),
        ("a.img", {"driver": "ENVI"}),
        ("a.dat", {"driver": "ENVI", "interleave": "bil"}),
        ("a.raw", {"driver": "ENVI"}),
        ("a.img", {"driver": "HFA"}),
        ("a.png", {"driver": "PNG"}),  # with its coordinates in an .aux.xml
        ("a.tif", {"profile": "baseline"}),
    ],
)
def test_labels_inherit_the_georeference(tmp_path, name, settings):
    path = write_geotiff(tmp_path / name, make_photo(), **settings)
    assert np.array_equal(read_raster(path).pixels, make_photo())
    with open_label_file(path) as labels:
        assert (labels.crs, labels.transform, labels.nodata) == (
            GEOREFERENCE["crs"],
            GEOREFERENCE["transform"],
            0,
        )
        assert np.array_equal(labels.read(1), FLAT_LABELS)


@pytest.mark.parametrize(
    ("name", "world_file_name"), [("a.png", "a.pgw"), ("a.jpg", "a.wld"), ("A.TIF", "A.TFW")]
)
def test_labels_inherit_the_transform_of_a_world_file(tmp_path, name, world_file_name):
    write_bytes(tmp_path / world_file_name, b"10\n0\n0\n-10\n500005\n3999995\n")
    with open_label_file(save_image(tmp_path / name, make_photo())) as labels:
        assert labels.transform == GEOREFERENCE["transform"]


def test_labels_inherit_rpcs_and_control_points(tmp_path):
    scalars = {
        f"{name}_{term}": 2.0
        for name in ("height", "lat", "line", "long", "samp")
        for term in ("off", "scale")
    }
    terms = {f"{name}_{term}_coeff": [1.0] * 20 for name in ("line", "samp") for term in ("num", "den")}
    with open_label_file(
        write_geotiff(
            tmp_path / "a.tif", make_photo(), crs=None, transform=None, rpcs=RPC(**scalars, **terms)
        )
    ) as labels:
        assert (scalars | terms).items() <= labels.rpcs.to_dict().items()
    points = [
        GroundControlPoint(row, column, column * 3, row * 2) for row, column in ((0, 0), (9, 0), (0, 9))
    ]
    with open_label_file(
        write_geotiff(tmp_path / "b.tif", make_photo(), transform=None, gcps=points)
    ) as labels:
        assert [point.x for point in labels.gcps[0]] == [0, 0, 27]
        assert labels.gcps[1] == GEOREFERENCE["crs"]


@pytest.mark.parametrize("is_internal", [True, False])
def test_mask_band_is_applied(tmp_path, is_internal):
    path = write_geotiff(tmp_path / "a.tif", make_photo())
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=is_internal), rasterio.open(path, "r+") as file:
        file.write_mask(DISC)
    assert np.array_equal(read_raster(path).mask, DISC)
    assert find_pixel_files(str(path)) == ([] if is_internal else [f"{path}.msk"])
    with open_image(path, ReadOptions()) as source:
        assert np.array_equal(source.read(slice(7, 30)).mask, DISC[7:30])


@pytest.mark.parametrize("georeference", [GEOREFERENCE, {"crs": None, "transform": None}])
def test_nan_in_lerc_is_masked(tmp_path, georeference):
    path = write_geotiff(
        tmp_path / "a.tif",
        np.where(DISC, make_photo()[..., 0], np.float32("nan")),
        compress="lerc",
        **georeference,
    )
    assert np.array_equal(read_raster(path).to_image().mask, DISC)


@pytest.mark.parametrize(
    ("fill_value", "tag"),
    [
        (-9999, "-9999"),
        (np.finfo(np.float32).min, "-3.40282e+38"),
        (-np.inf, "-1.#INF"),
        (np.nan, "nan"),
        (7, ""),
    ],
)
def test_nodata_tag_masks_pixels_of_selected_bands(tmp_path, fill_value, tag):
    bands = np.zeros((48, 64, 5), np.float32)
    bands[~DISC, 3] = fill_value
    tags = [(42113, "s", 0, tag, True)]
    tifffile.imwrite(
        path := tmp_path / "a.tif", bands, photometric="minisblack", planarconfig="contig", extratags=tags
    )
    assert np.array_equal(read_raster(path).mask, DISC if tag else None)
    assert read_raster(path, bands=(1, 2)).mask is None


@pytest.mark.parametrize("settings", [{"interleave": "band"}, {"photometric": "ycbcr"}])
def test_jpeg_geotiff_is_read_as_rgb(tmp_path, settings):
    image = read_raster(
        write_geotiff(tmp_path / "a.tif", make_photo(), compress="jpeg", jpeg_quality=98, **settings)
    )
    assert np.abs(image.pixels - make_photo().astype(int)).mean() < 8
    assert not image.metadata.has_data_bands


def test_overview_level_has_a_scaled_transform(tmp_path):
    with rasterio.open(path := write_geotiff(tmp_path / "a.tif", make_photo()), "r+") as file:
        file.build_overviews([2])
    with open_label_file(path, level=1) as labels:
        assert (labels.shape, labels.bounds) == ((24, 32), (500_000, 3_999_520, 500_640, 4_000_000))
    with pytest.raises(InputError, match="levels 0 to 1"):
        read_raster(path, level=2)


def test_vrt_stacks_band_files(tmp_path):
    sources = [write_geotiff(tmp_path / f"b{band}.tif", make_photo()[..., band]) for band in range(3)]
    path = write_band_vrt(tmp_path / "a.vrt", *(source.name for source in sources))
    image = read_raster(path, bands=(3, 1))
    assert np.array_equal(image.pixels, make_photo()[..., [2, 0]])
    assert image.metadata.band_names == (
        "B3",
        "B1",
    )
    assert find_pixel_files(str(path)) == list(map(str, sources))
    with pytest.raises(InputError, match="from 1 to 3"):
        read_raster(path, bands=(4,))
