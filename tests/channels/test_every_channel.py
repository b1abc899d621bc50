"""What must hold of any channel. No channel is named here, so a new one is checked with no edit."""

import functools
import json
from dataclasses import replace
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import binom

import dkt
from benchmarks.stages import laid_out
from dkt.channels.base import Resampling
from dkt.channels.basis import CHANNELS, Basis, channels_for
from dkt.channels.coordinates import Coordinates
from dkt.channels.feature_maps import FeatureMap, Subsampled
from dkt.channels.harmonics import GAP, Harmonics
from dkt.channels.levels import Buckets, Levels
from dkt.channels.products import ExactDifferences
from dkt.channels.weights import WEIGHTS
from dkt.designs import DESIGNS, FeatureDesign
from dkt.engine.driver import Driver, PilotRows
from dkt.execute import execute
from dkt.execute.blas import serial_blas
from dkt.inference.decision import decide
from dkt.kernels.distances import TILE_ROWS
from dkt.questions.procedure import procedure_for
from dkt.rules import RULES
from dkt.summaries.grouping import Batch
from dkt.summaries.summary import Summary

ROWS, WIDTH = 700, 3
BOUNDS = np.array([0, 1, 8, 139, 140, 400])
MODELS = {"ksd": np.negative, "one-sample mmd": dkt.Gaussian(np.zeros(WIDTH), 1)}


class Case(NamedTuple):
    test: str
    design: Any
    order: str = "auto"

    def __str__(self):
        return f"{self.test}-{self.design.name}-{self.order}"

    def recorded(self, rows):
        """Where no model says otherwise, the first column has levels."""
        if self.test not in MODELS:
            rows[..., 0] = np.round(4 * rows[..., 0]) / 4
        return rows

    def layout(self, seed=0, held=np.asarray, **options):
        """Of rows for which the null holds."""
        x, y = map(held, self.recorded(np.random.default_rng(seed).normal(size=(2, ROWS, WIDTH))))
        test, other = self.test.split()[-1], MODELS.get(self.test, y)
        return laid_out(test, x, other, design=self.design, order=self.order, rng=seed, **options)


class Fitted(NamedTuple):
    layout: Any
    basis: Basis
    summary: Summary

    @classmethod
    def of(cls, layout):
        driver = Driver(layout.problem.options)
        basis = driver.fit(layout, driver.pilot(layout, rng := driver.rng("test")), rng)
        return cls(layout, basis, driver.summarise(layout, basis))

    def runs(self, basis=None, summary=None):
        how = Resampling(np.random.default_rng(0), self.layout.problem.options.ordered, False)
        return self.layout.way.runs(basis or self.basis, summary or self.summary, how)

    def index(self, name):
        if name not in (names := [channel.name for channel in self.basis.channels]):
            pytest.skip("it does not take this kind of item")
        return names.index(name)

    def through(self, name):
        """A channel may read what earlier ones have appended."""
        return replace(self.basis, channels=self.basis.channels[: self.index(name) + 1])

    def items(self):
        """Heavy tails carry some values past any cut-off."""
        lanes = len(self.layout.way.streams[0].lanes)
        blocks = np.random.default_rng(1).standard_t(4, (lanes, BOUNDS[-1], WIDTH))
        return self.basis.encoding.encoder.encode(list(blocks))


@functools.cache
def fitted(case):
    return Fitted.of(case.layout())


CASES = [
    Case(test, DESIGNS[design](8), order)
    for test, design in RULES
    if issubclass(DESIGNS[design], FeatureDesign)
    for order in (["auto", "independent"] if test == "hsic" else ["auto"])  # two kinds of item
]
DISCREPANCIES = {case: case.layout().problem.discrepancy for case in CASES}
SERVED = [(c, kind.name) for c in CASES for kind in channels_for(DISCREPANCIES[c], c.design)]


def every_channel(wanted=lambda discrepancy: True):
    chosen = [(case, name) for case, name in SERVED if wanted(DISCREPANCIES[case])]
    return pytest.mark.parametrize(("case", "name"), chosen, ids=str)


