"""The simplification of polygons."""

import numpy as np
import pytest
import shapely
from shapely.geometry import shape

import qemsp_cli
from qemsp_cli.errors import InputError
from tests.helpers import make_blobs, make_photo, make_random_labels


def trace_shapes(labels, **options):
    return np.array([shape(geometry) for geometry in qemsp_cli.polygons(labels, **options).values()])


@pytest.mark.parametrize("tolerance", [0.5, 1.5, 5, 1000])
@pytest.mark.parametrize("seed", range(12))
def test_simplified_polygons_are_a_valid_coverage(seed, tolerance):
    labels = make_random_labels(seed, (30, 40), 2 + seed)
    noise = np.random.default_rng(seed).random(labels.shape)
    labels[noise < seed % 3 / 10] = 0  # one-pixel components, holes and diagonal contacts
    shapes = trace_shapes(labels, tolerance=tolerance)
    assert len(shapes) == len(np.unique(labels))
    assert shapely.is_valid(shapes).all() and shapely.coverage_is_valid(shapes)
    assert shapely.area(shapes).sum() == labels.size
    assert shapely.union_all(shapes).equals(shapely.box(0, 0, 40, 30))


def test_simplification_removes_two_thirds_of_the_vertices():
    labels = qemsp_cli.segment(make_photo(0, (160, 200)), 60)
    exact = trace_shapes(labels)
    simplified = trace_shapes(labels, tolerance=1.5)
    assert 3 * shapely.get_num_coordinates(simplified).sum() < shapely.get_num_coordinates(exact).sum()
    assert shapely.area(shapely.intersection(exact, simplified)).sum() > 0.95 * labels.size


def test_mask_outline_is_simplified():
    mask = make_blobs(0, (80, 80), 8)
    [exact] = trace_shapes(mask, mask=mask)
    [simplified] = trace_shapes(mask, mask=mask, tolerance=1.5)
    assert 3 * shapely.get_num_coordinates(simplified) < shapely.get_num_coordinates(exact)
    assert qemsp_cli.polygons(mask, mask=np.zeros_like(mask), tolerance=1.5) == {}


@pytest.mark.parametrize("tolerance", [-1, np.nan, "1"])
def test_invalid_tolerance_is_rejected(tolerance):
    with pytest.raises(InputError, match="tolerance must be"):
        qemsp_cli.polygons([[1]], tolerance=tolerance)
