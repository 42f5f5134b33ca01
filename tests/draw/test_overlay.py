"""Overlays of stacks and of streamed rasters."""

import numpy as np
import pytest

import qemsp_cli
from qemsp_cli.core.image import as_image
from qemsp_cli.draw import overlay
from qemsp_cli.draw.renderer import RenderStyle, to_display_colors
from tests.helpers import make_photo


def test_contact_sheet_shows_first_64_images():
    gray_levels = np.arange(100, 170, dtype=np.uint8)
    page = qemsp_cli.render(np.ones((70, 8, 8)), np.tile(gray_levels[:, None, None], (1, 8, 8)), axes="NYX")
    assert np.array_equal(np.unique(page), [*gray_levels[:64], 255])


@pytest.mark.parametrize("channel_count", [1, 3, 7])
def test_downsampled_overlay_reads_image_in_strips(monkeypatch, channel_count):
    labels = np.repeat([[1, 2]], 32, axis=1).repeat(48, axis=0).astype(np.int32)
    image = np.tile(make_photo(), 3)[..., :channel_count]
    large_image = to_display_colors(as_image(image)).repeat(3, axis=0).repeat(3, axis=1)
    monkeypatch.setattr(overlay, "_MAX_PIXELS", labels.size)
    monkeypatch.setattr(overlay, "_STRIP_PIXELS", 3000)
    strips = []

    def read_rows(rows):
        strips.append(rows)
        return as_image(large_image[rows])

    rendered = overlay.render_downsampled_overlay(
        labels.repeat(3, axis=0).repeat(3, axis=1), read_rows, RenderStyle()
    )
    assert np.array_equal(rendered, qemsp_cli.render(labels, image))
    assert len(strips) == 10
