"""What the tallies cost in power on smooth problems, where they have little to add.

python -m benchmarks.tallies [--trials N]

Each trial is judged with and without their views, on the same resamples. The rows walk to where the
default has power 0.7, and the two powers are turned into rows as for a z-test.
"""

import argparse
from functools import partial

import numpy as np
from scipy import special

from benchmarks import problems
from benchmarks.common import header, row
from benchmarks.power import PUBLISHED
from dkt.channels.fit_weights import ALPHA, trials_of
from dkt.channels.tallies.channel import Tallies
from dkt.inference.combining import Combination, combine


def verdicts(trial):
    views = trial.basis.views()
    counted = np.array([isinstance(channel, Tallies) for channel, _ in views.owners])
    for weights in (views.weights, np.where(counted, 1e-30, views.weights)):
        how = Combination("aggregate", weights / weights.sum(), ALPHA)
        yield combine(trial.nulls, how).pvalue <= ALPHA


def _drawn(sized, rng, n):
    return sized(n)(rng)


def main(trials):
    header("Difference", "Power", "Without tallies", "Ratio of rows")
    published = {label: partial(_drawn, sized) for label, (sized, _) in PUBLISHED.items()}
    ratios = []
    for label, draw in (problems.MMD["held out"] | published).items():
        powers = np.mean([[*verdicts(t)] for t in trials_of("mmd", {label: draw}, trials)], axis=0)
        ours, without = special.ndtri(1 - ALPHA / 2) + special.ndtri(powers.clip(0.1, 0.99))
        ratios.append((without / ours) ** 2)
        row(label, *(f"{figure:.2f}" for figure in (*powers, ratios[-1])))
    row("**geometric mean**", "", "", f"**{np.exp(np.log(ratios).mean()):.2f}**")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=150)
    main(parser.parse_args().trials)
