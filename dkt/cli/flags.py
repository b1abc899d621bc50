"""Every flag, by the name of its option. One that is not given keeps the library's default."""

from argparse import BooleanOptionalAction
from typing import Any

from dkt.cli.values import json_object, scalar, several, sides

Flags = dict[str, dict[str, Any]]


def _value(metavar: str, help: str, type: Any = str, **more: Any) -> dict[str, Any]:
    return {"metavar": metavar, "help": help, "type": type, **more}


def _switch(help: str) -> dict[str, Any]:
    return {"action": "store_true", "help": help}


def _names(help: str) -> dict[str, Any]:
    return _value("NAME", f"{help}; repeat it for several", action="append")


READING: Flags = {
    "dim": _names("the dimension along which rows lie (default: the first)"),
    "variables": _names("use only this variable or column"),
    "exclude": _names("leave out this variable or column"),
    "groups": _value("NAME", "the column or coordinate that labels the independent units"),
    "nan_policy": _value("HOW", "auto (gaps are part of the distribution), omit or raise"),
    "absent_chunks": _value("HOW", "auto, fill or omit"),
    "storage_options": _value("JSON", "for fsspec: an object, or a file with one", json_object),
}

METHOD: Flags = {
    "design": _value(
        "NAME[:N]",
        "auto, nystrom, fourier, block, random, diagonal, linear, cross, complete or thinned, "
        "with its size if it has one, as in block:64",
    ),
    "kernel": _value("NAMES", "gaussian, laplace, imq, rq or matern_1.5_l2, with commas", sides),
    "bandwidth": _value(
        "VALUES", "auto, median, quantiles, or numbers with commas; for HSIC, X's/Y's", sides
    ),
    "standardize": {"action": BooleanOptionalAction, "help": "scale columns to unit spread"},
    "alpha": _value("LEVEL", "the rate of false alarms to allow", float),
    "order": _value("HOW", "auto, or independent if the order of the rows means nothing"),
    "paired": _switch("row i of X goes with row i of Y"),
    "resampling": _value("HOW", "auto, permutation, wild or parametric"),
    "n_resamples": _value("N", "how many resamples to draw", int),
    "sampler": _value("FILE.py:NAME", "draws from the model, given a Generator and a row count"),
    "combine": _value("HOW", "aggregate, bisection, bonferroni, fuse, max or mean"),
    "weights": _value("VALUES", "uniform, increasing, decreasing, centred or numbers", several),
    "normalize": _value("HOW", "before pooling: auto, true, false, rms or sigma", scalar),
    "nu": _value("NUMBER", "the sharpness of the soft maximum, for fuse", float),
    "seed": _value("N", "the seed of all draws (default: a fresh one)", int, dest="rng"),
}

RUNNING: Flags = {
    "scheduler": _value("ADDRESS", "a Dask scheduler's address or file (default: local threads)"),
    "checkpoint": _value("PATH", "save progress here, and go on from it"),
    "progress": {"action": BooleanOptionalAction, "help": "a bar on stderr (default: if a tty)"},
    "dry_run": _switch("print the plan and stop"),
    "json": _switch("print JSON"),
    "report": _value("FILE.html", "also write a self-contained page"),
}

SECTIONS = {"reading": READING, "method": METHOD, "running": RUNNING}
