"""Pictures of a test's result: the columns that changed, the drift, and the evidence."""

from typing import TYPE_CHECKING, Any

import numpy as np

from dkt.kernels.catalogue import COLUMNS, COUNTS
from dkt.report import text
from dkt.report.drawing import BLUE, GREY, INK, ORANGE, dress, heading, label, legend, sized
from dkt.report.fields import ResultFields
from dkt.report.findings import Finding, Profile
from dkt.report.locations import checked, summary
from dkt.report.maps import draw_cells

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure, FigureBase

_MOST_PROFILES = 3
_FARTHEST = 2.5  # widths of the null, beyond which the observed statistic is only pointed to


def _null(axes: "Axes", result: ResultFields) -> None:
    null, observed = (
        result.null_distribution[np.isfinite(result.null_distribution)],
        result.statistic,
    )
    if result.tolerance:
        dress(axes, "Effect size against the tolerance", "effect size, were it at the tolerance")
    else:
        dress(axes, "Statistic against chance", f"statistic in {len(null):,} resamples")
    axes.set_yticks([])
    axes.spines["left"].set_visible(False)
    if not len(null):
        return
    low, high = np.quantile(null, [0.001, 0.999])
    width = high - low or abs(high) or 1.0
    counts, edges = np.histogram(null, 40, (low, low + width))
    axes.stairs(counts, edges, fill=True, color=GREY)
    at = float(np.clip(observed, low - _FARTHEST * width, high + _FARTHEST * width))
    off_scale = at != observed
    if off_scale:
        at = high + width / 2 if observed > high else low - width / 2
    colour, on_left = ORANGE if result.reject else BLUE, at > (min(low, at) + max(high, at)) / 2
    if off_scale:
        axes.plot(at, counts.max() * 1.12, ">" if on_left else "<", color=colour, markersize=8)
    else:
        axes.axvline(at, color=colour, linewidth=2)
    axes.annotate(
        f"observed {text.size(observed)}{', off the scale' * off_scale}",
        (at, counts.max() * 1.12),
        (-8 if on_left else 8, 0),
        textcoords="offset points",
        ha="right" if on_left else "left",
        va="center",
        color=colour,
        fontsize=9,
    )
    axes.set_ylim(0, counts.max() * 1.22)
    axes.locator_params(axis="x", nbins=5)
    axes.ticklabel_format(axis="x", scilimits=(-3, 4), useMathText=True)
    axes.xaxis.get_offset_text().set_fontsize(8.5)


