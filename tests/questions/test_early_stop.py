"""early_stop=True: what is read, what is decided, and what the result says of it."""

import json
from collections import Counter

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure

import dkt
from dkt.cli import main
from dkt.data.zarr.chunks import Chunks
from dkt.discrepancies.mmd import MMD
from dkt.engine.driver import Driver
from dkt.engine.looks import Schedule
from dkt.engine.problem import Problem
from dkt.engine.subsample import choose_subsample
from dkt.errors import InputError
from dkt.options import Options
from dkt.questions.defaults import lay_out_test
from dkt.questions.testing import fit_test
from dkt.report.plots import plot_result

CHUNK, CHUNKS = 100, 80
X, Y = np.random.default_rng(0).standard_normal((2, CHUNK * CHUNKS, 3), np.float32)
SHIFTED = Y + np.float32([0, 2, 0])


def early(*inputs, test=dkt.mmd_test, rng=0, **options):
    return test(*inputs, early_stop=True, rng=rng, **options)


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    folder = tmp_path_factory.mktemp("early")
    for name, rows in {"x": X, "y": Y, "shifted": SHIFTED}.items():
        zarr.create_array(folder / f"{name}.zarr", data=rows, chunks=(CHUNK, 3))
    return {path.stem: str(path) for path in folder.iterdir()}


@pytest.fixture
def reads(monkeypatch):
    """How often each chunk is fetched once the pilot has been read."""
    counts, fetch, fit = Counter(), Chunks.fetch, Driver.fit

    def counting(self, indices):
        return fetch(self, (counts.update([(self.name[0], i[0])]) or i for i in indices))

    monkeypatch.setattr(Chunks, "fetch", counting)
    monkeypatch.setattr(Driver, "fit", lambda *given: counts.clear() or fit(*given))
    return counts


