"""The search of cells in which a sketch stands for one sample, or for both.

A sketch has each column's first four powers. A cell's harmonics are replaced by the polynomials
that are nearest to them, and a category's buckets by the signs that spell its levels. From there
on, the search is that of two samples of rows.
"""

from functools import partial
from typing import Any

import numpy as np
from numpy.polynomial import polynomial

from dkt.channels.basis import Basis
from dkt.channels.column_features import DEGREES, REACH, blocks_of
from dkt.channels.columns import ColumnPowers
from dkt.channels.harmonics import GAPS
from dkt.channels.moments import moments_of
from dkt.channels.tallies.channel import Tallies
from dkt.channels.totals import Totals
from dkt.engine.problem import cells_of
from dkt.errors import InputError
from dkt.inference.cells import RUNS, Evidence
from dkt.inference.pairing import Pairing
from dkt.inference.runs import Units
from dkt.kernels.distances import Floats
from dkt.kernels.scaling import Scaling
from dkt.kernels.series import FREQUENCY, ORDERS
from dkt.options import Options
from dkt.questions.cell_search import MOST_COUNTED, Counted, Searched, Signs, evidence_in, scales_of
from dkt.questions.naming import Naming
from dkt.questions.sketches.comparing import Comparison
from dkt.summaries.grouping import Indices
from dkt.summaries.summary import Summary

_GRAIN = REACH * 2.0**-16  # to which the powers round each value, in spreads
_NO_ROWS = 1e-4  # a share of a run's rows that is only that rounding


def _harmonics_by_powers() -> Floats:
    """Features x powers from the zeroth: by least squares, mostly where the rows lie."""
    values = np.linspace(-REACH, REACH, 121)
    is_sine = np.diff(ORDERS, prepend=0) > 0
    waves = np.cos(FREQUENCY * values[:, None] * ORDERS - np.pi / 2 * is_sine) * (ORDERS > 0)
    return polynomial.polyfit(values / REACH, waves, DEGREES, w=np.exp(-(values**2) / 8)).T


def _signs(scaling: Scaling, columns: Indices, first: Floats, counts: Floats) -> Floats:
    """Groups x signs x categories, scaled so that a level's kernel value with itself is 1."""
    scaled = (np.array([[-1.0], [1.0]]) - scaling.centre) * scaling.factor
    low, high = (scaled.clip(-scaling.limit, scaling.limit) / REACH).clip(-1, 1)[:, columns]
    signs: Floats = (2 * first[:, columns] - counts[:, None, None] * (low + high)) / (high - low)
    return signs / np.sqrt(len(columns))


def _powers_of(basis: Basis, options: Options) -> ColumnPowers:
    powers = basis.channel(ColumnPowers)
    if powers is None:
        raise InputError(
            "This sketch has no sums for single columns, which locate needs. Make it again with "
            "the default design and scales, or give locate the rows themselves."
        )
    if not powers.by_column:
        raise InputError(
            "This sketch is so wide that it adds neighbouring columns together. Give locate the "
            "rows themselves, or sketch a part of the columns at a time."
        )
    if options.tolerance and basis.channel(Tallies) is None:
        raise InputError(f"tolerance needs shifts. {_NO_SHIFTS}")
    return powers


_NO_SHIFTS = "This sketch is too old to give shifts. Make it again to get them."


def search_sketch(x: Any, y: Any, options: Options, draws: int) -> Searched:
    """At least one of the two is a `Reference`."""
    comparison = Comparison(x, y, options)
    like = comparison.like
    basis, variables, scaling = like.basis, like.schema.variables, like.space.scaling
    powers, has_tallies = _powers_of(basis, options), basis.channel(Tallies) is not None
    both = comparison.summed(RUNS, alike=True)
    counts, layout = both.summary["counts"].astype(np.float64), cells_of(variables)
    sums = {c.name: both.summary[c.name] for c in basis.channels[1:]}
    how = Signs(
        both.driver.seed,
        draws,
        options.alpha,
        both.slots,
        labelled=False,
        kind=Pairing,
        ordered=True,
        paired=False,
        memory=both.opened.memory,
    )
    evidence, blocks = Evidence(), blocks_of(sums[powers.name], powers.features.sizes)[:DEGREES]
    if len(cells := np.flatnonzero(layout.spans == 1)):
        moments, columns = moments_of(basis, sums, counts), layout.columns[cells]
        assert moments is not None
        own = np.stack([each[:, columns] for each in (moments.rows, *blocks)], axis=1)
        present = own[:, 0] * (own[:, 0] > _NO_ROWS * counts[:, None])
        # The powers took any gap that has no mark for a value.
        unmarked = powers.present(sums[powers.name], counts)[0][:, columns] - own[:, 0]
        taken = np.minimum(scaling.gap_value[columns] / REACH, 1)
        own[:, 1:] -= unmarked[:, None] * taken ** np.arange(1, DEGREES + 1)[:, None]
        harmonics = _harmonics_by_powers() @ own
        harmonics[:, GAPS] = counts[:, None] - present
        totals = {Totals.name: moments.sums[:, columns] * (present > 0)} if has_tallies else {}
        summary = Summary.of({"counts": counts, "numbers": harmonics, **totals})
        evidence += evidence_in(how, "numbers", cells, summary)
    if len(cells := np.flatnonzero(layout.spans > 1)):
        columns = layout.columns[cells] + np.arange(layout.spans.max())[:, None]
        signs = _signs(scaling, columns, blocks[0], counts)
        summary = Summary.of({"counts": counts, "categories": signs})
        evidence += evidence_in(how, "categories", cells, summary)
    counted = None
    if has_tallies and len(layout.spans) <= MOST_COUNTED:
        names = Naming([variables], both.opened.sources, like.levels)
        later = partial(comparison.later_rows, both.opened, both.driver.rng("rows"))
        counted = Counted(basis, Units.of(counts, both.slots), sums, names, later)
    numbers = np.where(layout.spans == 1, 1, np.nan)
    return Searched(
        both.opened._replace(notes=both.opened.notes + (_NO_SHIFTS,) * (not has_tallies)),
        variables,
        both.names,
        both.driver,
        evidence,
        scaling.centre[layout.columns] * numbers,
        scales_of(scaling.factor[layout.columns]) * numbers,
        _GRAIN,
        counted,
    )