def _evidence(axes: "Axes", result: ResultFields) -> None:
    """A line for each family of kernels; for HSIC, for each of y's kernels as well."""
    lines: dict[str, list[tuple[float, float]]] = {}
    for row in result.kernels:
        if {COLUMNS.name, COUNTS.name} & {*np.atleast_1d(row.kernel)}:  # they have no bandwidth
            axes.axhline(row.pvalue, color=ORANGE, linestyle=":", linewidth=1.4)
            style: Any = {"transform": axes.get_yaxis_transform(), "size": 8, "color": ORANGE}
            counts = COUNTS.name in np.atleast_1d(row.kernel)
            name, at, side = (
                ("counts", 0.5, "center") if counts else ("single columns", 0.99, "right")
            )
            axes.text(at, row.pvalue * 1.1, name, ha=side, va="top", **style)
            continue
        if isinstance(row.bandwidth, tuple):
            families = "/".join(dict.fromkeys(row.kernel))
            name, bandwidth = f"{families}, y at {row.bandwidth[1]:.2g}", row.bandwidth[0]
        else:
            name, bandwidth = str(row.kernel), row.bandwidth
        lines.setdefault(name, []).append((bandwidth, row.pvalue))
    colours = [BLUE, ORANGE, INK, "#3f9b6e", "#8a63b8", "#b8962e"]
    handles = [
        axes.plot(*np.transpose(sorted(points)), "o-", markersize=4, color=colours[i % 6])[0]
        for i, points in enumerate(lines.values())
    ]
    if 1 < len(lines) <= len(colours):
        legend(axes, handles, list(lines))
    level = result.alpha * result.alpha_share
    axes.axhline(level, color=GREY, linestyle="--", linewidth=1, zorder=0)
    place = axes.get_yaxis_transform()
    name = "alpha" if result.alpha_share == 1 else "this look's share of alpha"
    axes.text(0.01, level, name, transform=place, va="bottom", size=8, color="#7b848e")
    axes.set(xscale="log", yscale="log", ylim=(1.3, 0.6 / (result.n_resamples + 1)))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:g}")
    bandwidths = sorted({bandwidth for points in lines.values() for bandwidth, _ in points})
    ticks = bandwidths[:: -(-len(bandwidths) // 8)]
    axes.set_xticks(ticks, [f"{float(f'{tick:.2g}'):g}" for tick in ticks])
    axes.minorticks_off()
    whose = "x's bandwidth" if len(result.effect.kernels) > 1 else "bandwidth"
    dress(axes, "Evidence by bandwidth", f"{whose}, from fine to coarse", "p-value of each kernel")


def _drift(figure: "FigureBase", result: ResultFields) -> None:
    """A panel for each sample, along its own dates or rows."""
    panels = figure.subplots(1, len(result.drift), sharey=True, squeeze=False)[0]
    two = len(panels) == 2
    for axes, drift, dates, name, colour in zip(
        panels,
        result.drift,
        (*result.drift_dates, (), ()),
        result.inputs,
        (BLUE, ORANGE),
        strict=False,
    ):
        end, along = drift.edges[-1], "date" if dates else "row"
        axes.stairs(drift.values, drift.edges, baseline=None, color=colour, lw=1.6)
        if np.isnan(drift.values).any():  # what was read may be too narrow to see
            axes.plot((drift.edges[1:] + drift.edges[:-1]) / 2, drift.values, ".", color=colour)
        axes.axhline(0, color=GREY, linewidth=1, zorder=0)
        axes.set_xlim(0, end)
        if dates:
            labels = [date.replace(" ", "\n") for date in dates]
            axes.set_xticks(np.linspace(0, end, len(dates))[:: 1 + two], labels[:: 1 + two])
        else:
            axes.locator_params(axis="x", nbins=5)
            axes.xaxis.set_major_formatter("{x:,.0f}")
        if len(result.effect.kernels) > 1 and end < result.n_rows[0] - 1:
            along += f", with the row {end:,.0f} further on"
        read = ", where read" * result.stopped_early
        dress(axes, f"Drift along {label(name) if two else 'the rows'}{read}", along)
    if two:
        reach = max(np.nanmax(np.abs(drift.values)) for drift in result.drift) or 1.0
        likes = [f"more like\n{label(name, 16)}" for name in result.inputs[::-1]]
        panels[0].set_yticks([-0.7 * reach, 0.7 * reach], likes)
        panels[0].set_ylim(-1.05 * reach, 1.05 * reach)
    else:
        panels[0].set_ylabel("part in the statistic", fontsize=9, color=INK)


def column_name(finding: Finding) -> str:
    """Of the column that a finding's profile shows."""
    column = finding.columns[0]
    return column if isinstance(column, str) else f"column {column}"


def charted(profile: Profile) -> Profile:
    """Without the bar for all other levels, if that would dwarf the rest."""
    bars = list(zip(profile.labels, profile.before, profile.after, strict=True))
    longest = max(bars, key=lambda bar: max(bar[1:]))
    kept = [bar for bar in bars if bar is not longest or bar[0] != "others"] or bars
    return Profile(*zip(*kept, strict=True))


def _profiles(figure: "FigureBase", result: ResultFields) -> None:
    shown = [(f, charted(f.profile)) for f in result.findings if f.profile][:_MOST_PROFILES]
    panels = figure.subplots(1, len(shown), squeeze=False)[0]
    for axes, (finding, profile) in zip(panels, shown, strict=True):
        places = np.arange(len(profile.labels))
        bars = [
            axes.barh(places - 0.2, profile.before, 0.4, color=BLUE),
            axes.barh(places + 0.2, profile.after, 0.4, color=ORANGE),
        ]
        axes.set_yticks(places, [label(name, 22) for name in profile.labels])
        axes.set_ylim(len(places) - 0.5, -0.5)
        axes.locator_params(axis="x", nbins=4)
        axes.xaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
        dress(
            axes,
            label(column_name(finding), 24),
            "share of the rows" + " read" * result.stopped_early,
        )
    legend(panels[-1], bars, [label(name, 16) for name in result.inputs])


def _chance(figure: "FigureBase", result: ResultFields) -> None:
    left, right = figure.subplots(1, 2)
    _null(left, result)
    _evidence(right, result)


def plot_drift(result: ResultFields, figure: "Figure") -> "Figure":
    _drift(sized(figure, 9, _HEIGHTS[_drift]), result)
    return figure


def plot_evidence(result: ResultFields, figure: "Figure") -> "Figure":
    _chance(sized(figure, 9, _HEIGHTS[_chance]), result)
    return figure


_HEIGHTS = {_profiles: 3.6, _drift: 2.4, _chance: 3.0}


def plot_result(result: ResultFields, figure: "Figure | None" = None) -> "Figure":
    """Draw a result, on a new pyplot figure under its headline unless a figure is given."""
    wanted = {_profiles: any(f.profile for f in result.findings), _drift: bool(result.drift)}
    heights = {draw: height for draw, height in _HEIGHTS.items() if wanted.get(draw, True)}
    titled = figure is None
    figure = sized(figure, 9, sum(heights.values()) + 0.4 * titled)
    parts = figure.subfigures(len(heights), height_ratios=[*heights.values()], squeeze=False)
    for draw, part in reversed([*zip(heights, parts[:, 0], strict=True)]):
        draw(part, result)
    if titled:
        read = f"; {text.share_read(result)} of the rows read" * result.stopped_early
        heading(figure, f"{label(text.title(result), 72)} (p = {result.pvalue:.3g}{read})")
    return figure


def plot_locations(found: "xr.Dataset", figure: "Figure | None" = None) -> "Figure":
    """Each column's shift, or a map of a grid's shifts, with the cells that differ stippled."""
    found, titled = checked(found), figure is None
    figure = draw_cells(figure, found)
    if titled:
        heading(figure, summary(found))
    return figure
