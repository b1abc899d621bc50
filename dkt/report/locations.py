"""What `dkt.locate` found, in words and as JSON."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from dkt.errors import InputError
from dkt.report.fields import to_json
from dkt.report.text import printable, remarks

if TYPE_CHECKING:
    import xarray as xr

_SHOWN, _NAMED = 20, 5
FIELDS = ("effect_size", "pvalue", "pvalue_adjusted", "reject")
SHIFTS = ("baseline", "shift", "shift_low", "shift_high")


def checked(found: Any) -> "xr.Dataset":
    if not set(FIELDS) <= set(getattr(found, "data_vars", ())):
        raise InputError(
            f"This {type(found).__name__} is not what a test, dkt.locate or dkt.scan returns. "
            f"Give a Result, or a Dataset with {', '.join(FIELDS)}."
        )
    if "inconclusive" not in found:
        found = found.assign(inconclusive=found.reject & False)
    found = found.assign({name: found.effect_size * np.nan for name in SHIFTS if name not in found})
    return found if found.effect_size.ndim else found.expand_dims("cell")


def _what(found: "xr.Dataset") -> str:
    return "column" if found.effect_size.dims == ("feature",) else "cell"


def units_of(found: "xr.Dataset") -> str:
    """With a space before them, if they are known."""
    units = found["shift"].attrs.get("units")
    return f" {printable(units)}" if units else ""


def _beyond(found: "xr.Dataset") -> str:
    tolerances = np.unique(found.get("tolerance", 0))
    tolerances = tolerances[tolerances > 0]
    if len(tolerances) == 1:
        return f" beyond the tolerance of {tolerances[0]:g}{units_of(found)}"
    return " beyond the tolerances" * bool(len(tolerances))


def summary(found: "xr.Dataset") -> str:
    count, total = int(found.reject.sum()), int(found.pvalue.notnull().sum())
    doubted = int(found.inconclusive.sum())
    every = f"{total:,} {_what(found)}{'s' * (total != 1)}"
    beyond = _beyond(found)
    if count:
        also = f", and {doubted:,} {'is' if doubted == 1 else 'are'} inconclusive" * bool(doubted)
        return f"{count:,} of {every} differ{'s' * (count == 1)}{beyond}{also}"
    if doubted:
        return f"Inconclusive in {doubted:,} of {every}"
    return f"No difference{beyond} found in {every}"


def ranked(found: "xr.Dataset", count: int) -> list[dict[str, Any]]:
    """The name and the findings of some cells: those that differ first, then by effect size."""
    sizes = found.effect_size
    first = (sizes + 8 * found.reject + 4 * found.inconclusive).values  # no size exceeds 2
    order = np.argsort(-first, axis=None, kind="stable")[: min(count, int(sizes.count()))]
    places = np.unravel_index(order, sizes.shape)
    said = dict(zip(*(_listed(found, name) for name in ("findings_in", "findings")), strict=True))
    values = {
        name: found[name].transpose(*sizes.dims).values[places]
        for name in (*FIELDS, *SHIFTS, "inconclusive", "bandwidth")
        if name in found
    }
    return [
        {"name": cell, "finding": said.get(cell)}
        | {name: column[i].item() for name, column in values.items()}
        for i, cell in enumerate(names_at(found, order.tolist()))
    ]


def names_at(found: "xr.Dataset", cells: list[int]) -> list[str]:
    """Of cells that are numbered in C order."""
    dims, shape = found.effect_size.dims, found.effect_size.shape
    places = np.unravel_index(np.array(cells, np.int64), shape)
    labels = [found[dim].values[at] for dim, at in zip(dims, places, strict=True)]
    return [_name(dims, list(place)) for place in zip(*labels, strict=True)]


def _listed(found: "xr.Dataset", name: str) -> list[str]:
    """A file gives an attribute that is a list of one as its entry."""
    return np.atleast_1d(found.attrs.get(name, [])).tolist()


def figures(cell: Mapping[str, Any]) -> dict[str, str]:
    """A cell's means, shift and interval, to the digits that the interval warrants."""
    baseline, shift, low, high = (cell[name] for name in SHIFTS)
    if math.isnan(shift):
        return dict.fromkeys(("before", "after", "shift", "interval"), "")
    step = max((high - low) / 2, abs(shift) / 100) if math.isfinite(high) else abs(shift)
    step = max(step, 1e-7 * abs(baseline)) or 1.0
    digits = 1 - math.floor(math.log10(step))
    form = f"z,.{max(digits, 0)}f" if -12 < digits < 9 else ".3g"
    if shift == 0 and high <= 1e-6 * abs(baseline):  # a constant
        return {"before": f"{baseline:g}", "after": f"{baseline:g}", "shift": "0", "interval": "0"}
    return {
        "before": f"{baseline:{form}}",
        "after": f"{baseline + shift:{form}}",
        "shift": f"{shift:+{form}}",
        "interval": f"{low:+{form}} to {high:+{form}}",
    }


