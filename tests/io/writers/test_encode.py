"""Label files in every output format."""

import nibabel
import numpy as np
import pytest
import SimpleITK
import tifffile

from qemsp_cli.errors import InputError
from qemsp_cli.io.options import ReadOptions
from qemsp_cli.io.writers.encode import encode_labels, write_labels
from tests.helpers import make_random_labels
from tests.rasters import (
    IMAGEJ_SETTINGS,
    UINT16_VOLUME,
    VOLUME_LABELS,
    read_labels,
    read_raster,
    write_bytes,
    write_geotiff,
    write_label_file,
)

READ_OPTIONS = ReadOptions(10**6)
pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
OME_SIZES = {"PhysicalSizeX": 0.25, "PhysicalSizeY": 0.5, "PhysicalSizeZ": 2000, "PhysicalSizeZUnit": "nm"}


@pytest.mark.parametrize("label_format", ["png", "tif", "npy", "csv"])
def test_encode_labels_round_trips(tmp_path, label_format):
    labels = make_random_labels(0, (20, 30), 6) * (10_000 if label_format == "png" else 20_000)
    assert np.array_equal(
        read_labels(
            write_bytes(tmp_path / f"a.{label_format}", encode_labels(labels, label_format)), READ_OPTIONS
        ),
        labels,
    )


def test_encode_labels_rejects_ids_that_overflow_png():
    with pytest.raises(InputError, match="--format tif"):
        encode_labels(np.array([[65536]], np.int32), "png")


def test_write_labels_streams_windows_to_a_tiled_bigtiff(tmp_path):
    labels = np.arange(600 * 300, dtype=np.int32).reshape(600, 300)
    georeferenced = read_raster(write_geotiff(tmp_path / "a.tif", labels)).metadata
    for metadata in (
        georeferenced,
        georeferenced._replace(georeference=None),
        georeferenced._replace(georeference=None, spacing=(0.5, 0.25), unit="µm"),
    ):
        write_labels(path := tmp_path / "b.tif", np.split(labels, [1, 300, 310]), "tif", metadata)
        image = read_raster(path)
        assert np.array_equal(image.pixels[..., 0], labels)
        assert (image.metadata.georeference, image.metadata.spacing) == (
            metadata.georeference,
            metadata.spacing,
        )
        with tifffile.TiffFile(path) as file:
            assert file.is_bigtiff
            assert file.pages.first.is_tiled
            assert file.pages.first.compression != 1


@pytest.mark.parametrize("scale", [1, 10_000])
@pytest.mark.parametrize(
    ("settings", "options"),
    [
        (IMAGEJ_SETTINGS, {}),
        (IMAGEJ_SETTINGS | {"truncate": True}, {}),
        ({"ome": True, "compression": "zlib", "metadata": {"axes": "ZYX"} | OME_SIZES}, {}),
        ({"metadata": None, "byteorder": ">"}, {"axes": "ZYX", "spacing": (2, 0.5, 0.25)}),
    ],
)
def test_tiff_labels_inherit_axes_and_spacing(tmp_path, settings, options, scale):
    tifffile.imwrite(path := tmp_path / "a.tif", UINT16_VOLUME, **settings)
    image = read_raster(path, **options)
    assert np.array_equal(image.pixels[..., 0], UINT16_VOLUME)
    assert image.to_image().spacing == (2, 0.5, 0.25)
    with tifffile.TiffFile(labels := write_label_file(path, VOLUME_LABELS * scale, **options)) as file:
        assert file.series[0].axes == "ZYX"
        assert np.array_equal(file.asarray(), VOLUME_LABELS * scale)
        assert file.pages.first.resolution == (4, 2)
        assert file.imagej_metadata["spacing"] == 2 if file.is_imagej else 'SizeZ="2' in file.ome_metadata
    assert read_raster(labels).metadata.spacing == (2, 0.5, 0.25)
    assert read_raster(labels).metadata.unit == image.metadata.unit
    assert np.array_equal(SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(labels)), VOLUME_LABELS * scale)
    assert labels.read_bytes() == write_label_file(path, VOLUME_LABELS * scale, **options).read_bytes()


def test_tiff_volume_allows_nifti_labels_but_not_png(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", UINT16_VOLUME, **IMAGEJ_SETTINGS)
    labels = nibabel.load(write_label_file(path, label_format="nii.gz"))
    assert labels.header.get_zooms() == (0.25, 0.5, 2)
    assert np.array_equal(labels.dataobj, VOLUME_LABELS.T)
    with pytest.raises(InputError, match="--format tif or npy"):
        write_label_file(path, label_format="png")
