"""Each cell's change of mean in the data's units, and the verdict under a tolerance for it."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import numpy as np

from dkt.data.source import Variable
from dkt.errors import InputError, listed
from dkt.inference.multiplicity import Decisions
from dkt.inference.shifts import Shifts, corrected
from dkt.kernels.distances import Floats
from dkt.options import Options


def by_cell(variables: Sequence[Variable], values: Sequence[Any]) -> Floats:
    """From a value for each variable."""
    return np.repeat(np.array(values, np.float64), [prod(v.shape) for v in variables])


def tolerances_of(variables: Sequence[Variable], tolerance: Any) -> Floats:
    """For each cell, with 0 for none."""
    numeric = [v.name for v in variables if v.span == 1]
    if not isinstance(tolerance, Mapping):
        if tolerance and not numeric:
            raise InputError("tolerance bounds the shift of a mean, and no column holds numbers.")
        tolerance = dict.fromkeys(numeric, tolerance or 0)
    if unknown := [name for name in tolerance if name not in numeric]:
        raise InputError(
            f"tolerance names {listed(unknown)}, but the columns or variables that have a mean "
            f"are {listed(numeric) or 'none'}. Name only those."
        )
    return by_cell(variables, [tolerance.get(v.name, 0) for v in variables])


def origins_of(variables: Sequence[Variable]) -> Floats:
    """What was taken from each cell's values as they were read."""
    return np.concatenate([v.origin or np.zeros(prod(v.shape)) for v in variables])


def rounding_of(variables: Sequence[Variable], centres: Floats, tolerances: Floats) -> Floats:
    """How far the storing of its values can move each cell's mean.

    A tolerance is met in float32, like any shift.
    """
    steps = [np.finfo(f"f{v.precision.itemsize}").eps for v in variables]
    return by_cell(variables, steps) * np.abs(centres) + np.finfo(np.float32).eps * tolerances


def beyond(found: Decisions, shifts: Shifts, tolerances: Floats, options: Options) -> Decisions:
    """A cell that has a tolerance and a shift must both differ, and have moved further than that.

    Its own test is exact, so equal samples are safe however skewed their means are.
    """
    bounded = (tolerances > 0) & ~np.isnan(shifts.shift)
    if not bounded.any():
        return found
    pvalue = np.where(bounded, np.maximum(found.pvalue, shifts.pvalue), found.pvalue)
    if options.correction == "fdr":
        adjusted = corrected(pvalue, "fdr")
    else:
        adjusted = corrected(np.where(bounded, shifts.pvalue, found.pvalue), "holm")
        adjusted = np.maximum(adjusted, found.pvalue_adjusted)
    possible = ~bounded | (np.abs(shifts.shift) + shifts.margin > tolerances)
    return found._replace(
        pvalue=pvalue,
        pvalue_adjusted=adjusted,
        reject=adjusted <= options.alpha,
        inconclusive=found.inconclusive & possible,
        changed=found.changed & possible,
    )
