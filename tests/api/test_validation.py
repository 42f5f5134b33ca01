"""Invalid arguments are named, and Pillow masks are decoded like mask files."""

import numpy as np
import pytest
import tifffile
from matplotlib.image import imsave
from PIL import Image

import qemsp_cli
from qemsp_cli.errors import InputError
from qemsp_cli.notices import InputWarning
from tests.helpers import make_disc, make_photo
from tests.io.test_label_decoder import write_palette_image

DISC = make_disc()
CLASSES = np.uint8(DISC * (1 + make_disc(radius=9)))
QUPATH_COLORS = [[255] * 3, [255, 0, 0], [50] * 3]
ONE_REGION = np.ones(DISC.shape, int)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda image: qemsp_cli.segment(image, 100, 10), "preset must be one of"),
        (lambda image: qemsp_cli.segment(image, 2.5), "k must be an integer"),
        (lambda image: qemsp_cli.segment(image, [10, 20]), "k must be an integer"),
        (lambda image: qemsp_cli.segment(image, np.array([10, 20])), "k must be an integer"),
        (lambda image: qemsp_cli.segment(image, 10, size=30), "not both"),
        (lambda image: qemsp_cli.segment(image, size=np.nan), "size must be a number"),
        (lambda image: qemsp_cli.segment(image, compactness=None), "compactness must be a number"),
        (lambda image: qemsp_cli.segment(image, compactness="4"), "compactness must be a number"),
        (lambda image: qemsp_cli.segment(image, min_size=0), "min_size"),
        (lambda image: qemsp_cli.segment(image, threads="2"), "threads"),
        (lambda image: qemsp_cli.segment(image, start_label=2), "start_label"),
        (lambda image: qemsp_cli.segment(image, bands=[3, 2]), "index the array"),
        (lambda image: qemsp_cli.segment(image, axes=2), "axes"),
        (lambda image: qemsp_cli.segment(image, keep_ids=True), "without init"),
        (lambda image: qemsp_cli.segment(image, init="labels.png"), "init must be an array"),
        (lambda image: qemsp_cli.segment(image, init=image[:9, :9, 0]), "must be equal"),
        (lambda image: qemsp_cli.segment(image, depth=image[:9, :9, 0]), "must be equal"),
        (lambda image: qemsp_cli.segment(image, axes="YXC", depth=image), "must have the axes YX"),
        (lambda image: qemsp_cli.segment("photo.png"), "image"),
        (lambda image: qemsp_cli.segment([image, image[:9]], axes="NYXC"), "same shape"),
        (lambda image: qemsp_cli.segment([image] * 3, axes="NYXC", mask=[image[..., 0]] * 2), "has 2 images"),
        (lambda image: qemsp_cli.segment_sweep(image, 5), r"a list, such as \[5\]"),
        (lambda image: qemsp_cli.watershed_sweep(image, 5), "a list"),
        (lambda image: qemsp_cli.watershed(image, 5, 1.5), "prefilter"),
        (lambda image: qemsp_cli.meanshift(image, min_size=None), "min_size"),
        (lambda image: qemsp_cli.felzenszwalb(image, sigma=-1), "sigma"),
        (lambda image: qemsp_cli.cluster_sweep(image, 5), "a list"),
        (lambda image: qemsp_cli.cluster(image, None), "cutoff"),
        (lambda image: qemsp_cli.cluster(image, linkage=["ward"]), "linkage"),
        (lambda image: qemsp_cli.saliency(image, k=None), "k must be"),
    ],
)
def test_invalid_argument_is_named_in_error(call, message):
    with pytest.raises(InputError, match=message):
        call(make_photo())


def test_segment_accepts_numpy_scalars():
    labels = qemsp_cli.segment(make_photo(), np.int64(20), compactness=np.float32(4), iterations=np.array(1))
    assert np.array_equal(labels, qemsp_cli.segment(make_photo(), 20, compactness=4, iterations=1))


@pytest.fixture(params=["palette", "bool_tiff", "transparent_index", "alpha_only", "rgb", "masked_array"])
def mask(request, tmp_path):
    match request.param:
        case "palette":
            return Image.open(write_palette_image(tmp_path / "a.png", CLASSES, QUPATH_COLORS))
        case "bool_tiff":
            tifffile.imwrite(tmp_path / "a.tif", DISC)
            return Image.open(tmp_path / "a.tif")
        case "transparent_index":
            image = Image.open(write_palette_image(tmp_path / "a.png", 2 - DISC, QUPATH_COLORS))
            image.info["transparency"] = 2
            return image
        case "alpha_only":
            return Image.fromarray(np.uint8(np.dstack([0 * ONE_REGION, 255 * DISC])))
        case "rgb":
            return Image.fromarray(np.uint8([[0, 0, 0], [0, 0, 9], [9, 0, 0]])[CLASSES])
    return np.ma.masked_array(ONE_REGION, ~DISC)


def test_mask_selects_its_stored_nonzero_pixels(mask):
    assert np.array_equal(qemsp_cli.paint(ONE_REGION, [1], mask=mask), DISC)
    assert np.array_equal(qemsp_cli.segment(make_photo(0, DISC.shape), k=4, mask=mask) != 0, DISC)
    assert qemsp_cli.polygons(ONE_REGION, mask=mask) == qemsp_cli.polygons(ONE_REGION, mask=DISC)
    assert qemsp_cli.evaluate_saliency(1.0 * DISC, ONE_REGION, mask=mask)["mae"] == 0


def test_ambiguous_mask_is_rejected(tmp_path):
    imsave(tmp_path / "viridis.png", DISC)
    write_palette_image(tmp_path / "gray.png", DISC, [[255] * 3, [0] * 3])
    for name, message in (("viridis.png", "no black or transparent pixel"), ("gray.png", "ambiguous")):
        with Image.open(tmp_path / name) as image, pytest.raises(InputError, match=message):
            qemsp_cli.paint(ONE_REGION, [1], mask=image)


def test_evaluate_saliency_treats_nonzero_ids_as_salient(tmp_path):
    for truth in (CLASSES, Image.open(write_palette_image(tmp_path / "a.png", CLASSES, QUPATH_COLORS))):
        assert qemsp_cli.evaluate_saliency(1.0 * DISC, truth)["mae"] == 0


def test_pool_does_not_average_classes_silently(tmp_path):
    with Image.open(write_palette_image(tmp_path / "a.png", 2 * ~DISC, QUPATH_COLORS)) as image:
        assert qemsp_cli.pool(ONE_REGION, image).tolist() == [2]
        with pytest.raises(InputError, match="reduce='majority'"):
            qemsp_cli.pool(ONE_REGION, image, "mean")
    with pytest.warns(InputWarning, match="reduce='majority'"):
        assert qemsp_cli.pool(ONE_REGION, CLASSES).tolist() == pytest.approx([CLASSES.mean()])
