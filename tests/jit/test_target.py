"""The package's Numba target and LLVM back end, which use Numba's private API."""

import logging
from typing import NamedTuple

import llvmlite.binding as llvm
import numba
import numpy as np
import pytest
from numba.core.registry import cpu_target
from numba.extending import register_jitable

from qemsp_cli import jit
from qemsp_cli.jit.codegen import Codegen

pytestmark = pytest.mark.usefixtures("cache_directory")
X86_64_V3 = "cx16 popcnt sahf sse3 sse4.1 sse4.2 ssse3 avx avx2 bmi bmi2 f16c fma lzcnt movbe xsave".split()  # noqa: SIM905


class Range(NamedTuple):
    start: int
    is_reversed: bool


class Slice(NamedTuple):
    values: np.ndarray
    range: Range
    scale: float


@register_jitable
def copy_slice(source):
    values = source.values[source.range.start :].copy()
    return Slice(values[::-1].copy() if source.range.is_reversed else values, source.range, source.scale)


def test_nested_named_tuple_keeps_fields_and_reference_counts():
    @jit.allocating_kernel
    def copy_twice(source):
        return copy_slice(copy_slice(source))

    source = Slice(np.arange(5), Range(1, True), 0.5)
    result = copy_twice(source)
    assert (result.values.tolist(), result.range, result.scale) == ([1, 2, 3], (1, True), 0.5)
    assert result.values.base.refcount == 1


def test_called_kernel_gets_machine_code_only_when_python_calls_it(caplog):
    @jit.kernel
    def add_values(first, second):
        return first + second

    @jit.kernel
    def add_constants(value):
        return add_values(value, 1) * add_values(value, 2)

    with caplog.at_level(logging.DEBUG, "qemsp_cli.jit"):
        assert (add_constants(3), add_values(3, 4)) == (20, 7)
    assert [record.message for record in caplog.records if record.levelno == logging.DEBUG] == [
        "compiling add_constants",
        "compiling add_values",
        "compiling add_constants to machine code",
        "compiling add_values to machine code",
    ]


def test_kernel_can_sort_print_and_raise(capsys):
    @jit.allocating_kernel
    def sort_indices(values):
        if len(values) == 0:
            raise ValueError("values is empty")
        print(values[0])
        return np.argsort(values, kind="mergesort")

    assert sort_indices(np.array([3, 1, 2])).tolist() == [1, 2, 0]
    assert capsys.readouterr().out == "3\n"
    with pytest.raises(ValueError, match="values is empty"):
        sort_indices(np.array([], int))


def test_inline_helper_rejects_call_from_python():
    with pytest.raises(TypeError, match="call it from a kernel"):
        jit.inline(lambda: 1)()


def test_other_numba_code_keeps_its_compiler():
    def fill_array(size):
        return np.full(size, max(size, 2))

    assert jit.allocating_kernel(fill_array)(1).tolist() == [2]
    function = numba.njit(fill_array)
    assert function(1).tolist() == [2]
    assert "fill_array" in function.inspect_asm(function.signatures[0])
    assert cpu_target.target_context.codegen().magic_tuple()[1] == llvm.get_host_cpu_name()


@pytest.mark.skipif(not llvm.get_process_triple().startswith("x86_64"), reason="needs x86-64")
@pytest.mark.parametrize("missing_feature", [None, *X86_64_V3])
def test_portable_code_requires_every_x86_64_v3_feature(monkeypatch, missing_feature):
    features = ",".join(f"{'-' if name == missing_feature else '+'}{name}" for name in X86_64_V3)
    monkeypatch.setattr("numba.core.codegen.get_host_cpu_features", lambda: features)
    expected = (llvm.get_host_cpu_name(), features) if missing_feature else ("x86-64-v3", "")
    assert Codegen("test").magic_tuple()[1:] == expected
