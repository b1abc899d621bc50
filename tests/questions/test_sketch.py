import functools
import json

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.signal import lfilter
from scipy.spatial.distance import cdist

import dkt
from dkt.questions.sketches.blocks import next_starts
from dkt.questions.sketches.building import key_for
from dkt.questions.sketches.runs import RUNS, appended, settled
from dkt.summaries.grouping import BLOCK
from dkt.summaries.summary import Summary

SMALL = {"design": dkt.Nystrom(16), "rng": 0}


def normal(seed, n, d=3):
    return np.random.default_rng(seed).standard_normal((n, d))


@pytest.fixture(scope="module")
def reference():
    return dkt.sketch(normal(0, 6000), **SMALL)


def naive_features(sketch, rows):
    space, points = sketch._reference.space, sketch._reference.basis.features["landmarks"].points
    scaled = (rows - space.scaling.centre) * space.scaling.factor
    squares = cdist(scaled, points[:, :-1], "sqeuclidean")
    return np.hstack([np.exp(-squares / k.bandwidth**2) for k in space.kernels])


def test_runs_and_blocks_hold_the_sums_of_the_kernel_at_the_landmarks(reference):
    rows = normal(1, 1280)
    made, features = dkt.sketch(rows, like=reference)._reference, naive_features(reference, rows)
    assert_allclose(made.runs["landmarks"], features.reshape(128, 10, -1).sum(axis=1), atol=1e-3)
    centre, matrix = made.coordinates.centre, made.coordinates.matrix
    starts = next_starts(key_for(reference._reference.seed, "skips after row 6000"), 0, 1280)
    assert set(np.diff(starts)) == {8, 9}
    blocks = np.array([(features - centre)[s : s + 8].sum(axis=0) for s in starts]) @ matrix
    assert_allclose(made.blocks, blocks, atol=2e-2)


def test_exactly_the_pilot_rows_are_left_out():
    rows = normal(2, 1200)
    made = dkt.sketch(rows, design=dkt.Nystrom(100), real_landmarks=True, rng=0)
    space, points = made._reference.space, made._reference.basis.features["landmarks"].points
    pilot = points[:, :-1] / space.scaling.factor + space.scaling.centre
    left_out = cdist(pilot, rows).argmin(axis=1)  # the landmarks are the whole pilot
    assert len(set(left_out % 12)) > 6
    expected = naive_features(made, np.delete(rows, left_out, axis=0)).sum(axis=0)
    assert_allclose(made._reference.runs["landmarks"].sum(axis=0), expected, atol=1e-2)
    assert dkt.mmd_test(made, rows, rng=0).n_used == (1100, 1200)


@pytest.mark.parametrize("order", ["auto", "independent"])
def test_chunking_changes_nothing(order):
    x, y = normal(3, 70_000), normal(4, 500)
    whole, chunked = (dkt.sketch(d, order=order, **SMALL) for d in (x, da.from_array(x, (3001, 2))))
    assert_allclose(
        chunked._reference.runs["landmarks"], whole._reference.runs["landmarks"], rtol=1e-12
    )
    assert dkt.mmd_test(whole, y, rng=1).pvalue == dkt.mmd_test(chunked, y, rng=1).pvalue


def test_a_sketch_stands_on_either_side_or_both(reference, tmp_path):
    same, moved = normal(5, 3000), normal(6, 3000) + [0.3, 0, 0]  # noqa: RUF005
    reference.save(tmp_path / "ref.zarr", allow_rows=True)
    for rows, verdict in ((same, "no difference"), (moved, "difference")):
        other = dkt.sketch(rows, like=reference)
        for pair in ((reference, rows), (rows, reference), (tmp_path / "ref.zarr", other)):
            assert dkt.mmd_test(*pair, rng=0).verdict == verdict
    result = dkt.mmd_test(reference, moved, rng=0)
    assert np.sign(result.witness([[-1.0, 0, 0], [1.0, 0, 0]])).tolist() == [1, -1]
    assert json.loads(result.to_json())["verdict"] == "difference"


