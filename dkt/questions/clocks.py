"""What the rows' own dates have to say: a cycle that ``given`` would remove, or two clocks."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkt.data.bands import cell_starts
from dkt.data.combining import select_columns
from dkt.data.covariates import UNNAMED
from dkt.data.scanning import glance
from dkt.data.source import Dates, Inputs, Labelling
from dkt.discrepancies.items import scatter
from dkt.engine.pilot import fetch, rows_at
from dkt.errors import InputError
from dkt.kernels.distances import Floats
from dkt.summaries.grouping import Indices

_STRONG = 0.3  # the share of the columns' variance that a cycle explains; or of one's, twice that
_UNEVEN = 0.1  # standard deviations
_MOST_COLUMNS = 64
_LAGS = (1, 2, 7)  # at one of which a cycle of any length shows
_STRIPS = (24, 128)  # of rows that are stored, and of those in memory
_CYCLES = {"month": "yearly", "weekday": "weekly", "hour": "daily"}


def _found(dates: Sequence[Dates | None]) -> list[Labelling]:
    """Those of the inputs that have any. Dates that cannot be read are no part of the test."""
    try:
        return [found for own in dates if own and (found := own())]
    except InputError:
        return []


def _texts(values: NDArray[Any], kind: str) -> NDArray[Any]:
    """As in 2024-01-31T12:00:00, in any calendar. Midnight may be left out."""
    return (values.astype("M8[s]") if kind == "date" else values).ravel().astype(str)


def position_note(dates: Sequence[Dates | None], names: Sequence[str]) -> list[str]:
    """For two variables. It looks at the first, the middle and the last of their rows."""
    if len(found := _found(dates) if all(dates) else []) < 2:
        return []
    try:
        x, y = (np.char.replace(_texts(glance(f.source), f.kind), "T00:00:00", "") for f in found)
    except InputError:
        return []
    if not len(apart := np.flatnonzero(x != y)):
        return []
    return [
        f"{names[0]} and {names[1]} carry different times, and their rows were matched by "
        f"position: {x[apart[0]]} went with {y[apart[0]]}. To match them by time, align them first."
    ]


def _scores(rows: Floats) -> Floats:
    """Some columns, standardised and cut off, with 0 for a gap."""
    values = rows[:, :: -(-rows.shape[1] // _MOST_COLUMNS)].astype(np.float64)
    present = np.isfinite(values)
    values = np.where(present, values, 0)
    values = (values - values.sum(axis=0) / present.sum(axis=0).clip(1)) * present
    return np.clip(values / values.std(axis=0).clip(1e-150), -3, 3)


def may_cycle(rows: Floats) -> bool:
    """Whether consecutive rows go together. If not, their dates need not be read."""
    own = _scores(rows[:4096])
    likeness = [np.einsum("ij,ij->j", own[lag:], own[:-lag]) / len(own) for lag in _LAGS]
    return bool(np.abs(likeness).max() > np.clip(4 / np.sqrt(len(own)), _STRONG / 2, _STRONG))


def _parts(texts: NDArray[Any], kind: str) -> Iterator[tuple[str, Indices, Indices]]:
    """Each part of the dates, with the number of the cycle in which it lies."""
    year, month, day, hour = np.array(
        [
            [
                int(own or 0)
                for own in (*t[: -9 if "T" in t else None].rsplit("-", 2), t.partition("T")[2][:2])
            ]
            for t in texts
        ]
    ).T
    yield "month", month, year
    if kind == "date":
        weeks, weekdays = np.divmod(texts.astype("M8[s]").astype("M8[D]").astype(np.int64), 7)
        yield "weekday", weekdays, weeks
    yield "hour", hour, day


def _explained(scores: Floats, levels: Indices, cycles: Indices) -> Floats:
    """Each column's share, as alternate cycles foretell each other. A drift foretells nothing."""
    halves, left = np.unique(cycles, return_inverse=True)[1] % 2, scores.copy()
    for level in np.unique(levels):
        one, other = ((levels == level) & (halves == half) for half in (0, 1))
        if one.any() and other.any():
            left[one] -= scores[other].mean(axis=0)
            left[other] -= scores[one].mean(axis=0)
    total = (scores**2).sum(axis=0)
    return 1 - (left**2).sum(axis=0)[total > 0] / total[total > 0]


def _faked(scores: Floats, levels: Indices, later: NDArray[np.bool_]) -> float:
    """The largest part of a column's shift that two samples' covering a cycle unevenly explains."""
    members = levels == np.unique(levels)[:, None]
    weights = later / max(later.sum(), 1) - ~later / max((~later).sum(), 1)
    foretold, seen = (members @ weights / members.sum(axis=1)) @ members @ scores, weights @ scores
    return float(np.minimum(foretold * np.sign(seen), np.abs(seen)).max())


def cycle_note(
    dates: Sequence[Dates | None],
    rows: Sequence[Indices],
    values: Sequence[Floats],
    apart: bool,
    may_hide: bool = True,
) -> list[str]:
    """From the ``values`` of some ``rows`` of each sample; or, if ``apart``, of each variable.

    Unless it ``may_hide`` a difference, a cycle matters only if two samples cover it unevenly.
    """
    found = _found(dates)[: 1 if apart else None]
    if len(found) < (1 if apart else len(values)):
        return []
    try:
        each = zip(found, rows, strict=False)
        texts = np.concatenate([_texts(rows_at(f.source, own), f.kind) for f, own in each])
    except InputError:
        return []
    if not (dated := ~np.isin(texts, ["NaT", "None"])).any():
        return []
    sides = [_scores(own[dated]) for own in (values if apart else [np.concatenate(values)])]
    shares, later = {}, (np.arange(len(texts)) >= len(rows[0]))[dated]
    for part, *where in _parts(texts[dated], found[0].kind):
        own = [_explained(side, *where) for side in sides]
        matters = apart or may_hide or _faked(sides[0], where[0], later) > _UNEVEN
        if matters and all(len(s) and max(s.mean(), s.max() / 2) >= _STRONG for s in own):
            shares[part] = min(s.max() for s in own)
    if not shares:
        return []
    name = found[0].source.variables[0].name
    names = [f"{UNNAMED[0] if name == '0' else name}.{part}" for part in shares]
    cycles = " and a ".join(_CYCLES[part] for part in shares)
    harm = (
        "which alone would make them dependent" if apart else "which can hide or fake a difference"
    )
    return [
        f"{'Both follow' if apart else 'The rows follow'} a strong {cycles} cycle, {harm}. To "
        f"remove it, use given={names if len(names) > 1 else names[0]!r}."
    ]


def cells_cycle_note(inputs: Inputs, cells: Indices) -> list[str]:
    """From short strips of a few columns, beginning with the middle one of some cells."""
    if len(inputs.sources) < 2 or len(_found(inputs.dates)) < 2:
        return []
    first, rows, values = int(cell_starts(inputs.sources[0])[cells[len(cells) // 2]]), [], []
    for source in inputs.sources:
        count = _STRIPS[source.in_memory]
        starts = (
            np.unique((np.arange(count) + scatter(np.arange(count))) * source.n_rows // count)
            .astype(np.int64)
            .tolist()
        )
        strips = [range(a, min(a + 8, b)) for a, b in pairwise([*starts, source.n_rows])]
        rows.append(np.concatenate(strips))
        values.append(fetch(select_columns(source, first, min(first + 4, source.width)), strips))
    return cycle_note(inputs.dates, rows, values, apart=False)
