"""Two samples, compared like with like."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import dkt
from benchmarks import given_problems as problems
from dkt.errors import InputError


def orders(seed, n, shares, web=0.0):
    rng = np.random.default_rng(seed)
    channel = rng.choice(["web", "store", "phone"], n, p=shares)
    usual = pd.Series(channel).map({"web": 10 + web, "store": 25, "phone": 4}).to_numpy()
    return pd.DataFrame(
        {"channel": channel, "amount": usual + rng.normal(size=n), "wait": rng.normal(size=n)}
    )


X, Y = orders(0, 1500, [0.5, 0.4, 0.1]), orders(1, 1200, [0.2, 0.8, 0])


def test_a_changed_mix_raises_no_alarm_and_a_lone_stratum_is_reported():
    assert dkt.mmd_test(X, Y, exclude="channel", rng=0).effect_size > 0.05
    result = dkt.mmd_test(X, Y, given="channel", rng=0)
    alone = (X.channel == "phone").sum()
    assert result.verdict == "no difference"
    assert result.confidence_interval().high < 0.02
    assert result.n_used == (len(X) - alone, len(Y))
    assert f"Only x has channel phone, so {alone} of its rows were not compared." in result.notes


def test_a_lone_stratum_is_not_compared():
    wild = X.assign(wait=X.wait + 3 * (X.channel == "phone"))
    assert not dkt.mmd_test(wild, Y, given="channel", rng=0).reject


def test_the_effect_is_of_what_is_left():
    """In one mix, and without what it explains, this is the plain comparison of the noise."""
    shifted = Y.assign(amount=Y.amount + 1)
    noise = [
        own.assign(amount=own.amount - own.channel.map({"web": 10, "store": 25, "phone": 4}))
        for own in (X, shifted)
    ]
    expected = dkt.mmd_test(*noise, exclude="channel", rng=0).effect_size
    low, high = dkt.mmd_test(X, shifted, given="channel", rng=0).confidence_interval()
    assert 0.6 * expected < low < expected < high


def test_every_container_gives_one_answer(tmp_path):
    expected = dkt.mmd_test(X, Y, given="channel", rng=0)
    X.to_csv(tmp_path / "x.csv", index=False)
    Y.to_parquet(tmp_path / "y.parquet")
    sets = [xr.Dataset.from_dataframe(own).drop_vars("index") for own in (X, Y)]
    rows = [own[["amount", "wait"]].to_numpy() for own in (X, Y)]
    for inputs, given in [
        ((tmp_path / "x.csv", tmp_path / "y.parquet"), "channel"),
        (sets, ["channel"]),
        (rows, (X.channel, Y.channel.to_numpy())),
        (rows, np.concatenate([X.channel, Y.channel])),
    ]:
        found = dkt.mmd_test(*inputs, given=given, rng=0)
        assert found.statistic == pytest.approx(expected.statistic, rel=1e-6)
        assert "phone" in found.notes[1]


def test_chunks_do_not_matter():
    test = problems.confounded(np.random.default_rng(0), 40_000)
    z, weights = test.keywords["given"], np.random.default_rng(1).random(40_000)
    results = [
        dkt.mmd_test(
            *(da.from_array(own, (rows, -1)) for own in test.args),
            given=[da.from_array(own, (rows // 3, -1)) for own in z],
            sample_weight=weights,
            rng=0,
        )
        for rows in (7001, 40_000)
    ]
    assert results[0].pvalue == results[1].pvalue > 0.05
    assert results[0].statistic == pytest.approx(results[1].statistic, rel=1e-4)


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
@pytest.mark.parametrize("part", ["month", "season", "dayofyear"])
def test_a_season_hides_nothing_and_fakes_nothing(calendar, part):
    rng, samples = np.random.default_rng(2), []
    for start, n in (("2001-01-01", 1500), ("2010-03-14", 580)):
        time = xr.DataArray(xr.date_range(start, periods=n, calendar=calendar), dims="time")
        cycle = 14 * np.sin(2 * np.pi * time.dt.dayofyear / time.dt.days_in_year)
        samples.append((cycle + rng.normal(size=n)).assign_coords(time=time))
    x, y = samples
    assert not dkt.mmd_test(x, y, given=f"time.{part}", rng=0).reject
    assert dkt.mmd_test(x, y + 0.3, given=f"time.{part}", rng=0).reject


def test_parts_of_a_tables_dates_follow_the_clock_on_the_wall():
    rng, samples = np.random.default_rng(3), []
    for start in ("2024-01-08", "2024-07-08"):
        at = pd.date_range(start, periods=1000, freq="h", tz="Europe/Paris")
        samples.append(
            pd.DataFrame({"load": 9.0 * (at.hour == 8) + rng.normal(size=1000)}, at.rename("at"))
        )
    assert not dkt.mmd_test(*samples, given=["at.hour", "at.weekday"], rng=0).reject
    columns = [own.reset_index() for own in samples]
    assert not dkt.mmd_test(*columns, given="at.hour", rng=0).reject


def test_omitted_rows_take_their_covariates_along():
    gappy = X.assign(wait=X.wait.where(X.wait < 1))
    found = dkt.mmd_test(gappy, Y[Y.wait < 1], given="channel", nan_policy="omit", rng=0)
    expected = dkt.mmd_test(gappy.dropna(), Y[Y.wait < 1], given="channel", rng=0)
    assert found.statistic == pytest.approx(expected.statistic)


@pytest.mark.parametrize(
    "name", ["a changed mix", "a curved confounder in 1", "weights that undo a bias"]
)
def test_level(name):
    tests = (problems.NULLS[name](np.random.default_rng(seed), 600) for seed in range(8))
    pvalues = [test(rng=0, n_resamples=99).pvalue for test in tests]
    assert np.sum(np.array(pvalues) <= 0.05) <= 2
    assert np.median(pvalues) < 0.85


def test_rows_of_no_weight_do_not_count():
    wild = X.assign(wait=X.wait + 5 * (X.index < 500), w=1.0 * (X.index >= 500))
    other = orders(4, 1000, [0.5, 0.4, 0.1]).assign(w=3)
    result = dkt.mmd_test(wild, other, sample_weight="w", rng=0)
    assert (result.verdict, result.n_used) == ("no difference", (1000, 1000))
    assert dkt.mmd_test(wild, other, exclude="w", rng=0).reject


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"given": "chanel"}, "given names 'chanel', but x has no such column"),
        ({"given": "amount.month"}, "holds no dates"),
        ({"given": "amount.moon"}, "The parts of a date are"),
        ({"given": np.zeros(7)}, "given has 7 values for the 1,500 rows of x"),
        ({"given": (np.zeros(1500), np.ones(1200))}, "no values of given in common"),
        ({"given": (np.linspace(0, 1, 1500), np.linspace(2, 3, 1200))}, "no values of given in"),
        ({"given": (np.zeros(1500), Y.channel)}, "given differs"),
        ({"given": (np.full(1500, np.inf), np.ones(1200))}, "given has inf"),
        ({"given": np.arange(2700).astype(str)}, "more than 1,024 strata"),
        ({"given": "channel", "design": "complete"}, "given does not go with the Complete design"),
        ({"given": "channel", "resampling": "permutation"}, "does not go with given"),
        ({"sample_weight": "wait"}, "not negative or missing"),
        ({"sample_weight": np.full(2700, np.nan)}, "sample_weight is nan for row 0 of x"),
        ({"sample_weight": np.zeros(2700)}, "0 for every row of x"),
        ({"sample_weight": "channel"}, "one number for each row"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(InputError, match=message):
        dkt.mmd_test(X, Y, **options)


def test_a_checkpoint_knows_its_covariates(tmp_path):
    rows, path = [own[["amount", "wait"]].to_numpy() for own in (X, Y)], tmp_path / "kept"
    first, again = (
        dkt.mmd_test(*rows, given=(X.channel, Y.channel), checkpoint=path) for _ in range(2)
    )
    assert first.statistic == again.statistic
    with pytest.raises(InputError, match="checkpoint"):
        dkt.mmd_test(*rows, given=(X.channel[::-1], Y.channel), checkpoint=path)


def test_a_change_within_a_stratum_is_found_and_named():
    later = orders(5, 1200, [0.25, 0.7, 0.05], web=0.6)
    first = dkt.mmd_test(X, later, given="channel", rng=0).findings[0]
    assert (first.kind, first.columns, first.segment) == ("mean", ("amount",), {"channel": "web"})
    means = [own.amount[own.channel == "web"].mean() for own in (X, later)]
    assert [first.before, first.after] == pytest.approx(means, abs=1e-3)
    assert str(first).startswith("Where channel is 'web', the mean of amount rose from")


def test_changes_that_cancel_are_found():
    rng = np.random.default_rng(6)
    z, (x, y) = rng.integers(8, size=2000), rng.normal(size=(2, 2000))
    assert dkt.mmd_test(x, y + 0.25 * (-1) ** z, given=z, rng=0).reject


def test_a_finding_is_of_what_is_left():
    later = orders(7, 1200, [0.2, 0.7, 0.1])
    (only,) = dkt.mmd_test(X, later.assign(wait=later.wait + 0.4), given="channel", rng=0).findings
    assert (only.columns, only.segment) == (("wait",), {})
    assert only.after - only.before == pytest.approx(0.4, abs=0.1)


def grid(start, n, seed):
    """A season that grows northwards, with a cell of land, a constant one, and one of ice."""
    rng, time = np.random.default_rng(seed), pd.date_range(start, periods=n)
    cycle = np.cos(2 * np.pi * time.day_of_year.to_numpy() / 365.25)
    values = (
        280 + np.multiply.outer(cycle, np.arange(20.0).reshape(4, 5)) + rng.normal(size=(n, 4, 5))
    )
    values[:, 0, 0], values[:, 0, 1], values[time.month < 5, 3, 4] = np.nan, 271.4, np.nan
    return xr.DataArray(values.astype("f4"), {"time": time}, ("time", "lat", "lon"))


def test_locate_maps_what_a_season_leaves():
    x, y = grid("2001", 1100, 0), grid("2010-03-01", 600, 1)
    y[:, 3, 2] += 0.5
    found = dkt.locate(x, y, given="time.month", rng=0)
    assert np.argwhere(found.reject.values).tolist() == [[3, 2]]
    assert not found.inconclusive.any()
    assert found.shift_low[3, 2] < 0.5 < found.shift_high[3, 2] < 0.8
    assert np.isnan(found.pvalue[0, 0])
    chunked = dkt.locate(x.chunk(time=300, lat=2), y.chunk(time=77), given="time.month", rng=0)
    xr.testing.assert_allclose(found.pvalue, chunked.pvalue)


def test_locate_on_a_table_with_weights():
    found = dkt.locate(X, Y.assign(wait=Y.wait + 0.3), given="channel", rng=0)
    assert found.reject.to_series().to_dict() == {"amount": False, "wait": True}
    assert "Only x has channel phone" in " ".join(found.attrs["notes"])
    weights = np.exp(X.wait), np.ones(len(Y))
    shifts = dkt.locate(X, Y, variables="wait", sample_weight=weights, rng=0)["shift"]
    assert shifts.item() == pytest.approx(
        Y.wait.mean() - np.average(X.wait, weights=weights[0]), abs=1e-5
    )


def test_a_strong_cycle_gets_its_remedy():
    x, y = grid("2001", 730, 0), grid("2010", 730, 1)
    hint = "use given='time.month'."
    assert dkt.mmd_test(x, y, rng=0).notes[0].endswith(hint)
    assert any(n.endswith(hint) for n in dkt.locate(x, y[100:500], rng=0).attrs["notes"])
    walks = (
        own.copy(data=np.random.default_rng(0).normal(size=own.shape).cumsum(0)) for own in (x, y)
    )
    assert "given" not in " ".join(dkt.mmd_test(*walks, rng=0).notes)
    at = pd.date_range("2024", periods=2000, freq="h")
    load = pd.DataFrame(
        {"load": np.sin(at.hour / 4) * 3 + np.random.default_rng(0).normal(size=2000)}, at
    )
    assert dkt.mmd_test(load[:1000], load[1000:], rng=0).notes[0].endswith("given='index.hour'.")
    # Where it neither hid a difference nor made one, it is not mentioned.
    assert not dkt.mmd_test(load[:960], load[960:1920] + 9, rng=0).notes
    mornings = load[1000:].between_time("0:00", "11:00")
    assert "given=" in dkt.mmd_test(load[:1000], mornings, order="independent", rng=0).notes[0]
    assert (
        dkt.mmd_test(load[:1000], load[1000:], given="index.hour", rng=0).verdict == "no difference"
    )


def test_a_few_years_of_monthly_means():
    time = pd.date_range("2006-04", periods=54, freq="MS")
    values = 5 * np.sin(time.month.to_numpy() / 2)[:, None] + np.random.default_rng(8).normal(
        size=(54, 3)
    )
    means = xr.DataArray(values, {"time": time}, ("time", "cell"))
    found = dkt.locate(
        means[:36], means[36:] + np.array([0, 3, 0]), given="time.month", memory=0, rng=0
    )
    assert found.reject.values.tolist() == [False, True, False]


def test_a_level_that_one_sample_lacks_is_named_once():
    x, y = (own.assign(late=own.index % 2) for own in (X, Y))
    notes = dkt.mmd_test(
        x, y[(y.late == 0) | (y.channel == "web")], given=["late", "channel"]
    ).notes
    assert notes[1].startswith("Only x has late 1 with channel store, channel phone, so")
