import datetime
import pickle
import sys
import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import dkt
from dkt.data.levels import SPAN, hash_levels
from dkt.data.tables import is_table
from dkt.errors import InputError
from tests.data.table_tools import encode_levels, names_of, numbers, opened, orders, rows_of

pytest.importorskip("pyarrow")
dd = pytest.importorskip("dask.dataframe")


def test_every_type_gives_the_same_numbers_in_every_container(store):
    nan = np.nan
    columns = {
        "float": ([0.1, nan, 1e300], [0.1, nan, 1e300]),
        "uint": (np.array([0, 255, 7], "uint8"), [0, 255, 7]),
        "bool": ([True, False, True], [1, 0, 1]),
        "Int": (pd.array([1, None, -3], "Int64"), [1, nan, -3]),
        "boolean": (pd.array([None, True, False], "boolean"), [nan, 1, 0]),
        "objects": ([True, None, False], [1, nan, 0]),
        "decimal": ([Decimal("1.10"), None, Decimal("-0.07")], [1.1, nan, -0.07]),
        "duration": (pd.to_timedelta(["1 day 2h", None, "-1.5s"]), [93_600, nan, -1.5]),
        "clock": ([datetime.time(1, 2, 3), None, datetime.time(0)], [3723, nan, 0]),
        "grade": (pd.Categorical([3, None, 1]), [3, nan, 1]),
        "nothing": ([None] * 3, [nan] * 3),
        "text": (["a", None, "b"], encode_levels(["a", None, "b"])),
        "spelt gaps": (["NA", "1.5", "None"], [nan, 1.5, nan]),
        "spaced": ([" b ", None, "b"], encode_levels(["b", None, "b"])),
        "code": (["007", "12", "12"], encode_levels(["007", "12", "12"])),
        "category": (pd.Categorical(["b", "a", None]), encode_levels(["b", "a", None])),
    }
    frame = pd.DataFrame({name: pair[0] for name, pair in columns.items()})
    table = store(pd.concat([frame] * 9, ignore_index=True))
    expected = np.tile(np.column_stack([pair[1] for pair in columns.values()]), (9, 1))
    (source,) = opened(table).sources
    assert is_table(table)
    assert names_of(source) == list(columns)
    assert (source.n_rows, source.width) == expected.shape
    assert source.cuts()[0] == 0
    for start, stop in [(0, 27), (4, 5), (5, 20), (26, 27)]:
        assert_array_equal(numbers(source, start, stop), expected[start:stop])


def test_dates_and_identifiers_are_set_aside_and_measurements_are_not(store):
    n, rng = 300, np.random.default_rng(0)
    days = pd.date_range("2024-01-01", periods=n, freq="5h")
    dates = {
        "when": days,
        "zoned": days.tz_localize("UTC"),
        "iso": days.strftime("%Y-%m-%d"),
        "local": days.strftime("%d/%m/%Y %H:%M"),
        "words": days.strftime("%b %d, %Y"),
        "created_at": 1_700_000_000 + rng.integers(0, 10**6, n),
        "Year": days.year,
        "Month": days.month,
        "Day": days.day,
        "order_date": days.strftime("%Y%m%d").astype(int),
    }
    identifiers = {
        "token": [f"t{i:x}" for i in rng.permutation(n)],
        "row": np.arange(n),
        "as float": np.arange(n) * 10.0,
        "filtered": np.sort(rng.choice(3 * n, n, replace=False)),
        "shuffled": rng.permutation(n),
        "invoice_no": np.sort(rng.choice(10**9, n, replace=False)),
        "userId": rng.choice(10**12, n, replace=False),
    }
    measurements = {
        "salary": np.sort(rng.choice(10**6, n, replace=False)),
        "key_length": rng.choice(10**6, n, replace=False),
        "trial_day": rng.integers(1, 30, n),
        "height": np.sort(rng.normal(size=n)),
        "age": np.sort(rng.integers(18, 90, n)),
        "store_id": rng.integers(0, 9, n),
        "time": rng.integers(20_000, 70_000, n),
        "version": rng.choice(["1.2.10", "1.3.11"], n),
    }
    frame = pd.DataFrame(dates | identifiers | measurements)
    tables = opened(store(frame), frame)
    assert names_of(tables.sources[0]) == list(measurements)
    assert dict(tables.set_aside) == dict.fromkeys(dates, "dates") | dict.fromkeys(
        identifiers, "identifiers"
    )


