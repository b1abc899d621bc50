"""What a column holds does not rest on a table's first rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from dkt.data.levels import SPAN
from dkt.data.opening import open_inputs, open_like
from dkt.data.schema import Schema
from dkt.data.tables import sampling
from dkt.errors import InputError
from dkt.options import DataOptions
from tests.data import reading
from tests.data.table_tools import encode_levels, names_of, numbers, opened, rows_of

pytest.importorskip("pyarrow")

ROWS = np.arange(9000)


@pytest.mark.parametrize("spell", [np.asarray, np.vectorize("u{}".format)], ids=["whole", "text"])
def test_values_that_repeat_later_are_no_identifiers(store, spell):
    x = pd.DataFrame({"user_id": spell(ROWS % 5000), "order_id": spell(ROWS), "v": 0.5})
    tables = opened(store(x), x.assign(user_id=spell(ROWS)))
    assert tables.set_aside == (("order_id", "identifiers"),)
    assert names_of(tables.sources[0]) == ["user_id", "v"]


@pytest.mark.parametrize(
    ("later", "aside"),
    [(ROWS, True), (ROWS % 5000, False), (np.minimum(ROWS, 8000), False), (ROWS + 0.5, False)],
)
def test_repeats_are_found_among_a_share_of_the_hashes(monkeypatch, later, aside):
    monkeypatch.setattr(sampling, "_MOST_HASHES", 200)
    x = pd.DataFrame({"n": np.where(ROWS < 5000, ROWS, later), "v": 0.5})
    assert bool(opened(x).set_aside) == aside


@pytest.mark.parametrize("row", [5, 8000])
def test_one_row_loaded_twice_leaves_an_identifier_wherever_it_lies(row):
    x = pd.DataFrame({"n": np.where(row == ROWS, 0, ROWS), "v": 0.5})
    assert opened(x).set_aside == (("n", "identifiers"),)


def test_a_late_leading_zero_makes_codes(store):
    codes = ["1234", "5678"] * 3000 + ["01234"]
    rows = rows_of(store(pd.DataFrame({"zip": codes, "n": 7})))
    assert_array_equal(rows, np.c_[encode_levels(codes), np.full(len(codes), 7)])


def test_a_sketch_of_empty_strings_finds_them_again_in_csv(tmp_path):
    frame = pd.DataFrame({"c": ["FR", ""] * 30, "v": 0.5})
    frame.to_csv(csv := tmp_path / "t.csv", index=False)
    inputs = open_inputs({"x": frame}, DataOptions(), match="features", lasting=True)
    later = open_like(Schema.of(inputs, DataOptions()), "y", csv, DataOptions()).sources[0]
    assert_array_equal(numbers(later), numbers(inputs.sources[0]))


def test_a_rare_level_spelt_like_a_gap_stays_a_level_in_csv(tmp_path):
    countries = ["FR", "DE"] * 3000 + ["NA", None]
    frame = pd.DataFrame({"c": countries, "v": 0.5})
    frame.to_parquet(parquet := tmp_path / "t.parquet")
    frame.to_csv(csv := tmp_path / "t.csv", index=False)
    for table in (frame, parquet):
        inputs = open_inputs({"x": table}, DataOptions(), match="features", lasting=True)
        later = open_like(Schema.of(inputs, DataOptions()), "y", csv, DataOptions()).sources[0]
        for source in (later, opened(table, csv).sources[1]):
            assert_array_equal(numbers(source)[:, :SPAN], encode_levels(countries))


@pytest.mark.parametrize(
    ("later", "message"),
    [(np.arange(40) / 8, "not a plain number"), (pd.date_range("2024", periods=40), "holds dates")],
)
def test_values_after_two_words_for_gaps_are_refused(store, later, message):
    table = store(pd.DataFrame({"v": ["n.d.", "lost"] * 2500 + [*map(str, later)], "w": 0.5}))
    with pytest.raises(InputError, match=f"{message}.*missing"):
        rows_of(table)
    assert opened(table, missing=["n.d.", "lost"]).sources[0].width <= 2


@pytest.mark.parametrize("suffix", ["npy", "parquet"])
@pytest.mark.parametrize("types", [("f8", "f4"), ("f4", "f8")])
def test_a_list_of_files_has_the_precision_of_its_coarsest(tmp_path, suffix, types):
    paths = [tmp_path / f"{dtype}.{suffix}" for dtype in types]
    for path, dtype in zip(paths, types, strict=True):
        tenths = np.full(5, 0.1, dtype)
        np.save(path, tenths) if suffix == "npy" else pd.DataFrame({"v": tenths}).to_parquet(path)
    for other in (paths[::-1], np.full(10, 0.1)):
        for source in reading.opened(paths, other).sources:
            assert_array_equal(reading.read(source), np.float32(0.1))


@pytest.mark.parametrize("gap", [None, "NA", ""])
def test_a_late_gap_among_identifiers_in_csv_is_tested(tmp_path, gap):
    x = pd.DataFrame({"id": ROWS.astype(str), "v": 0.5})
    x.to_csv(tmp_path / "x.csv", index=False)
    x.loc[8000, "id"] = gap
    x.to_csv(tmp_path / "y.csv", index=False)
    _, y = opened(tmp_path / "x.csv", tmp_path / "y.csv").sources
    assert names_of(y) == ["v", "id (gaps)"]
    assert_array_equal(np.flatnonzero(numbers(y)[:, 1]), [8000])


@pytest.mark.parametrize("dtype", ["Int64", float])
@pytest.mark.parametrize("row", [5, 8000])
def test_a_gap_leaves_an_identifier_wherever_it_lies(store, dtype, row):
    x = pd.DataFrame({"n": pd.Series(ROWS, dtype=dtype), "v": 0.5})
    _, y = opened(x, store(x.assign(n=(x.n + 9000).mask(row == ROWS)))).sources
    assert names_of(y) == ["v", "n (gaps)"]
    assert_array_equal(np.flatnonzero(numbers(y)[:, 1]), [row])
