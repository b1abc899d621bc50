"""Fit a first sketch to a pilot of its own rows, none of which it keeps unless asked to."""

from dataclasses import replace

import numpy as np

from dkt.channels.base import Pilot
from dkt.channels.basis import Basis
from dkt.channels.coordinates import Coordinates
from dkt.channels.feature_maps import FeatureMap
from dkt.channels.landmarks import Landmarks
from dkt.channels.placing import by_name
from dkt.data.gaps import require_values
from dkt.data.schema import Schema
from dkt.data.source import Source
from dkt.designs import FeatureDesign, Fourier, Hybrid
from dkt.engine.driver import Driver, PilotRows
from dkt.engine.effect_kernel import columns_of
from dkt.engine.layout import Layout, groupings_for, pass_for
from dkt.engine.pilot import ROWS, choose_strips, fetch
from dkt.engine.problem import MOST_COLUMNS, Problem, cells_of
from dkt.errors import InputError
from dkt.execute.blas import serial_blas
from dkt.kernels.catalogue import FAMILIES, Kernel
from dkt.kernels.distances import Floats
from dkt.kernels.scales import Column, stated_bandwidth
from dkt.kernels.scaling import fit_scaling
from dkt.kernels.space import KernelChoice, Space, as_items, fit_space
from dkt.questions.defaults import choose_design
from dkt.questions.naming import common_levels
from dkt.questions.sketches.reference import Reference
from dkt.questions.sketches.runs import UNKNOWNS, without_lone_values
from dkt.summaries.grouping import BLOCK, Indices

FEWEST_ROWS = 100

_PILOT_SHARE = 12  # leaves samples of one size near enough equal for plain signs
_MOST_FREQUENCIES = 256
_FEWEST_FREQUENCIES = 64
_FREQUENCY_NUMBERS = 2**18


