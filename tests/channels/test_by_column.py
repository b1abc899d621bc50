"""Sums that are taken from a table's columns are those of its rows."""

import dask.dataframe as dd
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import dkt
from dkt.channels import basis
from dkt.data.opening import open_inputs
from dkt.data.tables.buffers import is_tidy, stored_numbers
from dkt.data.tables.encoding import TableSource
from dkt.engine import columnwise
from dkt.engine.driver import Driver
from dkt.errors import InputError
from dkt.kernels import columns
from dkt.kernels.scaling import fit_scaling, standardise_column
from dkt.kernels.space import as_items, read_only
from dkt.options import DataOptions
from dkt.questions.sketches import building, reference
from tests.data.table_tools import numbers


def table(seed, n=20_000, shift=0.0):
    rng = np.random.default_rng(seed)
    late = np.where(np.arange(n) == n - 7, np.nan, rng.normal(size=n))
    return pa.table(
        {
            "price": pa.array(rng.lognormal(shift, 1, n), mask=rng.random(n) < 0.1),
            "city": pa.array(rng.choice(["Oslo", "Rome", "Lima"], n), mask=rng.random(n) < 0.05),
            "count": rng.poisson(3, n).astype(np.int16),
            "wild": np.where(rng.random(n) < 0.1, -9999, rng.normal(size=n)).astype(np.float32),
            "user": rng.integers(3000, size=n).astype(str),
            "paid": rng.random(n) < 0.3,
            "steady": np.where(np.arange(n) == 12_345, 2.0, 0.1),
            "late": late,
            "day": np.arange(n).astype("M8[s]") + np.timedelta64(10**9, "s"),
        }
    )


@pytest.fixture(autouse=True)
def as_if_long(monkeypatch):
    monkeypatch.setattr(basis, "_LANDMARK_ROWS", 4096)
    monkeypatch.setattr(building, "EFFECT_ROWS", 4096)
    monkeypatch.setattr(reference, "EFFECT_ROWS", 4096)
    monkeypatch.setattr(columnwise, "SHORTEST_RUN", 8)
    monkeypatch.setattr(columnwise, "_MOST_TILES", 100)


@pytest.fixture
def passes(monkeypatch):
    """Whether each pass went by column, and what it found."""
    seen, run = [], Driver.run

    def noted(self, work, layout, *args, **options):
        seen.append((layout.way.by_column, run(self, work, layout, *args, **options)))
        return seen[-1][1]

    monkeypatch.setattr(Driver, "run", noted)
    return seen


@pytest.mark.parametrize("ask", [dkt.mmd_test, lambda x, _, rng: dkt.sketch(x, rng=rng)])
def test_columns_give_the_sums_of_rows(ask, passes, monkeypatch):
    x, y = table(0), table(1)
    ask(x, y, rng=0)
    monkeypatch.setattr(TableSource, "by_column", lambda _: None)
    ask(x, y, rng=0)
    (first, ours), (second, theirs) = passes
    assert (first, second) == (True, False)
    assert_array_equal(ours["counts"], theirs["counts"])
    assert_allclose(ours["powers"], theirs["powers"], atol=2e-3)
    assert_allclose(ours["tallies"], theirs["tallies"], rtol=1e-9, atol=1e-9)
    means = [own["landmarks"].sum(axis=0) / own["counts"].sum() for own in (ours, theirs)]
    assert_allclose(*means, atol=0.02)  # they are of other draws


def test_locate_finds_the_same_in_columns_as_in_rows(passes, monkeypatch):
    x, y = table(0), table(1, shift=0.1)
    ours = dkt.locate(x, y, rng=0)
    monkeypatch.setattr(TableSource, "by_column", lambda _: None)
    xr.testing.assert_allclose(ours, dkt.locate(x, y, rng=0), rtol=1e-9)
    assert [way for way, _ in passes] == [True, False]
    assert ours.feature[ours.reject].values.tolist() == ["price"]


