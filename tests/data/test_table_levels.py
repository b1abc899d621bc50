import datetime
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from dkt.data.levels import SPAN, hash_levels
from tests.data.table_tools import encode_levels

pa = pytest.importorskip("pyarrow")

WORDS = ["b", None, "é", "b"]
DAYS = [datetime.date(2024, 1, 31), datetime.date(1600, 2, 1), None]


@pytest.mark.parametrize(
    ("plain", "other"),
    [
        (WORDS, np.array(WORDS, object)),
        (WORDS, pd.Series(WORDS, dtype="string")),
        (WORDS, pd.Categorical(WORDS, categories=["z", "é", "b"])),
        (WORDS, pa.array(WORDS).dictionary_encode()),
        (WORDS, pa.chunked_array([WORDS[:1], WORDS[1:]])),
        (["a", "bc"], np.array(["a", "bc"])),
        (["a", "bc"], np.array([b"a", b"bc"])),
        ([1, -2, None], np.array([1, -2, np.nan], "float32")),
        ([1, -2, None], pd.array([1, -2, None], "Int8")),
        ([1, -2], np.array([1, -2], ">i2")),
        ([2**60 + 1, None], pa.array([2**60 + 1, None])),
        (DAYS, np.array(DAYS, "M8[D]")),
        (DAYS, np.array(DAYS, "M8[us]")),
        (DAYS, pa.array(DAYS)),
    ],
)
def test_hashes_do_not_depend_on_the_container(plain, other):
    assert_array_equal(hash_levels(other), hash_levels(plain))
    assert len(set(hash_levels(other))) == len(set(plain))


def test_hashes_do_not_depend_on_the_neighbours():
    mixed = ["a", 3, 2.5, None, DAYS[0]]
    assert_array_equal(hash_levels(mixed), [hash_levels([value])[0] for value in mixed])


def test_another_process_agrees_and_imports_no_reader_until_asked():
    code = (
        "import sys; from dkt.data.levels import hash_levels;"
        "from dkt.data.tables import is_table; is_table('a.csv');"
        "print({'pandas', 'pyarrow'} & set(sys.modules), hash_levels(['JFK'])[0])"
    )
    env = {**os.environ, "PYTHONHASHSEED": "5"}
    out = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)
    assert out.stdout.split() == ["set()", str(hash_levels(["JFK"])[0])]


def test_codes_are_balanced_and_uncorrelated_signs():
    codes = encode_levels([f"level {i}" for i in range(20_000)])
    assert codes.dtype == np.float32
    assert set(np.unique(codes)) == {-1, 1}
    assert np.abs(codes.T @ codes / len(codes) - np.eye(SPAN)).max() < 0.04
