"""What `dkt.check` returns."""

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from dkt.kernels.distances import Floats
from dkt.report import timeline
from dkt.report.result import Result

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Check(Result):
    """A `Result` whose units are periods. Its measure of size is ``ratio``: it has no kernel, and
    so its ``effect_size`` is NaN.

    Attributes
    ----------
    ratio : float
        How many times further out today lies than the oddest ordinary period.
    n_periods : tuple
        How many periods it was set against, and how many it has itself.
    oddest : str
        The name of that ordinary period.
    timeline : array
        The same ratio for each of the sketch's periods, and last for today.
    """

    ratio: float = math.nan
    n_periods: tuple[int, ...] = ()
    oddest: str = ""
    timeline: Floats = field(default_factory=lambda: np.zeros(0))

    def _plain(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("ratio", "n_periods", "oddest", "timeline")}
        return super()._plain() | own

    def _record(self) -> dict[str, Any]:
        return super()._record() | {"timeline": self.timeline.tolist()}

    def to_dataset(self) -> "xr.Dataset":
        """Its figures, and the ``timeline`` along ``period``."""
        import xarray as xr

        own = {name: getattr(self, name) for name in ("pvalue", "reject", "statistic", "ratio")}
        about = {"verdict": self.verdict, "alpha": self.alpha, "summary": str(self)}
        return xr.Dataset(own | {"timeline": ("period", self.timeline)}, attrs=about)

    def plot(self) -> "Figure":
        """Draw how far out today lies, beside each of the sketch's periods."""
        return timeline.plot_check(self)

    def __repr__(self) -> str:
        return timeline.describe_check(self)
