"""``dkt locate``: the cells that differ, as text, as JSON or as a Zarr store."""

import tempfile
import warnings
from pathlib import Path
from typing import Any

import dkt
from dkt.cli.commands import EXIT_CODES, Given, output_path, running, showing, write_report
from dkt.errors import InputError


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
    from dkt.report import locations

    x, y, as_json = given.pop("x"), given.pop("y"), given.pop("json", False)
    if "out" in given and Path(given["out"]).exists():
        raise InputError(f"--out {given['out']} exists. Remove it, or give another path.")
    out = output_path(given, "out", ".zarr")
    report = output_path(given, "report", ".html", ".htm")
    with running(given):
        found = dkt.locate(x, y, **given)
    with showing(locations.as_json(found) if as_json else locations.describe(found)):
        if out:
            _write(found, out)
        write_report(found, report)
    return EXIT_CODES[found.attrs["verdict"]]
