"""A two-sample test in which a sketch stands for one sample, or for both."""

from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dkt.channels.base import Resampling
from dkt.channels.basis import Basis, Views
from dkt.channels.within import Within
from dkt.data.opening import open_like
from dkt.data.schema import NAME
from dkt.data.source import Inputs
from dkt.data.times import IN_ROWS
from dkt.engine.cost import Plan, plan_of
from dkt.engine.driver import Driver
from dkt.engine.layout import Layout
from dkt.engine.scoring import Scorer
from dkt.errors import InputError, listed
from dkt.execute.blas import serial_blas
from dkt.inference.decision import Procedure, decide
from dkt.inference.drift import drift_of
from dkt.inference.effect import Effect, effect_of_waves
from dkt.inference.runs import Runs, Units, run_starts
from dkt.kernels.distances import Floats
from dkt.options import Options
from dkt.passes.weighted import is_seasonal
from dkt.questions.findings import findings_of
from dkt.questions.naming import Naming, later_rows
from dkt.questions.procedure import procedure_for
from dkt.questions.reasons import Circumstances
from dkt.questions.sketches.building import (
    FIXED_BY_THE_PILOT,
    by_strata,
    lay_out,
    problem_of,
    summed,
    with_its_given,
)
from dkt.questions.sketches.reference import Reference
from dkt.questions.sketches.runs import EFFECT, RUNS, landmark_step, settled
from dkt.questions.sketches.strata import Matched, matched
from dkt.questions.verdict import Outcome, result_of
from dkt.questions.within import WithLevels, Wording
from dkt.report.result import Result
from dkt.summaries.summary import Summary


def _effect(like: Reference, summary: Summary, runs: Runs) -> Effect:
    effect, _ = effect_of_waves(
        runs,
        summary[EFFECT],
        kernels=like.effect_space.reported_kernels(),
        scales=(like.scales,),
        largest=like.basis.setting.discrepancy.largest,
    )
    used = (summary["effect_counts"][runs.sample(index)].sum() for index in (0, 1))
    return replace(effect, n_rows=tuple(map(int, used)))


class Sides(NamedTuple):
    """The runs of x, and then those of y."""

    driver: Driver
    opened: Inputs
    names: tuple[str, ...]
    n_rows: tuple[int, ...]
    summary: Summary
    slots: list[int]
    """How many runs each has."""
    steps: list[float]
    """Of the landmarks."""
    strata: Matched | None = None


