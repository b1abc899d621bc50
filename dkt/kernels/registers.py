"""The innermost loops, which hold a block of vectors in registers.

They are written in LLVM's own terms, since the shape of a block follows from the processor that is
compiled for. Each lane is summed in the same order under any shape.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from llvmlite import ir
from numba.core import cgutils, types
from numpy.typing import NDArray

from dkt.kernels.simd import LANES, Vector, as_vector, hint, intrinsic, llvm_function

SQUARED, MANHATTAN, DOT = 0, 1, 2

_SLAB = 384  # columns at a time, so that wide rows stay in cache
_TALLEST = 8  # each row takes a register for its address
_LINES_AHEAD = 5  # of each row; the processor follows a longer one by itself

_WORD = ir.IntType(64)
_fma, _absolute = llvm_function("fmuladd"), llvm_function("fabs")


class Strided(NamedTuple):
    """Entry (i, j) of a matrix is at ``first + i * down + j * across`` in an array."""

    array: NDArray[Any]
    first: int
    down: int
    across: int


def block_shape(features: str, triple: str, itemsize: int) -> tuple[int, int]:
    """The rows and panels whose sums fill the registers, beside a vector of each panel and a row's.

    Two panels halve the loads for each product, which otherwise hold AVX-512 back.
    """
    if "+avx512f" in features.split(","):
        register_bytes = 32 * 64
    elif "+avx" in features.split(",") or not triple.startswith("x86"):
        register_bytes = 16 * 32  # NEON has as much, in 32 registers
    else:
        register_bytes = 16 * 16
    room = register_bytes // (LANES * itemsize)
    panels = 2 if room >= 16 else 1
    return min(max((room - panels - 1) // panels, 1), _TALLEST), panels


def _add_square(builder: Any, a: Any, b: Any, total: Any) -> Any:
    gap = builder.fsub(a, b)
    return _fma(builder, gap, gap, total)


_STEPS: dict[int, Callable[..., Any]] = {
    SQUARED: _add_square,
    MANHATTAN: lambda b, x, y, total: b.fadd(total, _absolute(b, b.fsub(x, y))),
    DOT: _fma,
}


class _Array:
    """Emits reads and writes at flat indices."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        self.context, self.builder, self.vector = context, builder, Vector(kind.dtype)
        self.data = context.make_array(kind)(context, builder, value).data
        self.vector_type = context.get_value_type(self.vector)

    def at(self, *terms: Any) -> Any:
        address = self.data
        for term in terms:
            address = self.builder.gep(address, [term])
        return address

    def _of_vector(self, terms: Sequence[Any]) -> Any:
        return self.builder.bitcast(self.at(*terms), self.vector_type.as_pointer())

    def load(self, *terms: Any) -> Any:
        return self.builder.load(self._of_vector(terms), align=1)

    def spread(self, *terms: Any) -> Any:
        """One number, in every lane."""
        number = self.builder.load(self.at(*terms))
        return as_vector(self.context, self.builder, number, self.vector.dtype, self.vector)

    def store(self, value: Any, *terms: Any) -> None:
        self.builder.store(value, self._of_vector(terms), align=1)


