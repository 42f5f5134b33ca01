"""`qemsp evaluate`."""

import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pytest

import qemsp_cli
from tests.commands import run_qemsp
from tests.helpers import make_blobs, make_photo, make_random_labels, read_csv_rows, save_image
from tests.summaries import write_report

pytestmark = pytest.mark.usefixtures("working_directory")


def test_evaluate_combines_sweep_and_external_run_in_one_report():
    run_qemsp("segment", "photos", "-o", "out", "-k", "100,20")
    for name in "abc":
        save_image(Path(f"$other/{name}.png"), make_random_labels(5, (48, 64), 9).astype(np.uint8) - 1)
    Path("$other/README.txt").write_text("Made with version 2 of another tool.")
    options = "--truth", "truth", "--tolerance", 1, "--annotators", "worst"
    result = run_qemsp("evaluate", "out", "$other", *options, "-o", "report")
    rows = read_csv_rows("report/summary.csv")
    assert [row["run"] for row in rows] == ["out/k20", "out/k100", "$other"]
    assert [row["k"] for row in rows] == ["20.000000", "100.000000", "9.000000"]
    assert {(row["images"], row["tolerance"], row["annotators"]) for row in rows} == {("3", "1", "worst")}
    assert result.stdout.splitlines()[1].split()[:3] == ["out/k20", "20", f"{float(rows[0]['br']):.4f}"]
    image = make_photo(0)
    expected = qemsp_cli.evaluate(
        qemsp_cli.segment(image, 20), iio.imread("truth/a.png"), image=image, tolerance=1
    )
    image_row = read_csv_rows("report/per_image.csv")[0]
    assert {name: float(image_row[name]) for name in expected} == pytest.approx(expected, abs=1e-6)
    assert iio.imread("report/curves.png").shape[1] > 2000


def test_evaluate_leaves_scores_empty_without_truth_or_images():
    (row,), _ = write_report("truth")
    assert (row["br"], row["ev"]) == ("", "")
    assert float(row["co"]) > 0


def test_evaluate_reads_one_file_per_annotator():
    truths = [make_random_labels(seed, (48, 64), 3) for seed in (7, 8)]
    Path("annotations").mkdir()
    for index, truth in enumerate(truths):
        np.savetxt(f"annotations/a-{index}.csv", truth, delimiter=",")
    (row,), _ = write_report("truth/a.png", "--truth", "annotations")
    expected = qemsp_cli.evaluate(iio.imread("truth/a.png"), truths)["asa"]
    assert float(row["asa"]) == pytest.approx(expected, abs=1e-6)


def test_evaluate_reports_failures_and_compares_common_images():
    run_qemsp("segment", "photos", "-o", "all")
    run_qemsp("segment", "photos/a.png", "photos/b.png", "-o", "subset")
    save_image(Path("truth/b.png"), np.ones((5, 5), np.uint8))
    rows, result = write_report("all", "subset", "--truth", "truth", expected_exit_code=1)
    assert "truth has shape (5, 5)" in result.stderr
    assert "subset: missing map for image" in result.stderr
    assert "1 of 3 images" in result.stderr
    assert rows[0] | {"run": "", "method": ""} == rows[1] | {"run": "", "method": ""}
    assert rows[0]["images"] == "1"


def test_evaluate_fails_image_with_ambiguous_truth():
    np.save("truth/a.npy", np.ones((48, 64)))
    run_qemsp("segment", "photos", "-o", "out")
    (row,), result = write_report("out", "--truth", "truth", expected_exit_code=1)
    assert "could pair with" in result.stderr
    assert row["images"] == "2"


def test_evaluate_excludes_pixels_outside_mask_of_run():
    mask_path = save_image(Path("mask.png"), make_blobs(0, (48, 64), 9))
    run_qemsp("segment", "photos/a.png", "--mask", mask_path, "-k", 20, "-o", "out")
    rows, _ = write_report("out", "out/labels", "out/labels/a.png", "--truth", "truth")
    assert {row["k"] for row in rows} == {"20.000000"}
    assert len({row["asa"] for row in rows}) == 1


def test_evaluate_warns_of_missing_shards():
    run_qemsp("segment", "photos", "-o", "half", "--shard", "1/2")
    assert "1 of its images" in run_qemsp("evaluate", "half").stderr


