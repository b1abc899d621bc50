"""Pictures of a result, and of where a difference lies: ranked columns, a profile or a map."""

import importlib
import importlib.util
from typing import TYPE_CHECKING, Any

import numpy as np

from dkt.kernels.catalogue import COLUMNS
from dkt.kernels.distances import Floats
from dkt.report import text
from dkt.report.fields import ResultFields
from dkt.report.locations import checked, ranked, summary

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

BLUE, ORANGE, GOLD, GREY, INK = "#1f6fb2", "#d9622b", "#e0c060", "#b9c0c8", "#2b3138"
_LONGEST_LABEL = 36
_MOST_BARS = 25
_ACROSS = ("lon", "longitude", "rlon", "x", "easting")
_UP = ("lat", "latitude", "rlat", "y", "northing")
_FARTHEST = 2.5  # widths of the null, beyond which the observed statistic is only pointed to


def can_draw() -> bool:
    return importlib.util.find_spec("matplotlib") is not None


def _sized(figure: "Figure | None", width: float, height: float) -> "Figure":
    """The given figure, or else a new one of pyplot's, laid out at a size in inches."""
    if figure is None:
        if not can_draw():
            raise ImportError("Plots need matplotlib: install it, or dkt's 'plot' extra.")
        figure = importlib.import_module("matplotlib.pyplot").figure()
    figure.set_size_inches(width, height)
    figure.set_layout_engine("constrained", w_pad=0.1, h_pad=0.08)
    return figure


def _label(name: object, longest: int = _LONGEST_LABEL) -> str:
    """A user's text, cut to fit, with nothing left in it that matplotlib would take for TeX."""
    shown = text.printable(name)
    if len(shown) > longest:
        shown = f"{shown[: longest // 3]}…{shown[-2 * longest // 3 + 1 :]}"
    return shown.replace("$", r"\$")


def _dress(axes: "Axes", title: str, x: str = "", y: str = "") -> None:
    axes.set_title(title, loc="left", fontsize=10.5, color=INK)
    axes.set_xlabel(x, fontsize=9, color=INK)
    axes.set_ylabel(y, fontsize=9, color=INK)
    axes.tick_params(which="both", labelsize=8.5, color=GREY, labelcolor=INK)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(GREY)


def _legend(axes: "Axes", handles: list[Any], names: list[str], **where: Any) -> None:
    axes.legend(handles, names, frameon=False, fontsize=8.5, labelcolor=INK, **where)


def _heading(figure: "Figure", words: str) -> None:
    figure.suptitle(words, x=0.01, ha="left", fontsize=12.5, fontweight="bold", color=INK)


