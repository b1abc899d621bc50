"""Inputs with no values at all, and integers with more digits than a float."""

import dask.array as da
import numpy as np
import pytest

import dkt
from dkt.data.gaps import require_values
from dkt.errors import InputError
from tests.data.reading import opened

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


def test_one_value_anywhere_is_enough():
    sparse, words = GAPS.copy(), np.full(200, None)
    with pytest.raises(InputError, match="nothing but gaps in x and y"):
        require_values(opened(words, words).sources)
    sparse[50, 1], words[50] = 1, "a"
    require_values(opened(GAPS, da.from_array(sparse, 30)).sources)
    require_values(opened(words).sources)
