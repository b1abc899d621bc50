"""Groups that are too few for signs are permuted."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dkt
from dkt.inference.permutations import as_exchangeable
from dkt.inference.relabelling import Relabelling
from dkt.inference.runs import Units


def members(rng, sizes, first=0):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    return rng.normal(size=(len(labels), 3)) + rng.normal(size=(len(sizes), 3))[
        labels
    ], labels + first


def compared(x_sizes, y_sizes, shift=0.0, first=100, seed=0, test=dkt.mmd_test, **options):
    rng = np.random.default_rng(seed)
    (x, of_x), (y, of_y) = members(rng, x_sizes), members(rng, y_sizes, first)
    return test(x, y + shift * np.eye(3)[0], groups=(of_x, of_y), rng=seed, **options)


@pytest.mark.parametrize("first", [100, 0])
@pytest.mark.parametrize("y_sizes", [[10] * 3, [4, 9, 30], [10]])
def test_a_few_members_are_permuted(y_sizes, first):
    result = compared([10] * 30, y_sizes, shift=9, first=first)
    assert (result.resampling, result.n_groups) == ("permutation", 30 + len(y_sizes))
    assert result.reject


def test_members_and_not_rows_are_the_unit():
    results = [compared([10] * 30, [10] * 3, seed=seed, n_resamples=99) for seed in range(60)]
    assert 0.4 < np.mean([result.pvalue for result in results]) < 0.6


def test_more_groups_are_permuted_on_request_unless_they_are_shared():
    sizes = [5] * 12
    assert compared(sizes, sizes).resampling == "wild"
    assert compared(sizes, sizes, resampling="permutation").resampling == "permutation"
    assert compared(sizes, sizes[:6], first=0).resampling == "wild"
    with pytest.raises(dkt.InputError, match="groups that both samples share"):
        compared(sizes, sizes, first=0, resampling="permutation")


def test_too_few_to_permute_are_refused():
    with pytest.raises(dkt.InputError, match=r"With 3 and 3 groups, .* is 0.1,"):
        compared([10] * 3, [10] * 3)


def test_a_small_group_is_made_no_noisier_than_the_others():
    counts = np.append(np.full(200, 100.0), [1, 100])
    variances = as_exchangeable(Units(counts, (200, 2))) ** 2 @ counts
    assert_allclose(variances, 0.01, rtol=0.02)


@pytest.mark.parametrize("y_sizes", [[10] * 3, [4, 9, 30]])
def test_locate_permutes_a_few_members(y_sizes):
    found = compared([10] * 30, y_sizes, shift=6, test=dkt.locate)
    assert found.reject.values.tolist() == [True, False, False]
    assert found.pvalue.min() >= 1 / 5456
    assert found.effect_size[0] > 0.5 > abs(found.effect_size[1:]).max()


def test_the_true_labelling_is_alike_in_every_dimension():
    counts = np.full(7, 2.0)
    pairing = Relabelling.of(
        Units(counts, (5, 2)), np.random.default_rng(0), ordered=False, paired=False, memory=None
    )
    assert_allclose(pairing.shares().sum(axis=1), [1 / 10] * 5 + [-1 / 4] * 2)
    drawn = pairing.draw(500, np.random.default_rng(0))
    assert_allclose(np.linalg.norm(drawn, axis=0), 1, rtol=1e-6)
    assert len(np.unique(drawn.round(4), axis=1).T) == pairing.outcomes == 21
    assert np.isclose(drawn, 6**-0.5).all(axis=0).any()
