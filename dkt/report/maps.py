"""Pictures of what `dkt.locate` found: ranked columns, a profile or a map."""

from typing import TYPE_CHECKING, Any

import numpy as np

from dkt.kernels.distances import Floats
from dkt.report.drawing import GOLD, GREY, INK, ORANGE, dress, label, legend, sized
from dkt.report.locations import figures, ranked, units_of

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_BARS = 25
_MOST_MAPS = 6
_DOTS = 64  # along a map, at most
_ACROSS = ("lon", "longitude", "rlon", "x", "easting")
_UP = ("lat", "latitude", "rlat", "y", "northing")


def _measure(found: "xr.Dataset") -> tuple["xr.DataArray", str]:
    """What a picture shows, and its name: the shift, unless no cell has one."""
    if not found["shift"].notnull().any():
        return found.effect_size, "effect size"
    units = units_of(found).strip()
    return found["shift"], f"shift of the mean{f' ({label(units)})' * bool(units)}"


def _shift_bars(axes: "Axes", rows: list[dict[str, Any]], colours: list[str]) -> None:
    """Columns have units of their own, so each bar is drawn in its column's spread."""
    names = ("shift", "shift_low", "shift_high", "bandwidth")
    *ends, widths = np.array([[row.get(name, np.nan) for row in rows] for name in names])
    shift, low, high = np.array(ends) / np.where(widths > 0, widths / np.sqrt(2), np.nan)
    axes.barh(np.arange(len(rows)), np.nan_to_num(shift), 0.7, color=colours)
    axes.hlines(np.arange(len(rows)), low, high, color=INK, lw=1)
    axes.axvline(0, color=GREY, lw=1, zorder=0)
    dress(axes, "Shift of the mean", "in standard deviations, with its interval")
    numbers = axes.secondary_yaxis("right")
    numbers.set_yticks(range(len(rows)), [figures(row)["shift"] for row in rows])
    numbers.tick_params(length=0, labelsize=8.5, labelcolor=INK)
    numbers.spines["right"].set_visible(False)


def _bars(figure: "Figure | None", found: "xr.Dataset") -> "Figure":
    rows, shifts = ranked(found, _MOST_BARS), bool(found["shift"].notnull().any())
    figure = sized(figure, 9, 1.8 + 0.25 * len(rows))
    panels, places = figure.subplots(1, 1 + shifts, sharey=True, squeeze=False)[0], range(len(rows))
    colours = [ORANGE if row["reject"] else GOLD if row["inconclusive"] else GREY for row in rows]
    if shifts:
        _shift_bars(panels[0], rows, colours)
    bars = panels[-1].barh(places, [max(row["effect_size"], 0) for row in rows], 0.7, color=colours)
    panels[-1].set_xlim(left=0)
    panels[-1].locator_params(axis="x", nbins=5)
    cut = f", for the first {len(rows)}" if len(rows) < found.effect_size.count() else ""
    dress(panels[-1], "Change of any kind", f"effect size{cut}")
    panels[0].set_yticks(places, [label(row["name"]) for row in rows])
    panels[0].set_ylim(len(rows) - 0.4, -0.6)
    for axes in panels:
        axes.tick_params(axis="y", length=0)
    kinds = {ORANGE: "differs", GOLD: "inconclusive", GREY: "not shown to differ"}
    examples = {name: bars[colours.index(c)] for c, name in kinds.items() if c in colours}
    legend(figure, [*examples.values()], [*examples], loc="outside lower center", ncols=3)
    return figure


def _edges(found: "xr.Dataset", dim: Any) -> tuple[Floats, str]:
    """Between cells: in the coordinate if it is numeric and in order, and else by position."""
    at, name = found[dim].values, label(dim)
    steps = np.diff(at.astype(np.float64)) if at.dtype.kind in "fiu" else np.zeros(1)
    if not ((steps > 0).all() or (steps < 0).all()):
        return np.arange(len(at) + 1) - 0.5, f"position along {name}"
    units = found[dim].attrs.get("units")
    edges = np.concatenate([at[:1] - steps[0] / 2, at[:-1] + steps / 2, at[-1:] + steps[-1] / 2])
    return edges, f"{name} ({label(units)})" if units else name


def _profile(figure: "Figure | None", found: "xr.Dataset", dim: Any) -> "Figure":
    figure, (edges, name) = sized(figure, 9, 3.4), _edges(found, dim)
    axes, (values, meaning) = figure.subplots(), _measure(found)
    for which, colour in ((True, GREY), (found.reject, ORANGE), (found.inconclusive, GOLD)):
        axes.stairs(values.where(which).values.ravel(), edges, fill=True, color=colour)
    for end in (found.shift_low, found.shift_high):
        axes.stairs(end.values.ravel(), edges, baseline=None, color=INK, lw=0.5)
    dress(axes, "Cells that differ are orange, and inconclusive ones yellow.", name, meaning)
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


