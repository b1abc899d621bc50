"""Choose the groups and the pass for a problem, from metadata alone."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from dkt.designs.base import Design
from dkt.designs.columns import ColumnFeatures, Crossed, Powers, SteinPowers
from dkt.designs.features import FeatureDesign, Fourier
from dkt.designs.groups import Grouping
from dkt.designs.hybrid import Hybrid
from dkt.designs.local import Block, LocalDesign
from dkt.designs.quadratic import Complete, Cross
from dkt.designs.thinned import Thinned
from dkt.discrepancies.core import Form
from dkt.discrepancies.hsic import Halves, JointRows
from dkt.discrepancies.items import Lane, Stream
from dkt.discrepancies.ksd import Stein
from dkt.discrepancies.mmd import PairedSamples, TwoSamples
from dkt.discrepancies.models import AgainstModel
from dkt.errors import InputError
from dkt.kernels.bandwidths import ladder
from dkt.kernels.distances import TILE_ROWS
from dkt.kernels.space import KernelChoice
from dkt.run.defaults import MOST_PERMUTED_GROUPS, SMALL, choose_design, choose_resampling
from dkt.run.options import EstimateOptions, TestOptions, generator
from dkt.run.problem import Problem
from dkt.run.rules import RULES, check_estimate
from dkt.summaries.feature_pass import FeaturePass
from dkt.summaries.local_pass import WINDOW, LocalPass
from dkt.summaries.passes import Pass
from dkt.summaries.quadratic_pass import MarginsPass, QuadraticPass
from dkt.summaries.thinning_pass import ThinningPass

MOST_PAIRS = 10**15
MOST_QUADRATIC_ROWS = 20_000_000
MOST_PERMUTED_ROWS = 4096
MOST_FEATURE_SUMS = 2**26

_EXACT = 20_000  # rows a side, up to which an estimate under "auto" takes every pair
_RUNS = {"hybrid": 128, "nystrom": 128, "fourier": 128, "complete": 256, "cross": 32, "thinned": 64}
_RUNGS = {"mmd": 8, "hsic": 3, "ksd": 5, "one-sample mmd": 5}


@dataclass(frozen=True, eq=False)
class Layout:
    problem: Problem
    design: Design
    form: Form
    choices: list[KernelChoice]
    survey: Pass
    groupings: tuple[Grouping, ...]
    resampling: str | None = None
    """None for an estimate."""
    bolder: "Layout | None" = None
    """For HSIC: one with more power, if the pilot shows that the rows allow it."""

    @property
    def permutes_rows(self) -> bool:
        """Whether all rows are fetched, to permute one variable against the other."""
        return self.resampling == "permutation" and self.problem.discrepancy == "hsic"

    def columns(
        self, widths: Sequence[int], series: Sequence[tuple[int, int]]
    ) -> ColumnFeatures | None:
        """The features of single columns, given each space's width and `Fitted.series`."""
        if not isinstance(self.design, Hybrid):
            return None
        if self.problem.discrepancy == "hsic":
            firsts = tuple(tuple(at for at, space in series if space == side) for side in (0, 1))
            return Crossed((widths[0], widths[1]), firsts)
        return (SteinPowers if isinstance(self.form, Stein) else Powers)(widths[0])

    @property
    def most_runs(self) -> int:
        return 256 if self.problem.inputs.groups else _RUNS.get(self.design.name, 0)

    @property
    def n_used(self) -> tuple[int, ...]:
        """The rows of each sample that enter the statistic."""
        streams = self.survey.streams
        counts = [s.n_items for s in streams for lane in s.lanes if lane.source < 2]
        if isinstance(self.form, Halves) and not self.permutes_rows:
            counts = [2 * streams[0].n_items]
        elif self.problem.discrepancy != "mmd":
            counts = [self.problem.sizes[0]]
        if self.design.name == "linear":
            counts = [
                count - count // streams[0].n_items * (streams[0].n_items % 2) for count in counts
            ]
        return tuple(counts)

    @property
    def n_pairs(self) -> int:
        """The pairs of items, or of an item and a point, on which the core is evaluated."""
        design: Any = self.design
        n_items = sum(stream.n_items for stream in self.survey.streams)
        if isinstance(design, FeatureDesign):
            return n_items * design.per_kernel
        return n_items * 4 * design.size if isinstance(design, Thinned) else design.n_pairs(n_items)


