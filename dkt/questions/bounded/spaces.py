"""Scales and kernels from the user's public settings and the inputs' metadata, never from rows."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from dkt.data.source import Source, Variable
from dkt.engine.problem import positive_numbers
from dkt.errors import InputError
from dkt.kernels.catalogue import Family, Kernel, family_named
from dkt.kernels.distances import SQUARED, Floats
from dkt.kernels.scaling import fixed_scaling
from dkt.kernels.space import Space
from dkt.options import Options

_EXTREME = 1e100
_WIDEST_LADDER = 1e9


def _family(name: Any) -> Family:
    try:
        family = family_named(name)
    except InputError as error:
        raise InputError(
            f"Only a kernel with a known bound can be private or robust, and {error}"
        ) from None
    if not family.has_spectrum:
        raise InputError(
            f"kernel={family.name!r} is not positive definite in every dimension, so there is no "
            "bound on what one row can change. Use its l2 form."
        )
    return family


def _bandwidths(given: Any, family: Family, n_cells: int) -> tuple[float, ...]:
    if isinstance(given, str) and given == "auto":
        return (math.sqrt(n_cells) if family.metric == SQUARED else float(n_cells),)
    if isinstance(given, str) or callable(given):
        raise InputError(
            f"bandwidth={given!r} would be measured on the rows, which a private or robust test "
            "cannot allow. Give one or several numbers, or 'auto' with a public scale."
        )
    values = positive_numbers("bandwidth", given)
    if not max(1 / _EXTREME, max(values) / _WIDEST_LADDER) < min(values) <= max(values) < _EXTREME:
        raise InputError(
            f"bandwidth={given!r}: keep within {1 / _EXTREME:g} to {_EXTREME:g}, and within a "
            f"factor of {_WIDEST_LADDER:g} of each other."
        )
    return values


def _for_each_cell(option: str, given: Any, count: int, owner: str) -> Floats:
    low = 1 / _EXTREME if option == "scale" else -_EXTREME
    try:
        values = np.broadcast_to(np.asarray(given, np.float64).ravel(), count)
    except (TypeError, ValueError):
        values = np.full(1, np.nan)
    if not ((low < values) & (values < _EXTREME)).all():
        raise InputError(
            f"{option} for {owner}: give one number from {low:g} to {_EXTREME:g}, or one for each "
            f"of its {count:,} numeric columns, or a mapping from the names of columns."
        )
    return values


def _by_column(option: str, given: Any, default: float, source: Source) -> Floats:
    """A setting for each column. The code of a category, or a mark of gaps, keeps the default."""
    numeric = [variable for variable in source.variables if _is_numeric(variable)]
    if _is_named(given):
        parts = [
            _for_each_cell(option, given.get(v.name, default), v.width, v.name) for v in numeric
        ]
        cells = np.concatenate([[], *parts])
    else:
        cells = _for_each_cell(option, given, sum(v.width for v in numeric), source.name)
    values = np.full(source.width, default)
    values[np.concatenate([np.full(v.width, _is_numeric(v)) for v in source.variables])] = cells
    return values


def _is_numeric(variable: Variable) -> bool:
    return variable.span == 1 and not variable.gaps_of


def _is_named(given: Any) -> bool:
    """A pandas Series and an xarray Dataset go by their names, as a mapping does."""
    names = given.keys() if isinstance(given, Mapping) or hasattr(given, "keys") else [None]
    return all(isinstance(name, str) for name in names)


def _check_names(option: str, given: Any, sources: tuple[Source, ...]) -> None:
    known = [v.name for source in sources for v in source.variables if _is_numeric(v)]
    for name in given.keys() if _is_named(given) else ():
        if name not in known:
            raise InputError(
                f"{option} names {name!r}, which is not a numeric column under test. Choose among "
                f"{known[:20]}."
            )


def _space(
    source: Source, dtype: Any, kernel: Any, bandwidth: Any, center: Any, scale: Any
) -> Space:
    names = kernel if isinstance(kernel, list | tuple) and kernel else [kernel or "gaussian"]
    n_cells = sum(v.width // v.span for v in source.variables if not v.gaps_of)
    kernels = [
        Kernel(family, value)
        for family in dict.fromkeys(map(_family, names))
        for value in _bandwidths(bandwidth, family, n_cells)
    ]
    # Rows are measured in about the widest bandwidth, so their units cannot strain float32.
    unit = 2.0 ** round(math.log2(max(kernel.bandwidth for kernel in kernels)))
    shares = np.concatenate([np.full(v.width, v.span**-0.5) for v in source.variables])
    scaling = fixed_scaling(
        _by_column("center", center, 0.0, source),
        shares / _by_column("scale", scale, 1.0, source) / unit,
    )
    scaled = tuple(Kernel(family, value / unit) for family, value in kernels)
    return Space(scaling, scaled, unit, np.zeros((0, source.width + 1), dtype))


def public_spaces(sources: tuple[Source, ...], options: Options, dtype: Any) -> list[Space]:
    """A space for each source. With two sources, a tuple of two holds a setting for each."""
    sides: dict[str, list[Any]] = {}
    for option in ("kernel", "bandwidth", "center", "scale"):
        given = getattr(options, option)
        split = isinstance(given, tuple) and len(given) == len(sources) == 2
        sides[option] = list(given) if split else [given] * len(sources)
        if option in ("center", "scale"):
            for value, source in zip(sides[option], sources, strict=True):
                _check_names(option, value, (source,) if split else sources)
    return [
        _space(source, dtype, **{option: values[side] for option, values in sides.items()})
        for side, source in enumerate(sources)
    ]
