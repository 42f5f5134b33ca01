"""The LLVM back end, which optimizes a kernel once, together with all the functions that it calls.

Numba's own optimizes each function and generates its machine code, then repeats both in every caller.
"""

from typing import Any

import llvmlite.binding as llvm
from numba.core import config
from numba.core.codegen import JITCodeLibrary, JITCPUCodegen

_BASELINE_CPU = "x86-64-v3"
_BASELINE_FEATURES = frozenset(
    {"cx16", "popcnt", "sahf", "sse3", "sse4.1", "sse4.2", "ssse3"}  # x86-64-v2
    | {"avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave"}
)


class _Library(JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        """Shrink the IR before it is linked. The kernel's pipeline does the rest of the optimization."""
        module.data_layout = self._codegen._data_layout
        passes = llvm.create_new_function_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.add_instruction_combine_pass()
        passes.add_refprune_pass()
        for function in module.functions:
            if not function.is_declaration:
                passes.run(function, self._codegen._pass_builder())


class _HelperLibrary(_Library):
    """The IR of one function, without its callees and without machine code."""

    def finalize(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0

    def _get_module_for_linking(self) -> Any:
        return self._final_module


class KernelLibrary(_Library):
    """The machine code of a kernel's Python wrapper and of every function that it calls."""

    def finalize(self) -> None:
        libraries = self._linking_libraries
        for library in libraries:  # grows to the transitive closure
            libraries += [callee for callee in library._linking_libraries if callee not in libraries]
        # LLVM links a function of Numba's own libraries only if its caller has already been linked.
        libraries.sort(key=lambda library: not isinstance(library, _HelperLibrary))
        super().finalize()

    def get_pointer_to_function(self, name: str) -> int:
        return self._codegen._engine.get_function_address(name)

    def _optimize_final_module(self) -> None:
        module = self._final_module
        for symbol in (*module.functions, *module.global_variables):
            is_exported = symbol.linkage in (llvm.Linkage.external, llvm.Linkage.common)
            if is_exported and not symbol.is_declaration and not symbol.name.startswith("_ZN7cpython"):
                symbol.linkage = "linkonce_odr"  # LLVM discards it when nothing refers to it
        passes, builder = self._codegen._module_pass_manager()
        passes.run(module, builder)

    def _get_module_for_linking(self) -> Any:
        return llvm.parse_assembly("")  # callers link the helper instead, so the cache stores no IR


class Codegen(JITCPUCodegen):
    """A code generator for x86-64-v3, so that a wheel's kernels are portable, or else for the host."""

    _library_class = KernelLibrary

    def create_library(self, name: str) -> Any:
        return _HelperLibrary(self, name)

    def unserialize_library(self, state: Any) -> Any:
        name, _, (object_code, _) = state
        library = KernelLibrary(self, name)
        library.enable_object_caching()
        library._set_compiled_object(object_code)
        library._finalize_final_module()
        return library

    def set_env(self, name: str, environment: Any) -> None:
        if self._engine.get_global_value_address(name):  # a helper has no machine code
            super().set_env(name, environment)

    def _customize_tm_features(self) -> str:
        features = self._get_host_cpu_features()
        enabled_features = {feature[1:] for feature in features.split(",") if feature.startswith("+")}
        self._is_baseline = config.CPU_NAME is None and enabled_features >= _BASELINE_FEATURES
        return "" if self._is_baseline else features

    def _get_host_cpu_name(self) -> str:
        return _BASELINE_CPU if self._is_baseline else super()._get_host_cpu_name()