def _pilot_strips(source: Source, rng: np.random.Generator, most: int) -> list[range]:
    """The usual strips, cut down to a small share of the rows."""
    (strips,) = choose_strips([source], rng, pooled=True, most=most)
    wanted = source.n_rows // _PILOT_SHARE
    if len(strips) == 1:  # at a fixed step, it would take one month out of monthly rows
        rows = np.arange(wanted) * _PILOT_SHARE + rng.integers(_PILOT_SHARE, size=wanted)
        return [range(row, row + 1) for row in rows.tolist()]
    strips = strips[:: -(-len(strips) // wanted)]
    return [strip[: max(wanted // len(strips), 1)] for strip in strips]


def _recentred(space: Space, rows: Floats) -> Space:
    """A median is one of the values, so centre each column on a mean instead."""
    scaling = space.scaling
    shift = np.clip(space.sample[:, : len(scaling.centre)], -3, 3).mean(axis=0, dtype=np.float64)
    scaling = scaling._replace(centre=scaling.centre + shift / scaling.factor)
    return space._replace(scaling=scaling, sample=as_items(rows, scaling, space.sample.dtype))


def _effect_space(space: Space, choice: KernelChoice, rows: Floats, n_cells: int) -> Space:
    """The user's kernel if they named exactly one. Otherwise one that follows from the width, on
    columns of unit spread."""
    first, *others = space.kernels
    if not others and not callable(choice.bandwidth) and first.family.has_spectrum:
        return space
    space = space._replace(kernels=(Kernel(FAMILIES["gaussian"], stated_bandwidth(n_cells)),))
    if choice.standardize:
        return space
    own, even = (
        space.scaling,
        fit_scaling(
            rows, choice.column_weights, standardize=True, linear=False, describe=choice.describe
        ),
    )
    # A constant column's fixed step is no multiple of its value, so it keeps the test's scale.
    factor = even.factor.copy()
    factor[even.constant_columns] = own.factor[even.constant_columns]
    ratio = factor / own.factor
    scaling = own._replace(
        factor=factor,
        gap_value=own.gap_value * ratio,
        gap_marks=own.gap_marks * ratio[own.gap_columns],
    )
    return space._replace(scaling=scaling, unit=1.0)


def _frequencies(space: Space, stated: Space, pilot: Pilot) -> Floats:
    """They carry the step from the test's scales to the stated ones, so a pass scales rows once."""
    count = min(max(_FREQUENCY_NUMBERS // space.width, _FEWEST_FREQUENCIES), _MOST_FREQUENCIES)
    points = by_name(
        stated, pilot.ranks[0], lambda own: FeatureMap.drawn(own, 2 * count, pilot.rng).points
    )
    ratio = stated.scaling.factor / space.scaling.factor
    points[:, :-1] *= np.append(ratio, ratio[space.scaling.gap_columns])
    return points


def _count_varying(sample: Floats, columns: tuple[Column, ...]) -> int:
    spans = np.repeat([c.span for c in columns], [c.cells for c in columns])
    varying = (sample != sample[0]).any(axis=0)[: spans.sum()]
    return max(int(np.logical_or.reduceat(varying, spans.cumsum() - spans).sum()), 1)


def _lay_out(problem: Problem, hybrid: bool) -> Layout:
    (source,), options = problem.sources, problem.options
    if source.n_rows < FEWEST_ROWS or source.width > MOST_COLUMNS:
        raise InputError(
            f"{source.name} has {source.n_rows:,} rows of {source.width:,} numeric columns. A "
            f"first sketch takes at least {FEWEST_ROWS} rows and at most {MOST_COLUMNS:,} columns. "
            "If you meant a list of batches, pass iter(batches)."
        )
    design = choose_design(problem, hybrid and not options.real_landmarks)
    if not isinstance(design, FeatureDesign):
        raise InputError(
            f"A sketch cannot use {design}, which pairs rows with each other. Use the default "
            "design, dkt.Nystrom() or dkt.Fourier()."
        )
    way = pass_for(
        problem, design, groupings_for(problem, problem.sizes, None), striped=False, free=True
    )
    return Layout(
        problem, design, way, problem.choices(problem.discrepancy.rungs, np.float32), "wild"
    ).checked()


def fit_reference(problem: Problem, schema: Schema, driver: Driver) -> tuple[Reference, Indices]:
    """A sketch of no rows; and the pilot's, which shape the landmarks and so are left out."""
    layout, (source,), rng = (
        _lay_out(problem, driver.rules.hybrid),
        problem.sources,
        driver.rng("sketch"),
    )
    (choice,), columns, real = (
        driver.choices(layout),
        columns_of(source.variables),
        problem.options.real_landmarks,
    )
    strips = _pilot_strips(source, rng, max(ROWS, driver.rows_to_count(layout)))
    pilot = PilotRows([fetch(source, strips, *problem.screens())], [strips])
    require_values([source], pilot.rows)
    if not (real or driver.rules.older):
        pilot.rows[0] = without_lone_values(pilot.rows[0], cells_of(source.variables))
    with serial_blas():
        rows = rng.permutation(pilot.rows[0])[:ROWS]
        space = _recentred(fit_space(rows, choice), rows)
        encoding = problem.discrepancy.encoding([space])
        fitting = driver.fitting(layout, encoding, pilot, rng)._replace(hide_rows=not real)
        basis = driver.fit_channels(layout, encoding, fitting)
        stated = _effect_space(space, choice, rows, sum(column.cells for column in columns))
        frequencies, n_varying = (
            _frequencies(space, stated, fitting),
            _count_varying(space.sample, columns),
        )
        landmarks = basis.channels[0]
        assert isinstance(landmarks, Landmarks)
        if problem.options.design == "auto" and isinstance(layout.design, Hybrid):
            # A monitor sees only what its landmarks span, and few rows are kept for it.
            richer = basis.setting._replace(design=Hybrid(problem.discrepancy.landmarks))
            landmarks = Landmarks.fit(richer, fitting)
        coordinates = Coordinates.fit(landmarks, BLOCK * n_varying // UNKNOWNS, fitting)
        # From here on it is as a file would give it, and so holds nothing else of the pilot.
        no_sample = space.sample[:0].copy()
        encoding = problem.discrepancy.encoding([space._replace(sample=no_sample)])
        basis = Basis.restored(basis.setting._replace(encoding=encoding), basis.stored())
    constants = np.full(source.width, np.nan)
    constants[space.scaling.constant_columns] = space.scaling.centre[space.scaling.constant_columns]
    blank = Reference(
        replace(schema, constants=constants),
        basis,
        coordinates,
        stated._replace(sample=no_sample),
        frequencies,
        n_varying,
        real and not isinstance(layout.design, Fourier),
        driver.seed,
        problem.options.order,
        levels=common_levels(basis, source),
    )
    return blank, np.concatenate(strips)
