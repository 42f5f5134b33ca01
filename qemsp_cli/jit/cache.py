"""Numba's cache of compiled kernels, protected against stale code, corruption and concurrent writers.

A wheel contains a read-only cache, which its build fills. The user's cache holds any other kernel.
"""

import getpass
import hashlib
import logging
import os
import re
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core.caching import CompileResultCacheImpl, FunctionCache, IndexDataCacheFile
from numba.core.compiler_lock import global_compiler_lock

from qemsp_cli.jit.target import Kernel

log = logging.getLogger(__package__)

_PACKAGE = Path(__file__).parents[1]
_WHEEL_CACHE = _PACKAGE / "jit" / "kernels"
# `ast` would take longer than loading the kernels. The package has only absolute `from` imports.
_PACKAGE_IMPORT = re.compile(r"\nfrom qemsp_cli([\w.]*) import (\([^)]*\)|.*)")
# The settings that change the generated code. Numba's own cache key omits them.
_CODEGEN_SETTINGS = (
    *("BOUNDSCHECK", "DEBUG_JIT", "DEBUG_NRT", "DEBUGINFO_DEFAULT", "EXTEND_VARIABLE_LIFETIMES"),
    *("LLVM_REFPRUNE_FLAGS", "LLVM_REFPRUNE_PASS", "LOOP_VECTORIZE", "OPT", "SLP_VECTORIZE"),
)


class CachedKernel(Kernel):
    """A kernel that is loaded from the wheel's cache or the user's, or else compiled and saved."""

    def compile(self, signature: Any) -> Any:
        with global_compiler_lock, ExitStack() as exit_stack:
            self._cache = _Cache(self.py_func, exit_stack)
            return super().compile(signature)


class _Locator:
    """Numba's locator protocol, reduced to the file name. `_Cache` selects the directory."""

    def __init__(self, function: Callable[..., Any], file: str) -> None:
        self._py_file = file
        self._line = function.__code__.co_firstlineno

    @classmethod
    def from_function(cls, function: Callable[..., Any], file: str) -> _Locator:
        return cls(function, file)

    def ensure_cache_path(self) -> None:
        pass

    def get_disambiguator(self) -> str:
        return str(self._line)


class _CacheImpl(CompileResultCacheImpl):
    _locator_classes = (_Locator,)


class _Cache(FunctionCache):
    """A cache that recompiles a kernel that it cannot load, and ignores a failure to save one."""

    def __init__(self, function: Callable[..., Any], exit_stack: ExitStack) -> None:
        self._py_func = function
        self._exit_stack = exit_stack  # holds the file lock until the kernel is saved
        self._impl = _CacheImpl(function)
        self._enabled = True

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba would first import its compiler and SciPy's linear algebra, which would dominate the
        # startup time. Cached machine code needs neither.
        if kernel := self._try_load(_WHEEL_CACHE, signature, context):
            return kernel
        if root := _find_cache_root():
            if kernel := self._try_load(root, signature, context):
                return kernel
            self._acquire_lock()
            if kernel := self._try_load(root, signature, context):
                return kernel
        else:
            self.disable()
        log.info("Compiling kernels for this input. This happens once, and can take half a minute.")
        context.refresh()
        return None

    def save_overload(self, signature: Any, kernel: Any) -> None:
        with suppress(OSError):
            try:
                super().save_overload(signature, kernel)
            except Exception:  # the index is probably corrupt
                self.flush()
                super().save_overload(signature, kernel)

    def _try_load(self, root: Path, signature: Any, context: Any) -> Any:
        """Select the cache in `root`, also for saving, and return its kernel for `signature`, or None."""
        self._cache_path = os.path.join(root, _hash_sources(self._impl.locator._py_file))
        self._cache_file = IndexDataCacheFile(self._cache_path, self._impl.filename_base, source_stamp=0)
        with suppress(Exception):  # a corrupt pickle can raise any exception
            kernel = self._load_overload(signature, context)
            # A rebuilt index may refer to the file of another signature.
            if kernel and tuple(kernel.signature.args) == tuple(signature):
                return kernel
        return None

    def _acquire_lock(self) -> None:
        """Make other processes wait and then load: Numba's index is not safe for two writers."""
        from filelock import FileLock

        with suppress(OSError, NotImplementedError):
            os.makedirs(self.cache_path, exist_ok=True)
            lock = FileLock(Path(self.cache_path, f"{self._impl.filename_base}.lock"), is_singleton=True)
            self._exit_stack.enter_context(lock)


@cache
def _hash_sources(module_path: str) -> str:
    """Return a digest of the compiler, the processor, and a module with all its imports from this package.

    A kernel inlines functions and constants from those imports, but Numba checks only the kernel's own file.
    """
    pending, source_digests = [module_path], dict[str, str]()
    while pending:
        if (path := pending.pop()) not in source_digests:
            source_digests[path], imported_paths = _scan_source(path)
            pending += imported_paths
    settings = [getattr(numba.config, name) for name in _CODEGEN_SETTINGS]
    processor = Kernel.targetdescr.target_context.codegen().magic_tuple()
    compiler = f"{numba.__version__} {llvmlite.__version__} {settings} {processor}"
    description = f"{compiler} {sorted(source_digests.values())}"
    return hashlib.sha256(description.encode()).hexdigest()[:20]


@cache
def _scan_source(path: str) -> tuple[str, list[str]]:
    """Return the digest of a source file and the paths of its top-level imports from this package."""
    source = Path(path).read_bytes()
    imported_paths: list[str] = []
    for module, names in _PACKAGE_IMPORT.findall(f"\n{source.decode()}"):
        stem = f"{_PACKAGE}{module.replace('.', os.sep)}"
        stems = [stem]
        if os.path.isdir(stem):  # the imported names may be submodules
            stems = [f"{stem}{os.sep}{name}" for name in ("__init__", *re.findall(r"\w+", names))]
        imported_paths += filter(os.path.isfile, (f"{stem}.py" for stem in stems))
    return hashlib.sha256(source).hexdigest(), imported_paths


@cache
def _find_cache_root() -> Path | None:
    """Return the user's cache directory, a private temporary one if that is not writable, or None."""
    import platformdirs

    with suppress(OSError):
        return _ensure_writable(Path(os.getenv("QEMSP_CACHE_DIR") or platformdirs.user_cache_dir("qemsp")))
    with suppress(OSError):
        user = os.getuid() if hasattr(os, "getuid") else getpass.getuser()
        directory = _ensure_writable(Path(tempfile.gettempdir(), f"qemsp-{user}"))
        status = directory.lstat()
        # Cached kernels are executable code, so no other user may have write access.
        if os.name == "nt" or (status.st_uid == user and not status.st_mode & 0o022):
            return directory
    return None


def _ensure_writable(directory: Path) -> Path:
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=directory).close()
    return directory