def _null(axes: "Axes", result: ResultFields) -> None:
    null, observed = (
        result.null_distribution[np.isfinite(result.null_distribution)],
        result.statistic,
    )
    if result.tolerance:
        _dress(axes, "Effect size against the tolerance", "effect size, were it at the tolerance")
    else:
        _dress(axes, "Statistic against chance", f"statistic in {len(null):,} resamples")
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
        if COLUMNS.name in np.atleast_1d(row.kernel):  # its bandwidth is not on the ladder's scale
            axes.axhline(row.pvalue, color=ORANGE, linestyle=":", linewidth=1.4)
            style: Any = {"transform": axes.get_yaxis_transform(), "size": 8, "color": ORANGE}
            axes.text(0.99, row.pvalue * 1.1, "single columns", ha="right", va="top", **style)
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
        _legend(axes, handles, list(lines))
    axes.axhline(result.alpha, color=GREY, linestyle="--", linewidth=1, zorder=0)
    place = axes.get_yaxis_transform()
    axes.text(0.01, result.alpha, "alpha", transform=place, va="bottom", size=8, color="#7b848e")
    axes.set(xscale="log", yscale="log", ylim=(1.3, 0.6 / (result.n_resamples + 1)))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:g}")
    bandwidths = sorted({bandwidth for points in lines.values() for bandwidth, _ in points})
    ticks = bandwidths[:: -(-len(bandwidths) // 8)]
    axes.set_xticks(ticks, [f"{float(f'{tick:.2g}'):g}" for tick in ticks])
    axes.minorticks_off()
    whose = "x's bandwidth" if len(result.effect.kernels) > 1 else "bandwidth"
    _dress(axes, "Evidence by bandwidth", f"{whose}, from fine to coarse", "p-value of each kernel")


def _drift(axes: "Axes", result: ResultFields) -> None:
    names = [_label(name) for name in result.inputs]
    longest = max(drift.edges[-1] for drift in result.drift)
    # Samples of very different lengths are each stretched to the width of the plot.
    stretch = min(drift.edges[-1] for drift in result.drift) < longest / 2
    handles = [
        axes.stairs(values, edges / edges[-1] if stretch else edges, baseline=None, color=c, lw=1.6)
        for (edges, values), c in zip(result.drift, (BLUE, ORANGE), strict=False)
    ]
    axes.axhline(0, color=GREY, linewidth=1, zorder=0)
    axes.set_xlim(0, 1 if stretch else longest)
    axes.xaxis.set_major_formatter("{x:.0%}" if stretch else "{x:,.0f}")
    rows = "place in each sample" if stretch else "row"
    if len(result.effect.kernels) > 1 and longest < result.n_rows[0] - 1:
        rows += f", with the one {longest:,.0f} further on"
    if len(handles) == 2:
        _legend(axes, handles, names, loc="lower right", bbox_to_anchor=(1, 0.97), ncols=2)
    meaning = "more like x than y" if len(handles) == 2 else "part in the statistic"
    _dress(axes, "Drift along the rows", rows, meaning)


def plot_result(result: ResultFields, figure: "Figure | None" = None) -> "Figure":
    """Draw a result, on a new pyplot figure under its headline unless a figure is given."""
    titled = figure is None
    figure = _sized(figure, 9, (5.4 if result.drift else 3.0) + 0.4 * titled)
    panels = figure.subplot_mosaic("ne;dd" if result.drift else "ne")
    _null(panels["n"], result)
    _evidence(panels["e"], result)
    if result.drift:
        _drift(panels["d"], result)
    if titled:
        _heading(figure, f"{_label(text.title(result), 72)} (p = {result.pvalue:.3g})")
    return figure


def _bars(figure: "Figure | None", found: "xr.Dataset") -> "Figure":
    rows = ranked(found, _MOST_BARS)
    figure = _sized(figure, 7.5, 1.6 + 0.25 * len(rows))
    axes, places = figure.subplots(), np.arange(len(rows))
    colours = [ORANGE if row["reject"] else GOLD if row["inconclusive"] else GREY for row in rows]
    bars = axes.barh(places, [max(row["effect_size"], 0) for row in rows], 0.7, color=colours)
    for at, row in enumerate(rows):
        end, shown = (max(row["effect_size"], 0), at), f"{row['effect_size']:.2g}"
        axes.annotate(shown, end, (4, 0), textcoords="offset points", va="center", size=8, c=INK)
    axes.set_yticks(places, [_label(row["name"]) for row in rows])
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.margins(x=0.1)
    axes.set_xlim(left=0)
    cut = f", for the {len(rows)} largest" if len(rows) < found.effect_size.count() else ""
    _dress(axes, "", f"effect size{cut}")
    axes.tick_params(axis="y", length=0)
    kinds = {ORANGE: "differs", GOLD: "inconclusive", GREY: "within chance"}
    examples = {name: bars[colours.index(c)] for c, name in kinds.items() if c in colours}
    _legend(
        axes, [*examples.values()], [*examples], loc="lower right", bbox_to_anchor=(1, 1), ncols=3
    )
    return figure


def _edges(found: "xr.Dataset", dim: Any) -> tuple[Floats, str]:
    """Between cells: in the coordinate if it is numeric and in order, and else by position."""
    at, name = found[dim].values, _label(dim)
    steps = np.diff(at.astype(np.float64)) if at.dtype.kind in "fiu" else np.zeros(1)
    if not ((steps > 0).all() or (steps < 0).all()):
        return np.arange(len(at) + 1) - 0.5, f"position along {name}"
    units = found[dim].attrs.get("units")
    edges = np.concatenate([at[:1] - steps[0] / 2, at[:-1] + steps / 2, at[-1:] + steps[-1] / 2])
    return edges, f"{name} ({_label(units)})" if units else name


def _profile(figure: "Figure | None", found: "xr.Dataset", dim: Any) -> "Figure":
    figure, (edges, name) = _sized(figure, 9, 3.4), _edges(found, dim)
    axes, sizes = figure.subplots(), found.effect_size
    axes.stairs(sizes.values.ravel(), edges, fill=True, color=GREY)
    axes.stairs(sizes.where(found.reject).values.ravel(), edges, fill=True, color=ORANGE)
    axes.stairs(sizes.where(found.inconclusive).values.ravel(), edges, fill=True, color=GOLD)
    _dress(axes, "Cells that differ are orange, and inconclusive ones yellow.", name, "effect size")
    return figure


def _outline(inside: Any, across: Floats, up: Floats) -> tuple[Floats, Floats]:
    """The sides of cells that lie between inside and outside, as one line broken by NaN."""
    padded = np.pad(inside, 1)
    i, j = np.nonzero(padded[1:-1, 1:] != padded[1:-1, :-1])
    k, m = np.nonzero(padded[1:, 1:-1] != padded[:-1, 1:-1])
    xs = np.append(across[j], across[m]), np.append(across[j], across[m + 1])
    ys = np.append(up[i], up[k]), np.append(up[i + 1], up[k])
    breaks = np.full(len(xs[0]), np.nan)
    return np.column_stack([*xs, breaks]).ravel(), np.column_stack([*ys, breaks]).ravel()


def _map(figure: "Figure | None", found: "xr.Dataset") -> "Figure":
    dims = [dim for dim, length in found.effect_size.sizes.items() if length > 1]
    dims.sort(key=lambda dim: (str(dim).lower() in _UP) + 2 * (str(dim).lower() in _ACROSS))
    *stacked, vertical, horizontal = dims
    others = [dim for dim in found.effect_size.dims if dim not in (vertical, horizontal)]
    sizes = found.effect_size.max(others).transpose(vertical, horizontal).values
    reject = found.reject.any(others).transpose(vertical, horizontal).values
    (across, x_name), (up, y_name) = _edges(found, horizontal), _edges(found, vertical)
    figure = _sized(figure, 9, 1.2 + 7.2 * float(np.clip(len(up) / len(across), 0.3, 0.7)))
    axes, top = figure.subplots(), float(np.nanmax(sizes, initial=0)) or 1.0
    axes.set_facecolor("#dfe3e8")
    mesh = axes.pcolormesh(across, up, sizes, cmap="Oranges", vmin=0, vmax=top, rasterized=True)
    width = min(1.1, 200 / max(sizes.shape))
    axes.plot(*_outline(reject, across, up), color=INK, lw=width, rasterized=sizes.size > 10_000)
    if vertical not in found.coords:
        axes.invert_yaxis()  # as an image is stored
    over = f", the largest over {_label(', '.join(map(str, stacked)))}" if stacked else ""
    bar = figure.colorbar(mesh, pad=0.01, aspect=28)
    bar.set_label(f"effect size{over}", fontsize=9, color=INK)
    bar.ax.tick_params(labelsize=8.5, color=GREY, labelcolor=INK)
    bar.ax.spines["outline"].set_visible(False)
    doubted = found.inconclusive.any(others).transpose(vertical, horizontal).values & ~reject
    rows, columns = np.nonzero(doubted)
    centres = (across[columns] + across[columns + 1]) / 2, (up[rows] + up[rows + 1]) / 2
    axes.plot(*centres, ".", color=INK, ms=2 * width, mew=0.5 * width, rasterized=len(rows) > 1000)
    key = ["Outlined cells differ."] * reject.any().item() + [
        "Dots mark inconclusive cells."
    ] * doubted.any().item()
    _dress(axes, " ".join(key), x_name, y_name)
    return figure


def plot_locations(found: "xr.Dataset", figure: "Figure | None" = None) -> "Figure":
    """Draw what `dkt.locate` found: columns ranked by effect size, or a map of a grid.

    Parameters
    ----------
    found : xarray.Dataset
        As `dkt.locate` returns it, or any selection from it.
    figure : matplotlib.figure.Figure, optional
        To draw on. By default it is a new pyplot figure, under a heading.

    Examples
    --------
    >>> import dkt, numpy as np
    >>> from matplotlib.figure import Figure
    >>> x, y = np.random.default_rng(0).normal(size=(2, 1000, 3))
    >>> figure = plot_locations(dkt.locate(x, y + [0, 1, 0], rng=0), Figure())
    >>> len(figure.axes[0].patches)
    3
    """
    found, titled = checked(found), figure is None
    dim, length = max(found.effect_size.sizes.items(), key=lambda item: item[1])
    if sum(size > 1 for size in found.effect_size.shape) > 1:
        figure = _map(figure, found)
    elif length > _MOST_BARS and dim != "feature" and found[dim].dtype.kind in "fiu":
        figure = _profile(figure, found, dim)
    else:
        figure = _bars(figure, found)
    if titled:
        _heading(figure, summary(found))
    return figure
