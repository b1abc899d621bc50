"""The private tests: their noise, their level and power, and what they let out."""

import json
import logging
import math
import random
import traceback
import warnings

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from scipy import stats

import dkt
from benchmarks.guarded_audit import audit
from dkt.inference import privacy
from tests.guarded_tools import PATHS, PRIVATE, differing_rows, null_rows, prepared


@pytest.fixture
def seeded_noise(monkeypatch):
    entropy = random.Random(0)
    monkeypatch.setattr(privacy, "SystemRandom", lambda: entropy)


@pytest.mark.parametrize("scale", [1, 3, 2**70])
def test_noise_has_the_discrete_laplace_law(scale):
    entropy = random.Random(0)
    draws = [privacy.discrete_laplace(scale, entropy) for _ in range(20_000)]
    if scale > 100:
        assert stats.kstest([draw / scale for draw in draws], "laplace").pvalue > 0.01
    else:
        law, edges = stats.dlaplace(1 / scale), np.r_[-np.inf, np.arange(-4.5, 5), np.inf]
        expected = len(draws) * np.diff(law.cdf(edges))
        assert stats.chisquare(np.histogram(draws, edges)[0], expected).pvalue > 0.01


def test_noise_scale_is_the_papers():
    xi = 0.5 + math.log(1 / (1 - 0.1))
    assert 1 < privacy.noise_scale(0.5, 0.1) / privacy.STEPS / (2 / xi) < 1.00001


@pytest.mark.usefixtures("seeded_noise")
@pytest.mark.parametrize(("test", "design"), PATHS)
def test_an_audit_passes_and_catches_too_little_noise(test, design):
    assert audit(test, design.name, trials=2000).proven <= 1
    assert audit(test, design.name, trials=2000, cut=8).proven > 1


def test_noise_ignores_every_seed():
    x, y = null_rows(np.random.default_rng(0), 40)

    def decide():
        random.seed(0)
        np.random.seed(0)  # noqa: NPY002
        return dkt.dpmmd(x, y, epsilon=1e-3, alpha=0.5, n_resamples=9, rng=0).reject

    assert {decide() for _ in range(40)} == {True, False}


@pytest.mark.usefixtures("seeded_noise")
@pytest.mark.parametrize(("test", "design"), PATHS)
@pytest.mark.parametrize(
    ("rho", "options"),
    [(0.0, {"order": "independent", "epsilon": 1}), (0.7, {"bandwidth": [1, 2], "epsilon": 100})],
)
def test_level(test, design, rho, options):
    rng, options = np.random.default_rng(0), options | {"design": design, "n_resamples": 19}
    rows = (null_rows(rng, 400 if rho else 60, rho) for _ in range(120))
    alarms = sum(PRIVATE[test](x, y, rng=rng, **options).reject for x, y in rows)
    assert 0 < alarms <= stats.binom.ppf(0.995, 120, 0.05)


@pytest.mark.usefixtures("seeded_noise")
@pytest.mark.parametrize(("test", "design"), PATHS)
def test_power_needs_budget(test, design):
    x, y = differing_rows(test, np.random.default_rng(0), 1000)
    options = {"design": design, "n_resamples": 39, "rng": 0}
    found = [
        sum(PRIVATE[test](x, y, epsilon=e, **options).reject for _ in range(8)) for e in (1e-3, 2)
    ]
    assert found[0] <= 2 and found[1] == 8


def everything_shown(test, x, y, capsys, caplog, **options):
    caplog.clear()
    with warnings.catch_warnings(record=True) as caught, caplog.at_level(logging.INFO):
        warnings.simplefilter("always")
        result = PRIVATE[test](x, y, epsilon=1, n_resamples=19, alpha=0.05, **options)
    record = json.loads(result.to_json())
    assert record.keys() == vars(result).keys()
    assert not record.keys() & {"pvalue", "statistic", "seed", "notes"}
    return (
        record,
        str(result),
        repr(result),
        [str(w) for w in caught],
        capsys.readouterr(),
        caplog.text,
    )


def as_frame(rows):
    labels = [None if np.isnan(v) else f"{v:.3f}" if v > 0 else v for v in rows[:, 0]]
    return pd.DataFrame(
        {"id": rows[:, 0], "b": rows[:, 1], "label": pd.Series(labels, dtype=object)}
    )


def as_store(rows, path):
    attributes = {"scale_factor": 1e10}
    zarr.create_array(path, data=rows, chunks=(16, 2), attributes=attributes, overwrite=True)
    return path


def as_parquet(rows, path):
    as_frame(rows).astype({"label": "string"}).to_parquet(f"{path}.parquet")
    return f"{path}.parquet"


