"""Directory search, which distinguishes `.txt` label maps from notes."""

import numpy as np
import pytest

from qemsp_cli.batch.discovery import walk_directory
from qemsp_cli.io import suffixes
from qemsp_cli.io.labels import read_truth
from qemsp_cli.io.options import ReadOptions


@pytest.mark.parametrize("token", ["nan", "NaN", "-nan", "NA", '"nan"'])
@pytest.mark.parametrize("width", [3, 400])
def test_walk_directory_accepts_a_table_whose_first_row_is_nan(tmp_path, token, width):
    (tmp_path / "map.txt").write_text("".join(" ".join([cell] * width) + "\n" for cell in (token, "1.0E+00")))
    (tmp_path / "notes.txt").write_text("NaN marks the void pixels of these 2 rows.\n")
    assert [name for name, _ in walk_directory(str(tmp_path), suffixes.LABELS)] == ["map"]
    (truth,) = read_truth(tmp_path / "map.txt", ReadOptions())
    assert np.array_equal(truth.ids, [[truth.void] * width, [1] * width])
