import pytest

from qemsp_cli.jit import cache


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("QEMSP_CACHE_DIR", str(tmp_path / "cache"))
    cache._find_cache_root.cache_clear()
    yield tmp_path / "cache"
    cache._find_cache_root.cache_clear()
