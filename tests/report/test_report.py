"""The forms of a result: text, JSON, Dataset, plots and HTML."""

import base64
import io
import json
import os
import pickle
import re
import shutil
import subprocess
from dataclasses import replace
from html import unescape
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import dkt
from benchmarks.intervals import true_mmd
from dkt.report.findings import Finding, Profile
from dkt.report.html import page, write_report
from dkt.report.plots import plot_locations, plot_result

Figure = pytest.importorskip("matplotlib.figure").Figure
pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")

SCRIPT = "<script>document.title='ran'</script>"
NAMES = [SCRIPT, "=1+1", r"$\nosuch{$", "{{ 7 * 7 }}", "\x1b[2J"]
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


@pytest.fixture(scope="module")
def results():
    x, y = np.random.default_rng(0).normal(size=(2, 2000, 2))
    ramp = np.sort(x[:, 0])
    return {
        "same": dkt.mmd_test(x, y, rng=0),
        "differ": dkt.mmd_test(x, y + np.array([0.5, 0]), rng=0),
        "far": dkt.mmd_test(x, y[:100] + 50, rng=0),
        "constant": dkt.mmd_test(np.ones(100), np.ones(100), rng=0),
        "sorted": dkt.mmd_test(ramp, ramp + 0.5, rng=0),
        "tolerance": dkt.mmd_test(x, y + 0.2, tolerance=0.1, rng=0),
        "pooled": dkt.mmd_test(x, y, design="block", combine="fuse", bandwidth=1, rng=0),
        "hsic": dkt.hsic_test(x, x + y, rng=0),
        "ksd": dkt.ksd_test(x, np.negative, order="independent", rng=2**70),
        "model": dkt.mmd_test(x, dkt.Gaussian([1, 0], 1), rng=0),
    }


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    """A result and a ranking, from a file and columns whose names look like code."""
    x, y = (
        pd.DataFrame(a, columns=NAMES) for a in np.random.default_rng(0).normal(size=(2, 600, 5))
    )
    dates = {f"{name} at": pd.date_range("2020", periods=600) for name in NAMES}
    path = tmp_path_factory.mktemp("names") / "<img src=x onerror=alert(1)>$_$.parquet"
    x.assign(**dates).to_parquet(path)
    y = (y + 1).assign(**dates)
    return dkt.mmd_test(path, y, rng=0), dkt.locate(path, y, rng=0)


def test_the_text_says_what_was_found(results):
    first_lines = {name: str(result).split(" (p = ")[0] for name, result in results.items()}
    assert first_lines["differ"] == "x and y differ"
    assert first_lines["same"] == "No difference found between x and y"
    assert first_lines["sorted"] == "Inconclusive: x and y may or may not differ"
    assert first_lines["hsic"] == "x and y are dependent"
    assert first_lines["model"] == "x does not fit the model"
    assert first_lines["tolerance"].startswith("No difference beyond the tolerance of 0.1 found")
    assert "p = 0.001, the least possible" in str(results["differ"])


def test_the_text_says_how_much(results):
    exact = replace(results["differ"].effect, estimate=true_mmd(2, 0.37))
    assert "like a shift of 0.37 standard" in str(replace(results["differ"], effect=exact))
    bound = re.search(r"is at most ([\d.]*\d)", str(results["same"]))
    assert float(bound[1]) == pytest.approx(results["same"].confidence_interval().high, rel=0.05)
    assert "too long to give an effect size" in str(results["sorted"])
    assert "shift" not in str(results["far"])


def test_every_result_takes_every_form(results):
    for result in results.values():
        record = json.loads(result.to_json())
        assert (record["format"], record["verdict"]) == (1, result.verdict)
        assert record["confidence_interval"] == list(result.confidence_interval())
        assert pickle.loads(pickle.dumps(result)).to_json() == result.to_json()
        assert str(result).split(" (p = ")[0] in result._repr_html_()
        figure = plot_result(result, Figure())
        figure.savefig(io.BytesIO(), format="png", dpi=30)
        profiles = min(sum(bool(finding.profile) for finding in result.findings), 3)
        assert len(figure.axes) == 2 + len(result.drift) + profiles


def test_the_page_leads_with_the_findings(results):
    profile = Profile(("low", SCRIPT), (0.5, 0.5), (0.2, 0.8))
    finding = Finding("value", ("size",), {}, 0.5, 0.8, 0.001, f"size is {SCRIPT}", profile)
    result = replace(results["differ"], findings=(finding,))
    for shown in (page(result), result._repr_html_()):
        assert SCRIPT not in shown
        order = ["size is &lt;script", "width: 25.0%", "80.0%", "p-value", "Bandwidth"]
        assert sorted(order, key=shown.index) == order
    bars = plot_result(result, Figure()).axes[-1].patches
    assert [bar.get_width() for bar in bars] == [0.5, 0.5, 0.2, 0.8]


