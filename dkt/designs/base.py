"""What all designs share."""

from dataclasses import dataclass, fields
from numbers import Integral

from dkt.errors import InputError


@dataclass(frozen=True)
class Design:
    """A choice of pairs or of features. Whole-number fields are checked against their limits."""

    def __post_init__(self) -> None:
        for field in fields(self):
            if "limits" in field.metadata:
                value, (low, high) = getattr(self, field.name), field.metadata["limits"]
                whole = isinstance(value, Integral) and not isinstance(value, bool)
                if not whole or not low <= int(value) <= high:
                    raise InputError(
                        f"{type(self).__name__}({field.name}={value!r}): give a whole number from "
                        f"{low} to {high:,}."
                    )
                object.__setattr__(self, field.name, int(value))

    @property
    def name(self) -> str:
        return type(self).__name__.lower()


def between(low: int, high: int) -> dict[str, tuple[int, int]]:
    return {"limits": (low, high)}
