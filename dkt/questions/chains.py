"""Say when the chains of a sample disagree. That is never a fit."""

from dataclasses import replace

import numpy as np

from dkt.engine.problem import Problem
from dkt.errors import listed
from dkt.inference.mixing import disagreement
from dkt.kernels.distances import Floats
from dkt.questions.verdict import Outcome, result_of
from dkt.report.result import Result
from dkt.summaries.grouping import Indices


def result_for_chains(outcome: Outcome, problem: Problem, rows: Floats, places: Indices) -> Result:
    """``rows`` are a subsample of the first input, at these ``places``."""
    chains = problem.chains
    outcome = outcome._replace(circumstances=outcome.circumstances._replace(chains=chains))
    if chains is None or (found := disagreement(rows, chains.of(places))) is None:
        return result_of(outcome)
    variables = problem.sources[0].variables
    owners = np.cumsum([v.width for v in variables]).searchsorted(found.columns, "right")
    where = listed(list(dict.fromkeys(variables[owner].name for owner in owners)))
    names = [chains.names[chain] for chain in found.chains]
    which = f"chains {listed(names)} stand" if len(names) > 1 else f"chain {names[0]} stands"
    note = (
        f"The chains disagree: {which} apart in {where}. They have not mixed, so their rows are "
        "not the model's in the right shares. Run them longer, or help them between the modes."
    )
    # That is also why the rows seem sorted or slow, if they do.
    decision = outcome.decision._replace(doubt=None)
    result = result_of(outcome._replace(decision=decision, notes=(*outcome.notes, note)))
    return result if result.reject else replace(result, verdict="inconclusive")
