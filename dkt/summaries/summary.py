"""The one kind of summary: named arrays that add."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


class Patch(NamedTuple):
    """Where some numbers lie in a named array."""

    name: str
    corner: tuple[int, ...]
    shape: tuple[int, ...]

    @property
    def box(self) -> tuple[slice, ...]:
        return tuple(slice(at, at + n) for at, n in zip(self.corner, self.shape, strict=True))


@dataclass(frozen=True, eq=False)
class Summary:
    """It holds only the patches that its rows touched, so it travels light and adds without copies.

    The pass over channels gives ``counts`` and an array for each channel, by group.

    Examples
    --------
    >>> total = Summary.of({"counts": np.array([5, 1])}) + Summary.of({"counts": np.array([4])}, 1)
    >>> total["counts"]
    array([5, 5])
    """

    patches: Mapping[Patch, Array] = field(default_factory=dict)

    @classmethod
    def of(cls, arrays: Mapping[str, Array], *corner: int) -> "Summary":
        """Arrays that all start at one place along their first axes."""
        return cls(
            {
                Patch(name, (*map(int, corner), *[0] * (a.ndim - len(corner))), a.shape): a
                for name, a in arrays.items()
            }
        )

    def __add__(self, other: "Summary") -> "Summary":
        own = self.patches
        return Summary(
            {**own, **{p: own[p] + a if p in own else a for p, a in other.patches.items()}}
        )

    def __sizeof__(self) -> int:
        """Lets a cluster bring tasks to large sums, and spill them."""
        return sum(values.nbytes for values in self.patches.values())

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(patch.name for patch in self.patches))

    def _named(self, name: str) -> list[Patch]:
        return sorted(patch for patch in self.patches if patch.name == name)

    def pieces(self, name: str) -> list[Array]:
        """An array's patches, in the order of their corners."""
        return [self.patches[patch] for patch in self._named(name)]

    def add_to(self, name: str, out: Array) -> Array:
        for patch in self._named(name):
            out[patch.box] += self.patches[patch]
        return out

    def __getitem__(self, name: str) -> Array:
        """A whole array, as far as any patch reaches. It must not be written to."""
        patches = self._named(name)
        if len(patches) == 1 and not any(patches[0].corner):
            return self.patches[patches[0]]
        shape = np.max([np.add(patch.corner, patch.shape) for patch in patches], axis=0)
        return self.add_to(name, np.zeros(shape, np.result_type(*self.pieces(name))))

    def filled(self, name: str) -> Array:
        """Its rows for the groups that have any items."""
        counts = self["counts"]
        return self[name] if counts.all() else self[name][counts > 0]

    def merged(self, starts: NDArray[np.int64]) -> "Summary":
        """Add up the groups from each start to the next."""
        return Summary.of({name: np.add.reduceat(self[name], starts) for name in self.names})

    def followed_by(self, later: "Summary") -> "Summary":
        """With another's groups after its own."""
        return Summary.of({name: np.concatenate([self[name], later[name]]) for name in self.names})

    def stored(self) -> tuple[list[Any], dict[str, Array]]:
        """An index that JSON can hold, and for each dtype the patches' numbers, end to end."""
        index, by_dtype = [], dict[str, list[Array]]()
        for patch, values in self.patches.items():
            index.append([*patch, values.dtype.name])
            by_dtype.setdefault(values.dtype.name, []).append(values.ravel())
        return index, {dtype: np.concatenate(parts) for dtype, parts in by_dtype.items()}

    @classmethod
    def restored(cls, index: list[Any], arrays: Mapping[str, Array]) -> "Summary":
        patches, left = {}, dict(arrays)
        for name, corner, shape, dtype in index:
            values, left[dtype] = np.split(left[dtype], [prod(shape)])
            patches[Patch(name, tuple(corner), tuple(shape))] = values.reshape(shape)
        return cls(patches)
