"""Seeded outputs of every question, to show that a change of structure changes no answer.

python -m benchmarks.golden record FILE.json      in a checkout from before the change
python -m benchmarks.golden compare FILE.json     in one from after it
"""

import argparse
import json
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from scipy.signal import lfilter

import dkt

RNG = np.random.RandomState(0)
X, Y = RNG.normal(size=(2, 3000, 5))
Y[:, 0] = 0.04 * X[:, 1] + 1.04 * Y[:, 0]
WIDE = RNG.normal(size=(2, 700, 70)).astype(np.float32)
SLOW = lfilter([1], [1, -0.9], RNG.normal(size=(2, 4000, 3)), axis=1)
LABELS = RNG.randint(24, size=3000)
GRID = [xr.DataArray(RNG.normal(size=(90, 70, 80)), dims=("time", "a", "b")) for _ in "xy"]
TABLES = [
    pd.DataFrame(
        {
            "size": np.where(RNG.rand(n) < 0.1, np.nan, RNG.gamma(2, size=n)),
            "kind": RNG.choice(list("abcde"), n),
            "count": RNG.poisson(3, n),
        }
    )
    for n in (2500, 1400)
]
MODEL = dkt.Gaussian(np.zeros(5), 1.0)
PAIR_DESIGNS = ("block", "random", "diagonal", "linear", "cross", "complete")


def score(rows):
    return -rows


def tests():
    inputs = {"mmd": (X, Y), "hsic": (X, Y), "ksd": (Y, score)}
    for name, (x, y) in inputs.items():
        test = getattr(dkt, f"{name}_test")
        yield name, partial(test, x, y)
        yield f"{name} independent", partial(test, x, y, order="independent")
        yield f"{name} few", partial(test, x[:60], y if callable(y) else y[:60])
        yield f"{name} wide", partial(test, WIDE[0], y if callable(y) else WIDE[1])
        yield f"{name} slow", partial(test, SLOW[0] * 0.436, y if callable(y) else SLOW[1] * 0.436)
        yield f"{name} groups", partial(test, x, y, groups=LABELS)
        yield f"{name} nystrom groups", partial(test, x, y, groups=LABELS, design=dkt.Nystrom(16))
        yield f"{name} nystrom", partial(test, x, y, design=dkt.Nystrom(20), combine="fuse")
        yield f"{name} tolerance", partial(test, x, y, tolerance=0.001)
        for design in PAIR_DESIGNS:
            yield f"{name} {design}", partial(test, x, y, design=design)
    yield "mmd unequal", partial(dkt.mmd_test, X, Y[:700])
    yield "mmd one column", partial(dkt.mmd_test, X[:, 0], Y[:, 0])
    yield "mmd paired", partial(dkt.mmd_test, SLOW[0], SLOW[0] + 0.1 * SLOW[1], paired=True)
    yield "mmd table", partial(dkt.mmd_test, *TABLES)
    yield "mmd fourier", partial(dkt.mmd_test, X, Y, design=dkt.Fourier(30), kernel=["rq", "imq"])
    yield "mmd thinned", partial(dkt.mmd_test, X, Y, design=dkt.Thinned(8))
    yield "hsic fourier", partial(dkt.hsic_test, X, Y, design=dkt.Fourier(16))
    yield "ksd stored score", partial(dkt.ksd_test, Y, -Y)
    yield "model", partial(dkt.mmd_test, Y, MODEL)
    yield (
        "model parametric",
        partial(dkt.mmd_test, Y[:200], MODEL, resampling="parametric", n_resamples=39),
    )
    yield "mmdagg", partial(dkt.mmdagg, X[:300], Y[:300])
    yield "mmdfuse", partial(dkt.mmdfuse, X[:300], Y[:300])


def estimates():
    for name, y in {"mmd": Y[:900], "hsic": Y[:900], "ksd": score}.items():
        for design in ("auto", "block", "cross", *(["fourier"] if name == "mmd" else [])):
            yield (
                f"estimate {name} {design}",
                partial(getattr(dkt, name), X[:900], y, design=design),
            )
    yield "estimate hsic fourier", partial(dkt.hsic, X, Y, design=dkt.Fourier(16))
    yield "estimate model v", partial(dkt.mmd, X[:900], MODEL, estimator="v")


