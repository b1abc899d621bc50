"""The Hybrid design: its sums against plain NumPy, what it finds, and what it must not."""

import itertools

import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import binom

import dkt
from benchmarks import problems
from benchmarks.cases import against, normal, series, sparse, standard_score, two, verdicts
from dkt.channels.column_features import REACH, Crossed, Powers, SteinPowers, blocks_of
from dkt.inference.centring import is_well_seen
from dkt.inference.combining import Combination, combine
from dkt.inference.peaks import SHARPNESS, Peak, with_peaks
from dkt.inference.resampling import Resampled
from dkt.summaries.grouping import Batch

BOUNDS = np.array([0, 7, 130, 131])


def vectors(rng, *widths):
    """Some vectors that pass the cut-off, and items that hold them."""
    parts = [2 * normal(rng, BOUNDS[-1], width) for width in widths]
    return parts, np.hstack([np.column_stack([p, (p**2).sum(axis=1)]) for p in parts])


def summed(features, items):
    return blocks_of(features.summed(Batch(items, BOUNDS, np.arange(3))), features.sizes)


def assert_sums(found, values):
    expected = np.add.reduceat(values.astype(np.float64), BOUNDS[:-1])
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=2e-3)


def cut(values):
    return np.clip(values / REACH, -1, 1)


def folded(values, fold):
    """Columns 16 apart share a place, ``fold`` of them at a time."""
    if fold == 1:
        return values
    values = np.pad(values, ((0, 0), (0, -values.shape[1] % (16 * fold))))
    return values.reshape(len(values), -1, fold, 16).sum(axis=2).reshape(len(values), -1)