def change(cell: Mapping[str, Any], units: str = "") -> str:
    """What happened in a cell that differs."""
    shown, said = figures(cell), cell["finding"]
    for subject in (f"{cell['name']} ", f"column {cell['name']} "):
        said = f"it {said.removeprefix(subject)}" if said and said.startswith(subject) else said
    moved = f"{shown['shift']}{units} ({shown['interval']})"
    if cell["shift_low"] > 0 or cell["shift_high"] < 0:
        ends = f", from {shown['before']} to {shown['after']}" * (shown["before"] != shown["after"])
        moved = f"the mean moved by {moved}{ends}"
        return f"{moved}; {said}" if said else moved
    steady = f"; no clear shift of the mean: {moved}" * bool(shown["shift"])
    return f"{said or 'its values differ'}{steady}"


def overview(found: "xr.Dataset") -> str:
    """Which way the cells of a map moved, and how far. A table's columns have no common unit."""
    if {"feature", "variable"} & set(found.effect_size.dims):
        return ""
    clauses, sides = [], {"rose": found.shift_low > 0, "fell": found.shift_high < 0}
    for verb, side in sides.items():
        if len(moved := np.abs(found["shift"].values[(found.reject & side).values])):
            by = " to ".join(dict.fromkeys(f"{end:.3g}" for end in (moved.min(), moved.max())))
            clauses.append(f"{verb} in {len(moved):,} of them, by {by}{units_of(found)}")
    return f"The mean {', and '.join(clauses)}." if clauses else ""


def _name(dims: tuple[Any, ...], place: list[Any]) -> str:
    shown = [f"{at:g}" if isinstance(at, np.floating) else str(at) for at in place]
    if dims == ("feature",):
        return shown[0]
    return ", ".join(f"{dim} {at}" for dim, at in zip(dims, shown, strict=True))


def doubt_note(found: "xr.Dataset", changed: NDArray[np.bool_], *, memory: bool) -> str:
    """Why most of the inconclusive cells are so, which they are, and what to do about it.

    ``changed`` marks those in which a stretch of rows stands out. The others wander.
    """
    doubted = found.inconclusive.values
    by_change = 2 * changed.sum() > doubted.sum()
    these = changed if by_change else doubted & ~changed
    count, what = int(these.sum()), _what(found)
    largest = found.assign(effect_size=found.effect_size.where(these))
    names = [cell["name"] for cell in ranked(largest, _NAMED)]
    listed = "; ".join(names + [f"and {count - len(names):,} more"] * (count > len(names)))
    where = f"In {count:,} {what}{'s' * (count > 1)} ({listed})"
    if by_change:
        instead = " in place of memory" * memory
        return (
            f"{where} one stretch of rows stands far from the rest, but it could be a passing "
            f"event. If the order of the rows means nothing, give order='independent'{instead}."
        )
    if memory:
        return (
            f"{where} the rows drift for longer than memory says, as a growing difference would. "
            "Test a span of rows in which it is steady."
        )
    return (
        f"{where} the rows are sorted or wander slowly, and that could hide a difference. Give "
        "memory, the rows or the time beyond which they are independent; or, if they are only "
        "sorted, order='independent'."
    )


def remarks_on(found: "xr.Dataset") -> list[str]:
    aside, reasons = _listed(found, "set_aside"), _listed(found, "set_aside_reasons")
    notes = _listed(found, "notes")
    return remarks(zip(aside, reasons, strict=False), notes)


def describe(found: "xr.Dataset") -> str:
    about, found = found.attrs, checked(found)
    lines = [f"{summary(found)}. {overview(found)}".strip()]
    for cell in ranked(found, min(about["n_rejected"], _SHOWN)):
        words = change(cell, units_of(found))
        lines.append(f"  {cell['name']}: {words}; p = {cell['pvalue_adjusted']:.2g}")
    if about["n_rejected"] > _SHOWN:
        lines.append(f"These are the {_SHOWN} largest. --json and --out give them all.")
    lines.append(
        f"{' against '.join(about['names'][::-1])}, with {100 - 100 * about['alpha']:g}% intervals "
        f"({about['correction']}; alpha = {about['alpha']:g}; seed {about['seed']})."
    )
    return "\n".join([*map(printable, lines), *remarks_on(found)])


def as_json(found: "xr.Dataset") -> str:
    """JSON has no number for a gap, which becomes null, or for infinity, which becomes text."""
    cells = found.to_dataframe().reset_index().astype(object)
    cells = cells.mask(cells == math.inf, "Infinity").mask(cells == -math.inf, "-Infinity")
    records = cells.where(cells.notna(), None).to_dict("records")
    return to_json(found.attrs | {"cells": records})
