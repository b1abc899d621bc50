"""Checkpoints that were left half done go on as they began, whichever release began them."""

import json
import shutil
from unittest import mock

import pytest

import dkt
from dkt.channels.basis import CHANNELS
from dkt.channels.columns import ColumnPowers
from dkt.engine import checkpoints
from tests.formats import calls, halfway

ANSWERS = json.loads((calls.FOLDER / "halfway/answers.json").read_text())


def rows_in(work):
    return sum(r.stop - r.start for call in work.calls for part in call.reads for r in part)


@pytest.fixture
def read(monkeypatch):
    """The rows that each wave reads."""
    waves, execute = [], checkpoints.execute

    def counting(work, **how):
        waves.append(0 if work.name == "pilot" else rows_in(work))
        return execute(work, **how)

    monkeypatch.setattr(checkpoints, "execute", counting)
    return waves


def stop(call, path):
    """Leave a checkpoint with one wave of rows in it."""
    execute, waves = checkpoints.execute, []

    def stopping(work, **how):
        if waves:
            raise KeyboardInterrupt
        waves.extend([work] * (work.name != "pilot"))
        return execute(work, **how)

    with mock.patch.object(checkpoints, "execute", stopping), pytest.raises(KeyboardInterrupt):
        call(rng=5, checkpoint=path)


def assert_goes_on(call, stored, said, read, folder):
    path = shutil.copytree(stored, folder / "copy")
    for left in (said["left"], 0):  # as it was left, and as this release saves it at the end
        read.clear()
        result = call(checkpoint=path)
        pvalue, statistic = halfway.answer(result)
        assert sum(read) == left
        assert pvalue == pytest.approx(said["answer"][0], abs=0.0021)  # two near ties
        assert statistic == pytest.approx(said["answer"][1], rel=2e-3)
        if "design" in said:
            assert result.design == said["design"]
            assert [name for name, _ in result.set_aside] == said["set_aside"]


@pytest.mark.parametrize("name", halfway.CALLS)
def test_what_0_2_0_began_gives_its_answer_from_the_rows_that_were_left(name, read, tmp_path):
    stored = calls.FOLDER / f"halfway/{name}.zarr"
    assert_goes_on(halfway.CALLS[name], stored, ANSWERS[name], read, tmp_path)


def test_the_version_3_checkpoint_goes_on(read, tmp_path):
    said = json.loads((calls.FOLDER / "said-0.3.0.json").read_text())["checkpoint"]
    assert_goes_on(calls.grouped_test, calls.FOLDER / "checkpoint-3.zarr", said, read, tmp_path)


class LaterPowers(ColumnPowers):
    name = "later"


def test_a_checkpoint_keeps_its_channels_when_a_release_adds_one(read, tmp_path, monkeypatch):
    whole = calls.grouped_test(rng=5)
    stop(calls.grouped_test, tmp_path / "begun")
    monkeypatch.setitem(CHANNELS, LaterPowers.name, LaterPowers)
    defaults = checkpoints.Rules()._replace(channels=tuple(CHANNELS))
    monkeypatch.setattr(checkpoints.Rules.__new__, "__defaults__", tuple(defaults))
    assert len(calls.grouped_test(rng=5).kernels) == len(whole.kernels) + 1
    read.clear()
    resumed = calls.grouped_test(checkpoint=tmp_path / "begun")
    assert 0 < sum(read) < sum(whole.n_rows) * 2  # each row has a label too
    assert resumed.to_json() == whole.to_json()


def test_a_sketch_keeps_its_channels_when_a_release_adds_one(monkeypatch):
    def tested():
        grown = (old := dkt.load(calls.FOLDER / "sketch-2.zarr")) + dkt.sketch(more, like=old)
        return dkt.mmd_test(grown, calls.table(4, 300), rng=0).to_json()

    more = calls.table(3, 200)
    before = tested()
    monkeypatch.setitem(CHANNELS, LaterPowers.name, LaterPowers)
    assert tested() == before
