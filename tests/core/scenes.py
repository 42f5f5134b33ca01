"""Synthetic images and label maps for the tests of the core package."""

import numpy as np
from hypothesis import strategies as st

import qemsp_cli
from qemsp_cli.core.color import compute_features
from qemsp_cli.core.image import as_image
from qemsp_cli.core.labeling import renumber_labels
from tests.helpers import make_disc, make_photo, make_random_labels

TRUTH = make_random_labels(0, (40, 50), 6).repeat(4, axis=0).repeat(4, axis=1)


LABEL_MAPS = st.builds(
    lambda seed, height, width, count: renumber_labels(
        np.random.default_rng(seed).integers(count, size=(height, width))
    )[0],
    st.integers(0, 999),
    st.integers(1, 14),
    st.integers(1, 14),
    st.integers(1, 6),
)


ENCODINGS = {
    "times 16": lambda image: image * np.uint16(16),
    "times 257": lambda image: image * np.uint16(257),
    "float64 to 1": lambda image: image / 255,
    "float32 to 1": lambda image: image / np.float32(255),
    "float32": lambda image: image.astype(np.float32),
    "float16": lambda image: image.astype(np.float16),
    "big-endian": lambda image: image.astype(">u2"),
}


def compute_array_features(image, *arguments, **options):
    return compute_features(as_image(image, *arguments, **options))


def make_gray_image(seed=0):
    return make_photo(seed, (120, 160))[..., 1]


def make_sparse_image(make_background):
    """Return a uint8 image in which two-tone discs cover 0.05% of the pixels."""
    image = make_background((768, 768))
    for top, left in ((100, 130), (420, 600)):
        patch = image[top : top + 24, left : left + 24]
        patch[make_disc(patch.shape, 7)], patch[make_disc(patch.shape, 4)] = 90, 200
    return image.astype(np.uint8)


SPARSE_IMAGES = [
    make_sparse_image(np.zeros),
    make_sparse_image(lambda shape: np.random.default_rng(0).poisson(0.1, shape)),
    make_sparse_image(lambda shape: np.random.default_rng(0).poisson(8, shape)),
]


def make_spectral_image(material_count, band_count, shape=(96, 96)):
    """Return noisy bands with one random spectrum per material, and the map of material ids."""
    generator = np.random.default_rng(0)
    material_ids = make_random_labels(0, shape, material_count) - 1
    spectra = generator.normal(size=(material_count, band_count))
    return spectra[material_ids] + generator.normal(0, 0.2, (*shape, band_count)), material_ids


def make_textured_scene():
    """Return a uint8 RGB image whose regions, those of TRUTH, differ by little more than their noise."""
    generator = np.random.default_rng(0)
    colors = generator.integers(60, 160, (7, 3))[TRUTH]
    return (colors + generator.normal(0, 4, colors.shape)).astype(np.uint8)


def compute_asa(image, truth=TRUTH, k=200, **options):
    return qemsp_cli.evaluate(qemsp_cli.segment(image, k, **options), truth)["asa"]
