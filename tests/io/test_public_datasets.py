"""Reading of image and label files from public datasets."""

import numpy as np
import pytest
import rasterio
from PIL import Image

import qemsp_cli
from qemsp_cli.io.images import open_image, read_image
from qemsp_cli.io.labels import read_truth
from qemsp_cli.io.options import ReadOptions
from tests.commands import run_qemsp
from tests.helpers import assert_partition
from tests.rasters import read_labels


def test_common_formats_are_segmented_and_rendered(data_directory, tmp_path):
    paths = [
        path
        for path in (data_directory / "formats").rglob("*.*")
        if path.suffix not in (".txt", ".seg", ".md")
    ]
    assert len(paths) > 100
    for path in paths:
        image = read_image(path, ReadOptions()).to_image()
        labels = qemsp_cli.segment(image, 20)
        assert_partition(labels, labels.max(), True if image.mask is None else image.mask)
        assert qemsp_cli.render(labels, image).shape == (*labels.shape, 3)
        if "Landscape" in path.name:
            assert labels.shape == (1200, 1800)


def test_geotiff_labels_keep_georeference_and_mask(data_directory, tmp_path):
    sources = [data_directory / "formats/tiff/L7_ETMs.tif", *(data_directory / "science/geo").glob("*.tif")]
    run_qemsp("segment", *sources, "-k", 50, "-o", tmp_path)
    for source in sources:
        with rasterio.open(source) as original, rasterio.open(tmp_path / "labels" / source.name) as output:
            assert original.crs and (output.crs, output.transform) == (original.crs, original.transform)
            assert np.array_equal(output.read(1) != 0, original.dataset_mask() != 0)
    assert np.count_nonzero(read_labels(tmp_path / "labels/RGB2.byte.tif", ReadOptions()) == 0) == 185_162


@pytest.mark.parametrize(
    ("name", "options", "shape", "spacing", "has_bands"),
    [
        ("volumes/confocal_1135.tif", {}, (100, 100, 100, 1), (0.2837, 0.1268, 0.1268), False),
        ("volumes/ct.nii.gz", {}, (30, 101, 122, 1), (3, 3, 3), False),
        ("multichannel/hela-cells.tif", {}, (512, 672, 3), (0.0515, 0.0515), True),
        ("multichannel/E34_imc.tiff", {"axes": "CYX"}, (100, 100, 5), None, True),
        ("slide/tcga-cr-7395-01a-01-ts1.svs", {"level": 1}, (1783, 2221, 3), None, False),
    ],
)
def test_scientific_files_report_shape_and_spacing(data_directory, name, options, shape, spacing, has_bands):
    with open_image(data_directory / "science" / name, ReadOptions(**options)) as source:
        image = source.read()
        assert np.array_equal(source.read(slice(20, 300)).pixels, image.pixels[20:300])
    assert (image.pixels.shape, image.metadata.has_data_bands) == (shape, has_bands)
    assert image.metadata.spacing == (spacing and pytest.approx(spacing, abs=1e-4))


def test_read_truth_preserves_ids(data_directory):
    """Check that no ground truth is misclassified as a soft mask or a photograph."""
    for name in ("nyuv2/labels", "science/nuclei_fluo/truth", "science/hyperspectral"):
        paths = list((data_directory / name).glob("*.png"))
        assert paths
        for path in paths:
            assert np.array_equal(read_truth(path, ReadOptions())[0].ids, Image.open(path)), path


def test_seg_file_matches_one_mat_annotation(data_directory):
    for path in (data_directory / "formats/seg").iterdir():
        annotations = read_truth(
            data_directory / f"bsds500/groundTruth/val/{path.stem.split('_')[0]}.mat", ReadOptions()
        )
        assert any(
            np.array_equal(read_labels(path, ReadOptions()) + 1, annotation.ids) for annotation in annotations
        )


def test_voc_void_label_is_ignored_by_default(data_directory, tmp_path, run_evaluate):
    voc_directory = data_directory / "formats/voc"
    run_qemsp("segment", *voc_directory.glob("*.jpg"), "-o", tmp_path / "out")
    (row,) = run_evaluate(tmp_path / "out", "--truth", voc_directory)
    assert [row] == run_evaluate(tmp_path / "out", "--truth", voc_directory, "--ignore-truth", 255)
    (row_with_void,) = run_evaluate(tmp_path / "out", "--truth", voc_directory, "--ignore-truth", 254)
    assert float(row["asa"]) > float(row_with_void["asa"])