@pytest.mark.parametrize("name", ["differ", "hsic", "ksd", "tolerance"])
def test_the_dataset_can_be_saved(results, tmp_path, name):
    pytest.importorskip("h5netcdf")
    result, dataset = results[name], results[name].to_dataset()
    assert dataset.effect_size == result.effect_size and int(dataset.seed) == result.seed
    assert dataset.kernel_pvalue.values.tolist() == [row.pvalue for row in result.kernels]
    dataset.to_netcdf(tmp_path / "result.nc", engine="h5netcdf")
    xr.testing.assert_identical(xr.load_dataset(tmp_path / "result.nc"), dataset)


def test_saved_forms_hold_no_value_of_the_data(rng):
    x, y = 123_456 + rng.normal(size=(2, 500, 2))
    result = dkt.mmd_test(x, y, rng=0)
    for form in (result.to_json(), result._repr_html_(), str(result.to_dataset().to_dict())):
        assert not re.search(r"\b1234[56]\d\.", form)


def test_plot_opens_a_pyplot_figure_with_the_observed_statistic(results):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    pyplot.switch_backend("agg")
    figure = results["same"].plot()
    assert figure.get_suptitle().startswith("No difference")
    assert figure.axes[0].lines[0].get_xdata()[0] == results["same"].statistic
    pyplot.close(figure)


def _found(sizes, dims, **coords):
    sizes = xr.DataArray(sizes, coords, dims)
    fields = {"effect_size": sizes, "pvalue": 1 - sizes, "pvalue_adjusted": 1 - sizes}
    return xr.Dataset({**fields, "reject": sizes > 0.5})


def test_columns_are_ranked():
    found = _found([0.1, np.nan, 0.9, -0.3], "feature", feature=list("abcd"))
    (axes,) = plot_locations(found, Figure()).axes
    assert [tick.get_text() for tick in axes.get_yticklabels()] == ["c", "a", "d"]
    assert "<h1>1 of 3 columns differs</h1>" in page(found)
    doubted = found.assign(reject=found.reject & False, inconclusive=found.reject)
    assert "<h1>Inconclusive in 1 of 3 columns</h1>" in page(doubted)


def test_a_map_shows_signed_shifts_and_stipples_what_differs():
    sizes = np.array([[0.0, 0.9, 0.0], [0.2, 0.0, 0.0]])
    found = _found(sizes, ("lat", "lon"), lat=[0, 5], lon=[0, 10, 20])
    found = found.assign(shift=-found.effect_size, inconclusive=found.effect_size == 0.2)
    axes = plot_locations(found, Figure()).axes[0]
    assert (axes.collections[0].get_array() == -sizes).all()
    dots, hatches = axes.lines[1:]
    assert (dots.get_marker(), dots.get_xydata().tolist()) == ("o", [[10, 0]])
    assert hatches.get_xydata().tolist() == [[0, 5]]


def test_a_grid_is_mapped_with_its_differences_outlined():
    sizes = np.zeros((2, 4, 3))
    sizes[1, 2, 0] = 1
    found = _found(sizes, ("level", "lon", "lat"), lon=[0, 10, 20, 30], lat=[4.0, 2.0, 0.0])
    axes = plot_locations(found, Figure()).axes[0]
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("lon", "lat")
    corners = {tuple(point) for point in axes.lines[0].get_xydata() if np.isfinite(point).all()}
    assert corners == {(15, 3), (15, 5), (25, 3), (25, 5)}
    assert "level 1, lon 20, lat 4" in page(found)


@pytest.mark.parametrize("shape", [(), (1,), (40,), (1, 40), (3, 1, 2)])
@pytest.mark.parametrize("value", [0.0, np.nan])
def test_any_selection_can_be_reported(shape, value):
    document = page(_found(np.full(shape, value), ("a", "b", "c")[: len(shape)]))
    assert "No difference found" in document and "<img" in document