def test_neither_container_nor_chunks_change_a_sum(passes, tmp_path):
    x, y = table(0), table(1, shift=0.1)
    pq.write_table(x, tmp_path / "x.parquet", 1777)
    first = dkt.mmd_test(x, y, rng=0)
    second = dkt.mmd_test(tmp_path / "x.parquet", y.to_pandas(), rng=0)
    assert_array_equal(passes[0][1]["powers"], passes[1][1]["powers"])
    assert first.pvalue == second.pvalue
    assert list(map(str, first.findings)) == list(map(str, second.findings)) != []


def test_only_the_rows_that_are_drawn_are_made(monkeypatch):
    made, write = [], columns._write_rows
    monkeypatch.setattr(columns, "_write_rows", lambda *a: made.append(len(a[-1])) or write(*a))
    monkeypatch.setattr("dkt.passes.channels._RAW_CELLS", 2**14)
    dkt.locate(table(0, 100_000), table(1, 100_000), rng=0)
    assert sum(made) < 40_000


def test_an_infinite_value_is_refused_by_its_row_and_column():
    x = table(0).to_pandas()
    x.loc[19_999, "wild"] = np.inf
    with pytest.raises(InputError, match="inf in row 19999, column 'wild'"):
        dkt.locate(x, table(1), rng=0)


@pytest.mark.parametrize("name", ["price", "wild", "steady", "late", "count"])
def test_a_column_is_scaled_as_in_a_row(name):
    values = table(0)[name].to_numpy().astype(float)
    values[-3:] = 1e9, np.nextafter(0.1, 1), -np.inf
    scaling = fit_scaling(values[:999, None], np.ones(1), standardize=True, linear=False)
    out, gaps, bounds = (
        np.empty(len(values), "f4"),
        np.zeros(2, int),
        np.array([0, 77, len(values)]),
    )
    unusual = standardise_column(
        read_only(values), bounds, *scaling.by_column(), out, bounds[:2], gaps
    )
    assert_array_equal(out, as_items(values[:, None], scaling, np.float32)[:, 0])
    assert unusual - 1 == gaps.sum() == np.isnan(values).sum()


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.lists(st.none() | st.integers(0, 100), min_size=1, max_size=40),
    st.sampled_from(
        ["bool", "uint8", "int32", "int64", "float32", "float64", pa.decimal128(12, 2)]
    ),
    st.integers(0, 20),
)
def test_buffers_hold_what_arrow_says(values, dtype, offset):
    array = pa.array([1] * offset + values, pa.int16()).cast(dtype)[offset:]
    expected = [np.nan if value is None else float(value) for value in array.to_pylist()]
    assert_array_equal(stored_numbers(array), expected)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.text("ab \té", max_size=3), max_size=4))
def test_text_is_tidy_if_tidying_has_nothing_to_do(words):
    array = pa.array([" é", *words], pa.string())[1:]
    assert is_tidy(array) == all(word.isascii() and word == word.strip() for word in words)


@pytest.mark.parametrize("days", [[12_000, 12_001, 12_002], [-5000, 0, 12_000], [None, 1, 12_000]])
def test_footers_vouch_only_for_columns_without_gaps(days, tmp_path):
    dates = pa.array([12_000] * 5000 + days, pa.int32()).cast(pa.date32())
    x = pa.table({"v": np.arange(5003) % 7, "born": dates})
    pq.write_table(x, path := tmp_path / "x.parquet")
    (held,), (saved,) = (
        open_inputs({"x": own}, DataOptions(), match="features", lasting=True).sources
        for own in (x, path)
    )
    assert_array_equal(numbers(saved), numbers(held))
    assert numbers(saved)[:, 1].sum() == (days[0] != 12_000)
    assert ("born" in saved._selection.names) == (days[0] != 12_000)


def test_columns_serve_a_dask_frame_a_checkpoint_and_an_early_stop(passes, tmp_path):
    x, y = table(0), table(1, shift=0.1)
    plain = dkt.mmd_test(x, y, rng=0)
    parted = dd.from_pandas(x.to_pandas(), npartitions=3)
    saved = dkt.mmd_test(parted, y, rng=0, checkpoint=tmp_path / "saved")
    assert (saved.pvalue, saved.effect_size) == (plain.pvalue, plain.effect_size)
    assert dkt.mmd_test(x, table(1, shift=1), rng=0, early_stop=True).reject
    assert all(way for way, _ in passes)
