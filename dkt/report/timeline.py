"""What `dkt.check` and `dkt.scan` found: in words, as JSON, and along the periods."""

from typing import TYPE_CHECKING, Any

import numpy as np

from dkt.errors import InputError
from dkt.report import text
from dkt.report.drawing import BLUE, GREY, ORANGE, dress, heading, label, legend, sized
from dkt.report.fields import to_json
from dkt.report.locations import remarks_on

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_SCANNED = {"odd", "change", "pvalue_adjusted", "ratio", "trace", "findings"}
_SHOWN_PERIODS, _SHOWN_FINDINGS = 20, 3


def _counted(count: int, what: str) -> str:
    return f"{count:,} {what}{'s' * (count != 1)}"


def check_title(result: Any) -> str:
    (n_old, n_new), today = result.n_periods, text.printable(result.inputs[1])
    verb = "is" if n_new == 1 else "are"
    beyond = f" beyond the tolerance of {result.tolerance:g}" if result.tolerance else ""
    subject = today if n_new == 1 else f"The {n_new:,} new periods"
    verb += "" if result.reject else " not"
    return f"{subject} {verb} unusual{beyond} among {_counted(n_old, 'period')}"


def ratio_sentence(result: Any) -> str:
    span, oddest = map(text.printable, (result.inputs[0], result.oddest))
    far = f"{result.ratio:.3g} times as far out as"
    if result.n_periods[1] > 1:
        return f"Together they lie {far} the oddest such set of the sketch's ({span})."
    return f"It lies {far} {oddest}, the oddest of the sketch's ({span})."


def describe_check(result: Any) -> str:
    floor = ", the least possible" if result.pvalue <= 1 / (result.n_resamples + 1) else ""
    lines = [
        f"{check_title(result)} (p = {result.pvalue:.3g}{floor}; alpha = {result.alpha:g}).",
        *text.finding_lines(result.findings),
        ratio_sentence(result),
        *text.remarks(result.set_aside, result.notes),
    ]
    return "\n".join(lines)


def _ratios(axes: "Axes", places: Any, ratios: Any, marked: Any, colour: str, across: str) -> None:
    axes.plot(places[~marked], ratios[~marked], ".", color=GREY)
    axes.plot(places[marked], ratios[marked], "o", color=colour)
    axes.axhline(1, color=GREY, linewidth=0.8)
    if ratios.max() > 5:
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter("")
    dress(axes, "How far out each period lies", across, "times the oddest ordinary one")


def plot_check(result: Any, figure: "Figure | None" = None) -> "Figure":
    titled, places = figure is None, np.arange(len(result.timeline))
    figure = sized(figure, 9, 3.0 + 0.4 * titled)
    colour, across = (
        ORANGE if result.reject else BLUE,
        f"{label(result.inputs[0], 80)}, and then the new",
    )
    _ratios(figure.subplots(), places, result.timeline, places == places[-1], colour, across)
    if titled:
        heading(figure, label(check_title(result), 80))
    return figure


def is_scan(found: Any) -> bool:
    return set(getattr(found, "data_vars", ())) >= _SCANNED


def _names(found: "xr.Dataset") -> list[str]:
    labels = found["period"].values
    return (
        np.datetime_as_string(labels, "auto") if labels.dtype.kind == "M" else labels.astype(str)
    ).tolist()


def scan_title(found: "xr.Dataset") -> str:
    odd, changes = (int(found[name].sum()) for name in ("odd", "change"))
    parts = [_counted(odd, "odd period")] * bool(odd) + [
        _counted(changes, "lasting change")
    ] * bool(changes)
    what = " and ".join(parts) or "No odd period and no lasting change"
    return f"{what} among {_counted(found.sizes['period'], 'period')}"


def events(found: "xr.Dataset") -> list[dict[str, Any]]:
    """The periods that are marked, in order."""
    names, own = _names(found), {name: found[name].values for name in _SCANNED}
    return [
        {
            "period": names[at],
            "what": " and ".join(
                ["a lasting change begins"] * bool(own["change"][at])
                + ["odd"] * bool(own["odd"][at])
            ),
            "pvalue": float(own["pvalue_adjusted"][at]),
            "findings": str(own["findings"][at]).splitlines(),
        }
        for at in np.flatnonzero(own["odd"] | own["change"])
    ]


def describe_scan(found: "xr.Dataset") -> str:
    lines, every = (
        [f"{scan_title(found)} of {found.attrs['name']} (alpha = {found.attrs['alpha']:g})."],
        events(found),
    )
    least = sorted(every, key=lambda event: event["pvalue"])[:_SHOWN_PERIODS]
    for event in (event for event in every if event in least):
        lines.append(f"{event['period']}: {event['what']} (p = {event['pvalue']:.2g})")
        lines += [f"- {finding}" for finding in event["findings"][:_SHOWN_FINDINGS]]
    if len(every) > len(least):
        lines.append(f"These are the {len(least)} surest. --json and --report give them all.")
    return "\n".join([*map(text.printable, lines), *remarks_on(found)])


def scan_as_json(found: "xr.Dataset") -> str:
    table = found.to_dataframe().reset_index().assign(period=_names(found))
    table["findings"] = table["findings"].map(str.splitlines)
    return to_json(found.attrs | {"periods": table.to_dict("records")})


def plot_scan(found: "xr.Dataset", figure: "Figure | None" = None) -> "Figure":
    """Draw what `dkt.scan` found along its periods, on a new pyplot figure unless one is given."""
    if not is_scan(found):
        raise InputError(f"This {type(found).__name__} is not what dkt.scan returns.")
    titled, places = figure is None, found["period"].values
    figure = sized(figure, 9, 5.0 + 0.4 * titled)
    top, bottom = figure.subplots(2, sharex=True)
    if places.dtype.kind not in "iufM":
        places = np.arange(len(places))
        ticks = places[:: -(-len(places) // 6)]
        bottom.set_xticks(ticks, [label(name, 20) for name in found["period"].values[ticks]])
    _ratios(top, places, found["ratio"].values, found["odd"].values, ORANGE, "")
    bottom.plot(places, found["trace"].values, color=BLUE, linewidth=1)
    dress(bottom, "The feature that comes nearest to a lasting change", y="standard score")
    starts = places[found["change"].values]
    lines = [
        axes.axvline(at, color=ORANGE, linestyle="--", linewidth=1)
        for at in starts
        for axes in (top, bottom)
    ]
    legend(
        top,
        [top.lines[1], *lines[:1]],
        ["odd", "a lasting change begins"][: 1 + bool(lines)],
        loc="lower right",
        bbox_to_anchor=(1, 1),
        ncols=2,
    )
    if titled:
        heading(figure, scan_title(found))
    return figure