def assert_close(found, expected):
    """To the rounding of float32 sums."""
    assert found.shape == expected.shape
    assert_allclose(found, expected, rtol=1e-4, atol=2e-5 * np.abs(expected).max(initial=0))


def views_of(runs):
    return [*runs.gram, *runs.peaks]


def test_every_channel_is_checked():
    taken = {channel.name for case in CASES for channel in fitted(case).basis.channels}
    assert taken == {name for _, name in SERVED} == set(CHANNELS)
    assert len({kind.name for kind in CHANNELS.values()}) == len(CHANNELS)


def assert_adds(features, items, cuts=(2, 10, 138, 266)):
    """Batches that cut through the groups, into one set of sums and into one for each."""
    groups, edges = np.repeat(np.arange(len(BOUNDS) - 1), np.diff(BOUNDS)), [0, *cuts, len(items)]
    whole = features.summed(Batch.of(items, groups))
    assert whole.any()
    apart, adders = np.zeros_like(whole), features.adders()
    together = [np.zeros((len(whole), adder.size), adder.dtype) for adder in adders]
    for part in map(slice, edges, edges[1:]):
        batch = Batch.of(items[part], groups[part])
        apart[batch.groups] += features.summed(batch)
        for adder, sums in zip(adders, together, strict=True):
            adder.add(batch, sums)
    assert_close(apart, whole)
    assert_close(features.tidy(*together), whole)


def assert_sums_its_rows(features, items):
    each, batch = features.of(items), Batch(items, BOUNDS, np.arange(len(BOUNDS) - 1))
    assert_close(features.summed(batch), np.add.reduceat(each.astype(float), BOUNDS[:-1]))


def features_of(case, name):
    if (features := fitted(case).basis.features.get(name)) is None:
        pytest.skip("it needs nothing of the pass")
    return features


@every_channel()
def test_it_adds(case, name):
    assert_adds(features_of(case, name), fitted(case).items())


@every_channel()
def test_its_sums_are_those_of_each_row(case, name):
    features, items = features_of(case, name), fitted(case).items()
    assert_sums_its_rows(features, items)
    assert_close(features.of(items[::-1].copy())[::-1], features.of(items))


@functools.cache
def in_small_pieces(case):
    layout = case.layout(held=lambda rows: da.from_array(rows, (97, 2)))
    way = replace(layout.way, batch=TILE_ROWS)
    layout = replace(layout, way=way, divider=lambda _, anchor, end: range(0, end, anchor))
    assert len(layout.jobs) > len(fitted(case).layout.jobs)
    return Fitted.of(layout)


@every_channel()
def test_it_ignores_chunks_and_tasks(case, name):
    whole, cut = fitted(case), in_small_pieces(case)
    for own in {"counts", name} & set(whole.summary.names):
        assert_close(cut.summary[own], whole.summary[own])
    found, expected = (views_of(own.runs(own.through(name))) for own in (cut, whole))
    for one, other in zip(found, expected, strict=True):
        assert_allclose(one, other, atol=1e-3 * np.abs(other).max())


class Sorting(np.random.Generator):
    """It sorts rows before it shuffles them, so that any order of them has the same shuffle."""

    def permutation(self, rows):
        return super().permutation(rows[np.lexsort(rows.T)] if np.ndim(rows) == 2 else rows)


