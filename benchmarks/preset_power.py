"""The power of each preset beside the paper's own test, on the same data sets.

python -m benchmarks.preset_power FOLDER [--trials 2000] [--seconds S] [--only NAME ...]

Every decision is kept in the folder, so a run goes on where the last one stopped.
"""

import argparse
import time
from pathlib import Path

import numpy as np

import dkt
from benchmarks import papers
from benchmarks.cases import perturbed
from benchmarks.common import header, row


def resamples(test):
    """With fewer, the 25 kernels of HSICAggInc would leave the paper's test no level to use."""
    return 500 if test == "hsicagginc" else 250


def gamma(n, shape):
    """Against a Gamma model with shape 5 and scale 5, as in the KSDAgg paper."""

    def problem(rng):
        x = rng.gamma(shape, 5, (n, 1))
        return x, 4 / x - 1 / 5

    return problem


def curved(n, by):
    def problem(rng):
        x, noise = rng.standard_normal((2, n, 1))
        return x, noise + by * np.cos(2 * x)

    return problem


CASES = {
    "mmdagg": ("Perturbed uniform, d=1, a=0.3", 500, perturbed(500, 1, 0.3)),
    "mmdagginc": ("Perturbed uniform, d=1, a=0.3", 500, perturbed(500, 1, 0.3)),
    "mmdfuse": ("Perturbed uniform, d=1, a=0.4", 260, perturbed(260, 1, 0.4)),
    "hsicagginc": ("y = noise + 0.25 cos 2x", 600, curved(600, 0.25)),
    "ksdagg": ("Gamma, shape 5.3 for 5", 300, gamma(300, 5.3)),
    "ksdagginc": ("Gamma, shape 5.3 for 5", 300, gamma(300, 5.3)),
}


def by_paper(test, inputs, trial):
    return getattr(papers, test)(*inputs, np.random.default_rng([1, trial]), resamples(test))


def by_preset(test, inputs, trial):
    """If the order check refuses these independent rows, that counts as a miss."""
    try:
        return getattr(dkt, test)(*inputs, rng=trial, n_resamples=resamples(test)).reject
    except dkt.InputError as error:
        if "would mistake" not in str(error):
            raise
        return False


def decisions(folder, name, side, trials, deadline):
    """Those in the folder, after adding as many as time allows."""
    (_, _, problem), path = CASES[name], folder / f"{name}.{side.__name__}"
    with path.open("ab", buffering=0) as file:
        while (trial := file.tell()) < trials and time.monotonic() < deadline:
            rejected = side(name, problem(np.random.default_rng([0, trial])), trial)
            file.write(b"1" if rejected else b"0")
    return np.array(list(path.read_text()[:trials]), int)


def main(folder, trials, seconds, only):
    folder.mkdir(parents=True, exist_ok=True)
    deadline = time.monotonic() + seconds
    header("Preset", "Problem", "Rows", "Trials", "Paper's test", "Preset", "Difference")
    for name in only:
        both = [decisions(folder, name, side, trials, deadline) for side in (by_paper, by_preset)]
        if count := min(map(len, both)):
            (label, n, _), (theirs, ours) = CASES[name], (each[:count] for each in both)
            gap = f"{np.mean(ours - theirs):+.3f} ± {np.std(ours - theirs) / np.sqrt(count):.3f}"
            row(
                f"`{name}`",
                label,
                n,
                f"{count:,}",
                f"{theirs.mean():.3f}",
                f"{ours.mean():.3f}",
                gap,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--seconds", type=float, default=np.inf, help="stop after so long")
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    main(**vars(parser.parse_args()))
