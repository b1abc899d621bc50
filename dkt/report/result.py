"""What the tests and the monitor return."""

import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from dkt.errors import InputError
from dkt.kernels.distances import Floats
from dkt.report import html, plots, text
from dkt.report.fields import ResultFields, to_json
from dkt.store import results

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Path = str | os.PathLike[str]
Remote = Mapping[str, Any] | None

_REMEDY = (
    "If the order of the rows means nothing, order='independent' has more power; and so has "
    "memory=, if you know how long they depend on each other."
)
_UNIT_SCALE = (
    "The columns were taken to have unit scale. If their spread is far from 1, a difference can "
    "be missed: give scale."
)


class Telling(NamedTuple):
    """The rows that are most typical of one sample, the most telling first."""

    positions: NDArray[np.int64]
    scores: Floats
    rows: Any
    """Of a pandas table, as they are in it. Of any other input, as the numbers that were tested."""


class RowScorer(Protocol):
    """A witness that can read its own inputs."""

    def scores(self, data: Any, storage_options: Remote) -> Any: ...

    def most_telling(self, data: Any, count: int, of: str, storage_options: Remote) -> Telling: ...

    def to_tree(self) -> results.Tree: ...


@dataclass(frozen=True, eq=False, repr=False)
class Result(ResultFields):
    """The outcome of a test.

    Attributes
    ----------
    verdict : str
        "difference", "no difference", or "inconclusive" where the order of the rows may have
        hidden one. Under a ``tolerance``, only a difference beyond it counts.
    findings : tuple of Finding
        What changed, the largest first. Empty unless the test rejects.
    statistic : float
        That of the kernel with the strongest evidence, or the pooled one. Under a ``tolerance``,
        the effect size.
    n_used, n_effective : tuple
        For each sample, the rows in the statistic, and the independent rows that they are worth.
    stopped_early : bool
        Whether ``early_stop`` left rows unread. Everything here then rests on the ``n_used``.
    alpha_share : float
        The share of alpha that the deciding look had, under ``early_stop``. ``pvalue`` is
        divided by it already.
    n_groups : int
        How many groups of rows were resampled.
    seed : int
        Pass it as ``rng`` to get the same result again.
    effect : Effect
        The effect size with its kernel, its scales and the number of rows that it rests on.
    drift : tuple
        For each sample whose rows were taken in stored order, how it moves along the difference.
    """

    _scorer: RowScorer | None = None

    def _witness(self) -> RowScorer:
        if self._scorer is None:
            raise InputError(
                "This result has no witness, which needs rows of two samples, with no given and "
                "no cell of weight 0. Run dkt.mmd_test on both, drawing one of them from the "
                "model if there is one."
            )
        return self._scorer

    def witness(self, rows: Any, *, storage_options: Remote = None) -> Any:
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
        storage_options: Remote = None,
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

    def save(self, path: Path, *, storage_options: Remote = None) -> None:
        """Write all of it as Zarr, atomically, for `load`. It replaces only an earlier result.

        A witness holds landmarks or rows, so on a local disk only its owner can then read it.

        Examples
        --------
        >>> import dkt, numpy as np, tempfile
        >>> x, y = np.random.default_rng(0).normal(size=(2, 2000, 1))
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     dkt.mmd_test(x, y + 1, rng=0).save(folder)
        ...     dkt.load(folder).verdict
        'difference'
        """
        parts = {
            "form": "test",
            "kernels": [asdict(kernel) for kernel in self.kernels],
            "effect": results.effect_tree(self.effect),
            "null_distribution": self.null_distribution,
            "drift": [drift._asdict() for drift in self.drift],
            "drift_dates": self.drift_dates,
            "findings": [finding.to_tree() for finding in self.findings],
            "witness": self._scorer and self._scorer.to_tree(),
        }
        results.save(self._plain() | parts, path, storage_options)

    def plot(self) -> "Figure":
        """Draw the changed columns before and after, any drift, and the evidence."""
        return plots.plot_result(self)

    def __repr__(self) -> str:
        return text.describe(self)

    def _repr_html_(self) -> str:
        return html.card(self)


class _Plain:
    """A result whose fields JSON can hold."""

    _FORM: ClassVar[str]

    def save(self: Any, path: Path, *, storage_options: Remote = None) -> None:
        """Write every field as Zarr, atomically, for `load`. It replaces only an earlier result."""
        results.save(asdict(self) | {"form": self._FORM}, path, storage_options)

    def to_json(self: Any) -> str:
        """Every field."""
        return to_json(asdict(self))


@dataclass(frozen=True)
class PooledKernel:
    """For HSIC, ``kernel`` and ``bandwidth`` hold x's and y's. Bandwidths are in scaled units."""

    kernel: str | tuple[str, ...]
    bandwidth: float | tuple[float, ...]
    weight: float


