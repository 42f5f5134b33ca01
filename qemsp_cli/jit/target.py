"""A Numba target for this package, so that its compiler settings affect no other Numba code in the process.

Numba compiles `register_jitable` functions and its own NumPy implementations for the target of their caller.
"""

import logging
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import llvmlite.binding as llvm
from numba.core import (
    compiler,
    cpu,
    datamodel,
    externals,
    registry,
    target_extension,
    typed_passes,
    types,
    typing,
    utils,
)
from numba.core.dispatcher import Dispatcher
from numba.core.runtime import nrt
from numba.core.runtime.context import NRTContext

from qemsp_cli.jit.codegen import Codegen, KernelLibrary

log = logging.getLogger(__package__)

_TARGET_NAME = "qemsp"
_HELPER_OPTIONS = {"nopython": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}


class _NamedTupleModel(datamodel.models.TupleModel):
    """Passes a named tuple as one argument. Numba would generate instructions for each nested field."""

    def get_argument_type(self) -> Any:
        return self.get_value_type()

    def as_argument(self, builder: Any, value: Any) -> Any:
        return value

    from_argument = as_argument


class _ReferenceCounter(NRTContext):
    def get_meminfos(self, builder: Any, value_type: Any, value: Any) -> list[Any]:
        """Return the reference counts in `value`, without generating instructions for its other fields."""
        model = self._context.data_model_manager[value_type]
        meminfos = [(value_type, model.get_nrt_meminfo(builder, value))] if model.has_nrt_meminfo() else []
        for field_type, get_field in model.traverse(builder):
            if self._context.data_model_manager[field_type].contains_nrt_meminfo():
                meminfos += self.get_meminfos(builder, field_type, get_field(value))
        return meminfos


class _TargetContext(cpu.CPUContext):
    def init(self) -> None:
        # Cached machine code needs only the runtime's C functions. Compiling its IR would take 30 ms.
        for name, address in nrt._nrt.c_helpers.items():
            llvm.add_symbol(name if name.startswith("_") else f"NRT_{name}", address)
        self.is32bit = utils.MACHINE_BITS == 32
        externals.c_math_functions.install(self)
        self._internal_codegen = Codegen(_TARGET_NAME)
        models = datamodel.DataModelManager({types.NamedTuple: _NamedTupleModel})
        self.data_model_manager = models.chain(datamodel.default_manager)

    def load_additional_registries(self) -> None:
        nrt.rtsys.initialize(registry.cpu_target.target_context)  # it is shared with other Numba code
        super().load_additional_registries()

    @property
    def nrt(self) -> NRTContext:
        return _ReferenceCounter(self, self.enable_nrt)


class _TypingContext(typing.Context):
    def resolve_function_type(self, function: Any, args: Any, kws: Any) -> Any:
        if not isinstance(function, types.Dispatcher) or isinstance(function.dispatcher, Helper):
            return super().resolve_function_type(function, args, kws)
        # Numba implements a few functions, such as np.argsort, with `njit`, which has the default target.
        with target_extension.target_override("cpu"):
            signature = super().resolve_function_type(function, args, kws)
        callee = function.dispatcher.overloads[signature.args]
        _TARGET.target_context.insert_user_function(callee.entry_point, callee.fndesc, [callee.library])
        return signature


class _TargetDescriptor(registry.CPUTarget):
    @cached_property
    def _toplevel_typing_context(self) -> Any:
        return _TypingContext()

    @cached_property
    def _toplevel_target_context(self) -> Any:
        return _TargetContext(self.typing_context, _TARGET_NAME)


_TARGET = _TargetDescriptor(_TARGET_NAME)


class _Compiler(compiler.Compiler):
    def define_pipelines(self) -> list[Any]:
        (pipeline,) = super().define_pipelines()
        # The annotated listing is only for debugging, and would be most of each cache file.
        pipeline.passes = [step for step in pipeline.passes if step[0] is not typed_passes.AnnotateTypes]
        pipeline.finalize()
        return [pipeline]


class Helper(Dispatcher):
    """A function that is compiled only to LLVM IR, for kernels to call."""

    targetdescr = _TARGET

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        super().__init__(function, targetoptions=options | _HELPER_OPTIONS, pipeline_class=_Compiler)
        self._is_part_of_numba = function.__module__.startswith("numba.")

    def get_call_template(self, args: Any, kws: Any) -> Any:
        if not self._is_part_of_numba:  # otherwise each constant argument compiles another signature
            args = tuple(map(types.unliteral, args))
        return super().get_call_template(args, kws)

    def compile(self, signature: Any) -> Any:
        if not self._is_part_of_numba and signature not in self.overloads:
            log.debug("compiling %s", self.__name__)
        with target_extension.target_override(_TARGET_NAME):
            return super().compile(signature)


class LazyHelper:
    """A `Helper` that is created when the compiler needs it, which it does not for a cached kernel."""

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        self._function = function
        self._options = options

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError(f"{self._function.__name__} has no machine code; call it from a kernel")

    @cached_property
    def dispatcher(self) -> Helper:
        return Helper(self._function, **self._options)

    @property
    def _numba_type_(self) -> Any:
        return self.dispatcher._numba_type_


class Kernel(Dispatcher):
    """A function that Python calls without the GIL. Another kernel that calls it links only its IR."""

    targetdescr = _TARGET

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        super().__init__(function, targetoptions=options | _HELPER_OPTIONS)
        self._compiler.compile = self._compile_wrapper
        self._helper = LazyHelper(function, **options)

    @property
    def _numba_type_(self) -> Any:
        return self._helper._numba_type_

    def _compilation_chain_init_hook(self) -> None:
        """Skip the search for Numba extensions, which the compiler repeats and a cache hit does not need."""

    def _compile_wrapper(self, argument_types: Any, return_type: Any) -> Any:
        """Return the helper's compile result, extended by a Python wrapper and machine code."""
        self._helper.dispatcher.compile(argument_types)
        result = self._helper.dispatcher.overloads[argument_types]
        log.debug("compiling %s to machine code", self.__name__)
        context = result.target_context
        library = KernelLibrary(context.codegen(), result.library.name)
        library.enable_object_caching()
        library.add_linking_library(result.library)
        with context.push_code_library(library), target_extension.target_override(_TARGET_NAME):
            context.create_cpython_wrapper(
                library, result.fndesc, result.environment, result.call_helper, release_gil=True
            )
        library.finalize()
        entry_point = context.get_executable(library, result.fndesc, result.environment)
        result = result._replace(library=library, entry_point=entry_point, metadata=None)
        for environment in result._find_referenced_environments():  # `print` in a callee needs its own
            context.codegen().set_env(environment.env_name, environment)
        return result


class _Target(target_extension.CPU):
    """The key of this target in Numba's registries."""


target_extension.target_registry[_TARGET_NAME] = _Target
target_extension.dispatcher_registry[_Target] = Helper
target_extension.jit_registry[_Target] = lambda **options: partial(Helper, **options)
