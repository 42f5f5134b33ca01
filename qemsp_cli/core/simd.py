"""SIMD vectors for kernels, where Numba's auto-vectorizer finds no suitable loop.

They support lane-wise arithmetic, comparisons and logic, and scalars are broadcast. Every operation is exact
IEEE arithmetic, so results are equal on all processors. Loads and stores are not bounds-checked.
"""

import operator
from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import int64, types, uint64
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from qemsp_cli.jit import inline

LANES = 4  # channels of one pixel
ROW_VECTOR_SIZE = 16  # pixels of one row
Lanes = Any  # for annotations: the values exist only in kernels
RowVector = Any

_INT8, _INT32 = ir.IntType(8), ir.IntType(32)
_LLVM_TYPES = {
    types.boolean: ir.IntType(1),
    types.uint8: _INT8,
    types.int32: _INT32,
    types.float32: ir.FloatType(),
    types.float64: ir.DoubleType(),
}


class _Vector(types.Type):
    """The Numba type of a vector of `count` elements."""

    def __init__(self, element: Any, count: int) -> None:
        self.element = element
        self.count = count
        super().__init__(f"Vector({element}, {count})")

    @property
    def llvm_type(self) -> ir.VectorType:
        return ir.VectorType(_LLVM_TYPES[self.element], self.count)


register_model(_Vector)(lambda manager, vector: models.PrimitiveModel(manager, vector, vector.llvm_type))


class _Call(NamedTuple):
    """One call of an intrinsic, for which LLVM IR is being generated."""

    context: Any
    builder: Any
    signature: Any
    args: Any

    def get_pointer(self, pointee: ir.Type) -> Any:
        """Return a pointer to `args[0][args[1]]`. An integer index is a flat one."""
        context, builder, signature, args = self
        array_type, index_type = signature.args[:2]
        array = context.make_array(array_type)(context, builder, args[0])
        if isinstance(index_type, types.Integer):
            pointer = builder.gep(array.data, [context.cast(builder, args[1], index_type, types.intp)])
        else:
            typed_indices = zip(cgutils.unpack_tuple(builder, args[1]), index_type, strict=True)
            indices = [context.cast(builder, *typed_index, types.intp) for typed_index in typed_indices]
            indices += [cgutils.intp_t(0)] * (array_type.ndim - len(indices))
            pointer = cgutils.get_item_pointer(context, builder, array_type, array, indices)
        return builder.bitcast(pointer, pointee.as_pointer())

    def get_element_type(self) -> ir.Type:
        """Return the LLVM type of the elements of the array `args[0]`."""
        return self.context.get_data_type(self.signature.args[0].dtype)

    def broadcast_argument(self, index: int, vector_type: _Vector) -> Any:
        """Return `args[index]` as a vector, repeating a scalar in every lane."""
        value, value_type = self.args[index], self.signature.args[index]
        if isinstance(value_type, _Vector):
            return value
        scalar = self.context.cast(self.builder, value, value_type, vector_type.element)
        vector = self.builder.insert_element(vector_type.llvm_type(None), scalar, _INT32(0))
        return self.reorder_lanes(vector, [0] * vector_type.count)

    def reorder_lanes(self, vector: Any, order: list[int]) -> Any:
        return self.builder.shuffle_vector(vector, vector, ir.VectorType(_INT32, len(order))(order))

    def convert_vector(self, vector: Any, target: ir.VectorType) -> Any:
        """Return `vector` converted to the `target` type. Floats become integers by truncation."""
        if vector.type == target:
            return vector
        if isinstance(vector.type.element, ir.IntType):
            return self.builder.sitofp(vector, target)
        convert = self.builder.fptosi if isinstance(target.element, ir.IntType) else self.builder.fptrunc
        return convert(vector, target)


def _define_intrinsic(infer_signature: Callable[..., Any]) -> Callable[[Callable[[_Call], Any]], Any]:
    """Return a decorator that turns an IR generator into an intrinsic, typed by `infer_signature`."""

    def decorator(generate: Callable[[_Call], Any]) -> Any:
        @wraps(infer_signature)  # Numba reads the parameter names
        def wrapper(*args: Any) -> Any:
            return infer_signature(*args), lambda *fields: generate(_Call(*fields))

        return intrinsic(wrapper)

    return decorator