@every_channel(lambda discrepancy: not discrepancy.against_model)
def test_its_fit_cannot_tell_what_is_under_test(case, name):
    """Rows that differ plainly, and the same rows as a permutation test would deal them."""
    own, rng = fitted(case), np.random.default_rng(0)
    x, noise = rng.normal(size=(2, ROWS, WIDTH))
    x, y = case.recorded(np.array([x, 1 + x + noise / 4]))
    driver = Driver(own.layout.problem.options)
    dealt = [rng.permutation(x), rng.permutation(y)]
    if DISCREPANCIES[case].n_samples == 2:
        dealt = np.split(rng.permutation(np.vstack([x, y])), 2)
    one, other = (
        driver.fit(own.layout, PilotRows(rows, [[range(ROWS)]] * 2), Sorting(np.random.PCG64(0)))
        for rows in ([x, y], dealt)
    )
    views = []
    for basis in (one, other):
        summary = execute(own.layout.work(basis), light=True)
        views.append(views_of(own.runs(own._replace(basis=basis).through(name), summary)))
    for found, expected in zip(*views, strict=True):
        assert_array_equal(found, expected)
    assert_array_equal(one.views().weights, other.views().weights)


@every_channel()
def test_it_appends_the_views_that_it_declares(case, name):
    own = fitted(case)
    *earlier, channel = (basis := own.through(name)).channels
    before, after = own.runs(replace(basis, channels=tuple(earlier))), own.runs(basis)
    views = channel.views({} if basis.views().weights is None else WEIGHTS[case.test])
    n_grams, n_peaks = len(after.gram) - len(before.gram), len(after.peaks) - len(before.peaks)
    assert views
    assert [view.peak for view in views] == [False] * n_grams + [True] * n_peaks
    assert {view.kernel for view in views} == set(range(len(channel.kernels())))
    assert all(view.weight > 0 for view in views)
    assert len(after.noise) == len(after.gram)
    assert after.surrogate is None or len(after.surrogate) == len(after.gram)
    assert all(np.isfinite(view).all() for view in views_of(after))
    # A view of counts is blank where the rows have nothing of its kind, such as gaps.
    blank = [view for view in views_of(after) if not view.any()]
    assert len(blank) < len(views) if channel.features and channel.features.raw else not blank
    assert_array_equal(after.gram[: len(before.gram)], before.gram)
    for kept, peak in zip(after.peaks, before.peaks, strict=False):
        assert_array_equal(kept, peak)


@every_channel()
def test_its_sums_can_be_stored(case, name):
    own = fitted(case)
    index, arrays = own.summary.stored()
    again = Summary.restored(json.loads(json.dumps(index)), arrays)
    found, expected = (views_of(own.runs(own.through(name), s)) for s in (again, own.summary))
    for one, other in zip(found, expected, strict=True):
        assert_array_equal(one, other)


@every_channel(lambda discrepancy: discrepancy.n_samples == 2)
def test_it_is_restored_from_its_arrays(case, name):
    own = fitted(case)
    *earlier, channel = (basis := own.through(name)).channels
    again = CHANNELS[name].restored(basis.setting, channel.stored())
    assert again.kernels() == channel.kernels()
    assert again.views(WEIGHTS[case.test]) == channel.views(WEIGHTS[case.test])
    assert_array_equal(again.features.of(own.items()), channel.features.of(own.items()))
    found = views_of(own.runs(replace(basis, channels=(*earlier, again))))
    for one, other in zip(found, views_of(own.runs(basis)), strict=True):
        assert_allclose(one, other, atol=1e-3 * np.abs(other).max())  # files hold float32


@every_channel(lambda discrepancy: discrepancy.n_samples == 2)
def test_it_is_saved_in_a_sketch(case, name, tmp_path):
    old, new = np.random.default_rng(0).normal(size=(2, ROWS, WIDTH))
    (made := dkt.sketch(old, design=case.design, rng=0)).save(tmp_path)
    loaded = dkt.load(tmp_path)
    assert_array_equal(*(dkt.sketch(new, like=s)._reference.runs[name] for s in (made, loaded)))
    # So few rows are saved with noise, which must reach this channel's sums and leave them usable.
    exact, noisy = (s._reference.runs[name] for s in (made, loaded))
    error = np.linalg.norm(noisy.sum(axis=0) - exact.sum(axis=0))
    chance = np.linalg.norm(exact - exact.mean(axis=0))
    assert 0.01 * chance < error < 3 * chance


