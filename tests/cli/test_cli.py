"""The command line: flags, output and exit codes."""

import errno
import inspect
import io
import json
import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import xarray as xr
import zarr

import dkt
from dkt.cli import demo, main, values
from dkt.cli.flags import SECTIONS, spelt
from dkt.cli.parser import COMMANDS
from dkt.options import offered_by
from tests.cluster_tools import DKT, ROOT, output, started

X, Y = np.random.default_rng(0).standard_normal((2, 3000, 3), np.float32)
SHIFTED = Y + np.float32([0, 0.5, 0])
OWN = {"scheduler", "json", "dry_run", "report", "out", "append", "state", "batch", "watch"}
OWN |= {"allow_rows", "last"}


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command in a folder of samples, checks its exit code, and returns what it printed."""
    monkeypatch.chdir(tmp_path)
    for name, rows in {"x": X, "y": Y, "shifted": SHIFTED, "score": -X}.items():
        zarr.create_array(f"{name}.zarr", data=rows, chunks=(700, 3))

    def run(line, code=0):
        actual = main(line.split())
        printed = capsys.readouterr()
        assert actual == code, printed
        return printed

    return run


def test_help_imports_nothing_heavy():
    with started([sys.executable, "-X", "importtime", "-m", "dkt", "mmd", "--help"]) as process:
        out, imports = process.communicate()
    assert "--design" in out and "dkt.cli" in imports
    assert not {"numpy", "dask", "numba"} & {line.split()[-1] for line in imports.splitlines()}


@pytest.mark.parametrize("name", sorted(COMMANDS.keys() - {"demo", "migrate"}))
def test_flags_are_the_options_of_the_function(name):
    if name == "sketch":
        options = {"like", *offered_by("sketch")}
    elif name == "scan":
        options = {*offered_by("scan")}
    elif name == "monitor":
        options = {"alpha", *offered_by("monitor")}
    else:
        function = getattr(dkt, f"{name}_test" if name in ("mmd", "hsic", "ksd") else name)
        options = set(list(inspect.signature(function).parameters)[2:])
    refused = {"mmd": {"sampler"}, "hsic": {"sampler", "paired"}, "ksd": {"paired"}}.get(name, ())
    flags = {"rng" if flag == "seed" else flag for flag in COMMANDS[name].flags}
    assert flags - OWN == options.difference(refused)
    assert set(COMMANDS[name].flags) <= {flag for section in SECTIONS.values() for flag in section}


def test_the_manual_names_every_command_and_flag():
    text = (ROOT / "docs/command-line.md").read_text()
    flags = sorted({spelt(name) for command in COMMANDS.values() for name in command.flags})
    assert [word for word in (*flags, *(f"dkt {c}" for c in COMMANDS)) if word not in text] == []


def test_each_verdict_has_its_exit_code(run):
    assert run("mmd x.zarr y.zarr --seed 1").out.startswith("No difference")
    assert "differ" in run("mmd x.zarr shifted.zarr --seed 1", 1).out
    np.save("a.npy", X[X[:, 1].argsort()])
    np.save("b.npy", SHIFTED[SHIFTED[:, 1].argsort()] - np.float32([0, 0.2, 0]))
    assert json.loads(run("mmd a.npy b.npy --seed 1 --json", 3).out)["verdict"] == "inconclusive"


def test_flags_reach_the_library_and_progress_stays_off_stdout(run):
    flags = "--design block:32 --bandwidth 1,2 --no-standardize --combine max --normalize false"
    printed = run(f"mmd x.zarr y.zarr {flags} --n-resamples 499 --seed 1 --json --progress")
    options = {"design": dkt.Block(32), "bandwidth": [1, 2], "standardize": False, "rng": 1}
    options |= {"combine": "max", "normalize": False, "n_resamples": 499}
    assert printed.out.strip() == dkt.mmd_test("x.zarr", "y.zarr", **options).to_json()
    assert "100%" in printed.err


def test_hsic_takes_a_bandwidth_for_each_side(run):
    result = json.loads(run("hsic x.zarr score.zarr --bandwidth 1,2/3 --seed 1 --json", 1).out)
    assert sorted(kernel["bandwidth"] for kernel in result["kernels"]) == [[1, 3], [2, 3]]


def test_ksd_takes_a_store_or_a_function(run, tmp_path):
    (tmp_path / "model.py").write_text("print('loaded')\ndef score(rows): return -rows")
    for word, score in {"score.zarr": "score.zarr", "model.py:score": np.negative}.items():
        result = json.loads(run(f"ksd x.zarr {word} --seed 1 --json").out)
        assert result["statistic"] == dkt.ksd_test("x.zarr", score, rng=1).statistic
    run("ksd shifted.zarr model.py:score --seed 1", 1)


def test_scales_come_from_a_result_or_from_numbers(run, tmp_path):
    first = run("mmd x.zarr y.zarr --seed 1 --json --scales 1,2,4").out
    (tmp_path / "first.json").write_text(first)
    again = run("mmd x.zarr shifted.zarr --seed 1 --json --scales first.json --tolerance 0.5").out
    for text in (first, again):
        assert list(json.loads(text)["scales"].values()) == [pytest.approx([1, 2, 4])]


def test_a_dry_run_reads_no_chunk(run, tmp_path):
    for chunk in tmp_path.glob("x.zarr/c/*/0"):
        chunk.write_bytes(b"damaged")
    assert "3,000 rows x 3 columns" in run("mmd x.zarr y.zarr --dry-run").out
    assert json.loads(run("mmd x.zarr y.zarr --dry-run --json").out)["bytes"] == 2 * X.nbytes
    assert "chunk c/" in run("mmd x.zarr y.zarr", 2).err


def test_reports_and_stores_are_written(run, tmp_path):
    pytest.importorskip("matplotlib")
    run("mmd x.zarr shifted.zarr --report mmd.html", 1)
    text = run("locate x.zarr shifted.zarr --seed 1 --report map.html --out map.zarr", 1).out
    assert text.startswith("1 of 3 ")
    assert xr.open_zarr("map.zarr").reject.values.tolist() == [False, True, False]
    assert all("<html" in (tmp_path / name).read_text() for name in ("mmd.html", "map.html"))


def test_locate_prints_every_cell_as_json(run):
    np.save("a.npy", np.where([1, 1, 0], X, np.nan))
    np.save("b.npy", np.where([1, 1, 0], SHIFTED, np.nan))
    cells = json.loads(run("locate a.npy b.npy --seed 1 --json", 1).out)["cells"]
    assert [cell["reject"] for cell in cells] == [False, True, False]
    assert cells[2]["pvalue"] is None


def test_a_sketch_grows_and_stands_in_for_its_rows(run):
    run("sketch x.zarr ref.zarr --seed 1 --allow-rows")
    run("mmd ref.zarr shifted.zarr --seed 1", 1)
    run("mmd y.zarr shifted.zarr --seed 1 --scales ref.zarr", 1)
    zarr.open("x.zarr").append(Y)
    grown = run("sketch x.zarr ref.zarr --append --json --allow-rows")
    assert json.loads(grown.out)["n_rows"] == 6000


def test_the_monitor_remembers_between_calls(run):
    run("sketch x.zarr ref.zarr --seed 1 --allow-rows")
    watch = "monitor ref.zarr y.zarr --state state.zarr --json"
    assert [json.loads(run(watch).out)["n_rows"] for _ in range(2)] == [3000, 3000]
    zarr.open("y.zarr").append(SHIFTED[::-1] + 1)
    assert json.loads(run(f"{watch} --watch 0.1", 1).out)["n_rows"] == 6000
    for rows in (3000, 6000):
        text = run("monitor ref.zarr score.zarr --state other.zarr --batch --json").out
        assert json.loads(text)["n_rows"] == rows


@pytest.mark.parametrize(
    "line",
    [
        "dpmmd x.npy far.npy --epsilon 5",
        "dphsic x.npy far.npy --epsilon 50 --center 0/3 --order independent",
        "dcmmd x.npy far.npy --corrupted 2 --scale 1,1,1",
        "dchsic x.npy far.npy --corrupted 1 --center 0/3 --order independent",
    ],
)
def test_guarded_commands(run, line):
    np.save("x.npy", X[:600])
    np.save("far.npy", X[:600] + 3)
    result = json.loads(run(f"{line} --json", 1).out)
    assert result["reject"] and ("pvalue" in result) == line.startswith("dc")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "COMMAND"),
        ("mmd x.zarr", "required"),
        ("mmd x.zarr typo.zarr", "typo.zarr"),
        ("mmd x.zarr y.zarr --alpha 2", "alpha"),
        ("mmd x.zarr y.zarr --design blob", "block[:N]"),
        ("mmd x.zarr y.zarr --design linear:3", "unknown"),
        ("mmd x.zarr y.zarr --design block:1", "size"),
        ("mmd x.zarr y.zarr --report x.zarr", ".html"),
        ("mmd x.zarr y.zarr --report nowhere/page.html", "folder"),
        ("mmd x.zarr y.zarr --scales typo.json", "--scales"),
        ("mmd x.zarr y.zarr --scheduler typo.json", "scheduler"),
        ("locate x.zarr y.zarr --out y.zarr", "exists"),
        ("sketch x.zarr y.zarr --allow-rows", "y.zarr"),
        ("monitor r x.zarr --state s --watch -1", "--watch"),
        ("dpmmd x.zarr y.zarr", "--epsilon"),
        ("mmd x.zarr y.zarr --bandwidth 1/2", "slash"),
        ("ksd x.zarr typo.py:score", "typo.py"),
        ("ksd x.zarr bad.py:typo", "no function"),
        ("ksd x.zarr bad.py:fails", "ZeroDivisionError"),
        ("ksd x.zarr bad.py:leaves", "SystemExit"),
    ],
)
def test_every_failure_exits_with_2(run, tmp_path, line, message):
    (tmp_path / "bad.py").write_text("def fails(_): 1 / 0\ndef leaves(_): raise SystemExit(1)")
    printed = run(line, 2)
    assert message in printed.err and not printed.out
    np.testing.assert_array_equal(zarr.open("y.zarr")[:], Y)
    assert message in json.loads(run(f"{line} --json", 2).out)["error"]


def test_a_report_that_cannot_be_written_leaves_one_document_on_stdout(run, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("pathlib.Path.write_text", full)
    monkeypatch.setattr("dkt.report.html.page", lambda _: "")
    printed = run("mmd x.zarr shifted.zarr --seed 1 --json --report page.html", 2)
    assert "No space" in json.loads(printed.out)["error"]
    assert '"verdict": "difference"' in printed.err


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize("unbuffered", ["", "1"])
@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("mmd x y --report typo 2>/dev/full", 2),
        ("mmd x y --report typo --json >/dev/full 2>&-", 2),
        ("mmd 2>/dev/full", 2),
        ("--version >/dev/full", 2),
        ("--version >&-", 2),
        ("--version 2>&-", 0),
    ],
)
def test_a_broken_stream_is_never_taken_for_a_verdict(line, code, unbuffered):
    with started(["sh", "-c", f'"$0" -m dkt {line}', DKT[0]], PYTHONUNBUFFERED=unbuffered) as shell:
        output(shell, code)


def test_any_name_is_printed_on_an_ascii_stdout(run, monkeypatch):
    np.save("größe.npy", X)
    monkeypatch.setattr(sys, "stdout", stdout := io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert main(["mmd", "größe.npy", "y.zarr", "--dry-run"]) == 0
    assert rb"gr\xf6\xdfe" in stdout.buffer.getvalue()


@pytest.mark.filterwarnings("ignore:.*Zarr")
def test_an_infinite_coordinate_is_text_in_json(run):
    for name, rows in {"a": X, "b": SHIFTED}.items():
        edges = {"edge": [-np.inf, 0, np.inf]}
        xr.Dataset({"v": (("time", "edge"), rows)}, edges).to_zarr(f"{name}.zarr")
    cells = json.loads(run("locate a.zarr b.zarr --seed 1 --json", 1).out)["cells"]
    assert [cell["edge"] for cell in cells] == ["-Infinity", 0, "Infinity"]


def test_a_watcher_keeps_and_reports_the_alarm_of_a_batch(run, monkeypatch):
    def meanwhile(_):
        assert main(["monitor", "ref.zarr", "shifted.zarr", "--state", "s", "--batch"]) == 1
        zarr.open("y.zarr").append(Y[:100])

    run("sketch x.zarr ref.zarr --seed 1 --allow-rows")
    monkeypatch.setattr("dkt.cli.streams.time", SimpleNamespace(sleep=meanwhile))
    status = json.loads(run("monitor ref.zarr y.zarr --state s --watch 1 --json", 1).out)
    assert (status["n_rows"], status["alarm_batch"]) == (6100, 1)
    assert json.loads(dkt.load("s").status.to_json()) == status


@pytest.mark.parametrize("flag", ["--storage-options ", "--storage-option ", "--storage="])
def test_a_mistyped_credential_is_not_repeated(run, flag):
    assert "hush" not in run(f'mmd x.zarr y.zarr {flag}{{"secret":"hush"', 2).err


def test_storage_options_come_from_text_or_a_file(tmp_path):
    (tmp_path / "s3.json").write_text('{"anon": true}')
    for text in ('{"anon": true}', str(tmp_path / "s3.json")):
        assert values.json_object(text) == {"anon": True}


def test_a_closed_pipe_is_not_taken_for_a_difference(run):
    reader, writer = os.pipe()
    os.close(reader)
    command = [*DKT, "mmd", "x.zarr", "y.zarr", "--dry-run"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (2, b"")


def test_the_version():
    with started([*DKT, "--version"]) as process:
        assert output(process) == f"dkt {dkt.__version__}\n"


def test_the_demo_finds_its_shift_and_cleans_up(run, tmp_path, monkeypatch):
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "temporary"))
    monkeypatch.setattr(demo, "_ROWS", 30_000)
    monkeypatch.setattr(demo, "_SHIFT", 0.3)
    printed = run("demo")
    assert " differ " in printed.out and "rows/s" in printed.out and "100%" in printed.err
    assert not list((tmp_path / "temporary").glob("dkt-*"))
