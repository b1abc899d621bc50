"""What a sketch remembers of its input, so that later ones are read and matched in the same way.

From that it makes two made-up rows with the same columns, and opens each later input beside them.
So the rules for names, grids and categories are those of a test between two inputs.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from dkt.data.arranging import require_same_units
from dkt.data.choosing import as_names, listed
from dkt.data.opening import open_inputs
from dkt.data.precision import at_precision_of
from dkt.data.source import Inputs, Precedent, Variable
from dkt.data.tables import is_table
from dkt.errors import InputError
from dkt.options import DataOptions

NAME = "the sketch"
_EXCLUDED = "excluded"
_REMAKE = "Exclude what the sketch lacks, or make the sketch again without what the rows lack,"
_ROW = "the sketch's rows"

Given = TypeVar("Given", bound=DataOptions)


@dataclass(frozen=True, eq=False)
class Schema:
    container: str
    """One of "array", "dataset", "series" and "table"."""
    variables: tuple[Variable, ...]
    ignored: tuple[tuple[str, str], ...]
    """The name of each column that was left out, with the reason."""
    options: DataOptions
    """With lists of names, and no credentials."""
    row_dims: tuple[str, ...] | None = None
    """The dimensions along which its rows lay. See `Precedent`."""
    constants: NDArray[np.float64] | None = None
    """Each column's one value, or NaN. Without these, new rows keep their own precision."""

    @property
    def precedent(self) -> Precedent:
        return Precedent(self.variables, self.row_dims)

    @classmethod
    def of(cls, data: Any, opened: Inputs, options: DataOptions) -> "Schema":
        variables = opened.sources[0].variables
        if is_table(data, options.storage_options or {}):
            container = "series" if getattr(data, "ndim", 2) == 1 else "table"
        else:
            named = len(variables) > 1 or options.variables or options.exclude or opened.set_aside
            container = "dataset" if named else "array"
        kept = DataOptions(
            dim=list(as_names(options.dim)) or None,
            variables=list(as_names(options.variables)) or None,
            nan_policy=options.nan_policy,
            absent_chunks=options.absent_chunks,
            missing=options.missing,
        )
        excluded = dict.fromkeys(as_names(options.exclude), _EXCLUDED)
        ignored = tuple((excluded | dict(opened.set_aside)).items())
        return cls(container, variables, ignored, kept, opened.row_dims)

    def completed(self, given: Given) -> Given:
        """The options, with the sketch's own for those that were left at their defaults."""
        usual, policies = self.options, {given.nan_policy, self.options.nan_policy}
        if given.nan_policy != "auto" and len(policies) > 1 and "omit" in policies:
            raise InputError(
                f"The sketch was made with nan_policy={usual.nan_policy!r}, and both samples must "
                "treat gaps alike. Leave nan_policy out, or make the sketch again."
            )
        return replace(
            given,
            dim=given.dim or usual.dim,
            variables=given.variables or usual.variables,
            nan_policy=(usual if given.nan_policy == "auto" else given).nan_policy,
            absent_chunks=(usual if given.absent_chunks == "auto" else given).absent_chunks,
            missing=[*(usual.missing or ()), *(given.missing or ())],
        )

    def open(self, name: str, data: Any, options: DataOptions) -> Inputs:
        """Open one input with the sketch's columns, in their order, under `completed` options."""
        ignored = [column for column, _ in self.ignored]
        excluded = as_names(options.exclude)
        kept = tuple(v for v in self.variables if v.gaps_of not in excluded)
        precedent = self.precedent._replace(variables=kept)
        options = replace(options, exclude=[*ignored, *excluded] or None)
        model, dims = self._model, list(as_names(options.dim))
        if dims and dims != self.options.dim and self.container in ("array", "dataset"):
            model = self._labelled(dims)
        try:
            opened = open_inputs(
                {NAME: model, name: data},
                options,
                match="features",
                exact=True,
                precedent=precedent,
            )
        except InputError as error:
            error.args = (self._reworded(str(error)),)
            raise
        ours, theirs = opened.sources
        if ours.width != self.width or _spans(theirs.variables) != _spans(self.variables):
            raise InputError(
                f"{theirs.name} must be read with the sketch's columns, which are "
                f"{listed([v.name for v in self.variables])}. Check their types. To test "
                "fewer, give variables or exclude when making the sketch, and not here."
            )
        require_same_units(self.variables, theirs.variables, f"{NAME} and {theirs.name}")
        if self.constants is not None:
            theirs = at_precision_of(theirs, self.variables, self.constants)
        set_aside = {name: why for name, why in self.ignored if why != _EXCLUDED}
        set_aside |= dict(opened.set_aside)
        return Inputs((theirs,), None, (*set_aside.items(),), opened.notes, memory=opened.memory)

    def _reworded(self, message: str) -> str:
        """Between two inputs any column can be left out. One that a sketch holds cannot."""
        for variable in self.variables:
            option = f"exclude={variable.name!r}"
            message = message.replace(f"pass {option}", f"make the sketch again with {option}")
        return message.replace("Use variables or exclude", _REMAKE)

    @property
    def width(self) -> int:
        return sum(variable.width for variable in self.variables)

    @cached_property
    def _model(self) -> Any:
        first = self.variables[0]
        if self.container in ("series", "table"):
            import pandas as pd

            # A column of gaps takes its kind from the other input, which may hold dates.
            free = () if self.options.nan_policy == "omit" else as_names(self.options.variables)
            stored = [v for v in self.variables if not v.gaps_of]
            columns = {v.name: np.nan if v.name in free else _cells(v) for v in stored}
            frame = pd.DataFrame(columns | {name: 0.5 for name, _ in self.ignored}, index=[0, 1])
            return frame[first.name] if self.container == "series" else frame
        if self.container == "array" and first.dims in ((), ("feature",)) and not first.coords:
            return self._labelled(self.options.dim) if self.options.dim else _cells(first)
        return self._labelled(self.options.dim or self.row_dims or [_ROW])

    def _labelled(self, row_dims: Any) -> Any:
        import xarray as xr

        sizes = (2, *[1] * (len(row_dims) - 1))
        arrays = {
            v.name: xr.DataArray(
                _cells(v).reshape(*sizes, *v.shape), dict(v.coords), (*row_dims, *v.dims)
            )
            for v in self.variables
        }
        if self.container == "array":
            return arrays[self.variables[0].name]
        spare = {name: ((), 0.5) for name, _ in self.ignored}
        return xr.Dataset(spare | arrays)


def _cells(variable: Variable) -> Any:
    return np.full((2, *variable.shape), "level" if variable.span > 1 else 0.5)


def _spans(variables: tuple[Variable, ...]) -> set[int]:
    return {variable.span for variable in variables}