@dataclass(frozen=True, repr=False)
class _Decision(_Plain):
    """A decision, with settings that follow from the call and the inputs' metadata."""

    test: str
    verdict: str
    reject: bool
    alpha: float
    n_resamples: int
    resampling: str
    order: str
    group_size: int
    design: str
    combine: str
    kernels: tuple[PooledKernel, ...]
    unit_scale: bool
    """Whether numeric columns were tested with ``scale`` and ``bandwidth`` at their defaults."""
    sensitivity: float
    inputs: tuple[str, ...]
    n_rows: tuple[int, ...]
    n_used: tuple[int, ...]
    set_aside: tuple[tuple[str, str], ...]

    def __repr__(self) -> str:
        return str(self)

    def _text(self, figures: str, kind: str, *notes: str) -> str:
        headline, rows = (
            text.headline(self.test, self.verdict, self.inputs),
            text.joined(self.n_used),
        )
        unit = "runs" if self.order == "auto" else "random groups"
        groups = f"in {unit} of {self.group_size:,}" if self.group_size > 1 else "one by one"
        kernels = (
            f"{self.combine} of {len(self.kernels)} kernels" if self.kernels[1:] else "1 kernel"
        )
        lines = [
            f"{headline} ({figures}; alpha = {self.alpha:g}).",
            f"{kind} {text.WORDING[self.test].name} test on {rows} rows, resampled {groups}; "
            f"{self.design}; {kernels}.",
            *text.remarks(self.set_aside, [*[_UNIT_SCALE] * self.unit_scale, *notes]),
        ]
        return "\n".join(lines)


@dataclass(frozen=True, repr=False)
class PrivateResult(_Decision):
    """The decision of a private test. Every other field is a public setting.

    It has no statistic, p-value or seed, and may be published whole.

    Attributes
    ----------
    verdict : str
        "difference" if ``reject``, and otherwise "no difference".
    epsilon, delta : float
        What this one call spent.
    sensitivity : float
        The most that one row can move a statistic, rounding included.
    group_size : int
        The rows that were resampled together.
    """

    _FORM = "private"

    epsilon: float
    delta: float

    def __str__(self) -> str:
        notes = ["Each further test on these rows spends more of the budget."]
        if not self.reject and self.order == "auto" and self.group_size > 1:
            notes.append(f"Sorted or dependent rows can hide a difference. {_REMEDY}")
        return self._text(f"epsilon = {self.epsilon:g}, delta = {self.delta:g}", "Private", *notes)


@dataclass(frozen=True, repr=False)
class RobustResult(_Decision):
    """The outcome of a robust test.

    Attributes
    ----------
    verdict : str
        "difference", "no difference", or "inconclusive" where resampling by runs finds nothing
        although independent rows would clearly differ.
    statistic : float
        The root of the V-statistic, pooled over the kernels.
    pvalue : float
        Valid whichever ``corrupted`` rows were replaced, and by whatever.
    threshold, allowance : float
        What the statistic had to exceed, and the part of that owed to corruption.
    seed : int
        Pass it as ``rng`` to get the same result again.
    """

    _FORM = "robust"

    corrupted: int
    statistic: float
    pvalue: float
    threshold: float
    allowance: float
    seed: int
    notes: tuple[str, ...]

    def __str__(self) -> str:
        floor = ", the least possible" if self.pvalue <= 1 / (self.n_resamples + 1) else ""
        notes = [
            f"Statistic {self.statistic:.3g} against a threshold of {self.threshold:.3g}, of which "
            f"{self.allowance:.3g} allows for {self.corrupted:,} corrupted rows; seed {self.seed}.",
            *self.notes,
        ]
        if self.verdict == "inconclusive":
            notes.append(f"Were the rows independent, the finding would be clear. {_REMEDY}")
        return self._text(f"p = {self.pvalue:.3g}{floor}", "Robust", *notes)


@dataclass(frozen=True)
class Status(_Plain):
    """Where a monitor stands. Rows and batches are counted from 0, from the first that it saw.

    Attributes
    ----------
    alarm : bool
        Whether the rows have differed from the reference. Once raised, it stays raised.
    pvalue : float
        The smallest ``alpha`` at which there would have been an alarm by now.
    n_rows, n_batches : int
        How many have been seen.
    alarm_row, alarm_batch : int or None
        Where the alarm was raised.
    change_row, change_batch : int or None
        Where the change is estimated to have begun.
    """

    _FORM = "status"

    alarm: bool
    pvalue: float
    alpha: float
    n_rows: int
    n_batches: int
    alarm_row: int | None = None
    alarm_batch: int | None = None
    change_row: int | None = None
    change_batch: int | None = None

    def __str__(self) -> str:
        evidence = f"(p = {self.pvalue:.3g}; alpha = {self.alpha:g})"
        if not self.alarm:
            return f"No alarm after {self.n_rows:,} rows {evidence}."
        return (
            f"Alarm at row {self.alarm_row:,}, in batch {self.alarm_batch:,} {evidence}.\n"
            f"The change began near row {self.change_row:,}, in batch {self.change_batch:,}. "
            f"{self.n_rows:,} rows have been seen."
        )
