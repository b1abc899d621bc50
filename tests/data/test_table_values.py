"""Values that are easily misread, and what a sketch remembers of how it read them."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import dkt
from dkt.data.levels import SPAN
from dkt.data.opening import open_inputs, open_like
from dkt.data.schema import Schema
from dkt.errors import InputError
from dkt.options import DataOptions
from dkt.questions.sketches.formats import schema_entries, schema_from
from tests.data.table_tools import encode_levels, names_of, numbers, opened, orders, rows_of

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")

COUNTED = pa.proxy_memory_pool(pa.default_memory_pool())  # It must outlive its buffers.
BIG = 1_700_000_000_000_000_000


def saved_schema(table):
    inputs = open_inputs({"x": table}, DataOptions(), match="features", lasting=True)
    entries, arrays = schema_entries(Schema.of(inputs, DataOptions()))
    return schema_from(json.loads(json.dumps(entries)), arrays)


def later_rows(schema, table, **options):
    return numbers(
        open_like(schema, "y", table, schema.completed(DataOptions(**options))).sources[0]
    )


@pytest.mark.parametrize("sign", ["None", "-", "n.d."])
def test_numbers_after_many_signs_for_gaps_are_no_levels(store, sign):
    values = np.arange(40) / 8
    table = store(pd.DataFrame({"v": [sign] * 5000 + [*map(str, values)]}))
    missing = None if sign == "None" else sign
    assert_array_equal(rows_of(table, missing=missing)[:, 0], [np.nan] * 5000 + [*values])
    if missing:
        with pytest.raises(InputError, match=f"'{sign}' is not a plain number.*missing"):
            opened(table)


def test_a_time_stamp_that_starts_with_nulls_is_a_date(store):
    frame = pd.DataFrame({"created_at": [np.nan] * 5000 + [1.7e9, 1.8e9], "v": 0.5})
    assert opened(store(frame)).set_aside == (("created_at", "dates"),)


def test_long_integers_keep_their_last_digits(store):
    x = pd.DataFrame({"v": BIG + np.arange(60) % 7})
    x_rows, y_rows = map(numbers, opened(store(x), store(x + 50)).sources)
    assert_array_equal(x_rows[:, 0] - x_rows[0], np.arange(60) % 7)
    assert_array_equal(y_rows - x_rows, 50)
    schema = saved_schema(x)
    assert_array_equal(later_rows(schema, store(x + 50)) - later_rows(schema, x), 50)


def test_repeated_long_keys_are_levels(store):
    keys = np.tile(np.random.default_rng(0).integers(2**60, 2**64 - 2, 5, np.uint64), 12)
    x = pd.DataFrame({"user_id": keys})
    tables = opened(store(x), x + 1)
    assert tables.set_aside == ()
    for source, values in zip(tables.sources, (keys, keys + 1), strict=True):
        assert_array_equal(numbers(source), encode_levels(values.astype(str)))


def test_only_text_files_spell_their_gaps(tmp_path):
    countries = ["NA", "FR", None, "", "null"]
    frame = pd.DataFrame({"c": countries, "v": 0.5})
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_csv(csv := tmp_path / "t.csv", index=False)
    for table in (frame, tmp_path / "t.parquet"):
        assert_array_equal(rows_of(table)[:, :SPAN], encode_levels(countries))
        assert_array_equal(*map(numbers, opened(table, csv).sources))
    assert_array_equal(rows_of(csv)[:, :SPAN], encode_levels([None, "FR", None, None, None]))
    assert_array_equal(
        *map(numbers, opened(frame.assign(c=[None, "FR", *[None] * 3]), csv).sources)
    )
    x_rows, y_rows = map(numbers, opened(frame.assign(c="NA"), frame.assign(c=None)).sources)
    assert (x_rows != y_rows).any(axis=1).all()


def test_a_sketch_reads_later_rows_as_it_read_its_own(tmp_path):
    frame = pd.DataFrame({"c": ["NA", "FR", None], "v": 0.5})
    frame.to_csv(csv := tmp_path / "t.csv", index=False)
    typed, spelt = saved_schema(frame), saved_schema(csv)
    variables = tuple(replace(v, coding=None) for v in typed.variables)
    older = replace(typed, variables=variables, row_dims=None)
    for schema, first in [(typed, "NA"), (spelt, None), (older, None)]:
        for table in (frame, csv):
            wanted = encode_levels([first, "FR", None])
            assert_array_equal(later_rows(schema, table)[:, :SPAN], wanted)


@pytest.mark.parametrize(
    "unset", [pd.NaT, pd.Timestamp(0), pd.Timestamp(1_700_000_123, unit="ms"), "1900-01-01"]
)
def test_a_date_that_is_set_aside_has_its_gaps_tested(store, unset):
    x = pd.DataFrame({"when": pd.date_range("2024", periods=5000, freq="h"), "v": 0.5})
    y = x.copy()
    y.loc[4500:4600, "when"] = pd.Timestamp(unset)
    tables = opened(x, table := store(y))
    assert tables.set_aside == (("when", "dates"),)
    assert names_of(tables.sources[1]) == ["v", "when (gaps)"]
    assert not numbers(tables.sources[0])[:, 1].any()
    for rows in (numbers(tables.sources[1]), later_rows(saved_schema(x), table)):
        assert_array_equal(np.flatnonzero(rows[:, 1]), np.arange(4500, 4601))


def test_real_dates_of_1970_are_no_gaps(store):
    x = pd.DataFrame({"when": pd.date_range("1970", periods=20, freq="YS").repeat(3), "v": 0.5})
    assert names_of(opened(store(x[:30]), x[30:]).sources[0]) == ["v"]


def test_lost_dates_are_a_difference():
    x = orders(400)[["date", "amount"]]
    lost = x.assign(date=pd.NaT)
    result = dkt.mmd_test(x, lost, rng=0)
    assert result.reject
    scores = result.witness(x), result.witness(lost)
    assert scores[0].mean() > scores[1].mean()
    assert names_of(opened(x, x, public=True).sources[0]) == ["amount", "date (gaps)"]
    with pytest.raises(InputError, match=r"no column 'date'.*again with exclude='date'"):
        later_rows(saved_schema(x), x[["amount"]])
    with pytest.raises(InputError, match="when making the sketch"):
        later_rows(saved_schema(x), x, exclude="date")


def test_a_missing_duration_is_a_gap():
    ticks = np.array([5, -(2**63)])
    spans = ticks.view("m8[s]")
    tables = [
        pa.table({"d": pa.array(ticks).view(pa.duration("s"))}),
        pd.DataFrame({"d": pd.Series(list(spans), dtype=object)}),
        pd.DataFrame({"d": pd.arrays.SparseArray(spans)}),
    ]
    for table in tables:
        assert_array_equal(rows_of(table)[:, 0], [5, np.nan])


def test_missing_names_further_gaps(store):
    frame = pd.DataFrame(
        {
            "whole": [-9999, 3, 3],
            "single": np.array([1.5, -99.9, -9999], "float32"),
            "city": ["-", "Oslo", "-9999"],
        }
    )
    wanted = [[np.nan, 3, 3], [1.5, np.nan, np.nan], encode_levels([None, "Oslo", None])]
    assert_array_equal(rows_of(store(frame), missing=[-9999, -99.9, "-"]), np.column_stack(wanted))


def test_arrow_and_polars_tables_are_matched_by_name():
    x = orders().drop(columns="id")
    y = pa.table(x[x.columns[::-1]])
    assert_array_equal(*map(numbers, opened(x, y).sources))
    polars = pytest.importorskip("polars")
    frame = polars.from_arrow(y)
    for table in (frame, frame.with_columns(polars.col("city").cast(polars.Categorical))):
        assert_array_equal(*map(numbers, opened(x, table).sources))


@pytest.mark.parametrize("encoding", ["DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_delta_encoded_text(tmp_path, encoding):
    options = {"use_dictionary": False, "column_encoding": {"city": encoding}}
    orders().to_parquet(tmp_path / "t.parquet", **options)
    assert_array_equal(rows_of(tmp_path / "t.parquet"), rows_of(orders()))


def test_long_repeated_text_is_never_written_out(tmp_path):
    texts, positions = ["x" * 200_000 + c for c in "abcde"], np.arange(20_000) % 5
    table = pa.table({"t": pa.DictionaryArray.from_arrays(positions, texts)})
    pq.write_table(table, tmp_path / "t.parquet", store_schema=False)
    usual = pa.default_memory_pool()
    pa.set_memory_pool(COUNTED)
    try:
        rows = rows_of(tmp_path / "t.parquet")
    finally:
        pa.set_memory_pool(usual)
    assert 0 < COUNTED.max_memory() < 50e6
    assert_array_equal(rows, encode_levels(texts)[positions])
