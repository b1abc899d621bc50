"""Periods, compared like with like."""

import re

import numpy as np
import pandas as pd
import pytest

import dkt
from dkt.errors import InputError


def days(seed, start, count, web=0.3, rows=150):
    rng, dates = np.random.default_rng(seed), pd.date_range(start, periods=count).repeat(rows)
    channel = np.where(rng.random(len(dates)) < web, "web", "store")
    amount = 20.0 * (channel == "web") + rng.normal(size=len(dates))
    wait = 8.0 * (dates.day_of_week > 4) + rng.normal(size=len(dates))
    return pd.DataFrame({"date": dates, "channel": channel, "amount": amount, "wait": wait})


HISTORY = days(0, "2024-01-01", 63)
GIVEN = ["channel", "date.weekday"]


@pytest.fixture(scope="module")
def reference():
    return dkt.sketch(HISTORY, by="date", given=GIVEN, rng=0)


def test_a_changed_mix_raises_no_alarm(reference):
    todays = [days(seed, f"2024-03-{seed + 4}", 1, web=0.8) for seed in range(1, 8)]
    assert dkt.check(dkt.sketch(HISTORY, by="date", exclude="channel", rng=0), todays[0]).reject
    assert sum(dkt.check(reference, today).reject for today in todays) <= 1


def test_a_change_within_a_stratum_is_named(tmp_path):
    dkt.sketch(HISTORY, by="date", given="channel", rng=0).save(tmp_path / "saved")
    today = days(9, "2024-03-04", 1, web=0.2)
    today.loc[today.channel == "web", "amount"] += 1.2
    first = dkt.check(tmp_path / "saved", today).findings[0]
    assert (first.columns, first.segment) == (("amount",), {"channel": "web"})
    means = [own.amount[own.channel == "web"].mean() for own in (HISTORY, today)]
    assert [first.before, first.after] == pytest.approx(means, abs=0.01)  # a saved sum is rounded


def test_a_weekday_is_set_against_its_own_kind(reference):
    monday = days(10, "2024-03-04", 1).assign(wait=lambda own: own.wait + 0.6)
    first = dkt.check(reference, monday).findings[0]
    assert first.columns == ("wait",)
    assert first.before == pytest.approx(0, abs=0.1)


def test_a_new_stratum_is_reported_and_a_window_rolls(reference):
    today = days(11, "2024-03-04", 1)
    today.loc[:19, ["channel", "amount"]] = "phone", 99.0
    rolled = (reference + dkt.sketch(days(12, "2024-03-05", 7), like=reference)).last(60)
    result = dkt.check(rolled, today)
    assert not result.reject
    assert "channel is 'phone' and date.weekday is 0, so 20 rows were not" in result.notes[-1]


def test_scan_sees_past_a_season():
    rng, dates = np.random.default_rng(13), pd.date_range("2021", periods=730).repeat(20)
    load = 10 * np.sin(2 * np.pi * dates.day_of_year / 365) + rng.normal(size=len(dates))
    table = pd.DataFrame({"date": dates, "load": load + 2.0 * (dates == "2021-04-10")})
    found = dkt.scan(table, by="date", given="date.month", rng=0)
    assert found.period[found.odd | found.change].values == np.datetime64("2021-04-10")
    one_year = dkt.scan(table[: 20 * 420], by="date", given="date.month", rng=0)
    assert not one_year.change.any()
    table["load"] += 6.0 * (dates >= "2022-03-01")  # half of it passes for the season
    found = dkt.scan(table, by="date", given="date.month", rng=0)
    assert [*found.period[found.change].values] == [np.datetime64("2022-03-01")]


def test_the_number_of_rows_is_set_against_that_of_the_same_weekday():
    history = HISTORY[(HISTORY.date.dt.day_of_week < 5) | (HISTORY.index % 3 == 0)]
    short, reference = days(14, "2024-03-04", 1)[:100], dkt.sketch(history, by="date", rng=0)
    assert not dkt.check(reference, short).reject
    first = dkt.check(dkt.sketch(history, by="date", given=GIVEN, rng=0), short).findings[0]
    assert (first.kind, first.before, first.after) == ("volume", 150, 100)


def parcels(seed, first, count, heavier=0.0, dearer=0.0, spread=1.0, swing=0.1):
    rng, day = np.random.default_rng(seed), np.arange(count).repeat(200)
    weight = spread * rng.normal(size=len(day)) + heavier + swing * rng.normal(size=count)[day]
    price, wait = np.array([3 * weight + dearer, 2 * np.sin(weight)]) + rng.normal(
        size=(2, len(day))
    )
    return pd.DataFrame({"day": first + day, "weight": weight, "price": price, "wait": wait})


def test_a_number_that_moves_explains_what_follows_it(tmp_path):
    dkt.sketch(parcels(0, 0, 50), by="day", given="weight", rng=0).save(saved := tmp_path / "saved")
    results = [dkt.check(saved, parcels(seed, 50, 1, seed / 5)) for seed in range(1, 9)]
    assert not any(result.reject for result in results) and "comes near" in results[-1].notes[-1]
    first = dkt.check(saved, parcels(9, 50, 1, 0.2, dearer=0.8)).findings[0]
    assert first.columns == ("price",)
    with pytest.raises(InputError, match="weight as numbers, but in today it holds text"):
        dkt.check(saved, parcels(9, 50, 1).assign(weight="heavy"))


def test_scan_sees_past_a_number_of_each_day():
    rows = parcels(0, 0, 80, spread=0, swing=1)
    rows["price"] += 1.2 * (rows.day == 20) + 0.4 * (rows.day >= 55)
    found = dkt.scan(rows, by="day", given="weight", rng=0)
    assert [np.flatnonzero(found[name]).tolist() for name in ("odd", "change")] == [[20], [55]]
    now, was = map(float, re.findall(r"-?\d+\.\d+", found.findings.values[55])[:2])
    assert now - was == pytest.approx(0.4, abs=0.08)


def test_refusals(reference):
    with pytest.raises(InputError, match="by its name"):
        dkt.sketch(HISTORY, by="date", given=HISTORY.channel)
    with pytest.raises(InputError, match="The sketch was made given channel, date"):
        dkt.check(reference, HISTORY[:150], given="channel")
    with pytest.raises(InputError, match="given names 'channel', but today has no such"):
        dkt.check(reference, HISTORY[:150].drop(columns="channel"))
