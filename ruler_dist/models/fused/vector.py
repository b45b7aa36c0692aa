"""A vector of 16 floats for Numba.

LLVM's auto-vectoriser does not keep a block of sums in registers, so the kernels spell their
vectors out. LLVM maps this type onto what the CPU has: one AVX-512 register, two of AVX2, four of
NEON. Each operation rounds the same way on all of them. No index is checked.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANES = 16

Vector = Any
"""Exists only inside compiled code."""

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_ZEROS = ir.Constant(_FLOATS, [0.0] * LANES)


class _VectorType(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(name=f"float32x{LANES}")


_VECTOR = _VectorType()
register_model(_VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))
_intrinsic: Callable[[Callable[..., Any]], Any] = intrinsic


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, args[0])
    return builder.gep(array.data, [args[1]])


def _shuffle(builder: Any, vector: Any, lanes: range | list[int]) -> Any:
    picks = ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), list(lanes))
    return builder.shuffle_vector(vector, vector, picks)


@_intrinsic
def zeros(typing: Any) -> Any:
    """Every lane 0."""
    return _VECTOR(), lambda *_: _ZEROS


@_intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    """``array[index : index + LANES]``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, signature, args)
        return builder.load(builder.bitcast(address, _FLOATS.as_pointer()), align=4)

    return _VECTOR(array, types.intp), emit


@_intrinsic
def store(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    """``array[index : index + LANES] = vector``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, signature, args)
        builder.store(args[2], builder.bitcast(address, _FLOATS.as_pointer()), align=4)

    return types.void(array, types.intp, _VECTOR), emit


@_intrinsic
def broadcast(typing: Any, array: Any, index: Any) -> Any:
    """``array[index]`` in every lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = builder.load(_address(context, builder, signature, args))
        first = builder.insert_element(_ZEROS, value, ir.IntType(32)(0))
        return _shuffle(builder, first, [0] * LANES)

    return _VECTOR(array, types.intp), emit


@_intrinsic
def fma(typing: Any, left: Any, right: Any, addend: Any) -> Any:
    """``left * right + addend``, rounded once."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(_FLOATS, [_FLOATS] * 3)
        function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.fma.v{LANES}f32")
        return builder.call(function, args)

    return _VECTOR(_VECTOR, _VECTOR, _VECTOR), emit


@_intrinsic
def relu(typing: Any, vector: Any) -> Any:
    """0 where a lane is negative. NaN stays NaN, so a broken model cannot pass as a fair one."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", _ZEROS, args[0]), _ZEROS, args[0])

    return _VECTOR(_VECTOR), emit


@_intrinsic
def where_positive(typing: Any, test: Any, chosen: Any, otherwise: Any) -> Any:
    """``chosen`` in the lanes where ``test`` is above 0, and ``otherwise`` in the rest."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", args[0], _ZEROS), args[1], args[2])

    return _VECTOR(_VECTOR, _VECTOR, _VECTOR), emit


@_intrinsic
def total(typing: Any, vector: Any) -> Any:
    """The sum of the lanes, by halves."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        sums, width = args[0], LANES
        while width := width // 2:
            low, high = range(width), range(width, 2 * width)
            sums = builder.fadd(_shuffle(builder, sums, low), _shuffle(builder, sums, high))
        return builder.extract_element(sums, ir.IntType(32)(0))

    return types.float32(_VECTOR), emit
