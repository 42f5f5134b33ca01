"""Windows of a streamed image are scaled like the full image."""

import numpy as np
import pytest

from qemsp_cli.core import streaming
from qemsp_cli.core.color import compute_features
from qemsp_cli.core.streaming import StreamedImage
from tests.core.scenes import SPARSE_IMAGES, compute_array_features, make_gray_image
from tests.helpers import make_blobs, make_photo


@pytest.mark.parametrize("is_masked", [False, True])
@pytest.mark.parametrize(
    "image",
    [
        make_photo(0, (200, 90)),
        make_gray_image(),
        make_gray_image() * 0.37,
        SPARSE_IMAGES[0],
        np.dstack([make_photo(seed) for seed in range(4)]),
    ],
    ids=["color", "gray", "float", "sparse", "bands"],
)
def test_window_features_match_full_image(image, is_masked, monkeypatch):
    monkeypatch.setattr(streaming, "_STRIP_BYTES", image.nbytes // 5)
    mask = np.ones(image.shape[:2], bool)
    mask[len(image) // 3 :] = make_blobs(0, mask.shape)[len(image) // 3 :] | (not is_masked)
    source = StreamedImage(lambda top, end: (image[top:end], mask[top:end]), mask.shape)
    windows = [source.read_rows(top, min(top + 19, len(image))) for top in range(0, len(image), 19)]
    assert np.array_equal(
        np.vstack([compute_features(window) for window in windows]), compute_array_features(image, mask)
    )
    assert source.area == mask.sum()


def test_uint8_color_is_read_in_one_pass(monkeypatch):
    image = make_photo(0, (256, 40))
    row_counts = []

    def read_rows(top, bottom):
        row_counts.append(bottom - top)
        return image[top:bottom], None

    monkeypatch.setattr(streaming, "_STRIP_BYTES", image[:16].nbytes)
    source = StreamedImage(read_rows, (256, 40))
    source.read_rows(0, 256)
    assert source.area == 256 * 40 and sum(row_counts) == 1 + 16 + 256


def test_channel_missing_from_one_window_is_not_skipped():
    image = np.dstack([make_photo(), make_photo(1)]).astype(np.float32)
    image[:2, :, 4] = np.nan
    source = StreamedImage(lambda top, bottom: (image[top:bottom], None), image.shape[:2], bands=True)
    assert (source.channel_count, source.area) == (6, 46 * 64)