@pytest.mark.parametrize("rows", [5000, 600_000])
def test_the_effect_size_is_that_of_the_stated_kernel(rows):
    made = dkt.sketch(normal(7, rows, 1), bandwidth=2.0, **SMALL)
    result = dkt.mmd_test(made, normal(8, rows, 1) + 1, rng=0)
    truth = 2 * np.sqrt(0.5) * (1 - np.exp(-1 / 8))  # of N(0, 1) and N(1, 1), at bandwidth 2
    low, high = result.confidence_interval()
    assert 0.7 * truth < low < truth < high < 1.3 * truth
    assert result.scales == made.scales
    assert dkt.mmd_test(made, normal(8, 2000, 1) + 1, tolerance=1.0, rng=0).reject is False


@pytest.mark.parametrize("options", [{"standardize": False}, {"bandwidth": [500, 2000]}])
def test_unscaled_kernels_leave_the_effect_size_on_columns_of_unit_spread(options, tmp_path):
    x, y = normal(0, 4000, 2) * [1000, 1], (normal(1, 4000, 2) + np.array([0, 1])) * [1000, 1]
    dkt.sketch(x, **options, **SMALL).save(tmp_path, allow_rows=True)
    made = dkt.load(tmp_path)
    assert_allclose(made.scales["x"], [1000, 1], rtol=0.15)
    for result in (dkt.mmd_test(made, y, rng=0), dkt.mmd_test(x, y, scales=made, rng=0)):
        assert result.effect_size == pytest.approx(1 - np.exp(-1 / 8), rel=0.25)
        assert result.effect.kernels[0].bandwidth == 2


def test_a_plan_counts_only_the_rows_and_takes_a_file_url(reference, tmp_path):
    reference.save(tmp_path, allow_rows=True)
    url, rows = f"file://{tmp_path}", normal(1, 500)
    plan, result = dkt.plan("mmd", url, rows), dkt.mmd_test(url, rows, rng=0)
    assert (plan.rows, plan.n_used, plan.bytes_read) == (result.n_rows, result.n_used, rows.nbytes)
    assert "6,000 rows" in str(plan)
    assert dkt.plan("mmd", reference, url).tasks == 0


@pytest.mark.parametrize("chunk", [500, 10_000])
def test_extending_leaves_rows_that_are_not_written_yet(chunk, tmp_path):
    rows = normal(11, 3000)
    store = zarr.create_array(tmp_path / "x", data=rows[:2000], chunks=(chunk, 3))
    before = dkt.sketch(store, **SMALL)
    store.resize((3000, 3))
    early = before.extended(store)
    assert early.n_rows == 2000
    if chunk == 500:
        with pytest.raises(dkt.InputError, match="no chunk stored"):
            early.extended(store)
    store[2000:] = rows[2000:]
    assert_allclose(
        *(s._reference.runs["landmarks"] for s in (early.extended(store), before.extended(rows)))
    )


def test_fourier_sketches_work_and_survive_a_save(tmp_path):
    dkt.sketch(normal(0, 2000), design=dkt.Fourier(30), rng=0).save(tmp_path, allow_rows=True)
    assert dkt.mmd_test(dkt.load(tmp_path), 1.3 * normal(1, 2000), rng=0).reject


def test_an_iterator_may_reuse_its_buffer_and_yield_empty_batches(reference):
    rows = normal(9, 70_400)

    def batches():
        buffer = np.empty((100, 3))
        yield buffer[:0]
        for part in rows.reshape(-1, 100, 3):
            buffer[:] = part
            yield buffer

    streamed, whole = (dkt.sketch(data, like=reference) for data in (batches(), rows))
    assert streamed.n_rows == len(rows)
    assert_allclose(
        *(s._reference.runs["landmarks"].sum(axis=0) for s in (streamed, whole)), rtol=1e-5
    )
    first = dkt.sketch(batches(), **SMALL)
    assert first.extended(rows).n_rows == len(rows)
    assert not dkt.mmd_test(first, normal(10, 2000), rng=0).reject


