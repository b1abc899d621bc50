"""The one kernel under which an effect size is stated, and the scales that the user may pin."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dkt.data.source import Source, Variable
from dkt.engine.layout import Layout
from dkt.errors import InputError, listed
from dkt.kernels.catalogue import Kernel, family_named
from dkt.kernels.distances import Floats
from dkt.kernels.scales import Column, Scales, stated_bandwidth
from dkt.kernels.scaling import FAR, LARGEST, Scaling, fit_scaling, fixed_scaling
from dkt.kernels.space import KernelChoice, Space, fit_space

_FITTED_NUMBERS = 2**20
_FEWEST_FITTED_ROWS = 2048


class EffectKernel(NamedTuple):
    """What is known of one variable's stated kernel before any row is read."""

    choice: KernelChoice
    columns: tuple[Column, ...]
    pinned: Scales | Floats | None
    linear: bool

    def fit(self, rows: Floats) -> tuple[Space, Scales]:
        """Take from the rows whatever is not pinned."""
        if isinstance(self.pinned, Scales):
            scaling, unit = self.pinned.scaling, self.pinned.unit
        else:
            step = max(len(rows) // max(_FITTED_NUMBERS // rows.shape[1], _FEWEST_FITTED_ROWS), 1)
            scaling, _, unit, _ = fit_space(rows[::step], self.choice, linear=self.linear)
            if self.pinned is not None:
                scaling = _divided_by(
                    self.pinned, scaling, self.choice.column_weights * self.choice.roots
                )
        assert not callable(self.choice.bandwidth)
        (family,), (bandwidth,) = self.choice.families, self.choice.bandwidth
        kernels, no_sample = (
            (Kernel(family, bandwidth / unit),),
            np.zeros((0, scaling.width + 1), np.float32),
        )
        return Space(scaling, kernels, unit, no_sample), Scales(self.columns, scaling, unit)


def _divided_by(spreads: Floats, scaling: Scaling, weights: Floats) -> Scaling:
    constant = fit_scaling(np.zeros((1, len(weights))), weights, standardize=True, linear=False)
    varying = fixed_scaling(scaling.centre, weights / np.maximum(spreads, 1 / LARGEST))
    limit = np.where(spreads > 0, varying.limit, constant.limit)
    stepped = np.flatnonzero(spreads == 0)
    return scaling._replace(factor=varying.factor, limit=limit, constant_columns=stepped)


def columns_of(variables: Sequence[Variable]) -> tuple[Column, ...]:
    return tuple(Column(v.name, v.width // v.span, v.span) for v in variables)


def _spreads(given: Any, columns: Sequence[Column], name: str, linear: bool) -> Floats:
    """One scale for each numeric column, from one for all, for each cell or for each column."""
    spans = np.repeat([c.span for c in columns], [c.cells for c in columns])
    try:
        values = np.ravel(np.asarray(given, np.float64))
    except (TypeError, ValueError):
        values = np.zeros(0)
    valid = (values > 0 if linear else values >= 0) & (values <= LARGEST)
    if len(values) not in (1, len(spans), spans.sum()) or not valid.all():
        raise InputError(
            f"scales does not fit {name}, which has {len(spans):,} columns or cells. Give an "
            "earlier result, a sketch, a mapping from names to scales, or finite numbers above 0: "
            "one for all, or one for each."
        )
    return values if len(values) == spans.sum() else np.resize(values, len(spans)).repeat(spans)


def _with_marks(given: Scales, columns: tuple[Column, ...], marks: tuple[Column, ...]) -> Scales:
    """Scales that start with ``columns``, now with just these ``marks`` after them."""
    old, width = given.scaling, sum(c.cells * c.span for c in columns)
    ends = np.cumsum([c.cells * c.span for c in given.columns])
    places = dict(zip(given, ends - 1, strict=True))
    at = [*range(width), *(places.get(mark.name, -1) for mark in marks)]
    scaling = Scaling(
        np.append(old.centre, 0)[at],
        np.append(old.factor, 1 / given.unit)[at],
        np.append(old.limit, FAR)[at],
        np.append(old.gap_value, 0)[at],
        old.gap_columns[old.gap_columns < width],
        old.gap_marks[old.gap_columns < width],
        np.flatnonzero(np.isin(at, old.constant_columns)),
    )
    return Scales(columns + marks, scaling, given.unit)


def _pinned(given: Any, source: Source, linear: bool) -> Scales | Floats | None:
    if given is None:
        return None
    # The marks of gaps in columns set aside come and go with the data. Their scale defaults to 1.
    own = columns_of([v for v in source.variables if not v.gaps_of])
    marks = columns_of([v for v in source.variables if v.gaps_of])
    columns = own + marks
    if hasattr(given, "iloc") and given.ndim == 1 and len(own) > 1:
        given = {str(name): value for name, value in given.items()}  # such as frame.std()
    if not isinstance(given, Mapping):
        return np.append(_spreads(given, own, source.name, linear), np.ones(len(marks)))
    if isinstance(given, Scales) and not linear:
        alike = len(columns) == len(given) == 1 and columns[0][1:] == given.columns[0][1:]
        if alike or given.columns == columns:
            return given
        if given.columns[: len(own)] == own:
            return _with_marks(given, own, marks)
    by_name = {str(name): value for name, value in given.items()}
    if len(by_name) == len(own) == 1:  # a lone array goes by whatever it was passed as
        by_name = {own[0].name: by_name.popitem()[1]}
    by_name = {mark.name: 1 for mark in marks} | by_name
    missing = [column.name for column in columns if column.name not in by_name]
    if missing:
        raise InputError(
            f"scales has no entry for {listed(missing)} in {source.name}. Give a scale for every "
            "column, or leave those out with exclude."
        )
    return np.concatenate(
        [_spreads(by_name[c.name], [c], f"{c.name!r} in {source.name}", linear) for c in columns]
    )


def _for_each_variable(given: Any, count: int) -> Sequence[Any]:
    if not isinstance(given, Mapping) and not hasattr(given, "iloc"):
        given = getattr(given, "scales", given)
    if isinstance(given, tuple | list):
        mappings = bool(given) and all(isinstance(each, Mapping) for each in given)
        if len(given) == count and (mappings or (count == 2 and isinstance(given, tuple))):
            return given
    return [given] * count


def effect_kernels(layout: Layout) -> list[EffectKernel]:
    """The user's kernel if they named exactly one, and otherwise one that follows from the width.

    Scales that do not fit are refused here, before the pass.
    """
    problem, found = layout.problem, []
    linear, pins = (
        problem.discrepancy.against_model,
        _for_each_variable(problem.options.scales, len(layout.choices)),
    )
    for choice, source, given in zip(layout.choices, problem.sources, pins, strict=False):
        columns, pinned = columns_of(source.variables), _pinned(given, source, linear)
        if callable(choice.bandwidth) or choice.most_kernels > 1:
            family = family_named(problem.discrepancy.effect_kernel(choice.families[0].name))
            n_cells = sum(column.cells for column in columns)
            if choice.areas is not None:
                n_cells = choice.areas @ choice.column_weights**2
            choice = replace(
                choice,
                families=(family,),
                bandwidth=(stated_bandwidth(n_cells),),
                standardize=True,
            )
        choice = choice if pinned is None else replace(choice, standardize=True)
        found.append(EffectKernel(choice, columns, pinned, linear))
    return found
