"""Open any of dkt's own files."""

import os
from typing import Any

from dkt.engine.scoring import Scorer
from dkt.inference.drift import Drift
from dkt.questions.monitoring import READERS, Monitor
from dkt.questions.periods.formats import PERIODS, history_from
from dkt.questions.sketches.api import PeriodSketch, Sketch
from dkt.questions.sketches.formats import SKETCH, sketch_from
from dkt.report.fields import KernelResult
from dkt.report.findings import Finding
from dkt.report.periods import Check
from dkt.report.result import PooledKernel, PrivateResult, Remote, Result, RobustResult, Status
from dkt.store import results
from dkt.store.container import Place, Record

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
    tree["findings"] = tuple(map(Finding.from_tree, tree.get("findings", ())))
    return (Check if tree["test"] == "check" else Result)(
        **tree, _scorer=witness and Scorer.from_tree(witness)
    )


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
            SKETCH: lambda record: Sketch(sketch_from(record)),
            PERIODS: lambda record: PeriodSketch(history_from(record)),
            **dict.fromkeys(READERS, lambda r: Monitor._of(READERS[r.kind](r), place)),
        }
    )
