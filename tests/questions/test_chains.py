"""KSD on Markov chains: the score's variables, the runs, and chains that disagree."""

import re

import numpy as np
import pytest
import xarray as xr
from scipy.signal import lfilter

import dkt
from dkt.inference.mixing import disagreement
from dkt.summaries.grouping import Grouping

RNG = np.random.default_rng(0)
POSTERIOR = xr.Dataset(
    {
        "b": (("chain", "draw"), 3 + RNG.normal(size=(4, 300))),
        "a": (("chain", "draw", "i", "j"), RNG.normal(size=(4, 300, 2, 2)) / 2),
    },
    {"chain": ["w", "x", "y", "z"]},
)


def named_score(draws):
    return {"a": -4 * draws["a"], "b": 3 - draws["b"]}


def b_first(rows):
    return np.hstack([3 - rows[:, :1], -4 * rows[:, 1:]])


def test_a_score_by_name_or_by_place_gives_one_answer():
    by_place = dkt.ksd_test(POSTERIOR, b_first, rng=0)
    by_name = dkt.ksd_test(POSTERIOR, named_score, by_name=True, rng=0)
    stated = dkt.ksd_test(POSTERIOR[["a", "b"]], b_first, variables=["b", "a"], rng=0)
    assert by_place.verdict == "no difference"
    assert by_name.statistic == by_place.statistic == stated.statistic
    assert stated.notes == ("The score was given, side by side: b, a (4 columns).",)
    assert dkt.ksd(POSTERIOR, named_score, by_name=True) == dkt.ksd(POSTERIOR, b_first)


@pytest.mark.parametrize(
    ("score", "by_name", "error", "message"),
    [
        (named_score, False, IndexError, "pass by_name=True"),
        (lambda draws: {"b": draws["b"]}, True, dkt.InputError, "each of b, a"),
        (lambda draws: {"a": draws["b"], "b": draws["b"]}, True, dkt.InputError, "shape .* for a"),
        (POSTERIOR, True, dkt.InputError, "score function only"),
    ],
)
def test_a_score_of_another_form_is_named(score, by_name, error, message):
    with pytest.raises(error, match=message):
        dkt.ksd_test(POSTERIOR, score, by_name=by_name)


@pytest.mark.parametrize(("n_chains", "draws"), [(3, 1000), (7, 11), (100, 33), (300, 7)])
def test_no_run_holds_a_part_of_a_chain_and_more(n_chains, draws):
    runs = Grouping.of_series(n_chains * draws, n_chains, 128)
    edges, starts = set(range(0, n_chains * draws, draws)), set(runs.starts())
    assert runs.n_groups <= 128 and (edges <= starts or starts <= edges)


def test_three_chains_get_as_many_runs_each():
    assert dkt.ksd_test(POSTERIOR.isel(chain=[0, 1, 2]), b_first, rng=0).n_groups == 3 * 42


def two_modes(draws):
    return named_score(draws) | {"b": np.where(draws["b"] > 13, 23, 3) - draws["b"]}


ASTRAY = POSTERIOR.assign(b=POSTERIOR.b + 20 * (POSTERIOR.chain == "y"))


@pytest.mark.parametrize(
    ("draws", "options"),
    [
        (ASTRAY, {}),
        (ASTRAY, {"tolerance": 1.0}),
        (ASTRAY, {"order": "independent"}),
        (ASTRAY, {"dim": ["draw", "chain"]}),
        (ASTRAY.stack(sample=["chain", "draw"]), {}),
        (ASTRAY.where((ASTRAY.chain != "w") | (ASTRAY.draw < 100)), {"nan_policy": "omit"}),
    ],
)
def test_a_chain_in_another_mode_is_named(draws, options):
    result = dkt.ksd_test(draws, two_modes, by_name=True, rng=0, **options)
    assert result.verdict == "inconclusive"
    assert "The chains disagree: chain y stands apart in b." in result.notes[-1]


def test_chains_that_have_mixed_agree_and_a_narrow_one_does_not():
    rng, chains = np.random.default_rng(0), np.repeat(np.arange(4), 256)
    draws = lfilter([1], [1, -0.8], rng.normal(size=(100, 1024, 3)), axis=1)
    assert sum(disagreement(rows, chains) is not None for rows in draws) <= 2
    draws[0, chains == 2, 1] /= 10
    assert [list(found) for found in disagreement(draws[0], chains)] == [[2], [1]]


def test_a_stuck_chain_is_named_with_its_draws():
    draws = POSTERIOR.copy(deep=True)
    draws.a[2, 100:125] = 3 * (-1) ** np.arange(4).reshape(2, 2)
    result = dkt.ksd_test(draws, named_score, by_name=True, rng=0)
    start, stop = map(int, re.match(r"Draws (\d+) to (\d+) of chain y", result.notes[-1]).groups())
    assert (start, stop) == pytest.approx((100, 125), abs=10)
    assert "stuck" in result.notes[-1] and "order=" not in result.notes[-1]


def test_a_bias_is_traced_although_another_score_has_heavy_tails():
    rows = np.random.default_rng(0).normal(size=(3000, 3))
    rows[:, 0] = np.log(np.random.default_rng(1).gamma(0.1, size=3000))

    def score(rows):
        return np.column_stack([0.1 - np.exp(rows[:, 0]), 0.3 - rows[:, 1], -rows[:, 2]])

    (found,) = dkt.ksd_test(rows, score, rng=0).findings
    assert (found.kind, found.columns) == ("joint", (1,)) and "column 1 lies lower" in str(found)