def _mark(axes: "Axes", which: Any, across: Floats, up: Floats, **style: Any) -> None:
    """A mark in each of some cells; on a fine grid, in those of them that lie on a lattice."""
    step = -(-max(which.shape) // _DOTS)
    rows, columns = (
        step // 2 + step * at for at in which[step // 2 :: step, step // 2 :: step].nonzero()
    )
    centres = (across[columns] + across[columns + 1]) / 2, (up[rows] + up[rows + 1]) / 2
    axes.plot(*centres, linestyle="", **style)


def _map(axes: "Axes", found: "xr.Dataset", vertical: Any, horizontal: Any, title: str) -> None:
    """Along any other dimension, it shows the value that is furthest from 0."""
    values, meaning = _measure(found)
    others = [dim for dim in values.dims if dim not in (vertical, horizontal)]
    high, low = values.max(others), values.min(others)
    shown, reject, doubted = (
        each.transpose(vertical, horizontal).values
        for each in (
            high.where(high >= -low, low),
            found.reject.any(others),
            found.inconclusive.any(others),
        )
    )
    (across, x_name), (up, y_name) = _edges(found, horizontal), _edges(found, vertical)
    top, signed = float(np.nanmax(np.abs(shown), initial=0)) or 1.0, values.name == "shift"
    axes.set_facecolor("#dfe3e8")
    # The darkest colours are left unused, so that the stippling shows on every one.
    cmap, scale = "RdBu_r" if signed else "Oranges", (-1.3 * top * signed, 1.3 * top)
    mesh = axes.pcolormesh(across, up, shown, cmap=cmap, clim=scale, rasterized=True)
    width = min(0.7, 200 / max(shown.shape))
    axes.plot(*_outline(reject, across, up), color=INK, lw=width, rasterized=shown.size > 10_000)
    _mark(axes, reject, across, up, marker="o", color="black", ms=2.4, mew=0)
    _mark(axes, doubted & ~reject, across, up, marker=(2, 2, -45), color="#7b848e", ms=7, mew=0.6)
    if vertical not in found.coords:
        axes.invert_yaxis()  # as an image is stored
    stacked = [str(dim) for dim in others if values.sizes[dim] > 1]
    bar = axes.figure.colorbar(mesh, pad=0.01, aspect=28)
    over = f", the largest over {label(', '.join(stacked))}" if stacked else ""
    bar.set_label(meaning + over, fontsize=9, color=INK)
    bar.ax.set_ylim(-top * signed, top)
    bar.ax.tick_params(labelsize=8.5, color=GREY, labelcolor=INK)
    bar.ax.spines["outline"].set_visible(False)
    key = {"Stippled cells differ.": reject, "Hatched ones are inconclusive.": doubted & ~reject}
    said = [words for words, which in key.items() if which.any()] or ["No cell differs."]
    dress(axes, title + " ".join(said), x_name, y_name)


def _maps(figure: "Figure | None", found: "xr.Dataset") -> "Figure":
    """Variables have units of their own, and so a map each: first those that differ most."""
    dims = [dim for dim, length in found.effect_size.sizes.items() if length > 1]
    dims.sort(key=lambda dim: (str(dim).lower() in _UP) + 2 * (str(dim).lower() in _ACROSS))
    *stacked, vertical, horizontal = dims
    parts = {"": found}
    if "variable" in stacked:
        each = (found.isel(variable=at) for at in range(found.sizes["variable"]))
        first = sorted(each, key=lambda part: -int(part.reject.sum()))[:_MOST_MAPS]
        parts = {f"{label(part['variable'].item())}: ": part for part in first}
    shape = float(np.clip(found.sizes[vertical] / found.sizes[horizontal], 0.3, 0.7))
    figure = sized(figure, 9, (1.2 + 7.2 * shape) * len(parts))
    panels = figure.subplots(len(parts), squeeze=False)[:, 0]
    for axes, (title, part) in zip(panels, parts.items(), strict=True):
        _map(axes, part, vertical, horizontal, title)
    return figure


def draw_cells(figure: "Figure | None", found: "xr.Dataset") -> "Figure":
    dim, length = max(found.effect_size.sizes.items(), key=lambda item: item[1])
    numeric = found[dim].dtype.kind in "fiu"
    wide = [dim for dim, size in found.effect_size.sizes.items() if size > 1 and dim != "variable"]
    if len(wide) > 1:
        return _maps(figure, found)
    if found.reject.size == length > _MOST_BARS and dim != "feature" and numeric:
        return _profile(figure, found, dim)
    return _bars(figure, found)
