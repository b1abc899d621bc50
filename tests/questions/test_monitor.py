import itertools
import json

import numpy as np
import pandas as pd
import pytest
import zarr
from scipy.signal import lfilter

import dkt
from dkt.inference.rank_sums import Ranker, surprise
from dkt.inference.watching import Watch, WatchState, window_cost
from dkt.questions.sketches.blocks import items_of, latest_starts, next_starts

SMALL = {"design": dkt.Nystrom(16), "rng": 0}


def normal(seed, n, d=2):
    return np.random.default_rng(seed).standard_normal((n, d))


def ar1(seed, n, rho=0.9):
    return lfilter([np.sqrt(1 - rho**2)], [1, -rho], normal(seed, n), axis=0)


@pytest.fixture(scope="module")
def reference():
    return dkt.sketch(normal(0, 6000), **SMALL)


def test_ranks_match_a_count():
    old, new = normal(0, 50, 3) * [1e-3, 1, 1e6], normal(1, 7, 3) * [1e-3, 1, 1e6]
    assert (Ranker(old)(new) == (old[None] < new[:, None]).sum(axis=1) - 25).all()


def test_the_tail_bound_holds_and_is_close_against_every_arrangement():
    sums = np.array([sum(ranks) - 4 * 7.5 for ranks in itertools.combinations(range(16), 4)])
    values = np.unique(sums)
    tails, bounds = (sums >= values[:, None]).mean(axis=1), np.exp(-surprise(values, 12, 4))
    assert (tails <= bounds * (1 + 1e-9)).all()
    assert (bounds <= 8 * tails).all()


def test_the_normal_bound_is_above_the_exact_one():
    sums = np.linspace(0, 64 * 500 / 2, 50)
    normal_bound = sums**2 / (2 * 64 * 500 * 565 / 12)
    assert (surprise(sums, 500, 64) >= 0.99 * normal_bound - 0.04).all()


def test_the_shares_of_all_windows_add_up_to_at_most_one():
    total = sum(np.exp(-window_cost(level, np.arange(10**5))).sum() for level in range(40))
    assert total == pytest.approx((1 - np.log(16) / np.log(10**5 + 16)) * (1 - 4 / 44))