def test_names_stay_text(awkward):
    result, ranking = awkward
    assert list(json.loads(result.to_json())["scales"]) == NAMES
    assert "\x1b" not in str(result) and "=1+1 at" in str(result)
    for document in (result._repr_html_(), page(result), page(ranking)):
        assert "<script" not in document and "<img src=x" not in document
        assert all(name in unescape(document) for name in NAMES[:4])
    # matplotlib writes each text that it drew into a comment.
    picture = base64.b64decode(re.search(r"base64,([^\"]+)", page(ranking))[1])
    assert b"<!-- =1+1 -->" in picture
    assert not [e for e in ElementTree.fromstring(picture).iter() if e.tag.endswith("script")]


@pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium")
@pytest.mark.parametrize("which", [0, 1])
def test_a_browser_shows_the_page_and_runs_no_name(awkward, tmp_path, which):
    write_report(awkward[which], tmp_path / "report.html")
    # Without the page's own policy, which would stop this probe and hide a failure to escape.
    document = re.sub(r"<meta http-equiv[^>]*>", "", (tmp_path / "report.html").read_text("utf-8"))
    probe = """<script>onload = () => document.body.textContent = JSON.stringify({
        title: document.title, scripts: document.scripts.length, text: document.body.innerText,
        widths: [...document.images].map(image => image.naturalWidth),
        links: document.querySelectorAll('[href], [src]:not([src^="data:"])').length,
        overflows: document.documentElement.scrollWidth > innerWidth})</script>"""
    (tmp_path / "probed.html").write_text(document + probe, "utf-8")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking "
    flags += "disable-component-update disable-sync dump-dom"
    flags += " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [CHROMIUM, *(f"--{flag}" for flag in flags.split())]
    command += [f"--user-data-dir={tmp_path / 'profile'}", (tmp_path / "probed.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, check=True, timeout=120).stdout.decode()
    seen = json.loads(unescape(re.search(r"<body>(.*)</body>", dom, re.DOTALL)[1]))
    assert "differ" in seen["title"]
    assert (seen["scripts"], seen["links"], seen["overflows"]) == (1, 0, False)
    assert len(seen["widths"]) == 2 - which and min(seen["widths"]) > 600
    assert all(name in seen["text"] for name in NAMES[:4])


def test_a_failed_write_leaves_the_old_report(results, tmp_path, monkeypatch):
    path = tmp_path / "report.html"
    path.write_text("yesterday")
    monkeypatch.setattr("dkt.report.html.page", lambda found: "half written \ud800")
    with pytest.raises(UnicodeEncodeError):
        write_report(results["same"], path)
    assert path.read_text() == "yesterday" and os.listdir(tmp_path) == ["report.html"]


def test_bad_reports_are_refused(results, tmp_path):
    for name in ("data.csv", "missing/report.html"):
        with pytest.raises(dkt.InputError, match=r"\.html file"):
            write_report(results["same"], tmp_path / name)
    with pytest.raises(dkt.InputError, match="effect_size"):
        write_report(xr.Dataset(), tmp_path / "report.html")
    assert not os.listdir(tmp_path)


def test_a_report_needs_no_matplotlib(results, monkeypatch):
    monkeypatch.setattr("dkt.report.html.can_draw", lambda: False)
    document = page(results["differ"])
    assert "x and y differ" in document and "<img" not in document


def test_advice_against_a_sketch_can_be_followed():
    x, y = np.random.default_rng(0).normal(size=(2, 2000))
    x, y, options = np.sort(x), y + 0.5, {"order": "independent", "rng": 0}
    result = dkt.mmd_test(dkt.sketch(x, rng=0), y, **options)
    assert result.verdict == "inconclusive" and "make the sketch again" in str(result)
    assert "paired=" not in str(result) and "groups=" not in str(result)
    assert dkt.mmd_test(dkt.sketch(x, **options), y, **options).reject


def test_whatever_a_question_returns_can_be_read_drawn_and_written(results, tmp_path):
    x, y = np.random.default_rng(0).normal(size=(2, 3000, 2))
    days = pd.DataFrame({"day": np.arange(3000) // 100, "v": x[:, 0]})
    every = {
        "x and y differ": results["differ"],
        "2 of 2 columns differ": dkt.locate(x, y + 1, rng=0),
        "among 30 periods": dkt.scan(days, by="day", rng=0),
        "among 29 periods": dkt.check(dkt.sketch(days[:2900], by="day", rng=0), days[2900:]),
    }
    for words, found in every.items():
        assert words in dkt.describe(found).splitlines()[0]
        assert dkt.plot(found, Figure()).axes
    dkt.write_report(found, tmp_path / "page.html")
    assert words in (tmp_path / "page.html").read_text()
    for show in (dkt.describe, dkt.plot):
        with pytest.raises(dkt.InputError, match="This DataFrame is not what a test"):
            show(days)