CONTAINERS = {
    "numpy": lambda rows, _: rows,
    "list": lambda rows, _: np.where(np.isnan(rows), None, rows).tolist(),
    "masked": lambda rows, _: np.ma.masked_invalid(rows),
    "long": lambda rows, _: rows.astype(np.longdouble) ** 3,
    "dask": lambda rows, _: da.from_array(rows, (25, 1)),
    "xarray": lambda rows, _: xr.Dataset({"a": ("t", rows[:, 0]), "b": ("t", rows[:, 1])}),
    "frame": lambda rows, _: as_frame(rows),
    "parquet": as_parquet,
    "zarr": as_store,
}


@pytest.mark.parametrize(("test", "design"), PATHS)
@pytest.mark.parametrize("container", CONTAINERS)
def test_nothing_but_the_decision_depends_on_the_rows(
    test, design, container, tmp_path, capsys, caplog, monkeypatch
):
    monkeypatch.setattr(privacy, "discrete_laplace", lambda *_: 2**200 + next(counter))
    plain, y = null_rows(np.random.default_rng(0), 64)
    wild = plain.copy()
    wild[:5, 0] = np.nan, np.inf, -np.inf, 1e308, 5e-324
    counting = np.column_stack([np.arange(64.0), np.full(64, np.nan)])
    shown = []
    for x in (plain, wild, np.zeros_like(plain), counting):
        counter = iter(range(0, 2**100, 2**60))  # noise under which no data are rejected
        pair = [CONTAINERS[container](r, str(tmp_path / n)) for r, n in ((x, "x"), (y, "y"))]
        shown.append(everything_shown(test, *pair, capsys, caplog, design=design))
    assert all(each == shown[0] for each in shown)


@pytest.mark.parametrize(("test", "design"), PATHS)
@pytest.mark.parametrize("order", ["auto", "independent"])
def test_chunks_change_nothing(test, design, order):
    x, y = differing_rows(test, np.random.default_rng(0), 301)
    whole, chunked = (
        prepared(test, a, b, design=design, order=order).measure().statistics
        for a, b in ((x, y), (da.from_array(x, (7, 1)), da.from_array(y, (100, 2))))
    )
    np.testing.assert_allclose(chunked, whole, rtol=1e-10)


@pytest.mark.parametrize("value", ["b", None, 1.5])
def test_objects_are_refused_whatever_they_are(value):
    objects = np.array(["a"] * 49 + [value], object)
    both = xr.Dataset({"label": ("t", objects), "size": ("t", np.ones(50))})
    for x in (objects, both["label"], both):
        with pytest.raises(dkt.InputError, match="a private test cannot look"):
            dkt.dpmmd(x, x, epsilon=1)
    assert dkt.dpmmd(both, both, epsilon=1, exclude="label").n_used == (50, 50)
    assert dkt.dpmmd(*[pd.Series(objects, dtype=object)] * 2, epsilon=1).n_used == (50, 50)


def test_a_bad_value_counts_as_the_centre():
    x, y = null_rows(np.random.default_rng(0), 50) + 7
    bad, filled = x.copy(), x.copy()
    bad[:3, 0], filled[:3, 0] = (np.nan, np.inf, -1e300), 7
    one, other = (prepared("mmd", rows, y, center=7).measure().statistics for rows in (bad, filled))
    assert one.tolist() == other.tolist()