@pytest.mark.parametrize("width", [1, 2, 15, 16, 17, 32, 33, 2048, 2049, 4500])
def test_powers_and_products(rng, width):
    ((x,), items), features = vectors(rng, width), Powers(width)
    *degrees, pairs = summed(features, items)
    for degree, block in enumerate(degrees, 1):
        assert_sums(block, folded(cut(x) ** degree, -(-width // 2048)))
    a, b = np.triu_indices(width if width <= 32 else 0, 1)
    assert_sums(pairs, cut(x)[:, a] * cut(x)[:, b])


@pytest.mark.parametrize("width", [1, 5, 17, 2049])
def test_stein_features(rng, width):
    ((x, s), items), features = vectors(rng, width, width), SteinPowers(width)
    *degrees, pairs = summed(features, items)
    u, inside = np.clip(x, -REACH, REACH), np.abs(x) < REACH
    for degree, block in enumerate(degrees):
        f = np.polynomial.HermiteE.basis(degree) / np.sqrt([1, 2, 6, 24][degree])
        assert_sums(block, folded(s * f(u) + f.deriv()(u) * inside, -(-width // 2048)))
    a, b = np.triu_indices(width if width <= 32 else 0, 1)
    assert_sums(pairs, (s[:, a] * u[:, b] + s[:, b] * u[:, a]) / 2)


@pytest.mark.parametrize(
    ("widths", "folds"), [((1, 1), (1, 1)), ((20, 3), (1, 1)), ((70, 300), (2, 4))]
)
@pytest.mark.parametrize("halves", [1, 2])
def test_crossed_columns(rng, widths, folds, halves):
    each = np.repeat(widths, halves)
    parts, items = vectors(rng, *each)
    firsts = np.append(0, np.cumsum(each + 1))[:-1].reshape(2, halves)
    features = Crossed(widths, tuple(map(tuple, firsts.tolist())))
    sides = [cut(parts[i]) - (halves - 1) * cut(parts[i + halves - 1]) for i in (0, halves)]
    down, across = map(folded, sorted(sides, key=np.size), folds)
    products, *margins = summed(features, items)
    assert_sums(products, (down[:, :, None] * across[:, None]).reshape(131, -1))
    if halves == 1:
        for first, second, side in zip(margins[::2], margins[1::2], (down, across), strict=True):
            assert_sums(first, side)
            assert_sums(second, side**2)


def test_a_peak_is_the_soft_maximum_of_squared_sums(rng):
    terms, signs = rng.normal(size=(6, 40)), np.array([*itertools.product([1, -1], repeat=6)])
    empty = Resampled(np.zeros((0, len(signs))), np.zeros(0), np.zeros(0), 1.0)
    expected = (logsumexp(SHARPNESS * (signs @ terms) ** 2, axis=1) - np.log(40)) / SHARPNESS
    found = with_peaks(empty, [Peak(terms)], signs).statistics[0]
    np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_plain_evidence_in_a_light_view_gives_the_least_pvalue(rng):
    statistics, weights = rng.chisquare(3, (10, 1000)), np.array([0.001, *[0.111] * 9])
    statistics[0, 0] = 100
    null = Resampled(statistics, np.zeros(10), np.ones(10), 1.0)
    assert combine([null], Combination("aggregate", weights, 0.05)).pvalue == 0.001


def test_a_pilot_shows_a_column_only_if_it_varies_often(rng):
    burst = normal(rng, 2000, 1) * (np.arange(2000)[:, None] // 100 == 3)
    assert is_well_seen(series(rng, 2000))
    assert is_well_seen(sparse(rng, 2000))
    assert not is_well_seen(sparse(rng, 2000, share=0.001))
    assert not is_well_seen(np.hstack([normal(rng, 2000), burst]))
    assert not is_well_seen(np.where(burst == 0, np.nan, burst))


FINDS = {
    "one mean in 300": (
        dkt.mmd_test,
        problems.versus_normal(problems.shifted, 300, columns=1, by=0.5),
        400,
    ),
    "a clump": (dkt.mmd_test, problems.versus_normal(problems.clumped, 16, share=0.016), 1000),
    "shared tails": (
        dkt.mmd_test,
        problems.MMD["tuning"]["tails: Student, 8 columns together"],
        500,
    ),
    "one link in 1,000": (
        dkt.hsic_test,
        problems.HSIC["tuning"]["one of 1,000 columns: mean"],
        300,
    ),
    "two scales": (dkt.ksd_test, problems.KSD["tuning"]["scale: 2 of 16 columns"], 450),
    "a stuck chain": (
        dkt.ksd_test,
        problems.against_normal(problems.clumped, 16, share=0.016),
        900,
    ),
}


@pytest.mark.parametrize("name", FINDS)
def test_it_finds_what_landmarks_alone_miss(name):
    test, problem, n = FINDS[name]
    hybrid, nystrom = (
        verdicts(test, lambda rng: problem(rng, n), 10, design=design, n_resamples=199)[
            "difference"
        ]
        for design in ("auto", dkt.Nystrom(32))
    )
    assert hybrid >= 0.8
    assert nystrom <= hybrid - 0.3


def one_slow_column(rng, n, d=30):
    return np.hstack([series(rng, n, 1, 0.93), normal(rng, n, d)])


def log_exponential(rng, n, d):
    return np.log(rng.standard_exponential((n, d)))


def log_normal(rng, n):
    return np.exp(normal(rng, n, 30))


NULLS = {
    "one slow column": (dkt.mmd_test, two(one_slow_column, 1000)),
    "unequal and sparse": (dkt.mmd_test, two(sparse, 100, 5000, d=40, share=0.03)),
    "rare values that never coincide": (dkt.hsic_test, two(sparse, 1000, d=1, share=0.02)),
    "skewed scores": (dkt.ksd_test, against(log_exponential, 150, lambda z: 1 - np.exp(z), d=200)),
    "heavy-tailed scores": (dkt.ksd_test, against(log_normal, 500, lambda x: -(1 + np.log(x)) / x)),
    "far more columns than rows": (dkt.ksd_test, against(normal, 40, standard_score, d=900)),
}


@pytest.mark.parametrize("name", NULLS)
def test_level(name):
    alarms = verdicts(*NULLS[name], 60, n_resamples=99)["difference"] * 60
    assert alarms <= binom.ppf(0.995, 60, 0.05)


@pytest.mark.parametrize(
    ("change", "meaning"),
    [(lambda y: y + 0.6, lambda x: -x), (lambda y: 1.8 * y, lambda x: -np.minimum(x**2, 9))],
)
def test_the_witness_points_to_the_column(rng, change, meaning):
    x, y = normal(rng, 1000, 200), normal(rng, 1000, 200)
    y[:, 77] = change(y[:, 77])
    result = dkt.mmd_test(x, y, rng=0)
    assert min(result.kernels, key=lambda k: k.pvalue / k.weight).kernel == "columns"
    assert np.corrcoef(result.witness(y), meaning(y[:, 77]))[0, 1] > 0.8


@pytest.mark.parametrize(
    "option",
    [
        {"kernel": "imq"},
        {"bandwidth": 1.0},
        {"weights": "centred"},
        {"combine": "max"},
        {"standardize": False},
    ],
)
def test_own_kernels_get_nystrom(rng, option):
    x, y = normal(rng, 200), normal(rng, 200)
    assert dkt.plan("mmd", x, y).design.startswith("Hybrid")
    assert dkt.plan("mmd", x, y, **option).design == "Nystrom(landmarks=128)"
    with pytest.raises(dkt.InputError, match=f"{next(iter(option))}.* Hybrid .*Nystrom"):
        dkt.mmd_test(x, y, design=dkt.Hybrid(), **option)
