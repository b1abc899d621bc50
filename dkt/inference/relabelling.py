"""Groups that are too few for signs, set out so that the test of cells can permute them."""

import numpy as np
from scipy import linalg

from dkt.inference.pairing import Pairing
from dkt.inference.permutations import as_exchangeable, splits_of
from dkt.inference.runs import Units
from dkt.kernels.distances import Floats


class Relabelling(Pairing):
    """A labelling of G groups is a centred vector, and so a point in G - 1 dimensions.

    Those take the place of the signs, turned so that the true labelling is alike in all of them.
    """

    @property
    def is_permuted(self) -> bool:
        return True

    @property
    def _sizes(self) -> tuple[int, ...]:
        return tuple(map(len, self.counts))

    @property
    def n_signs(self) -> int:
        return sum(self._sizes) - 1

    @property
    def outcomes(self) -> float:
        return splits_of(self._sizes)

    @property
    def _labelling(self) -> Floats:
        """What gives the difference between the samples' mean groups."""
        return np.repeat([1 / self._sizes[0], -1 / self._sizes[1]], self._sizes)

    @property
    def _axes(self) -> Floats:
        """Groups x dimensions, orthonormal."""
        axes = linalg.helmert(self.n_signs + 1).T
        mirror = self._labelling @ axes / linalg.norm(self._labelling) + self.n_signs**-0.5
        turned: Floats = np.outer(axes @ mirror, 2 * mirror / (mirror @ mirror)) - axes
        return turned

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        unit = self._labelling / linalg.norm(self._labelling)
        return (self._axes.T @ rng.permuted(np.tile(unit, (count, 1)), axis=1).T).astype(np.float32)

    def shares(self) -> Floats:
        points = as_exchangeable(Units(np.concatenate(self.counts), self._sizes))
        shares: Floats = points.T @ self._axes * linalg.norm(self._labelling) / self.n_signs**0.5
        return shares

    def pair_weights(self) -> Floats:
        """It leaves out each group's own pairs, unless that is all of a sample."""
        within = [(1 - np.eye(n)) / (n * (n - 1)) if n > 1 else 1.0 for n in self._sizes]
        form = linalg.block_diag(*within) + np.minimum(np.outer(*[self._labelling] * 2), 0)
        to_means = linalg.pinv(np.concatenate(self.counts)[:, None] * self.shares())
        weights: Floats = to_means @ form @ to_means.T
        return weights
