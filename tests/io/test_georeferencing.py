"""Band names, map coordinates and physical sizes in region tables."""

import numpy as np
import pytest
from rasterio.crs import CRS

import qemsp_cli
from qemsp_cli.io.georeferencing import attach_georeference
from qemsp_cli.io.metadata import Georeference, ImageMetadata

LABELS = np.repeat([[1, 2]], 5, axis=1).repeat(10, axis=0)
NODES = qemsp_cli.region_graph(LABELS, np.dstack([LABELS * band for band in range(6)]))[0]
METADATA = ImageMetadata("YX", LABELS.shape)


def attach_transform(crs, *transform):
    return attach_georeference(
        NODES,
        METADATA._replace(georeference=Georeference(crs and CRS.from_user_input(crs).to_wkt(), transform)),
    )


def test_attach_georeference_adds_nothing_without_metadata():
    assert list(attach_georeference(NODES, METADATA)) == list(NODES)


def test_band_name_columns_are_appended_and_unique():
    table = attach_georeference(
        NODES, METADATA._replace(band_names=("NIR (842 nm)", "", "1", "=a,b", "A b", "5"))
    )
    assert list(table)[: len(NODES)] == list(NODES)
    named_means = {name: table[name][0] for name in table if name.startswith("mean") and name not in NODES}
    assert named_means == {"mean_NIR_842_nm": 0, "mean_1_2": 2, "mean_a_b": 3, "mean_A_b_4": 4}


def test_map_coordinates_locate_centroid():
    table = attach_transform("EPSG:32633", 30, 0, 500_000, 0, -30, 4_000_000)
    assert (table["map_x"].tolist(), table["map_y"].tolist()) == ([500_075, 500_225], [3_999_850] * 2)
    assert table["map_area"].tolist() == [45_000] * 2
    assert table["true_area"] == pytest.approx(45_000 / 0.9996**2)  # UTM's scale on its meridian


def test_true_area_is_measured_on_ellipsoid():
    # At 60° north, a degree is 55,800 m of longitude and 111,412 m of latitude, and Mercator doubles lengths.
    degrees = attach_transform("EPSG:4326", 1e-4, 0, 10, 0, -1e-4, 60)
    assert degrees["true_area"] == pytest.approx(50 * 5.58 * 11.1412, rel=1e-4)
    assert attach_transform("EPSG:3857", 2, 0, 0, 0, -2, 8_399_738)["true_area"] == pytest.approx(
        50, rel=0.01
    )


@pytest.mark.parametrize("crs", [None, 'LOCAL_CS["site",UNIT["metre",1]]'])
def test_true_area_is_omitted_without_terrestrial_crs(crs):
    assert list(attach_transform(crs, 2, 0, 0, 0, -2, 0))[-3:] == ["map_x", "map_y", "map_area"]


def test_volume_columns_use_affine_and_spacing():
    nodes = qemsp_cli.region_graph(np.ones((3, 5, 7)), np.ones((3, 5, 7)), axes="ZYX")[0]
    affine = np.array([[-2, 0, 0, 10], [0, 0.5, 0, 20], [0, 0, 4, 30], [0, 0, 0, 1]])
    table = attach_georeference(nodes, ImageMetadata("ZYX", (3, 5, 7), spacing=(4, 0.5, 2), affine=affine))
    assert [table[name][0] for name in ("map_x", "map_y", "map_z", "true_volume")] == [4, 21, 34, 420]
