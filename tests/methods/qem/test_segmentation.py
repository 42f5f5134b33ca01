"""The guarantees of `segment` on 2-D images: count, connectivity, masks, determinism and input types."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from skimage.measure import label

import qemsp_cli
from qemsp_cli.core import scratch
from qemsp_cli.core.image import as_image
from qemsp_cli.core.streaming import StreamedImage
from qemsp_cli.errors import InputError
from qemsp_cli.methods.qem.fused import make_fused_plan
from qemsp_cli.methods.qem.parameters.presets import FAST
from qemsp_cli.methods.qem.segmentation import generate_superpixels
from qemsp_cli.settings import Qem
from tests.helpers import (
    PRESETS,
    TUNED_PRESETS,
    assert_partition,
    image_strategy,
    make_blobs,
    make_disc,
    make_photo,
    make_random_labels,
)

all_presets = pytest.mark.parametrize("preset", PRESETS)
tuned_presets = pytest.mark.parametrize("preset", TUNED_PRESETS)


@all_presets
@given(image=image_strategy(), fraction=st.sampled_from([0, 0.002, 0.01, 0.05, 0.3, 0.9, 1, 2]))
def test_segment_returns_exactly_k_connected_superpixels(preset, image, fraction):
    pixel_count = image.shape[0] * image.shape[1]
    k = max(round(fraction * pixel_count), 1)
    assert_partition(qemsp_cli.segment(image, k, preset), min(k, pixel_count))


@all_presets
@pytest.mark.parametrize(
    ("shape", "k"), [((1, 1), 1), ((1, 300), 7), ((300, 1), 300), ((2, 3000), 3), ((500, 3), 2)]
)
def test_segment_partitions_thin_images(preset, shape, k):
    assert_partition(qemsp_cli.segment(make_photo(0, shape), k, preset), k)


@all_presets
@given(
    image=image_strategy(70),
    k=st.integers(1, 60),
    seed=st.integers(0, 99),
    smoothness=st.sampled_from([0, 2, 9]),
)
def test_segment_partitions_mask_and_ignores_masked_pixels(preset, image, k, seed, smoothness):
    mask = make_blobs(seed, image.shape[:2], smoothness)
    labels = qemsp_cli.segment(image, k, preset, mask=mask)
    component_count = label(mask, connectivity=1).max()
    assert_partition(labels, min(max(k, component_count), mask.sum()), mask)
    altered = np.where(mask[..., np.newaxis], image, 255 - image)
    assert np.array_equal(labels, qemsp_cli.segment(altered, k, preset, mask=mask))


def test_segment_masks_transparent_and_nan_pixels():
    image = make_photo(0, (96, 96))
    mask = make_disc()
    expected = qemsp_cli.segment(image, 30, mask=mask)
    with_alpha = np.dstack([image, mask.astype(np.uint8)])
    with_nan = np.where(mask[..., np.newaxis], image / 255, np.nan)
    assert np.array_equal(qemsp_cli.segment(with_alpha, 30), expected)
    assert np.array_equal(qemsp_cli.segment(with_nan, 30), expected)


@tuned_presets
def test_labels_are_independent_of_thread_count(preset):
    image = np.tile(make_photo(0, (250, 310)), (7, 6, 1))
    expected = qemsp_cli.segment(image, 900, preset, threads=1)
    assert np.array_equal(qemsp_cli.segment(image, 900, preset, threads=3), expected)


@all_presets
@pytest.mark.parametrize("image", [make_photo(), make_photo() // 64 * 64], ids=["photo", "many ties"])
def test_segment_sweep_equals_separate_calls(preset, image):
    for k, labels in qemsp_cli.segment_sweep(image, [5, 80, 20, 2000], preset):
        assert np.array_equal(labels, qemsp_cli.segment(image, k, preset))


@pytest.mark.parametrize(
    ("shape", "k"), [((32, 32), 75), ((64, 61), 100), ((50, 47), 2000), ((100, 90), 130)]
)
def test_fused_kernel_equals_staged_pipeline(shape, k):
    assert make_fused_plan(shape, 3, (1.0, 1.0), k, Qem())
    image = as_image(make_photo(k, shape))
    [(_, fused)] = generate_superpixels(image, [k], Qem())
    [(_, staged)] = generate_superpixels(image, [k], Qem(), parameters=FAST)
    assert np.array_equal(fused, staged)


@tuned_presets
@pytest.mark.parametrize("is_masked", [False, True])
def test_streamed_labels_equal_in_memory_labels(preset, is_masked, tmp_path, monkeypatch):
    monkeypatch.setattr(scratch, "_MIN_FILE_BYTES", 1000)
    image = make_photo(0, (150, 200))
    mask = make_blobs(0, (150, 200), 9) | (not is_masked)
    mask[:40] = True
    streamed = StreamedImage(lambda top, bottom: (image[top:bottom], mask[top:bottom]), mask.shape)
    streamed.strip_rows = 32
    fractions = []
    with scratch.use_scratch_directory(tmp_path):
        [(_, labels)] = generate_superpixels(streamed, [70], Qem(preset), progress=fractions.append)
    assert np.array_equal(labels, qemsp_cli.segment(image, 70, preset, mask=mask))
    assert fractions == sorted(fractions)
    assert fractions[-1] == 1
    assert not list(tmp_path.iterdir())


@all_presets
def test_initial_labels_are_made_connected_and_refined(preset):
    image = make_photo()
    initial_labels = make_random_labels(3, (48, 64), 12) * 1000 - 1000
    labels = qemsp_cli.segment(image, preset=preset, init=initial_labels)
    assert_partition(labels, len(np.unique(initial_labels)))
    unrefined = qemsp_cli.segment(image, preset=preset, init=initial_labels, iterations=0)
    baseline = qemsp_cli.evaluate(unrefined, image=image)["ev"]
    assert qemsp_cli.evaluate(labels, image=image)["ev"] > baseline + 0.05


def make_disc_encodings():
    """Return one noisy disc in several dtypes and value ranges, by name."""
    signal = make_disc() + np.random.default_rng(0).normal(0, 0.1, (96, 96))
    twelve_bit = (1000 + 600 * signal).astype(np.uint16)
    with_hot_pixel = twelve_bit.copy()
    with_hot_pixel[3, 5] = 65535
    bands = np.random.default_rng(1).normal(0, 0.1, (96, 96, 8))
    bands[..., 6] = signal
    with_nodata = signal * 30 + 200
    with_nodata[:3] = -9999
    return {
        "12 bits": twelve_bit,
        "hot pixel": with_hot_pixel,
        "small floats": (1 + signal) * 1e-4,
        "negative floats": signal * 30 - 400,
        "negative integers": (signal * 30 - 400).astype(np.int16),
        "one band of eight": bands,
        "dark": (6 + 4 * signal).astype(np.uint8),
        "nodata": with_nodata,
    }


DISC_ENCODINGS = make_disc_encodings()


@all_presets
@pytest.mark.parametrize("encoding", DISC_ENCODINGS)
def test_segment_finds_disc_in_any_value_range(preset, encoding):
    image = DISC_ENCODINGS[encoding]
    disc = make_disc()
    labels = qemsp_cli.segment(image, 20, preset)
    assert qemsp_cli.evaluate(labels, disc)["asa"] > 0.99
    rendered = qemsp_cli.render(np.ones_like(labels), image).astype(float)
    assert np.abs(rendered[disc].mean(axis=0) - rendered[~disc].mean(axis=0)).max() > 40


def test_labels_are_independent_of_dtype_and_memory_layout():
    image = make_photo()
    readonly = np.asfortranarray(image)
    readonly.flags.writeable = False
    expected = qemsp_cli.segment(image, 30)
    variants = (image * np.uint16(257), image / 255, image.astype(np.float32), image.astype(int), readonly)
    for variant in variants:
        assert np.array_equal(qemsp_cli.segment(variant, 30), expected)
    gray = image[..., 0]
    assert np.array_equal(qemsp_cli.segment(gray, 30), qemsp_cli.segment(np.dstack([gray] * 3), 30))
    assert np.array_equal(image, make_photo())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 0}, "k must be"),
        ({"k": 2.5}, "k must be"),
        ({"preset": "quick"}, "preset"),
        ({"compactness": np.nan}, "compactness"),
        ({"mask": np.ones((64, 48))}, "transposed"),
        ({"depth": np.ones((5, 5))}, r"depth map has shape \(5, 5\)"),
        ({"init": np.ones((48, 64)) / 2}, "must contain integers"),
        ({"threads": 0}, "threads"),
    ],
)
def test_segment_rejects_invalid_arguments(options, message):
    with pytest.raises(InputError, match=message):
        qemsp_cli.segment(make_photo(), **options)


def test_segment_rejects_channels_first_without_axes():
    with pytest.raises(InputError, match="channels first"):
        qemsp_cli.segment(make_photo().transpose(2, 0, 1))


def test_segment_converts_cmyk_pillow_image():
    image = make_photo()
    assert np.array_equal(qemsp_cli.segment(Image.fromarray(image).convert("CMYK")), qemsp_cli.segment(image))


@all_presets
def test_swapping_terminates_without_iteration_limit(preset):
    assert_partition(qemsp_cli.segment(make_photo(0, (150, 200)), 90, preset, iterations=10**12), 90)
