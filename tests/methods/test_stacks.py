"""The labels of a stack equal those of separate calls."""

import tracemalloc

import numpy as np
import pytest

import qemsp_cli
from qemsp_cli.errors import InputError
from qemsp_cli.methods import stacks
from qemsp_cli.methods.qem.fused import run_fused_kernel
from tests.helpers import make_blobs, make_photo

SHAPE = 20, 24
IMAGES = np.stack([make_photo(seed, SHAPE) for seed in range(7)])
MASKS = np.stack([make_blobs(seed, SHAPE, 4) for seed in range(5)] + [np.zeros(SHAPE), np.ones(SHAPE)])
# The value ranges differ, so that a shared scaling would change the labels.
GRAYS = IMAGES[..., 0] * 10.0 ** np.arange(-3, 4)[:, None, None]


@pytest.fixture(autouse=True)
def use_small_chunks(monkeypatch):
    monkeypatch.setattr(stacks, "_CHUNK_PIXELS", 1000)
    monkeypatch.setattr(stacks, "_MIN_PIXELS_PER_THREAD", 100)


def segment_separately(images, *arguments, **options):
    results = []
    for index, image in enumerate(images):
        image_arrays = {
            name: value[index] for name, value in options.items() if isinstance(value, np.ndarray)
        }
        results.append(qemsp_cli.segment(image, *arguments, **options | image_arrays))
    return results


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(
    ("images", "axes", "options"),
    [
        (IMAGES, "NYXC", {"k": 12}),
        (IMAGES, "NYXC", {"k": 1000}),
        (IMAGES, "NYXC", {"k": 40}),
        (np.ma.masked_where(np.stack([MASKS == 0] * 3, axis=-1), IMAGES), "NYXC", {"k": 40}),
        (IMAGES, "NYXC", {"k": 40, "value_range": (90, 140)}),
        (IMAGES, "NYXC", {"k": 40, "bands": True, "spacing": (1, 2)}),
        (IMAGES >> np.arange(7, dtype=np.uint8)[:, None, None, None], "NYXC", {"size": 12}),
        (GRAYS, "NYX", {"k": 40}),
        (IMAGES, "NYXC", {"k": 12, "preset": "best", "compactness": 4, "start_label": 0}),
        (IMAGES, "NYXC", {"k": 12, "preset": "paper"}),
        (IMAGES, "NYXC", {"size": 30, "mask": MASKS}),
        (IMAGES, "NYXC", {"k": 12, "bands": True}),
        (IMAGES, "NYXC", {"k": 12, "depth": GRAYS}),
        (IMAGES, "NYXC", {"init": MASKS}),
        (IMAGES, "NYXC", {"k": 12, "features": IMAGES[::-1, ::4, ::4] / 99, "edges": MASKS}),
        (np.stack([GRAYS, GRAYS[::-1]]), "NZYX", {"k": 12}),
        (IMAGES[..., 0], "NYX", {"k": 12}),
        (GRAYS, "NYX", {"k": 12}),
        (np.ma.masked_where(MASKS == 0, GRAYS), "NYX", {"k": 12}),
    ],
)
def test_stack_labels_equal_separate_calls(images, axes, options, threads):
    labels = qemsp_cli.segment(images, axes=axes, threads=threads, **options)
    assert labels.dtype == np.int32
    assert np.array_equal(labels, segment_separately(images, axes=axes[1:], **options))


def test_stack_accepts_any_axis_order():
    expected = np.array(segment_separately(IMAGES, 12, mask=MASKS))
    assert np.array_equal(
        qemsp_cli.segment(IMAGES.transpose(0, 3, 1, 2), 12, axes="NCYX", mask=MASKS), expected
    )
    assert np.array_equal(qemsp_cli.segment(IMAGES.T, 12, axes="CXYN", mask=MASKS.T), expected.T)


def test_sweeps_and_other_methods_accept_stacks():
    results = list(qemsp_cli.segment_sweep(IMAGES, [5, 30], axes="NYXC"))
    assert [k for k, _ in results] == [30, 5]
    assert all(np.array_equal(labels, segment_separately(IMAGES, k)) for k, labels in results)
    expected = [qemsp_cli.felzenszwalb(image) for image in IMAGES]
    assert np.array_equal(qemsp_cli.felzenszwalb(IMAGES, axes="NYXC"), expected)


def test_stack_is_not_copied():
    images = np.tile(IMAGES.transpose(0, 3, 1, 2).astype(float), (150, 1, 1, 1))
    qemsp_cli.segment(images[:2], 12, axes="NCYX")
    tracemalloc.start()
    labels = qemsp_cli.segment(images, 12, axes="NCYX", threads=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < labels.nbytes + images.nbytes / 10


def test_stack_error_names_image_index():
    init = np.ones(GRAYS.shape)
    init[4, 0, 0] = 0.5
    with pytest.raises(InputError, match=r"image 4 of the stack: .*(whole numbers|integers)"):
        qemsp_cli.segment(GRAYS, axes="NYX", init=init)


def test_fused_kernel_falls_back_per_image(monkeypatch):
    def fail_first_image(features, names, plan, labels):
        needs_fallback = run_fused_kernel(features, names, plan, labels)
        labels[0] = 0
        needs_fallback[0] = True
        batch_lengths.append(len(labels))
        return needs_fallback

    batch_lengths = []
    monkeypatch.setattr(stacks, "run_fused_kernel", fail_first_image)
    assert np.array_equal(
        qemsp_cli.segment(IMAGES, 40, axes="NYXC", threads=1), segment_separately(IMAGES, 40)
    )
    assert batch_lengths == [2, 2, 2, 1]
