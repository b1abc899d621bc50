"""Where do two samples differ? A kernel test for each column or grid cell."""

from typing import Any

import numpy as np
import xarray as xr

from dkt.data.gaps import require_values
from dkt.discrepancies.mmd import MMD
from dkt.engine.driver import Driver
from dkt.engine.problem import Problem
from dkt.execute.blas import serial_blas
from dkt.inference.multiplicity import decide_cells
from dkt.inference.shifts import judge_shifts
from dkt.options import Options, takes
from dkt.questions.cell_counts import with_counts
from dkt.questions.cell_map import cell_map
from dkt.questions.cell_search import Search, Searched
from dkt.questions.cell_shifts import beyond, origins_of, rounding_of, tolerances_of
from dkt.questions.clocks import cells_cycle_note
from dkt.questions.procedure import resamples_for
from dkt.questions.sketches.api import reference_or_rows
from dkt.questions.sketches.cells import search_sketch
from dkt.questions.sketches.reference import Reference
from dkt.report import locations
from dkt.version import __version__


def _search(x: Any, y: Any, options: Options, draws: int) -> Searched:
    if sketches := [data for data in (x, y) if isinstance(data, Reference)]:
        tolerances_of(sketches[0].schema.variables, options.tolerance)
        return search_sketch(x, y, options, draws)
    driver = Driver(options, x, y)
    problem = Problem.pose(MMD(), x, y, options, driver.rules.older)
    require_values(problem.sources)
    tolerances_of(problem.sources[0].variables, options.tolerance)  # refuses before the pass
    return Search(problem, driver).searched(draws)


@takes("locate")
def locate(x: Any, y: Any, **options: Any) -> xr.Dataset:
    """Find the columns or grid cells in which two samples differ.

    Each gets a kernel test of its own distribution, which sees changes of mean, scale, shape,
    levels and gaps. All share their random signs, so the correction for their number allows for
    correlation between them. Rows may be in time order.

    Parameters
    ----------
    x, y : array, table, xarray object, or the path or URL of one
        Rows lie along ``dim`` (by default draws, time or the first axis). Sizes may differ.
        A `Sketch` may stand for either, or for both.
    correction : {"max_t", "fdr"}
        What ``alpha`` bounds: the chance of any false alarm, or their expected share of all alarms.
    order, groups, paired
        What is independent. By default dkt finds that out for each cell, from the order of the
        rows.
    memory : int or duration, optional
        Rows further apart than this are independent. Stating it gives more power on slow cells.
    tolerance : float, or a mapping from names to floats, optional
        In the data's units. A cell then differs only if its mean has moved by more than this.
    rng : int or Generator, optional
        For one seed the answer is the same, however the data are chunked and wherever it runs.
    checkpoint : path or URL, optional
        Where to save the sums as the pass goes, so that the same call can go on after a kill.
    **options
        See docs/locate.md for the rest.

    Returns
    -------
    xarray.Dataset
        Over the other dimensions, or over ``feature`` for tables and plain arrays:
        ``reject`` and ``inconclusive``; ``shift``, the mean of y less the ``baseline`` of x, with
        its interval from ``shift_low`` to ``shift_high``; ``effect_size``, ``pvalue``,
        ``pvalue_adjusted``, ``bandwidth`` and ``n_groups``. A cell with nothing but gaps is not
        tested, and holds NaN. The attributes hold the verdict and the settings.

    Examples
    --------
    >>> import dkt, numpy as np
    >>> x, y = np.random.default_rng(0).normal(size=(2, 2000, 5))
    >>> y[:, 3] *= 1.3
    >>> dkt.locate(x, y, rng=0).reject.values
    array([False, False, False,  True, False])
    >>> dkt.locate(x, x + [0, 0.5, 0, 2, 0], tolerance=1, rng=0).reject.values
    array([False, False, False,  True, False])
    """
    parsed = Options.of("locate", options)
    draws = resamples_for(parsed)
    with serial_blas():
        seen = _search(reference_or_rows(x), reference_or_rows(y), parsed, draws)
        inputs, variables, pairing = seen.inputs, seen.variables, seen.pairing
        found = decide_cells(seen.evidence, draws, parsed.correction, parsed.alpha)
        at, tolerances = found.cells, tolerances_of(variables, parsed.tolerance)
        rounding = rounding_of(variables, seen.centres, tolerances) + seen.grain * seen.scales
        shifts = judge_shifts(seen.evidence, found, parsed.alpha, tolerances[at], rounding[at])
        found, said = with_counts(found, shifts, seen, parsed, draws)
    found = beyond(found, shifts, tolerances[at], parsed)
    values = found._asdict() | {
        "effect_size": np.minimum(found.effect_size, MMD.largest),  # a sketch's can overshoot
        "shift": shifts.shift,
        "shift_low": shifts.shift - shifts.margin,
        "shift_high": shifts.shift + shifts.margin,
        "baseline": (origins_of(variables) + seen.centres)[at] + shifts.baseline,
        "bandwidth": np.sqrt(2) * found.spread * seen.scales[at],
    }
    if tolerances.any():
        values["tolerance"] = np.where(np.isnan(shifts.shift), 0, tolerances[at])
    otherwise = "inconclusive" if found.inconclusive.any() else "no difference"
    attrs = {
        "verdict": "difference" if found.reject.any() else otherwise,
        "n_tests": len(found.cells),
        "n_rejected": int(found.reject.sum()),
        "n_inconclusive": int(found.inconclusive.sum()),
        "names": list(seen.names),
        "n_used": [int(total) for total in seen.n_used or pairing.totals],
        "alpha": float(parsed.alpha),
        "correction": parsed.correction,
        "n_resamples": draws,
        "order": "groups" if inputs.groups else parsed.order,
        **({} if pairing.memory is None else {"memory": pairing.memory}),
        "paired": int(parsed.paired),  # NetCDF has no booleans
        "seed": seen.driver.seed,
        "set_aside": [name for name, _ in inputs.set_aside],
        "set_aside_reasons": [reason for _, reason in inputs.set_aside],
        "notes": list(inputs.notes),
        "version": __version__,
    }
    cells = cell_map(variables, at, values, attrs)
    said = {cell: text for cell, text in said.items() if cells["reject"].values.flat[cell]}
    cells.attrs["findings"] = list(said.values())
    cells.attrs["findings_in"] = locations.names_at(locations.checked(cells), list(said))
    if parsed.given is None and not parsed.paired and found.dependent.any():
        cells.attrs["notes"] += cells_cycle_note(inputs, at[found.dependent | found.inconclusive])
    if found.inconclusive.any():
        shown = locations.checked(cells)
        changed = np.isin(np.arange(shown.reject.size), found.cells[found.changed])
        stated = pairing.memory is not None
        cells.attrs["notes"] += [
            locations.doubt_note(shown, changed.reshape(shown.reject.shape), memory=stated)
        ]
    return cells
