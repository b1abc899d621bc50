"""Level and power of the private and the robust tests, by simulation.

python -m benchmarks.guarded_power {level,floor,privacy,robustness,pooling} [--trials 200]

One pass serves every epsilon, so the scripts call the steps that the public functions are made of.
"""

import argparse
from pathlib import Path

import numpy as np
from scipy.signal import lfilter

import dkt
from benchmarks.common import header, row
from benchmarks.stages import bounded
from dkt.inference.privacy import noise_scale, private_decision, with_floor
from dkt.inference.robustness import robust_finding

IMAGES = Path(__file__).parents[1] / "docs" / "images"
ALPHA, RESAMPLES, ROWS, MANY_ROWS = 0.05, 199, 1000, 10_000
TESTS = ("mmd", "hsic")
VARIANTS = {
    "Complete, runs": {"design": "complete"},
    "Complete, rows": {"design": "complete", "order": "independent"},
    "Fourier, runs": {"design": dkt.Fourier(64)},
}


def decisions(test, x, y, rng, epsilons=(), corrupted=(), **options):
    """Whether the private test rejects at each epsilon, then the robust one at each count."""
    prepared = bounded("robust", test, x, y, corrupted=0, n_resamples=RESAMPLES, rng=rng, **options)
    measured, bound = prepared.measure(), prepared.path.sensitivity
    statistics = with_floor(*measured, bound)
    findings = (robust_finding(*measured, bound, r, ALPHA) for r in corrupted)
    return [
        *(private_decision(statistics, bound, noise_scale(e, 0), ALPHA) for e in epsilons),
        *(finding.pvalue <= ALPHA for finding in findings),
    ]


def alternative(test, rng, n, effect):
    """MMD: y is shifted in both of two columns. HSIC: one column each, with that correlation."""
    x, y = rng.normal(size=(2, n, 2 if test == "mmd" else 1))
    return x, y + effect if test == "mmd" else effect * x + np.sqrt(1 - effect**2) * y


def _series(rho, columns=2):
    def draw(rng, n):
        noise = rng.normal(size=(2, n, columns))
        noise[:, 0] /= np.sqrt(1 - rho**2)
        return lfilter([np.sqrt(1 - rho**2)], [1, -rho], noise, axis=1)

    return draw


def _sorted(rng, n):
    x, y = rng.normal(size=(2, n, 2))
    return x[x[:, 0].argsort()], y


NULLS = {
    "independent": _series(0.0),
    "99% zeros": lambda rng, n: rng.random((2, n, 2)) < 0.01,
    "x sorted": _sorted,
    "AR(1), 0.5": _series(0.5),
    "AR(1), 0.9": _series(0.9),
    "AR(1), 0.99": _series(0.99),
}


