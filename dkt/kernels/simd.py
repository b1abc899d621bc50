"""Explicit vectors for compiled code.

numba vectorises simple loops, but cannot keep a block of sums in registers and has no vector
``exp``. A vector here holds `LANES` numbers and takes ``+ - * /`` with vectors and scalars. LLVM
maps it onto the registers that the machine has. No fast-math flag is set, so a lane's result
does not depend on its neighbours or on its place in a tile.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import models, overload, register_model
from numpy.typing import DTypeLike, NDArray

from dkt.kernels.compiled import OPTIONS

LANES = 16

intrinsic: Any = numba.extending.intrinsic  # its callers omit the typing context

# The smallest kernel value, as a power of two, by bit width. The product of two such values is
# still a normal number: arithmetic on denormals is many times slower.
_FLOOR = {32: -60, 64: -500}
_MANTISSA = {32: 23, 64: 52}


def padded(count: int) -> int:
    """Rounded up to whole vectors."""
    return -(-count // LANES) * LANES


def aligned(shape: Sequence[int], dtype: DTypeLike) -> NDArray[Any]:
    """Zeros that start on a cache line, so that no vector straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)


class Vector(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        lane = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(lane, LANES))


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    array = signature.args[0]
    data = context.make_array(array)(context, builder, args[0]).data
    index = context.cast(builder, args[1], signature.args[1], types.intp)
    return builder.gep(data, [index])


def as_vector(context: Any, builder: Any, value: Any, kind: Any, target: Vector) -> Any:
    vector = context.get_value_type(target)
    if kind == target:
        return value
    if isinstance(kind, Vector):
        if isinstance(kind.dtype, types.Integer):
            return builder.uitofp(value, vector)
        wider = kind.dtype.bitwidth < target.dtype.bitwidth
        return (builder.fpext if wider else builder.fptrunc)(value, vector)
    first = builder.insert_element(
        vector(None), context.cast(builder, value, kind, target.dtype), ir.IntType(32)(0)
    )
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """The vector at a flat index of a C-contiguous array."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = context.get_value_type(signature.return_type).as_pointer()
        address = builder.bitcast(_address(context, builder, signature, args), pointer)
        return builder.load(address, align=1)

    return Vector(array.dtype)(array, index), emit


def _call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


@intrinsic
def load_first(_: Any, array: Any, index: Any, count: Any) -> Any:
    """Like `load`, but only the first ``count`` lanes are read. The others are zero."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        address = builder.bitcast(_address(context, builder, signature, args), vector.as_pointer())
        limit = as_vector(context, builder, args[2], count, Vector(types.int32))
        mask = builder.icmp_signed("<", limit.type(list(range(LANES))), limit)
        name = f"llvm.masked.load.v{LANES}f{array.dtype.bitwidth}.p0"
        return _call(builder, name, vector, address, ir.IntType(32)(1), mask, vector(None))

    return Vector(array.dtype)(array, index, count), emit


def hint(builder: Any, address: Any) -> None:
    flags = map(ir.IntType(32), (0, 3, 1))  # to be read, kept in every cache, and data
    _call(
        builder,
        "llvm.prefetch.p0",
        ir.VoidType(),
        builder.bitcast(address, cgutils.voidptr_t),
        *flags,
    )


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start to bring a flat index into the cache. It may lie outside the array."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        hint(builder, _address(context, builder, signature, args))

    return types.void(array, index), emit


@intrinsic
def rounded_for(_: Any, array: Any, value: Any) -> Any:
    """A vector in an array's type."""
    kind = Vector(array.dtype)
    return kind(array, value), lambda c, b, _, args: as_vector(c, b, args[1], value, kind)


@intrinsic
def total(_: Any, value: Any) -> Any:
    """The sum of the lanes, taken by halves."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        (vector,) = args
        while (half := vector.type.count // 2) > 0:
            lanes = ir.VectorType(ir.IntType(32), half)
            low, high = (lanes(list(range(at, at + half))) for at in (0, half))
            vector = builder.fadd(*(builder.shuffle_vector(vector, vector, p) for p in (low, high)))
        return builder.extract_element(vector, ir.IntType(32)(0))

    return value.dtype(value), emit


@intrinsic
def element(_: Any, array: Any, index: Any) -> Any:
    """The number at a flat index of a C-contiguous array, with no test for a negative index."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args))

    return array.dtype(array, index), emit


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Write a vector, or a scalar to every lane, at a flat index of a C-contiguous array."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        vector = as_vector(context, builder, args[2], value, Vector(array.dtype))
        address = _address(context, builder, signature, args)
        builder.store(vector, builder.bitcast(address, vector.type.as_pointer()), align=1)

    return types.void(array, index, value), emit


