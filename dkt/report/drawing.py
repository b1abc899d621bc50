"""What all pictures share: colours, labels and the look of their axes."""

import importlib
import importlib.util
from typing import TYPE_CHECKING, Any

from dkt.report import text

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

BLUE, ORANGE, GOLD, GREY, INK = "#1f6fb2", "#d9622b", "#e0c060", "#b9c0c8", "#2b3138"
_LONGEST_LABEL = 36


def can_draw() -> bool:
    return importlib.util.find_spec("matplotlib") is not None


def sized(figure: "Figure | None", width: float, height: float) -> "Figure":
    """The given figure, or else a new one of pyplot's, laid out at a size in inches."""
    if figure is None:
        if not can_draw():
            raise ImportError("Plots need matplotlib: install it, or dkt's 'plot' extra.")
        figure = importlib.import_module("matplotlib.pyplot").figure()
    figure.set_size_inches(width, height)
    figure.set_layout_engine("constrained", w_pad=0.1, h_pad=0.08)
    return figure


def label(name: object, longest: int = _LONGEST_LABEL) -> str:
    """A user's text, cut to fit, with nothing left in it that matplotlib would take for TeX."""
    shown = text.printable(name)
    if len(shown) > longest:
        shown = f"{shown[: longest // 3]}…{shown[-2 * longest // 3 + 1 :]}"
    return shown.replace("$", r"\$")


def dress(axes: "Axes", title: str, x: str = "", y: str = "") -> None:
    axes.set_title(title, loc="left", fontsize=10.5, color=INK)
    axes.set_xlabel(x, fontsize=9, color=INK)
    axes.set_ylabel(y, fontsize=9, color=INK)
    axes.tick_params(which="both", labelsize=8.5, color=GREY, labelcolor=INK)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(GREY)


def legend(owner: "Axes | Figure", handles: list[Any], names: list[str], **where: Any) -> None:
    owner.legend(handles, names, frameon=False, fontsize=8.5, labelcolor=INK, **where)


def heading(figure: "Figure", words: str) -> None:
    figure.suptitle(words, x=0.01, ha="left", fontsize=12.5, fontweight="bold", color=INK)
