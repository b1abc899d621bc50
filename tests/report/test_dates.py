"""Dates in place of row numbers, wherever the rows have them."""

import pandas as pd
import pytest
import xarray as xr
from matplotlib.figure import Figure

import dkt
from dkt.report.plots import plot_result

DAYS = pd.date_range("2020-01-01", periods=801)
EVERY_HUNDREDTH = tuple(DAYS[::100].strftime("%Y-%m-%d"))


def dates_of(x, y, **options):
    return list(dkt.mmd_test(x, y, rng=0, **options).drift_dates)


@pytest.fixture
def frame(rng):
    return pd.DataFrame({"size": rng.normal(size=801), "day": DAYS, "due": DAYS.shift(9)})


def test_the_drift_has_the_dates_of_a_column_an_index_or_text(frame, tmp_path):
    moved = frame.assign(size=frame["size"] + 1)
    moved.to_csv(tmp_path / "y.csv", index=False)
    assert dates_of(frame, tmp_path / "y.csv") == [EVERY_HUNDREDTH] * 2
    indexed = frame.set_index("day")[["size"]]
    assert dates_of(indexed, moved[["size"]]) == [EVERY_HUNDREDTH, ()]


def test_dates_follow_the_rows_that_are_kept_and_must_be_in_order(frame):
    gappy = frame.assign(size=(frame["size"] + 1).where(frame.index >= 400))
    shuffled, kept = dates_of(frame.sample(frac=1, random_state=0), gappy, nan_policy="omit")
    assert (shuffled, kept[::2]) == ((), EVERY_HUNDREDTH[4:])


def test_a_models_calendar_is_kept_through_a_save_and_a_plot(rng, tmp_path):
    pytest.importorskip("cftime")
    time = xr.date_range("2100-01-01", periods=481, calendar="360_day", use_cftime=True)
    x = xr.DataArray(rng.normal(size=481), {"time": time})
    dkt.mmd_test(x, x + 1, rng=0).save(tmp_path / "result")
    axes = plot_result(dkt.load(tmp_path / "result"), Figure()).axes[2]
    assert [tick.get_text() for tick in axes.get_xticklabels()][:2] == ["2100-01-01", "2100-05-01"]


def test_a_stretch_that_stands_out_is_named_by_its_dates(rng):
    hours = pd.date_range("2020-01-01", periods=128 * 24, freq="h")
    x, y = (pd.DataFrame({"size": rng.normal(size=len(hours))}, hours) for _ in "xy")
    y.loc["2020-02-10":"2020-02-11"] += 5
    (note,) = dkt.mmd_test(x, y, rng=0).notes
    assert note.startswith("The rows of y from 2020-02-10 to 2020-02-11 (960 to 1,008) stand far")