class _Matrix(_Array):
    """The same for a `Strided`."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        array, first, self.down, self.across = cgutils.unpack_tuple(builder, value)
        super().__init__(context, builder, kind[0], array)
        self.data = self.at(first)

    def place(self, i: Any, j: Any) -> tuple[Any, Any]:
        return self.builder.mul(i, self.down), self.builder.mul(j, self.across)


def _least(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.icmp_signed("<", a, b), a, b)


def _cases(builder: Any, value: Any, cases: Sequence[int]) -> Any:
    """Yield each case while its code is emitted."""
    end = builder.append_basic_block()
    switch = builder.switch(value, end)
    for case in cases:
        block = builder.append_basic_block()
        switch.add_case(value.type(case), block)
        builder.position_at_end(block)
        yield case
        builder.branch(end)
    builder.position_at_end(end)


def _summed(builder: Any, span: Sequence[Any], like: Any, count: int, step: Any) -> list[Any]:
    """Emit a loop in which ``step(index, sums)`` gives ``count`` vectors their next values."""
    slots = [cgutils.alloca_once(builder, like) for _ in range(count)]
    for slot in slots:
        builder.store(like(None), slot)
    with cgutils.for_range_slice(builder, *span) as (index, _):
        for slot, value in zip(slots, step(index, map(builder.load, slots)), strict=True):
            builder.store(value, slot)
        last = builder.block
    # A turn is long enough as it is, and unrolling it would only be slow to compile.
    module = builder.module
    options = module.add_metadata(["llvm.loop.unroll.disable"])
    loop = module.add_metadata([f"loop {len(module.metadata)}"])
    loop.operands = (loop, options)
    last.terminator.set_metadata("llvm.loop", loop)
    return list(map(builder.load, slots))


class _Block(NamedTuple):
    """Emits `multiply` for some rows, some panels and one slab of columns."""

    a: _Matrix
    b: _Matrix
    out: _Matrix
    rows: Any
    add: Any

    def sums(self, step: Any, rows: list[Any], panels: list[Any], slab: Any) -> list[Any]:
        a, b, builder = self.a, self.b, self.a.builder
        last = builder.sub(self.rows, _WORD(1))
        rows = [_least(builder, row, last) for row in rows]

        def turn(j: Any, totals: Any) -> list[Any]:
            lanes, new = [b.load(*b.place(j, panel)[::-1]) for panel in panels], []
            for row in rows:
                value = a.spread(*a.place(row, j))
                new += [step(builder, value, each, next(totals)) for each in lanes]
            return new

        return _summed(builder, (*slab, _WORD(1)), a.vector_type, len(rows) * len(panels), turn)

    def write(self, sums: list[Any], rows: list[Any], panels: list[Any]) -> None:
        out, builder, each = self.out, self.out.builder, iter(sums)
        for row in rows:
            with builder.if_then(builder.icmp_signed("<", row, self.rows), likely=True):
                for place in (out.place(row, panel) for panel in panels):
                    value = as_vector(out.context, builder, next(each), self.a.vector, out.vector)
                    more = builder.fadd(out.load(*place), value)
                    out.store(builder.select(self.add, more, value), *place)

    def fetch(self, rows: list[Any], column: Any, stop: Any) -> None:
        """Ask for rows that will soon be wanted, if they lie along memory."""
        a, builder = self.a, self.a.builder
        stop = _least(builder, stop, builder.add(column, _WORD(_LINES_AHEAD * LANES)))
        with (
            builder.if_then(builder.icmp_signed("==", a.across, _WORD(1))),
            cgutils.for_range_slice(builder, column, stop, _WORD(LANES)) as (j, _),
        ):
            for row in rows:
                hint(builder, a.at(builder.mul(row, a.down), j))


def multiplier(metrics: Callable[[int], Sequence[int]], *, add: bool) -> Any:
    """An intrinsic ``(metric, a, rows, b, panels, depth, out)``, on `Strided` matrices.

    Entry (i, p) of ``out`` is a vector. It gets the sum over j of the metric's term between the
    number ``a[i, j]`` and the vector ``b[j, p]``. ``metrics`` gives those that it is to know, from
    the bytes in a number.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        a, b, out = (_Matrix(context, builder, signature.args[i], args[i]) for i in (1, 3, 6))
        metric, n_rows, n_panels, depth = (args[i] for i in (0, 2, 4, 5))
        triple, _, features = context.codegen().magic_tuple()
        itemsize = a.vector.dtype.bitwidth // 8
        height, width = block_shape(features, triple, itemsize)

        def counted(first: Any, count: int, skip: int = 0) -> list[Any]:
            return [builder.add(first, _WORD(skip + i)) for i in range(count)]

        with (
            cgutils.for_range_slice(builder, _WORD(0), depth, _WORD(_SLAB)) as (column, _),
            cgutils.for_range_slice(builder, _WORD(0), n_panels, _WORD(width)) as (panel, _),
            cgutils.for_range_slice(builder, _WORD(0), n_rows, _WORD(height)) as (row, _),
        ):
            slab = column, _least(builder, builder.add(column, _WORD(_SLAB)), depth)
            adds = cgutils.true_bit if add else builder.icmp_signed(">", column, _WORD(0))
            block, rows = _Block(a, b, out, n_rows, adds), counted(row, height)
            if not add:
                block.fetch(counted(row, height, 2 * height), *slab)
            left = _least(builder, builder.sub(n_panels, panel), _WORD(width))
            for count in _cases(builder, left, range(1, width + 1)):
                panels = counted(panel, count)
                for case in _cases(builder, metric, metrics(itemsize)):
                    block.write(block.sums(_STEPS[case], rows, panels, slab), rows, panels)

    def typed(_: Any, metric: Any, a: Any, rows: Any, b: Any, n: Any, depth: Any, out: Any) -> Any:
        word = types.int64
        return types.void(word, a, word, b, word, word, out), emit

    return intrinsic(typed)


def _exchanged(builder: Any, a: Any, b: Any, gap: int) -> tuple[Any, Any]:
    """Swap each lane of ``a`` that has this bit set with the lane ``gap`` lower in ``b``."""
    lanes = ir.VectorType(ir.IntType(32), LANES)
    low = [LANES + j - gap if j & gap else j for j in range(LANES)]
    high = [LANES + j if j & gap else j + gap for j in range(LANES)]
    return builder.shuffle_vector(a, b, lanes(low)), builder.shuffle_vector(a, b, lanes(high))


@intrinsic
def transpose(_: Any, source: Any, rows: Any, out: Any) -> Any:
    """Turn a square of `LANES` numbers a side, between two `Strided` matrices.

    Both lie along their rows. If the source has fewer ``rows``, its last one is repeated.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        a, b = (_Matrix(context, builder, signature.args[i], args[i]) for i in (0, 2))
        last = builder.sub(args[1], _WORD(1))
        vectors = [
            a.load(builder.mul(_least(builder, _WORD(i), last), a.down)) for i in range(LANES)
        ]
        for gap in (1, 2, 4, 8):
            for i in (i for i in range(LANES) if not i & gap):
                vectors[i], vectors[i + gap] = _exchanged(
                    builder, vectors[i], vectors[i + gap], gap
                )
        for i, vector in enumerate(vectors):
            b.store(vector, builder.mul(_WORD(i), b.down))

    return types.void(source, types.int64, out), emit


@intrinsic
def totals(_: Any, array: Any, first: Any) -> Any:
    """The sum of each of `LANES` consecutive vectors, as one vector."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        source = _Array(context, builder, array, args[0])
        vectors = [source.load(args[1], _WORD(i * LANES)) for i in range(LANES)]
        while gap := len(vectors) // 2:
            pairs = zip(vectors[:gap], vectors[gap:], strict=True)
            vectors = [builder.fadd(*_exchanged(builder, a, b, gap)) for a, b in pairs]
        return vectors[0]

    return Vector(array.dtype)(array, types.int64), emit