TRIALS, ALPHA = 60, 0.1


@functools.cache
def false_alarms(case):
    """For each channel, in tests that give next to no weight to the others' views."""
    alarms = dict.fromkeys(CHANNELS, 0)
    with serial_blas():
        for seed in range(TRIALS):
            own = Fitted.of(layout := case.layout(seed, alpha=ALPHA, n_resamples=199))
            views, runs, rng = own.basis.views(), own.runs(), np.random.default_rng(seed)
            for channel in own.basis.channels:
                weights = np.array([1.0 if c is channel else 1e-9 for c, _ in views.owners])
                weighed, options = views._replace(weights=weights), layout.problem.options
                options = replace(options, n_resamples=399 if weights.sum() > 10 else 199)
                procedure = procedure_for(options, weighed, layout.n_used, "wild", case.design.runs)
                alarms[channel.name] += decide(runs, procedure, rng).combined.pvalue <= ALPHA
    return alarms


# One design each: tests/questions/test_level.py goes through the designs.
SIMULATED = {(case.test, case.order, name): (case, name) for case, name in reversed(SERVED)}


@pytest.mark.parametrize(("case", "name"), SIMULATED.values(), ids=str)
def test_it_holds_the_level_on_its_own_views(case, name):
    assert false_alarms(case)[name] <= binom.isf(0.002, TRIALS, ALPHA)


def harmonics(rng):
    items = rng.normal(0, 2, (BOUNDS[-1], 21)).astype(np.float32)
    items[rng.random(items.shape) < 0.05] = GAP
    return Harmonics(np.delete(np.arange(20), 3), longest=BOUNDS[-1]), items


def buckets(rng):
    items = rng.choice(np.float32([-1, 1]), (BOUNDS[-1], 13))
    return Buckets(tuple(Levels.fit(items[:50], s, 7) for s in (slice(2), slice(2, 12)))), items


def landmarks():
    own = fitted(Case("mmd", dkt.Nystrom(8)))
    return own.basis.channels[0].features, own.items()


def coordinates(rng):
    features, items = landmarks()
    centre = features.of(items).mean(axis=0)
    return Coordinates(features, centre, np.float32(rng.normal(size=(len(centre), 5)))), items


def every_row(_):
    features, items = landmarks()
    return Subsampled(features, 1), items


def exact_differences(rng):
    own = fitted(Case("hsic", dkt.Fourier(8)))
    encoding = own.basis.encoding
    maps = tuple(FeatureMap.drawn(space, 8, rng) for space in encoding.spaces)
    return ExactDifferences(maps, (encoding.columns_of(0), encoding.columns_of(1))), own.items()


@pytest.mark.parametrize("make", [harmonics, buckets, coordinates, every_row, exact_differences])
@pytest.mark.parametrize("check", [assert_adds, assert_sums_its_rows])
def test_the_other_features_add_too(make, check, rng):
    check(*make(rng))


def test_a_subsample_adds_over_batches_that_start_at_its_step():
    features, items = landmarks()
    assert_adds(some := Subsampled(features, 4), items, cuts=(4, 12, 136, 268))
    each = np.column_stack([features.of(items), np.ones(len(items))])
    each[np.arange(len(items)) % 4 > 0] = 0
    found = some.summed(Batch(items, BOUNDS, np.arange(len(BOUNDS) - 1)))
    assert_close(found, np.add.reduceat(each, BOUNDS[:-1]))


def test_the_sums_of_many_small_jobs_take_no_more_room_than_their_total():
    x, y = np.random.default_rng(0).normal(size=(2, 16_000, WIDTH))
    layout = laid_out("mmd", x, y, design=dkt.Nystrom(8), rng=0)
    layout = replace(layout, divider=lambda _, anchor, end: range(0, end, anchor))
    summary = Fitted.of(layout).summary
    assert len(layout.jobs) > 2 * len(summary["counts"])
    assert sum(map(len, summary.pieces("counts"))) == len(summary["counts"])
