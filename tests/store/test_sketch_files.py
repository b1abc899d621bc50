import json
import shutil

import fsspec
import numpy as np
import pytest
import zarr
from scipy.spatial.distance import cdist

import dkt
from dkt.store import container, migrations
from dkt.summaries.summary import Summary
from tests.formats import calls

SMALL = {"design": dkt.Nystrom(8), "bandwidth": "median", "rng": 0}
ROWS = np.random.default_rng(0).standard_normal((1201, 3))


@pytest.fixture(scope="module")
def made():
    return dkt.sketch(ROWS, **SMALL)


def saved_arrays(path):
    root = zarr.open_group(path, mode="r")
    return {name: array[...] for name, array in root[root.attrs["dkt"]["generation"]].arrays()}


@pytest.mark.parametrize("remote", [False, True])
def test_a_loaded_sketch_gives_the_same_result(made, tmp_path, remote):
    place = f"memory://{tmp_path.name}/ref.zarr" if remote else tmp_path / "new" / "ref.zarr"
    (made + made).save(place, allow_rows=True)
    made.save(place, allow_rows=True)
    first, second = (dkt.mmd_test(s, ROWS[:300] + 0.1, rng=0) for s in (made, dkt.load(place)))
    assert first.to_json() == second.to_json()
    filesystem, path = fsspec.url_to_fs(str(place))
    assert len(filesystem.ls(path)) == 2  # zarr.json and the latest save


@pytest.mark.parametrize("real", [False, True])
def test_rows_are_saved_only_on_request(tmp_path, real):
    rows = ROWS.copy()
    rows[12:24] = 1000 + rows[12]  # outliers, of which exactly one is in the pilot
    dkt.sketch(rows, real_landmarks=real, rng=0).save(tmp_path, allow_rows=True)
    arrays = saved_arrays(tmp_path)
    scaled = (rows - arrays["space.centre"]) * arrays["space.factor"]
    nearest = cdist(arrays["landmarks.points"][:, :-1], scaled).min(axis=1)
    assert (nearest < 1e-3).all() if real else (nearest > 1e-3).all()
    assert real or np.abs(arrays["landmarks.points"][:, :-1]).max() < scaled[12].min() / 50
    assert not any(np.isin(rows, values).any() for values in arrays.values())
    assert arrays["runs.counts"].min() >= 8


def test_a_tiny_sketch_is_saved_only_with_consent(made, tmp_path):
    for small in (dkt.sketch(ROWS[:200], rng=0), dkt.sketch(ROWS[:3], like=made)):
        assert "could be solved" in repr(small)
        with pytest.raises(dkt.InputError, match="allow_rows=True"):
            small.save(tmp_path)
    assert not list(tmp_path.iterdir())
    made.save(tmp_path, allow_rows=True)
    assert [path.stat().st_mode & 0o077 for path in tmp_path.glob("save-*")] == [0]


@pytest.mark.parametrize("width", [1, 5, 300])
def test_a_small_reference_is_saved_by_default_and_works(width, tmp_path):
    old, same, new = np.random.default_rng(0).normal(size=(3, 500, width))
    dkt.sketch(old, rng=0).save(tmp_path)
    assert not dkt.mmd_test(tmp_path, same, alpha=0.001, rng=0).reject
    assert dkt.mmd_test(tmp_path, new + 0.5, rng=0).reject
    monitor = dkt.Monitor(tmp_path)
    assert not monitor.update(same).alarm
    assert monitor.update(new + 3).alarm


def test_short_runs_get_fresh_noise_in_every_direction_and_only_once(tmp_path):
    made = dkt.sketch(ROWS, rng=0)
    for name in "ab":
        made.save(tmp_path / name)
    dkt.load(tmp_path / "a").save(tmp_path / "again")
    a, b, again = (saved_arrays(tmp_path / name) for name in ("a", "b", "again"))
    for name in ("runs.landmarks", "runs.powers", "runs.effect"):
        share = (a[name] - b[name]).var() / 2 / a[name].var(axis=0).mean()
        assert 0.01 < share < 0.5
        assert (a[name] == b[name]).sum() <= 3  # two draws can round to one float32
        assert (a[name] == again[name]).all()


def test_a_small_saved_sketch_can_grow_by_a_little_at_a_time(tmp_path):
    rows = np.random.default_rng(0).normal(size=(2400, 2))
    dkt.sketch(rows[:1900], rng=0).save(tmp_path)
    for stop in (1903, 2100, 2400):
        dkt.load(tmp_path).extended(rows[:stop]).save(tmp_path)
        arrays = saved_arrays(tmp_path)
        assert (arrays["runs.noisy_counts"] == arrays["runs.counts"]).all()
        assert arrays["runs.counts"].min() >= 16 <= len(arrays["runs.counts"])


