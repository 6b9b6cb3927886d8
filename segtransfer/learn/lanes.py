"""Sixteen float32 values that numba keeps in vector registers.

numba cannot hold a block of sums in registers across a loop by itself. These operations emit
portable LLVM vector code, which is split to fit whatever registers the processor has. They exist
only inside compiled functions, and they do not check bounds.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

WIDTH = 16
_FLOATS = ir.VectorType(ir.FloatType(), WIDTH)
_INTEGERS = ir.VectorType(ir.IntType(32), WIDTH)
# Approximates 2^f on [-1/2, 1/2], highest power first; relative error under 3e-7.
_EXP2_POLYNOMIAL = (1.3266970e-3, 9.6754599e-3, 5.5507425e-2, 2.4022122e-1, 6.9314694e-1, 1.0000001)
# Adding this rounds to an integer and leaves that integer's biased exponent in the low bits.
_ROUNDER = 1.5 * 2**23 + 127
_LOWEST_EXPONENT = -64.0  # far below any sum's precision, and far above the slow subnormals


class _Lanes(types.Type):
    pass


_LANES = _Lanes("segtransfer_lanes")


class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOATS)


register_model(_Lanes)(_LanesModel)


def _constant(value: float) -> Any:
    return ir.Constant(_FLOATS, [value] * WIDTH)


def _multiply_add(builder: Any, *operands: Any) -> Any:
    signature = ir.FunctionType(_FLOATS, [_FLOATS] * 3)
    function = cgutils.get_or_insert_function(
        builder.module, signature, f"llvm.fmuladd.v{WIDTH}f32"
    )
    return builder.call(function, operands)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    index = [context.cast(builder, arguments[i], signature.args[i], types.intp) for i in (1, 2)]
    pointer = cgutils.get_item_pointer(context, builder, signature.args[0], array, index)
    return builder.bitcast(pointer, _FLOATS.as_pointer())


def _load(typing_context: Any, array: Any, row: Any, column: Any) -> Any:
    """Read ``array[row, column : column + WIDTH]``, which must be adjacent in memory."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=1)

    return _LANES(array, row, column), emit


def _store(typing_context: Any, array: Any, row: Any, column: Any, lanes: Any) -> Any:
    """Write ``array[row, column : column + WIDTH]``, which must be adjacent in memory."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[3], _address(context, builder, signature, arguments), align=1)
        return context.get_dummy_value()

    return types.void(array, row, column, lanes), emit


def _spread(typing_context: Any, value: Any) -> Any:
    """Put one number in every lane."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        empty = ir.Constant(_FLOATS, ir.Undefined)
        first = builder.insert_element(empty, arguments[0], ir.IntType(32)(0))
        return builder.shuffle_vector(first, empty, ir.Constant(_INTEGERS, None))

    return _LANES(types.float32), emit


def _add(typing_context: Any, a: Any, b: Any) -> Any:
    """Return ``a + b``."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fadd(*arguments)

    return _LANES(a, b), emit


def _fma(typing_context: Any, a: Any, b: Any, c: Any) -> Any:
    """Return ``a * b + c``."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _multiply_add(builder, *arguments)

    return _LANES(a, b, c), emit


def _decay(typing_context: Any, exponent: Any) -> Any:
    """Return ``2 ** exponent`` for exponents clipped to [-64, 0]. NaN stays NaN."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        x = arguments[0]
        for beyond, limit in (("<", _constant(_LOWEST_EXPONENT)), (">", _constant(0.0))):
            x = builder.select(builder.fcmp_ordered(beyond, x, limit), limit, x)
        rounded = builder.fadd(x, _constant(_ROUNDER))
        fraction = builder.fsub(x, builder.fsub(rounded, _constant(_ROUNDER)))
        power = _constant(_EXP2_POLYNOMIAL[0])
        for coefficient in _EXP2_POLYNOMIAL[1:]:
            power = _multiply_add(builder, power, fraction, _constant(coefficient))
        bits = builder.shl(
            builder.bitcast(rounded, _INTEGERS), ir.Constant(_INTEGERS, [23] * WIDTH)
        )
        return builder.fmul(power, builder.bitcast(bits, _FLOATS))

    return _LANES(exponent), emit


load: Any = intrinsic(_load)
store: Any = intrinsic(_store)
spread: Any = intrinsic(_spread)
add: Any = intrinsic(_add)
fma: Any = intrinsic(_fma)
decay: Any = intrinsic(_decay)
