"""`qemsp export`, and the commands that read a pool run of classes."""

import json
import shutil
import tracemalloc
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pandas as pd
import pytest
import rasterio
from PIL import Image
from pycocotools.coco import COCO
from skimage import measure

import qemsp_cli
from tests.commands import run_qemsp
from tests.helpers import make_blobs, make_photo, make_random_labels, save_image

pytestmark = [
    pytest.mark.usefixtures("working_directory"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools"),
]
MASK = make_blobs(0, (48, 64), 9)
CLASSES = np.uint8(make_random_labels(1, (48, 64), 3) - 1)


def assert_cvat_requirements(dataset):
    """Assert what the COCO reader of cvat-ai/datumaro and CVAT's `import_dm_annotations` require."""
    categories = {category["id"]: category["name"] for category in dataset["categories"]}
    assert len(categories) == len(set(categories.values())) == len(dataset["categories"])
    assert all(type(key) is int and type(name) is str for key, name in categories.items())
    images = {image["id"]: image for image in dataset["images"]}
    assert len({image["file_name"] for image in images.values()}) == len(dataset["images"])
    for image in images.values():
        assert [type(image[key]) for key in ("id", "height", "width", "file_name")] == [int, int, int, str]
    ids = [annotation["id"] for annotation in dataset["annotations"]]
    assert len(set(ids)) == len(ids) and 0 not in ids  # an id is also the group of an annotation's polygons
    for annotation in dataset["annotations"]:
        assert {type(annotation[key]) for key in ("id", "image_id", "category_id", "iscrowd")} == {int}
        assert annotation["category_id"] in categories.keys() - {0}  # 0 is read as no label, which fails
        image = images[annotation["image_id"]]
        segmentation = annotation["segmentation"]
        if isinstance(segmentation, dict):
            assert segmentation["size"] == [image["height"], image["width"]]
            assert sum(segmentation["counts"]) == image["height"] * image["width"]
            assert sum(segmentation["counts"][1::2]) > 0
        else:
            assert segmentation and all(len(ring) >= 6 and len(ring) % 2 == 0 for ring in segmentation)


def export_run(*arguments):
    """Return the pycocotools data set of an export, and each of its annotations with its decoded mask."""
    run_qemsp("export", *arguments, "-o", "annotations.json")
    coco = COCO("annotations.json")
    assert_cvat_requirements(coco.dataset)
    return coco, [(annotation, coco.annToMask(annotation) > 0) for annotation in coco.anns.values()]


def assert_exports_classes(run, names, mask=True):
    """Assert that `run` exports as the connected components of the class `names` within `mask`."""
    coco, annotations = export_run(run)
    components = measure.label((np.unique(names, return_inverse=True)[1] + 1) * mask, connectivity=1)
    assert len(annotations) == components.max() > 0
    for index, (annotation, pixels) in enumerate(annotations, 1):
        assert np.array_equal(pixels, components == index)
        assert coco.cats[annotation["category_id"]]["name"] == names[pixels][0]
    return coco


def pool_classes(*options, values=CLASSES, file_name="values.png", segment_options=()):
    """Pool `values` over a new run into classes/, and return the path of the pooled file."""
    run_qemsp("segment", "photos/a.png", "-o", "run", "-k", 60, *segment_options)
    if values is not None:
        save_image(Path(file_name), values)
    run_qemsp("pool", "run", "--values", file_name, "--reduce", "majority", "-o", "classes", *options)
    return next(Path("classes/pooled").iterdir())


def make_difficult_labels(seed):
    """Return ids from 0 with holes, one-pixel components and diagonal contacts."""
    labels = make_random_labels(seed, (30, 41), 3 + 2 * seed).astype(np.uint16)
    labels[np.random.default_rng(seed).random(labels.shape) < seed % 3 / 12] = 0
    labels[3:8, 3:8] = 300
    labels[5, 5] = 7000
    return labels


@pytest.mark.parametrize("seed", range(6))
def test_annotations_decode_to_exactly_their_pixels(seed):
    labels = make_difficult_labels(seed)
    _, annotations = export_run(save_image(Path("a.png"), labels))
    assert [annotation["label"] for annotation, _ in annotations] == np.unique(labels).tolist()
    for annotation, pixels in annotations:
        assert np.array_equal(pixels, labels == annotation["label"])
        rows, columns = np.nonzero(pixels)
        assert annotation["bbox"] == [columns.min(), rows.min(), np.ptp(columns) + 1, np.ptp(rows) + 1]
        assert annotation["area"] == len(rows) and annotation["iscrowd"] == 0
    assert [type(annotation["segmentation"]) for annotation, _ in annotations[-2:]] == [dict, list]


@pytest.mark.parametrize("tolerance", [1, 1.5, 4])
@pytest.mark.parametrize("seed", range(6))
def test_simplified_polygons_and_runs_cover_each_pixel_once(seed, tolerance):
    labels = make_difficult_labels(seed)
    _, annotations = export_run(save_image(Path("a.png"), labels), "--simplify", tolerance)
    assert (sum(pixels for _, pixels in annotations) == 1).all()
    decoded = sum(pixels * annotation["label"] for annotation, pixels in annotations)
    assert 0.5 < np.mean(decoded == labels) < 1


def test_run_exports_text_names_and_omits_masked_pixels():
    names = ["-1.png", "007.jpg", '=SUM(1,"2").png', "sub/größe 猫.v2.png"]
    for name in names:
        save_image(Path("images", name), make_photo())
        save_image(Path("masks", name).with_suffix(".png"), MASK)
    run_qemsp("segment", "images", "-o", "run", "-k", 9, "--mask", "masks")
    coco, annotations = export_run("run")
    assert [image["file_name"] for image in coco.dataset["images"]] == names
    assert len(annotations) == 36
    assert np.array_equal(sum(pixels for _, pixels in annotations), 4 * MASK)
    expected = Path("annotations.json").read_bytes()
    assert expected.isascii()
    run_qemsp("export", "run", "-o", "directory", "-j", 2)
    assert Path("directory/annotations.json").read_bytes() == expected


def test_export_writes_to_standard_output(capfd):
    run_qemsp("export", "truth", "--images", "photos", "-o", "-")
    dataset = json.loads(capfd.readouterr().out)
    assert [image["file_name"] for image in dataset["images"]] == ["a.png", "b.png", "sub/c.png"]


def test_memory_does_not_grow_with_the_data_set():
    labels = make_random_labels(0, (96, 96), 40).astype(np.uint8)
    peaks = []
    for image_count in (1, 20, 80):  # the first loads the kernels
        for index in range(image_count):
            save_image(Path(f"maps/{index}.png"), labels)
        tracemalloc.start()
        run_qemsp("export", "maps", "-o", "a.json")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < Path("a.json").stat().st_size / 3


def test_failed_export_keeps_the_previous_file():
    export_run("truth")
    expected = Path("annotations.json").read_bytes()
    Path("truth/b.png").write_bytes(b"damaged")
    result = run_qemsp("export", "truth", "-o", "annotations.json", expected_exit_code=1)
    assert "b.png" in result.stderr and "is not written" in result.stderr
    assert Path("annotations.json").read_bytes() == expected
    assert not list(Path().glob(".partial-*"))


@pytest.mark.parametrize(
    ("options", "output", "message"),
    [
        (["-k", "5,9"], "a.json", "is a sweep"),
        (["--shard", "1/2"], "a.json", "remaining shards"),
        ([], "run/run.json", "would replace the settings"),
    ],
)
def test_export_rejects_unsuitable_runs_and_outputs(options, output, message):
    run_qemsp("segment", "photos", "-o", "run", *options)
    assert message in run_qemsp("export", "run", "-o", output, expected_exit_code=2).stderr


@pytest.mark.parametrize("axes", ["ZYX", "NYX"])
def test_export_rejects_volumes_and_stacks(axes):
    np.save("a.npy", np.stack([CLASSES] * 2))
    result = run_qemsp("export", "a.npy", "--axes", axes, "-o", "a.json", expected_exit_code=1)
    assert "only 2-D images" in result.stderr


@pytest.mark.parametrize("masked_command", ["segment", "pool"])
def test_class_0_is_distinct_from_masked_pixels(masked_command):
    options = "--mask", save_image(Path("mask.png"), MASK)
    path = pool_classes(*options) if masked_command == "pool" else pool_classes(segment_options=options)
    coco = assert_exports_classes("classes", iio.imread(path).astype(str), MASK)
    assert {key: category["name"] for key, category in coco.cats.items()} == {1: "1", 2: "2", 3: "0"}
    assert export_run(path)[0].dataset == coco.dataset
    Path("mask.png").unlink()
    shutil.rmtree("run")
    assert "no longer exist" in run_qemsp("export", "classes", "-o", "a.json").stderr


@pytest.mark.parametrize("file_name", ["values.png", "values.tif", "values.npy", "values.csv"])
def test_ignored_value_is_no_class(file_name):
    scribbles = np.where(np.indices(CLASSES.shape)[0] % 30 == 5, CLASSES, np.uint8(9))
    np.save("values.npy", scribbles)
    np.savetxt("values.csv", scribbles, "%d", ",")
    pool_classes(
        "--ignore", 9, values=scribbles if file_name[-3:] in ("png", "tif") else None, file_name=file_name
    )
    labels = iio.imread("run/labels/a.png")
    expected = qemsp_cli.paint(labels, qemsp_cli.pool(labels, scribbles, "majority", 9))
    assert_exports_classes("classes", expected.astype(str), expected != 9)


@pytest.mark.parametrize("colors", [[[255, 0, 0], [0, 16, 1]], [[9, 9, 9], [255, 255, 255]]])
def test_colored_scribbles_on_transparency_are_named_by_color(colors):
    scribbles = np.zeros((48, 64, 4), np.uint8)
    scribbles[5], scribbles[40] = ([*color, 255] for color in colors)
    pooled = iio.imread(pool_classes(values=scribbles))
    names = np.array([[f"#{bytes(color).hex()}" for color in row] for row in pooled])
    assert_exports_classes("classes", names, pooled.any(axis=-1))


def test_exif_rotated_image_is_exported_upright():
    exif = Image.Exif()
    exif[0x0112] = 3  # by 180°, which the size does not reveal
    Image.fromarray(make_photo()).save("photos/a.png", exif=exif)
    expected = iio.imread(pool_classes("--orientation", "upright"))
    assert_exports_classes("classes", expected.astype(str))


def test_render_and_evaluate_read_a_moved_pool_run(run_evaluate):
    classes = iio.imread(pool_classes(segment_options=("--mask", save_image(Path("mask.png"), MASK))))
    for name in ("photos", "run", "classes"):
        shutil.move(name, Path("moved", name))
    run_qemsp("render", "moved/classes", "-o", "a.png", "--style", "mean")
    assert np.array_equal(iio.imread("a.png"), qemsp_cli.render(classes, make_photo(), "mean", mask=MASK))
    [row] = run_evaluate("moved/classes", "--truth", "truth")
    expected = qemsp_cli.evaluate(classes, iio.imread("truth/a.png"), image=make_photo(), mask=MASK)
    for name in ("k", "asa", "br", "ev"):
        assert float(row[name]) == pytest.approx(expected[name], abs=1e-6)


def test_pool_run_of_other_labels_finds_its_images():
    options = "--values", "truth", "--reduce", "majority", "--images", "photos"
    run_qemsp("pool", "truth", "-o", "classes", *options)
    assert "3 written" in run_qemsp("render", "classes", "-o", "rendered").stderr


def test_pooled_means_and_outdated_classes_are_rejected():
    pool_classes()
    run_qemsp("pool", "run", "--values", "photos", "-o", "means")
    assert "--reduce majority" in run_qemsp("render", "means", "-o", "out", expected_exit_code=2).stderr
    run_qemsp("segment", "photos/a.png", "-o", "run", "-k", 30, "--force")
    assert "repeat the pool" in run_qemsp("export", "classes", "-o", "a.json", expected_exit_code=1).stderr


def test_pool_run_without_recorded_reduction_has_classes_only_with_a_palette():
    image = Image.fromarray(CLASSES)
    image.putpalette([0, 0, 0, 200, 0, 0, 0, 200, 0])
    image.save("values.png")
    run_qemsp("segment", "photos/a.png", "-o", "run", "-k", 60)
    for run, values in (("classes", "values.png"), ("means", "photos")):
        run_qemsp("pool", "run", "--values", values, "-o", run)
        rows = pd.read_csv(f"{run}/segments.csv", dtype=str)
        rows.drop(columns=["reduce", "ignore"]).to_csv(f"{run}/segments.csv", index=False)  # as in 0.2.0
    assert_exports_classes("classes", np.asarray(Image.open("classes/pooled/a.png")).astype(str))
    assert "--reduce majority" in run_qemsp("export", "means", "-o", "-", expected_exit_code=2).stderr


def test_pool_adds_and_removes_its_table_without_rewriting_the_map():
    path = pool_classes()
    modification_time = path.stat().st_mtime_ns
    pool_classes("--regions")
    table = pd.read_csv("classes/regions/a.nodes.csv")
    assert list(table) == ["label", "area", "centroid_y", "centroid_x", "class"]
    assert np.array_equal(qemsp_cli.paint(iio.imread("run/labels/a.png"), table["class"]), iio.imread(path))
    pool_classes("--sync")
    assert not Path("classes/regions/a.nodes.csv").exists()
    assert path.stat().st_mtime_ns == modification_time


def test_pool_table_of_a_stack_has_original_ids_and_unrounded_means():
    np.save("a.npy", np.repeat([[[0, 0, 70]], [[5, 9, 9]]], 2, axis=1))
    np.save("values.npy", np.repeat(np.uint8([[[1, 2, 3]], [[4, 5, 8]]]), 2, axis=1))
    options = "--axes", "NYX", "--reduce", "mean", "--regions"
    run_qemsp("pool", "a.npy", "--values", "values.npy", "-o", "b.npy", *options)
    table = pd.read_csv("b.nodes.csv")[["image", "label", "value_0"]]
    assert table.to_numpy().tolist() == [[0, 0, 1.5], [0, 70, 3], [1, 5, 4], [1, 9, 6.5]]


def test_pool_table_has_physical_units():
    profile = {"width": 3, "height": 2, "count": 1, "dtype": "uint8", "crs": "EPSG:32633"}
    for name, row in (("a.tif", [1, 1, 2]), ("values.tif", [10, 20, 99])):
        with rasterio.open(name, "w", transform=rasterio.Affine(10, 0, 0, 0, -10, 0), **profile) as file:
            file.write(np.uint8([[row, row]]))
            if name == "values.tif":
                file.scales = [0.5]
                file.offsets = [3]
    run_qemsp("pool", "a.tif", "--values", "values.tif", "--ignore", 99, "--regions", "-o", "b.tif")
    np.testing.assert_array_equal(pd.read_csv("b.nodes.csv")["value_0"], [10.5, np.nan])
