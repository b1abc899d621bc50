"""What `dkt.locate` found, in words and as JSON."""

import math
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


def checked(found: Any) -> "xr.Dataset":
    if not set(FIELDS) <= set(getattr(found, "data_vars", ())):
        raise InputError(
            f"This {type(found).__name__} is not what a test or dkt.locate returns. Give a Result, "
            f"or a Dataset with {', '.join(FIELDS)}."
        )
    if "inconclusive" not in found:
        found = found.assign(inconclusive=found.reject & False)
    return found if found.effect_size.ndim else found.expand_dims("cell")


def _what(found: "xr.Dataset") -> str:
    return "column" if found.effect_size.dims == ("feature",) else "cell"


def summary(found: "xr.Dataset") -> str:
    count, total = int(found.reject.sum()), int(found.pvalue.notnull().sum())
    doubted = int(found.inconclusive.sum())
    every = f"{total:,} {_what(found)}{'s' * (total != 1)}"
    if count:
        also = f", and {doubted:,} {'is' if doubted == 1 else 'are'} inconclusive" * bool(doubted)
        return f"{count:,} of {every} differ{'s' * (count == 1)}{also}"
    return (
        f"Inconclusive in {doubted:,} of {every}" if doubted else f"No difference found in {every}"
    )


def ranked(found: "xr.Dataset", count: int) -> list[dict[str, Any]]:
    """The name and the findings of the cells with the largest effect sizes."""
    sizes = found.effect_size
    order = np.argsort(-sizes.values, axis=None, kind="stable")[: min(count, int(sizes.count()))]
    places = np.unravel_index(order, sizes.shape)
    labels = [found[dim].values[at] for dim, at in zip(sizes.dims, places, strict=True)]
    values = {
        name: found[name].transpose(*sizes.dims).values[places]
        for name in (*FIELDS, "inconclusive")
    }
    return [
        {"name": _name(sizes.dims, [axis[i] for axis in labels])}
        | {name: column[i].item() for name, column in values.items()}
        for i in range(len(order))
    ]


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
    aside, reasons, notes = (
        np.atleast_1d(found.attrs.get(name, [])).tolist()  # a file gives a list of one as its entry
        for name in ("set_aside", "set_aside_reasons", "notes")
    )
    return remarks(zip(aside, reasons, strict=False), notes)


def describe(found: "xr.Dataset") -> str:
    about, cells = found.attrs, found.to_dataframe()
    differing = cells[cells["reject"]].sort_values("effect_size", ascending=False)
    lines = [
        f"{about['n_rejected']:,} of {about['n_tests']:,} columns or cells differ between "
        f"{' and '.join(about['names'])}, and {about['n_inconclusive']:,} are inconclusive "
        f"({about['correction']}; alpha = {about['alpha']:g}; seed {about['seed']})."
    ]
    if len(differing):
        table = differing[["effect_size", "pvalue_adjusted"]].head(_SHOWN).reset_index()
        lines += table.to_string(index=False, float_format="{:.4g}".format).split("\n")
    if len(differing) > _SHOWN:
        lines.append(f"These are the {_SHOWN} largest. --json and --out give them all.")
    return "\n".join([*map(printable, lines), *remarks_on(found)])


def as_json(found: "xr.Dataset") -> str:
    """JSON has no number for a gap, which becomes null, or for infinity, which becomes text."""
    cells = found.to_dataframe().reset_index().astype(object)
    cells = cells.mask(cells == math.inf, "Infinity").mask(cells == -math.inf, "-Infinity")
    records = cells.where(cells.notna(), None).to_dict("records")
    return to_json(found.attrs | {"cells": records})
