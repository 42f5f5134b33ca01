"""Agreement with the outputs of the evaluators of Stutz et al. and of Berkeley."""

import imageio.v3 as iio
import numpy as np
import pytest

import qemsp_cli
from qemsp_cli.io.labels import read_truth
from qemsp_cli.io.options import ReadOptions
from tests.helpers import read_csv_rows
from tests.rasters import read_labels


def test_superpixel_scores_match_stutz(data_directory, reference_directory):
    directory = reference_directory / "superpixel_metrics"
    for row in read_csv_rows(directory / "expected.csv"):
        name = row.pop("image")
        image = iio.imread(data_directory / f"bsds500/images/val/{name}.jpg")
        labels = read_labels(directory / "labels" / f"{name}.png", ReadOptions())
        annotations = read_truth(data_directory / f"bsds500/groundTruth/val/{name}.mat", ReadOptions())
        truth = annotations[int(row.pop("annotator"))].ids
        scores = qemsp_cli.evaluate(labels, truth, image=image)
        scores["br_tolerance2"] = scores["br"]
        scores["br_tolerance1"] = qemsp_cli.evaluate(labels, truth, tolerance=1)["br"]
        for column, expected in row.items():
            tolerance = 1e-3 if column == "ev" else 1e-4
            assert scores[column] == pytest.approx(float(expected), abs=tolerance), column


def test_boundary_scores_match_berkeley(reference_directory, run_evaluate):
    directory = reference_directory / "berkeley_bench"
    rows = run_evaluate(directory / "segs", "--truth", directory / "groundTruth", "--metrics", "boundary")
    columns_by_file = {
        "eval_bdry_thr.txt": ["recall", "precision", "f"],
        "eval_RI_VOI_thr.txt": ["rand_index", "voi"],
        "eval_cover_th.txt": ["covering"],
    }
    for file_name, columns in columns_by_file.items():
        actual = np.array([[row[column] for column in columns] for row in rows], float)
        assert actual == pytest.approx(np.loadtxt(directory / "expected" / file_name)[:, 1:], abs=0.002)
    expected_best_f = np.loadtxt(directory / "expected/eval_bdry.txt")[3]
    assert float(rows[0]["best_f"]) == pytest.approx(expected_best_f, abs=0.002)