def _find_vector_type(*operand_types: Any) -> Any:
    return next((operand for operand in operand_types if isinstance(operand, _Vector)), None)


def _define_constructor(element: Any) -> Any:
    @_define_intrinsic(lambda _, first, second, third, fourth: _Vector(element, LANES)(*[element] * LANES))
    def make_vector(call: _Call) -> Any:
        vector = call.signature.return_type.llvm_type(None)
        for lane, value in enumerate(call.args):
            vector = call.builder.insert_element(vector, value, _INT32(lane))
        return vector

    return make_vector


def _define_load(count: int, element: Any = None) -> Any:
    @_define_intrinsic(lambda _, array, index: _Vector(element or array.dtype, count)(array, index))
    def load_vector(call: _Call) -> Any:
        vector = call.builder.load(call.get_pointer(ir.VectorType(call.get_element_type(), count)), align=1)
        return call.convert_vector(vector, call.signature.return_type.llvm_type)

    return load_vector


def _define_zeros(count: int) -> Any:
    vector_type = _Vector(types.float32, count)
    return _define_intrinsic(lambda _: vector_type())(lambda _: vector_type.llvm_type(-0.0))


# (first, second, third, fourth): a vector of four scalars
make_lanes = _define_constructor(types.float32)
make_float64_lanes = _define_constructor(types.float64)
# (array, index): the elements from `array[index]` on, as float32, as float64, or in the array's dtype
load_lanes = _define_load(LANES, types.float32)
load_float64_lanes = _define_load(LANES, types.float64)
load_row_vector = _define_load(ROW_VECTOR_SIZE)
# The initial value of a float32 sum: -0, the only zero whose addition the compiler may omit
make_zero_lanes = _define_zeros(LANES)
make_zero_row_vector = _define_zeros(ROW_VECTOR_SIZE)


@_define_intrinsic(lambda _, array, index, vector: types.void(array, index, vector))
def store_vector(call: _Call) -> None:
    """Write `vector` from `array[index]` on, converted to the array's dtype."""
    stored_type = ir.VectorType(call.get_element_type(), call.args[2].type.count)
    call.builder.store(call.convert_vector(call.args[2], stored_type), call.get_pointer(stored_type), align=1)


@_define_intrinsic(lambda _, vector: _Vector(types.float32, vector.count)(vector))
def convert_to_float32(call: _Call) -> Any:
    """Return `vector` with float32 lanes."""
    return call.convert_vector(call.args[0], call.signature.return_type.llvm_type)


@_define_intrinsic(lambda _, array, index: array.dtype(array, index))
def load_scalar(call: _Call) -> Any:
    """Return the element at the flat `index` of a contiguous `array` of any shape."""
    pointer = call.get_pointer(call.get_element_type())
    return call.context.unpack_value(call.builder, call.signature.return_type, pointer)


@_define_intrinsic(lambda _, array, index: types.void(array, index))
def prefetch_element(call: _Call) -> None:
    """Start loading `array[index]` into the CPU cache, without waiting for it."""
    pointer = call.get_pointer(_INT8)
    function_type = ir.FunctionType(ir.VoidType(), [pointer.type, _INT32, _INT32, _INT32])
    function = cgutils.get_or_insert_function(call.builder.module, function_type, "llvm.prefetch.p0")
    call.builder.call(function, [pointer, _INT32(0), _INT32(3), _INT32(1)])  # read, high locality, data cache


@_define_intrinsic(lambda _, vector: types.float32(_Vector(types.float32, LANES)))
def reduce_sum(call: _Call) -> Any:
    """Return the sum of the four float32 lanes of `vector`."""
    (sums,) = call.args
    for order in ([2, 3, 2, 3], [1, 1, 1, 1]):
        sums = call.builder.fadd(sums, call.reorder_lanes(sums, order))
    return call.builder.extract_element(sums, _INT32(0))


@_define_intrinsic(
    lambda _, mask, a, b: (_find_vector_type(a, b) or _Vector(types.float32, mask.count))(mask, a, b)
)
def select_lanes(call: _Call) -> Any:
    """Return `np.where(mask, a, b)` for vectors. Two scalars give float32."""
    choices = (call.broadcast_argument(index, call.signature.return_type) for index in (1, 2))
    return call.builder.select(call.args[0], *choices)