def _form(problem: Problem, *, second_order: bool) -> Form:
    shape = problem.sizes, problem.screens()
    if problem.discrepancy == "mmd":
        return PairedSamples(*shape) if second_order else TwoSamples(*shape)
    if problem.discrepancy == "hsic":
        return Halves(*shape) if second_order else JointRows(*shape)
    if problem.model is not None:
        return AgainstModel(*shape, problem.model)
    first, *others = problem.sources[0].variables
    return Stein(
        *shape, problem.score, first.shape if len(first.shape) > 1 and not others else (-1,)
    )


def _streams(problem: Problem, form: Form) -> tuple[Stream, ...]:
    """The form's streams, each with a lane for the codes of any groups."""
    if problem.inputs.groups is None:
        return form.streams()
    first = len(problem.sources)
    return tuple(
        stream._replace(labels=Lane(first + index, 0, stream.n_items))
        for index, stream in enumerate(form.streams())
    )


def _survey(
    problem: Problem,
    design: Design,
    form: Form,
    groupings: tuple[Grouping, ...],
    *,
    striped: bool,
    free: bool,
) -> Pass:
    """Unless ``free``, rows are paired exactly as in the papers' estimators."""
    streams = _streams(problem, form)
    if isinstance(form, Halves) and free:
        # Where the period of x divides N / 2, row i and row i + N / 2 would never differ.
        window = WINDOW if isinstance(design, LocalDesign) else TILE_ROWS
        lanes = tuple(lane._replace(window=window * bool(lane.first)) for lane in streams[0].lanes)
        streams = (streams[0]._replace(lanes=lanes),)
    width = sum(problem.sources[lane.source].width + 1 for lane in streams[0].lanes)
    width *= 2 if problem.score is not None else 1
    if isinstance(design, LocalDesign):
        return LocalPass(streams, width, design, striped)
    if isinstance(design, Thinned):
        return ThinningPass(streams, width, design, groupings)
    if isinstance(design, Complete | Cross):
        if isinstance(form, JointRows):
            return MarginsPass(streams, width, design)
        return QuadraticPass(streams, width, design, groupings)
    if problem.discrepancy != "hsic":
        return FeaturePass(streams, width, groupings)
    kind: Any = "differenced" if isinstance(form, Halves) else "products"
    return FeaturePass(streams, width, groupings, kind)


def _checked(layout: Layout) -> Layout:
    design, n_rows = layout.design, sum(layout.problem.sizes)
    quadratic = isinstance(design, Complete | Cross)
    if layout.n_pairs > MOST_PAIRS or (quadratic and n_rows > MOST_QUADRATIC_ROWS):
        raise InputError(
            f"{design} on {n_rows:,} rows would compare {layout.n_pairs:.1e} pairs. The limits are "
            f"{MOST_PAIRS:.0e} pairs, and {MOST_QUADRATIC_ROWS:,} rows for Complete and Cross. Use "
            "the default design, or a smaller one."
        )
    if isinstance(design, FeatureDesign):
        features = math.prod(choice.most_kernels * design.per_kernel for choice in layout.choices)
        if features * sum(g.n_groups for g in layout.groupings) > MOST_FEATURE_SUMS:
            raise InputError(
                f"{design} with these kernels gives each row about {features:,} features, whose "
                f"sums would take over {8 * MOST_FEATURE_SUMS >> 20} MB. Use fewer features, "
                "landmarks or bandwidths. For HSIC, those of x and of y multiply."
            )
    for family in (family for choice in layout.choices for family in choice.families):
        if isinstance(design, Fourier) and not family.has_spectrum:
            raise InputError(
                f"kernel={family.name!r} is not positive definite in every dimension, so it has no "
                "Fourier features. Use its l2 form, or another design."
            )
    return layout