@intrinsic
def put(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Write one number at a flat index of a C-contiguous array."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        number = context.cast(builder, args[2], value, array.dtype)
        builder.store(number, _address(context, builder, signature, args))

    return types.void(array, index, value), emit


@intrinsic
def zeros_for(_: Any, array: Any) -> Any:
    """A vector of zeros, of an array's type."""
    kind = Vector(array.dtype)
    return kind(array), lambda context, *_: context.get_value_type(kind)(None)


@intrinsic
def signs_for(_: Any, array: Any, bits: Any) -> Any:
    """A vector of an array's type, with 1 in lane k if bit k is set, and otherwise -1."""
    kind = Vector(array.dtype)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        word = context.cast(builder, args[1], bits, types.int32)
        masks = ir.VectorType(ir.IntType(32), LANES)([1 << k for k in range(LANES)])
        each = as_vector(context, builder, word, types.int32, Vector(types.int32))
        ones = [context.get_value_type(kind)([sign] * LANES) for sign in (1.0, -1.0)]
        return builder.select(builder.icmp_unsigned("==", builder.and_(each, masks), masks), *ones)

    return kind(array, bits), emit


@intrinsic
def positive_lanes(_: Any, value: Any) -> Any:
    """The number whose bit k is set if lane k is above zero."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        flags = builder.fcmp_ordered(">", args[0], args[0].type(None))
        return builder.zext(builder.bitcast(flags, ir.IntType(LANES)), ir.IntType(64))

    return types.int64(value), emit


def _lanewise(body: Callable[..., Any], arity: int) -> Any:
    """An operation from the IR for it. Arguments are promoted to the widest vector among them."""

    def typed(*kinds: Any) -> Any:
        vectors = [kind for kind in kinds if isinstance(kind, Vector)]
        target = max(vectors, key=lambda kind: kind.dtype.bitwidth)

        def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
            pairs = zip(args, kinds, strict=True)
            return body(builder, *(as_vector(context, builder, *p, target) for p in pairs))

        return target(*kinds), emit

    arities: list[Callable[..., Any]] = [
        lambda _, a: typed(a),
        lambda _, a, b: typed(a, b),
        lambda _, a, b, c: typed(a, b, c),
    ]
    return intrinsic(arities[arity - 1])


def _bits(vector: Any) -> int:
    return 32 if isinstance(vector.type.element, ir.FloatType) else 64


def _constant(like: Any, value: float) -> Any:
    return ir.Constant(like.type, [like.type.element(float(value))] * LANES)


def llvm_function(name: str) -> Callable[..., Any]:
    def call(builder: Any, *args: Any) -> Any:
        return _call(builder, f"llvm.{name}.v{LANES}f{_bits(args[0])}", args[0].type, *args)

    return call


_fma = llvm_function("fmuladd")


def _maximum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _horner(builder: Any, x: Any, coefficients: Sequence[float]) -> Any:
    value = _constant(x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        value = _fma(builder, value, x, _constant(x, coefficient))
    return value


def _exp2(builder: Any, x: Any) -> Any:
    bits = _bits(x)
    x = _maximum(builder, x, _constant(x, _FLOOR[bits]))
    # Adding this rounds to a whole number, and leaves it in the low bits.
    shifter = _constant(x, 1.5 * 2.0 ** _MANTISSA[bits])
    shifted = builder.fadd(x, shifter)
    fraction = builder.fsub(x, builder.fsub(shifted, shifter))
    series = np.polynomial.Polynomial([math.log(2) ** i / math.factorial(i) for i in range(1, 14)])
    if bits == 32:
        series = np.polynomial.Chebyshev.interpolate(series, 4, (-0.5, 0.5)).convert(
            kind=np.polynomial.Polynomial
        )
    integers = ir.VectorType(ir.IntType(bits), LANES)
    exponent = builder.shl(builder.bitcast(shifted, integers), integers([_MANTISSA[bits]] * LANES))
    mantissa = builder.bitcast(_horner(builder, fraction, [1.0, *series.coef]), integers)
    return builder.bitcast(builder.add(mantissa, exponent), x.type)


def _cos_turns(builder: Any, x: Any) -> Any:
    fraction = builder.fsub(x, llvm_function("nearbyint")(builder, x))
    terms = range(9 if _bits(x) == 32 else 15)
    series = [(-1) ** i * math.tau ** (2 * i) / math.factorial(2 * i) for i in terms]
    return _horner(builder, builder.fmul(fraction, fraction), series)


fma = _lanewise(_fma, 3)
maximum = _lanewise(_maximum, 2)
minimum = _lanewise(lambda b, x, y: b.select(b.fcmp_ordered("<", x, y), x, y), 2)
absolute = _lanewise(llvm_function("fabs"), 1)
sqrt = _lanewise(llvm_function("sqrt"), 1)
power = _lanewise(llvm_function("pow"), 2)
exp2 = _lanewise(_exp2, 1)
"""Two to a power that is not positive, never below the floor."""
square = _lanewise(lambda b, x: _fma(b, x, x, _constant(x, 2.0 ** _FLOOR[_bits(x)])), 1)
"""The square of a kernel value, never below the floor."""
cos_turns = _lanewise(_cos_turns, 1)
"""The cosine of an angle given in whole turns."""


def _define(python_operator: Any, instruction: str) -> None:
    operation = _lanewise(lambda builder, a, b: getattr(builder, instruction)(a, b), 2)

    def choose(a: Any, b: Any) -> Any:
        if isinstance(a, Vector) or isinstance(b, Vector):
            return lambda a, b: operation(a, b)
        return None

    overload(python_operator, jit_options=OPTIONS | {"forceinline": True}, strict=False)(choose)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
