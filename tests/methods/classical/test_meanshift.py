"""Mean shift's color space and mode search."""

import pytest
from skimage.color import rgb2luv

from qemsp_cli.core.color import STEPS_PER_UNIT
from qemsp_cli.core.image import as_image
from qemsp_cli.methods.classical.meanshift import MODE_OFFSET, build_planes, find_modes
from qemsp_cli.methods.classical.pixel_graph import PixelGraph
from qemsp_cli.settings import MeanShift
from tests.helpers import make_photo
from tests.methods.classical import reference


def test_build_planes_matches_scikit_image_luv():
    image = as_image(make_photo())
    planes = build_planes(PixelGraph(image, "meanshift"), image)
    assert planes.swapaxes(1, 2)[:, :64] == pytest.approx(rgb2luv(make_photo()), abs=0.1)


@pytest.mark.parametrize(("seed", "spatial_bandwidth", "range_bandwidth"), [(0, 4.3, 4), (1, 2.57, 9)])
def test_find_modes_matches_reference(seed, spatial_bandwidth, range_bandwidth):
    image = as_image(make_photo(seed, (18, 22)))
    graph = PixelGraph(image, "meanshift")
    planes = build_planes(graph, image)
    settings = MeanShift(spatial_bandwidth=spatial_bandwidth, range_bandwidth=range_bandwidth)
    modes = (find_modes(graph, planes, settings).transpose(1, 2, 0) - float(MODE_OFFSET)) / STEPS_PER_UNIT
    colors = planes.swapaxes(1, 2)[:, :22].astype(float)
    assert modes == pytest.approx(reference.find_modes(colors, spatial_bandwidth, range_bandwidth), abs=0.01)
