"""Features and intensities are invariant to an image's encoding and robust to outliers."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from skimage.color import rgb2lab

import qemsp_cli
from qemsp_cli.core.color import STEPS_PER_UNIT, compute_features
from qemsp_cli.core.image import as_image
from qemsp_cli.core.scaling import (
    IDENTITY_SCALING,
    find_unscaled_images,
    resolve_scaling,
    scale_intensities,
    to_display_uint8,
)
from tests.core.scenes import (
    ENCODINGS,
    SPARSE_IMAGES,
    compute_array_features,
    compute_asa,
    make_gray_image,
    make_textured_scene,
)
from tests.helpers import assert_partition, make_disc, make_photo

AFFINE_ENCODINGS = {
    "times 12 plus 100": lambda image: image * np.uint16(12) + np.uint16(100),
    "negative": lambda image: image * np.int16(3) - np.int16(1000),
    "tiny": lambda image: image * 1e-30,
    "far from 0": lambda image: image + 1e9,
    "three channels": lambda image: np.dstack([image] * 3),
}


def compute_lightness(image, **options):
    return compute_array_features(image, **options)[..., 0] / STEPS_PER_UNIT


def compute_object_iou(labels, expected):
    """Return the IoU of an object's mask with the superpixels whose majority it covers."""
    overlap = np.bincount(labels[expected], minlength=labels.max() + 1)
    actual = (2 * overlap > np.bincount(labels.ravel()))[labels]
    return (actual & expected).sum() / (actual | expected).sum()


def make_ct_phantom():
    head, brain = make_disc((256, 256), 110), make_disc((256, 256), 98)
    lesion = np.roll(make_disc((256, 256), 18), (30, -20), (0, 1))
    hounsfield = np.select([lesion, brain, head], [70, 35, 1100], -1000)
    return (
        np.rint(hounsfield + np.random.default_rng(0).normal(0, 5, hounsfield.shape)).astype(np.int16),
        brain,
        lesion,
    )