@pytest.mark.parametrize(("test", "design"), PATHS)
def test_public_scales_undo_units(test, design):
    x, y = differing_rows(test, np.random.default_rng(0), 100)
    center, scale = {"a": 1e9, "b": 0.0}, {"b": 1e-20, "a": 1e3}
    frames = [pd.DataFrame(r * [1e3, 1e-20] + [1e9, 0], columns=["a", "b"]) for r in (x, y)]
    expected = prepared(test, x, y, design=design).measure().statistics
    for options in (
        {"center": center, "scale": pd.Series(scale)},
        {"center": [1e9, 0], "scale": [1e3, 1e-20]},
    ):
        found = prepared(test, *frames, design=design, **options).measure().statistics
        np.testing.assert_allclose(found, expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"epsilon": None}, "epsilon"),
        ({"epsilon": 0}, "epsilon"),
        ({"epsilon": math.inf}, "epsilon"),
        ({"epsilon": math.nan}, "epsilon"),
        ({"delta": 1}, "delta"),
        ({"delta": -0.1}, "delta"),
        ({"bandwidth": "median"}, "measured on the rows"),
        ({"bandwidth": np.median}, "measured on the rows"),
        ({"bandwidth": [1, 1e-12]}, "factor"),
        ({"bandwidth": list(range(1, 40))}, "39 kernels"),
        ({"kernel": "linear"}, "known bound"),
        ({"kernel": "matern_1.5_l1"}, "positive definite"),
        ({"standardize": True}, "center and scale"),
        ({"nan_policy": "raise"}, "replaced within its row"),
        ({"nan_policy": "omit"}, "replaced within its row"),
        ({"absent_chunks": "omit"}, "private values"),
        ({"groups": np.arange(50)}, "^groups does not go"),
        ({"combine": "aggregate"}, "pooling"),
        ({"design": dkt.Nystrom()}, "Complete or Fourier"),
        ({"checkpoint": "state"}, "unprotected_checkpoint"),
        ({"n_resamples": 10}, "never reject"),
        ({"runs": 2}, "never reject"),
        ({"runs": 8, "order": "independent"}, "no effect"),
        ({"scale": 0}, "scale"),
        ({"scale": [1, 2, 3]}, "2 numeric columns"),
        ({"center": {"age": 40}}, "'age'"),
    ],
)
def test_refusals_come_before_any_row_is_read(options, words):
    def fail(block):
        raise AssertionError("a row was read")

    x = da.zeros((50, 2)).map_blocks(fail, meta=np.empty((0, 0)))
    with pytest.raises(dkt.InputError, match=words):
        dkt.dpmmd(x, x, **{"epsilon": 1} | options)


@pytest.mark.parametrize(("test", "rows"), [("mmd", 10_001), ("hsic", 4097)])
def test_complete_has_a_limit_and_auto_streams(test, rows):
    x = np.zeros(rows)
    with pytest.raises(dkt.InputError, match="Fourier"):
        PRIVATE[test](x, x, epsilon=1, design=dkt.Complete())
    assert PRIVATE[test](x, x, epsilon=1, n_resamples=19).design.startswith("Fourier")


def test_a_checkpoint_is_written_only_when_asked_for(tmp_path):
    x, y = differing_rows("mmd", np.random.default_rng(0), 2000)
    options = {"epsilon": 5, "checkpoint": tmp_path / "state", "n_resamples": 19}
    with pytest.raises(dkt.InputError):
        dkt.dpmmd(x, y, **options)
    assert not list(tmp_path.iterdir())
    assert dkt.dpmmd(x, y, unprotected_checkpoint=True, design="fourier", **options).reject
    assert (tmp_path / "state").exists()


@pytest.mark.parametrize(
    ("usual", "odd"),
    [(1, 10**400), ([1.0], [-(10**400)]), (["1.5"], ["abc"]), (["1.5"], [None]), ("1.5", None)],
    ids=["huge", "huge in a row", "word", "gap in a row of text", "gap in text"],
)
def test_no_value_in_a_list_changes_how_it_is_read(usual, odd):
    one, other = (
        vars(dkt.dpmmd([first] + [usual] * 49, [usual] * 50, epsilon=1, n_resamples=19))
        for first in (usual, odd)
    )
    assert {key for key in one if one[key] != other[key]} <= {"reject", "verdict"}


@pytest.mark.parametrize("word", ["1.5", "abc"])
def test_a_list_of_mixed_types_is_refused_whatever_its_values(word):
    with pytest.raises(dkt.InputError, match="mixes text"):
        dkt.dpmmd([[word]] + [[1]] * 49, [[1]] * 50, epsilon=1)


@pytest.mark.parametrize("test", PRIVATE)
@pytest.mark.parametrize("kind", ["first column", "later column", "array", "store"])
def test_a_failed_read_quotes_nothing(test, kind, tmp_path, monkeypatch):
    secret = "diagnosis".upper()

    def fail(*_):
        raise ValueError(secret)

    if kind == "array":
        x = da.zeros((50, 2)).map_blocks(fail, meta=np.empty((0, 0)))
    elif kind == "store":
        x = zarr.create_array(tmp_path / "x", data=np.ones((50, 2)))
        monkeypatch.setattr("dkt.data.zarr.chunks.Chunks._open", fail)
    else:
        last = f"{secret},1" if kind == "first column" else f"1,{secret}"
        (path := tmp_path / "x.csv").write_text("a,b\n" + "1.5,2.5\n" * 99 + last)
        x = dd.read_csv(path, dtype=float)
    with pytest.raises(dkt.InputError, match="withholds the cause") as caught:
        PRIVATE[test](x, x, epsilon=1)
    assert caught.value.__context__ is None
    assert secret not in "".join(traceback.format_exception(caught.value))
