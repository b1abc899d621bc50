"""Arrow streams, JSON lines and Arrow files, nested columns, and filters."""

import datetime
import gc
import json
import pickle
from decimal import Decimal

import dask
import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

import dkt
from dkt.cli import main
from dkt.data.tables import derived, jsonl, streams
from dkt.errors import InputError
from tests.data.table_tools import names_of, numbers, opened, orders, rows_of


class OnlyAStream:
    def __init__(self, table):
        self._reader = table.to_reader(7)

    def __arrow_c_stream__(self, requested_schema=None):
        return self._reader.__arrow_c_stream__(requested_schema)


def saved(name, write):
    def save(table, folder):
        path = folder / f"{len(list(folder.iterdir()))}-{name}"
        write(table, path)
        return path

    return save


def write_stream(table, path):
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, 11)


def write_gzip(table, path):
    with pa.output_stream(path, "gzip") as stream:
        stream.write(pl.from_arrow(table).write_ndjson().encode())


CONTAINERS = {
    "arrow": lambda t, _: pa.Table.from_batches(t.to_batches(13)),
    "pandas": lambda t, _: t.to_pandas(),
    "dask": lambda t, _: dd.from_pandas(t.to_pandas(types_mapper=pd.ArrowDtype), npartitions=3),
    "polars": lambda t, _: pl.from_arrow(t),
    "lazy": lambda t, _: pl.from_arrow(t).lazy(),
    "duckdb": lambda t, _: duckdb.from_arrow(t),
    "dataset": lambda t, _: ds.dataset(t.to_batches(9)),
    "reader": lambda t, _: t.to_reader(5),
    "capsule": lambda t, _: OnlyAStream(t),
    "parquet": saved("t.parquet", lambda t, path: pq.write_table(t, path, 17)),
    "feather": saved("t.feather", lambda t, path: pa.feather.write_feather(t, path, chunksize=9)),
    "views": saved("t.arrow", lambda t, path: pl.from_arrow(t).write_ipc(path)),
    "stream": saved("t.arrows", write_stream),
    "jsonl": saved("t.jsonl", lambda t, path: pl.from_arrow(t).write_ndjson(path)),
    "jsonl.gz": saved("t.jsonl.gz", write_gzip),
}


@pytest.fixture(params=CONTAINERS)
def contain(request, tmp_path, monkeypatch):
    monkeypatch.setattr(jsonl, "RANGE_BYTES", 3000)
    monkeypatch.setattr(streams, "HELD_BYTES", 40_000)
    return lambda table: CONTAINERS[request.param](table, tmp_path)


def nested(n=60, seed=0):
    rng = np.random.default_rng(seed)
    vectors = [None if i == 3 else rng.normal(size=3).round(3).tolist() for i in range(n)]
    homes = [None if i == 5 else {"land": f"L{i % 3}", "at": {"x": float(i % 7)}} for i in range(n)]
    more = {"vector": vectors, "home": homes, "tags": [["a"] * (i % 3) for i in range(n)]}
    more["visits"] = [None if i == 8 else [1] * (1 + i % 2) for i in range(n)]
    return pa.table({**pa.table(orders(n, seed)).to_pydict(), **more})


def test_every_container_gives_the_same_rows(contain):
    x, y = nested(), nested(seed=1)
    found = opened(x, contain(y.select(y.column_names[::-1])))
    assert dict(found.set_aside) == {"id": "identifiers", "date": "dates"} | dict.fromkeys(
        ["tags", "visits"], "nested values"
    )
    flat = orders(seed=1).drop(columns=["id", "date"])
    flat[["v0", "v1", "v2"]] = [v or [np.nan] * 3 for v in y["vector"].to_pylist()]
    flat["land"] = [None if i == 5 else f"L{i % 3}" for i in range(60)]
    flat["x"] = [np.nan if i == 5 else i % 7 for i in range(60)]
    flat["gaps"] = np.arange(60) == 8
    source = found.sources[1]
    assert names_of(source)[-4:] == ["vector", "home.land", "home.at.x", "visits (gaps)"]
    assert_array_equal(numbers(source), rows_of(flat))
    assert_array_equal(numbers(source, 21, 47), rows_of(flat)[21:47])


