"""The Makefiles of docs/make.md under `make -j2`, and a dry run of the project's own."""

import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import pytest

from tests.batch.executors.subprocesses import ENVIRONMENT, wait_for_exit, wait_until
from tests.helpers import make_photo, make_random_labels, read_csv_rows, save_image

pytestmark = pytest.mark.skipif(not shutil.which("make"), reason="needs GNU make")
ROOT = Path(__file__).parents[1]
EXPERIMENT, PATTERN_RULE = re.findall(
    r"^```make\n(.*?)^```", (ROOT / "docs/make.md").read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE
)
# The gate closes only after make has read the images, so it changes no checksum.
QEMSP_SCRIPT = f"""#!/bin/sh
if [ -n "$BLOCKED_IMAGE" ]; then touch "images/$BLOCKED_IMAGE.closed"; fi
exec "{sys.executable}" -m tests.gated "$@" -j 1
"""


def start_make(*arguments, **variables):
    """Start `make -j2` in a new session, with the environment `variables`, and return its Popen object."""
    environment = {name: value for name, value in ENVIRONMENT.items() if not name.startswith("MAKE")}
    environment |= {"PATH": f"{Path('bin').resolve()}{os.pathsep}{os.environ['PATH']}", "LC_ALL": "C"}
    return subprocess.Popen(
        ["make", "-j2", *arguments],
        env=environment | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        # If pytest runs as a background job, its children inherit an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def read_label_times():
    """Return the modification time of every label file, by path."""
    return {path.as_posix(): path.stat().st_mtime_ns for path in Path().glob("*/k*/labels/*.png")}


def run_make(*arguments, expected_exit_code=0):
    """Run make, and return the output directories of its commands and the label files that they wrote."""
    old_times = read_label_times()
    output = wait_for_exit(start_make(*arguments), expected_exit_code)
    written_paths = {path for path, _ in read_label_times().items() - old_times.items()}
    return set(re.findall(r"^qemsp .* -o (\S+)", output, re.MULTILINE)), written_paths


def list_label_paths(runs=("qem", "slic"), counts=(100, 200, 400), names="abc"):
    return {f"{run}/k{count}/labels/{name}.png" for run in runs for count in counts for name in names}


def read_scored_names():
    return {row["image"] for row in read_csv_rows("report/per_image.csv")}


@pytest.fixture(scope="module")
def finished_experiment(tmp_path_factory):
    """Return a directory in which the page's Makefile has run on three images."""
    directory = tmp_path_factory.mktemp("experiment")
    with chdir(directory):
        for seed, name in enumerate("abc"):
            save_image(directory / f"images/{name}.png", make_photo(seed))
            save_image(directory / f"truth/{name}.png", make_random_labels(seed, (48, 64), 4).astype("uint8"))
        Path("Makefile").write_text(EXPERIMENT)
        Path("bin").mkdir()
        Path("bin/qemsp").write_text(QEMSP_SCRIPT)
        Path("bin/qemsp").chmod(0o755)
        assert run_make() == ({"qem", "slic", "report"}, list_label_paths())
    return directory


@pytest.fixture
def experiment(finished_experiment, tmp_path, monkeypatch):
    """Change to a copy of `finished_experiment`."""
    monkeypatch.chdir(shutil.copytree(finished_experiment, tmp_path / "experiment"))


@pytest.mark.usefixtures("experiment")
class TestExperiment:
    def test_report_has_table_and_curves(self):
        assert {row["method"] for row in read_csv_rows("report/summary.csv")} == {"QEM", "SLIC"}
        assert "SLIC" in Path("report/summary.tex").read_text(encoding="utf-8")
        assert Path("report/curves.pdf").read_bytes().startswith(b"%PDF")

    def test_second_make_does_nothing(self):
        Path("images/a.png").touch()
        assert run_make() == (set(), set())
        run_make("--question")

    def test_interrupted_make_resumes(self):
        for run in ("qem", "slic", "report"):
            shutil.rmtree(run)
        process = start_make(BLOCKED_IMAGE="c")
        try:
            wait_until(lambda: len(list(Path("images").glob("c.held*"))) == 2 and read_label_times())
        finally:
            os.killpg(process.pid, signal.SIGINT)
        wait_for_exit(process, -signal.SIGINT)
        assert not list(Path().glob("*/_SUCCESS"))
        for path in (Path("images/c.closed"), *Path("images").glob("c.held*")):
            path.unlink()
        missing_paths = list_label_paths() - read_label_times().keys()
        assert run_make() == ({"qem", "slic", "report"}, missing_paths)

    def test_changed_option_redoes_one_method(self):
        expected = {"qem", "report"}, list_label_paths(runs=["qem"])
        assert run_make("QEM_OPTIONS=--compactness 30") == expected
        assert run_make("QEM_OPTIONS=--compactness 30") == (set(), set())
        assert run_make() == expected
        Path("Makefile").write_text(EXPERIMENT.replace("--preset fast", "--compactness 30"))
        assert run_make() == expected

    def test_longer_sweep_adds_one_count(self):
        assert run_make("K=100,200,400,800") == ({"qem", "slic", "report"}, list_label_paths(counts=[800]))
        assert len(read_csv_rows("report/summary.csv")) == 8

    def test_changed_columns_redo_only_report(self):
        assert run_make("REPORT_OPTIONS=--columns ue") == ({"report"}, set())
        assert "ASA" not in Path("report/summary.md").read_text(encoding="utf-8")

    def test_removed_image_leaves_runs_and_report(self):
        Path("images/b.png").unlink()
        assert run_make() == ({"qem", "slic", "report"}, set())
        assert read_label_times().keys() == list_label_paths(names="ac")
        assert read_scored_names() == {"a", "c"}

    def test_corrupt_image_fails_until_repaired(self):
        Path("images/b.png").write_bytes(b"corrupt")
        for _ in range(2):
            assert run_make(expected_exit_code=2) == ({"qem", "slic"}, set())
            assert not Path("qem/_SUCCESS").exists()
        save_image(Path("images/b.png"), make_photo(7))
        assert run_make() == ({"qem", "slic", "report"}, list_label_paths(names="b"))
        assert read_scored_names() == {"a", "b", "c"}

    def test_missing_truth_fails_every_make(self):
        Path("truth/b.png").unlink()
        for _ in range(2):
            assert run_make(expected_exit_code=2) == ({"report"}, set())

    def test_pattern_rule_writes_one_file(self):
        Path("Makefile").write_text(PATTERN_RULE)
        shutil.copy(ROOT / "sample_images/photos/camera.jpg", ".")
        assert run_make("camera.labels.png")[0] == {"camera.labels.png"}
        assert sorted(path.name for path in Path().glob("camera*")) == ["camera.jpg", "camera.labels.png"]
        run_make("--question", "camera.labels.png")


@pytest.mark.parametrize("target", ["demo", "hanbury", "bsds", "nyu", "saliency"])
def test_project_target_syncs_every_run(target, tmp_path):
    variables = [f"{name}={tmp_path}" for name in ("RESULTS", "VENV", "BSDS", "NYU", "SALIENCY")]
    output = wait_for_exit(start_make("--dry-run", "-C", ROOT, target, *variables))
    commands = re.findall(
        r'/qemsp"? (?:segment|cluster|saliency|render|evaluate) .*', output.replace("\\\n", "")
    )
    assert commands
    assert [command for command in commands if "--sync" not in command] == []