def test_evaluate_warns_of_different_masks():
    mask = make_blobs(0, (48, 64), 9)
    run_qemsp("segment", "photos/a.png", "-o", "unmasked")
    run_qemsp("segment", "photos/a.png", "--mask", save_image(Path("mask.png"), mask), "-o", "masked")
    run_qemsp(
        "segment", "photos/a.png", "--mask", save_image(Path("flipped.png"), mask[::-1]), "-o", "same_area"
    )
    assert "masks differ" in run_qemsp("evaluate", "masked", "unmasked/labels/a.png").stderr
    assert "masks differ" in run_qemsp("evaluate", "masked", "same_area").stderr
    assert "masks differ" not in run_qemsp("evaluate", "masked", "masked/labels/a.png").stderr


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("truth/a.png truth/b.png", "belong to different images"),
        ("truth truth/sub --names A", "2 distinct names"),
        ("truth truth/sub --names A,A", "2 distinct names"),
        ("truth --metrics boundary", "requires --truth"),
        ("truth --truth truth --metrics boundary --tolerance 1", "--tolerance has no effect"),
        ("truth --columns br,f", "--columns has 'f', but the scores of --metrics superpixel are k, br"),
    ],
)
def test_evaluate_rejects_invalid_arguments(arguments, expected):
    assert expected in run_qemsp("evaluate", *arguments.split(), expected_exit_code=2).stderr


@pytest.mark.parametrize("truth_arguments", ["nan.npy", "marked.png --ignore-truth 255"])
def test_evaluate_ignores_void_in_saliency_truth(truth_arguments):
    save_image(Path("maps/a.png"), np.array([[255, 0, 255, 0]], np.uint8))
    np.save("nan.npy", [[1, 0, np.nan, np.nan]])
    save_image(Path("marked.png"), np.array([[1, 0, 255, 255]], np.uint8))
    result = run_qemsp("evaluate", "maps", "--metrics", "saliency", "--truth", *truth_arguments.split())
    assert result.stdout.splitlines()[1].split() == ["maps", "0.0000", "1.0000"]


@pytest.mark.parametrize(("options", "table_name"), [((), "summary"), (("--per-image",), "per_image")])
def test_csv_and_json_output_have_report_columns_at_full_precision(options, table_name):
    run_qemsp("segment", "photos", "-o", "out", "-k", "10,20")
    _, result = write_report("out", "--format", "json", *options)
    records = json.loads(result.stdout)
    report_rows = read_csv_rows(f"report/{table_name}.csv")
    assert [list(record) for record in records] == [list(row) for row in report_rows]
    assert list(records[0].items())[-2:] == [("method", "out"), ("requested_k", 10)]
    assert records[0]["br"] is None
    assert records[0]["co"] != float(report_rows[0]["co"]) == round(records[0]["co"], 6)
    lines = run_qemsp("evaluate", "out", "--format", "csv", *options).stdout.splitlines()
    expected = [{name: "" if value is None else str(value) for name, value in row.items()} for row in records]
    assert list(csv.DictReader(lines)) == expected


@pytest.mark.parametrize(
    ("output_format", "expected"), [("json", "[]"), ("csv", "run,image,"), ("table", "run image")]
)
def test_per_image_output_without_scored_images(output_format, expected):
    Path("broken.png").write_text("not a PNG file")
    result = run_qemsp(
        "evaluate", "broken.png", "--per-image", "--format", output_format, expected_exit_code=1
    )
    assert result.stdout.strip().startswith(expected)


def test_columns_select_scores_of_output_and_tables_but_not_of_csv_files():
    arguments = "truth", "--truth", "truth", "--columns", "co,density,asa", "--per-image"
    (row,), result = write_report(*arguments)
    assert result.stdout.splitlines()[0].split() == ["run", "image", "k", "co", "density", "asa"]
    assert result.stdout.splitlines()[3].split()[:2] == ["truth", "sub/c"]
    assert (
        r"Method & k & CO\,$\uparrow$ & CD\,$\downarrow$ & ASA\,$\uparrow$ \\"
        in Path("report/summary.tex").read_text()
    )
    assert row["br"] == "1.000000"
    header = run_qemsp("evaluate", *arguments, "--format", "csv").stdout.splitlines()[0]
    assert header == "run,image,k,co,contour_density,asa,method,requested_k"


def test_undefined_column_causes_warning_and_no_plot():
    result = run_qemsp("evaluate", "truth", "--columns", "asa", "-o", "report")
    assert "--columns asa is undefined for every image; check --truth" in result.stderr
    assert not Path("report/curves.pdf").exists()


def test_closed_pipe_ends_quietly_after_report_is_written():
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    arguments = "evaluate", "truth", "--format", "csv", "--columns", "k", "-o", "report", "-q", "-j", "1"
    with open(write_descriptor, "wb") as pipe:
        result = subprocess.run(
            [sys.executable, "-m", "qemsp_cli", *arguments], stdout=pipe, stderr=subprocess.PIPE
        )
    assert (result.returncode, result.stderr) == (141, b"")
    assert Path("report/summary.csv").exists()
