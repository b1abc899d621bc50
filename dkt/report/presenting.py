"""One way to read, and one to draw, whatever a question returned."""

from typing import TYPE_CHECKING, Any

from dkt.errors import InputError
from dkt.report import locations, plots, timeline
from dkt.report.fields import ResultFields
from dkt.report.result import PrivateResult, RobustResult, Status

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def describe(found: Any) -> str:
    """Say in words what a test, `check`, `locate` or `scan` found.

    Parameters
    ----------
    found : a result, or the Dataset that `locate` or `scan` returns

    Examples
    --------
    >>> import dkt, numpy as np
    >>> x, y = np.random.default_rng(0).normal(size=(2, 1000, 3))
    >>> dkt.describe(dkt.locate(x, y + [0, 1, 0], rng=0)).splitlines()[0]
    '1 of 3 columns differs.'
    """
    if isinstance(found, ResultFields | PrivateResult | RobustResult | Status):
        return str(found)
    return timeline.describe_scan(found) if timeline.is_scan(found) else locations.describe(found)


def plot(found: Any, figure: "Figure | None" = None) -> "Figure":
    """Draw what a test, `check`, `locate` or `scan` found. It needs matplotlib.

    A test shows its changed columns, `locate` each column's shift or a map on which the cells
    that differ are stippled, and `check` and `scan` their periods.

    Parameters
    ----------
    found : Result, or the Dataset that `locate` or `scan` returns
        Or any selection from `locate`'s.
    figure : matplotlib.figure.Figure, optional
        To draw on. By default it is a new pyplot figure, under a heading.

    Examples
    --------
    >>> import dkt, numpy as np
    >>> from matplotlib.figure import Figure
    >>> x, y = np.random.default_rng(0).normal(size=(2, 1000, 3))
    >>> figure = dkt.plot(dkt.locate(x, y + [0, 1, 0], rng=0), Figure())
    >>> len(figure.axes[0].patches)
    3
    """
    if isinstance(found, PrivateResult | RobustResult | Status):
        raise InputError(f"A {type(found).__name__} has nothing to draw. Print it instead.")
    if isinstance(found, ResultFields):
        return (timeline.plot_check if found.test == "check" else plots.plot_result)(found, figure)
    return (timeline.plot_scan if timeline.is_scan(found) else plots.plot_locations)(found, figure)
