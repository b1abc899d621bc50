"""Level, power and verdicts, by short seeded simulations. The long ones are in benchmarks/."""

import numpy as np
import pytest
from scipy.stats import binom

import dkt
from benchmarks import cases
from benchmarks.cases import against, normal, series, sparse, standard_score, two, verdicts

FEW = {"design": dkt.Nystrom(24)}
DAYS = np.repeat(np.arange(20), 50)


def by_day(rng):
    return normal(rng, 1000) + normal(rng, 20)[DAYS], normal(rng, 1000) + normal(rng, 20)[DAYS]


def clustered(*sizes, d=10):
    """Two samples of clusters with the given sizes, and their labels."""
    labels = [np.repeat(np.arange(len(some)), some) for some in sizes]

    def problem(rng):
        return [3 * normal(rng, g[-1] + 1, d)[g] + normal(rng, len(g), d) for g in labels]

    return problem, labels


def cycles(rng):
    return [3 * (np.arange(n)[:, None] + n // 4000) % 2 + normal(rng, n, 1) for n in (2048, 4096)]


ALIKE, (CLUSTERS, _) = clustered([20] * 30, [20] * 30)
UNLIKE, (LARGE, SMALL) = clustered([80] * 10, [20] * 40)
DOMINATED, (ONE_HUGE, _) = clustered([700] + [10] * 10, [20] * 40, d=1)

KNOWN_UNITS = {
    "strong clusters": (dkt.hsic_test, ALIKE, {"groups": CLUSTERS, "design": dkt.Nystrom(16)}),
    "unlike groups": (dkt.mmd_test, UNLIKE, {"groups": (LARGE, SMALL + 100), **FEW}),
    "one huge group": (dkt.mmd_test, DOMINATED, {"groups": (ONE_HUGE, SMALL + 100), **FEW}),
    "sparse, centred": (dkt.hsic_test, two(sparse, 2000), {"order": "independent"}),
    "small": (dkt.mmd_test, two(normal, 20, 35), {}),
    "duplicates": (dkt.mmd_test, two(lambda rng, n: rng.integers(3, size=n), 400), {}),
    "repeats, long and short runs": (dkt.mmd_test, two(sparse, 60_000, 3000, d=2), {}),
    "sparse, unequal": (dkt.mmd_test, two(sparse, 100, 20_000), {}),
    "sorted, shuffled": (dkt.mmd_test, two(cases.by_value, 1000), {"order": "independent", **FEW}),
    "groups": (dkt.mmd_test, by_day, {"groups": DAYS, **FEW}),
    "independent groups": (dkt.hsic_test, by_day, {"groups": DAYS, "design": dkt.Nystrom(8)}),
    "sparse groups": (dkt.hsic_test, two(sparse, 1000), {"groups": DAYS}),
    "parametric": (dkt.ksd_test, against(normal, 128, standard_score), {"sampler": normal}),
}
IN_ORDER = {
    "cycles, blocks": (dkt.mmd_test, cycles, {"design": "block"}),
    "time order": (dkt.mmd_test, two(series, 2048), FEW),
    "time order, complete": (
        dkt.mmd_test,
        two(series, 400, correlation=0.5),
        {"design": "complete"},
    ),
    "time order, blocks": (dkt.mmd_test, two(series, 4096, correlation=0.5), {"design": "block"}),
    "two stretches": (dkt.mmd_test, two(cases.stretches, 512, count=2), {}),
    "one walk": (dkt.mmd_test, cases.halves(cases.walk, 512, d=6, columns=1), {}),
    "two series": (dkt.hsic_test, two(series, 2048), {"design": dkt.Nystrom(8)}),
    "two walks": (dkt.hsic_test, two(cases.walk, 512, d=1), {"design": dkt.Nystrom(8)}),
    "a chain, blocks": (
        dkt.ksd_test,
        against(series, 1024, standard_score, correlation=0.7),
        {"design": "block"},
    ),
    "a chain": (dkt.ksd_test, against(series, 1024, standard_score), {}),
    "one stretch": (dkt.ksd_test, against(cases.stretches, 512, standard_score, count=1), {}),
}


POOLED, MOST_ALARMS = 800, 57


def test_the_pooled_limit_tells_a_rate_of_nine_in_a_hundred_from_five():
    assert binom.sf(MOST_ALARMS, POOLED, 0.09) > 0.95
    assert binom.sf(MOST_ALARMS, POOLED, 0.05) < 0.005


@pytest.mark.parametrize("nulls", [KNOWN_UNITS, IN_ORDER], ids=["known units", "in order"])
def test_level(nulls):
    alarms, shares = {}, np.diff(np.arange(len(nulls) + 1) * POOLED // len(nulls))
    for seed, (name, trials) in enumerate(zip(nulls, shares, strict=True)):
        test, problem, options = nulls[name]
        count = 19 if "sampler" in options else 99
        found = verdicts(test, problem, trials, seed, n_resamples=count, **options)
        alarms[name] = round(found["difference"] * trials)
        assert alarms[name] <= binom.isf(0.002, trials, 0.05), name
        assert found["refused"] == 0, name
    assert sum(alarms.values()) <= MOST_ALARMS, alarms


@pytest.mark.parametrize("name", list(cases.ORDERED)[7:])
def test_a_gross_difference_is_never_reported_as_none(name):
    assert verdicts(dkt.mmd_test, cases.ORDERED[name], 5)["no difference"] == 0


@pytest.mark.parametrize("name", ["independent", "both sorted by value", "both sorted by class"])
def test_no_difference_is_not_called_inconclusive(name):
    assert verdicts(dkt.mmd_test, cases.ORDERED[name], 10)["inconclusive"] == 0


def test_an_inconclusive_result_names_the_rows_and_the_way_forward(rng):
    x, y = cases.tail_shifted(1 / 64, 10)(rng)
    result = dkt.mmd_test(x, y, rng=0)
    assert (result.verdict, result.reject) == ("inconclusive", False)
    assert all(words in str(result) for words in ("8,064 to 8,192 of y", "column 0,", "order="))
    assert dkt.mmd_test(x, y, order="independent", rng=0).reject


def test_dependent_rows_are_worth_fewer(rng):
    result = dkt.mmd_test(*two(series, 20_000)(rng), rng=0)
    assert all(20_000 / 40 < n < 20_000 / 5 for n in result.n_effective)


@pytest.mark.parametrize("order", ["auto", "independent"])
@pytest.mark.parametrize("design", ["block", "random", "diagonal", "linear"])
def test_a_pair_design_refuses_sorted_rows(rng, design, order):
    x, y = two(cases.by_value, 3000)(rng)
    with pytest.raises(dkt.InputError, match=r"sorted.*default design"):
        dkt.mmd_test(x, y, design=design, order=order)
    with pytest.raises(dkt.InputError, match="sorted"):
        dkt.mmd(x, y, design=design)


def test_blocks_refuse_faint_dependence_that_outlasts_a_strip(rng):
    def faint():
        return normal(rng, 2_000_000, 1) + 0.1 * normal(rng, 1000, 1).repeat(2000, axis=0)

    with pytest.raises(dkt.InputError, match="depend on their neighbours"):
        dkt.mmd_test(faint(), faint(), design=dkt.Block(64), bandwidth=1.0, rng=0)


def test_pairing_cancels_a_shared_trend(rng):
    trend = np.linspace(0, 20, 2000)[:, None]
    x, y = trend + normal(rng, 2000, 2), trend + normal(rng, 2000, 2)
    assert not dkt.mmd_test(x, y, paired=True, rng=0).reject
    assert dkt.mmd_test(x, y + np.array([0, 0.3]), paired=True, rng=0).reject


def test_the_default_finds_a_change_of_shape_that_blocks_miss():
    problem = cases.mixture(8192, 1.15)
    assert verdicts(dkt.mmd_test, problem, 10)["difference"] >= 0.9
    assert verdicts(dkt.mmd_test, problem, 10, design="block")["difference"] <= 0.6


def test_hsic_takes_labels_and_unequal_widths(rng):
    labels = rng.choice(["cat", "dog", "eel"], 3000)
    x = normal(rng, 3000, 5)
    assert not dkt.hsic_test(x, labels, rng=0).reject
    x[labels == "eel", 0] += 0.6
    assert dkt.hsic_test(x, labels, rng=0).reject


@pytest.mark.parametrize("design", ["auto", "complete"])
@pytest.mark.parametrize("order", ["auto", "independent"])
@pytest.mark.parametrize("period", [2, 24])
def test_hsic_sees_a_cycle_that_repeats_in_both_halves(rng, period, order, design):
    phase = np.arange(1200) % period
    assert dkt.hsic_test(
        phase, phase + normal(rng, 1200, 1)[:, 0], order=order, design=design
    ).reject


@pytest.mark.parametrize("turns", [2, 4.3])
def test_hsic_never_denies_a_plain_curve_over_sorted_rows(rng, turns):
    x = np.linspace(-1, 1, 1000)
    y = np.sin(turns * np.pi * x) + 0.1 * rng.normal(size=1000)
    assert dkt.hsic_test(x, y, rng=0).verdict != "no difference"
    assert dkt.hsic_test(x, y, order="independent", rng=0).reject


def test_a_large_estimate_is_not_swayed_by_a_chain(rng):
    chain = series(rng, 70_000, 1)
    assert abs(dkt.ksd(chain, np.negative, bandwidth=1.0)) < 0.005
    assert dkt.ksd(chain, np.negative, bandwidth=1.0, design=dkt.Block(256)) > 0.02
