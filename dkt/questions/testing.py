"""Are two samples alike, two variables independent, or a sample as a model says?"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dkt.channels.basis import Basis
from dkt.designs import FeatureDesign, Hybrid
from dkt.discrepancies.base import Discrepancy
from dkt.engine.columnwise import by_column
from dkt.engine.driver import Driver, PilotRows
from dkt.engine.effect_kernel import effect_kernels
from dkt.engine.layout import Layout
from dkt.engine.looks import Schedule
from dkt.engine.pilot import fetch, rows_in
from dkt.engine.problem import Problem
from dkt.engine.subsample import choose_subsample
from dkt.execute.blas import serial_blas
from dkt.inference.centring import is_well_seen
from dkt.options import Options
from dkt.passes.channels import ChannelPass
from dkt.questions.conditional import conditional
from dkt.questions.deciding import (
    Fitted,
    Seen,
    by_permuting_rows,
    decided,
    drawn_from_model,
    outcome_of,
    result_with_chains,
)
from dkt.questions.defaults import choose_design, lay_out_test
from dkt.questions.early import TOO_FEW, by_looks
from dkt.report.result import Result
from dkt.rules import check_early_stop
from dkt.store import migrations
from dkt.summaries.grouping import Indices
from dkt.summaries.summary import Summary


def fit_test(
    driver: Driver, layout: Layout, rng: np.random.Generator
) -> tuple[Layout, Basis, PilotRows]:
    """HSIC gets plain products if the pilot shows enough of a variable to guard them."""
    problem, design, pilot = layout.problem, layout.design, driver.pilot(layout, rng)
    if problem.discrepancy.second_order and (
        isinstance(design, Hybrid) and migrations.shows_no_order(pilot.rows)
        if driver.rules.halves
        else isinstance(design, FeatureDesign) and any(map(is_well_seen, pilot.rows))
    ):
        layout = lay_out_test(problem, design, driver.seed, plain=True)
    if layout.resampling == "parametric" and isinstance(design, FeatureDesign):
        # Landmarks taken from the sample would set it apart from the model's own samples.
        source = drawn_from_model(problem, len(pilot.rows[0]), rng)
        pilot = pilot._replace(rows=[fetch(source, [range(source.n_rows)], *problem.screens())])
    basis, way = driver.fit(layout, pilot, rng), layout.way
    if type(way) is ChannelPass and not (problem.inputs.groups or problem.inputs.given):
        step = basis.step_for(min(problem.sizes))
        if step > 1:
            basis = basis.stepped(step, step)
            layout = by_column(replace(layout, way=replace(way, batch=way.items_held)), basis)
    return layout, basis, pilot


def _in_one_pass(test: Fitted, driver: Driver, keep: Sequence[Indices]) -> tuple[Fitted, Seen]:
    layout, procedure = test.layout, test.procedure()
    if layout.permutes_rows:
        if decision := by_permuting_rows(test.basis, test.pilot.rows, procedure, test.rng):
            kept = [rows[some] for rows, some in zip(test.pilot.rows, keep, strict=True)]
            return test, Seen(Summary(), keep, kept, procedure, decision)
        test = test._replace(layout=replace(layout, resampling="wild"))
        procedure = procedure._replace(resampling="wild")
    summary = driver.summarise(test.layout, test.basis, keep)
    return test, decided(test, procedure, summary, keep, rows_in(summary))


def run_test(discrepancy: Discrepancy, x: Any, other: Any, options: Options) -> Result:
    driver = Driver(options, x, other)
    problem = Problem.pose(discrepancy, x, other, options, driver.rules.older)
    problem.require_shapes()
    layout = lay_out_test(problem, choose_design(problem, driver.rules.hybrid), driver.seed)
    if options.early_stop:
        asked = options.resampling if options.sampler is None else "parametric"
        check_early_stop(discrepancy.name, layout.design.name, asked)
    rng, effect_rng = driver.rng("test"), driver.rng("effect")
    kernels = effect_kernels(layout)
    with serial_blas():
        like = conditional(layout, kernels, driver, effect_rng)
        keep = like.keep if like else choose_subsample(problem, effect_rng)
        fitted = (like.fit if like else fit_test)(driver, layout, rng)
        test = Fitted(*fitted, kernels, driver.seed, rng, effect_rng, like)
        if options.early_stop and (schedule := Schedule.of(test.layout, driver.rng("looks"))).looks:
            return by_looks(test, driver, schedule, keep)
        test, seen = _in_one_pass(test, driver, keep)
        outcome = outcome_of(test, seen)
    notes = (*outcome.notes, *[TOO_FEW] * options.early_stop)
    return result_with_chains(test, seen, outcome._replace(notes=notes))
