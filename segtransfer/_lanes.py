"""Short float32 vectors for compiled kernels.

Numba vectorises a loop only if it can prove that safe, and then keeps no sum in registers across
an inner loop. A ``Lanes`` value is an LLVM vector, which becomes AVX, SSE or NEON registers as the
machine allows. It supports ``+ - * /``, also with scalars, and exists only inside
kernels. An index counts elements in memory from the array's first, and nothing checks bounds.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from segtransfer._jit import jit
from segtransfer._types import Array

WIDE = 32
"""Lanes enough to hide the latency of a running sum."""
NARROW = 8
"""Lanes of one register, for formulas with many live values."""
Index: TypeAlias = int | np.int64
"""Kernels pass ``np.int64(0)`` for 0, since a literal would compile the callee a second time."""

_intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = intrinsic(prefer_literal=True)
_FLOAT, _INDEX = ir.FloatType(), ir.IntType(32)
# Approximates 2^f on [-1/2, 1/2], highest power first; relative error under 3e-7.
_EXP2_POLYNOMIAL = (1.3266970e-3, 9.6754599e-3, 5.5507425e-2, 2.4022122e-1, 6.9314694e-1, 1.0000001)
# Adding this rounds to an integer and leaves that integer's biased exponent in the low bits.
_ROUNDER = 1.5 * 2**23 + 127
_LOWEST_EXPONENT = -64.0  # far below any sum's precision, and far above the slow subnormals


class Lanes(types.Type):
    """The numba type of ``width`` float32 values."""

    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"Lanes({width})")


class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(_FLOAT, lanes.width))


register_model(Lanes)(_LanesModel)


def _address(context: Any, builder: Any, signature: Any, values: Any, position: int = 0) -> Any:
    """Point at the element named by the arguments (array, index) from ``position`` on."""
    array = context.make_array(signature.args[position])(context, builder, values[position])
    index = context.cast(builder, values[position + 1], signature.args[position + 1], types.intp)
    return builder.gep(array.data, [index])


def _broadcast(context: Any, builder: Any, value: Any, kind: Any, width: int) -> Any:
    if isinstance(kind, Lanes):
        return value
    empty = ir.VectorType(_FLOAT, width)(ir.Undefined)
    scalar = context.cast(builder, value, kind, types.float32)
    first = builder.insert_element(empty, scalar, _INDEX(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(_INDEX, width)(None))


def _vector_among(*kinds: Any) -> Lanes | None:
    return next((kind for kind in kinds if isinstance(kind, Lanes)), None)


def _lanewise(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Make a code generator that hands ``emit`` its arguments as vectors."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        width = signature.return_type.width
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(_broadcast(context, builder, *pair, width) for pair in pairs))

    return generate


def _define_operator(function: Any, instruction: str) -> None:
    type_callable(function)(lambda context: lambda left, right: _vector_among(left, right))
    generate = _lanewise(lambda builder, a, b: getattr(builder, instruction)(a, b))
    for kinds in (Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes):
        lower_builtin(function, *kinds)(generate)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


def _llvm_call(name: str, builder: Any, *vectors: Any) -> Any:
    vector = vectors[0].type
    kind = ir.FunctionType(vector, [vector] * len(vectors))
    full_name = f"llvm.{name}.v{vector.count}f32"
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, full_name), vectors)


@_intrinsic
def spread(typing: Any, value: Any, width: Any) -> Any:
    """Put one number in each of ``width`` (a constant) lanes."""
    if not isinstance(width, types.IntegerLiteral):
        return None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _broadcast(context, builder, values[0], value, width.literal_value)

    return Lanes(width.literal_value)(value, width), generate


@_intrinsic
def multiply_add(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """Return ``a * b + c``, in one instruction where the machine has it; ``a`` is a vector."""
    return a(a, b, c), _lanewise(partial(_llvm_call, "fmuladd"))


@_intrinsic
def sqrt(typing: Any, value: Any) -> Any:
    """Return each lane's square root."""
    return value(value), _lanewise(partial(_llvm_call, "sqrt"))


@_intrinsic
def decay(typing: Any, exponent: Any) -> Any:
    """Return ``2 ** exponent`` for exponents clipped to [-64, 0]. NaN stays NaN."""

    def emit(builder: Any, x: Any) -> Any:
        floats, integers = x.type, ir.VectorType(_INDEX, x.type.count)
        for beyond, limit in (("<", floats(_LOWEST_EXPONENT)), (">", floats(0.0))):
            x = builder.select(builder.fcmp_ordered(beyond, x, limit), limit, x)
        rounded = builder.fadd(x, floats(_ROUNDER))
        fraction = builder.fsub(x, builder.fsub(rounded, floats(_ROUNDER)))
        power = floats(_EXP2_POLYNOMIAL[0])
        for coefficient in _EXP2_POLYNOMIAL[1:]:
            power = _llvm_call("fmuladd", builder, power, fraction, floats(coefficient))
        bits = builder.shl(builder.bitcast(rounded, integers), integers(23))
        return builder.fmul(power, builder.bitcast(bits, floats))

    return exponent(exponent), _lanewise(emit)


@_intrinsic
def nearer(typing: Any, a: Any, b: Any) -> Any:
    """Return the lesser of two distances, whose bits order like integers as neither is negative.

    LLVM would turn a float minimum stored over its operand into a masked store, very slow on AMD.
    """

    def emit(builder: Any, a: Any, b: Any) -> Any:
        integers = ir.VectorType(_INDEX, a.type.count)
        left, right = builder.bitcast(a, integers), builder.bitcast(b, integers)
        least = builder.select(builder.icmp_signed("<", left, right), left, right)
        return builder.bitcast(least, a.type)

    return a(a, b), _lanewise(emit)


@_intrinsic
def if_less(typing: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """Return ``then if a < b else otherwise`` in each lane; ``a`` must be a vector."""

    def emit(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)

    return a(a, b, then, otherwise), _lanewise(emit)


@_intrinsic
def load(typing: Any, array: Any, index: Any, width: Any) -> Any:
    """Read ``width`` (a constant) values from ``index`` on."""
    if not isinstance(width, types.IntegerLiteral):
        return None
    lanes = Lanes(width.literal_value)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = context.get_value_type(lanes).as_pointer()
        address = builder.bitcast(_address(context, builder, signature, values), pointer)
        return builder.load(address, align=4)

    return lanes(array, index, width), generate


@_intrinsic
def store(typing: Any, array: Any, index: Any, value: Any) -> Any:
    """Write all lanes from ``index`` on."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _address(context, builder, signature, values)
        builder.store(values[2], builder.bitcast(address, values[2].type.as_pointer()), align=4)

    return types.void(array, index, value), generate


@_intrinsic
def copy(typing: Any, target: Any, to: Any, source: Any, start: Any, count: Any) -> Any:
    """Copy ``count`` float32 values between places that do not overlap."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        to, start = (_address(context, builder, signature, values, place) for place in (0, 2))
        cgutils.raw_memcpy(builder, to, start, values[4], 4)

    return types.void(target, to, source, start, types.intp), generate


@jit()
def aligned_zeros(size: int) -> Array:
    """Return scratch that starts on a cache line, with room for a vector that overruns its end."""
    memory = np.zeros(size + 2 * WIDE, np.float32)
    return memory[(64 - np.int64(memory.ctypes.data) % 64) // 4 :]
