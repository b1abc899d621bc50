"""Summaries against dense arrays. The numbers are whole, so that every sum is exact."""

import json
import pickle

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_array_equal

from dkt.summaries.summary import Summary

GROUPS = 9
KINDS = {"counts": ((), "i8"), "a": ((3,), "f8"), "b": ((2, 2), "f4"), "c": ((1,), "f8")}


@st.composite
def parts(draw):
    """The first group that a task touched, and its arrays."""
    first = draw(st.integers(0, GROUPS - 1))
    count, numbers = draw(st.integers(1, GROUPS - first)), st.integers(0, 99)
    return first, {
        name: draw(arrays(dtype, (count, *shape), elements=numbers))
        for name, (shape, dtype) in KINDS.items()
    }


some_parts = st.lists(parts(), min_size=1, max_size=6)


def dense(drawn):
    end = max(first + len(own["counts"]) for first, own in drawn)
    total = {name: np.zeros((end, *shape), dtype) for name, (shape, dtype) in KINDS.items()}
    for first, own in drawn:
        for name, values in own.items():
            for group, row in enumerate(values, first):
                total[name][group] += row
    return total


def added(drawn):
    return sum((Summary.of(own, first) for first, own in drawn), Summary())


def assert_holds(summary, expected):
    assert set(summary.names) == set(expected)
    for name, values in expected.items():
        assert_array_equal(summary[name], values, strict=True)


@given(some_parts, st.data())
def test_parts_add_in_any_order_and_are_left_as_they_were(drawn, data):
    drawn = [*drawn, drawn[0]]  # two tasks may touch the very same groups
    expected = dense(drawn)
    left = [Summary.of(own, first) for first, own in drawn]
    while len(left) > 1:
        one, other, *left = data.draw(st.permutations(left))
        left.append(one + other)
    assert_holds(left[0], expected)
    assert_holds(added(drawn) + Summary(), expected)


@given(some_parts, st.sets(st.integers(1, GROUPS)))
def test_merging_adds_up_neighbours(drawn, cuts):
    whole = dense(drawn)
    starts = [0, *sorted(cut for cut in cuts if cut < len(whole["counts"]))]
    expected = {
        name: np.stack([run.sum(axis=0) for run in np.split(values, starts[1:])])
        for name, values in whole.items()
    }
    assert_holds(added(drawn).merged(np.array(starts)), expected)


@given(some_parts, some_parts)
def test_later_groups_follow_and_empty_ones_can_be_left_out(earlier, later):
    expected = {name: np.concatenate([dense(earlier)[name], dense(later)[name]]) for name in KINDS}
    both = added(earlier).followed_by(added(later))
    assert_holds(both, expected)
    assert_array_equal(both.filled("b"), expected["b"][expected["counts"] > 0])


@given(some_parts, some_parts)
def test_a_stored_summary_goes_on_adding(earlier, later):
    index, numbers = added(earlier).stored()
    restored = Summary.restored(json.loads(json.dumps(index)), numbers)
    assert all(values.ndim == 1 for values in numbers.values())
    assert_holds(restored + added(later), dense(earlier + later))
    assert_holds(pickle.loads(pickle.dumps(restored)), dense(earlier))


def test_a_summary_of_nothing_can_be_stored():
    assert Summary.restored(*Summary().stored()).names == []
