from datetime import timedelta

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import dkt
from dkt.data import times
from dkt.data.opening import open_inputs
from dkt.options import Options

DAYS = pd.date_range("2020-01-01", periods=200)
VALUES = np.random.default_rng(0).normal(size=(200, 2))
FRAME = pd.DataFrame(VALUES, columns=["a", "b"])


def spanned(*inputs, memory="14D", match="features", public=False, **options):
    options = Options.of("test", {"memory": memory, **options})
    named = dict(zip("xy", inputs, strict=False))
    return open_inputs(named, options, match=match, public=public).memory


def series(dates):
    return xr.DataArray(VALUES, {"time": dates}, ("time", "cell"), "v")


@pytest.mark.parametrize(
    "memory", [14, np.int64(14), "14D", "2W", "336h", timedelta(14), np.timedelta64(14, "D")]
)
def test_each_spelling_gives_rows(memory):
    assert spanned(series(DAYS), memory=memory) == 14


@pytest.mark.parametrize(
    "memory", [-1, 2.5, True, "14", "1M", timedelta(-1), np.timedelta64("NaT")]
)
def test_other_values_are_refused(memory):
    with pytest.raises(dkt.InputError, match="whole number of rows"):
        spanned(series(DAYS), memory=memory)


@pytest.mark.parametrize("other", [{"groups": "time.year"}, {"order": "independent"}])
def test_memory_needs_ordered_rows(other):
    with pytest.raises(dkt.InputError, match="Leave one out"):
        spanned(series(DAYS), **other)


@pytest.mark.parametrize("calendar", ["standard", "360_day", "noleap"])
def test_any_calendar_in_memory_or_stored(calendar, tmp_path):
    data = series(xr.date_range("1850-01-01", periods=200, freq="12h", calendar=calendar))
    data.to_zarr(tmp_path / "a.zarr", consolidated=False)
    assert spanned(data) == spanned(tmp_path / "a.zarr") == spanned(data[::-1]) == 28


def test_each_table_gives_its_times(tmp_path):
    indexed, dated = FRAME.set_index(DAYS), FRAME.assign(day=DAYS)
    indexed.to_parquet(tmp_path / "index.parquet")
    dated.to_parquet(tmp_path / "column.parquet")
    dated.to_csv(tmp_path / "column.csv", index=False)
    frames = [indexed, indexed.a, indexed.to_period(), dd.from_pandas(indexed, 3), dated]
    assert [spanned(table) for table in [*frames, *tmp_path.iterdir()]] == [14] * 8
    assert spanned(dated, variables="a") == 14


def test_the_densest_stretch_of_the_densest_input_counts(monkeypatch):
    days = np.sort(np.random.default_rng(1).integers(0, 150, 200))
    near = np.argwhere(abs(days[:, None] - days) <= 14)
    uneven, most = series(DAYS[days]), np.ptp(near, axis=1).max()
    assert spanned(series(DAYS), uneven) == most
    monkeypatch.setattr(times, "_MOST_SLICES", 50)
    assert most <= spanned(uneven) < most + 8


def test_several_rows_at_each_time():
    assert spanned(series(DAYS), dim=["time", "cell"]) == 29
    with pytest.raises(dkt.InputError, match="not in the order of their times"):
        spanned(series(DAYS), dim=["cell", "time"])


def test_rows_that_go_together_share_their_times():
    assert spanned(VALUES, series(DAYS), match="rows") == 14
    with pytest.raises(dkt.InputError, match="rows of y have no times"):
        spanned(series(DAYS), VALUES)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (FRAME.assign(sent=DAYS, came=DAYS), "several columns of dates: sent, came"),
        (FRAME.assign(day=DAYS.where(DAYS.day > 1)), "have no time"),
    ],
)
def test_unclear_times_are_refused(table, message):
    with pytest.raises(dkt.InputError, match=message):
        spanned(table)


def test_a_private_test_takes_times_from_an_index_alone():
    assert spanned(FRAME.set_index(DAYS), series(DAYS), public=True) == 14
    for rows in (FRAME.assign(day=DAYS), series(DAYS).swap_dims(time="row")):
        with pytest.raises(dkt.InputError, match="part of its rows"):
            spanned(rows, public=True)


def test_against_a_sketch():
    reference = dkt.sketch(series(DAYS), rng=0)
    notes = dkt.mmd_test(reference, series(DAYS), memory="3D", rng=0).notes
    assert "The stated memory spans up to 3 rows." in notes
    with pytest.raises(dkt.InputError, match="keeps no times"):
        dkt.mmd_test(reference, reference, memory="3D")
