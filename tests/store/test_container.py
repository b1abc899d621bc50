"""Saves that fail, are killed, lose a file, or meet another writer."""

import errno
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import fsspec
import numpy as np
import pytest

import dkt
from dkt.store import container
from dkt.store.container import Place, Record
from tests.formats import calls

REFERENCE = calls.FOLDER / "sketch-1.zarr"


def record(value):
    return Record("monitor", {"value": value}, {"numbers": np.arange(3)})


def value_at(path):
    return Place(path).read({"monitor": lambda held: held.attributes["value"]})


@pytest.fixture(params=["disk", "memory"])
def path(request, tmp_path):
    return tmp_path / "state" if request.param == "disk" else f"memory://{tmp_path.name}/state"


def test_a_save_never_erases_another_monitors_alarm(path):
    early = dkt.Monitor.resume(path, REFERENCE)
    dkt.Monitor(REFERENCE).save(path)
    watcher, loaded, other = (dkt.Monitor.resume(path, REFERENCE), dkt.load(path), dkt.load(path))
    assert other.update(calls.table(5, 400, shift=3.0)).alarm
    other.save(path)
    for stale in (early, watcher, loaded):
        with pytest.raises(dkt.InputError, match="would erase it"):
            stale.save(path)
    assert dkt.load(path).status == other.status
    other.update(calls.table(6, 40))
    other.save(path)
    assert dkt.load(path).status.n_rows == 440


def test_updates_under_the_lock_take_turns(tmp_path):
    def add_one(fails):
        with (place := Place(tmp_path / "state")).locked():
            earlier = 0 if place.is_vacant() else value_at(tmp_path / "state")
            time.sleep(0.02)
            if not fails:
                place.write(record(earlier + 1))

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(add_one, [True, True, False, False, False, False]))
    assert value_at(tmp_path / "state") == 4


def test_a_record_that_lost_its_root_is_refused_and_kept(path):
    Place(path).write(record(1))
    filesystem, folder = fsspec.url_to_fs(str(path))
    root = filesystem.cat_file(f"{folder}/zarr.json")
    filesystem.rm_file(f"{folder}/zarr.json")
    for use in (lambda: dkt.Monitor.resume(path, REFERENCE), lambda: Place(path).write(record(2))):
        with pytest.raises(dkt.InputError, match=r"zarr\.json is damaged or lost"):
            use()
    filesystem.pipe_file(f"{folder}/zarr.json", root)
    assert value_at(path) == 1


def test_a_first_save_that_is_killed_at_any_file_can_be_made_again(tmp_path, monkeypatch):
    write, moments = container._write_durably, []

    def copying(file, data):
        moments.append(shutil.copytree(tmp_path / "state", tmp_path / f"before-{len(moments)}"))
        write(file, data)
        moments.append(shutil.copytree(tmp_path / "state", tmp_path / f"after-{len(moments)}"))

    monkeypatch.setattr(container, "_write_durably", copying)
    Place(tmp_path / "state").write(record(1))
    monkeypatch.undo()
    assert len(moments) == 8
    for left in moments:
        assert Place(left).is_vacant()
        Place(left).write(record(2))
        assert (value_at(left), len(list(left.iterdir()))) == (2, 2)


@pytest.mark.parametrize("first", [True, False])
def test_a_save_on_a_full_disk_leaves_nothing(tmp_path, monkeypatch, first):
    def filling(file, data):
        write(file, data)
        if file.name == "0":
            raise OSError(errno.ENOSPC, "No space left on device")

    if not first:
        Place(tmp_path / "state").write(record(1))
    write, before = container._write_durably, set(tmp_path.rglob("*"))
    monkeypatch.setattr(container, "_write_durably", filling)
    with pytest.raises(dkt.InputError, match="No space left"):
        Place(tmp_path / "state").write(record(2))
    assert set(tmp_path.rglob("*")) == before
