"""A test taken part of the way, for benchmarks and tests that look inside it."""

import numpy as np

from dkt.api import discrepancy_for
from dkt.engine.driver import Driver
from dkt.engine.problem import Problem
from dkt.options import Options
from dkt.questions.bounded.testing import BoundedTest
from dkt.questions.defaults import choose_design, lay_out_test
from dkt.questions.testing import fit_test


def posed(test, x, other, **options):
    return Problem.pose(discrepancy_for(test, other), x, other, Options.of("test", options))


def laid_out(test, x, other, **options):
    problem = posed(test, x, other, **options)
    return lay_out_test(problem, choose_design(problem), seed=0)


def fitted(test, x, other, **options):
    """The layout and the basis."""
    layout = laid_out(test, x, other, rng=0, **options)
    return fit_test(Driver(layout.problem.options), layout, np.random.default_rng(0))[:2]


def bounded(question, test, x, y, **options):
    """A private or robust test, with access to its statistics before any noise."""
    return BoundedTest(discrepancy_for(test, y), x, y, Options.of(question, options))
