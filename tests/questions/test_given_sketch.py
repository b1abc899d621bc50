"""A sketch that was made given strata."""

import numpy as np
import pandas as pd
import pytest

import dkt
from dkt.errors import InputError
from tests.questions.test_given import orders

HISTORY = orders(0, 6000, [0.5, 0.4, 0.1])


@pytest.fixture(scope="module")
def reference():
    return dkt.sketch(HISTORY, given="channel", rng=0)


def test_a_changed_mix_raises_no_alarm(reference, tmp_path):
    reference.save(tmp_path / "saved")
    for seed, own in enumerate((reference, tmp_path / "saved"), 1):
        result = dkt.mmd_test(own, orders(seed, 1500, [0.15, 0.85, 0]), rng=0)
        assert result.verdict == "no difference"
        assert "has channel phone" in result.notes[1]
        assert result.confidence_interval().high < 0.01


def test_a_change_within_a_stratum_is_named(reference):
    later = orders(3, 1500, [0.2, 0.7, 0.1], web=0.5)
    for own in (later, dkt.sketch(later, like=reference)):
        first = dkt.mmd_test(reference, own, rng=0).findings[0]
        assert (first.columns, first.segment) == (("amount",), {"channel": "web"})
        assert first.after == pytest.approx(later.amount[later.channel == "web"].mean(), abs=0.01)


def test_sketches_add(reference):
    both = reference + dkt.sketch(orders(4, 3000, [0.1, 0.1, 0.8]), like=reference)
    result = dkt.mmd_test(both, orders(5, 1000, [0.3, 0.3, 0.4]), rng=0)
    assert (both.n_rows, result.n_used[0], result.reject) == (9000, 8500, False)


def parcels(seed, count, heavier=0.0, dearer=0.0):
    rng = np.random.default_rng(seed)
    weight = rng.normal(heavier, size=count)
    price = 3 * weight + np.sin(2 * weight) + dearer + rng.normal(size=count)
    return pd.DataFrame({"weight": weight, "price": price})


def test_later_rows_are_weighted_to_the_sketchs_numbers(tmp_path):
    """With so few ranges and so many later rows, the ranges alone would leave a plain bias."""
    first = dkt.sketch(parcels(0, 1700), given="weight", rng=0)
    (first + dkt.sketch(parcels(1, 20_000), like=first)).save(saved := tmp_path / "saved")
    assert dkt.mmd_test(saved, parcels(2, 20_000, 0.8), rng=0).verdict == "no difference"
    finding = dkt.mmd_test(saved, parcels(3, 20_000, 0.8, 0.2), rng=0).findings[0]
    assert finding.columns == ("price",)
    part = dkt.mmd_test(saved, parcels(4, 20_000).query("weight > 0.4"), rng=0)
    assert not part.reject and "Only x (the sketch) fills weight" in part.notes[1]
    with pytest.raises(InputError, match="fill none of the sketch's ranges of weight"):
        dkt.mmd_test(saved, parcels(5, 500).assign(weight=0.1))
    with pytest.raises(InputError, match="Two sketches cannot be matched in weight"):
        dkt.mmd_test(saved, first)


def test_refusals(reference, tmp_path):
    with pytest.raises(InputError, match="made given nothing"):
        dkt.mmd_test(dkt.sketch(HISTORY[:500]), HISTORY, given="channel")
    with pytest.raises(InputError, match="no values of channel in common"):
        dkt.mmd_test(reference, HISTORY[:200].assign(channel="post"))
    with pytest.raises(InputError, match="could give them away"):
        dkt.sketch(HISTORY[:400], given="channel").save(tmp_path / "few")
    for refused in (lambda: dkt.Monitor(reference), lambda: dkt.locate(reference, HISTORY)):
        with pytest.raises(InputError, match="sketch by strata"):
            refused()
