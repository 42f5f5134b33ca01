"""The kernel cache, which uses Numba's private API."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import qemsp_cli
from qemsp_cli import jit
from qemsp_cli.jit import cache


def scale_values(values):
    return values * 2


def add_one(values):
    values[0] += 1


def is_cache_hit(dtype=np.int32):
    """Run a new dispatcher of `add_one`, as a new process would, and return whether it was cached."""
    kernel = jit.kernel(add_one)
    values = np.ones(1, dtype)
    kernel(values)
    assert values[0] == 2
    return bool(kernel.stats.cache_hits)


def test_kernel_is_compiled_once_per_signature(cache_directory):
    assert [is_cache_hit(dtype) for dtype in (np.int32, np.float32) * 2] == [False, False, True, True]


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("fraction", [0, 0.5])
def test_truncated_cache_file_is_replaced(cache_directory, suffix, fraction):
    is_cache_hit()
    (file,) = cache_directory.rglob(f"*.{suffix}")
    os.truncate(file, int(file.stat().st_size * fraction))
    assert [is_cache_hit(), is_cache_hit()] == [False, True]


def test_cache_file_of_another_signature_is_ignored(cache_directory):
    is_cache_hit(np.int32)
    is_cache_hit(np.float32)
    shutil.copy(*sorted(cache_directory.rglob("*.nbc")))
    assert not is_cache_hit(np.float32)


def test_kernel_runs_with_unwritable_cache(cache_directory):
    is_cache_hit()
    (kernel_directory,) = cache_directory.iterdir()
    shutil.rmtree(kernel_directory)
    kernel_directory.touch()  # a file, in which not even root can write
    assert [is_cache_hit(), is_cache_hit()] == [False, False]


def test_fallback_cache_is_used_only_if_private(cache_directory, tmp_path, monkeypatch):
    cache_directory.touch()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert [is_cache_hit(), is_cache_hit()] == [False, True]
    if os.name == "posix":
        cache._find_cache_root().chmod(0o777)
        cache._find_cache_root.cache_clear()
        assert not is_cache_hit()


@pytest.fixture
def wheel_cache(cache_directory, tmp_path, monkeypatch):
    """Return a wheel's cache with the int32 signature of `add_one`. The user's cache is empty."""
    is_cache_hit()
    monkeypatch.setattr(cache, "_WHEEL_CACHE", cache_directory.rename(tmp_path / "wheel"))
    yield tmp_path / "wheel"
    cache._hash_sources.cache_clear()


def test_wheel_cache_is_read_and_never_written(wheel_cache, cache_directory):
    contents = {file: file.read_bytes() for file in wheel_cache.rglob("*.nb?")}
    assert is_cache_hit()
    assert not cache_directory.exists()
    assert [is_cache_hit(np.float32), is_cache_hit(np.float32)] == [False, True]
    assert {file: file.read_bytes() for file in wheel_cache.rglob("*.nb?")} == contents


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("numba.__version__", "0.1"),
        ("llvmlite.__version__", "0.1"),
        ("numba.config.BOUNDSCHECK", 1),
        ("numba.config.LOOP_VECTORIZE", 0),
        ("qemsp_cli.jit.codegen.Codegen.magic_tuple", lambda _: ("triple", "nehalem", "")),
    ],
)
def test_wheel_cache_of_another_compiler_is_ignored(wheel_cache, monkeypatch, name, value):
    monkeypatch.setattr(name, value)
    cache._hash_sources.cache_clear()
    assert [is_cache_hit(), is_cache_hit()] == [False, True]


def test_concurrent_processes_compile_once(cache_directory):
    script = (
        "import sys, numpy; from qemsp_cli import jit; "
        "from tests.jit.test_cache import scale_values;"
        "kernel = jit.allocating_kernel(scale_values);"
        "print(kernel(numpy.ones(3)).sum(), len(kernel.stats.cache_misses),"
        "'numba.np.arraymath' in sys.modules)"
    )
    options = {"cwd": Path(__file__).parents[2], "stdout": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen([sys.executable, "-c", script], **options) for _ in range(2)]
    assert sorted(process.communicate()[0] for process in processes) == ["6.0 0 False\n", "6.0 1 True\n"]


def test_cached_default_preset_does_not_import_compiler():
    script = (
        "import sys, numpy, qemsp_cli; qemsp_cli.segment(numpy.arange(192, dtype='u1').reshape(8, 8, 3), 4);"
        "print('numba.np.arraymath' in sys.modules)"
    )
    _, second_output = (subprocess.check_output([sys.executable, "-c", script], text=True) for _ in range(2))
    assert second_output == "False\n"


def test_edited_helper_invalidates_kernel(cache_directory, tmp_path):
    package = tmp_path / "qemsp_cli"
    shutil.copytree(Path(qemsp_cli.__file__).parent / "jit", package / "jit")
    for subpackage in ("core", "methods"):
        (package / subpackage).mkdir()
    (package / "__init__.py").touch()
    (package / "methods/user.py").write_text(
        "from qemsp_cli import jit\nfrom qemsp_cli.core.helper import get_constant\n"
        "@jit.kernel\ndef call_helper(): return get_constant()\nprint(call_helper())"
    )
    for constant in (1, 22):
        helper = f"from qemsp_cli import jit\n@jit.inline\ndef get_constant(): return {constant}"
        (package / "core/helper.py").write_text(helper)
        command = [sys.executable, "-m", "qemsp_cli.methods.user"]
        assert int(subprocess.check_output(command, cwd=tmp_path)) == constant
