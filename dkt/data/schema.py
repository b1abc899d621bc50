"""The variables to which an input must conform, and what else decides how it is opened."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from dkt.data.source import Inputs, Variable
from dkt.errors import InputError
from dkt.options import DataOptions

NAME = "the sketch"
EXCLUDED = "excluded"
TABLES = ("table", "series")

Given = TypeVar("Given", bound=DataOptions)
Match = Literal["features", "rows", "both"]


def as_names(names: Any) -> tuple[str, ...]:
    if names is None:
        return ()
    return (str(names),) if isinstance(names, str | int) else tuple(map(str, names))


@dataclass(frozen=True, eq=False)
class Schema:
    """What is known of the first input of a call, or remembered by a sketch or a witness."""

    container: str
    """One of "array", "dataset", "series" and "table"."""
    variables: tuple[Variable, ...]
    ignored: tuple[tuple[str, str], ...] = ()
    """The name of each column that was left out, with the reason."""
    options: DataOptions = field(default_factory=DataOptions)
    """With lists of names, and no credentials."""
    row_dims: tuple[str, ...] | None = ()
    """None if it was read by 0.2.0, which did not record them, and whose rules then apply."""
    constants: NDArray[np.float64] | None = None
    """Each column's one value, or NaN. Without these, new rows keep their own precision."""
    name: str = NAME
    remake: str | None = "make the sketch again"
    """What it takes to change its variables, if an option of this call cannot."""

    @classmethod
    def of(cls, opened: Inputs, options: DataOptions) -> "Schema":
        """What a sketch remembers of its input."""
        variables = tuple(v.remembered() for v in opened.sources[0].variables)
        container = opened.container
        if container not in TABLES:
            named = len(variables) > 1 or options.variables or options.exclude or opened.set_aside
            container = "dataset" if named else "array"
        kept = DataOptions(
            dim=list(as_names(options.dim)) or None,
            variables=list(as_names(options.variables)) or None,
            nan_policy=options.nan_policy,
            absent_chunks=options.absent_chunks,
            missing=options.missing,
        )
        excluded = dict.fromkeys(as_names(options.exclude), EXCLUDED)
        ignored = tuple((excluded | dict(opened.set_aside)).items())
        return cls(container, variables, ignored, kept, opened.row_dims)

    @property
    def width(self) -> int:
        return sum(variable.width for variable in self.variables)

    @property
    def columns(self) -> list[str]:
        """The variables that an input holds itself: not those that mark another's gaps."""
        return [variable.name for variable in self.variables if not variable.gaps_of]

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


class Purpose(NamedTuple):
    """What the inputs are opened for. `open_inputs` says what each field means."""

    match: Match = "features"
    public: bool = False
    robust: bool = False
    lasting: bool = False
    older: bool = False
    like: Schema | None = None
    alone: bool = True
    """Whether they are all tables or all arrays, so that each option must apply to them."""
    paired: bool = False

    @property
    def joint(self) -> bool:
        """Whether their rows go together."""
        return self.paired or self.match != "features"

    @property
    def guarded(self) -> bool:
        return self.public or self.robust

    @property
    def earlier(self) -> tuple[Variable, ...]:
        return self.like.variables if self.like else ()

    @property
    def known(self) -> set[str]:
        """The names that an option may give, though no input holds them."""
        if self.like is None:
            return set()
        return {*self.like.columns, *dict(self.like.ignored), *(self.like.options.variables or ())}