def test_a_column_is_an_identifier_only_if_it_is_one_in_both_inputs():
    x = pd.DataFrame({"v": np.ones(50), "name": [f"n{i}" for i in range(50)]})
    for pair in [(x, x.assign(name="n0")), (x.assign(name="n0"), x)]:
        assert opened(*pair).set_aside == ()
    for pair in [(x, x[:3]), (x[:3], x)]:
        assert opened(*pair).set_aside == (("name", "identifiers"),)


def test_numbers_are_dates_only_if_they_look_so_in_both_inputs():
    x = pd.DataFrame({"time": [1.7e9, 1.8e9], "v": 1.5})
    assert opened(x, x).set_aside == (("time", "dates"),)
    assert opened(x, x.assign(time=5.0)).set_aside == ()


def test_columns_that_start_with_gaps_are_judged_by_their_later_values(store):
    late = [None] * 5000
    frame = pd.DataFrame(
        {"n": [*late, 1.5, 2.5], "s": [*late, "a", "a"], "d": [*late, "2024-01-02", "2024-01-03"]}
    ).assign(v=1.0)
    tables = opened(store(frame))
    assert tables.set_aside == (("d", "dates"),)
    assert_array_equal(numbers(tables.sources[0])[-1], [2.5, *encode_levels(["a"])[0], 1])


def test_named_dates_and_identifiers_are_tested(store):
    frame = orders()
    seconds = (frame["date"] - pd.Timestamp(0)).dt.total_seconds()
    assert_array_equal(rows_of(store(frame), variables=["date", "id"]).T, [frame["id"], seconds])
    assert_array_equal(rows_of(frame["id"])[:, 0], frame["id"])


def test_columns_are_matched_by_name(store):
    x = orders()
    y = x[x.columns[::-1]].rename(columns=str.upper).assign(extra=1)
    tables = opened(x, store(y), exclude=["extra", "rate"])
    assert names_of(tables.sources[1]) == ["city", "amount", "count", "paid"]
    assert_array_equal(*map(numbers, tables.sources))


def test_a_column_of_gaps_takes_the_other_input_s_type(store):
    x = orders()
    tables = opened(x, store(x.assign(city=np.nan)), variables="city")
    assert_array_equal(numbers(tables.sources[1]), encode_levels([None] * len(x)))


def test_missing_levels_are_nan_when_gaps_are_not_part_of_the_distribution():
    x = orders()
    rows = rows_of(x, variables="city", nan_policy="omit")
    assert_array_equal(np.isnan(rows).any(axis=1), x["city"].isna())


def test_inputs_that_share_rows_keep_their_own_columns():
    x = orders()
    tables = opened(x, x["paid"], match="rows", variables=["amount", "city"], groups="count")
    assert [names_of(source) for source in tables.sources] == [["city", "amount"], ["paid"]]
    assert_array_equal(*map(numbers, tables.labels))


@pytest.mark.parametrize("column", ["count", "city", "date", "rate", "paid"])
def test_group_labels_are_hashes_of_the_column(store, column):
    frame = orders().replace("Zürich", "Bern")
    tables = opened(store(frame), frame, groups=column)
    assert column not in names_of(tables.sources[0])
    for labels in tables.labels:
        assert_array_equal(numbers(labels)[:, 0], hash_levels(frame[column]) >> np.uint64(12))


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda y: y.drop(columns="rate"), {}, "x has 'rate', which y lacks"),
        (lambda y: y.assign(more=1), {}, "y has 'more', which x lacks"),
        (lambda y: y.assign(amount="a"), {}, "'amount' holds numbers in x but text in y"),
        (lambda y: y.assign(amount=1j), {}, "x has 'amount', which y lacks"),
        (lambda y: y.assign(amount=[[1, 2]] * len(y)), {}, "numbers in x but lists in y"),
        (lambda y: y.assign(amount=[*y.amount[1:], "?"]), {}, r"'\?' is not a plain number"),
        (lambda y: y.rename(columns={"rate": "paid"}), {}, "two columns named 'paid'"),
        (lambda y: y[:0], {}, "y has no rows"),
        (lambda y: y, {"exclude": "amont"}, r"exclude names 'amont'.*\['amount'"),
        (lambda y: y.drop(columns="count"), {"groups": "count"}, "y has no such column"),
        (lambda y: y, {"exclude": list(orders().columns[2:])}, "Every column of x was set aside"),
    ],
)
def test_refusals(change, options, message):
    with pytest.raises(InputError, match=message):
        opened(orders(), change(orders()), **options)


