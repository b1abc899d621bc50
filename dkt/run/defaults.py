"""What "auto" means for a test's design and its resampling."""

from dkt.designs.base import Design
from dkt.designs.columns import MOST_PAIRED
from dkt.designs.features import Nystrom
from dkt.designs.hybrid import Hybrid
from dkt.errors import InputError
from dkt.run.options import TestOptions
from dkt.run.problem import Problem
from dkt.run.rules import RULES, check_test

MOST_PERMUTED_GROUPS = 1024
SMALL = 256  # rows in all, up to which "auto" permutes them

_LANDMARKS = {"mmd": 128, "hsic": 32, "ksd": 64, "one-sample mmd": 64}


def choose_resampling(problem: Problem, options: TestOptions, design: Design) -> str:
    rule = RULES.get((problem.discrepancy, design.name))
    obstacles = {
        "paired": options.paired,
        "groups": problem.inputs.groups is not None,
        "normalize='sigma'": options.normaliser == "sigma",
    }
    obstacle = next((name for name, present in obstacles.items() if present), None)
    chosen = "parametric" if options.sampler is not None else options.resampling
    if chosen == "auto":
        rows = sum(problem.sizes) // (2 if problem.discrepancy == "hsic" else 1)
        lopsided = min(problem.sizes) < 32 and rows < (MOST_PERMUTED_GROUPS - 2) * max(
            min(problem.sizes) // 4, 1
        )
        allowed = rule is not None and "permutation" in rule.resampling and not obstacle
        chosen = "permutation" if allowed and (rows <= SMALL or lopsided) else "wild"
    check_test(problem.discrepancy, design.name, chosen, obstacles["groups"])
    if chosen != "wild" and obstacle:
        raise InputError(
            f"resampling={chosen!r} does not go with {obstacle}, which only signs leave intact. "
            "Use resampling='wild'."
        )
    can_draw = options.sampler is not None or hasattr(problem.model, "sample")
    if chosen == "parametric" and not (can_draw and len(problem.sources) == 1):
        raise InputError(
            "The parametric bootstrap draws new rows from the model: give sampler, a function of "
            "a NumPy Generator and a row count, and for KSD give the score as a function."
        )
    return chosen


def _against_hybrid(problem: Problem, options: TestOptions) -> str | None:
    """What was asked for that the Hybrid design does not go with."""
    obstacles = {
        "kernel": options.kernel is not None,
        "bandwidth": not (isinstance(options.bandwidth, str) and options.bandwidth == "auto"),
        "weights": not (isinstance(options.weights, str) and options.weights == "uniform"),
        "combine": options.combine != "aggregate",
        "standardize=False": not options.standardize,
    }
    return next((name for name, present in obstacles.items() if present), None)


def choose_design(problem: Problem, options: TestOptions, hybrid: bool) -> Design:
    """The user's; or else Hybrid, where the options allow it and it is the stronger."""
    design, test, obstacle = options.design, problem.discrepancy, _against_hybrid(problem, options)
    if isinstance(design, Hybrid) and (obstacle or not design.whiten):
        raise InputError(
            f"{obstacle or 'whiten=False'} does not go with the Hybrid design, which chooses its "
            "own kernels and how to combine them. Leave it out, or use dkt.Nystrom()."
        )
    if isinstance(design, Design):
        return design
    plain, rule = Nystrom(_LANDMARKS[test]), RULES.get((test, "hybrid"))
    if not hybrid or rule is None or obstacle or problem.inputs.groups is not None:
        return plain
    if choose_resampling(problem, options, plain) not in rule.resampling:
        return plain
    if test == "hsic":
        return Hybrid(plain.landmarks)
    # Landmarks can tile a few columns. Wider rows gain little from more, and pay more for each.
    width = problem.sources[0].width
    return Hybrid(32 if width > MOST_PAIRED else 48 if width > 4 and test == "mmd" else 64)
