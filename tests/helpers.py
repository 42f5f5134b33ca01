"""Image generators, assertions and file helpers that many tests share."""

import csv

import imageio.v3 as iio
import numpy as np
from hypothesis import strategies as st
from scipy import ndimage
from skimage.measure import label

PRESETS = ("fast", "best", "paper")
TUNED_PRESETS = ("fast", "best")


def make_photo(seed=0, shape=(48, 64)):
    """Return a (*shape, 3) uint8 image of colored patches with smooth outlines and Gaussian noise."""
    rng = np.random.default_rng(seed)
    fields = ndimage.gaussian_filter(rng.normal(size=(*shape, 5)), (5, 5, 0))
    colors = rng.integers(30, 226, (5, 3))[fields.argmax(axis=2)]
    return (colors + rng.normal(0, 5, colors.shape)).clip(0, 255).astype(np.uint8)


def make_disc(shape=(96, 96), radius=29):
    """Return the boolean mask of a slightly off-center disc, with `radius` in pixels."""
    y, x = np.indices(shape)
    return np.hypot(y - shape[0] * 0.47, x - shape[1] * 0.53) < radius


@st.composite
def image_strategy(draw, max_side=40):
    """Draw a constant, noise, checkerboard or photo-like RGB uint8 image with sides up to `max_side`."""
    shape = (draw(st.integers(1, max_side)), draw(st.integers(1, max_side)))
    pattern = draw(st.sampled_from(["constant", "noise", "checkerboard", "photo"]))
    seed = draw(st.integers(0, 99))
    if pattern == "photo":
        return make_photo(seed, shape)
    if pattern == "noise":
        return np.random.default_rng(seed).integers(0, 256, (*shape, 3), np.uint8)
    if pattern == "constant":
        return np.full((*shape, 3), seed, np.uint8)
    checkerboard = (np.indices(shape) // (1 + seed % 4)).sum(axis=0) % 2
    return np.dstack([checkerboard * 255] * 3).astype(np.uint8)


def make_blobs(seed, shape, smoothness=2):
    """Return a random boolean mask: noise thresholded after a blur with sigma `smoothness`."""
    return ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), smoothness) > 0


def make_random_labels(seed, shape, count):
    """Return a 2-D int32 map of labels from 1 to at most `count`, which may be disconnected."""
    fields = np.random.default_rng(seed).normal(size=(*shape, count))
    return ndimage.gaussian_filter(fields, (2, 2, 0)).argmax(axis=2).astype(np.int32) + 1


def assert_partition(labels, k, mask=True):
    """Assert that `labels` is int32, covers exactly `mask`, and holds 4-connected regions 1..k."""
    assert labels.dtype == np.int32
    assert np.array_equal(labels != 0, np.broadcast_to(mask, labels.shape))
    assert np.array_equal(np.unique(labels[labels != 0]), np.arange(1, k + 1))
    assert label(labels, connectivity=1).max() == k


def assert_same_regions(first, second):
    """Assert that two label maps are equal up to renumbering."""
    pair_count = np.unique(np.stack([first.ravel(), second.ravel()]), axis=1).shape[1]
    assert pair_count == len(np.unique(first)) == len(np.unique(second))


def save_image(path, pixels):
    """Write `pixels` to `path`, creating its parent directories, and return `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    iio.imwrite(path, pixels)
    return path


def read_csv_rows(path):
    """Return the rows of a CSV file as dictionaries."""
    with open(path, encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def read_directory(directory):
    """Return every file's bytes by relative path; for a manifest, its rows without the timings."""
    contents = {}
    for path in directory.rglob("*"):
        name = path.relative_to(directory).as_posix()
        if path.name == "segments.csv":
            contents[name] = [row | {"seconds": ""} for row in read_csv_rows(path)]
        elif path.is_file() and path.name != ".lock":
            contents[name] = path.read_bytes()
    return contents
