"""Comparison sheets."""

import numpy as np
import pytest

import qemsp_cli
from qemsp_cli.errors import InputError

PANELS = [np.full((200, 300, 3), gray_level, np.uint8) for gray_level in (11, 12)]


def test_sheet_contains_panels_and_details():
    page, zoomed_page = (qemsp_cli.sheet(PANELS, ["é", "$b"], zoom) for zoom in (None, (10, 10, 30, 20)))
    for gray_level in (11, 12):
        assert (page == gray_level).all(axis=2).sum() == pytest.approx(200 * 300, abs=50)
    assert (zoomed_page == 12).all(axis=2).sum() > 1.9 * 200 * 300


def test_sheet_rejects_zoom_outside_image():
    with pytest.raises(InputError, match="outside"):
        qemsp_cli.sheet(PANELS, ["a", "b"], (400, 0, 5, 5))


@pytest.mark.parametrize("zoom", [None, (10, 10, 30, 20)])
def test_sheet_accepts_gray_panels(zoom):
    page = qemsp_cli.sheet([panel[..., 0] for panel in PANELS], ["a", "b"], zoom)
    assert np.array_equal(page, qemsp_cli.sheet(PANELS, ["a", "b"], zoom))