def test_extending_reads_only_the_end_of_a_store(tmp_path):
    rows = normal(11, 5000)
    store = zarr.create_array(tmp_path / "x.zarr", data=rows[:4000], chunks=(500, 3))
    before = dkt.sketch(store, **SMALL)
    store.append(rows[4000:])
    for chunk in range(7):
        (tmp_path / f"x.zarr/c/{chunk}/0").write_bytes(b"would fail if it were read")
    after, added = before.extended(store), sum([before, dkt.sketch(rows[4000:], like=before)])
    assert_allclose(after._reference.runs["landmarks"], added._reference.runs["landmarks"])
    assert after.extended(store).n_rows == 5000
    with pytest.raises(dkt.InputError, match="does not start with the 5,000 rows"):
        after.extended(normal(12, 6000))
    with pytest.raises(dkt.InputError, match="has 4,000 rows, but 5,000"):
        after.extended(rows[:4000])


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.integers(1, 100) | st.integers(1, 10**9), min_size=1, max_size=40))
def test_adding_keeps_every_row_in_a_bounded_number_of_runs(sizes):
    def runs(n):
        count = min(max(n // BLOCK, 1), RUNS)
        counts = np.diff(np.arange(count + 1) * n // count)
        return Summary.of({"counts": counts, "landmarks": 2.0 * counts[:, None]})

    total = settled(functools.reduce(appended, map(runs, sizes)))
    assert total["counts"].sum() == sum(sizes)
    assert (total["landmarks"][:, 0] == 2 * total["counts"]).all()
    assert len(total["counts"]) <= 2 * RUNS
    assert total["counts"].min() >= min(BLOCK, sum(sizes))
    assert len(total["counts"]) >= RUNS - 1 or sum(sizes) < 10**4 * RUNS


def test_tables_are_matched_by_name_and_levels_compared(tmp_path):
    rng = np.random.default_rng(0)

    def frame(n, share):
        kind = rng.choice(["a", "b", "c"], n, p=[share, 0.5, 0.5 - share])
        return pd.DataFrame({"id": np.arange(n), "size": rng.normal(size=n), "kind": kind})

    dkt.sketch(frame(3000, 0.2).assign(label=1), exclude="label", **SMALL).save(
        tmp_path / "s", allow_rows=True
    )
    made, today = dkt.load(tmp_path / "s"), frame(1000, 0.35)
    result = dkt.mmd_test(made, today, rng=0)
    assert result.reject
    assert result.set_aside == (("id", "identifiers"),)
    today[["kind", "size", "id"]].to_csv(tmp_path / "today.csv", index=False)
    assert dkt.mmd_test(made, tmp_path / "today.csv", rng=0).statistic == result.statistic
    assert not dkt.mmd_test(made, frame(1000, 0.2), rng=0).reject
    assert dkt.mmd_test(made, frame(50, 0.2).assign(kind=None), rng=0).reject
    for bad in (today.drop(columns="kind"), today.assign(new=1.5), today.assign(size="big")):
        with pytest.raises(dkt.InputError, match=r"'(kind|new|size)'"):
            dkt.mmd_test(made, bad)


def test_grids_are_matched_by_label(tmp_path):
    def field(seed):
        values = (normal(seed, 600, 6) + np.arange(6)).reshape(-1, 2, 3)
        coords = {"site": ["p", "q"], "depth": [1.0, 2.0, 5.0]}
        wind = xr.DataArray(values, coords, ("time", "site", "depth"))
        return xr.Dataset({"wind": wind, "rain": ("time", normal(seed + 9, 600)[:, 0])})

    dkt.sketch(field(0), dim="time", **SMALL).save(tmp_path, allow_rows=True)
    made, today = dkt.load(tmp_path), field(1)
    jumbled = today[["rain", "wind"]].transpose("depth", "site", "time").isel(depth=[2, 0, 1])
    assert (
        dkt.mmd_test(made, jumbled, rng=0).statistic == dkt.mmd_test(made, today, rng=0).statistic
    )
    with pytest.raises(dkt.InputError, match="different grids"):
        dkt.mmd_test(made, today.assign_coords(depth=[1.0, 2.0, 6.0]))


def test_gaps_are_treated_as_the_sketch_treated_them():
    x, y = normal(0, 2000), normal(1, 2000)
    y[::3, 0] = np.nan
    assert dkt.mmd_test(dkt.sketch(x, **SMALL), y, rng=0).reject
    omitting = dkt.mmd_test(dkt.sketch(x, nan_policy="omit", **SMALL), y, rng=0)
    assert (omitting.reject, omitting.n_rows[1]) == (False, 1333)


def test_the_rounding_of_repeated_rows_is_no_difference():
    rng = np.random.default_rng(0)
    made = dkt.sketch(rng.random((200_000, 2)) < 0.01, design=dkt.Nystrom(32), rng=0)
    pvalues = [dkt.mmd_test(made, rng.random((3000, 2)) < 0.01, rng=0).pvalue for _ in range(5)]
    assert np.median(pvalues) > 0.05


def test_constant_rows_differ_only_from_other_rows():
    made = dkt.sketch(np.full((1000, 2), 7.0), rng=0)
    assert dkt.mmd_test(made, np.full((300, 2), 7.0), rng=0).pvalue == 1
    assert dkt.mmd_test(made, np.full((300, 2), 7.5), rng=0).reject


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda s: s + dkt.sketch(normal(1, 500), **SMALL), "different pilots"),
        (lambda s: s + dkt.sketch(normal(1, 500, 2), **SMALL), "width: 3 against 2"),
        (lambda s: dkt.mmd_test(s, dkt.sketch(normal(1, 500), rng=0)), "differ in design"),
        (lambda s: s + normal(1, 500), "Only a sketch"),
        (lambda s: dkt.mmd_test(s, normal(1, 500, 4)), "different features"),
        (lambda s: dkt.mmd_test(s, normal(1, 500), bandwidth=1.0), "bandwidth does not go"),
        (lambda s: dkt.mmd_test(s, normal(1, 500), paired=True), "paired does not go"),
        (lambda s: dkt.mmd_test(s, normal(1, 500), nan_policy="omit"), "treat gaps alike"),
        (lambda s: dkt.mmd_test(s, normal(1, 3)), "could never reject"),
        (lambda s: dkt.mmd_test(s, np.full((50, 3), np.inf)), "inf in row 0"),
        (lambda s: dkt.hsic_test(s, normal(1, 500)), "holds no rows"),
        (lambda s: dkt.mmd(s, normal(1, 500)), "holds no rows"),
        (lambda s: dkt.sketch(normal(1, 500), like=s, kernel="imq"), "kernel does not go"),
        (lambda s: dkt.sketch(normal(1, 500), design=dkt.Block()), "pairs rows"),
        (lambda s: dkt.sketch(normal(1, 50)), "at least 100 rows"),
        (lambda s: dkt.sketch(iter([])), "no rows"),
    ],
)
def test_refusals_give_the_reason(reference, call, words):
    with pytest.raises(dkt.InputError, match=words):
        call(reference)


@pytest.mark.parametrize("kind", ["ar1", "sparse"])
def test_level(kind):
    rng, trials = np.random.default_rng(0), 40

    def draw(n):
        noise = rng.standard_normal((n, 2))
        if kind == "ar1":
            return lfilter([1], [1, -0.8], noise, axis=0)
        return noise * (rng.random((n, 2)) < 0.01)

    found = [
        dkt.mmd_test(
            dkt.sketch(draw(4000), design=dkt.Nystrom(16), rng=seed),
            draw(2000 if kind == "ar1" else 100),
            n_resamples=199,
            rng=seed,
        ).reject
        for seed in range(trials)
    ]
    assert sum(found) <= 6  # 7 or more has a chance of 0.003 at the level
