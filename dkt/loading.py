"""Open any of dkt's own files."""

import os
from typing import Any

from dkt.inference.witness import Drift
from dkt.report.fields import KernelResult
from dkt.report.result import PooledKernel, PrivateResult, Remote, Result, RobustResult, Status
from dkt.run.scoring import Scorer
from dkt.run.streams import formats
from dkt.store import results
from dkt.store.container import Place, Record
from dkt.streams import Monitor, Sketch

_PLAIN = {"private": PrivateResult, "robust": RobustResult, "status": Status}


def _result(record: Record) -> Any:
    tree = results.tree_of(record)
    form = tree.pop("form")
    if form == "estimate":
        return tree["value"]
    if "kernels" in tree:
        kind = KernelResult if form == "test" else PooledKernel
        tree["kernels"] = tuple(kind(**kernel) for kernel in tree["kernels"])
    if form != "test":
        return _PLAIN[form](**tree)
    tree["null_distribution"].flags.writeable = False
    tree["effect"], witness = results.effect_from(tree["effect"]), tree.pop("witness")
    tree["drift"] = tuple(Drift(**drift) for drift in tree["drift"])
    return Result(**tree, _scorer=witness and Scorer.from_tree(witness))


def load(path: str | os.PathLike[str], *, storage_options: Remote = None) -> Any:
    """Read and check the result, `Sketch` or `Monitor` that was saved at a path or URL.

    Examples
    --------
    >>> import dkt, numpy as np, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     dkt.sketch(np.random.default_rng(0).normal(size=(5000, 32)), rng=0).save(folder)
    ...     dkt.load(folder).n_rows
    5000
    """
    place = Place(path, storage_options)
    return place.read(
        {
            results.RESULT: _result,
            formats.SKETCH: lambda record: Sketch(formats.sketch_from(record)),
            formats.MONITOR: lambda record: Monitor._of(formats.monitor_from(record), place),
        }
    )
