"""Kernel hypothesis tests that stream chunked data through Dask.

Names are imported on first use, so that ``import dkt`` and ``dkt --help`` are instant.
"""

import importlib
from typing import Any

from dkt.designs import DESIGNS
from dkt.errors import InputError
from dkt.version import __version__

_MODULES = {
    "api": ("mmd_test", "hsic_test", "ksd_test", "mmd", "hsic", "ksd", "plan"),
    "presets": ("mmdagg", "mmdfuse", "ksdagg", "mmdagginc", "hsicagginc", "ksdagginc"),
    "questions.bounded.api": ("dpmmd", "dphsic", "dcmmd", "dchsic"),
    "questions.locating": ("locate",),
    "questions.sketches.api": ("sketch", "Sketch"),
    "questions.periods.checking": ("check",),
    "questions.periods.scanning": ("scan",),
    "questions.monitoring": ("Monitor",),
    "loading": ("load",),
    "designs": tuple(kind.__name__ for kind in DESIGNS.values()),
    "discrepancies.model": ("Gaussian",),
    "report.result": ("Result", "PrivateResult", "RobustResult"),
    "report.findings": ("Finding",),
    "report.presenting": ("describe", "plot"),
    "report.html": ("write_report",),
    "engine.cost": ("Plan",),
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}

__all__ = ["InputError", "__version__"]
__all__ += list(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "datasets":
        return importlib.import_module("dkt.datasets")
    if name in _HOMES:
        return getattr(importlib.import_module(f"dkt.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'dkt' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "datasets"]
