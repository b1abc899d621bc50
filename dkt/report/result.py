"""What a test returns."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from dkt.kernels.distances import Floats
from dkt.report.text import describe
from dkt.run.testing import Outcome


@dataclass(frozen=True)
class KernelResult:
    """One kernel's part in a test. For HSIC, ``kernel`` and ``bandwidth`` hold x's and y's."""

    kernel: str | tuple[str, ...]
    bandwidth: float | tuple[float, ...]
    """In the units of the data, or of its scaled columns if they were standardised."""
    weight: float
    statistic: float
    pvalue: float
    """Its own, with no correction for the other kernels."""
    level: float | None = None
    """The level at which it was tested, under ``combine="bisection"`` or ``"bonferroni"``."""


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """The outcome of a test.

    Attributes
    ----------
    verdict : str
        "difference", "no difference", or "inconclusive" where the order of the rows may have
        hidden one.
    statistic : float
        That of the kernel with the strongest evidence, or the pooled one.
    n_used, n_effective : tuple
        For each sample, the rows in the statistic, and the independent rows that they are worth.
    n_groups : int
        How many groups of rows were resampled.
    seed : int
        Pass it as ``rng`` to get the same result again.
    """

    test: str
    verdict: str
    reject: bool
    pvalue: float
    statistic: float
    alpha: float
    n_resamples: int
    resampling: str
    combine: str
    design: str
    seed: int
    inputs: tuple[str, ...]
    n_rows: tuple[int, ...]
    n_used: tuple[int, ...]
    n_effective: tuple[float, ...]
    n_groups: int
    kernels: tuple[KernelResult, ...]
    set_aside: tuple[tuple[str, str], ...]
    notes: tuple[str, ...]
    null_distribution: Floats = field(compare=False)

    def __str__(self) -> str:
        return describe(self)

    __repr__ = __str__

    def to_json(self) -> str:
        """Every field but the null distribution."""
        record: dict[str, Any] = asdict(self)
        del record["null_distribution"]
        return json.dumps(record, indent=2, allow_nan=False)


def _kernel_rows(outcome: Outcome) -> tuple[KernelResult, ...]:
    combined, weights, rows = outcome.finding.combined, outcome.procedure.combination.weights, []
    for index, parts in enumerate(outcome.kernels):
        views = np.flatnonzero(outcome.views == index)
        best = views[combined.pvalues[views].argmin()]
        names, bandwidths = zip(*((k.family.name, k.bandwidth) for k in parts), strict=True)
        rows.append(
            KernelResult(
                kernel=names if len(parts) > 1 else names[0],
                bandwidth=bandwidths if len(parts) > 1 else bandwidths[0],
                weight=float(weights[views].sum()),
                statistic=float(combined.statistics[best] * outcome.factor),
                pvalue=float(min(combined.pvalues[best] * len(views), 1)),
                level=None if combined.levels is None else float(combined.levels[views].sum()),
            )
        )
    return tuple(rows)


def _doubt_note(outcome: Outcome) -> str:
    doubt, problem = outcome.finding.doubt, outcome.layout.problem
    if isinstance(doubt, bool):
        cause = (
            "The rows are sorted, or depend on each other too strongly to tell: were they "
            "independent, the finding would be clear."
        )
    else:
        source = problem.sources[doubt.sample]
        length = source.n_rows // 2 if problem.discrepancy == "hsic" else source.n_rows
        start, stop = round(doubt.start * length), round(doubt.stop * length)
        twin = f", or those {length:,} further on," if length < source.n_rows else ""
        cause = (
            f"Rows {start:,} to {stop:,} of {source.name}{twin} stand far from the rest, but one "
            "stretch could also be a passing event."
        )
    paired = ", paired=True if x and y follow one clock" if problem.discrepancy == "mmd" else ""
    return (
        f"{cause} Use order='independent' if the order of the rows means nothing{paired}, or "
        "groups= to name the independent units."
    )


def result_of(outcome: Outcome) -> Result:
    layout, procedure, finding = outcome.layout, outcome.procedure, outcome.finding
    problem, combined, how = layout.problem, finding.combined, procedure.combination
    reject = bool(combined.pvalue <= how.alpha)
    factor = 1.0 if how.normalize else outcome.factor
    null = combined.null * factor
    null.flags.writeable = False
    return Result(
        test=problem.discrepancy,
        verdict="difference" if reject else "inconclusive" if finding.doubt else "no difference",
        reject=reject,
        pvalue=combined.pvalue,
        statistic=combined.statistic * factor,
        alpha=how.alpha,
        n_resamples=procedure.n_resamples,
        resampling=finding.resampling,
        combine=how.method,
        design=repr(layout.design),
        seed=outcome.seed,
        inputs=tuple(source.name for source in problem.sources),
        n_rows=problem.sizes[: len(layout.n_used)],
        n_used=layout.n_used,
        n_effective=tuple(np.divide(layout.n_used, finding.inflation).tolist()),
        n_groups=finding.n_groups,
        kernels=_kernel_rows(outcome),
        set_aside=problem.inputs.set_aside,
        notes=(*problem.inputs.notes, *([_doubt_note(outcome)] if finding.doubt else [])),
        null_distribution=null,
    )
