"""What changed, in which columns, and from what to what."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any


@dataclass(frozen=True)
class Profile:
    """The share of each sample's rows in each of a column's ranges or levels."""

    labels: tuple[str, ...]
    before: tuple[float, ...]
    after: tuple[float, ...]


@dataclass(frozen=True)
class Finding:
    """One thing that a test found. ``str`` gives it as a sentence.

    Attributes
    ----------
    kind : str
        "mean", "spread", "quantile", "value", "gaps", "relation", "volume", "schema" or "joint".
        A joint finding is a difference that cannot be pinned on its columns with certainty.
    columns : tuple
        Names; or positions, for a plain array. The first is the one that the sentence is about.
    segment : dict
        The level of another column to which it is confined, if any.
    before, after : float
        The two figures in the sentence: in the data's own units, or as shares of the rows.
    pvalue : float
        Corrected for all that was looked at.
    profile : Profile or None
        The first column's distribution in each sample.
    echoes : tuple
        Other columns that changed by no more than this finding would explain; or that changed
        alike, and are too many for a finding each.
    """

    kind: str
    columns: tuple[str | int, ...]
    segment: Mapping[str | int, Any]
    before: float
    after: float
    pvalue: float
    text: str
    profile: Profile | None = field(default=None, repr=False)
    echoes: tuple[str | int, ...] = ()

    def __str__(self) -> str:
        return self.text

    def to_tree(self) -> dict[str, Any]:
        """A segment goes as pairs, since JSON would turn a position into text."""
        return asdict(self) | {"segment": list(self.segment.items())}

    @classmethod
    def from_tree(cls, tree: Mapping[str, Any]) -> "Finding":
        profile = tree["profile"] and Profile(**tree["profile"])
        return cls(**{**tree, "segment": dict(tree["segment"]), "profile": profile})
