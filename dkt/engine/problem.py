"""A question about some opened inputs: which discrepancy, and under which kernels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np

from dkt.channels.cells import Cells
from dkt.data.areas import cell_weights, without_weightless
from dkt.data.chains import Chains
from dkt.data.combining import in_order
from dkt.data.matching import find
from dkt.data.opening import open_inputs
from dkt.data.schema import as_names
from dkt.data.source import Inputs, Source, Variable
from dkt.discrepancies.base import Discrepancy
from dkt.discrepancies.items import Lane, Screen, Stream
from dkt.errors import InputError, listed
from dkt.kernels import bandwidths
from dkt.kernels.catalogue import Family, family_named
from dkt.kernels.distances import Floats
from dkt.kernels.space import KernelChoice
from dkt.options import BOUNDED, Options, check_choice

MOST_KERNELS = 256
MOST_COLUMNS = 500_000


@dataclass(frozen=True, eq=False)
class Problem:
    discrepancy: Discrepancy
    inputs: Inputs
    options: Options
    areas: Sequence[Floats] = ()
    """For each space, the weights of its columns, if they have any. The largest is 1."""
    older: bool = False
    """Whether it goes on from a checkpoint of version 1 or 2, and so reads as they did."""

    @classmethod
    def pose(
        cls,
        discrepancy: Discrepancy,
        x: Any,
        other: Any,
        options: Options,
        older: bool = False,
    ) -> "Problem":
        """Open the inputs. ``other`` is a second sample or variable, a model, or the score."""
        if options.paired and discrepancy.n_samples == 1:
            raise InputError("paired goes with a two-sample test only. Leave it out.")
        if options.by_name and not discrepancy.calls_score:
            raise InputError("by_name goes with KSD and a score function only. Leave it out.")
        if discrepancy.against_model:
            options.refuse(
                ("given", "cell_weight"), "a model, which describes whole rows as they are"
            )
        # Only scales that are fitted to the rows can magnify rounding.
        fitted = isinstance(options.bandwidth, str) or options.standardize not in ("auto", False)
        given = discrepancy.inputs(x, other)
        inputs = open_inputs(
            given,
            options,
            match=discrepancy.match if len(given) > 1 else "features",
            paired=options.paired,
            exact=options.question == "estimate" and not fitted,
            older=older,
        )
        if discrepancy.calls_score and not older:
            inputs = _for_score(inputs, options)
        shapes = {variable.name: variable.shape for variable in inputs.sources[0].variables}
        areas: Sequence[Floats] = ()
        if options.cell_weight is not None:
            sides = [source.variables for source in inputs.sources[: discrepancy.n_spaces]]
            areas = cell_weights(options.cell_weight, sides)
            sources = map(without_weightless, inputs.sources, [areas[0], areas[-1]])
            inputs = inputs._replace(sources=tuple(sources))
        return cls(discrepancy.for_rows(shapes, options.by_name), inputs, options, areas, older)

    @property
    def sources(self) -> tuple[Source, ...]:
        return self.inputs.sources

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(source.n_rows for source in self.sources)

    @property
    def n_rows(self) -> int:
        """In all. Rows that go together count once."""
        return sum(self.sizes[: self.discrepancy.n_samples])

    @property
    def memory(self) -> int | None:
        """The stated memory, in rows: those further apart than this are independent."""
        return self.inputs.memory

    @cached_property
    def chains(self) -> Chains | None:
        """Of a sample that is set against a model, if it has them."""
        labels = self.inputs.chains
        return Chains.read(labels) if labels and self.discrepancy.against_model else None

    def require_shapes(self, fewest: int | None = None) -> None:
        """Refuse what no test of whole rows can take."""
        fewest = fewest or self.discrepancy.fewest_rows
        for source in self.sources:
            if source.n_rows < fewest:
                raise InputError(
                    f"{source.name} has too few rows ({source.n_rows}): at least {fewest} are "
                    "needed. Rows lie along the first axis, or along dim."
                )
            if not 0 < source.width <= MOST_COLUMNS:
                raise InputError(
                    f"{source.name} has {source.width:,} numeric columns, and a joint test takes "
                    f"1 to {MOST_COLUMNS:,}. Choose some with variables or exclude."
                )
            for variable in source.variables:
                if self.discrepancy.against_model and variable.span > 1:
                    raise InputError(
                        f"{variable.name!r} in {source.name} holds categories, and a model needs "
                        "numbers. Leave it out with exclude."
                    )

    def screens(self) -> tuple[Screen, ...]:
        policy: Literal["gaps", "raise", "meaningless", "replace"] = "gaps"
        if self.options.question in BOUNDED:
            policy = "replace"
        elif self.discrepancy.against_model:
            policy = "meaningless"
        elif self.options.nan_policy == "raise":
            policy = "raise"
        return tuple(
            Screen(source.name, tuple((v.name, v.width) for v in source.variables), policy)
            for source in self.sources
        )

    @property
    def beside(self) -> tuple[Source, ...]:
        """The sources that follow the inputs: the codes of any groups, and then any covariates."""
        groups, given = self.inputs.groups, self.inputs.given
        return (*(groups.codes if groups else ()), *(given.sources if given else ()))

    def streams(self, window: int = 0) -> tuple[Stream, ...]:
        """The discrepancy's, each with lanes for any group codes and covariates. See `beside`."""
        lanes = [Lane(i, 0, self.sizes[i], screen) for i, screen in enumerate(self.screens())]
        streams = self.discrepancy.streams(lanes, window)
        if self.inputs.given is not None:
            first = len(lanes) + len(self.inputs.groups.codes if self.inputs.groups else ())
            streams = tuple(
                stream._replace(given=Lane(first + index, 0, stream.n_items))
                for index, stream in enumerate(streams)
            )
        if self.inputs.groups is None:
            return streams
        return tuple(
            stream._replace(labels=Lane(len(lanes) + index, 0, stream.n_items))
            for index, stream in enumerate(streams)
        )

    def choices(self, rungs: int | None, dtype: Any) -> list[KernelChoice]:
        """The kernels for each space. "auto" is a ladder of ``rungs``, or else the median."""
        options, discrepancy, choices = self.options, self.discrepancy, []
        kernels = discrepancy.kernel if options.kernel is None else options.kernel
        for side, source in enumerate(self.sources[: discrepancy.n_spaces]):
            rule = _bandwidth_rule(self.for_side(options.bandwidth, side), rungs)
            families = families_of(self.for_side(kernels, side), discrepancy.needs_smooth_kernel)
            wish = options.standardize
            standardize = callable(rule) if wish == "auto" else bool(wish)
            weights = [np.full(v.width, v.span**-0.5) for v in source.variables]
            choices.append(
                KernelChoice(families, rule, standardize, np.concatenate(weights), dtype)
            )
            if self.areas:
                choices[-1] = replace(choices[-1], areas=self.areas[side])
        if np.prod([choice.most_kernels for choice in choices]) > MOST_KERNELS:
            raise InputError(
                f"kernel and bandwidth make more than {MOST_KERNELS} kernels. Give fewer of them."
            )
        return choices

    def for_side(self, value: Any, side: int) -> Any:
        """For two variables, a tuple of two holds x's value and y's. Anything else serves both."""
        split = self.discrepancy.n_spaces == 2 and isinstance(value, tuple) and len(value) == 2
        return value[side] if split else value


