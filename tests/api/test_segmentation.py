"""The `init` and `keep_ids` parameters of `segment`, and `hierarchy`."""

import numpy as np
import pytest
from scipy.cluster.hierarchy import is_valid_linkage
from skimage.segmentation import slic

import qemsp_cli
from qemsp_cli.api.image_arguments import ImageArguments
from qemsp_cli.errors import InputError
from tests.helpers import assert_partition, make_disc, make_photo

IMAGES = np.random.default_rng(0).integers(0, 256, (12, 8, 10, 3), np.uint8)
LABELS = np.broadcast_to(np.arange(10) // 5 + 1, (12, 8, 10))


def test_segment_rejects_k_that_differs_from_init():
    init = qemsp_cli.segment(make_photo(), 50)
    with pytest.raises(InputError, match="init has 50 regions"):
        qemsp_cli.segment(make_photo(), 10, init=init)
    assert_partition(qemsp_cli.segment(make_photo(), 50, init=init), 50)


@pytest.mark.parametrize(("image", "init", "axes"), [(IMAGES[0], LABELS[0], None), (IMAGES, LABELS, "NYXC")])
def test_segment_checks_k_against_init_before_segmenting(monkeypatch, image, init, axes):
    assert qemsp_cli.segment(image, 2, init=init, axes=axes).max() == 2
    assert qemsp_cli.segment(image, 1, init=init, mask=init == 2, axes=axes).max() == 1
    monkeypatch.delattr(ImageArguments, "generate_labels")
    with pytest.raises(InputError, match="k is 5, but init has 2 regions"):
        qemsp_cli.segment(image, 5, init=init, axes=axes)


@pytest.mark.parametrize("preset", ["fast", "paper"])
def test_init_ids_are_renumbered_unless_keep_ids(preset):
    init = slic(make_photo(), 30, 40, start_label=0) * 7 - 3
    labels = qemsp_cli.segment(make_photo(), preset=preset, init=init)
    assert_partition(labels, len(np.unique(init)))
    restored = qemsp_cli.segment(make_photo(), preset=preset, init=init, keep_ids=True)
    assert np.array_equal(restored, np.unique(init)[labels - 1])
    assert 0.7 < np.mean(restored == init) < 1


def test_keep_ids_supports_split_regions_and_stacks():
    init = np.kron([[5, 9], [20, 2]], np.ones((24, 32), int))
    mask = np.ones((48, 64), bool)
    mask[:8, 7] = mask[7, :8] = False
    restored = qemsp_cli.segment(make_photo(), init=init, mask=mask, keep_ids=True)
    assert (restored[:8, :8] == 5).all() and set(restored.ravel()) == {2, 5, 9, 20}
    stack_labels = qemsp_cli.segment(
        [make_photo()] * 2, init=[init, init + 1], mask=[mask] * 2, axes="NYXC", keep_ids=True
    )
    assert np.array_equal(stack_labels, [restored, restored + 1])
    with pytest.raises(InputError, match="int32"):
        qemsp_cli.segment(make_photo(), init=init << 40, keep_ids=True)


def test_hierarchy_follows_start_label_and_axes():
    mask = make_disc((48, 64), 20)
    canonical = qemsp_cli.hierarchy(make_photo(), 40, mask=mask)
    transposed = qemsp_cli.hierarchy(make_photo().T, 40, mask=mask.T, axes="CXY", start_label=0)
    assert np.array_equal(canonical.cut(40), qemsp_cli.segment(make_photo(), 40, mask=mask))
    for k in (9, 9, 40, 40):
        assert np.array_equal(transposed.cut(k), canonical.cut(k).T - 1)
    assert canonical.k == 40 and is_valid_linkage(canonical.linkage)
    with pytest.raises(InputError, match="from 1 to 40"):
        canonical.cut(41)
