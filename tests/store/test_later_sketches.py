"""Stored sketches by periods and by strata still open, answer and grow."""

import pytest

import dkt
from tests.formats.later_sketches import FOLDER, SKETCHES, parcels


@pytest.mark.parametrize("name", SKETCHES)
def test_a_stored_sketch_answers_and_grows(name):
    stored, by_periods = dkt.load(FOLDER / name), "by" in SKETCHES[name]
    ask, days = (dkt.check, 1) if by_periods else (dkt.mmd_test, 10)
    assert ask(stored, parcels(19, days), rng=0).verdict == "no difference"
    assert "price" in ask(stored, parcels(19, days, 4.0), rng=0).findings[0].columns
    assert (stored + dkt.sketch(parcels(19, 1), like=stored)).n_rows == 800
