"""The examples, links and options of the manual. `bash` blocks need an install or data, and are not run.

QEMSP_BIN selects the executables of another environment, such as one with a built wheel.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from qemsp_cli.cli import qemsp
from tests.run_page import extract_examples

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BIN_DIRECTORY = Path(os.environ.get("QEMSP_BIN", Path(sys.executable).parent))


def list_anchors(page):
    """Return the anchors that GitHub generates for the headings of `page`."""
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.skipif(not shutil.which("sh"), reason="needs a POSIX shell")
@pytest.mark.parametrize("page", list(filter(extract_examples, PAGES)), ids=lambda page: page.name)
def test_examples_run_without_error(page, tmp_path):
    shutil.copytree(ROOT / "sample_images", tmp_path / "sample_images")
    environment = os.environ | {"PATH": f"{BIN_DIRECTORY}{os.pathsep}{os.environ['PATH']}"}
    command = [BIN_DIRECTORY / "python", "-P", ROOT / "tests/run_page.py", page]
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, f"{result.stdout[-2000:]}\n{result.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve_to_files_and_headings(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            assert anchor in list_anchors(target)


def test_manual_mentions_every_option():
    manual = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    parameters = [parameter for command in qemsp.commands.values() for parameter in command.params]
    options = {name for parameter in parameters for name in parameter.opts if name.startswith("--")}
    assert [option for option in options if option not in manual] == []


@pytest.mark.parametrize(
    ("module", "extra", "arguments"),
    [
        ("h5py", "nyu", ["import-nyu", __file__]),
        ("onnxruntime", "learned", ["segment", __file__, "--preset", "learned"]),
        ("skimage", "baselines", ["segment", __file__, "--method", "slic"]),
        ("distributed", "cluster", ["segment", __file__, "--scheduler", "x"]),
    ],
)
def test_missing_extra_error_names_the_install_command(tmp_path, module, extra, arguments):
    script = f"import sys; sys.modules['{module}'] = None; from qemsp_cli.cli import main; main()"
    command = [BIN_DIRECTORY / "python", "-c", script, *arguments, "-o", "out"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 2
    assert f'pip install ".[{extra}]"' in result.stderr
