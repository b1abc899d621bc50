"""Measure the effect size: the complete design on a share of the rows, under the stated kernel."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dkt.designs.groups import Grouping
from dkt.designs.pair_sums import Grouped, Totals, add_blocks, add_rectangle
from dkt.discrepancies.centred import CentredProduct, centring, unbiasing
from dkt.discrepancies.core import Core, KernelCore, gram
from dkt.discrepancies.ksd import SteinCore
from dkt.discrepancies.models import CentredCore
from dkt.inference.effect import LARGEST_SIZES, Effect, effect_of
from dkt.inference.evidence import SPREAD_ROWS, complete_runs
from dkt.inference.runs import Runs
from dkt.kernels.distances import Floats
from dkt.kernels.scaling import fixed_scaling
from dkt.kernels.space import Space, as_items
from dkt.run.stated import Statement
from dkt.run.study import Study
from dkt.summaries.sums import PairSums

_RUNS = 128  # in all
_WORTH_THREADS = 1e9


class Encoded(NamedTuple):
    """Kept rows as a core sees them."""

    core: Core
    items: Floats
    factor: float = 1.0
    """What turns the core's mean into the discrepancy, in the stated units."""


def _plain(rows: Floats, space: Space) -> Encoded:
    return Encoded(
        KernelCore(space.table(), space.width), as_items(rows, space.scaling, np.float32)
    )


def _two_samples(study: Study, rows: Sequence[Floats], spaces: Sequence[Space]) -> Encoded:
    return _plain(np.concatenate(rows), spaces[0])


def _row_sums(core: Core, items: Floats) -> Floats:
    """Over all other rows. Every kernel is 1 between a row and itself."""
    count = len(items)
    together, apart = Grouped(items, np.zeros(count, np.int64)), Grouped(items, np.arange(count))
    totals = Totals.zeros(core, 1, count)
    add_rectangle(core, together, apart, totals)
    return totals.between[0, 0] - 1


def _joint_rows(study: Study, rows: Sequence[Floats], spaces: Sequence[Space]) -> Encoded:
    x, y = (_plain(*side) for side in zip(rows, spaces, strict=True))
    notes = [centring(_row_sums(side.core, side.items)).astype(np.float32) for side in (x, y)]
    items, at = np.column_stack([x.items, y.items, *notes]), x.items.shape[1]
    core = CentredProduct(x.core, y.core._replace(left=at, right=at), items.shape[1] - 2)
    return Encoded(core, items, unbiasing(len(items)))


def _with_scores(study: Study, rows: Sequence[Floats], spaces: Sequence[Space]) -> Encoded:
    (space,), encoder = spaces, study.fitted.encoder
    scalings = space.scaling, fixed_scaling(np.zeros(space.width), 1 / space.scaling.factor)
    slots = tuple(s._replace(scaling=new) for s, new in zip(encoder.slots, scalings, strict=True))
    items = replace(encoder, slots=slots).encode(rows)
    return Encoded(SteinCore(space.table(), space.width), items, space.unit**-2)


def _with_embedding(study: Study, rows: Sequence[Floats], spaces: Sequence[Space]) -> Encoded:
    (space,), model = spaces, study.layout.problem.model
    ((family, bandwidth),) = space.kernels
    assert model is not None
    embedding, norm = model.mean_embedding(family.name, bandwidth / space.scaling.factor)
    notes = (embedding(rows[0].astype(np.float64)) - norm / 2).astype(np.float32)
    items = np.column_stack([_plain(rows[0], space).items, notes])
    return Encoded(CentredCore(space.table(), space.width), items)


_ENCODINGS: dict[str, Callable[[Study, Sequence[Floats], Sequence[Space]], Encoded]] = {
    "mmd": _two_samples,
    "hsic": _joint_rows,
    "ksd": _with_scores,
    "one-sample mmd": _with_embedding,
}


def _every_pair(core: Core, rows: Grouped, count: int) -> Totals:
    """Nothing else is running by now, so a large share is cut into four parts for threads."""

    def part(a: slice, b: slice) -> Totals:
        totals = Totals.zeros(core, count, count)
        first, second = (Grouped(rows.items[some], rows.groups[some]) for some in (a, b))
        if a == b:
            add_blocks(core, first, len(first.items), totals)
        else:
            add_rectangle(core, first, second, totals)
        return totals

    size, width = rows.items.shape
    if size**2 * (width + 64) < _WORTH_THREADS:
        return part(slice(size), slice(size))
    low, high = slice(size // 2), slice(size // 2, size)
    firsts = low, high, slice(size // 4), slice(size // 4, size // 2)
    with ThreadPoolExecutor(4) as pool:
        parts = list(pool.map(part, firsts, (low, high, high, high)))
    return Totals(*(np.sum(sums, axis=0) for sums in zip(*parts, strict=True)))


def _runs(
    encoded: Encoded, codes: Sequence[Floats], slots: Sequence[int], labelled: bool
) -> tuple[Runs, float]:
    """And a row's variance. ``codes`` has each sample's group numbers, below its ``slots``."""
    core, items, factor = encoded
    firsts, count = np.cumsum([0, *slots]), sum(slots)
    groups = np.concatenate([own + first for own, first in zip(codes, firsts, strict=False)])
    order = np.argsort(groups, kind="stable")
    totals = _every_pair(core, Grouped(items[order], groups[order].astype(np.int64)), count)
    totals.between[0] *= factor
    totals.own[0] *= factor
    blocks, own = {(0, 0, count, count): totals.between}, {(0, count): totals.own}
    summary = PairSums(blocks, own, totals.squares.sum(axis=1))
    few = items[:: -(-len(items) // SPREAD_ROWS)]
    runs = complete_runs(summary, lambda: gram(core, few, few) * factor, slots, labelled=labelled)
    with_itself, with_others = (
        sums[0].sum() / sums[1].sum() for sums in (totals.own, totals.between)
    )
    return runs, float(with_itself - with_others)


def measure(
    study: Study,
    stated: Sequence[Statement],
    share: Sequence[Floats],
    rng: np.random.Generator,
    *,
    ordered: bool,
    paired: bool,
) -> tuple[Effect, Runs]:
    """``share`` has the kept rows of each source, and then those of any group codes."""
    problem = study.layout.problem
    rows, labels = share[: len(problem.sources)], share[len(problem.sources) :]
    two_samples = problem.discrepancy == "mmd"
    variables = [np.concatenate(rows)] if two_samples else rows
    spaces, scales = zip(*(s.fit(v) for s, v in zip(stated, variables, strict=False)), strict=True)
    if problem.inputs.groups is not None:
        codes, slots = [own[:, 0] for own in labels], [problem.inputs.groups.count] * len(labels)
    else:
        samples = rows if two_samples else rows[:1]
        groupings = [Grouping.even(len(own), _RUNS // len(samples)) for own in samples]
        codes = [g.groups_of(np.arange(g.n_items)) for g in groupings]
        slots = [grouping.n_groups for grouping in groupings]
        if not ordered:
            codes = [rng.permutation(own) for own in codes]
            codes = codes[:1] * 2 if paired else codes
    encoded = _ENCODINGS[problem.discrepancy](study, rows, spaces)
    runs, variance = _runs(encoded, codes, slots, bool(labels))
    kernels = tuple(space.reported_kernels()[0] for space in spaces)
    largest = LARGEST_SIZES[problem.discrepancy]
    effect = effect_of(
        runs,
        kernels,
        scales,
        largest=largest,
        ordered=ordered,
        paired=paired,
        row_variance=variance,
    )
    return effect, runs
