"""What a test does otherwise when its rows have covariates or weights."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from dkt.channels.basis import Basis
from dkt.channels.clues import Totals
from dkt.channels.within import WholeMoments, Within
from dkt.designs import Hybrid
from dkt.engine.conditioning import Conditioning
from dkt.engine.driver import Driver, PilotRows
from dkt.engine.effect_kernel import EffectKernel
from dkt.engine.layout import Layout
from dkt.engine.problem import Problem
from dkt.engine.weighted_effect import measure_left
from dkt.errors import InputError
from dkt.inference.effect import Effect
from dkt.inference.runs import Runs
from dkt.kernels.distances import Floats
from dkt.passes.channels import ChannelPass
from dkt.questions.naming import Naming
from dkt.questions.verdict import Outcome
from dkt.questions.within import MOMENTS, WithLevels, Wording
from dkt.summaries.strata import Usual
from dkt.summaries.summary import Summary


class Conditional:
    def __init__(
        self,
        layout: Layout,
        kernels: Sequence[EffectKernel],
        driver: Driver,
        rng: np.random.Generator,
    ) -> None:
        """``rng`` draws the rows that the effect size rests on."""
        problem = layout.problem
        if not kernels[0].choice.families[0].has_spectrum:
            raise InputError(
                f"kernel={kernels[0].choice.families[0].name!r} has no Fourier features, which the "
                "effect size needs under given or sample_weight. Use its l2 form."
            )
        self._conditioning = Conditioning(problem, driver.seed)
        self._drawn = self._conditioning.subsample(rng)
        rows = [own.rows for own in self._drawn]
        self.keep = rows if problem.inputs.groups is None else rows + rows
        self._usual: Usual | None = None
        self._levels = self._conditioning.names.levels()

    def fit(
        self, driver: Driver, layout: Layout, rng: np.random.Generator
    ) -> tuple[Layout, Basis, PilotRows]:
        known = self._conditioning
        pilot = driver.pilot(layout, rng, known.spread_out)
        assert isinstance(layout.way, ChannelPass)
        if known.given.covariates:
            given = known.of_pilot(pilot.strips)
            self._usual = known.usual(layout.sources[0], np.vstack(given), np.vstack(pilot.rows))
            each = zip(given, pilot.rows, strict=True)
            pilot = pilot._replace(anomalies=[known.anomalies(self._usual, *own) for own in each])
        layout = replace(layout, way=known.weighted(layout.way, self._usual, self._levels))
        basis, levels = driver.fit(layout, pilot, rng), self._levels
        if isinstance(layout.design, Hybrid) and levels.owners:
            segments = np.column_stack([-1 - np.array(levels.owners), range(len(levels.owners))])
            within = Within(basis.setting, segments, lambda: self._wording)
            basis = replace(basis, channels=(*basis.channels, within))
        if isinstance(layout.design, Hybrid) and self._usual is not None:
            basis = replace(basis, further={MOMENTS: WholeMoments(layout.sources[0].width)})
        return layout, basis, pilot

    def findings(
        self, basis: Basis, summary: Summary, names: Naming
    ) -> tuple[Naming, Callable[[Totals], Totals]]:
        """The names by which to word them, and what gives the totals to word them from."""
        usual = partial(self._conditioning.mean_of, self._usual)
        self._wording = Wording(basis, summary, self._levels, usual)
        return WithLevels(names, self._levels), self._wording.totals

    def measure(
        self,
        _: Problem,
        kernels: Sequence[EffectKernel],
        kept: Sequence[Floats],
        rng: np.random.Generator,
    ) -> tuple[Effect, Runs]:
        return measure_left(self._conditioning, self._usual, kernels[0], self._drawn, kept, rng)

    def noted(self, outcome: Outcome) -> Outcome:
        """With its rows counted as they were weighed, and placed as they are stored."""
        known, decision = self._conditioning, outcome.decision
        inflation = np.multiply(decision.inflation, np.divide(known.n_used, known.worth))
        doubt = decision.doubt
        if doubt and (stretch := doubt.stretch):
            start, stop = known.places(stretch.series, np.array([stretch.start, stretch.stop]))
            doubt = doubt._replace(stretch=stretch._replace(start=start, stop=stop))
        drift = tuple(
            own._replace(edges=known.places(i, own.edges / own.edges[-1]) * own.edges[-1])
            for i, own in enumerate(outcome.drift)
        )
        return outcome._replace(
            n_used=known.n_used,
            decision=decision._replace(inflation=tuple(inflation.tolist()), doubt=doubt),
            notes=(*outcome.notes, *known.notes()),
            drift=drift,
        )