def others():
    yield "locate", partial(dkt.locate, X, Y)
    yield "locate table", partial(dkt.locate, *TABLES, correction="fdr")
    yield "locate slow", partial(dkt.locate, *SLOW, paired=True)
    yield "locate groups", partial(dkt.locate, X, Y, groups=LABELS)
    yield "locate independent", partial(dkt.locate, X, Y[:900], order="independent")
    yield "locate grid", partial(dkt.locate, *GRID, n_resamples=99)
    for test in (dkt.dcmmd, dkt.dchsic):
        for design in (dkt.Complete(), dkt.Fourier(16)):
            for order in ("auto", "independent"):
                yield (
                    f"{test.__name__} {design} {order}",
                    partial(test, X[:600], Y[:600], corrupted=0, design=design, order=order),
                )
    for design in ("auto", dkt.Nystrom(24), dkt.Fourier(24)):
        for order in ("auto", "independent"):
            made = cache(partial(dkt.sketch, X, design=design, order=order, rng=3))
            yield (
                f"sketch {design} {order}",
                lambda rng, made=made, order=order: dkt.mmd_test(
                    made() + dkt.sketch(X[::-1][:500], like=made()), Y, order=order, rng=rng
                ),
            )
            yield f"monitor {design} {order}", lambda rng, made=made: watch(made())


def watch(reference):
    monitor = dkt.Monitor(reference, alpha=0.05)
    for batch in np.split(Y + np.linspace(0, 0.6, len(Y))[:, None], [3, 500, 1201, 2000]):
        monitor.update(batch)
    return monitor.status


def outputs(found):
    if isinstance(found, xr.Dataset):
        return {name: np.ravel(found[name])[:: 97 if found[name].ndim > 1 else 1] for name in found}
    if not hasattr(found, "to_json"):
        return {"estimate": found}
    fields = json.loads(found.to_json())
    fields |= {f"kernel {key}": [k.get(key) for k in fields.get("kernels", [])] for key in KERNEL}
    if getattr(found, "test", "") == "mmd" and hasattr(found, "witness"):
        rows = {5: X, 3: SLOW[0], 70: WIDE[0], 1: X[:, 0]}.get(
            sum(map(np.size, found.scales.values()))
        )
        fields["witness"] = found.witness((TABLES[0] if "kind" in found.scales else rows)[:9])
        fields["drift"] = [drift.values[:9].tolist() for drift in found.drift]
    return {k: v for k, v in fields.items() if k not in ("version", "kernels", "scales")}


KERNEL = ("bandwidth", "weight", "statistic", "pvalue")


def same(name, old, new):
    try:
        old, new = np.array(old, float), np.array(new, float)
    except (ValueError, TypeError):
        return old == new
    # A resample that ties with the statistic may fall on either side of it after rounding.
    slack = 0.0045 if "pvalue" in name else 2e-3 * np.abs(np.nan_to_num(old)).max(initial=0)
    return old.shape == new.shape and np.allclose(old, new, rtol=0, atol=slack, equal_nan=True)


def main(action, path, words):
    recorded = json.loads(path.read_text()) if path.exists() else {}
    for name, call in (*tests(), *estimates(), *others()):
        if words and not any(word in name for word in words):
            continue
        found = json.loads(json.dumps(outputs(call(rng=1)), default=lambda a: a.tolist()))
        if action == "record":
            recorded[name] = found
            path.write_text(json.dumps(recorded))
        else:
            changed = [key for key, old in recorded[name].items() if not same(key, old, found[key])]
            print(f"{name}: {', '.join(changed) or 'unchanged'}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=("record", "compare"))
    parser.add_argument("path", type=Path)
    parser.add_argument("words", nargs="*", help="only the calls whose names hold one of these")
    main(*vars(parser.parse_args()).values())
