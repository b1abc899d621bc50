"""``dkt locate``: the cells that differ, as text, as JSON or as a Zarr store."""

import json
import math
import tempfile
import warnings
from pathlib import Path
from typing import Any

import dkt
from dkt.cli.commands import EXIT_CODES, Given, output_path, running, showing, write_report
from dkt.errors import InputError

_SHOWN = 20


def _text(found: Any) -> str:
    from dkt.report.text import printable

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
    aside = zip(about["set_aside"], about["set_aside_reasons"], strict=True)
    lines += [*(f"Set aside: {name} ({why})." for name, why in aside), *about["notes"]]
    return "\n".join(map(printable, lines))


def _json(found: Any) -> str:
    """JSON has no number for a gap, which becomes null, or for infinity, which becomes text."""
    cells = found.to_dataframe().reset_index().astype(object)
    cells = cells.mask(cells == math.inf, "Infinity").mask(cells == -math.inf, "-Infinity")
    records = cells.where(cells.notna(), None).to_dict("records")
    return json.dumps(found.attrs | {"cells": records}, indent=2, default=str, allow_nan=False)


def _write(found: Any, path: Path) -> None:
    """The store appears whole, or not at all."""
    with (
        tempfile.TemporaryDirectory(prefix=".dkt-", dir=path.parent) as folder,
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", ".*Zarr.*specification")  # of strings and metadata
        found.to_zarr(Path(folder, "next"))
        Path(folder, "next").rename(path)


def locate(given: Given) -> int:
    x, y, as_json = given.pop("x"), given.pop("y"), given.pop("json", False)
    if "out" in given and Path(given["out"]).exists():
        raise InputError(f"--out {given['out']} exists. Remove it, or give another path.")
    out = output_path(given, "out", ".zarr")
    report = output_path(given, "report", ".html", ".htm")
    with running(given):
        found = dkt.locate(x, y, **given)
    with showing(_json(found) if as_json else _text(found)):
        if out:
            _write(found, out)
        write_report(found, report)
    return EXIT_CODES[found.attrs["verdict"]]
