import json

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose

import dkt
from dkt.cli import main
from dkt.engine.checkpoints import Checkpoint
from dkt.report.html import page

START = pd.Timestamp("2024-01-01")


def day(number, n=80, seed=0):
    """The weather swings from day to day, and the other columns do not."""
    rng = np.random.default_rng([seed, number])
    return pd.DataFrame(
        {
            "date": START + pd.Timedelta(days=number),
            "weather": rng.normal(2 * rng.normal(), size=n),
            "steady": rng.normal(size=n),
            "shop": rng.choice([*"abc"], n),
        }
    )


def days(*numbers):
    return pd.concat(map(day, range(*numbers)), ignore_index=True)


def sums(sketch):
    own = sketch._history.sums
    return np.column_stack([own[name] for name in sorted(own.names)])


@pytest.fixture(scope="module")
def reference():
    return dkt.sketch(days(40), by="date", rng=0)


def test_each_column_is_judged_by_its_own_swings(reference):
    today = day(40)
    assert not dkt.check(reference, today.assign(weather=today.weather + 1.5)).reject
    result = dkt.check(reference, changed := today.assign(steady=today.steady + 1.5))
    assert isinstance(result, dkt.Result) and result.pvalue == 1 / 41 and result.ratio > 1.5
    assert [f.columns for f in result.findings] == [("steady",)]
    assert dkt.check(reference, changed.drop(columns="date")).ratio == result.ratio
    assert dkt.check(reference, changed, tolerance=0.99 * result.ratio).reject
    calm = dkt.check(reference, changed, tolerance=1.01 * result.ratio)
    assert calm.verdict == "no difference" and not calm.findings


def test_the_ranks_are_uniform_as_each_period_takes_its_turn_as_today(reference):
    """So the level is exact: no step tells the new period from the others."""
    history, ranks = reference._history.take(slice(20)), []
    for today in range(20):
        others = type(reference)(history.take(np.arange(20) != today))
        ranks.append(dkt.check(others, day(today)).pvalue * 20)
    for rank in np.unique(np.round(ranks)):  # periods that tie share their highest rank
        assert (np.round(ranks) <= rank).sum() == rank
    assert len({*ranks}) > 15


def test_too_few_periods_are_refused_with_the_number_needed(reference):
    with pytest.raises(dkt.InputError, match=r"has 40 periods, and alpha=0\.01 needs 99"):
        dkt.check(reference, day(40), alpha=0.01)
    assert dkt.check(reference, days(40, 42), alpha=0.01).n_periods == (40, 2)


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda rows: rows[:60], "The number of rows is 60, against 80"),
        (lambda rows: pd.concat([rows[:50], rows[:30]]), "distinct rows are repeated"),
        (lambda rows: day(39).assign(date=rows.date), "those of 2024-02-09 over again"),
    ],
)
def test_lost_and_repeated_rows(reference, edit, words):
    first = dkt.check(reference, edit(day(40))).findings[0]
    assert first.kind == "volume" and words in str(first)


@pytest.mark.parametrize("container", ["frame", "csv"])
@pytest.mark.parametrize(
    ("edit", "column"),
    [
        (lambda rows: rows.assign(extra=1.0), "extra"),
        (lambda rows: rows.drop(columns="weather"), "weather"),
        (lambda rows: rows.assign(weather="warm"), "weather"),
        (lambda rows: rows.assign(shop=rows.steady), "shop"),
    ],
)
def test_the_other_columns_are_checked_beside_one_that_does_not_match(
    reference, edit, column, container, tmp_path
):
    def findings(rows):
        if container == "csv":
            rows.to_csv(rows := tmp_path / "today.csv", index=False)
        return [(f.kind == "schema", f.columns) for f in dkt.check(reference, rows).findings]

    today = edit(day(40))
    assert findings(today) == [(True, (column,))]
    assert findings(today.assign(steady=today.steady + 3))[1:] == [(False, ("steady",))]


def test_today_need_not_hold_the_times_that_made_the_periods():
    result = dkt.check(dkt.sketch(days(25), by="1D", rng=0), day(25)[:1].drop(columns="date"))
    assert [f.kind for f in result.findings] == ["volume"]


def test_a_day_is_not_its_own_reference(reference):
    result = dkt.check(reference, day(7).assign(steady=0.0))
    assert result.n_periods == (39, 1) and result.reject and "2024-01-08" in result.notes[-1]


def test_sums_owe_nothing_to_order_batches_or_files(reference, tmp_path):
    shuffled = days(40).sample(frac=1, random_state=0)
    shuffled.to_parquet(tmp_path / "x.parquet", row_group_size=700)
    parts = [dkt.sketch(days(*ends), like=reference) for ends in ((25, 40), (0, 25))]
    for other in (dkt.sketch(tmp_path / "x.parquet", like=reference), sum(parts)):
        assert_allclose(sums(other), sums(reference), atol=1e-9)
        assert (other.periods == pd.date_range(START, periods=40)).all()


