"""A vector of floats for Numba.

LLVM's auto-vectoriser does not keep a block of sums in registers, so the kernels spell their
vectors out. A vector is four registers of AVX-512, two of AVX2 or four of NEON, so that five of
them nearly fill the register file. No result depends on its width. No index is checked.
"""

import itertools
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils, codegen
from numba.extending import intrinsic, models, overload, register_model

_FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
LANES = 64 if "+avx512f" in _FEATURES else 16
#: Sums across lanes always take this many at a time, so that they round alike on every CPU.
SUMMED = 16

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


def _address(context: Any, builder: Any, signature: Any, args: Any, first: int = 0) -> Any:
    array = context.make_array(signature.args[first])(context, builder, args[first])
    return builder.gep(array.data, [args[first + 1]])


def _shuffle(builder: Any, vector: Any, lanes: range | list[int], second: Any = None) -> Any:
    picks = ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), list(lanes))
    return builder.shuffle_vector(vector, vector if second is None else second, picks)


def _load(builder: Any, address: Any, lanes: int) -> Any:
    kind = ir.VectorType(ir.FloatType(), lanes)
    return builder.load(builder.bitcast(address, kind.as_pointer()), align=4)


def _call(builder: Any, name: str, args: Any) -> Any:
    kind = args[0].type
    signature, name = ir.FunctionType(kind, [kind] * len(args)), f"llvm.{name}.v{kind.count}f32"
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def _sums_by_halves(builder: Any, vectors: list[Any]) -> Any:
    """The sum of each of 1, 2, 4 or 8 vectors, as the lanes of one. They share the shuffles."""
    width = SUMMED
    while width := width // 2:
        rounds = []
        for left, right in zip(vectors[::2], vectors[1::2] or [None], strict=True):
            lanes = range(left.type.count * (1 if right is None else 2))
            halves = ([lane for lane in lanes if lane // width % 2 == half] for half in (0, 1))
            rounds.append(builder.fadd(*(_shuffle(builder, left, half, right) for half in halves)))
        vectors = rounds
    return vectors[0]


def _operator(operation: Callable[..., Any], instruction: str) -> None:
    @_intrinsic
    def lanewise(typing: Any, left: Any, right: Any) -> Any:
        return _VECTOR(left, right), lambda _, builder, __, args: getattr(builder, instruction)(
            *args
        )

    def choose(left, right):  # type: ignore[no-untyped-def]  # Numba compares the signatures.
        return (lambda left, right: lanewise(left, right)) if left == right == _VECTOR else None

    overload(operation, jit_options={"forceinline": True})(choose)


_operator(operator.add, "fadd")
_operator(operator.sub, "fsub")
_operator(operator.mul, "fmul")
_operator(operator.truediv, "fdiv")


@_intrinsic
def zeros(typing: Any) -> Any:
    """Every lane 0."""
    return _VECTOR(), lambda *_: _ZEROS


@_intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    """``array[index : index + LANES]``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _load(builder, _address(context, builder, signature, args), LANES)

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
def constant(typing: Any, value: Any) -> Any:
    """A number in every lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _shuffle(
            builder, builder.insert_element(_ZEROS, args[0], ir.IntType(32)(0)), [0] * LANES
        )

    return _VECTOR(types.float32), emit


@_intrinsic
def power_of_two(typing: Any, vector: Any) -> Any:
    """2 to the whole number that each lane holds in its lowest bits."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        whole = ir.VectorType(ir.IntType(32), LANES)
        exponent = builder.add(builder.bitcast(args[0], whole), whole([127] * LANES))
        return builder.bitcast(builder.shl(exponent, whole([23] * LANES)), _FLOATS)

    return _VECTOR(_VECTOR), emit


@_intrinsic
def fma(typing: Any, left: Any, right: Any, addend: Any) -> Any:
    """``left * right + addend``, rounded once."""

    return _VECTOR(_VECTOR, _VECTOR, _VECTOR), lambda _, builder, __, args: _call(
        builder, "fma", args
    )


@_intrinsic
def magnitude(typing: Any, vector: Any) -> Any:
    """The absolute value of each lane."""
    return _VECTOR(_VECTOR), lambda _, builder, __, args: _call(builder, "fabs", args)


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
def none_positive(typing: Any, vector: Any) -> Any:
    """Whether every lane is 0 or less, which NaN is not."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = builder.bitcast(builder.fcmp_ordered("<=", args[0], _ZEROS), ir.IntType(LANES))
        return builder.icmp_signed("==", lanes, lanes.type(-1))

    return types.boolean(_VECTOR), emit


@_intrinsic
def total(typing: Any, array: Any, index: Any) -> Any:
    """The sum of ``array[index : index + SUMMED]``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, signature, args)
        sums = _sums_by_halves(builder, [_load(builder, address, SUMMED)])
        return builder.extract_element(sums, ir.IntType(32)(0))

    return types.float32(array, types.intp), emit


def dot_adder(count: int) -> Any:
    """``add(out, i, left, j, right, k)``, for lines of 4 * SUMMED numbers.

    It adds the dot products of the line at ``left[j]`` with ``count`` lines from ``right[k]`` on,
    to ``out[i]`` and those that follow.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        out, left, right = (_address(context, builder, signature, args, n) for n in (0, 2, 4))

        def part(start: Any, number: int) -> Any:
            return _load(builder, builder.gep(start, [ir.IntType(64)(number * SUMMED)]), SUMMED)

        dots = [_shuffle(builder, _ZEROS, range(SUMMED))] * count
        for line, n in itertools.product(range(count), range(4)):
            dots[line] = _call(
                builder, "fma", [part(left, n), part(right, 4 * line + n), dots[line]]
            )
        sums = builder.fadd(_load(builder, out, count), _sums_by_halves(builder, dots))
        builder.store(sums, builder.bitcast(out, sums.type.as_pointer()), align=4)

    @_intrinsic
    def add(typing: Any, out: Any, i: Any, left: Any, j: Any, right: Any, k: Any) -> Any:
        return types.void(out, types.intp, left, types.intp, right, types.intp), emit

    return add
