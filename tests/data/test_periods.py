import numpy as np
import pandas as pd
import pytest
import xarray as xr

import dkt
from dkt.data.opening import open_inputs
from dkt.data.periods import periods_of
from dkt.engine.pilot import fetch
from dkt.options import DataOptions

TIMES = pd.date_range("2023-12-28", periods=200, freq="5h")
FRAME = pd.DataFrame({"t": TIMES, "v": np.sin(np.arange(200)), "shop": [*"ab"] * 100})


def found(data, by, **options):
    opened = open_inputs({"x": data}, DataOptions(by=by, **options), match="features")
    periods = periods_of(opened.periods, "x")
    codes = fetch(periods.codes, [range(periods.codes.n_rows)])[:, 0].astype(int)
    assert (np.bincount(codes) == periods.counts).all()
    labels = periods.labels.astype("M8[s]") if periods.kind == "date" else periods.labels
    return labels[codes], [variable.name for variable in opened.sources[0].variables]


@pytest.mark.parametrize("container", ["frame", "csv", "parquet", "dataset", "netcdf"])
@pytest.mark.parametrize(
    ("by", "expected"),
    [
        ("1D", TIMES.floor("D")),
        ("t.date", TIMES.floor("D")),
        ("t.12h", TIMES.floor("12h")),
        ("1W", TIMES.to_period("W").start_time),
        ("1M", TIMES.to_period("M").start_time),
        ("t.year", TIMES.year),
        ("shop", FRAME.shop),
    ],
)
def test_rows_in_any_order_get_the_labels_that_pandas_gives(container, by, expected, tmp_path):
    order = np.random.default_rng(0).permutation(200)
    data = FRAME.iloc[order].reset_index(drop=True)
    if container in ("csv", "parquet"):
        getattr(data, f"to_{container}")(data := tmp_path / f"x.{container}", index=False)
    elif container != "frame":
        data = xr.Dataset({name: ("row", data[name].to_numpy()) for name in data})
        if container == "netcdf":
            data.to_netcdf(data := tmp_path / "x.nc")
    labels, names = found(data, by)
    assert (labels == np.asarray(expected)[order]).all()
    assert ("shop" in names) == (by != "shop")


def test_days_are_local_and_may_come_from_the_index():
    local = TIMES.tz_localize("America/New_York")
    labels, _ = found(FRAME[["v"]].set_index(local), "1D")
    assert (labels == TIMES.floor("D")).all()


def test_files_are_periods_even_where_rows_are_omitted(tmp_path):
    for number in (2, 10):
        FRAME[:number].assign(v=[np.nan, *[1.5] * (number - 1)]).to_csv(tmp_path / f"{number}.csv")
    labels, _ = found(tmp_path, "file", nan_policy="omit", variables="v")
    assert [*labels] == ["2.csv"] + ["10.csv"] * 9


def test_a_model_calendar_and_a_dimension_of_members():
    time = xr.date_range("2000-02-29", periods=4, calendar="360_day", use_cftime=True)
    runs = xr.DataArray(np.ones((3, 4, 2)), {"time": time}, ("cell", "time", "member"))
    assert [*found(runs, "1M")[0]] == ["2000-02"] * 2 + ["2000-03"] * 2
    assert found(runs, "1D")[0][1] == "2000-02-30"
    assert [*found(runs, "member")[0]] == [0] * 4 + [1] * 4


@pytest.mark.parametrize(
    ("data", "by", "words"),
    [
        (FRAME.assign(t=FRAME.t.where(FRAME.v > 0)), "1D", "belong to no period"),
        (FRAME.assign(u=FRAME.t), "1D", "by='t.1D'"),
        (FRAME, "v.year", "holds no dates"),
        (FRAME, "t.yaer", "dates do not have"),
    ],
)
def test_refusals(data, by, words):
    with pytest.raises(dkt.InputError, match=words):
        found(data, by)
