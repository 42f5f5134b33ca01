"""The package's exports: doctests, signatures, static types and import side effects."""

import doctest
import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import qemsp_cli

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("name", qemsp_cli.__all__)
def test_docstring_example_passes(name):
    scope = {"np": np, "qemsp_cli": qemsp_cli}
    examples = doctest.DocTestParser().get_doctest(getattr(qemsp_cli, name).__doc__, scope, name, None, 0)
    failed, attempted = doctest.DocTestRunner(verbose=False).run(examples)
    assert attempted > 0 and failed == 0


@pytest.mark.parametrize("name", qemsp_cli.__all__)
def test_signatures_are_explicit_and_public(name):
    signature = inspect.signature(getattr(qemsp_cli, name))
    for parameter in signature.parameters.values():
        assert parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
        assert parameter.annotation is not parameter.empty
    assert not re.search(r"qemsp_cli\.(?!api\.)", str(signature))


def test_mypy_reports_invalid_calls(tmp_path):
    valid_lines = [
        "import numpy as np, qemsp_cli",
        f"from qemsp_cli import {', '.join(qemsp_cli.__all__)}",
        "image = np.zeros((9, 9, 3), np.uint8)",
        "labels = qemsp_cli.segment(image, 5, 'best', compactness=2, mask=image[..., 0] > 0)",
        "print(labels.max(), qemsp_cli.cluster(image).classes.shape, qemsp_cli.errors.InputError)",
    ]
    invalid_lines = [
        "qemsp_cli.segmnet(image)",
        "qemsp_cli.segment(image, compactnes=2)",
        "qemsp_cli.segment(image, preset='bets')",
        "qemsp_cli.segment(image, '5')",
        "qemsp_cli.segment(image).maximum()",
        "qemsp_cli.cluster(image, linkage='mean')",
    ]
    (tmp_path / "script.py").write_text("\n".join(valid_lines + invalid_lines))
    # On the search path, the package counts as installed, so it requires py.typed.
    env = os.environ | {"PYTHONPATH": str(ROOT)}
    command = [
        sys.executable,
        "-m",
        "mypy",
        "--strict",
        "--cache-dir",
        ROOT / ".mypy_cache/user",
        "script.py",
    ]
    report = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True).stdout
    error_lines = set(map(int, re.findall(r"^script.py:(\d+): error", report, re.MULTILINE)))
    assert error_lines == set(range(len(valid_lines) + 1, len(valid_lines + invalid_lines) + 1)), report


def test_api_preserves_global_state():
    code = """
import doctest, gc, logging, os, random, signal, sys, threading, warnings
import matplotlib, numba, numpy as np, PIL.Image
import rasterio, scipy.cluster, scipy.ndimage, scipy.sparse.linalg  # these install warning filters

def capture_state():
    return (
        dict(os.environ), os.getcwd(), list(sys.path), sys.getswitchinterval(), sys.getrecursionlimit(),
        gc.get_threshold(), gc.isenabled(), gc.get_freeze_count(), threading.active_count(),
        signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM), list(warnings.filters),
        logging.root.level, list(logging.root.handlers), logging.root.manager.disable,
        random.getstate(), np.random.get_state()[1].tolist(), np.geterr(), np.get_printoptions(),
        PIL.Image.MAX_IMAGE_PIXELS, numba.config.CACHE_DIR, list(dict.values(matplotlib.rcParams)),
    )

before = capture_state()
import qemsp_cli
for name in qemsp_cli.__all__:
    scope = {"np": np, "qemsp_cli": qemsp_cli}
    for example in doctest.DocTestParser().get_examples(getattr(qemsp_cli, name).__doc__):
        exec(example.source, scope)
changed = [new for old, new in zip(before, capture_state()) if old != new]
assert not changed, changed
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_help_does_not_import_numpy():
    code = "import sys; sys.modules['numpy'] = None; from qemsp_cli.cli import main; main()"
    process = subprocess.run(
        [sys.executable, "-c", code, "segment", "--help"], capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    main_section = process.stdout.split("Options:\n")[1].split("\n\n")[0]
    assert "--superpixels" in main_section and len(re.findall(r"^  -", main_section, re.MULTILINE)) <= 7


def test_evaluate_reports_a_usage_error_without_importing_numba(tmp_path):
    code = "import sys; sys.modules['numba'] = None; from qemsp_cli.cli import main; main()"
    process = subprocess.run(
        [sys.executable, "-c", code, "evaluate", tmp_path], capture_output=True, text=True
    )
    assert process.returncode == 2, process.stderr
