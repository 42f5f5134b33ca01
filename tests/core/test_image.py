"""The validation of arrays, and which of their channels are data."""

import itertools

import numpy as np
import pytest
from PIL import Image

from qemsp_cli.core.axes import from_canonical_axes, to_canonical_axes
from qemsp_cli.core.image import as_image
from qemsp_cli.errors import InputError
from qemsp_cli.notices import InputWarning
from tests.core.scenes import (
    ENCODINGS,
    compute_array_features,
    make_gray_image,
)
from tests.helpers import (
    make_disc,
    make_photo,
)

pytestmark = pytest.mark.filterwarnings("error::qemsp_cli.notices.InputWarning")


DISC = make_disc((48, 64), 20)


def test_uint8_alpha_gives_no_warning():
    assert np.array_equal(as_image(np.dstack([make_photo(), np.uint8(DISC * 255)])).mask, DISC)


@pytest.mark.parametrize("channel", [make_photo(1)[..., 0], np.uint8(DISC), np.float32(DISC)])
def test_ambiguous_alpha_gives_a_warning(channel):
    image = np.dstack([make_photo(), channel])
    with pytest.warns(InputWarning, match="bands=True"):
        assert as_image(image).channel_count == 3
    assert as_image(image, bands=True).channel_count == 4


@pytest.mark.parametrize("is_masked_array", [False, True])
def test_empty_channels_are_skipped_with_a_warning(is_masked_array):
    image = np.dstack([make_photo(), make_photo(1)]).astype(np.float32)
    image[..., 4] = image[~DISC, 0] = np.nan
    with pytest.warns(InputWarning, match=r"\[4\]"):
        result = as_image(np.ma.masked_invalid(image) if is_masked_array else image)
    assert result.channel_count == 5
    assert np.array_equal(result.mask, DISC)


@pytest.mark.parametrize("encoding", ["float32", "float32 to 1", "times 257", "times 16"])
def test_opaque_rgba_equals_rgb_in_any_encoding(encoding):
    rgba = np.dstack([make_photo(), np.full((48, 64), 255, np.uint8)])
    assert np.array_equal(
        compute_array_features(ENCODINGS[encoding](rgba)), compute_array_features(make_photo())
    )


def test_fourth_channel_is_alpha_only_if_mostly_opaque():
    rgba = np.dstack([make_photo(0, (96, 96)), make_disc() * 255]) / 255
    with pytest.warns(InputWarning, match="alpha"):
        assert np.array_equal(as_image(rgba).mask, make_disc())
    for band in (
        make_gray_image()[:96, :96] / 255,
        make_disc() * make_gray_image()[:96, :96] / 255,
        np.zeros((96, 96)),
    ):
        assert as_image(np.dstack([rgba[..., :3], band])).channel_count == 4
    assert as_image(rgba, bands=True).channel_count == 4


@pytest.mark.parametrize("mode", ["P", "CMYK", "YCbCr", "LAB", "RGBX"])
def test_pillow_modes_are_converted_to_rgb(mode):
    image = Image.fromarray(make_photo()).convert(mode)
    assert np.array_equal(as_image(image).values, image.convert("RGB"))


def test_as_image_is_invariant_to_axis_order():
    volume = np.arange(2 * 3 * 5 * 6).reshape(2, 3, 5, 6)
    mask = volume[..., 0] % 7 > 1
    for axes in map("".join, itertools.permutations("ZYXC")):
        array = np.einsum(f"ZYXC->{axes}", volume)
        transposed_mask = np.einsum(f"ZYX->{axes.replace('C', '')}", mask)
        image = as_image(array, transposed_mask, axes=axes, spacing=(3, 1, 1))
        assert np.array_equal(image.values, volume) and image.values.flags.c_contiguous
        assert np.array_equal(image.mask, mask) and image.spacing == (3, 1, 1)
        assert np.array_equal(from_canonical_axes(to_canonical_axes(array, axes), axes), array)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"axes": "YX"}, "name 2 axes"),
        ({"axes": "NYX"}, "not a stack"),
        ({"mask": np.ones((4, 5))}, "must be a 3-D array"),
        ({"mask": np.ones((6, 5, 4))}, "transposed"),
        ({"mask": "mask.png"}, "numbers"),
        ({"spacing": (1, 1)}, "Z,Y,X"),
        ({"spacing": (1, 0, 1)}, "positive"),
        ({"spacing": 2}, "positive"),
        ({"value_range": (5, 5)}, "LOW,HIGH"),
        ({"value_range": (0, np.nan)}, "LOW,HIGH"),
    ],
)
def test_as_image_names_invalid_volume_argument(options, message):
    with pytest.raises(InputError, match=message):
        as_image(np.zeros((4, 5, 6)), **{"axes": "ZYX"} | options)
