"""Every valid combination runs and finds a plain difference; every other is refused."""

import inspect
import itertools

import numpy as np
import pytest

import dkt
from benchmarks.stages import fitted
from dkt.designs import DESIGNS
from dkt.inference.combining import METHODS, WEIGHTINGS
from dkt.inference.multiplicity import CORRECTIONS
from dkt.options import TABLE
from dkt.rules import RULES

X, NOISE = np.random.default_rng(0).normal(size=(2, 300, 2))
CALLS = {
    "mmd": (dkt.mmd_test, dkt.mmd, NOISE + 2),
    "hsic": (dkt.hsic_test, dkt.hsic, X + 0.1 * NOISE),
    "ksd": (dkt.ksd_test, dkt.ksd, lambda rows: 2 - rows),
    "one-sample mmd": (dkt.mmd_test, dkt.mmd, dkt.Gaussian([2, 2], 1)),
}
SMALL = {"fourier": dkt.Fourier(32), "nystrom": dkt.Nystrom(16)}
PAIRINGS = list(itertools.product(CALLS, DESIGNS))


@pytest.mark.parametrize(("discrepancy", "design"), PAIRINGS)
def test_tests_follow_the_table(discrepancy, design):
    (test, _, other), rule = CALLS[discrepancy], RULES.get((discrepancy, design))
    ways = [{"resampling": name} for name in ("wild", "permutation", "parametric")]
    ways[2]["sampler"] = lambda rng, n: rng.normal(2, size=(n, 2))
    ways += [{"order": "independent"}, {"groups": np.arange(300) % 25}, {"early_stop": True}]
    for way in ways:
        options = {"design": SMALL.get(design, design), "n_resamples": 39, "rng": 1, **way}
        valid = rule and way.get("resampling", "wild") in rule.resampling
        if valid and all(getattr(rule, name) for name in way.keys() & {"groups", "early_stop"}):
            assert test(X, other, **options).reject, way
        else:
            with pytest.raises(dkt.InputError, match=r"does not go with .*: \w"):
                test(X, other, **options)


@pytest.mark.parametrize(("discrepancy", "design"), PAIRINGS)
def test_estimates_follow_the_table(discrepancy, design):
    (_, estimate, other), rule = CALLS[discrepancy], RULES.get((discrepancy, design))
    for estimator in ("u", "v", "paired_u", "paired_v"):
        options = {"design": SMALL.get(design, design), "estimator": estimator}
        if rule and estimator in rule.estimators:
            assert estimate(X, other, **options) > 0.01
        else:
            with pytest.raises(dkt.InputError, match=r"does not go with .*: \w"):
                estimate(X, other, **options)


@pytest.mark.parametrize("design", ["nystrom", "block", "complete"])
@pytest.mark.parametrize("combine", ["mean", "max", "fuse"])
@pytest.mark.parametrize("normalize", [False, "rms", "sigma"])
def test_pooling(design, combine, normalize):
    options = {"design": SMALL.get(design, design), "combine": combine, "normalize": normalize}
    assert dkt.mmd_test(X, NOISE + 0.6, rng=0, **options).reject
    assert not dkt.mmd_test(X, NOISE, rng=0, **options).reject


@pytest.mark.parametrize(
    ("preset", "discrepancy", "kernels"),
    [
        (dkt.mmdagg, "mmd", 20),
        (dkt.mmdfuse, "mmd", 20),
        (dkt.ksdagg, "ksd", 10),
        (dkt.mmdagginc, "mmd", 10),
        (dkt.hsicagginc, "hsic", 25),
        (dkt.ksdagginc, "ksd", 10),
    ],
)
def test_presets(preset, discrepancy, kernels):
    result = preset(X, CALLS[discrepancy][2], n_resamples=199, rng=0)
    assert (result.reject, len(result.kernels)) == (True, kernels)
    nulls = [
        preset(x, np.negative if discrepancy == "ksd" else y, n_resamples=99, rng=0).reject
        for x, y in np.random.default_rng(1).normal(size=(10, 2, 60, 2))
    ]
    assert sum(nulls) <= 2


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
@pytest.mark.parametrize("draw", ["random", "standard_normal"])
def test_one_column_gets_the_papers_narrowest_bandwidth_in_any_unit(rng, draw, unit):
    x, y = getattr(rng, draw)((2, 200, 1))
    kernels = dkt.mmdagginc(unit * x, unit * y, n_resamples=199, rng=0).kernels
    assert min(each.bandwidth for each in kernels) / unit == pytest.approx(0.05, rel=0.2)


