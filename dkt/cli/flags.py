"""Every flag, by the name of its option. One that is not given keeps the library's default."""

from argparse import BooleanOptionalAction
from typing import Any

from dkt.cli.values import json_object, mark, per_column, scalar, several, sides

Flags = dict[str, dict[str, Any]]


def _value(metavar: str, help: str, type: Any = str, **more: Any) -> dict[str, Any]:
    return {"metavar": metavar, "help": help, "type": type, **more}


def _switch(help: str) -> dict[str, Any]:
    return {"action": "store_true", "help": help}


def _names(help: str) -> dict[str, Any]:
    return _value("NAME", f"{help}; repeat it for several", action="append")


READING: Flags = {
    "dim": _names("the dimension of the rows (default: draws, time or the first)"),
    "variables": _names("use only this variable or column"),
    "exclude": _names("leave out this variable or column"),
    "groups": _value("NAME", "the column or coordinate that labels the independent units"),
    "nan_policy": _value("HOW", "auto (gaps are part of the distribution), omit or raise"),
    "missing": _value(
        "VALUE", "a further value that means a gap; repeat it for several", mark, action="append"
    ),
    "absent_chunks": _value("HOW", "auto, fill or omit"),
    "storage_options": _value("JSON", "for fsspec: an object, or a file with one", json_object),
}

METHOD: Flags = {
    "design": _value(
        "NAME[:N]",
        "auto, hybrid, nystrom, fourier, block, random, diagonal, linear, cross, complete or "
        "thinned, "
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
    "tolerance": _value("SIZE", "test whether the effect size exceeds this", float),
    "scales": _value("VALUES", "pin the effect size's scales: numbers, JSON or a sketch"),
    "correction": _value("HOW", "max_t (family-wise) or fdr (false discovery rate)"),
    "like": _value("SKETCH", "use this sketch's features, so that the two can be compared"),
    "real_landmarks": _switch("let the sketch hold real rows, as its landmarks"),
    "seed": _value("N", "the seed of all draws (default: a fresh one)", int, dest="rng"),
}

GUARANTEE: Flags = {
    "epsilon": _value("NUMBER", "the privacy budget (required)", float, required=True),
    "delta": _value("NUMBER", "the slack in the privacy guarantee", float),
    "corrupted": _value("N", "the most rows that may be corrupt (required)", int, required=True),
    "center": _value("VALUES", "each column's public location: numbers, or JSON", per_column),
    "scale": _value("VALUES", "each column's public spread, likewise", per_column),
    "runs": _value("N", "how many runs of consecutive rows to resample", int),
    "unprotected_checkpoint": _switch("allow a checkpoint, which privacy does not cover"),
}

RUNNING: Flags = {
    "scheduler": _value("ADDRESS", "a Dask scheduler's address or file (default: local threads)"),
    "checkpoint": _value("PATH", "save progress here, and go on from it"),
    "progress": {"action": BooleanOptionalAction, "help": "a bar on stderr (default: if a tty)"},
    "allow_rows": _switch("save a sketch even if its sums could be solved for its rows"),
    "append": _switch("add to OUT only the rows appended to X since it was saved"),
    "state": _value("PATH", "keep the monitor here between calls", required=True),
    "batch": _switch("X is a new batch, and not a store that grows"),
    "watch": _value("SECONDS", "look again at this interval, until there is an alarm", float),
    "dry_run": _switch("print the plan and stop"),
    "json": _switch("print JSON"),
    "report": _value("FILE.html", "also write a self-contained page"),
    "out": _value("FILE.zarr", "also write every cell's result, to a new store"),
}

SECTIONS = {"reading": READING, "method": METHOD, "guarantee": GUARANTEE, "running": RUNNING}
