"""What `dkt.locate` found, in words and as JSON."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from dkt.errors import InputError
from dkt.report.fields import to_json
from dkt.report.text import printable, remarks

if TYPE_CHECKING:
    import xarray as xr

_SHOWN = 20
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


def summary(found: "xr.Dataset") -> str:
    count, total = int(found.reject.sum()), int(found.pvalue.notnull().sum())
    doubted = int(found.inconclusive.sum())
    what = "column" if found.effect_size.dims == ("feature",) else "cell"
    every = f"{total:,} {what}{'s' * (total != 1)}"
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
