"""Advice is tested by following it."""

import re

import numpy as np
import pytest

import dkt

X, Y = np.random.default_rng(0).standard_normal((2, 3000, 3), np.float32)
SORTED_X, SORTED_Y = X[X[:, 1].argsort()], Y[Y[:, 1].argsort()] + np.float32([0, 0.3, 0])
TREND = np.float32([3, 0, 0]) * np.sin(np.linspace(0, 4, 3000, dtype=np.float32))[:, None]
GROWING = np.float32([0, 0, 0.5]) * np.linspace(0, 1, 3000, dtype=np.float32)[:, None]
OPTIONS = {
    "order='independent'": {"order": "independent"},
    "paired=True": {"paired": True},
    "memory=": {"memory": 5},
}


def refusal(call, *inputs, **options):
    with pytest.raises(dkt.InputError) as caught:
        call(*inputs, **options)
    return str(caught.value)


def note(*inputs, **options):
    result = dkt.mmd_test(*inputs, rng=0, **options)
    assert result.verdict == "inconclusive"
    return result.notes[-1]


@pytest.mark.parametrize(
    ("x", "y", "given", "column", "remedy"),
    [
        (SORTED_X, SORTED_Y, {}, 1, "order='independent'"),
        (SORTED_X, SORTED_Y[::-1], {"paired": True}, 1, "order='independent'"),
        (X + TREND, Y + TREND + np.float32([0.4, 0, 0]), {}, 0, "paired=True"),
        (X, Y + GROWING, {}, 2, "memory="),
    ],
)
def test_an_inconclusive_test_names_the_column_and_one_remedy(x, y, given, column, remedy):
    advice = note(x, y, **given)
    assert re.findall(r"column (\d)", advice) == [str(column)]
    assert [name for name in OPTIONS if name in advice] == [remedy]
    assert dkt.mmd_test(x, y, rng=0, **given, **OPTIONS[remedy]).reject


def test_a_sketch_is_made_again_only_if_that_changes_it():
    assert "the sketch again and run the test" in note(dkt.sketch(SORTED_X, rng=0), SORTED_Y)
    made = dkt.sketch(SORTED_X, order="independent", rng=0)
    advice = note(made, SORTED_Y)
    assert "again" not in advice and "run the test with order='independent'" in advice
    parts = sum(dkt.sketch(rows, like=made) for rows in np.split(SORTED_X, 20))
    advice = note(parts, SORTED_Y, order="independent")
    assert "order=" not in advice and "in one call" in advice
    assert dkt.mmd_test(made, SORTED_Y, order="independent", rng=0).reject


@pytest.mark.parametrize("alpha", [1e-3, 1e-9])
@pytest.mark.parametrize("test", [dkt.mmd_test, dkt.locate, dkt.dcmmd])
def test_too_few_resamples(test, alpha):
    given = {"alpha": alpha, "n_resamples": 99} | ({"corrupted": 1} if test is dkt.dcmmd else {})
    advice = refusal(test, X[:300], Y[:300], **given)
    if found := re.search(r"Use n_resamples=(\d+)", advice):
        given["n_resamples"] = int(found[1])
    else:
        given["alpha"] = float(re.search(r"Raise alpha to (.*)\.$", advice)[1])
    test(X[:300], Y[:300], **given)


@pytest.mark.parametrize("fault", ["lacking", "text", "dataset"])
def test_a_column_of_a_sketch_is_excluded_by_making_it_again(fault):
    pd = pytest.importorskip("pandas")
    old, new = (pd.DataFrame(rows, columns=list("abc")) for rows in (X, Y))
    new = new.assign(b="word") if fault == "text" else new.drop(columns="b")
    if fault == "dataset":
        old, new = old.to_xarray(), new.to_xarray()
    made = dkt.sketch(old, rng=0)
    assert "make the sketch again" in refusal(dkt.mmd_test, made, new)
    assert "when making the sketch" in refusal(dkt.mmd_test, made, new, exclude="b")
    assert not dkt.mmd_test(dkt.sketch(old, exclude="b", rng=0), new, rng=0).reject
