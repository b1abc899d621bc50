import functools

import dask
import dask.array as da
import numpy as np
import pytest
import zarr

import dkt
from dkt.engine import checkpoints
from dkt.summaries.summary import Summary
from tests.killing import killed_and_resumed, write_stores

X, Y = np.random.default_rng(0).standard_normal((2, 36_000, 2))
SMALL = {"design": dkt.Nystrom(8), "bandwidth": "median"}
PAIRS = {"design": dkt.Complete(), "bandwidth": "median"}
REFERENCE = functools.cache(lambda: dkt.sketch(X, **SMALL, rng=0))
CALLS = {
    "mmd": lambda **o: dkt.mmd_test(X, Y, **SMALL, **o),
    "complete": lambda **o: dkt.mmd_test(X[:5000], Y[:5000], **PAIRS, **o),
    "hsic": lambda **o: dkt.hsic_test(X, Y, **SMALL, **o),
    "ksd": lambda **o: dkt.ksd_test(X, lambda rows: -rows, **SMALL, **o),
    "sketch": lambda **o: dkt.mmd_test(dkt.sketch(X, **SMALL, **o), Y[:100], rng=0),
    "against": lambda **o: dkt.mmd_test(REFERENCE(), Y, **o),
}


@pytest.fixture
def waves(monkeypatch):
    """Notes each call that is run, and stops the process once before the ``fatal`` wave."""

    class Waves:
        def __init__(self):
            self.fatal, self.count, self.reads, self.execute = -1, 0, [], checkpoints.execute

        def __call__(self, work, **options):
            if work.name != "pilot" and work.sources[0].n_rows > 100:
                self.count += 1
                if self.count == self.fatal:
                    raise KeyboardInterrupt
                self.reads += [call.reads for call in work.calls]
            return self.execute(work, **options)

    watched = Waves()
    monkeypatch.setattr(checkpoints, "execute", watched)
    return watched


@pytest.mark.parametrize("name", CALLS)
def test_a_stopped_call_goes_on_and_gives_the_same_answer(name, waves, tmp_path):
    whole = CALLS[name](rng=3)
    waves.count, waves.fatal, waves.reads = 0, 2, []
    with pytest.raises(KeyboardInterrupt):
        CALLS[name](rng=3, checkpoint=tmp_path)
    resumed = CALLS[name](checkpoint=tmp_path)  # with no rng, the seed comes from the file
    assert (resumed.pvalue, resumed.seed) == (whole.pvalue, whole.seed)
    assert resumed.effect_size == pytest.approx(whole.effect_size, rel=1e-9)
    assert len(waves.reads) == len(set(waves.reads)) >= 2
    count = waves.count
    assert CALLS[name](rng=3, checkpoint=tmp_path).pvalue == whole.pvalue
    assert waves.count == count


def test_other_data_and_options_are_refused(tmp_path):
    x, y = X[:3000], Y[:3000]
    dkt.mmd_test(x, y, checkpoint=tmp_path, rng=0, **SMALL)
    nudged = y.copy()
    nudged[1234, 0] += 1e-9
    for inputs, options, words in [
        ((x, nudged), {}, "other values"),
        ((y, x), {}, "other values"),
        ((x, y[:-1]), {}, "other shapes"),
        ((x, y), {"rng": 1}, r"another seed \(rng=0\)"),
        ((x, y), {"order": "independent"}, r"other options \(order\)"),
        ((x, y), {"design": dkt.Nystrom(9)}, r"other options \(design\)"),
    ]:
        with pytest.raises(dkt.InputError, match=words):
            dkt.mmd_test(*inputs, checkpoint=tmp_path, **(SMALL | options))
    with pytest.raises(dkt.InputError, match="another test"):
        dkt.hsic_test(x, y, checkpoint=tmp_path, **SMALL)


def test_another_score_or_another_lazy_array_is_refused(tmp_path):
    dkt.ksd_test(X[:3000], lambda rows: -rows, checkpoint=tmp_path / "a", **SMALL)
    with pytest.raises(dkt.InputError, match="another score"):
        dkt.ksd_test(X[:3000], lambda rows: -1.1 * rows, checkpoint=tmp_path / "a", **SMALL)
    lazy = da.from_array(Y[:3000], 1000)
    dkt.mmd_test(X[:3000], lazy, checkpoint=tmp_path / "b", **SMALL)
    with pytest.raises(dkt.InputError, match="other values"):
        dkt.mmd_test(X[:3000], lazy + 0.1, checkpoint=tmp_path / "b", **SMALL)


@pytest.mark.parametrize("opened", [str, zarr.open_array, da.from_zarr])
def test_one_changed_value_in_a_store_is_refused(tmp_path, opened):
    path = str(tmp_path / "y.zarr")
    store = zarr.create_array(path, data=Y, chunks=(9000, 2))
    first, second = (
        dkt.mmd_test(X, opened(path), checkpoint=tmp_path / "c", **SMALL) for _ in "ab"
    )
    assert first.pvalue == second.pvalue
    store[20_001, 0] = 0.5
    with pytest.raises(dkt.InputError, match="written to since"):
        dkt.mmd_test(X, opened(path), checkpoint=tmp_path / "c", **SMALL)


def test_only_arrays_are_built_from_a_file():
    with pytest.raises(KeyError, match="object"):
        Summary.restored([["counts", [0], [1], "object"]], {"int64": np.ones(1, np.int64)})


@pytest.mark.parametrize(("call", "kills"), [("mmd_test", 2), ("sketch", 2), ("scan", 1)])
def test_after_sigkill_the_answer_is_the_same_and_little_is_read_again(call, kills, tmp_path):
    for kill in killed_and_resumed(write_stores(tmp_path), kills, call):
        assert kill.same
        assert kill.again <= (0.1 if call == "mmd_test" else 0.2)  # the pilot, and one task


@pytest.mark.parametrize("threads", [1, 24])
def test_a_wave_has_work_for_every_thread(threads, tmp_path, monkeypatch):
    x, y = (
        da.random.default_rng(seed).normal(size=(2**17, 2), chunks=(2048, 2)) for seed in (0, 1)
    )
    lengths, run = [], checkpoints.execute

    def counting(work, **how):
        lengths.append(len(work.calls))
        return run(work, **how)

    monkeypatch.setattr(checkpoints, "execute", counting)
    with dask.config.set(num_workers=threads):
        dkt.mmd_test(x, y, checkpoint=tmp_path / "sums", rng=0)
    assert len(lengths) > 1
    assert min(lengths[:-1]) >= threads
    assert max(lengths) <= max(threads, sum(lengths) / 16)