@pytest.mark.parametrize(("width", "constant"), [(1, 0), (5, 0), (2, 30), (40, 0)])
def test_every_saved_sum_has_twice_as_many_unknowns_as_numbers(width, constant, tmp_path):
    def draw(seed, n):
        return np.pad(np.random.default_rng(seed).normal(size=(n, width)), [(0, 0), (0, constant)])

    made = dkt.sketch(draw(0, 150_000 // width), rng=0)
    made += dkt.sketch(draw(1, 3), like=made)
    assert "no privacy guarantee" in repr(made)
    made.save(tmp_path)
    arrays = saved_arrays(tmp_path)
    assert 8 * width >= 2 * arrays["blocks"].shape[1]
    per_run = sum(arrays[f"runs.{name}"].shape[1] for name in ("landmarks", "powers", "effect"))
    assert arrays["runs.counts"].min() * width >= 2 * per_run
    assert arrays["runs.counts"].sum() == made._reference.runs["counts"].sum()
    pvalues = [dkt.mmd_test(tmp_path, draw(seed, 2000), rng=0).pvalue for seed in range(2, 7)]
    assert np.median(pvalues) > 0.05
    assert dkt.mmd_test(tmp_path, 1.2 * draw(2, 2000), rng=0).reject
    dkt.Monitor(made).save(tmp_path / "state")
    state = saved_arrays(tmp_path / "state")
    assert not any(values.size for name, values in state.items() if name.startswith("runs."))


def test_a_save_that_dies_at_any_file_leaves_the_old_sketch(made, tmp_path, monkeypatch):
    made.save(tmp_path, allow_rows=True)
    write = container._write_durably
    for fatal in ("zarr.json", "0", "next"):

        def dying(path, data, fatal=fatal):
            write(path, data[: len(data) // 2] if path.name == fatal else data)
            if path.name == fatal:
                raise KeyboardInterrupt

        monkeypatch.setattr(container, "_write_durably", dying)
        with pytest.raises(KeyboardInterrupt):
            (made + made).save(tmp_path, allow_rows=True)
        assert dkt.load(tmp_path).n_rows == made.n_rows
    monkeypatch.undo()
    (made + made).save(tmp_path, allow_rows=True)
    assert dkt.load(tmp_path).n_rows == 2 * made.n_rows
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize("file", ["runs.landmarks/c/0/0", "runs.landmarks/zarr.json", "zarr.json"])
def test_damage_is_found_on_load(made, tmp_path, file):
    made.save(tmp_path, allow_rows=True)
    (path,) = tmp_path.glob(f"save-*/{file}")
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    with pytest.raises(dkt.InputError, match=f"{file} is damaged"):
        dkt.load(tmp_path)
    path.unlink()
    with pytest.raises(dkt.InputError, match="Cannot read"):
        dkt.load(tmp_path)


def test_a_later_version_is_refused(made, tmp_path):
    made.save(tmp_path, allow_rows=True)
    root = json.loads((tmp_path / "zarr.json").read_text())
    root["attributes"]["dkt"]["version"] = 99
    (tmp_path / "zarr.json").write_text(json.dumps(root))
    with pytest.raises(dkt.InputError, match=r"version 99 .* Upgrade"):
        dkt.load(tmp_path)


def test_a_save_replaces_nothing_but_its_own_kind(made, tmp_path):
    data = zarr.create_array(tmp_path / "data.zarr", data=ROWS)
    (tmp_path / "notes.txt").write_text("mine")
    dkt.Monitor(made).save(tmp_path / "state")
    for name in ("data.zarr", "notes.txt", "state", "."):
        with pytest.raises(dkt.InputError, match=r"did not save|holds a monitor"):
            made.save(tmp_path / name, allow_rows=True)
    assert (data[...] == ROWS).all()
    assert (tmp_path / "notes.txt").read_text() == "mine"
    with pytest.raises(dkt.InputError, match="No result or sketch or monitor"):
        dkt.load(tmp_path / "typo")
    assert not (tmp_path / "typo").exists()


def test_credentials_are_not_saved(tmp_path):
    made = dkt.sketch(ROWS, storage_options={"secret": "hunter2hunter2"}, **SMALL)
    made.save(tmp_path / "s", allow_rows=True)
    dkt.mmd_test(made, ROWS, checkpoint=tmp_path / "c", storage_options={"key": "hunter2hunter2"})
    assert not any(b"hunter2" in file.read_bytes() for file in tmp_path.rglob("*.json"))


def test_the_version_1_sketch_still_loads_and_adds_up():
    old = dkt.load(calls.FOLDER / "sketch-1.zarr")
    again = dkt.sketch(calls.table(0, 240), like=old)._reference
    for name in ("landmarks", "effect"):
        np.testing.assert_allclose(again.runs[name], old._reference.runs[name], atol=1e-2)
    np.testing.assert_allclose(again.blocks, old._reference.blocks, atol=1e-2)
    assert not dkt.mmd_test(old, calls.table(4, 300), rng=0).reject
    assert dkt.mmd_test(old, calls.table(4, 300, shift=1.0), rng=0).reject


def test_the_version_2_sketch_still_loads_and_adds_up():
    old = dkt.load(calls.FOLDER / "sketch-2.zarr")
    again, held = dkt.sketch(calls.table(0, 240), like=old)._reference, old._reference
    for name in ("landmarks", "powers", "effect"):
        np.testing.assert_allclose(again.runs[name], held.runs[name], atol=1e-2)
    np.testing.assert_allclose(again.blocks, held.blocks, atol=1e-2)
    same, moved = (dkt.mmd_test(old, calls.table(4, 300, shift), rng=0) for shift in (0, 1))
    said = json.loads((calls.FOLDER / "said-0.3.0.json").read_text())["sketch"]
    assert (same.reject, moved.reject, moved.design) == (False, True, said["design"])
    assert moved.effect_size == pytest.approx(said["effect_size"], rel=1e-4)


@pytest.mark.parametrize("version", [1, 2])
def test_a_monitor_of_any_version_goes_on(version):
    old = dkt.Monitor.resume(
        *(calls.FOLDER / f"{kind}-{version}.zarr" for kind in ("monitor", "sketch"))
    )
    status = old.catch_up(calls.table(1, 400))
    assert (status.n_rows, status.alarm, status.alpha) == (400, False, 0.05)
    assert old.update(calls.table(5, 400, shift=3.0)).alarm


def test_the_version_1_checkpoint_is_read_and_never_misused(tmp_path):
    path = shutil.copytree(calls.FOLDER / "checkpoint-1.zarr", tmp_path / "copy")
    saved = container.Place(path).read({"checkpoint": migrations.checkpoint})
    *_, last = passes = saved.attributes["passes"]
    arrays = {name.removeprefix(f"{len(passes) - 1}_"): a for name, a in saved.arrays.items()}
    assert saved.attributes["seed"] == 1
    assert Summary.restored(last["summary"], arrays)["counts"].sum() == 80
    with pytest.raises(dkt.InputError, match="is from other values"):
        dkt.mmd_test(calls.table(2, 40), calls.table(4, 40), checkpoint=path, **calls.CHECKPOINTED)


@pytest.mark.parametrize(
    ("name", "design", "statistic"),
    [
        ("checkpoint-1-default", dkt.Nystrom(128), 0.1447996),
        ("checkpoint-2", dkt.Hybrid(48), 0.0612350),
    ],
)
def test_a_checkpoint_goes_on_under_the_default_that_began_it(tmp_path, name, design, statistic):
    """The statistics are those of 0.2.0."""
    path = shutil.copytree(calls.FOLDER / f"{name}.zarr", tmp_path / "copy")
    place = container.Place(path)
    for _ in range(2):  # as it was, and as this release saves it
        resumed = calls.default_test(checkpoint=path)
        assert resumed.design == repr(design)
        assert resumed.statistic == pytest.approx(statistic, rel=1e-3)
        place.write(place.read({"checkpoint": migrations.checkpoint}))


@pytest.mark.parametrize("filler", [np.nan, 0.0])
def test_a_lone_value_cannot_be_read_from_its_powers(filler, rng, tmp_path):
    rows = rng.normal(size=(40_000, 8))
    rows[20_000:, 0] = filler
    rows[30_000, 0] = 1.2345
    (made := dkt.sketch(rows, rng=0)).save(tmp_path / "exact", allow_rows=True)
    made.save(tmp_path / "safe")

    def read(path):
        held = dkt.load(path)._reference
        runs, scaling = held.runs, held.space.scaling
        unit = 3 / scaling.factor[0]
        usual = np.nan_to_num((filler - scaling.centre[0]) / unit)
        rest = runs["powers"][:, 0] - (runs["counts"] - 1) * usual
        return np.abs(scaling.centre[0] + unit * rest - 1.2345)[len(rest) // 2 + 1 :].min()

    assert read(tmp_path / "exact") < 0.01 < read(tmp_path / "safe")
