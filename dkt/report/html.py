"""Results as HTML: a card for notebooks, and a page that needs nothing but itself."""

import base64
import functools
import io
import os
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dkt.errors import InputError
from dkt.report import locations, text, timeline
from dkt.report.drawing import can_draw
from dkt.report.fields import ResultFields
from dkt.report.plots import charted, column_name, plot_drift, plot_evidence, plot_locations
from dkt.version import __version__

if TYPE_CHECKING:
    import jinja2
    import xarray as xr

_MOST_TABLE_ROWS = 50
_OPEN_CHARTS = 5
_SETTINGS = {"names", "n_used", "correction", "alpha", "n_resamples", "seed"}


@functools.cache
def _templates() -> "jinja2.Environment":
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("dkt.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"size": text.size, "printable": text.printable}
    environment.globals |= {
        "text": text,
        "timeline": timeline,
        "locations": locations,
        "charted": charted,
        "column_name": column_name,
        "version": __version__,
    }
    return environment


def _picture(draw: Callable[..., Any], found: Any) -> str | None:
    """As a data URL. An SVG that is shown as an image can neither run scripts nor fetch."""
    if not can_draw():
        return None
    from matplotlib.figure import Figure

    saved = io.BytesIO()
    draw(found, Figure()).savefig(saved, format="svg", dpi=150, metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(saved.getvalue()).decode()}"


def card(result: ResultFields) -> str:
    name = "check.html" if result.test == "check" else "card.html"
    return _templates().get_template(name).render(result=result, drift=None, charts=1)


def page(found: "ResultFields | xr.Dataset") -> str:
    """A whole document about a test's result, or about what `dkt.locate` or `dkt.scan` found."""
    if isinstance(found, ResultFields):
        placed = found.drift and found.verdict != "no difference"
        return (
            _templates()
            .get_template("result.html")
            .render(
                result=found,
                drift=_picture(plot_drift, found) if placed else None,
                picture=_picture(
                    timeline.plot_check if found.test == "check" else plot_evidence, found
                ),
                charts=_OPEN_CHARTS,
            )
        )
    if timeline.is_scan(found):
        remarks, picture = locations.remarks_on(found), _picture(timeline.plot_scan, found)
        template = _templates().get_template("scan.html")
        return template.render(found=found, remarks=remarks, picture=picture)
    cells = locations.checked(found)
    template = _templates().get_template("locations.html")
    return template.render(
        cells.attrs if cells.attrs.keys() >= _SETTINGS else {},
        remarks=locations.remarks_on(cells),
        title=locations.summary(cells),
        cells=cells,
        rows=locations.ranked(cells, _MOST_TABLE_ROWS),
        picture=_picture(plot_locations, cells),
    )


def write_report(found: "ResultFields | xr.Dataset", path: str | os.PathLike[str]) -> None:
    """Write one self-contained page. Any file that is there is replaced whole, or left as it was.

    Parameters
    ----------
    found : Result, or the Dataset that `dkt.locate` or `dkt.scan` returns
    path : path
        Ending in ``.html`` or ``.htm``.

    Examples
    --------
    >>> import dkt, numpy as np, tempfile
    >>> x, y = np.random.default_rng(0).normal(size=(2, 1000, 3))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     dkt.write_report(dkt.mmd_test(x, y + 1, rng=0), f"{folder}/report.html")
    ...     os.listdir(folder)
    ['report.html']
    """
    path = Path(path)
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir() or not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: name an .html file in a folder that exists.")
    document, unfinished = page(found), path.with_name(f".dkt-{uuid.uuid4().hex}.tmp")
    try:
        unfinished.write_text(document, encoding="utf-8")
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)
