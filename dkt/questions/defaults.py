"""Lay a test out, with what "auto" means for its design and its resampling."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from dkt.designs import Cross, Design, FeatureDesign, Hybrid, Nystrom, Thinned
from dkt.engine.layout import Layout, groupings_for, pass_for
from dkt.engine.problem import Problem
from dkt.errors import InputError
from dkt.inference.permutations import splits_of
from dkt.inference.resampling import require_outcomes
from dkt.kernels.bandwidths import ladder
from dkt.rules import RULES, check_test
from dkt.summaries.grouping import Grouping

MOST_PERMUTED_GROUPS = 1024
MOST_PERMUTED_ROWS = 4096
SMALL = 256  # rows in all, up to which "auto" permutes them
_FEW_SIGNS = 4  # patterns of signs that could reject, below which "auto" permutes groups


def permutes_groups(problem: Problem) -> bool:
    """Whether the user's groups trade places between two samples, in place of taking signs."""
    groups, options = problem.inputs.groups, problem.options
    if groups is None or len(groups.sizes) != 2 or problem.discrepancy.n_samples != 2:
        return False
    if options.paired or options.normaliser == "sigma" or set(groups.sizes) == {groups.count}:
        return False
    reach = 2.0 ** (min(groups.sizes) - 1) * options.alpha
    if sum(groups.sizes) > groups.count:
        # A shared label may tie two groups together. Permuting them only errs towards caution.
        wanted = options.resampling in ("auto", "permutation") and reach < 1
    else:
        wanted = options.resampling == "permutation" or (
            options.resampling == "auto" and reach < _FEW_SIGNS
        )
    if wanted:
        what, remedy = "{} and {} groups".format(*groups.sizes), "Give more groups, or raise alpha."
        require_outcomes(splits_of(groups.sizes), options.alpha, what, remedy)
    return wanted


def choose_resampling(problem: Problem, design: Design) -> str:
    options, name = problem.options, problem.discrepancy.name
    rule = RULES.get((name, design.name))
    if rule and rule.groups and options.sampler is None and permutes_groups(problem):
        return "permutation"
    grouped = problem.inputs.groups is not None
    obstacles = {
        "paired": options.paired,
        "groups that both samples share, or over 256 of them": grouped and name == "mmd",
        "groups": grouped,
        "given or sample_weight": problem.inputs.given is not None,
        "normalize='sigma'": options.normaliser == "sigma",
    }
    obstacle = next((what for what, present in obstacles.items() if present), None)
    chosen = "parametric" if options.sampler is not None else options.resampling
    if chosen == "auto":
        rows = problem.n_rows
        lopsided = min(problem.sizes) < 32 and rows < (MOST_PERMUTED_GROUPS - 2) * max(
            min(problem.sizes) // 4, 1
        )
        allowed = rule is not None and "permutation" in rule.resampling and not obstacle
        chosen = "permutation" if allowed and (rows <= SMALL or lopsided) else "wild"
    check_test(name, design.name, chosen, grouped)
    if chosen != "wild" and obstacle:
        raise InputError(
            f"resampling={chosen!r} does not go with {obstacle}, which only signs leave intact. "
            "Use resampling='wild'."
        )
    can_draw = options.sampler is not None or problem.discrepancy.draws_itself
    if chosen == "parametric" and not (can_draw and len(problem.sources) == 1):
        raise InputError(
            "The parametric bootstrap draws new rows from the model: give sampler, a function of "
            "a NumPy Generator and a row count, and for KSD give the score as a function."
        )
    return chosen


def choose_design(problem: Problem, hybrid: bool = True) -> Design:
    """The user's; or else Hybrid, where the options allow it and it is the stronger."""
    options, discrepancy = problem.options, problem.discrepancy
    design, obstacle = (
        options.design,
        options.first_given(("kernel", "bandwidth", "weights", "combine")),
    )
    obstacle = obstacle or (None if options.standardize else "standardize=False")
    if isinstance(design, Hybrid) and (obstacle or not design.whiten):
        raise InputError(
            f"{obstacle or 'whiten=False'} does not go with the Hybrid design, which chooses its "
            "own kernels and how to combine them. Leave it out, or use dkt.Nystrom()."
        )
    if isinstance(design, Design):
        return design
    plain, rule = Nystrom(discrepancy.landmarks), RULES.get((discrepancy.name, "hybrid"))
    if (
        not hybrid
        or rule is None
        or obstacle
        or choose_resampling(problem, plain) not in rule.resampling
    ):
        return plain
    return Hybrid(discrepancy.hybrid_landmarks(problem.sources[0].width))


def _permuted_length(problem: Problem) -> int:
    """The length of the groups that a two-sample test permutes: one row, for small inputs."""
    total, smaller = sum(problem.sizes), min(problem.sizes)
    wanted = SMALL if problem.options.resampling == "auto" else MOST_PERMUTED_GROUPS // 2
    length = max(min(math.ceil(total / wanted), smaller // 4), 1)
    if total / length > MOST_PERMUTED_GROUPS:
        raise InputError(
            f"Samples of {problem.sizes[0]:,} and {problem.sizes[1]:,} rows are too unequal to cut "
            f"into {MOST_PERMUTED_GROUPS} groups of one size and permute. Use resampling='wild'."
        )
    return length


def lay_out_test(problem: Problem, design: Design, seed: int, *, plain: bool = False) -> Layout:
    """``plain`` says that the pilot allows plain products, where the options alone do not."""
    options, resampling = problem.options, choose_resampling(problem, design)
    if not isinstance(design, FeatureDesign):
        why = f"the {design.name.capitalize()} design, as Hybrid, Nystrom and Fourier alone take it"
        options.refuse(("given", "sample_weight"), why)
    discrepancy = problem.discrepancy.arranged(design, plain=plain or not options.ordered)
    problem, length = replace(problem, discrepancy=discrepancy), 0
    choices = problem.choices(discrepancy.rungs, np.float32)
    if discrepancy.n_spaces == 2:
        design = design.for_products() if isinstance(design, FeatureDesign) else design
        if isinstance(design, Hybrid):
            rule = partial(ladder, rungs=discrepancy.rungs, most_squarings=4)
            choices = [replace(choice, bandwidth=rule) for choice in choices]
        if resampling == "permutation" and problem.sizes[0] > MOST_PERMUTED_ROWS:
            raise InputError(
                f"Permuting {problem.sizes[0]:,} rows needs their whole kernel matrices; the limit "
                f"is {MOST_PERMUTED_ROWS:,} rows. Use resampling='wild'."
            )
    elif resampling == "permutation" and problem.inputs.groups is None:
        length = _permuted_length(problem)
    count = design.runs * (8 if isinstance(design, Cross) and not options.ordered else 1)
    groupings = groupings_for(
        problem,
        [stream.n_items for stream in problem.streams()],
        None if isinstance(design, Thinned) else seed,
        count=count,
        length=length,
    )
    if (chains := problem.chains) and options.ordered and chains.are_even(problem.n_rows):
        groupings = (Grouping.of_series(problem.n_rows, len(chains.starts), count),)
    way = pass_for(problem, design, groupings, striped=options.order == "auto", free=True)
    return Layout(problem, design, way, choices, resampling).checked()
