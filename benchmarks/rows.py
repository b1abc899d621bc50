"""The rows that the default tests need for power 0.8 at level 0.05, beside the papers' tests.

python -m benchmarks.rows mmd | hsic | ksd [--part "held out" | tuning] [--trials N]
"""

import argparse
from functools import partial

import numpy as np

import dkt
from benchmarks import problems
from benchmarks.common import header, row

SUITES = {
    "mmd": (problems.MMD, dkt.mmd_test, dkt.mmdagg),
    "hsic": (problems.HSIC, dkt.hsic_test, dkt.hsicagginc),
    "ksd": (problems.KSD, dkt.ksd_test, dkt.ksdagg),
}
POWER = 0.8
FEWEST, MOST = 20, 6000
_WARM_UP = 20


def rows_needed(test, problem, trials, start=800):
    """Walk up after a miss and down after a find, in steps that balance at the wanted power.

    This is the averaged stochastic approximation of Polyak and Juditsky (1992).
    """
    walk = [np.log(start)]
    for trial in range(_WARM_UP + trials):
        inputs = problem(np.random.default_rng([1, trial]), round(np.exp(walk[-1])))
        step = (0.6 if trial < _WARM_UP else 0.2) * (POWER - test(*inputs, rng=trial).reject)
        walk.append(np.clip(walk[-1] + step, np.log(FEWEST), np.log(MOST)))
    return float(np.exp(np.mean(walk[-trials:])))


def peer_of(name):
    """As published, but for fewer resamples: its rows are taken to be independent."""
    return partial(SUITES[name][2], order="independent", n_resamples=500)


def main(name, part, trials):
    suite, default, peer = SUITES[name]
    header("Difference", f"`{peer.__name__}`", "Default", "Ratio")
    ratios = []
    for label, problem in suite[part].items():
        theirs, ours = (rows_needed(t, problem, trials) for t in (peer_of(name), default))
        ratios.append(ours / theirs)
        row(label, f"{theirs:,.0f}", f"{ours:,.0f}", f"{ratios[-1]:.2f}")
    row("**geometric mean**", "", "", f"**{np.exp(np.log(ratios).mean()):.2f}**")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("test", choices=SUITES)
    parser.add_argument("--part", choices=("held out", "tuning"), default="held out")
    parser.add_argument("--trials", type=int, default=200)
    args = parser.parse_args()
    main(args.test, args.part, args.trials)
