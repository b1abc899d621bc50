"""The one-sample MMD, against a model whose mean embedding is known."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from dkt.discrepancies.base import AgainstModel, Encoding
from dkt.discrepancies.cores import evaluate
from dkt.discrepancies.items import Encoder, Screen, Slot
from dkt.errors import InputError
from dkt.kernels.distances import Floats, add_notes
from dkt.kernels.profiles import KernelTable, kernel_values
from dkt.kernels.scaling import fixed_scaling
from dkt.kernels.space import Space

Embedding = tuple[Callable[[Floats], Floats], float]


@runtime_checkable
class Model(Protocol):
    """A distribution P that `dkt.mmd_test` can take in place of a second sample."""

    def mean_embedding(self, kernel: str, bandwidths: Floats) -> Embedding:
        """The function ``rows -> E k(row, Y)`` and the number ``E k(Y, Y')``, for Y, Y' ~ P.

        The kernel has one bandwidth for each column. The function must be picklable.
        """


class Gaussian:
    """A Gaussian model, with its mean embedding under the Gaussian kernel in closed form.

    Parameters
    ----------
    mean : array_like of shape (d,)
    cov : array_like
        A d x d covariance matrix, d variances, or one variance for every column.

    Examples
    --------
    >>> import dkt, numpy as np
    >>> x = np.random.default_rng(0).normal(size=(500, 2))
    >>> dkt.mmd_test(x, dkt.Gaussian([0, 0], 2.0), rng=0).reject
    True
    """

    def __init__(self, mean: ArrayLike, cov: ArrayLike) -> None:
        self.mean = np.array(mean, np.float64).ravel()
        given, d = np.array(cov, np.float64), len(self.mean)
        if given.shape not in ((), (d,), (d, d)):
            raise InputError(
                f"Gaussian: cov has shape {given.shape}, but the mean has {d} entries. Give a "
                f"{d} x {d} matrix, {d} variances, or one variance."
            )
        self.cov = given if given.ndim == 2 else np.eye(d) * given
        valid = np.isfinite(self.cov).all() and np.isfinite(self.mean).all()
        noise = 1e-8 * np.abs(self.cov).max()
        if not (
            valid
            and np.abs(self.cov - self.cov.T).max() <= noise
            and np.linalg.eigvalsh(self.cov)[0] >= -noise
        ):
            raise InputError(
                "Gaussian: mean must be finite, and cov finite, symmetric and positive "
                "semi-definite."
            )

    def mean_embedding(self, kernel: str, bandwidths: Floats) -> Embedding:
        if kernel != "gaussian":
            raise InputError(
                f"A Gaussian model has no closed-form embedding for kernel={kernel!r}. Use "
                "kernel='gaussian', or dkt.ksd_test with the model's score."
            )
        if len(bandwidths) != len(self.mean):
            raise InputError(
                f"x has {len(bandwidths)} columns, but the Gaussian model has {len(self.mean)}. "
                "Give a mean with one entry for each column."
            )
        variances, axes = np.linalg.eigh(self.cov / np.outer(bandwidths, bandwidths))
        projection = axes / bandwidths[:, None] / np.sqrt(1 + 2 * variances)
        height = float(np.exp(-np.log1p(2 * variances).sum() / 2))
        norm = float(np.exp(-np.log1p(4 * variances).sum() / 2))
        return partial(_bell, self.mean, projection, height), norm

    def sample(self, rng: np.random.Generator, n: int) -> Floats:
        return rng.multivariate_normal(self.mean, self.cov, n)


def _bell(mean: Floats, projection: Floats, height: float, rows: Floats) -> Floats:
    z = (rows - mean) @ projection
    return height * np.exp(-np.einsum("ij,ij->i", z, z))


class CentredCore(NamedTuple):
    """``k(x, y) - m(x) - m(y) + c``. An item is x, then ``m(x) - c / 2`` for each kernel."""

    table: KernelTable
    width: int

    @property
    def n_values(self) -> int:
        return len(self.table.rate)

    @property
    def work_rows(self) -> int:
        return self.n_values + 1


@evaluate.register(CentredCore)
def _centred_core(core: CentredCore, pairs: Any, work: Floats) -> None:
    kernel_values(core.table, pairs, 0, 0, core.width, work)
    for k in range(len(core.table.rate)):
        add_notes(pairs, core.width + 1 + k, -1.0, work[k])


def _embedded(embeddings: Sequence[Embedding], block: Floats) -> Floats:
    rows = block.astype(np.float64)
    return np.column_stack([function(rows) - norm / 2 for function, norm in embeddings])


@dataclass(frozen=True, eq=False)
class OneSampleMMD(AgainstModel):
    """An item is a row with the model's embedding at it."""

    name = "one-sample mmd"

    model: Any

    def inputs(self, x: Any, other: Any) -> dict[str, Any]:
        return {"x": x}

    @property
    def draws_itself(self) -> bool:
        return hasattr(self.model, "sample")

    def draw(self, rng: np.random.Generator, n_rows: int) -> Any:
        return self.model.sample(rng, n_rows)

    def effect_kernel(self, chosen: str) -> str:
        """A model may know its embedding under the test's kernel alone."""
        return chosen

    def encoding(self, spaces: Sequence[Space]) -> Encoding:
        (space,) = spaces
        embeddings = [
            self.model.mean_embedding(family.name, bandwidth / space.scaling.factor)
            for family, bandwidth in space.kernels
        ]
        count = len(embeddings)
        embedded = Slot(
            0,
            fixed_scaling(np.zeros(count), np.ones(count)),
            partial(_embedded, embeddings),
            Screen("The model's embedding", policy="meaningless"),
        )
        encoder = Encoder((Slot(0, space.scaling), embedded), space.sample.dtype)
        core = CentredCore(space.table(), space.width)
        return Encoding(encoder, core, (space,), space.sample[:0])
