"""The decorators that compile kernels with Numba, and their compiler flags.

This package uses Numba's private API, so pyproject.toml pins its version. tests/jit/ verifies a new version.
"""

from collections.abc import Callable
from typing import Any

import numba

from qemsp_cli.jit.cache import CachedKernel
from qemsp_cli.jit.target import LazyHelper


def inline(function: Callable[..., Any]) -> Any:
    """Compile a helper that is inlined into kernels. It cannot allocate arrays or be called from Python."""
    return _create_dispatcher(LazyHelper, function, forceinline=True, _nrt=False)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a cached kernel that cannot allocate arrays, and therefore needs no reference counting."""
    return _create_dispatcher(CachedKernel, function, forceinline=False, _nrt=False)


def allocating_kernel(function: Callable[..., Any]) -> Any:
    """Compile a cached kernel that can allocate and return arrays."""
    return _create_dispatcher(CachedKernel, function, forceinline=False, _nrt=True)


def _create_dispatcher(dispatcher_class: type, function: Callable[..., Any], **options: bool) -> Any:
    if numba.config.DISABLE_JIT:
        return function
    # No fastmath: it would let results differ between processors.
    return dispatcher_class(function, error_model="numpy", **options)