class Comparison:
    """At least one of the two inputs is a `Reference`."""

    _wording: Wording

    def __init__(self, x: Any, y: Any, options: Options) -> None:
        options.refuse(
            (*FIXED_BY_THE_PILOT, "scales", "cell_weight"),
            "a sketch, which fixed it when it was made",
        )
        options.refuse(
            ("groups", "paired", "sampler", "by_name", "sample_weight"),
            "a sketch, which keeps only runs of rows",
        )
        if options.resampling != "wild":
            options.refuse(["resampling"], "a sketch, whose runs take signs")
        self._inputs = {"x": x, "y": y}
        self._sketches = {
            n: data for n, data in self._inputs.items() if isinstance(data, Reference)
        }
        self.like: Reference = next(iter(self._sketches.values()))
        self._options = with_its_given(self.like, self.like.schema.completed(options))
        if len(self._sketches) == 2:
            options.refuse(["checkpoint"], "two sketches, whose test reads nothing")
            x.require_kin(y)
        self._basis, self._views = self._read_as(self.like.basis)
        self._procedure([self.like.bookmark.n_rows])  # refuses before anything is read

    def _read_as(self, basis: Basis) -> tuple[Basis, Views]:
        """As in a test of rows, the user's own way of combining takes the kernels alone."""
        if not self._options.first_given(("combine", "weights")):
            return basis, basis.views()
        basis = replace(basis, channels=basis.channels[:1])
        return basis, basis.views()._replace(weights=None)

    def _procedure(self, n_used: list[int], memory: int | None = None) -> Procedure:
        # A sketch may be a sum of several, so its runs are in order whatever its parts' were.
        return procedure_for(self._options, self._views, n_used, "wild", RUNS, memory)._replace(
            ordered=True
        )

    def _open(self, seed: int) -> tuple[Inputs, Layout | None]:
        """Whichever input is not a sketch. It is never saved, so its runs may be single rows."""
        for name in self._inputs.keys() - self._sketches:
            opened = open_like(self.like.schema, name, self._inputs[name], self._options)
            n_runs = min(max(len(self.like.runs["counts"]), 16), RUNS)
            return opened, lay_out(
                problem_of(opened.sources[0], self._options), self.like, seed, n_runs
            )
        if isinstance(memory := self._options.memory, timedelta):
            raise InputError(
                f"memory is a duration, but a sketch keeps no times. Instead, {IN_ROWS}."
            )
        return Inputs((), memory=memory), None

    def _sides(self, opened: Inputs) -> tuple[tuple[str, ...], tuple[int, ...]]:
        """The name of each, and its rows."""
        sides = [
            (f"{name} ({NAME})", data.bookmark.n_rows)
            if name in self._sketches
            else (opened.sources[0].name, opened.sources[0].n_rows)
            for name, data in self._inputs.items()
        ]
        for name, count in sides:
            if count < 2:
                raise InputError(f"{name} has {count} row, and a test needs more.")
        return tuple(name for name, _ in sides), tuple(count for _, count in sides)

    def plan(self) -> Plan:
        """A sketch is in memory already, so it counts for no bytes."""
        (opened, layout), like = self._open(0), self.like
        names, rows = self._sides(opened)
        used = {name: int(sketch.runs["counts"].sum()) for name, sketch in self._sketches.items()}
        n_used = tuple(used.get(name, count) for name, count in zip("xy", rows, strict=True))
        design, held = (
            repr(like.basis.setting.design),
            like.runs.__sizeof__() + like.frequencies.nbytes,
        )
        plan = Plan(
            "mmd",
            design,
            "wild",
            names,
            rows,
            (like.schema.width,) * 2,
            n_used,
            0,
            0,
            0,
            0,
            2 * held,
        )
        if layout is None:
            return plan
        cost = plan_of(layout)
        reading = {name: getattr(cost, name) for name in ("bytes", "bytes_read", "tasks", "pairs")}
        return replace(plan, **reading, memory=plan.memory + cost.memory)

    def _advice(self) -> str:
        """A sketch's runs were fixed when it was made; those of rows are fixed by the test."""
        sketches = self._sketches
        remake = [
            f"the sketch of {name}" for name, made in sketches.items() if made.order == "auto"
        ]
        which = " and ".join(remake) if len(sketches) == 2 else "the sketch"
        ways = [f"make {which} again"] if remake else []
        ways += ["run the test"] if len(sketches) == 1 and self._options.order == "auto" else []
        if ways:
            return (
                f"If the order of the rows means nothing, {' and '.join(ways)} with "
                "order='independent'."
            )
        return (
            "A sketch that was built up from batches keeps them in their order. If that means "
            "nothing, sketch all of its rows in one call. Otherwise, give more rows."
        )

    def summed(self, most_runs: int, *, alike: bool = False) -> Sides:
        """Read whichever input is not a sketch. If ``alike``, both sides get as many runs."""
        rows = (data for name, data in self._inputs.items() if name not in self._sketches)
        driver = Driver(self._options, *rows)
        opened, layout = self._open(driver.seed)
        names, n_rows = self._sides(opened)
        if self.like.strata:
            return self._matched(driver, opened, names, n_rows, alike)
        own = [summed(layout, self.like, driver).runs] if layout else []
        sides = [settled(self._sketches[n].runs) if n in self._sketches else own[0] for n in "xy"]
        steps = [landmark_step(side, self.like.basis) for side in sides]
        if alike:
            most_runs = min(most_runs, *(len(side["counts"]) for side in sides))
        x, y = sides = [side.merged(run_starts(len(side["counts"]), most_runs)) for side in sides]
        slots = [len(side["counts"]) for side in sides]
        return Sides(driver, opened, names, n_rows, x.followed_by(y), slots, steps)

    def _matched(
        self,
        driver: Driver,
        opened: Inputs,
        names: tuple[str, ...],
        n_rows: tuple[int, ...],
        by_cell: bool,
    ) -> Sides:
        if by_cell:
            raise InputError("locate takes no sketch by strata. Give it the rows, or use mmd_test.")
        if len(self._sketches) == 2 and self.like.strata and (ranges := self.like.strata.ranges):
            raise InputError(
                f"Two sketches cannot be matched in {listed([*ranges])}, as that takes the rows "
                "of one side. Give those rows in place of one sketch."
            )
        sketches = (
            self._sketches.get(n)
            or by_strata(opened, self.like, self._options, driver, tested=True)
            for n in "xy"
        )
        sides = [own.strata for own in sketches if own.strata]
        found = matched(sides, names, self._basis, lambda: self._wording)
        self._wording = Wording(found.basis, found.summary, found.levels, np.zeros_like)
        self._basis, self._views = (
            (found.basis, found.basis.views())
            if found.basis.channel(Within)
            else (found.basis, self._views)
        )
        opened = opened._replace(notes=(*opened.notes, *found.notes))
        return Sides(driver, opened, names, n_rows, found.summary, found.slots, [1, 1], found)

    def later_rows(self, opened: Inputs, rng: np.random.Generator) -> Floats:
        if "y" in self._sketches:
            return np.zeros((0, self.like.schema.width))
        return later_rows(opened.sources[0], rng)

    def result(self) -> Result:
        driver, opened, names, n_rows, summary, slots, steps, strata = self.summed(RUNS)
        like, basis, options = self.like, self._basis.stepped(*steps), self._options
        units, rng = Units.of(summary["counts"], slots), driver.rng("test")
        n_used = [int(total) for total in units.totals]
        procedure = self._procedure(n_used, opened.memory)
        with serial_blas():
            runs = basis.runs(units, summary, Resampling(rng, ordered=True, paired=False))
            runs = replace(runs, seasonal=bool(strata) and is_seasonal(summary))
            decision = decide(runs, procedure, rng)
            witness = None if strata else basis.witness(decision.view, runs, summary, paired=False)
            effect = _effect(like, summary, runs)
        schema = like.schema
        chosen = bool(schema.ignored or schema.options.variables)
        outcome = Outcome(
            test=basis.setting.discrepancy.name,
            design=repr(basis.setting.design),
            inputs=names,
            n_rows=n_rows,
            n_used=tuple(n_used),
            procedure=procedure,
            decision=decision,
            seed=driver.seed,
            views=self._views,
            effect=effect,
            circumstances=Circumstances(
                self._advice(),
                [schema.variables],
                basis.encoding.spaces,
                dates=[None if name in self._sketches else opened.dates[0] for name in "xy"],
            ),
            tolerance=options.tolerance,
            set_aside=opened.set_aside,
            notes=opened.notes,
            drift=drift_of(runs, decision.view, n_rows),
            scorer=witness
            and Scorer(
                witness,
                schema.variables,
                schema.options.dim,
                chosen,
                schema.row_dims,
                options.missing,
            ),
        )
        naming = Naming([schema.variables], opened.sources, like.levels)
        later = partial(self.later_rows, opened, rng)
        seek = partial(findings_of, basis, runs, summary, procedure, rng, naming, later)
        if strata:
            naming, totals = WithLevels(naming, strata.levels), self._wording.totals
            seek = partial(
                findings_of, basis, runs, summary, procedure, rng, naming, later, weighed=totals
            )
            inflation = np.multiply(decision.inflation, np.divide(strata.n_used, units.totals))
            decision = decision._replace(inflation=tuple(inflation.tolist()))
            outcome = outcome._replace(n_used=strata.n_used, decision=decision, drift=())
        return result_of(outcome._replace(findings=seek))