def test_the_evidence_is_that_of_the_best_window_however_blocks_arrive():
    old, new = normal(0, 200, 1), normal(1, 63, 1)  # too few for a learnt window to end
    new[30:] += 3
    scores = [np.column_stack([rows, np.abs(rows)]) for rows in (old, new)]
    ranks = (scores[0][None] < scores[1][:, None]).sum(axis=1) - 100
    best = max(
        surprise(np.abs(ranks[start : start + 4 * 2**level].sum(axis=0)), 200, 4 * 2**level).max()
        - window_cost(level, start // 2**level)
        - np.log(4 * 2)
        for level in range(4)
        for start in range(0, 64 - 4 * 2**level, 2**level)
    )
    for cuts in ([], [1, 2, 17, 40]):
        watch = Watch(old, 0.01, 1.0, WatchState.empty(1))
        for part in np.split(new, cuts):
            watch.add(part, np.zeros((len(part), 4), int))
        assert watch.state.evidence == pytest.approx(best)


def test_a_learnt_witness_finds_a_change_that_is_spread_over_every_coordinate():
    watch = Watch(normal(0, 4000, 96), 0.01, 0.5, WatchState.empty(96))
    watch.add(normal(1, 64, 96) + 0.25, np.zeros((64, 4), int))
    assert watch.state.alarm is not None


@pytest.mark.parametrize("draw", [normal, ar1])
def test_a_change_is_found_and_dated(draw):
    monitor = dkt.Monitor(dkt.sketch(draw(0, 20_000), **SMALL))
    rows = draw(1, 20_000)
    rows[10_000:, 0] += 0.4 if draw is normal else 1.5
    for batch in np.split(rows, 40):
        status = monitor.update(batch)
        assert status.n_rows > 10_000 or not status.alarm
    assert status.alarm
    assert status.pvalue <= 0.01
    assert abs(status.change_row - 10_000) < (status.alarm_row - 10_000) / 2
    assert status.change_batch == status.change_row // 500
    assert json.loads(status.to_json())["alarm_batch"] == status.alarm_row // 500


def test_a_stream_that_differs_from_its_first_row_is_found(reference):
    found = [dkt.Monitor(reference).update(1.3 * normal(seed, 2000)) for seed in range(1, 8)]
    assert all(status.alarm for status in found)
    assert np.median([status.change_row for status in found]) < 100


@pytest.mark.parametrize(
    ("draw", "rows"), [(normal, 300), (ar1, 5000), (lambda *given: normal(*given) > 2.5, 3000)]
)
def test_false_alarms_are_rare_even_with_a_short_reference(draw, rows):
    def alarm(seed):
        made = dkt.sketch(draw(seed, rows), **SMALL)
        return dkt.Monitor(made, alpha=0.05).update(draw(100 + seed, 16_000)).alarm

    assert sum(map(alarm, range(8))) <= 1


def test_a_constant_reference_bears_only_itself():
    monitor = dkt.Monitor(dkt.sketch(np.ones((2000, 2)), **SMALL))
    assert not monitor.update(np.ones((8000, 2))).alarm
    assert monitor.update(np.full((200, 2), 1.01)).alarm


def test_single_rows_add_up(reference):
    monitor = dkt.Monitor(reference)
    for row in normal(1, 100) + 5:
        status = monitor.update(row[None])
    assert (status.alarm, status.change_row, status.n_batches) == (True, 0, 100)


@pytest.mark.parametrize("draw", [normal, ar1])
def test_a_saved_monitor_goes_on_as_if_it_had_not_stopped(draw, tmp_path):
    made, rows = dkt.sketch(draw(0, 6000), **SMALL), draw(1, 8000)
    rows[3000:] += 1.5
    steady = dkt.Monitor(made, alpha=0.02)
    for batch in np.split(rows, [1100, 3050, 3170]):
        resumed = dkt.Monitor.resume(tmp_path, made, alpha=0.02)
        assert resumed.update(batch) == steady.update(batch)
        resumed.save(tmp_path)
    assert dkt.load(tmp_path).status == steady.status
    assert steady.status.alarm
    with pytest.raises(dkt.InputError, match=r"alpha=0\.02"):
        dkt.Monitor.resume(tmp_path, made, alpha=0.5)
    with pytest.raises(dkt.InputError, match="another reference"):
        dkt.Monitor.resume(tmp_path, dkt.sketch(normal(5, 500), **SMALL))


def test_it_follows_a_growing_store(reference, tmp_path):
    store = zarr.create_array(tmp_path, data=normal(1, 1003), chunks=(100, 2))
    monitor = dkt.Monitor(reference)
    assert monitor.catch_up(tmp_path) == monitor.catch_up(tmp_path)
    assert (monitor.status.n_rows, monitor.status.alarm) == (1003, False)
    store.append(normal(2, 597) + 1)
    (tmp_path / "c/0/0").write_bytes(b"would fail if it were read")
    status = monitor.catch_up(tmp_path)
    assert (status.n_rows, status.alarm) == (1600, True)
    assert abs(status.change_row - 1003) <= 32
    with pytest.raises(dkt.InputError, match="does not start with"):
        monitor.catch_up(normal(3, 2000))


def test_rows_short_of_a_block_are_carried_through_a_save(reference, tmp_path):
    rows = normal(1, 105) + 50
    for batch in np.split(rows, 15):
        monitor = dkt.Monitor.resume(tmp_path, reference)
        status = monitor.update(batch)
        monitor.save(tmp_path)
    assert status.alarm
    assert status.alarm_row == dkt.Monitor(reference).update(rows).alarm_row
    waiting = dkt.load(tmp_path)._watcher.feed.waiting
    assert 0 < len(waiting) <= 8
    assert (waiting == rows[-len(waiting) :]).all()
    assert [path.stat().st_mode & 0o077 for path in tmp_path.glob("save-*")] == [0]


@pytest.mark.parametrize("stations", [12, 16])
def test_batches_of_one_row_a_station_raise_no_alarm(stations):
    def days(seed, count):
        values = normal(seed, stations * count, 1)
        return np.column_stack([np.tile(np.arange(stations), count), values])

    monitor = dkt.Monitor(dkt.sketch(days(0, 1000), **SMALL))
    for day in range(1, 150):
        status = monitor.update(days(day, 1))
    assert not status.alarm


@pytest.mark.parametrize("period", [7, 16, 24, 64])
def test_a_cycle_of_stores_raises_no_alarm_from_any_phase(period):
    def rows(seed, phase, count):
        stores = [f"s{(phase + i) % period}" for i in range(count)]
        return pd.DataFrame({"store": stores, "sales": normal(seed, count, 1)[:, 0]})

    monitor = dkt.Monitor(dkt.sketch(rows(0, 0, 12_000), rng=0))
    assert not monitor.update(rows(1, 3, 16_000)).alarm
    changed = rows(2, 16_003, 2000)
    assert monitor.update(changed.assign(sales=changed["sales"] + 2)).alarm


@pytest.mark.parametrize("period", [7, 16, 24, 64])
def test_blocks_start_evenly_at_every_phase(period):
    for starts in (next_starts(1, 0, 70_000), latest_starts(2, 70_000, np.zeros(0, int))):
        shares = np.bincount(starts % period, minlength=period) / len(starts)
        assert np.abs(shares * period - 1).max() < 0.4


def test_blocks_do_not_depend_on_batches_and_span_no_hole():
    whole = next_starts(1, 0, 1000)
    done = whole[40] + 8
    assert (done + next_starts(1, 41, 1000 - done) == whole[41:]).all()
    holes = np.array([0, 20, 21, 500, 995])
    rows = np.delete(np.arange(1000), holes)[items_of(latest_starts(1, 1000, holes))]
    assert len(rows) > 850
    assert (np.diff(rows.reshape(-1, 8)) == 1).all()


@pytest.mark.parametrize("at_once", [2**20, 256])
def test_sorted_rows_are_scattered_if_their_order_means_nothing(at_once, monkeypatch):
    def by_size(rows):
        return rows[rows[:, 0].argsort()]

    monkeypatch.setattr("dkt.questions.watcher._ROWS_AT_ONCE", at_once)
    monitor = dkt.Monitor(dkt.sketch(by_size(normal(0, 5000)), order="independent", **SMALL))
    for seed, size in enumerate([1003, 1000, *[12] * 60], start=1):
        assert not monitor.update(by_size(normal(seed, size))).alarm
    assert monitor.update(by_size(normal(99, 1000)) + 0.5).alarm


@pytest.mark.parametrize(("chunk", "fill"), [(200, 0), (300, np.nan), (10_000, 0), (10_000, -99)])
def test_rows_that_are_not_written_yet_wait_but_a_dead_sensor_alarms(
    reference, chunk, fill, tmp_path
):
    path, rows = tmp_path / "live", normal(1, 1400)
    store = zarr.create_array(path, data=rows[:400], chunks=(chunk, 2), fill_value=fill)

    def look():
        monitor = dkt.Monitor.resume(tmp_path / "state", reference)
        status = monitor.catch_up(path)
        monitor.save(tmp_path / "state")
        return status.n_rows, status.alarm

    store.resize((1400, 2))
    assert look() == (400, False)
    store[400:700] = rows[400:700]
    assert look() == (700, False)
    store[700:] = rows[700:]
    assert look() == (1400, False)
    store.append(np.full((400, 2), fill))
    assert look() == (1400, False)
    store.append(np.full((400, 2), fill))
    assert look() == (1800, True)


def test_a_variable_or_a_chunk_that_is_written_last_is_waited_for(tmp_path):
    group, rows = zarr.create_group(tmp_path), normal(1, 1400)
    for name, values in zip("ab", rows[:500].T, strict=True):
        group.create_array(name, data=values, chunks=(200,), dimension_names=["time"])
    monitor = dkt.Monitor(dkt.sketch(tmp_path, dim="time", **SMALL))
    monitor.catch_up(tmp_path)
    group["a"].append(rows[500:, 0])
    group["b"].resize((1400,))
    group["b"][600:] = rows[600:, 1]
    assert monitor.catch_up(tmp_path).n_rows == 500
    group["b"][500:600] = rows[500:600, 1]
    status = monitor.catch_up(tmp_path)
    assert (status.n_rows, status.alarm) == (1400, False)


def test_a_refused_batch_leaves_no_trace(reference):
    monitor = dkt.Monitor(reference)
    before = monitor.update(normal(1, 100))
    for bad in (normal(2, 100, 3), np.full((100, 2), np.inf), np.full((2, 2), np.inf)):
        with pytest.raises(dkt.InputError):
            monitor.update(bad)
    assert monitor.update(np.zeros((0, 2))) == before


@pytest.mark.parametrize(
    ("rows", "words"), [(normal(0, 110), "needs 16"), (normal(0, 6000).cumsum(axis=0), "or drift")]
)
def test_a_reference_that_cannot_calibrate_is_refused(rows, words):
    with pytest.raises(dkt.InputError, match=words):
        dkt.Monitor(dkt.sketch(rows, **SMALL))


def test_a_reference_in_long_cycles_is_refused_until_each_batch_is_one():
    def days(seed, count):
        return np.sort(normal(seed, 900 * count).reshape(count, 900, 2), axis=1).reshape(-1, 2)

    with pytest.raises(dkt.InputError, match="cycle"):
        dkt.Monitor(dkt.sketch(days(0, 40), **SMALL))
    monitor = dkt.Monitor(dkt.sketch(days(0, 40), order="independent", **SMALL))
    assert not monitor.update(days(1, 1)).alarm
    assert monitor.update(0 * days(2, 1)).alarm


def test_a_reference_on_which_a_gross_change_would_pass_for_weeks_is_refused():
    rows = normal(0, 72_000) + np.repeat(normal(1, 72), 1000, axis=0)
    with pytest.raises(dkt.InputError, match=r"would need [\d,]+ rows to see even a gross change"):
        dkt.Monitor(dkt.sketch(rows, **SMALL))