def test_rarer_pandas_types():
    frame = pd.DataFrame(
        {
            0: np.array([1, 2, 2], "float16"),
            "sparse": pd.arrays.SparseArray([0.0, 0.0, 4.0]),
            "arrow": pd.array([1, None, 1], "int32[pyarrow]"),
            "month": pd.period_range("2024-01", periods=3, freq="M"),
            "bins": pd.cut([1, 5, 5], [0, 2, 9]),
            "mixed": [1, "a", b"\xff"],
        }
    )
    codes = [encode_levels(["(0, 2]", "(2, 9]", "(2, 9]"]), encode_levels(["1", "a", r"\xff"])]
    expected = np.column_stack([[1, 2, 2], [0, 0, 4], [1, np.nan, 1], *codes])
    assert_array_equal(rows_of(frame), expected)
    assert_array_equal(rows_of(frame, public=True), expected)


def test_a_million_levels_need_little_memory_and_do_not_travel_with_a_task():
    levels = pd.Index(np.arange(10**6).astype(str)) + "x"
    codes = np.random.default_rng(0).integers(0, 10**6, 300_000) // 50
    (source,) = opened(pd.DataFrame({"c": pd.Categorical.from_codes(codes, levels)})).sources
    tracemalloc.start()
    n_rows = sum(len(block) for block in source.rows(0, source.n_rows).read())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (n_rows, source.width) == (300_000, SPAN)
    assert peak < 40e6
    assert len(pickle.dumps(source.rows(0, 100))) < 20_000


def test_lazy_dask_frames_with_empty_partitions(tmp_path):
    frame = orders(200)
    dd.from_pandas(frame, npartitions=9).to_parquet(tmp_path)
    lazy = dd.read_parquet(tmp_path)
    keep = (frame["id"] > 70) & frame["paid"]
    assert_array_equal(rows_of(lazy[(lazy["id"] > 70) & lazy["paid"]]), rows_of(frame[keep]))


def test_partitions_that_depend_on_the_columns():
    frame = orders(2000)
    lazy = dd.from_pandas(frame, npartitions=4).repartition(partition_size="10kB")
    assert_array_equal(rows_of(lazy), rows_of(frame))


def test_inputs_cut_from_one_shuffle_share_its_tasks():
    lazy = dd.from_pandas(orders(), npartitions=4).shuffle("count")
    x, y = opened(lazy[["amount"]], lazy["rate"], match="rows").sources
    assert any("shuffle" in str(key).lower() for key in x.graph().keys() & y.graph().keys())


def test_privacy_looks_at_types_alone(tmp_path):
    frame = orders().assign(day="2024-01-01", objects=pd.Series([1.5] * 60, dtype=object))
    tables = opened(frame, dd.from_pandas(frame, npartitions=2), public=True)
    assert tables.set_aside == (("date", "dates"),)
    spans = {variable.name: variable.span for variable in tables.sources[0].variables}
    assert (spans["id"], spans["day"], spans["objects"]) == (1, SPAN, SPAN)
    assert_array_equal(*map(numbers, tables.sources))
    odd = frame.assign(objects=[[1], {}, 2, None, "a", b"\xff"] * 10)
    assert numbers(opened(odd, odd, public=True).sources[0]).shape == (60, tables.sources[0].width)
    frame.to_csv(tmp_path / "t.csv")
    with pytest.raises(InputError, match="private test"):
        opened(tmp_path / "t.csv", public=True)


def test_a_missing_reader_names_the_install_command(monkeypatch):
    frame = orders()
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(InputError, match=r"pyarrow.*pip install"):
        dkt.mmd_test(frame, frame)


@pytest.mark.parametrize(
    "stand_in", [pd.Timestamp(0, tz="America/New_York"), "1753-01-01", "1601-01-01T00:00:00Z"]
)
def test_other_systems_first_dates_are_gaps(stand_in):
    x = pd.DataFrame({"v": 0.5, "when": pd.date_range("2024", periods=30)})
    sources = opened(x, x.assign(when=stand_in)).sources
    assert [numbers(source)[:, 1].mean() for source in sources] == [0, 1]


def test_polars_types_that_would_lose_their_names_or_digits_are_refused():
    pl = pytest.importorskip("polars")
    x = pl.DataFrame({"a": [1, 2, 3], "b": [4, 5, 6]})
    with pytest.raises(InputError, match="x has 'a', 'b', which y lacks"):
        dkt.mmd_test(x, x.select("b", "a").to_struct())
    with pytest.raises(InputError, match="a type that Arrow lacks"):
        opened(x.cast(pl.Int128))
