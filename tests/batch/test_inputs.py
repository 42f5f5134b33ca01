"""Detection of sweeps in the label directories of other tools."""

from pathlib import Path

import numpy as np
import pytest

from qemsp_cli.batch.inputs import open_runs
from tests.commands import run_qemsp
from tests.summaries import get_summary_rows


def save_grids(root, sides_by_path):
    """Save a 72×72 map of side × side regions at each relative path."""
    y, x = np.indices((72, 72))
    for path, side in sides_by_path.items():
        Path(root, path).parent.mkdir(parents=True, exist_ok=True)
        np.save(Path(root, path), (y * side // 72 * side + x * side // 72 + 1).astype(np.uint8))


@pytest.mark.parametrize(
    ("sides_by_path", "expected_settings"),
    [
        ({"case1/a": 8, "case2/a": 9}, [None]),
        ({"case1/a": 9, "case2/a": 8}, [None]),
        ({"2023/a": 4, "2024/a": 9}, [None]),
        ({"video60/a": 8, "video70/a": 8}, [None]),
        ({"d1/a": 8, "d2/b": 9}, [None]),
        ({"k60/a": 8, "k80/a": 8}, [60, 80]),
        ({"k60/a": 8}, [60]),
        ({"20/a": 4, "100/a": 9}, [20, 100]),
        ({"slic_20/maps/a": 4, "slic_100/maps/a": 9}, [20, 100]),
    ],
)
def test_open_runs_finds_a_sweep_only_where_names_are_settings(tmp_path, sides_by_path, expected_settings):
    save_grids(tmp_path, sides_by_path)
    assert [run.setting for run in open_runs([tmp_path], None)] == expected_settings


@pytest.mark.parametrize("names", [("case1", "case2"), ("case64", "case81"), ("d1", "d2")])
def test_commands_read_subdirectories_shared_with_auxiliary_inputs_as_one_run(tmp_path, monkeypatch, names):
    monkeypatch.chdir(tmp_path)
    for root in ("slic", "truth", "images"):
        save_grids(root, {f"{names[0]}/a": 8, f"{names[1]}/a": 9})
    (scores,) = get_summary_rows("slic", "--truth", "truth")
    assert (float(scores["k"]), float(scores["asa"])) == (72.5, 1)
    run_qemsp("render", "slic", "--images", "images", "-o", "rendered")
    run_qemsp("pool", "slic", "--values", "truth", "--reduce", "majority", "-o", "pool_output")
    run_qemsp("segment", "images", "--init", "slic", "-o", "refined")
    for name in names:
        for path in (
            f"rendered/{name}/a.png",
            f"pool_output/pooled/{name}/a.npy",
            f"refined/labels/{name}/a.png",
        ):
            assert Path(path).is_file()


@pytest.mark.usefixtures("working_directory")
def test_directory_of_methods_is_read_as_its_runs():
    run_qemsp("segment", "photos", "-o", "qem", "-k", "10,20")
    run_qemsp("segment", "photos", "-o", "sized", "--size", 100)
    run_qemsp("render", "sized", "-o", "rendered")
    save_grids(".", {"net/k16/a": 4, "net/k64/a": 8, "grid/a": 5, "figures/plot": 2, "scores": 2})
    runs = open_runs([Path()], None, auxiliary_paths=[Path("truth")])
    assert [(run.label, run.sweep, run.requested_k) for run in runs] == [
        ("grid", "grid", None),
        ("net/k16", "net", 16),
        ("net/k64", "net", 64),
        ("qem/k10", "qem", 10),
        ("qem/k20", "qem", 20),
        ("sized", "sized", None),
    ]


@pytest.mark.usefixtures("working_directory")
def test_names_label_each_method_of_a_directory():
    save_grids("results", {"a/k16/x": 4, "a/k64/x": 8, "b/20/x": 4, "b/70/x": 8})
    rows = get_summary_rows("results", "--names", "A,B")
    assert [(row["run"], row["method"]) for row in rows] == [
        ("A/k16", "A"),
        ("A/k64", "A"),
        ("B/20", "B"),
        ("B/70", "B"),
    ]
    assert "results/b" in run_qemsp("evaluate", "results", "--names", "A", expected_exit_code=2).stderr


@pytest.mark.usefixtures("working_directory")
def test_label_directory_that_contains_a_run_is_one_run():
    run_qemsp("segment", "photos", "-o", "truth/out", "-k", 10)
    assert [run.label for run in open_runs([Path("truth")], None)] == ["truth"]


def test_subdirectories_shared_with_truth_are_not_methods(tmp_path):
    for root in ("slic", "truth"):
        save_grids(tmp_path / root, {"case1/d1/a": 8, "case1/d2/a": 9, "case2/d1/a": 8, "case2/d2/a": 9})
    (run,) = open_runs([tmp_path / "slic"], None, auxiliary_paths=[tmp_path / "truth"])
    assert len(run.sources) == 4