@pytest.mark.parametrize(
    "option",
    [
        {"alpha": 5},
        {"alpha": "0.05"},
        {"n_resamples": 99.5},
        {"n_resamples": 10**9},
        {"kernel": "rbf"},
        {"kernel": []},
        {"bandwidth": 0},
        {"bandwidth": [1, np.nan]},
        {"bandwidth": "mean"},
        {"bandwidth": range(1, 1000)},
        {"design": "blocks"},
        {"design": 64},
        {"combine": "sum"},
        {"weights": [1, 2]},
        {"order": "time"},
        {"rng": -1},
        {"rng": "seed"},
        {"seed": 1},
        {"normalize": "sigma"},
        {"paired": "yes"},
    ],
    ids=str,
)
def test_a_bad_option_is_named(option):
    with pytest.raises(dkt.InputError, match=next(iter(option))):
        dkt.mmd_test(X, NOISE, **option)


@pytest.mark.parametrize("size", [1, 2.5, True, 10**9])
def test_a_bad_design_is_refused(size):
    with pytest.raises(dkt.InputError, match="Block"):
        dkt.Block(size)


def test_kernels_that_do_not_fit_are_refused():
    with pytest.raises(dkt.InputError, match="twice differentiable"):
        dkt.ksd_test(X, np.negative, kernel="laplace")
    with pytest.raises(dkt.InputError, match="positive definite"):
        dkt.mmd_test(X, NOISE, kernel="matern_1.5_l1", design="fourier")
    assert dkt.mmd_test(X, NOISE + 1, kernel="matern_4.5_l1", rng=0).reject


def test_too_many_pairs_are_refused_before_any_work():
    huge = dkt.datasets.gaussian(10**9, 2, rng=0)
    with pytest.raises(dkt.InputError, match="limit"):
        dkt.mmd_test(huge, huge, design=dkt.Complete())


def test_a_drawn_seed_is_recorded():
    first = dkt.mmd_test(X, NOISE, design="block")
    again = dkt.mmd_test(X, NOISE, design="block", rng=first.seed)
    assert (again.null_distribution == first.null_distribution).all()
    assert dkt.mmd_test(X, NOISE, design="block").seed != first.seed


def test_options_are_in_the_signature():
    assert inspect.signature(dkt.hsic_test).parameters["alpha"].default == 0.05
    assert "groups" not in inspect.signature(dkt.sketch).parameters  # it is always refused


def test_hsic_has_as_many_fourier_features_as_were_asked_for():
    def planned(design, **options):
        return dkt.plan("hsic", X, NOISE, design=design, **options).design

    assert planned(dkt.Fourier()) == planned("fourier") == "Fourier(features=64)"
    assert planned(dkt.Fourier(256), bandwidth=1.0) == "Fourier(features=256)"
    with pytest.raises(dkt.InputError, match="Use fewer features"):
        planned(dkt.Fourier(256))
    with pytest.raises(dkt.InputError, match="even number"):
        planned(dkt.Fourier(33))


def test_wide_rows_get_as_many_landmarks_as_were_asked_for(monkeypatch):
    monkeypatch.setattr("dkt.engine.pilot._NUMBERS", 2)
    _, basis = fitted("mmd", X, NOISE, design=dkt.Nystrom(300), bandwidth=1.0)
    assert len(basis.features["landmarks"].points) == 300


def test_unequal_samples_get_as_many_runs_as_were_asked_for():
    x, y = np.random.default_rng(0).normal(size=(2, 6000, 1))
    assert dkt.dcmmd(x[:200], y, corrupted=0, runs=100, design=dkt.Fourier(2)).group_size == 2


@pytest.mark.parametrize(
    ("name", "known"), [("combine", METHODS), ("weights", WEIGHTINGS), ("correction", CORRECTIONS)]
)
def test_the_table_offers_exactly_what_is_implemented(name, known):
    assert sorted(TABLE[name].values.choices) == sorted(known)