@pytest.mark.parametrize("encoding", [*ENCODINGS, *AFFINE_ENCODINGS])
def test_gray_features_are_invariant_to_dtype_and_range(encoding):
    for image in (make_gray_image(), make_gray_image(1) // 20, make_disc().astype(np.uint8), *SPARSE_IMAGES):
        error = np.abs(
            compute_array_features((ENCODINGS | AFFINE_ENCODINGS)[encoding](image))
            - compute_array_features(image)
        ).max()
        assert error <= (encoding == "float32 to 1")  # that encoding is lossy


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_color_features_are_cielab_in_any_encoding(encoding):
    for image in (make_photo(), make_photo() // 5, make_photo() // 64 * 64):
        assert np.abs(compute_array_features(image)[..., :3] / STEPS_PER_UNIT - rgb2lab(image)).max() < 0.05
        assert np.array_equal(
            compute_array_features(ENCODINGS[encoding](image)), compute_array_features(image)
        )


def test_display_scaling_gives_cielab_for_gray():
    actual = (
        compute_features(as_image(make_gray_image() / 255), display_scaling=True)[..., :3] / STEPS_PER_UNIT
    )
    assert np.abs(actual - rgb2lab(np.dstack([make_gray_image()] * 3))).max() < 0.05
    assert np.array_equal(scale_intensities(as_image(make_gray_image() / 255))[..., 0], make_gray_image())


@pytest.mark.parametrize("image", [make_gray_image(), make_photo(0, (120, 160))], ids=["gray", "color"])
@pytest.mark.parametrize(
    ("encoding", "fill"),
    [("times 16", 65535), ("float32 to 1", 9999), ("float32 to 1", -3.4e38), ("float64 to 1", -1.79e308)],
)
@pytest.mark.parametrize("row_count", [1, 4, 80])
def test_fill_value_preserves_contrast(image, encoding, fill, row_count):
    filled = ENCODINGS[encoding](image)
    filled[:row_count] = fill
    actual, expected = compute_lightness(filled), compute_lightness(image[row_count:])
    assert actual[row_count:].std() > 0.95 * expected.std()
    assert np.corrcoef(actual[row_count:].ravel(), expected.ravel())[0, 1] > 0.999
    assert abs(actual[0, 0] - 50) > np.abs(expected - 50).max()


def test_hot_pixels_preserve_contrast():
    generator = np.random.default_rng(0)
    is_hot = generator.random(make_gray_image().shape) < 0.003
    image = np.where(
        is_hot, generator.integers(20_000, 65_536, is_hot.shape), make_gray_image() * np.uint16(16)
    )
    assert np.abs(compute_lightness(image) - compute_lightness(make_gray_image()))[~is_hot].max() < 3


@pytest.mark.parametrize("image", SPARSE_IMAGES)
@pytest.mark.parametrize("fill", [False, True])
def test_rare_bright_objects_keep_their_structure(image, fill):
    counts = image * np.uint16(12) + np.uint16(100)
    counts[: 4 * fill] = 65535
    actual = compute_lightness(counts)
    background = image[10:90] < 90
    cytoplasm, nucleus = actual[image == 90].mean(), actual[image == 200].mean()
    noise = actual[10:90][background].std()
    assert nucleus - cytoplasm > max(noise, 5) and cytoplasm - actual[10:90].mean() > max(10 * noise, 20)


@pytest.mark.parametrize("preset", ["fast", "best", "paper"])
def test_segment_finds_nucleus_in_small_bright_cell(preset):
    cell, nucleus = make_disc((512, 512), 20), make_disc((512, 512), 10)
    counts = np.random.default_rng(0).poisson(np.select([nucleus, cell], [3000, 800], 100)).astype(np.uint16)
    assert compute_object_iou(qemsp_cli.segment(counts, 500, preset), nucleus) > 0.95
    rendered = to_display_uint8(as_image(counts))[..., 0]
    assert rendered[nucleus].mean() > rendered[cell & ~nucleus].mean() + 30


def test_tone_curve_preserves_soft_tissue_contrast():
    hounsfield, brain, lesion = make_ct_phantom()
    actual = compute_lightness(hounsfield)
    step = actual[lesion].mean() - actual[brain & ~lesion].mean()
    noise = actual[brain & ~lesion].std()
    assert step > 5 and step > 6 * noise  # linear scaling gives 1.7; the data's step is 7 sigma


def test_value_range_is_linear_and_clips():
    hounsfield = make_ct_phantom()[0]
    actual = scale_intensities(as_image(hounsfield, value_range=(0, 85)))[..., 0]
    assert actual == pytest.approx((hounsfield * 3).clip(0, 255), abs=0.02)


@given(st.integers(0, 99), st.sampled_from([1, 2, 3, 5]), st.floats(-8, 8), st.integers(1, 70))
def test_tone_curve_is_monotonic(seed, mode_count, exponent, side):
    generator = np.random.default_rng(seed)
    centers = generator.standard_cauchy(mode_count) ** 3
    image = (generator.choice(centers, (side, 50)) + generator.normal(0, seed % 3, (side, 50))) * 10**exponent
    actual = compute_lightness(image).ravel()[image.ravel().argsort()]
    assert np.diff(actual).min() >= -2 / STEPS_PER_UNIT
    assert np.ptp(actual) > 1 or np.ptp(image) == 0


@pytest.mark.parametrize("dtype", [np.uint16, np.int32, np.float32])
@pytest.mark.parametrize("offsets", [(0, 5000, 20000), (3000, 0, 1000)])
def test_segment_ignores_channel_offsets(dtype, offsets):
    image = make_textured_scene()
    assert compute_asa(image.astype(dtype) + np.array(offsets, dtype)) > compute_asa(image) - 0.005


@pytest.mark.parametrize("band_count", [1, 3, 5, 9])
def test_segment_accepts_values_near_the_largest_float(band_count):
    truth = make_disc()
    values = (truth[..., np.newaxis] + np.random.default_rng(0).random((96, 96, band_count)) / 20) * 1e308
    assert_partition(qemsp_cli.segment(values, 20), 20)
    assert compute_asa(values, truth, k=20) > 0.99


@pytest.mark.parametrize("shape", [(1, 1), (1, 1, 3), (1, 1, 300), (2, 1, 7), (60, 60), (60, 60, 7)])
@pytest.mark.parametrize("value", [0, 1e300, np.nan])
def test_constant_and_empty_images_have_constant_features(shape, value):
    image = as_image(np.full(shape, value), bands=shape[-1] > 3)
    for actual in (compute_features(image), scale_intensities(image), to_display_uint8(image)):
        assert (actual == actual[0, 0]).all()


def test_nuclei_labels_are_invariant_to_sensor_encoding(data_directory):
    paths = sorted((data_directory / "science" / "nuclei_fluo" / "images").iterdir())
    assert paths
    for path in paths:
        image = np.array(Image.open(path).convert("L"))
        counts = AFFINE_ENCODINGS["times 12 plus 100"](image)
        assert np.array_equal(qemsp_cli.segment(counts, 200), qemsp_cli.segment(image, 200))


def test_to_display_uint8_stretches_only_low_contrast_measurements():
    for image in (make_photo(), make_photo() // 3, make_gray_image()):
        assert np.array_equal(to_display_uint8(as_image(image / 255)), np.atleast_3d(image))
    assert to_display_uint8(as_image(np.float32(make_gray_image() // 4))).max() == 255


def test_find_unscaled_images_matches_resolve_scaling():
    stack = np.array([make_photo(), make_photo() // 20, make_photo()[..., [0, 0, 0]], make_photo(1)])
    expected = [resolve_scaling(as_image(image)) is IDENTITY_SCALING for image in stack]
    assert find_unscaled_images(stack).tolist() == expected == [True, False, False, True]