@pytest.mark.parametrize(
    "spelt", [pd.Series.copy, np.array, list, lambda d: da.from_array(d.values, 999)]
)
def test_labels_may_come_as_an_array(reference, spelt):
    rows = days(40)
    labels = spelt(rows.pop("date"))
    other = dkt.sketch(rows, by=labels, rng=0)
    assert (other.periods == reference.periods).all()
    assert_allclose(sums(other), sums(reference))
    with pytest.raises(dkt.InputError, match="by has 3,200 labels for the 80 rows"):
        dkt.sketch(rows[:80], like=other, by=labels)


def test_more_periods_than_a_short_integer_counts():
    hours = np.random.default_rng(0).permutation(80_000) // 2
    data = xr.Dataset({"v": ("row", da.from_array(hours * 1.0, 30_000)), "hour": ("row", hours)})
    history = dkt.sketch(data, by="hour", dim="row", rng=0)._history
    centre = history.basis.encoding.spaces[0].scaling.centre
    assert_allclose(history.sums["moments"][:, 1] / 2 + centre, np.arange(40_000), atol=1e-6)


def test_periods_are_added_and_dropped_but_never_counted_twice(reference):
    rolled = (reference + dkt.sketch(day(40), like=reference)).last(30)
    assert_allclose(sums(rolled), sums(dkt.sketch(days(11, 41), like=reference)))
    for again in (day(39)[:50], day(39).drop(columns="date")):
        with pytest.raises(dkt.InputError, match="2024-02-09, which would count twice"):
            rolled + dkt.sketch(again, like=reference)
    with pytest.raises(dkt.InputError, match="do not belong together"):
        rolled + dkt.sketch(days(50, 60), by="date")


def test_too_many_sums_are_refused(reference, monkeypatch):
    today = dkt.sketch(day(40), like=reference)
    monkeypatch.setattr("dkt.questions.periods.history.MOST_FEATURE_SUMS", sums(reference).size)
    with pytest.raises(dkt.InputError, match="41 periods of"):
        reference + today


def test_extending_completes_a_period_and_brings_back_none_that_was_dropped(reference):
    partial = dkt.sketch(days(42)[:-30], like=reference).last(10)
    grown = partial.extended(days(45))
    assert_allclose(sums(grown), sums(dkt.sketch(days(32, 45), like=reference)))
    assert_allclose(sums(grown.extended(day(44))), sums(grown))
    with pytest.raises(dkt.InputError, match="already, with other rows"):
        grown.extended(day(44)[:10])


def test_new_levels_that_last_are_told(reference):
    later = reference + dkt.sketch(days(40, 45).replace({"a": "new"}), like=reference)
    assert "afresh" not in repr(reference)
    assert "of shop that the sketch" in dkt.check(later, day(45)).notes[0]


def test_saving(reference, tmp_path):
    stray = reference + dkt.sketch(day(40, n=1), like=reference)
    stray.save(tmp_path / "ref")
    loaded = dkt.load(tmp_path / "ref")
    own, saved = reference._history.sums, loaded.last(41)._history.sums
    counted = np.s_[:40, : reference._history.basis.channels[0].book.places.segments]
    assert_allclose(saved["tallies"][counted], own["tallies"][counted])
    assert 0 < np.abs(saved["scaled"][:40] - own["scaled"]).max() < 8  # of 80 rows
    assert sums(loaded)[40].sum() == 1  # its count alone
    result = dkt.check(tmp_path / "ref", day(41).replace({"a": "<z>"}))
    assert "'a'" in str(result) and "<z>" in str(result) and "<z>" not in page(result)
    result.save(tmp_path / "result")
    assert dkt.load(tmp_path / "result").to_json() == result.to_json()
    with pytest.raises(dkt.InputError, match="allow_rows"):
        dkt.sketch(np.arange(300.0), by=1).save(tmp_path / "rows")
    with pytest.raises(dkt.InputError, match="check, scan and Monitor"):
        dkt.mmd_test(tmp_path / "ref", day(41))


def test_runs_that_break_only_a_relation_between_variables():
    def runs(seed, count, offset=0.0):
        values = np.random.default_rng(seed).normal(size=(12, count))
        values[0] = values[1] + values[2] + 1e-4 * values[0] + offset
        return xr.DataArray(values, {"name": [*"abcdefghijkl"]}, ("name", "member"), "v")

    ensemble = dkt.sketch(runs(0, 60), by="member", rng=0)
    assert not dkt.check(ensemble, runs(1, 3), alpha=0.01).reject
    (finding,) = dkt.check(ensemble, runs(1, 3, 1e-3), alpha=0.01).findings
    assert finding.kind == "joint" and all(f"v[name={name}]" in str(finding) for name in "abc")
    assert dkt.check(ensemble, runs(1, 3, 1e-2).isel(member=0)).reject