def test_a_plain_difference_needs_sixteen_chunks_a_side(stores, reads):
    result = early(stores["x"], stores["shifted"])
    assert result.reject and result.stopped_early and result.findings[0].columns == (1,)
    assert result.n_used == (16 * CHUNK,) * 2 and result.n_rows == (len(X),) * 2
    assert len(reads) == 32 and set(reads.values()) == {1}
    assert result.pvalue >= 1 / (result.n_resamples + 1) / result.alpha_share
    for name, drift in zip("xy", result.drift, strict=True):
        chunks = sorted(index for own, index in reads if own == name)
        assert [index * 16 // CHUNKS for index in chunks] == list(range(16))
        assert (drift.edges[:-1][~np.isnan(drift.values)] / CHUNK).tolist() == chunks


def test_a_run_to_the_end_is_the_full_test_and_reads_each_chunk_once(stores, reads):
    result = early(stores["x"], stores["y"])
    assert len(reads) == 2 * CHUNKS and set(reads.values()) == {1}
    full = dkt.mmd_test(X, Y, rng=0)
    assert not result.stopped_early and result.n_used == full.n_used
    assert result.alpha_share == 0.9 and result.pvalue == pytest.approx(min(full.pvalue / 0.9, 1))
    assert result.statistic == pytest.approx(full.statistic, rel=1e-3)
    assert result.effect_size == full.effect_size and "every row was read" in str(result)


def laid_out(x, y, **options):
    problem = Problem.pose(MMD(), x, y, Options.of("test", {"rng": 0, **options}))
    return lay_out_test(problem, dkt.Nystrom(4), 0)


@settings(max_examples=10)
@given(
    st.lists(st.integers(50, 400), min_size=64, max_size=200),
    st.integers(20, 30_000),
    st.integers(0, 100),
)
def test_the_waves_hold_each_row_once_in_whole_chunks(lengths, other, seed):
    x = da.zeros((sum(lengths), 1), chunks=(tuple(lengths), 1))
    layout, rng = laid_out(x, np.zeros((other, 1)), resampling="wild"), np.random.default_rng(seed)
    schedule, cuts = Schedule.of(layout, rng), {0, *np.cumsum(lengths).tolist()}
    if not schedule.looks:
        assert 4 * other > len(x)
        return
    times = [np.zeros(n, int) for n in layout.problem.sizes]
    waves = schedule.waves(schedule.layout.work(None), [np.zeros(0, int)] * 2)
    for look, (work, _) in zip([*schedule.looks, None], waves, strict=True):
        for source, start, stop in (call.reads[0][0] for call in work.calls):
            times[source][start:stop] += 1
            assert source == 1 or {start, stop} <= cuts
        for own, spans in zip(times, look.spans if look else (), strict=False):
            assert np.flatnonzero(own).tolist() == [i for a, b in spans for i in range(a, b)]
    assert all((own == 1).all() for own in times)


@pytest.mark.parametrize("order", ["auto", "independent"])
def test_a_look_has_the_sums_and_the_rows_of_its_pieces(order):
    x, y = X[: 48 * 64], Y[: 48 * 64]
    layout, rng = laid_out(x, y, order=order), np.random.default_rng(0)
    layout, basis, _ = fit_test(driver := Driver(layout.problem.options), layout, rng)
    schedule, whole = Schedule.of(layout, rng), choose_subsample(layout.problem, rng)
    keeps = [[spans[:, 0] + 7 for spans in look.spans] for look in schedule.looks]
    reading = driver.summarise_by_looks(schedule, basis, [*keeps, whole])
    assert len(keeps) == 2
    for look, keep, (total, kept) in zip(schedule.looks, keeps, reading, strict=False):
        found = schedule.by_piece(look, total, ["counts", "landmarks"])
        each = zip((x, y), look.spans, strict=True)
        pieces = [rows[a:b] for rows, spans in each for a, b in spans]
        sums = [basis.features["landmarks"].of(basis.encoding.encoder.encode([p])) for p in pieces]
        assert found["counts"].tolist() == [48] * len(pieces)
        np.testing.assert_allclose(found["landmarks"], np.sum(sums, axis=1), rtol=1e-4, atol=1e-4)
        assert np.array_equal(kept[0], x[keep[0]]) and np.array_equal(kept[1], y[keep[1]])


@pytest.mark.parametrize("kind", ["walks", "sorted", "chunks"])
def test_ordered_rows_do_not_stop_it(kind):
    """Rows drawn from these differ plainly, were they taken to be independent."""
    for seed in range(2):
        rows = np.random.default_rng(seed).standard_normal((2, 48 * 64, 1))
        rows = {
            "walks": rows.cumsum(axis=1),
            "sorted": np.sort(rows, axis=1),
            "chunks": rows + 3 * rows[:, :64].repeat(48, axis=1),
        }[kind]
        order = "independent" if kind == "sorted" else "auto"
        assert not early(*rows, rng=seed, order=order).stopped_early


@pytest.mark.parametrize("kind", ["interleaved", "sorted"])
def test_both_the_groups_and_the_chunks_must_be_certain(kind, rng):
    """Groups that differ are in every chunk; or groups are alike, and the rows are sorted."""
    labels = np.arange(48 * 64) % 24
    for seed in range(2):
        rows = rng.standard_normal((2, len(labels)))
        rows = np.sort(rows) if kind == "sorted" else rows / 10 + rows[:, labels]
        assert not early(*rows, groups=(labels, labels + 24), rng=seed).stopped_early


def test_within_and_beyond_a_tolerance():
    within = early(X, Y, tolerance=0.02)
    assert within.stopped_early and within.verdict == "no difference"
    assert within.confidence_interval().high < 0.02 and "may have been missed" in str(within)
    beyond = early(X, SHIFTED, tolerance=0.02)
    assert beyond.stopped_early and beyond.reject and beyond.n_used < within.n_used
    assert beyond.pvalue == early(X, SHIFTED).pvalue > beyond.effect.pvalue(0.02) / 0.05


def test_rare_bad_chunks_are_not_within_the_tolerance():
    """They make an effect size of 0.019, and a first look would often meet one of them or none."""
    for seed in range(4):
        y = Y[: 48 * 128, 0].reshape(128, 48).copy()
        y[np.random.default_rng(seed).permutation(128)[:14]] = 10
        result = early(X[: y.size, 0], y.ravel(), tolerance=0.015, scales=1, rng=seed)
        assert result.reject or not result.stopped_early


def test_a_small_sample_is_read_whole():
    result = early(X, da.from_array(SHIFTED[:1000], chunks=-1))
    assert result.stopped_early and result.n_used[0] < len(X) / 4 and result.n_used[1] == 1000


def test_too_few_chunks_cost_no_alpha():
    x, y = (da.from_array(rows, chunks=(1000, 3)) for rows in (X, Y))
    result = early(x, y)
    assert result.pvalue == dkt.mmd_test(X, Y, rng=0).pvalue and result.alpha_share == 1
    assert "too few chunks" in str(result)


@pytest.mark.parametrize(
    ("test", "inputs", "options"),
    [
        (dkt.mmd_test, (X, X + np.float32([0, 0.3, 0]) + Y / 10), {"paired": True}),
        (dkt.mmd_test, (X, SHIFTED), {"memory": 20, "n_resamples": 99}),
        (dkt.mmd_test, (X, SHIFTED), {"groups": np.arange(2 * len(X)) // 250}),
        (dkt.mmd_test, (X, SHIFTED[:900]), {"groups": np.arange(len(X) + 900) % 40}),
        (dkt.mmd_test, (X, SHIFTED), {"order": "independent"}),
        (dkt.mmd_test, (X, SHIFTED), {"design": dkt.Nystrom(8), "alpha": 0.02}),
        (dkt.hsic_test, (X, X + Y / 2), {}),
        (dkt.hsic_test, (X, X + Y / 2), {"groups": np.arange(len(X)) // 100}),
        (dkt.ksd_test, (SHIFTED, np.negative), {}),
    ],
)
def test_what_goes_with_it(test, inputs, options):
    result = early(*inputs, test=test, **options)
    assert result.reject and result.stopped_early and result.n_used[0] <= len(X) / 2


@pytest.mark.parametrize(
    "options",
    [{"design": "nystrom", "resampling": "permutation"}, {"given": (X, Y)}],
)
def test_what_does_not(options):
    with pytest.raises(InputError, match="early_stop does not go with"):
        early(X, Y, **options)


def test_a_sketch_and_too_few_resamples_are_refused():
    with pytest.raises(InputError, match="early_stop does not go with a sketch"):
        early(dkt.sketch(X, rng=0), Y)
    with pytest.raises(InputError, match="n_resamples=19"):
        early(X, Y, n_resamples=19)


@pytest.mark.parametrize("long", [False, True])
def test_a_table_names_its_new_level(tmp_path, monkeypatch, long):
    if long:  # it is then read by column, and the landmarks take only some of its rows
        monkeypatch.setattr("dkt.channels.basis._LANDMARK_ROWS", 2000)
        monkeypatch.setattr("dkt.engine.columnwise.SHORTEST_RUN", 8)
    for name, level in (("x", "EWR"), ("y", "ewr")):
        table = pd.DataFrame({"delay": X[:, 0], "origin": np.where(Y[:, 0] > 0, level, "JFK")})
        table.to_parquet(tmp_path / f"{name}.parquet", row_group_size=CHUNK)
    result = early(tmp_path / "x.parquet", tmp_path / "y.parquet")
    assert result.stopped_early and "ewr" in str(result.findings[0]).lower()


def test_a_checkpoint_holds_every_look(stores, reads, tmp_path):
    first = early(stores["x"], stores["shifted"], checkpoint=tmp_path / "saved")
    again = early(stores["x"], stores["shifted"], checkpoint=tmp_path / "saved")
    assert first.stopped_early and not reads and again.to_json() == first.to_json()


def test_every_form_says_how_much_was_read(stores, tmp_path, capsys):
    result = early(stores["x"], stores["shifted"])
    result.save(tmp_path / "result.zarr")
    for each in (result, dkt.load(tmp_path / "result.zarr")):
        assert "20% of the rows" in str(each) and "20% of the rows" in each._repr_html_()
        assert json.loads(each.to_json())["stopped_early"] is True
    assert result.to_dataset().attrs["stopped_early"] == 1
    titles = [axes.get_title("left") for axes in plot_result(result, Figure()).axes]
    assert sum("where read" in title for title in titles) == 2
    assert main(["mmd", stores["x"], stores["shifted"], "--early-stop", "--seed", "0"]) == 1
    assert str(result) in capsys.readouterr().out
