"""The default design's channels serve sketches and groups, as they do a test of rows."""

from functools import partial

import numpy as np
import pytest
import zarr

import dkt

ROWS, WIDTH = 2400, 300
X, SAME = np.random.default_rng(0).standard_normal((2, ROWS, WIDTH), np.float32)
MOVED = [SAME + np.float32(0.18) * (np.arange(WIDTH) == column) for column in (0, 99, 123, 299)]


def saved_arrays(path):
    root = zarr.open_group(path, mode="r")
    return {name: array[...] for name, array in root[root.attrs["dkt"]["generation"]].arrays()}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    dkt.sketch(X, rng=0).save(path := tmp_path_factory.mktemp("sketch"))
    return path


def assert_only_the_default_finds(default, nystrom):
    assert not default(SAME).reject
    assert all(default(rows).reject for rows in MOVED)
    assert sum(nystrom(rows).reject for rows in MOVED) <= 1


def test_one_column_of_many_is_found_against_a_saved_sketch(saved):
    sketches = dkt.load(saved), dkt.sketch(X, design="nystrom", rng=0)
    assert_only_the_default_finds(*(partial(dkt.mmd_test, s, alpha=0.01, rng=0) for s in sketches))


def test_one_column_of_many_is_found_under_groups():
    labels = np.arange(ROWS) % 80
    test = partial(dkt.mmd_test, X, groups=(labels, labels + 80), alpha=0.01, rng=0)
    assert_only_the_default_finds(test, partial(test, design="nystrom"))


@pytest.mark.parametrize(
    "options", [{"real_landmarks": True}, {"kernel": "laplace"}, {"bandwidth": "median"}], ids=str
)
def test_a_sketch_with_real_landmarks_or_chosen_kernels_has_landmarks_alone(options):
    made = dkt.sketch(X[:600, :3], rng=0, **options)
    assert dkt.mmd_test(made, SAME[:600, :3], rng=0).design.startswith("Nystrom")


@pytest.mark.parametrize(
    "options",
    [*({"combine": name} for name in ("fuse", "max", "bonferroni")), {"weights": "increasing"}],
    ids=str,
)
def test_the_users_way_of_combining_takes_a_default_sketchs_kernels(saved, options):
    usual, chosen = (dkt.mmd_test(saved, 1.05 * SAME, rng=0, **own) for own in ({}, options))
    assert chosen.reject and chosen.combine == options.get("combine", "aggregate")
    assert [k.bandwidth for k in chosen.kernels] == [k.bandwidth for k in usual.kernels[:-2]]
    assert not dkt.mmd_test(saved, SAME, rng=0, **options).reject


def test_a_default_sketch_takes_a_weight_for_each_kernel(saved):
    weights = np.arange(1.0, len(dkt.mmd_test(saved, SAME[:300], rng=0).kernels) - 1)
    kernels = dkt.mmd_test(saved, SAME[:300], weights=weights, rng=0).kernels
    assert [kernel.weight for kernel in kernels] == pytest.approx(weights / weights.sum())
    with pytest.raises(dkt.InputError, match=f"there are {len(weights)} kernels"):
        dkt.mmd_test(saved, SAME[:300], weights=[1, 2])


@pytest.mark.parametrize(
    ("rows", "width", "noisy"), [(300, 300, False), (600, 32, True), (8000, 32, False)]
)
def test_saved_sums_of_powers_are_too_few_to_solve_or_else_noisy(rows, width, noisy, tmp_path):
    made = dkt.sketch(np.random.default_rng(0).normal(size=(rows, width)), rng=0)
    for name in "ab":
        made.save(tmp_path / name)
    a, b = saved_arrays(tmp_path / "a"), saved_arrays(tmp_path / "b")
    assert a["runs.powers"].shape[1] == 4 * width + (width <= 32) * width * (width - 1) // 2
    summed = [v for name, v in a.items() if name.startswith("runs.") and name != "runs.tallies"]
    numbers = sum(v.shape[1] for v in summed if v.ndim == 2)
    solvable = a["runs.counts"] * width < 2 * numbers
    assert solvable.any() == noisy
    assert (a["runs.noisy_counts"] == solvable * a["runs.counts"]).all()
    assert ((a["runs.powers"] != b["runs.powers"]).mean(axis=1).round(1) == solvable).all()