def _for_score(inputs: Inputs, options: Options) -> Inputs:
    """With the variables in the order in which they were named, and a note of that order."""
    (source,), notes = inputs.sources, inputs.notes
    names = [variable.name for variable in source.variables]
    named = [find(name, names) for name in as_names(options.variables)]
    order = dict.fromkeys(names.index(name) for name in (*named, *names) if name is not None)
    source = in_order(source, source.variables, list(order))
    if len(names) > 1 and not options.by_name:
        each = [v.name + f" ({v.width} columns)" * (v.width > 1) for v in source.variables]
        notes += (f"The score was given, side by side: {listed(each)}.",)
    return inputs._replace(sources=(source,), notes=notes)


def cells_of(variables: Sequence[Variable]) -> Cells:
    spans = [variable.span for variable in variables]
    return Cells.of_spans(np.repeat(spans, [v.width // v.span for v in variables]))


def families_of(names: Any, smooth: bool = False) -> tuple[Family, ...]:
    listed = names if isinstance(names, list | tuple) and names else [names]
    families = tuple(dict.fromkeys(family_named(name) for name in listed))
    for family in families:
        if smooth and not family.smooth:
            raise InputError(
                f"kernel={family.name!r} does not go with KSD, which needs a kernel that is twice "
                "differentiable. Use 'imq', 'gaussian', 'rq', or 'matern_1.5_l2' and above."
            )
    return families


def _bandwidth_rule(given: Any, rungs: int | None) -> bandwidths.Rule | tuple[float, ...]:
    if isinstance(given, str):
        named: dict[str, bandwidths.Rule] = {
            "auto": partial(bandwidths.ladder, rungs=rungs) if rungs else bandwidths.median,
            "median": bandwidths.median,
            "quantiles": bandwidths.quantiles,
        }
        check_choice("bandwidth", given, named)
        return named[given]
    return given if callable(given) else positive_numbers("bandwidth", given)


def positive_numbers(name: str, given: Any) -> tuple[float, ...]:
    try:
        values = np.array(given, np.float64, ndmin=1)
    except (TypeError, ValueError):
        values = np.zeros(0)
    if values.ndim > 1 or not len(values) or not (np.isfinite(values) & (values > 0)).all():
        raise InputError(f"{name}={given!r}: give one or several finite numbers above 0.")
    return tuple(values.tolist())
