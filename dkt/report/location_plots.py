"""Pictures of where a difference lies: ranked columns, a profile along one axis, or a map."""

from typing import TYPE_CHECKING, Any

import numpy as np

from dkt.errors import InputError
from dkt.kernels.distances import Floats
from dkt.report.drawing import GOLD, GREY, INK, ORANGE, dress, heading, label, legend, sized

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure

FIELDS = ("effect_size", "pvalue", "pvalue_adjusted", "reject")
_MOST_BARS = 25
_ACROSS = ("lon", "longitude", "rlon", "x", "easting")
_UP = ("lat", "latitude", "rlat", "y", "northing")


def checked(found: Any) -> "xr.Dataset":
    if not set(FIELDS) <= set(getattr(found, "data_vars", ())):
        raise InputError(
            f"This {type(found).__name__} is not what a test or dkt.locate returns. Give a Result, "
            f"or a Dataset with {', '.join(FIELDS)}."
        )
    if "inconclusive" not in found:
        found = found.assign(inconclusive=found.reject & False)
    return found if found.effect_size.ndim else found.expand_dims("cell")


def is_grid(found: "xr.Dataset") -> bool:
    return sum(length > 1 for length in found.effect_size.shape) > 1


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


def _bars(figure: "Figure | None", found: "xr.Dataset") -> "Figure":
    rows = ranked(found, _MOST_BARS)
    figure = sized(figure, 7.5, 1.6 + 0.25 * len(rows))
    axes, places = figure.subplots(), np.arange(len(rows))
    colours = [ORANGE if row["reject"] else GOLD if row["inconclusive"] else GREY for row in rows]
    bars = axes.barh(places, [max(row["effect_size"], 0) for row in rows], 0.7, color=colours)
    for at, row in enumerate(rows):
        end, shown = (max(row["effect_size"], 0), at), f"{row['effect_size']:.2g}"
        axes.annotate(shown, end, (4, 0), textcoords="offset points", va="center", size=8, c=INK)
    axes.set_yticks(places, [label(row["name"]) for row in rows])
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.margins(x=0.1)
    axes.set_xlim(left=0)
    cut = f", for the {len(rows)} largest" if len(rows) < found.effect_size.count() else ""
    dress(axes, "", f"effect size{cut}")
    axes.tick_params(axis="y", length=0)
    kinds = {ORANGE: "differs", GOLD: "inconclusive", GREY: "within chance"}
    examples = {name: bars[colours.index(c)] for c, name in kinds.items() if c in colours}
    legend(
        axes, [*examples.values()], [*examples], loc="lower right", bbox_to_anchor=(1, 1), ncols=3
    )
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
    axes, sizes = figure.subplots(), found.effect_size
    axes.stairs(sizes.values.ravel(), edges, fill=True, color=GREY)
    axes.stairs(sizes.where(found.reject).values.ravel(), edges, fill=True, color=ORANGE)
    axes.stairs(sizes.where(found.inconclusive).values.ravel(), edges, fill=True, color=GOLD)
    dress(axes, "Cells that differ are orange, and inconclusive ones yellow.", name, "effect size")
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
    figure = sized(figure, 9, 1.2 + 7.2 * float(np.clip(len(up) / len(across), 0.3, 0.7)))
    axes, top = figure.subplots(), float(np.nanmax(sizes, initial=0)) or 1.0
    axes.set_facecolor("#dfe3e8")
    mesh = axes.pcolormesh(across, up, sizes, cmap="Oranges", vmin=0, vmax=top, rasterized=True)
    width = min(1.1, 200 / max(sizes.shape))
    axes.plot(*_outline(reject, across, up), color=INK, lw=width, rasterized=sizes.size > 10_000)
    if vertical not in found.coords:
        axes.invert_yaxis()  # as an image is stored
    over = f", the largest over {label(', '.join(map(str, stacked)))}" if stacked else ""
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
    dress(axes, " ".join(key), x_name, y_name)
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
    if is_grid(found):
        figure = _map(figure, found)
    elif length > _MOST_BARS and dim != "feature" and found[dim].dtype.kind in "fiu":
        figure = _profile(figure, found, dim)
    else:
        figure = _bars(figure, found)
    if titled:
        heading(figure, summary(found))
    return figure
