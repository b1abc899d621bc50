"""What a test does otherwise when its rows have covariates or weights."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from dkt.channels.basis import Basis
from dkt.channels.clues import Totals
from dkt.channels.products import Products
from dkt.channels.within import WholeMoments, Within
from dkt.designs import Hybrid
from dkt.engine.conditioning import Conditioning
from dkt.engine.driver import Driver, PilotRows
from dkt.engine.effect import measure
from dkt.engine.effect_kernel import EffectKernel
from dkt.engine.layout import Layout
from dkt.engine.problem import Problem
from dkt.engine.weighted_effect import measure_left, measure_partial
from dkt.errors import InputError
from dkt.inference.effect import Effect
from dkt.inference.runs import SPREAD_ROWS, Runs
from dkt.kernels.distances import Floats
from dkt.kernels.splines import freedom_of, solved
from dkt.passes.partial import GRAM, PartialPass, RegressionPass
from dkt.questions.defaults import lay_out_test
from dkt.questions.naming import Naming
from dkt.questions.verdict import Outcome
from dkt.questions.within import MOMENTS, WithLevels, Wording
from dkt.summaries.strata import Usual
from dkt.summaries.summary import Summary


class Conditional(ABC):
    def __init__(
        self,
        layout: Layout,
        kernels: Sequence[EffectKernel],
        driver: Driver,
        rng: np.random.Generator,
    ) -> None:
        """``rng`` draws the rows that the effect size rests on."""
        problem = layout.problem
        for family in (kernel.choice.families[0] for kernel in kernels):
            if not (family.has_spectrum or problem.discrepancy.against_model):
                raise InputError(
                    f"kernel={family.name!r} has no Fourier features, which the effect size needs "
                    "under given or sample_weight. Use its l2 form."
                )
        self._conditioning = Conditioning(problem, driver.seed)
        self._drawn = self._conditioning.subsample(rng)
        rows = [own.rows for own in self._drawn]
        self.keep = rows * (len(problem.sources) // len(rows)) + rows * bool(problem.inputs.groups)

    @abstractmethod
    def fit(
        self, driver: Driver, layout: Layout, rng: np.random.Generator
    ) -> tuple[Layout, Basis, PilotRows]: ...

    @abstractmethod
    def measure(
        self,
        _: Problem,
        kernels: Sequence[EffectKernel],
        kept: Sequence[Floats],
        rng: np.random.Generator,
    ) -> tuple[Effect, Runs]: ...

    def findings(
        self, basis: Basis, summary: Summary, names: Naming
    ) -> tuple[Naming, Callable[[Totals], Totals] | None]:
        """The names by which to word them, and what gives the totals to word them from."""
        return names, None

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


class TwoSamples(Conditional):
    """They are weighted to one mix, and each group's sums are freed of its own."""

    _usual: Usual | None = None

    def fit(
        self, driver: Driver, layout: Layout, rng: np.random.Generator
    ) -> tuple[Layout, Basis, PilotRows]:
        known = self._conditioning
        pilot = driver.pilot(layout, rng, known.spread_out)
        self._levels = known.names.levels()
        if known.given.covariates:
            given = known.of_pilot(pilot.strips)
            self._usual = known.usual(layout.sources[0], np.vstack(given), np.vstack(pilot.rows))
            each = zip(given, pilot.rows, strict=True)
            pilot = pilot._replace(anomalies=[known.anomalies(self._usual, *own) for own in each])
        layout = replace(layout, way=known.weighted(layout.way, self._usual, self._levels))
        basis, levels = driver.fit(layout, pilot, rng), self._levels
        if isinstance(layout.design, Hybrid) and levels.owners:
            within = Within.of(basis, levels.owners, lambda: self._wording)
            basis = replace(basis, channels=(*basis.channels, within))
        if isinstance(layout.design, Hybrid) and self._usual is not None:
            basis = replace(basis, further={MOMENTS: WholeMoments(layout.sources[0].width)})
        return layout, basis, pilot

    def findings(
        self, basis: Basis, summary: Summary, names: Naming
    ) -> tuple[Naming, Callable[[Totals], Totals]]:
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


