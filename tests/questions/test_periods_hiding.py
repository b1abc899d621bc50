"""A saved sketch by periods holds no row's value."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import dkt
from dkt.channels.period_features import ColumnSums
from dkt.questions.periods.formats import history_record

SECRET = 54321.987


def table(rows, count=12, seed=0):
    rng, n = np.random.default_rng(seed), rows * count
    return pd.DataFrame(
        {
            "day": np.arange(n) // rows,
            "shop": rng.choice([*"ab"], n),
            "amount": rng.normal(size=n),
            "bonus": np.where(np.arange(n) < rows * count // 2, rng.normal(size=n), np.nan),
            "refund": np.where(np.arange(n) < rows * count // 2, rng.normal(size=n), 0.0),
        }
    )


def saved(sketch, folder):
    sketch.save(folder / "saved")
    return dkt.load(folder / "saved")


@pytest.mark.parametrize(("rows", "given"), [(60, None), (60, "shop"), (9000, None)])
@pytest.mark.parametrize(("column", "usual"), [("bonus", np.nan), ("refund", 0.0)])
def test_a_lone_value_cannot_be_worked_out(rows, given, column, usual, tmp_path):
    """Among gaps or among zeros; and in a long period, whether or not its row is tallied."""
    reference = dkt.sketch(table(rows), by="day", given=given, rng=0)
    today = table(rows, 1, 1).assign(day=12, **{column: usual})
    today.loc[7, column] = SECRET
    reference += dkt.sketch(today, like=reference)

    def guesses(history):
        scaling, at = history.basis.encoding.spaces[0].scaling, -1 - (column == "bonus")
        for sums in (history.sums, history.parts) if given else (history.sums,):
            own, centre = ColumnSums.of(sums["moments"]), scaling.centre[at]
            yield (own.first + centre * own.present)[:, at]
            yield np.sqrt(abs(own.second + centre * (2 * own.first + centre * own.present))[:, at])
            yield sums["scaled"][:, at] / scaling.factor[at] + centre * (
                sums["counts"] if usual == 0 else 1
            )
            yield sums["tallies"].ravel()

    def nearest(sketch):
        return abs(np.concatenate([*guesses(sketch._history)]) / SECRET - 1).min()

    assert nearest(reference) < 1e-6
    assert nearest(saved(reference, tmp_path)) > 0.03


@pytest.mark.parametrize("usual", [np.nan, 0.0])
def test_a_lone_value_sets_no_centre_scale_or_cut(usual):
    def arrays(secret):
        rows = table(60).assign(bonus=lambda own: np.where(own.index % 60 == 7, secret, usual))
        record = history_record(dkt.sketch(rows, by="day", rng=0)._history)
        return {name: own for name, own in record.arrays.items() if "periods." not in name}

    np.testing.assert_equal(arrays(SECRET), arrays(2 * SECRET))


def test_saving_costs_a_check_nothing_and_a_second_save_changes_nothing(tmp_path):
    rows = table(60, 50).assign(bonus=1000 + table(60, 50, 1).amount)
    rows.loc[(rows.index >= 1200) & (rows.index % 20 > 0), "bonus"] = np.nan  # three values a day
    reference = dkt.sketch(rows[:2400].drop(columns="refund"), by="day", rng=0)
    once = saved(reference, tmp_path)
    for name in ("moments", "scaled"):
        assert_allclose(saved(once, tmp_path)._history.sums[name], once._history.sums[name])
    days = [own for _, own in rows[2400:].drop(columns="refund").groupby("day")]
    assert sum(dkt.check(once, today).reject for today in days) <= 1
    first = dkt.check(once, days[0].assign(bonus=1100 + days[0].amount)).findings[0]
    assert first.columns == ("bonus",)
    changed = days[0].assign(amount=days[0].amount + 1)
    assert dkt.check(once, changed).ratio == pytest.approx(dkt.check(reference, changed).ratio, 0.2)
