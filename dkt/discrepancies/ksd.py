"""The kernel Stein discrepancy (Chwialkowski et al. and Liu et al., ICML 2016)."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from dkt.discrepancies.base import AgainstModel, Encoding
from dkt.discrepancies.cores import evaluate
from dkt.discrepancies.items import Encoder, Screen, Slot
from dkt.errors import InputError, listed
from dkt.kernels.distances import DOT, TILE_SIZE, Floats, add_notes, measure
from dkt.kernels.profiles import KernelTable, kernel_values, relative_slopes
from dkt.kernels.scaling import fixed_scaling
from dkt.kernels.simd import LANES, fma, load, store
from dkt.kernels.space import Space

_BY_NAME = "If it takes the variables by name, pass by_name=True."


class SteinCore(NamedTuple):
    """The Langevin Stein kernel. An item is x, then its score s, then the note ``s . x``."""

    table: KernelTable
    width: int

    @property
    def n_values(self) -> int:
        return len(self.table.rate)

    @property
    def work_rows(self) -> int:
        return self.n_values + 4


@evaluate.register(SteinCore)
def _stein_core(core: SteinCore, pairs: Any, work: Floats) -> None:
    # With k = f(t) and t = |x - y|^2:  h = f s.s' + 2 f' ((s' - s).(x - y) - d) - 4 t f''.
    table, d = core
    count, x, s = len(table.rate), 0, d + 1
    squared, scores, cross, other = work[count], work[count + 1], work[count + 2], work[count + 3]
    kernel_values(table, pairs, x, x, d, work)
    for left, right, out in ((s, s, scores), (x, s, cross), (s, x, other)):
        measure(pairs, DOT, left, right, d, out)
    add_notes(pairs, 2 * s, -1.0, cross)
    for p in range(0, pairs.size, LANES):
        store(cross, p, (load(cross, p) + load(other, p) - d) * 2.0)
    for k in range(count):
        for p in range(0, pairs.size, LANES):
            value = load(work, k * TILE_SIZE + p)
            slope, curvature = relative_slopes(table, k, load(squared, p), value)
            bracket = fma(curvature, -4.0, fma(slope, load(cross, p), load(scores, p)))
            store(work, k * TILE_SIZE + p, value * bracket)


def _score_dot_row(width: int, items: Floats) -> Floats:
    return np.einsum("ij,ij->i", items[:, :width], items[:, width + 1 : 2 * width + 1])


def _scores(score: Callable[[Floats], Any], shape: tuple[int, ...], block: Floats) -> Floats:
    rows = block.astype(np.float64).reshape(len(block), *shape)
    try:
        scores = score(rows)
    except IndexError as error:
        error.add_note(f"The score was given an array of shape {rows.shape}. {_BY_NAME}")
        raise
    if isinstance(scores, Mapping):
        raise InputError(f"score returned a mapping, where an array was wanted. {_BY_NAME}")
    scores = np.asarray(scores)
    flat = block.shape[1] == 1 and scores.shape == (len(block),)
    if scores.dtype.kind not in "fiu" or not (flat or scores.shape in (rows.shape, block.shape)):
        raise InputError(
            f"score returned {scores.dtype} values of shape {scores.shape} for rows of shape "
            f"{rows.shape}. It must return the gradient of the log density at each row, in the "
            "shape of the rows."
        )
    return scores.astype(np.float64, copy=False).reshape(block.shape)


def _by_name(score: Any, shapes: Mapping[str, tuple[int, ...]], rows: Floats) -> Floats:
    """A score that takes and returns a mapping, as a function of the variables side by side."""
    parts = np.split(rows, np.cumsum([math.prod(shape) for shape in shapes.values()])[:-1], axis=1)
    given = {n: part.reshape(-1, *shapes[n]) for n, part in zip(shapes, parts, strict=True)}
    scores = score(given)
    names = list(map(str, scores)) if isinstance(scores, Mapping) else None
    if names is None or set(names) != set(shapes):
        got = type(scores).__name__ if names is None else f"gradients for {listed(names)}"
        raise InputError(
            f"score returned {got}. With by_name it must return a mapping with the gradient for "
            f"each of {listed(list(shapes))}. Leave derived quantities out, with exclude."
        )
    for name, shape in shapes.items():
        if np.shape(scores[name]) != (len(rows), *shape):
            raise InputError(
                f"score returned shape {np.shape(scores[name])} for {name}, and must return that "
                f"of its draws, {(len(rows), *shape)}."
            )
    return np.hstack([np.asarray(scores[name]).reshape(len(rows), -1) for name in shapes])


@dataclass(frozen=True, eq=False)
class KSD(AgainstModel):
    """An item is a row with its score, which is a second input or a function of the rows."""

    name = "ksd"
    match = "both"
    needs_smooth_kernel = True
    largest = math.inf
    kernel = "imq"

    score: Callable[[Floats], Any] | None = None
    row_shape: tuple[int, ...] = (-1,)

    def inputs(self, x: Any, other: Any) -> dict[str, Any]:
        return {"x": x} if self.score is not None else {"x": x, "score": other}

    @property
    def calls_score(self) -> bool:
        return self.score is not None

    def for_rows(self, shapes: Mapping[str, tuple[int, ...]], by_name: bool) -> Self:
        if by_name:
            return replace(self, score=partial(_by_name, self.score, shapes))
        first, *others = shapes.values()
        return replace(self, row_shape=first if len(first) > 1 and not others else (-1,))

    def item_width(self, widths: Sequence[int]) -> int:
        return 2 * (widths[0] + 1)

    def encoding(self, spaces: Sequence[Space]) -> Encoding:
        (space,) = spaces
        # Dividing a column by its scale multiplies its score by the same scale.
        scaling = fixed_scaling(np.zeros(space.width), 1 / space.scaling.factor)
        score = Slot(1, scaling)
        if self.score is not None:
            function = partial(_scores, self.score, self.row_shape)
            score = Slot(0, scaling, function, Screen("The score", policy="meaningless"))
        note = partial(_score_dot_row, space.width)
        encoder = Encoder((Slot(0, space.scaling), score), space.sample.dtype, note)
        core = SteinCore(space.table(), space.width)
        return Encoding(encoder, core, (space,), space.sample[:0], factor=space.unit**-2)
