"""Read tables back as the engine would."""

from uuid import uuid4

import numpy as np
import pandas as pd
from dask.delayed import Delayed
from dask.task_spec import Task, TaskRef

from dkt.data.levels import hash_levels, signs
from dkt.data.schema import Purpose
from dkt.options import DataOptions


def opened(*tables, match="features", public=False, **options):
    from dkt.data.tables.opening import open_tables  # which needs pyarrow

    inputs = dict(zip("xy", tables, strict=False))
    return open_tables(inputs, DataOptions(**options), Purpose(match, public))


def numbers(source, start=0, stop=None):
    """Rows of a source, read in a task on the current scheduler."""
    read, inputs = source.rows(start, source.n_rows if stop is None else stop)

    def gather(*values):
        return np.concatenate([block.copy() for block in read(*values)])

    key = f"gather-{uuid4().hex}"
    graph = {**source.graph(), **{task.key: task for task in inputs}}
    graph[key] = Task(key, gather, *(TaskRef(task.key) for task in inputs))
    return Delayed(key, graph).compute()


def rows_of(table, **options):
    return numbers(opened(table, **options).sources[0])


def encode_levels(values):
    return signs(hash_levels(values))


def names_of(source):
    return [variable.name for variable in source.variables]


def orders(n=60, seed=0):
    """A small table with a key, a date, text, numbers, gaps and booleans."""
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "id": np.arange(n) + 1,
            "date": pd.date_range("2024-01-01", periods=n, freq="7h"),
            "city": rng.choice(np.array(["Zürich", "New York", "Oslo, NO", None]), n),
            "amount": (rng.normal(size=n) * 3000).round(2),
            "count": rng.integers(0, 50, n),
            "rate": np.where(rng.random(n) < 0.2, np.nan, rng.random(n).round(3)),
            "paid": rng.random(n) < 0.5,
        }
    )