def _permuted_length(problem: Problem, options: TestOptions) -> int:
    """The length of the groups that a two-sample test permutes: one row, for small inputs."""
    total, smaller = sum(problem.sizes), min(problem.sizes)
    wanted = SMALL if options.resampling == "auto" else MOST_PERMUTED_GROUPS // 2
    length = max(min(math.ceil(total / wanted), smaller // 4), 1)
    if total / length > MOST_PERMUTED_GROUPS:
        raise InputError(
            f"Samples of {problem.sizes[0]:,} and {problem.sizes[1]:,} rows are too unequal to cut "
            f"into {MOST_PERMUTED_GROUPS} groups of one size and permute. Use resampling='wild'."
        )
    return length


def lay_out_test(problem: Problem, options: TestOptions, seed: int, hybrid: bool = True) -> Layout:
    """Without ``hybrid``, "auto" is always the Nystrom design."""
    design = choose_design(problem, options, hybrid)
    known = problem.inputs.groups is not None or options.order == "independent"
    layout = _lay_out(problem, options, seed, design, units_known=known)
    if isinstance(design, Hybrid) and isinstance(layout.form, Halves):
        return replace(layout, bolder=_lay_out(problem, options, seed, design, units_known=True))
    return layout


def _lay_out(
    problem: Problem, options: TestOptions, seed: int, design: Design, *, units_known: bool
) -> Layout:
    labels = problem.inputs.groups
    resampling = choose_resampling(problem, options, design)
    if problem.discrepancy == "hsic":
        # Plain products have more power, but are safe only where the independent units are known.
        second_order = not (units_known and isinstance(design, FeatureDesign))
        design = design.for_products() if isinstance(design, Fourier) else design
        if resampling == "permutation" and problem.sizes[0] > MOST_PERMUTED_ROWS:
            raise InputError(
                f"Permuting {problem.sizes[0]:,} rows needs their whole kernel matrices; the limit "
                f"is {MOST_PERMUTED_ROWS:,} rows. Use resampling='wild'."
            )
    else:
        second_order = isinstance(design, LocalDesign | Cross)
    form = _form(problem, second_order=second_order)
    if options.paired and len(set(problem.sizes)) > 1:
        raise InputError(
            f"paired needs as many rows in x as in y, but they have {problem.sizes[0]:,} and "
            f"{problem.sizes[1]:,}. Select the rows that they share, or leave it out."
        )
    shuffled = options.order == "independent" and not isinstance(design, Thinned)
    keys = generator(seed, "groups").integers(2**62, size=2).tolist()
    groupings = []
    for index, stream in enumerate(form.streams()):
        key = keys[0 if options.paired else index] if shuffled else None
        if labels is not None:
            groupings.append(Grouping.by_label(stream.n_items, labels.count))
        elif resampling == "permutation" and problem.discrepancy == "mmd":
            groupings.append(
                Grouping.of_length(stream.n_items, _permuted_length(problem, options), key)
            )
        else:
            count = _RUNS.get(design.name, 1) * (8 if shuffled and design.name == "cross" else 1)
            groupings.append(Grouping.even(stream.n_items, count, key))
    survey = _survey(
        problem, design, form, tuple(groupings), striped=options.order == "auto", free=True
    )
    choices = problem.choices(_RUNGS[problem.discrepancy], np.float32)
    if isinstance(design, Hybrid) and problem.discrepancy == "hsic":
        rule = partial(ladder, rungs=_RUNGS["hsic"], most_squarings=4)
        choices = [replace(choice, bandwidth=rule) for choice in choices]
    return _checked(Layout(problem, design, form, choices, survey, tuple(groupings), resampling))


def lay_out_estimate(problem: Problem, options: EstimateOptions) -> Layout:
    design, estimator = options.design, options.estimator
    chosen, choices = not isinstance(design, Design), problem.choices(None, np.float64)
    if chosen:
        spectral = problem.discrepancy == "mmd" and all(f.has_spectrum for f in choices[0].families)
        scalable = Fourier(1024) if spectral else Block(256)
        takes = estimator in RULES[problem.discrepancy, scalable.name].estimators
        design = scalable if takes and max(problem.sizes) > _EXACT else Complete()
    check_estimate(problem.discrepancy, design.name, estimator)
    paired = estimator.startswith("paired")
    if paired and problem.discrepancy == "mmd" and len(set(problem.sizes)) > 1:
        raise InputError(
            f"estimator={estimator!r} needs as many rows in x as in y, but they have "
            f"{problem.sizes[0]:,} and {problem.sizes[1]:,}. Use estimator={estimator[-1]!r}."
        )
    hsic_features = isinstance(design, Fourier) and problem.discrepancy == "hsic"
    second_order = paired or hsic_features or isinstance(design, LocalDesign | Cross)
    form = _form(problem, second_order=second_order)
    count = 32 if hsic_features else 1
    groupings = tuple(Grouping.even(stream.n_items, count) for stream in form.streams())
    survey = _survey(
        problem,
        design,
        form,
        groupings,
        striped=chosen,
        free=chosen and not isinstance(design, Complete),
    )
    return _checked(Layout(problem, design, form, choices, survey, groupings))
