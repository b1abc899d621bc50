"""The counts against plain Python, and what a saved sketch keeps of them."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import dkt
from benchmarks.stages import laid_out
from dkt.channels.cells import Cells
from dkt.channels.moments import moments_of
from dkt.channels.tallies.bins import Sample, Tolerance, fit_bins
from dkt.channels.tallies.channel import Tallies
from dkt.channels.tallies.codebook import Codebook
from dkt.channels.tallies.families import Families
from dkt.engine.driver import Driver
from dkt.engine.pilot import fetch
from dkt.passes import channels
from dkt.summaries.grouping import BLOCK


def orders(seed, n=1500):
    rng = np.random.default_rng(seed)
    shop, count = rng.integers(12, size=n), rng.poisson(3, n) + 1
    price = rng.lognormal(2, 1, n).round(2)
    return pd.DataFrame(
        {
            "shop": [f"s{code}" for code in shop],
            "city": [f"c{code // 3}" for code in shop],
            "count": count,
            "price": price,
            "taxed": 1.2 * price + count,
            "rating": np.where(rng.random(n) < 0.2, np.nan, rng.normal(size=n)),
        }
    )


def summarised(x, y):
    layout = laid_out("mmd", x, y, rng=0)
    driver = Driver(layout.problem.options)
    basis = driver.fit(layout, driver.pilot(layout, rng := driver.rng("test")), rng)
    return layout, basis, driver.summarise(layout, basis)


@pytest.fixture(scope="module")
def case():
    layout, basis, summary = summarised(orders(0), orders(1))
    rows = np.vstack([fetch(source, [range(source.n_rows)]) for source in layout.problem.sources])
    return basis, summary, basis.channel(Tallies).book, rows


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([-3, 0, 0.1, 0.3, 7, 1e9, np.nan]) | st.floats(-9, 9), min_size=5))
def test_slots_run_upwards_and_hold_their_values(values):
    values = np.array(values * 3, float)
    sample = Sample.of(values[None])
    bins = fit_bins(
        sample, Tolerance.of(sample.spreads(), np.zeros(1)), np.array([23]), 255, np.array([False])
    )
    slots, present = bins.of(0, values), ~np.isnan(values)
    assert ((slots == bins.starts[1] - 1) == ~present).all()
    assert (np.diff(bins.ranges[slots[present][values[present].argsort()]]) >= 0).all()
    held = ~np.isnan(bins.values[slots])
    assert_allclose(bins.values[slots][held], values[held], rtol=1e-5, atol=0.25)
    for value in set(values[present]):
        assert held[values == value].all() or (values == value).sum() < 5


def test_every_feature_is_what_its_name_says(case):
    basis, summary, book, rows = case
    cells = book.cells.of(rows)
    series = np.vstack([cells, book.residuals.of(cells)])
    total = summary["tallies"].sum(axis=0, keepdims=True)
    found = {c.name: c for c in basis.channel(Tallies).clues(total, np.array([len(rows)]))}
    assert {f.name for f in Families(book, "").listed()} == set(found) >= {"pairs", "residuals"}

    assert_array_equal(found["gaps"].sums[0], np.isnan(cells).sum(axis=1))
    common = np.flatnonzero(~np.isnan(book.bins.values))
    counts = [(cells[book.series_of(slot)] == book.bins.values[slot]).sum() for slot in common]
    assert_array_equal(total[0, common], counts)
    ends = np.flatnonzero(~np.isnan(book.bins.cuts))
    below = [(series[book.series_of(end)] <= book.bins.cuts[end] + 1e-4).sum() for end in ends]
    assert_allclose(np.append(found["quantiles"].sums, found["residuals"].sums), below, atol=2)
    quotients = (cells[:, None] / book.units[:, :, None])[book.units > 0]
    multiples = (np.abs(quotients - quotients.round()) < 1e-9).sum(axis=1)
    assert_allclose(found["digits"].sums[0], multiples, atol=0.01 * len(rows))
    assert (found["digits"].sums[0] >= multiples).all()

    slots = np.array([book.bins.of(index, own) for index, own in enumerate(series)])
    assert_allclose(
        found["ranks"].sums[0], book.scores[slots[: len(cells)]].sum(axis=1)[book.cells.spans == 1]
    )
    parts = total[0, book.places.segments : book.places.tails].reshape(len(book.segments), -1)
    for slot, part in zip(book.segments, parts, strict=True):
        inside = slots[book.series_of(slot)] == slot
        present, scores, _ = np.split(part[1:], 3)
        assert part[0] == inside.sum()
        assert_array_equal(present, (~np.isnan(series[:, inside])).sum(axis=1))
        assert_allclose(scores, book.scores[slots[:, inside]].sum(axis=1), atol=1e-9)


def test_an_exact_rule_leaves_no_residual(case):
    _, _, book, rows = case
    left = np.abs(book.residuals.of(book.cells.of(rows)))
    assert len(left) >= 2 and left.max() < 1e-4


def test_a_rows_score_is_its_features_times_the_weights(case):
    basis, _, book, rows = case
    features = basis.channel(Tallies).features
    weights = np.random.default_rng(0).normal(size=book.places.end)
    weights[book.places.rows + 1] = 0
    assert_allclose(features.along(rows[:70], weights), features.of(rows[:70]) @ weights)


@pytest.mark.parametrize("cells", [2**22, 2000], ids=["every row", "one in four"])
def test_means_and_spreads_are_in_the_datas_units(monkeypatch, cells):
    monkeypatch.setattr(channels, "_RAW_CELLS", cells)
    x, y = orders(0), orders(1)
    y.loc[::500, "count"] = None  # too few gaps for every pilot to see
    layout, basis, summary = summarised(x, y)
    sums = {name: summary[name].sum(axis=0, keepdims=True) for name in ("powers", "tallies")}
    found, both = moments_of(basis, sums, np.array([3000.0])), pd.concat([x, y])
    at = np.cumsum([0, *(v.width for v in layout.problem.sources[0].variables)])
    for column, variable in zip(at, layout.problem.sources[0].variables, strict=False):
        if variable.span == 1:
            own, share = both[variable.name], 1e-4 if cells > 2000 else 0.04
            assert found.means[0, column] == pytest.approx(own.mean(), abs=share * own.std())
            assert found.deviations[0, column] == pytest.approx(own.std(), rel=10 * share)


def test_rounding_is_no_other_value():
    x, y = np.random.default_rng(0).integers(1, 40, (2, 4000, 2))
    assert not dkt.mmd_test(x / 10, (y * np.float32(0.1)).astype(float), rng=0).reject
    assert dkt.mmd_test(x / 10, y / 10 + 0.002, rng=0).reject


@pytest.mark.parametrize("sizes", [(20_000, 300), (300, 20_000), (9000, 3000)], ids=str)
def test_samples_that_count_different_shares_keep_level_and_power(monkeypatch, sizes):
    monkeypatch.setattr(channels, "_RAW_CELLS", 2000)

    def rejects(seed, default):
        rng = np.random.default_rng(seed)
        x, y = (rng.zipf(1.5, n).clip(0, 500) + 0.5 for n in sizes)
        y[rng.random(len(y)) < default] = 30.5
        return dkt.mmd_test(x, y, rng=seed, n_resamples=199).reject

    assert sum(rejects(seed, 0) for seed in range(12)) <= 2
    assert rejects(0, 0.12)


def test_a_saved_sketch_keeps_no_rare_value_and_no_sum_over_few_rows(tmp_path):
    table = orders(0, 6000)
    table.loc[::1500, "shop"], table.loc[77, "price"] = "secret", 123456.78
    dkt.sketch(table, rng=0).save(tmp_path)
    assert not any(b"secret" in p.read_bytes() for p in tmp_path.rglob("*") if p.is_file())
    held = dkt.load(tmp_path)._reference
    book, sums = held.basis.channel(Tallies).book, held.runs["tallies"]
    places = book.places
    assert not np.isin(book.bins.cuts, table.rating.dropna()).any()
    for rows in (
        sums[:, places.segments : places.tails : places.stride],
        sums[:, places.tails :: 3],
    ):
        assert rows.any() and rows[rows > 0].min() >= BLOCK
    assert_array_equal(
        sums[:, places.segments : places.tails : places.stride].sum(axis=0),
        sums[:, book.segments].sum(axis=0),
    )


@pytest.mark.parametrize(
    "name",
    ["bins_pieces", "pairs_cells", "pairs_tables", "residuals_terms", "segments", "cells_columns"],
)
def test_a_damaged_codebook_is_refused(case, name):
    _, _, book, rows = case
    arrays = book.stored()
    assert Codebook.restored(arrays, rows.shape[1]).places == book.places
    with pytest.raises(ValueError, match="do not fit"):
        Codebook.restored(
            arrays
            | {name: arrays[name] + arrays[name].dtype.type(200) * 20 ** (name != "pairs_tables")},
            rows.shape[1],
        )


def test_a_categorys_signs_spell_its_code():
    rows = np.array([[5, 1, -1, 1], [np.inf, -1, 1, 1], [0, np.nan, np.nan, np.nan]])
    assert_array_equal(Cells.of_spans([1, 3]).of(rows), [[5, np.nan, 0], [5, 6, np.nan]])
