"""Inputs with no values at all, and integers with more digits than a float."""

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import dkt
from dkt.data.gaps import require_values
from dkt.errors import InputError
from tests.data.reading import opened, read

pd = pytest.importorskip("pandas")

GAPS = np.full((200, 2), np.nan)


@pytest.mark.parametrize(
    "call",
    [
        dkt.mmd_test,
        dkt.mmd,
        dkt.locate,
        lambda x, _: dkt.sketch(x),
        lambda x, _: dkt.hsic_test(np.arange(200.0), x),
        lambda x, y: dkt.dcmmd(x, y, corrupted=2),
    ],
)
@pytest.mark.parametrize(
    "data", [GAPS, pd.DataFrame({"a": GAPS[:, 0], "b": pd.array([None] * 200, "string")})]
)
def test_nothing_but_gaps_is_refused(call, data):
    with pytest.raises(InputError, match="nothing but gaps in"):
        call(data, data)


def test_the_marks_of_a_column_set_aside_are_no_values():
    frame = pd.DataFrame({"a": GAPS[:, 0], "day": pd.date_range("2001", periods=200)})
    with pytest.raises(InputError, match="nothing but gaps in"):
        dkt.mmd_test(frame, frame)


def test_one_value_anywhere_is_enough():
    sparse, words = GAPS.copy(), np.full(200, None)
    with pytest.raises(InputError, match="nothing but gaps in x and y"):
        require_values(opened(words, words).sources)
    sparse[50, 1], words[50] = 1, "a"
    require_values(opened(GAPS, da.from_array(sparse, 30)).sources)
    require_values(opened(words).sources)


STEPS = np.random.default_rng(0).integers(0, 100, (2, 300, 2))
LONG = STEPS + np.array([1_700_000_000_000_000_003, 0])


@pytest.mark.parametrize(
    "wrap",
    [
        np.asarray,
        np.negative,
        lambda a: a.astype("u8") + np.uint64([2**63, 0]),
        lambda a: da.from_array(a, 70),
        lambda a: xr.Dataset({"a": ("t", a[:, 0]), "b": ("t", a[:, 1].astype("f4"))}),
    ],
)
@pytest.mark.parametrize("match", ["features", "rows"])
def test_long_integers_keep_every_digit(wrap, match):
    x, y = map(read, opened(wrap(LONG[0]), wrap(LONG[1]), match=match).sources)
    assert_array_equal(abs(x[:, 1]), STEPS[0, :, 1])
    assert_array_equal(abs(x - x[0]), abs(STEPS[0] - STEPS[0, 0]))
    assert_array_equal(abs(y - y[0]), abs(STEPS[1] - STEPS[1, 0]))
    if match == "features":
        assert_array_equal(abs(y - x), abs(STEPS[1] - STEPS[0]))


def test_long_integers_50_apart_are_found(tmp_path):
    x, y = LONG
    dkt.sketch(x, rng=0).save(tmp_path / "x", allow_rows=True)
    for reference in (x, dkt.load(tmp_path / "x")):
        assert dkt.mmd_test(reference, y + np.array([50, 0]), rng=0).reject
        assert not dkt.mmd_test(reference, y, rng=0).reject


def test_long_integers_are_rounded_to_meet_floats_or_a_model():
    for inputs in (opened(LONG[0], LONG[0].astype(float)), opened(LONG[0])):
        assert_array_equal(read(inputs.sources[0]), LONG[0].astype(float))
        assert "in x were rounded" in inputs.notes[0]