class TwoVariables(Conditional):
    """A first pass regresses each one's features on the covariates."""

    def fit(
        self, driver: Driver, layout: Layout, rng: np.random.Generator
    ) -> tuple[Layout, Basis, PilotRows]:
        known, problem = self._conditioning, layout.problem
        layout = lay_out_test(problem, layout.design, driver.seed, plain=True)
        pilot = driver.pilot(layout, rng, known.spread_out)
        (given,) = known.of_pilot(pilot.strips)
        self._usual = tuple(
            known.usual(own, given, rows)
            for own, rows in zip(problem.sources, pilot.rows, strict=True)
        )
        anomalies = [
            known.anomalies(own, given, rows)
            for own, rows in zip(self._usual, pilot.rows, strict=True)
        ]
        basis = driver.fit(layout, pilot := pilot._replace(anomalies=anomalies), rng)
        channels = (own for own in basis.channels if hasattr(own.features, "sides"))
        basis = replace(basis, channels=tuple(channels))
        splines = known.strata.splines(known.sample, round(known.worth[0]))
        shared = known.fields_of(layout.way)
        shared.update(splines=splines, usual=self._usual)
        sums = driver.summarise(
            replace(layout, way=RegressionPass(**shared), name="regression"), basis
        )
        names = [f"{name} {side}" for name in basis.features for side in (0, 1)]
        every = solved(sums[GRAM], np.hstack([sums[name] for name in names])).astype(np.float32)
        ends = np.cumsum([sums[name].shape[1] for name in names])[:-1]
        each = list(map(np.ascontiguousarray, np.hsplit(every, ends)))
        fits = dict(zip(basis.features, zip(each[::2], each[1::2], strict=True), strict=True))
        used = min((freedom_of(sums[GRAM]) - 1) / known.worth[0], 0.5)

        (products, *others), few = basis.channels, rng.permutation(len(given))[:SPREAD_ROWS]
        assert isinstance(products, Products)
        regressors = splines.at(*known.strata.of(given[few]))
        items = basis.encoding.encoder.encode([rows[few] for rows in anomalies])
        products = products.less(items, [regressors.times(own) for own in fits[products.name]])
        way = PartialPass(**shared, fits=fits, used=used)
        return replace(layout, way=way), replace(basis, channels=(products, *others)), pilot

    def measure(
        self,
        _: Problem,
        kernels: Sequence[EffectKernel],
        kept: Sequence[Floats],
        rng: np.random.Generator,
    ) -> tuple[Effect, Runs]:
        return measure_partial(self._conditioning, kernels, self._drawn[0], kept, rng)


class OneSample(Conditional):
    """Weighted rows against a model."""

    def fit(
        self, driver: Driver, layout: Layout, rng: np.random.Generator
    ) -> tuple[Layout, Basis, PilotRows]:
        """A channel that reads the pilot alone would not know the weights."""
        layout = replace(layout, way=self._conditioning.weighted(layout.way, None))
        basis = driver.fit(layout, pilot := driver.pilot(layout, rng), rng)
        channels = tuple(own for own in basis.channels if own.features is not None)
        return layout, replace(basis, channels=channels), pilot

    def measure(
        self,
        problem: Problem,
        kernels: Sequence[EffectKernel],
        kept: Sequence[Floats],
        rng: np.random.Generator,
    ) -> tuple[Effect, Runs]:
        return measure(problem, kernels, kept, rng, self._drawn[0].weights)


def conditional(
    layout: Layout, kernels: Sequence[EffectKernel], driver: Driver, rng: np.random.Generator
) -> Conditional | None:
    """None if the rows have neither covariates nor weights."""
    if layout.problem.inputs.given is None:
        return None
    discrepancy = layout.problem.discrepancy
    kind = (
        TwoSamples
        if discrepancy.n_samples == 2
        else OneSample
        if discrepancy.against_model
        else TwoVariables
    )
    return kind(layout, kernels, driver, rng)
