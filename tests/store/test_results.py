"""Saved results, and what 0.2.0 pickled."""

import io
import json
import os
import pickle
import re
from dataclasses import asdict, fields, replace

import numpy as np
import pytest
import zarr

import dkt
from dkt.cli import main
from dkt.report.html import page
from dkt.report.plots import plot_result
from tests.cluster_tools import ROOT
from tests.formats import calls

PICKLES = calls.FOLDER / "pickles-0.2.0"
SAID = json.loads((PICKLES / "said.json").read_text())
X, Y = calls.rows(0), calls.rows(1)


def stored(path):
    root = zarr.open_group(path, mode="r")
    return root[root.attrs["dkt"]["generation"]]


@pytest.fixture(scope="module")
def migrated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("migrated")
    for name in SAID:
        assert main(["migrate", f"{PICKLES}/{name}.pickle", f"{folder}/{name}", "--json"]) == 0
    return {name: dkt.load(folder / name) for name in SAID}


def in_todays_words(text):
    text = re.sub(r"the floor( for \d+ resamples)?", "the least possible", text)
    bound = r"Effect size \S+ The 95% interval rules out any above (\S+)\."
    return re.sub(bound, r"The effect size is at most \1, with 95% confidence.", text)


@pytest.mark.parametrize("name", sorted(SAID))
def test_what_0_2_0_pickled_says_what_it_said(migrated, name):
    found, said = migrated[name], SAID[name]
    assert str(found) == in_todays_words(said["text"])
    if "json" in said:
        expected, record = dict(said["json"]), json.loads(found.to_json())
        if "confidence_interval" in expected:  # 0.2.0 let it leave the possible range
            interval = np.clip(expected["confidence_interval"], 0, found.effect.largest)
            expected |= {"confidence_interval": pytest.approx(interval), "version": dkt.__version__}
        assert {key: record[key] for key in expected} == expected
    if "witness" in said:
        np.testing.assert_allclose(found.witness(calls.PROBES[name]()), said["witness"], atol=1e-4)


def test_a_migrated_sketch_and_monitor_go_on(migrated):
    result = dkt.mmd_test(migrated["sketch"], calls.table(4, 300), n_resamples=199, rng=0)
    assert result.statistic == pytest.approx(SAID["sketch"]["statistic"], rel=1e-3)
    status = migrated["monitor"].update(calls.table(6, 100, shift=3.0))
    assert str(status) == SAID["monitor"]["next"]


def assert_whole(loaded, result, rows=None):
    assert type(loaded) is type(result)
    assert (str(loaded), loaded.to_json()) == (str(result), result.to_json())
    for field in fields(result):
        if field.name not in ("effect", "_scorer"):
            np.testing.assert_equal(getattr(loaded, field.name), getattr(result, field.name))
    if isinstance(result, dkt.Result):
        assert loaded._repr_html_() == result._repr_html_()
        assert loaded.confidence_interval(0.5) == result.confidence_interval(0.5)
        assert loaded.scales == result.scales
        assert loaded.to_dataset().identical(result.to_dataset())
    if rows is not None:
        np.testing.assert_allclose(loaded.witness(rows), result.witness(rows), atol=1e-5)


@pytest.mark.parametrize("name", sorted(SAID.keys() - {"estimate", "sketch", "monitor"}))
def test_every_form_is_saved_whole(migrated, name):
    migrated[name].save(url := f"memory://results/{name}")
    assert_whole(dkt.load(url), migrated[name], calls.PROBES.get(name, lambda: None)())


def test_a_fresh_result_is_saved_whole_under_documented_names(tmp_path):
    pytest.importorskip("matplotlib")
    from matplotlib.figure import Figure

    x, y = (calls.table(s, 300, shift=s).assign(flat=0.3, array=[-9, 1, 2] * 100) for s in (0, 1))
    result = dkt.mmd_test(x, y, missing=-9, storage_options={"secret": "hunter2hunter2"}, rng=0)
    result.save(tmp_path)
    assert_whole(loaded := dkt.load(tmp_path), result, y[y.columns[::-1]])
    assert loaded.most_telling(y, 3).rows.equals(result.most_telling(y, 3).rows)
    plot_result(loaded, Figure()).savefig(io.BytesIO(), format="png", dpi=30)
    assert "x and y differ" in page(loaded)
    assert dkt.mmd_test(x, y, missing=-9, scales=loaded, rng=0).scales == result.scales
    assert [path.stat().st_mode & 0o077 for path in tmp_path.glob("save-*")] == [0]
    held = dict(stored(tmp_path).attrs)
    assert not re.search(r"hunter2|dkt\.", json.dumps(held))
    del held["witness"]["reading"]["columns"]  # as in a sketch
    manual = "".join((ROOT / f"docs/{name}.md").read_text() for name in ("formats", "results"))
    names = set(re.findall(r'"(\w+)":', json.dumps(held))) - {"test"}
    assert not names - set(re.findall(r'[`"](\w+)[`"]', manual))


@pytest.mark.parametrize(
    ("options", "features"),
    [
        ({}, "powers"),
        ({"design": dkt.Fourier(12), "kernel": ["laplace", "imq"]}, "waves"),
        ({"design": dkt.Nystrom(8), "kernel": "rq_2.5"}, "landmarks"),
    ],
)
def test_each_kind_of_fresh_witness_is_saved(tmp_path, options, features):
    (result := dkt.mmd_test(X, Y * [1, 1.2, 1], rng=0, **options)).save(tmp_path)
    assert stored(tmp_path).attrs["witness"]["features"] == features
    assert_whole(dkt.load(tmp_path), result, Y)


def test_numbers_that_are_not_finite_are_kept_in_plain_json(migrated, tmp_path):
    result = replace(migrated["robust"], statistic=np.nan, threshold=np.inf)
    result.save(tmp_path)
    assert_whole(dkt.load(tmp_path), result)
    json.dumps(dict(stored(tmp_path).attrs), allow_nan=False)


def test_a_private_result_stores_its_decision_and_nothing_of_the_rows(tmp_path):
    for name, y in {"a": Y + 3, "b": Y[::-1] + 4}.items():
        (result := dkt.dpmmd(X, y, epsilon=50)).save(tmp_path / name)
    a, b = stored(tmp_path / "a"), stored(tmp_path / "b")
    assert dict(a.attrs) == dict(b.attrs) and not list(a.arrays())
    assert a.attrs.keys() == {"form", *asdict(result)}


@pytest.mark.parametrize("name", ["default", "private"])
def test_the_version_1_result_still_loads(migrated, name):
    loaded = dkt.load(calls.FOLDER / f"result-1-{name}.zarr")
    assert_whole(loaded, migrated[name], calls.PROBES.get(name, lambda: None)())


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("made",)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (pickle.dumps(MakesAFolder()), "mkdir is no part"),
        (pickle.dumps([1.0]), "one result"),
        ((PICKLES / "status.pickle").read_bytes() * 2, "one result"),
        ((PICKLES / "default.pickle").read_bytes()[:5000], "truncated"),
        (b"", "EOFError"),
    ],
    ids=["call", "list", "two", "cut", "empty"],
)
def test_any_other_pickle_is_refused(tmp_path, monkeypatch, capsys, content, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "old").write_bytes(content)
    assert main(["migrate", "old", "new"]) == 2
    assert message in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["old"]


def test_a_migration_replaces_nothing(migrated, tmp_path):
    migrated["robust"].save(tmp_path)
    assert main(["migrate", f"{PICKLES}/private.pickle", str(tmp_path)]) == 2
    assert isinstance(dkt.load(tmp_path), dkt.RobustResult)
