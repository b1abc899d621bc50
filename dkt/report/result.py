"""What a test returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from dkt.errors import InputError
from dkt.inference.effect import Effect, Interval
from dkt.inference.witness import Drift
from dkt.kernels.distances import Floats
from dkt.report import html, plots, records, text
from dkt.report.verdict import judge
from dkt.run.outcome import Outcome
from dkt.run.scoring import Scorer, Telling

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure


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
        hidden one. Under a ``tolerance``, only a difference beyond it counts.
    statistic : float
        That of the kernel with the strongest evidence, or the pooled one. Under a ``tolerance``,
        the effect size.
    n_used, n_effective : tuple
        For each sample, the rows in the statistic, and the independent rows that they are worth.
    n_groups : int
        How many groups of rows were resampled.
    seed : int
        Pass it as ``rng`` to get the same result again.
    effect : Effect
        The effect size with its kernel, its scales and the number of rows that it rests on.
    drift : tuple
        For each sample whose rows were taken in stored order, how it moves along the difference.
    """

    test: str
    verdict: str
    reject: bool
    pvalue: float
    statistic: float
    alpha: float
    tolerance: float | None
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
    effect: Effect
    null_distribution: Floats
    drift: tuple[Drift, ...] = ()
    _scorer: Scorer | None = field(default=None)

    @property
    def effect_size(self) -> float:
        """An unbiased estimate of the squared discrepancy under one stated kernel.

        It can fall below zero by chance. docs/effect-size.md says what its values mean.
        """
        return self.effect.estimate

    @property
    def scales(self) -> Any:
        """What each column was divided by for the effect size; for HSIC, x's and y's.

        Pass it, or the result itself, as ``scales`` to get effect sizes that can be compared.
        """
        return self.effect.scales[0] if len(self.effect.scales) == 1 else self.effect.scales

    def confidence_interval(self, level: float = 0.95) -> Interval:
        """The ``(low, high)`` range of effect sizes that fit the data, allowing for their order.

        Examples
        --------
        >>> import dkt, numpy as np
        >>> x, y = np.random.default_rng(0).normal(size=(2, 5000, 1))
        >>> low, high = dkt.mmd_test(x, y + 0.5, scales=1, rng=0).confidence_interval()
        >>> 0.02 < low < 0.047 < high < 0.09  # the true size is 0.047
        True
        """
        return self.effect.interval(level)

    def _witness(self) -> Scorer:
        if self._scorer is None:
            raise InputError(
                "This result has no witness, which needs rows of two samples. Run dkt.mmd_test "
                "on both, drawing one of them from the model if there is one."
            )
        return self._scorer

    def witness(self, rows: Any, *, storage_options: Mapping[str, Any] | None = None) -> Any:
        """Score each row by how much more typical it is of x than of y.

        Parameters
        ----------
        rows : array, table, xarray object, or the path or URL of one
            With the columns that were tested.

        Returns
        -------
        NumPy array, or a lazy Dask array if the rows are not in memory
            Positive for rows typical of x and negative for those typical of y, in units of about
            one standard deviation.

        Examples
        --------
        >>> import dkt, numpy as np
        >>> x, y = np.random.default_rng(0).normal(size=(2, 2000, 1))
        >>> np.sign(dkt.mmd_test(x, y + 1, rng=0).witness([[-1.0], [2.0]]))
        array([ 1., -1.])
        """
        return self._witness().scores(rows, storage_options)

    def most_telling(
        self,
        rows: Any,
        count: int = 10,
        *,
        of: str = "y",
        storage_options: Mapping[str, Any] | None = None,
    ) -> Telling:
        """Fetch, in one pass, the ``count`` rows that are most typical ``of`` "x" or "y".

        Returns
        -------
        Telling
            Their ``positions``, their ``scores`` and the ``rows`` themselves.

        Examples
        --------
        >>> import dkt, numpy as np
        >>> x, y = np.random.default_rng(0).normal(size=(2, 4000, 2))
        >>> y[::20] = 3 + y[::20] / 10
        >>> (dkt.mmd_test(x, y, rng=0).most_telling(y, 5).positions % 20).tolist()
        [0, 0, 0, 0, 0]
        """
        return self._witness().most_telling(rows, count, of, storage_options)

    def to_json(self) -> str:
        """The findings and settings. It holds no row of the data and no null distribution."""
        return records.to_json(self)

    def to_dataset(self) -> "xr.Dataset":
        """The findings, the kernels and the null distribution, ready for NetCDF or Zarr."""
        return records.to_dataset(self)

    def plot(self) -> "Figure":
        """Draw the statistic against its null, the evidence by bandwidth, and any drift."""
        return plots.plot_result(self)

    def __repr__(self) -> str:
        return text.describe(self)

    def _repr_html_(self) -> str:
        return html.card(self)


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


def result_of(outcome: Outcome) -> Result:
    procedure, finding, judged = outcome.procedure, outcome.finding, judge(outcome)
    judged.null.flags.writeable = False
    return Result(
        test=outcome.test,
        verdict=judged.verdict,
        reject=judged.verdict == "difference",
        pvalue=judged.pvalue,
        statistic=judged.statistic,
        alpha=procedure.combination.alpha,
        tolerance=None if outcome.tolerance is None else float(outcome.tolerance),
        n_resamples=procedure.n_resamples,
        resampling=finding.resampling,
        combine=procedure.combination.method,
        design=outcome.design,
        seed=outcome.seed,
        inputs=outcome.inputs,
        n_rows=outcome.n_rows,
        n_used=outcome.n_used,
        n_effective=tuple(np.divide(outcome.n_used, finding.inflation).tolist()),
        n_groups=finding.n_groups,
        kernels=_kernel_rows(outcome),
        set_aside=outcome.set_aside,
        notes=(*outcome.notes, *judged.notes),
        effect=outcome.effect,
        null_distribution=judged.null,
        drift=outcome.drift,
        _scorer=outcome.scorer,
    )
