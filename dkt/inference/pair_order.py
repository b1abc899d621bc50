"""The order check of the incomplete pair designs, which cannot merge runs and so must refuse."""

from collections.abc import Sequence

import numpy as np

from dkt.errors import InputError
from dkt.inference.order import FEWEST_RUNS, neighbour_correlation
from dkt.inference.runs import centred
from dkt.kernels.distances import Floats

_CORRELATED = 4.5
_CLUSTERED = 7.0
_SORTED = 0.5


def _weighed(moments: Floats) -> Floats:
    """A map from (feature sums, count) to centred sums, in which no direction drowns the rest."""
    totals, count = moments[:-1, -1], moments[-1, -1]
    centring = np.vstack([np.eye(len(totals)), -totals / count])
    values, vectors = np.linalg.eigh(centring.T @ moments @ centring)
    if values[-1] <= 1e-12 * np.trace(moments):
        return centring * 0
    return centring @ vectors / np.sqrt(values.clip(0) + 0.1 * values[-1])


def _clustering(strips: Floats, spans: Floats, weigh: Floats, n_rows: float) -> float:
    """A z-score for strips being more alike within a span than across spans."""
    covariance = weigh.T @ strips @ weigh
    pairs = spans[-1, -1] - strips[-1, -1]
    spread = np.sqrt(2 * pairs) * np.linalg.norm(covariance) / n_rows
    return float(np.trace(weigh.T @ (spans - strips) @ weigh) / spread) if spread > 0 else 0.0


def refuse_ordered(
    sums: Sequence[Floats], names: list[str], design: str, *, only_sorted: bool, remedy: str
) -> None:
    """Refuse rows that depend on each other beyond a strip, or only those plainly sorted.

    For each series, ``sums`` has runs x (feature sums, count), and then the sums of the outer
    products of the same over strips and over spans.
    """
    series = zip(names, *sums, strict=False)
    for name, runs, strips, spans in series:
        runs = runs[runs[:, -1] > 0]
        if len(runs) < 2 * FEWEST_RUNS:
            continue
        weigh = _weighed(strips)
        points = runs @ weigh
        null = centred(np.diag(runs[:, -1]), runs[:, -1])
        z, _ = neighbour_correlation(centred(points @ points.T, runs[:, -1]), null)
        plain = runs[:, :-1] @ runs[:, :-1].T
        is_sorted = (
            z > _CORRELATED
            and neighbour_correlation(centred(plain, runs[:, -1]), null)[1] > _SORTED
        )
        dependent = (
            z > _CORRELATED or _clustering(strips, spans, weigh, runs[:, -1].sum()) > _CLUSTERED
        )
        if is_sorted or (dependent and not only_sorted):
            cause = "are sorted, or drift" if is_sorted else "depend on their neighbours"
            raise InputError(
                f"The rows of {name} {cause}, and the {design} design would mistake that for a "
                f"finding. {remedy}"
            )