def level(trials, rng):
    """Each cell has the rate at epsilon = 1, and with neither noise nor allowance."""
    columns = [(test, n) for test in TESTS for n in (ROWS, MANY_ROWS)]
    header("Rows", *(f"{test.upper()}, {n:,} rows" for test, n in columns))
    cases = [(name, draw, "auto", trials) for name, draw in NULLS.items()]
    cases += [
        (f'{name}, `order="independent"`', NULLS[name], "independent", trials // 2)
        for name in ("independent", "AR(1), 0.9")
    ]
    for name, draw, order, count in cases:
        cells = []
        for test, n in columns:
            found = [
                decisions(test, *draw(rng, n), rng, [1], [0], order=order) for _ in range(count)
            ]
            cells.append("{:.3f} / {:.3f}".format(*np.mean(found, axis=0)))
        row(name, *cells)


def _with_and_without_floor(test, x, y, rng, design):
    """The private test; then the robust one with no allowance, and that with no floor."""
    prepared = bounded("robust", test, x, y, corrupted=0, n_resamples=99, rng=rng, design=design)
    (statistics, floor), bound = prepared.measure(), prepared.path.sensitivity
    robust = (robust_finding(statistics, f, bound, 0, ALPHA).pvalue <= ALPHA for f in (floor, None))
    raised = with_floor(statistics, floor, bound)
    return [private_decision(raised, bound, noise_scale(1, 0), ALPHA), *robust]


def floor(trials, rng):
    """Each cell has the rate at epsilon = 1, with no noise, and with no noise and no floor."""
    paths = [(test, design) for test in TESTS for design in ("complete", "fourier")]
    header("Rows", "Effect", "Trials", *(f"{t.upper()}, {d.capitalize()}" for t, d in paths))
    for name, draw, effect, count in [
        ("5 stretches, 1 column", _series(0.99, 1), 0, 5 * trials),
        ("independent, 1 column", _series(0.0, 1), 0.13, trials),
        ("5 stretches, 2 columns", _series(0.99), 0, trials),
        ("50 stretches, 1 column", _series(0.9, 1), 0.5, trials),
        ("1 stretch, 1 column", _series(0.998, 1), 0, trials),
    ]:
        cells = []
        for test, design in paths:
            found = []
            for x, y in (draw(rng, ROWS) for _ in range(count)):
                y = y + effect if test == "mmd" else effect * x + np.sqrt(1 - effect**2) * y
                found.append(_with_and_without_floor(test, x, y, rng, design))
            cells.append("{:.3f} / {:.3f} ({:.2f})".format(*np.mean(found, axis=0)))
        row(name, effect or "none", f"{count:,}", *cells)


def _figure(name, panels, xlabel, **axis):
    """``panels`` maps a title to the x values and to each line's rates."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 1.7 * len(panels)), layout="constrained")
    for axes, (title, (at, lines)) in zip(
        figure.subplots(len(panels) // 2, 2).flat, panels.items(), strict=True
    ):
        header(title, *(f"{value:.3g}" for value in at))
        for (label, rates), marker in zip(lines.items(), "os^D", strict=False):
            row(label, *(f"{rate:.2f}" for rate in rates))
            axes.plot(at, rates, marker=marker, markersize=4, label=label)
        axes.axhline(ALPHA, color="grey", linestyle=":", linewidth=1)
        axes.set(title=title, xlabel=xlabel, ylabel="Rejection rate", ylim=(-0.03, 1.03), **axis)
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(handles=figure.axes[0].lines[:-1], loc="outside lower center", ncols=4)
    figure.savefig(IMAGES / name, dpi=110)


def privacy(trials, rng):
    epsilons, panels = np.geomspace(0.003, 10, 8), {}
    variants = {name: (ROWS, options) for name, options in VARIANTS.items()}
    variants[f"Fourier, {MANY_ROWS:,} rows"] = (MANY_ROWS, VARIANTS["Fourier, runs"])
    for test, effect, title in (
        ("mmd", 0.2, "dpMMD, shift 0.2"),
        ("hsic", 0.4, "dpHSIC, correlation 0.4"),
    ):
        lines = {}
        for name, (n, options) in variants.items():
            samples = (alternative(test, rng, n, effect) for _ in range(trials))
            found = [decisions(test, x, y, rng, epsilons, **options) for x, y in samples]
            lines[name] = np.mean(found, axis=0)
        panels[title] = epsilons, lines
    _figure("privacy-power.png", panels, "epsilon", xscale="log")


def _attacked(test, rng, r, effect):
    """With no effect, r rows go to one far point. With one, they are redrawn without it."""
    (x, y), rows = alternative(test, rng, ROWS, effect), rng.choice(ROWS, r, replace=False)
    y[rows] = rng.normal(size=y[rows].shape) if effect else 10
    if test == "hsic" and not effect:
        x[rows] = 10
    return x, y


def _under_attack(test, effect, counts, trials, rng):
    def rate(decide):
        return [
            np.mean([decide(*_attacked(test, rng, r, effect), r) for _ in range(trials)])
            for r in counts
        ]

    lines = {
        name: rate(lambda x, y, r, o=options: decisions(test, x, y, rng, (), [r], **o))
        for name, options in VARIANTS.items()
    }
    if not effect:
        ordinary = {"mmd": dkt.mmd_test, "hsic": dkt.hsic_test}[test]
        lines["mmd_test, hsic_test"] = rate(
            lambda x, y, _: ordinary(x, y, n_resamples=RESAMPLES, rng=rng).reject
        )
    return counts, lines


def robustness(trials, rng):
    cases = {
        "dcMMD, no difference": ("mmd", 0, [0, 10, 25, 50, 100]),
        "dcHSIC, no dependence": ("hsic", 0, [0, 10, 25, 50, 100]),
        "dcMMD, shift 1": ("mmd", 1.0, [0, 40, 60, 80, 100, 120, 140, 160]),
        "dcHSIC, correlation 0.9": ("hsic", 0.9, [0, 10, 14, 18, 22, 26, 30]),
    }
    panels = {title: _under_attack(*case, trials, rng) for title, case in cases.items()}
    _figure("robustness-power.png", panels, f"Corrupted rows, of {ROWS:,}")


def pooling(trials, rng):
    """Power where the difference is coarse (a shift) or fine (y is rounded to quarters)."""
    ladder = [1 / 16, 1 / 4, 1, 4]
    choices = {f"{value:g}": {"bandwidth": value} for value in ladder}
    choices |= {how: {"bandwidth": ladder, "combine": how} for how in ("fuse", "max", "mean")}
    header("Difference", "Test", *choices)
    for name, change in (
        ("shift 0.3", lambda y: y + 0.3),
        ("rounded to quarters", lambda y: np.round(4 * y) / 4),
    ):
        samples = rng.normal(size=(trials, 2, ROWS))
        rates = [
            np.mean([decisions("mmd", x, change(y), rng, [0.5], [15], **o) for x, y in samples], 0)
            for o in choices.values()
        ]
        for label, found in zip(
            ("epsilon = 0.5", "corrupted = 15"), np.transpose(rates), strict=True
        ):
            row(name, label, *(f"{rate:.2f}" for rate in found))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (level, floor, privacy, robustness, pooling)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--trials", type=int, default=200)
    args = parser.parse_args()
    parts[args.part](args.trials, np.random.default_rng(0))
