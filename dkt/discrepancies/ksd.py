"""The kernel Stein discrepancy (Chwialkowski et al. and Liu et al., ICML 2016)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dkt.discrepancies.core import Fitted, Form, evaluate
from dkt.discrepancies.items import Encoder, Screen, Slot, Stream
from dkt.errors import InputError
from dkt.kernels.distances import DOT, TILE_SIZE, Floats, add_notes, measure
from dkt.kernels.profiles import KernelTable, kernel_values, relative_slopes
from dkt.kernels.scaling import fixed_scaling
from dkt.kernels.simd import LANES, fma, load, store
from dkt.kernels.space import KernelChoice, fit_space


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
    scores = np.asarray(score(rows))
    flat = block.shape[1] == 1 and scores.shape == (len(block),)
    if scores.dtype.kind not in "fiu" or not (flat or scores.shape in (rows.shape, block.shape)):
        raise InputError(
            f"score returned {scores.dtype} values of shape {scores.shape} for rows of shape "
            f"{rows.shape}. It must return the gradient of the log density at each row, in the "
            "shape of the rows."
        )
    return scores.astype(np.float64, copy=False).reshape(block.shape)


@dataclass(frozen=True, eq=False)
class Stein(Form):
    """An item is a row with its score, which is a second source or a function of the rows."""

    score: Callable[[Floats], Any] | None = None
    row_shape: tuple[int, ...] = (-1,)

    def streams(self) -> tuple[Stream, ...]:
        return (self.row_stream(),)

    def fit(
        self, pilot: Sequence[Floats], choices: Sequence[KernelChoice], rng: np.random.Generator
    ) -> Fitted:
        order = rng.permutation(len(pilot[0]))
        pilot = [rows[order] for rows in pilot]
        space = fit_space(pilot[0], choices[0], linear=True)
        # Dividing a column by its scale multiplies its score by the same scale.
        scaling = fixed_scaling(np.zeros(space.width), 1 / space.scaling.factor)
        score = Slot(1, scaling)
        if self.score is not None:
            function = partial(_scores, self.score, self.row_shape)
            score = Slot(0, scaling, function, Screen("The score", policy="meaningless"))
        note = partial(_score_dot_row, space.width)
        encoder = Encoder((Slot(0, space.scaling), score), space.sample.dtype, note)
        core = SteinCore(space.table(), space.width)
        return Fitted(encoder, core, (space,), encoder.encode(pilot), ((0, 0),), space.unit**-2)
