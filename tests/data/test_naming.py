import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from dkt.data.levels import MISSING, SPAN, hash_levels
from dkt.data.naming import names_of
from dkt.data.opening import open_inputs, open_like
from dkt.data.schema import Schema
from dkt.options import DataOptions


def code(level):
    return int(hash_levels([level])[0]) % 2**SPAN


def frame(n=30_000):
    rng = np.random.default_rng(0)
    city = rng.choice(np.array(["Oslo", "Rome", None]), n)
    city[20_000:20_030] = "Bern"
    return pd.DataFrame({"size": rng.normal(size=n), "city": city})


def stored(kind, table, folder):
    if kind in ("parquet", "csv"):
        getattr(table, f"to_{kind}")(folder / f"t.{kind}", index=False)
        return folder / f"t.{kind}"
    if kind == "xarray":
        return xr.Dataset({name: ("row", values.to_numpy()) for name, values in table.items()})
    return dd.from_pandas(table, npartitions=3) if kind == "dask" else table


@pytest.mark.parametrize("kind", ["pandas", "dask", "parquet", "csv", "xarray"])
@pytest.mark.parametrize("nan_policy", ["auto", "omit"])
def test_levels_are_named_through_every_wrapper(kind, nan_policy, tmp_path):
    options = DataOptions(nan_policy=nan_policy)
    first = open_inputs({"x": frame()[["city", "size"]]}, options, match="features")
    later = open_like(Schema.of(first, options), "y", stored(kind, frame(), tmp_path), options)
    expected = {code("Bern"): "Bern", code("Rome"): "Rome", int(MISSING) % 2**SPAN: None}
    assert names_of(later.sources[0], "city", [*expected, code("Lima")]) == expected
    assert names_of(later.sources[0], "size", expected) == {}


def test_the_commoner_of_two_levels_names_their_code():
    words = pd.Series([f"w{i}" for i in range(2000)])
    codes = pd.Series(hash_levels(words) % 2**SPAN)
    shared = codes[codes.duplicated()].iloc[0]
    rare, common = words[codes == shared][:2]
    table = pd.DataFrame({"word": [rare] * 10 + [common] * 30})
    (source,) = open_inputs({"x": table}, DataOptions(), match="features").sources
    assert names_of(source, "word", [shared]) == {shared: common}
