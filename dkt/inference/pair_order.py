"""The order check of the incomplete pair designs, which cannot merge runs and so must refuse."""

from collections.abc import Sequence

import numpy as np

from dkt.errors import InputError
from dkt.inference.dependence import CLEARLY, DECISIVE, FEW, Series, Spectrum, credibility
from dkt.inference.runs import centred_sums
from dkt.kernels.distances import Floats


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


def _shows_dependence(sums: Floats, counts: Floats) -> bool:
    series = [Series((sums @ sums.T)[None], counts)]
    return bool(Spectrum.of_grams(series).evidence() * credibility(series) > np.log(DECISIVE))


def _is_sorted(sums: Floats, counts: Floats) -> bool:
    """Whether neighbouring runs have more in common than sets them apart."""
    means = centred_sums(sums, counts) / np.sqrt(counts)[:, None]
    return bool((np.diff(means, axis=0) ** 2).sum() < (means**2).sum())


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
        if len(runs) < 2 * FEW:
            continue
        weigh, counts = _weighed(strips), runs[:, -1]
        plain = _shows_dependence(runs @ weigh, counts)
        is_sorted = plain and _is_sorted(runs[:, :-1], counts)
        dependent = plain or _clustering(strips, spans, weigh, counts.sum()) > CLEARLY
        if is_sorted or (dependent and not only_sorted):
            cause = "are sorted, or drift" if is_sorted else "depend on their neighbours"
            raise InputError(
                f"The rows of {name} {cause}, and the {design} design would mistake that for a "
                f"finding. {remedy}"
            )