@_define_intrinsic(lambda _, mask: uint64(mask))
def to_bitmask(call: _Call) -> Any:
    """Return the result of a comparison as a uint64 with one bit per lane."""
    (mask,) = call.args
    return call.builder.zext(call.builder.bitcast(mask, ir.IntType(mask.type.count)), ir.IntType(64))


@_define_intrinsic(lambda _, array, count, bits, base: int64(array, int64, uint64, int64))
def append_set_bits(call: _Call) -> Any:
    """Append `base + i` for each set bit i to the `count` entries of a uint32 `array`; return the new count.

    Up to ROW_VECTOR_SIZE further entries are overwritten, which avoids a branch per bit.
    """
    builder = call.builder
    array, count, bits, _ = call.args
    vector_type = _Vector(types.int32, 8)
    llvm_type = vector_type.llvm_type
    # For each byte, the positions of its set bits, followed by those of its clear bits.
    rows = [[i for bit in (1, 0) for i in range(8) if byte >> i & 1 == bit] for byte in range(256)]
    table_type = ir.ArrayType(ir.VectorType(_INT8, 8), len(rows))
    table = call.context.insert_unique_const(builder.module, "bit_positions", table_type(rows))
    for shift in range(0, ROW_VECTOR_SIZE, 8):
        byte = builder.and_(builder.lshr(bits, bits.type(shift)), bits.type(255))
        positions = builder.zext(builder.load(builder.gep(table, [_INT32(0), byte])), llvm_type)
        base = builder.add(call.broadcast_argument(3, vector_type), llvm_type(shift))
        pointer = call._replace(args=(array, count)).get_pointer(llvm_type)
        builder.store(builder.add(positions, base), pointer, align=1)
        count = builder.add(count, builder.ctpop(byte))
    return count


@_define_intrinsic(lambda _, bits: int64(uint64))
def count_trailing_zeros(call: _Call) -> Any:
    """Return the position of the lowest set bit of `bits`, which must be nonzero."""
    return call.builder.cttz(call.args[0], cgutils.true_bit)


@inline
def select_maximum(first: Lanes, second: Lanes) -> Lanes:
    """Return the lane-wise maximum."""
    return select_lanes(first < second, second, first)


@inline
def select_minimum(first: Lanes, second: Lanes) -> Lanes:
    """Return the lane-wise minimum."""
    return select_lanes(first < second, first, second)


@inline
def approximate_log2(value: float) -> np.float32:
    """Return log₂ in a form that vectorizes: exact at powers of two, linear between them, and -127 at 0."""
    return np.float32(np.int32(np.float32(value).view(np.int32) - np.int32(127 << 23))) * np.float32(2**-23)


def _define_operator(function: Callable[..., Any], instruction: str) -> None:
    """Overload a binary operator for vectors. `instruction` is an `IRBuilder` method or a comparison."""
    is_comparison = not instruction.isidentifier()

    def infer_type(left, right):  # type: ignore[no-untyped-def]  # Numba would take annotations as types
        vector_type = _find_vector_type(left, right)
        return _Vector(types.boolean, vector_type.count) if vector_type and is_comparison else vector_type

    def generate_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        call = _Call(context, builder, signature, args)
        left, right = (call.broadcast_argument(index, _find_vector_type(*signature.args)) for index in (0, 1))
        is_integer = isinstance(left.type.element, ir.IntType)
        if is_comparison:
            return (builder.icmp_signed if is_integer else builder.fcmp_ordered)(instruction, left, right)
        return getattr(builder, instruction if is_integer else f"f{instruction}")(left, right)

    type_callable(function)(lambda _: infer_type)
    for operand_types in ((_Vector, _Vector), (_Vector, types.Number), (types.Number, _Vector)):
        lower_builtin(function, *operand_types)(generate_ir)


_INSTRUCTIONS = {"add": "add", "iadd": "add", "sub": "sub", "mul": "mul", "truediv": "div"}
_INSTRUCTIONS |= {"or_": "or_", "and_": "and_", "eq": "==", "ne": "!=", "lt": "<", "le": "<="}
for _name, _instruction in _INSTRUCTIONS.items():
    _define_operator(getattr(operator, _name), _instruction)