def test_scan_places_an_odd_period_and_a_change():
    rows = days(60)
    assert dkt.scan(rows, by="date", rng=0).attrs["verdict"] == "no difference"
    rows.loc[rows.date == "2024-01-11", "steady"] = np.nan
    rows.loc[rows.date >= "2024-02-10", "shop"] = rows.shop.replace("c", "d")
    found = dkt.scan(rows.sample(frac=1, random_state=0), by="date", rng=0)
    odd, change = (found.sel(period=found[name]).squeeze() for name in ("odd", "change"))
    assert odd.period == np.datetime64("2024-01-11") and "steady is missing" in odd.findings.item()
    assert change.period == np.datetime64("2024-02-10") and change.columns == "shop"
    assert ((found.pvalue_adjusted <= 0.05) == (found.odd | found.change)).all()
    assert "2024-02-10" in page(found)


def test_a_wild_period_hides_no_change_among_many_columns():
    cells = np.random.default_rng(0).normal(size=(200, 600)).cumsum(axis=0)
    cells[120:, 400] += 25
    cells[30] -= 1e4
    found = dkt.scan(cells, by=1, rng=0)
    assert found.period[found.change].item() == 120


def test_a_value_for_each_day_counts_as_one_draw():
    rows = days(60)
    prices = np.random.default_rng(0).normal(size=60)
    prices[30] = 0.0  # the only round number
    rows["price"] = prices.repeat(80)
    assert dkt.scan(rows, by="date", rng=0).attrs["verdict"] == "no difference"


def test_a_killed_scan_goes_on(tmp_path, monkeypatch):
    rows = np.random.default_rng(0).normal(size=(40_000, 2))
    store = zarr.create_array(tmp_path / "x", data=rows, chunks=(4000, 2))
    monkeypatch.setattr("dkt.engine.tasks._MB", 2**10)
    monkeypatch.setattr("dkt.passes.channels.ChannelPass.items_held", 4800)
    save, saves = Checkpoint._save, []

    def dying(self):
        save(self)
        saves.append(self._passes[-1].done)
        if len(saves) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoint, "_save", dying)
    with pytest.raises(KeyboardInterrupt):
        dkt.scan(store, by=1000, checkpoint=tmp_path / "saved")
    resumed = dkt.scan(store, by=1000, checkpoint=tmp_path / "saved")
    assert saves == sorted(set(saves)) and len(saves) > 3
    xr.testing.assert_allclose(resumed, dkt.scan(store, by=1000, rng=int(resumed.seed)))


def test_the_monitor_sees_a_gross_change_at_once_and_adds_up_a_small_one(reference, tmp_path):
    status = dkt.Monitor(reference).update(day(40).assign(steady=0.0, weather=0.0))
    assert (status.alarm, status.alarm_batch) == (True, 0)
    monitor = dkt.Monitor(reference)
    assert not monitor.catch_up(days(51)).alarm and monitor.status.n_rows == 800
    monitor.save(tmp_path / "state")
    monitor = dkt.Monitor.resume(tmp_path / "state", reference)
    later = days(50, 75).assign(steady=lambda rows: rows.steady + 0.25)
    status = monitor.catch_up(pd.concat([days(50), later]))
    assert status.alarm and status.alarm_row > 800 + 3 * 80 and abs(status.change_row - 800) <= 320
    for short, alpha in ((reference.last(19), 0.01), (reference.last(20), 1e-9)):
        with pytest.raises(dkt.InputError, match="periods"):
            dkt.Monitor(short, alpha=alpha)


def test_the_daily_job_from_the_command_line(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    days(25).to_parquet("history.parquet")
    day(25).to_parquet("good.parquet")
    day(26).assign(steady=np.nan).to_parquet("bad.parquet")
    for line, code in [
        ("sketch history.parquet ref --by date --seed 0", 0),
        ("check ref good.parquet", 0),
        ("sketch good.parquet ref --append --last 25", 0),
        ("scan ref --report scan.html", 0),
        ("check ref bad.parquet --alpha 0.01", 2),
    ]:
        assert main(line.split()) == code
    capsys.readouterr()
    assert main(["check", "ref", "bad.parquet", "--json", "--report", "bad.html"]) == 1
    printed = json.loads(capsys.readouterr().out)
    assert printed["inputs"] == ["2024-01-02 to 2024-01-26", "2024-01-27"]
    assert printed["findings"][0]["kind"] == "gaps" and printed["ratio"] > 1
    assert main(["scan", "history.parquet", "--by", "1D", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["periods"][3]["period"] == "2024-01-04"