def test_filters_keep_the_same_rows_in_every_container(contain, monkeypatch):
    monkeypatch.setattr(derived, "MASK_ROWS", 8)
    table, frame = nested(), orders()
    filters = [
        [("city", "in", ["Oslo, NO", "Zürich"]), ("rate", "!=", 0.5), ("home.at.x", "<", 6)],
        [("date", ">=", datetime.date(2024, 1, 15)), ("paid", "=", True)],
    ]
    first = frame.city.isin(["Oslo, NO", "Zürich"]) & frame.rate.notna() & (frame.rate != 0.5)
    first &= (frame.index % 7 < 6) & (frame.index != 5)
    keep = first | ((frame.date >= "2024-01-15") & frame.paid)
    chosen = {"variables": ["amount", "city", "vector", "home"]}
    (source,) = opened(contain(table), filters=filters, **chosen).sources
    expected = rows_of(table.filter(pa.array(keep)), **chosen)
    assert_array_equal(numbers(source), expected)
    assert_array_equal(numbers(source, 3, 11), expected[3:11])


@pytest.mark.parametrize(
    "condition",
    [
        *(("count", operator, 20) for operator in ("==", "!=", "<", "<=", ">", ">=")),
        ("count", "in", {20, 3, 99}),
        ("city", "not in", ["Zürich"]),
        ("city", ">", "O"),
        ("rate", ">", 0.5),
        ("date", "<", datetime.datetime(2024, 1, 4, 5)),
    ],
)
def test_filters_mean_what_they_do_in_arrow(store, condition):
    frame = orders().assign(count=np.arange(60) // 2)
    expected = pa.table(frame).filter(pq.filters_to_expression([condition]))
    chosen = {"variables": ["amount", "count"]}
    found = rows_of(store(frame), filters=[condition], **chosen)
    assert_array_equal(found, rows_of(expected, **chosen))


def test_a_value_is_read_as_its_column_is(tmp_path):
    days = pd.date_range("2024-01-01", periods=4, tz="America/Lima")
    prices = [Decimal("0.1"), Decimal("0.2"), None, None]
    columns = {"at": days, "day": days.date, "price": prices, "n": [1.0, 2, 3, 4]}
    columns |= {"narrow": np.float32([0.1, 0.2, 0.3, 0.1]), "tick": np.arange(4).astype("M8[ns]")}
    pq.write_table(table := pa.table(columns), path := tmp_path / "t.parquet", row_group_size=1)
    for condition, expected in [
        (("at", "<=", "2024-01-02"), [1, 2]),
        (("day", "in", [np.datetime64("2024-01-04"), "2024-01-01"]), [1, 4]),
        (("price", "==", 0.1), [1]),
        (("price", "is", None), [3, 4]),
        (("narrow", "==", 0.1), [1, 4]),
        (("tick", ">", pd.Timestamp(1)), [3, 4]),
    ]:
        for given in (table, path):
            assert rows_of(given, filters=[condition], variables="n")[:, 0].tolist() == expected


def test_maps_and_intervals():
    maps = pa.array([[("a", 1)], None] * 10, pa.map_(pa.string(), pa.int64()))
    table = pa.table({"map": maps, "wait": pd.to_timedelta(np.arange(20) % 7 * 9, "h")})
    for other in (table.to_pandas(), pl.from_arrow(table), duckdb.from_arrow(table)):
        found = opened(table, other, filters=[("wait", ">", datetime.timedelta(0))])
        assert found.set_aside == (("map", "nested values"),)
        assert_array_equal(*map(numbers, found.sources))


def test_filters_leave_other_partitions_and_row_groups_unread(tmp_path):
    frame = pd.DataFrame({"n": np.arange(3000), "v": np.arange(3000) % 7 / 2})
    for month in (7, 10):
        (tmp_path / f"month={month}").mkdir()
    (tmp_path / "month=7" / "a.parquet").write_bytes(b"no Parquet")
    frame.to_parquet(path := tmp_path / "month=10" / "a.parquet", row_group_size=1000)
    start = pq.read_metadata(path).row_group(1).column(0).dictionary_page_offset
    path.write_bytes(b"PAR1" + bytes(start - 4) + path.read_bytes()[start:])
    found = rows_of(tmp_path, filters=[("month", ">", 8), ("n", ">=", 1500)], variables="v")
    assert_array_equal(found[:, 0], frame.v[1500:])


def test_rows_that_go_together_are_filtered_together(store):
    frame = orders()
    found = opened(
        store(frame[["paid"]]), frame.amount, match="rows", filters=[("paid", "==", True)]
    )
    assert_array_equal(numbers(found.sources[1])[:, 0], frame.amount[frame.paid])


@pytest.mark.parametrize(
    ("filters", "message"),
    [
        (("count", ">", 3), "list of conditions"),
        ([("count", "~", 3)], "not one of"),
        ([("count", "in", 3)], "take a list"),
        ([("cuont", ">", 3)], "no such column"),
        ([("count", ">", "many")], "cannot compare column 'count' of x"),
        ([("count", ">", 99)], "No row of x"),
    ],
)
def test_bad_filters_are_refused(filters, message):
    with pytest.raises(InputError, match=message):
        dkt.mmd_test(orders(), orders(), filters=filters)


def test_filters_are_refused_for_arrays_and_private_tests():
    with pytest.raises(InputError, match="y is no table"):
        dkt.mmd_test(orders()[["count"]], np.ones(60), filters=[("count", ">", 3)])
    with pytest.raises(InputError, match="would depend on their values"):
        dkt.dpmmd(orders(), orders(), epsilon=1, filters=[("count", ">", 3)])


def test_the_flag(tmp_path, capsys):
    orders().to_parquet(path := str(tmp_path / "t.parquet"))
    flags = ["--filters", "count >= 10", "--filters", "city in Zürich,New York", "--json"]
    main(["mmd", path, path, *flags])
    n = len(orders().query("count >= 10 and city in ['Zürich', 'New York']"))
    assert f'"n_used":[{n},{n}]' in "".join(capsys.readouterr().out.split())


def test_a_spool_lasts_as_long_as_its_source(tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "HELD_BYTES", 20_000)
    with dask.config.set({"temporary-directory": str(tmp_path)}):
        (source,) = opened(pa.table(orders()).to_reader(5)).sources
    read = pickle.loads(pickle.dumps(source.rows(0, 60).read))
    assert len(list(tmp_path.glob("*/*"))) == 4
    assert sum(map(len, read())) == 60
    del source
    gc.collect()
    assert not list(tmp_path.iterdir())


def test_a_reader_is_never_half_read():
    table = pa.table(orders())

    def failing():
        yield from table.to_batches(9)[:3]
        raise OSError("the line went dead")

    with pytest.raises(InputError, match="the line went dead"):
        opened(pa.RecordBatchReader.from_batches(table.schema, failing()))
    with pytest.raises(InputError, match="read already"):
        opened(*[table.to_reader()] * 2)


def test_a_task_takes_only_its_own_rows_along():
    frame = pl.DataFrame({"text": [f"a long text, number {i % 50}" for i in range(50_000)]})
    (source,) = opened(frame.with_columns(v=pl.int_range(50_000) % 9)).sources
    assert len(pickle.dumps(source.rows(100, 200).read)) < 10_000


@pytest.mark.parametrize("length", [2, 20])
def test_lists_that_turn_ragged_are_never_misread(length):
    lists = [[1.0] * length] * 5000 + [[1.0] * (length - 1), [1.0] * (length + 1)]
    table = pa.table({"lists": lists, "v": np.arange(5002) % 3})
    if length == 2:
        assert opened(table).set_aside == (("lists", "nested values"),)
    else:
        with pytest.raises(InputError, match="later something else"):
            rows_of(table)


def test_embeddings_are_tested_as_an_array_is(tmp_path):
    x, y = np.random.default_rng(0).standard_normal((2, 600, 6), np.float32)
    y[:, 4] += 1
    tables = [
        pl.DataFrame({"e": e, "s": pl.Series([{"k": "a"}, {"k": "b"}] * 300)}) for e in (x, y)
    ]
    expected = dkt.mmd_test(x, y, rng=0).statistic
    assert dkt.mmd_test(*tables, exclude="s", rng=0).statistic == expected
    assert np.flatnonzero(dkt.locate(*tables, variables="e", rng=0).reject).tolist() == [4]
    dkt.sketch(pa.table(tables[0]).to_reader(50), variables=["e", "s"], rng=0).save(tmp_path / "s")
    result = dkt.mmd_test(dkt.load(tmp_path / "s"), tables[1].lazy(), rng=0)
    assert result.reject
    assert dkt.mmd_test(*tables, rng=0).witness(tables[1]).shape == (600,)
    with pytest.raises(InputError, match="lists of 6 in x but lists of 5 in y"):
        dkt.mmd_test(pl.DataFrame({"e": x}), pl.DataFrame({"e": y[:, :5]}))


def test_json_keys_that_come_late_and_values_that_change_type(tmp_path, monkeypatch):
    monkeypatch.setattr(jsonl, "RANGE_BYTES", 50)
    (path := tmp_path / "t.jsonl").write_text('{"a": 1}\r\n\n' * 20 + '{"a": 1.5, "b": 2}')
    assert_array_equal(rows_of(path), [[1, np.nan]] * 20 + [[1.5, 2]])
    for text in ('{"a": 1}\n' * 20 + '{"a": "b"}\n', '[{"a": 1}]', '{"a": 1}\n{"a": '):
        path.write_text(text)
        with pytest.raises(InputError, match="not a table in JSON lines"):
            rows_of(path)
    path.write_text("")
    with pytest.raises(InputError, match="is empty"):
        rows_of(path)


def test_a_polars_series_is_read_as_one_of_pandas():
    x, y = (orders(400, seed) for seed in (0, 1))
    y["amount"] += 2000
    for name in ("amount", "city", "date"):
        ours = dkt.mmd_test(pl.from_pandas(x[name]), pl.from_pandas(y[name]), rng=0)
        assert str(ours) == str(dkt.mmd_test(x[name], y[name], rng=0))


def test_nan_is_a_gap_in_json_lines(tmp_path):
    rows = [{"v": [1.5, np.nan, 2.5][i % 3], "word": ['a "NaN"', "NaN"][i % 2]} for i in range(30)]
    (path := tmp_path / "x.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert_array_equal(rows_of(path), rows_of(pd.DataFrame(rows)))


def test_a_footer_is_not_kept_from_one_call_to_the_next(tmp_path):
    for n in (60, 90):
        orders(n).to_parquet(path := tmp_path / "x.parquet", row_group_size=25)
        assert_array_equal(rows_of(path), rows_of(orders(n)))


def tied(n, seed):
    """Many rows are equally far apart, and many columns equally varied."""
    rng = np.random.default_rng(seed)
    few = {f"few {i}": rng.integers(3, size=n) for i in range(5)}
    return pd.DataFrame(few | {f"more {i}": rng.integers(8, size=n) for i in range(14)})


@pytest.mark.parametrize("make", [orders, tied])
@pytest.mark.parametrize(
    "keep", [lambda x: x, lambda x: dkt.sketch(x, rng=0)], ids=["rows", "sketch"]
)
def test_the_order_of_the_columns_changes_no_answer(make, keep):
    x, y = (make(1500, seed) for seed in (0, 1))
    one, other = (dkt.mmd_test(keep(a), y, rng=0) for a in (x, x[x.columns[::-1]]))
    assert one.pvalue == other.pvalue
    assert one.effect_size == pytest.approx(other.effect_size, abs=1e-6)
