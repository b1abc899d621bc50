"""Seeded synthetic samples of any size, from the experiments of the kernel-testing papers.

Each generator returns ``n`` rows of float32, and takes two options. ``rng`` is a seed or a
Generator; ``None`` draws a seed. ``chunks`` is ``"auto"`` (about 16 MB) or a number of rows for
a lazy Dask array, and ``None`` for a NumPy array. The values never depend on ``chunks``.
"""

import math
from collections.abc import Callable
from functools import partial
from numbers import Integral
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dkt.data.synthetic import models
from dkt.data.synthetic.blocks import Draw, Fill
from dkt.errors import InputError

__all__ = [
    "ar1",
    "gamma",
    "gamma_score",
    "gaussian",
    "gaussian_mixture",
    "perturbed_uniform",
    "rbm",
    "rbm_score",
]

Seed = int | np.random.Generator | None
Chunks = int | Literal["auto"] | None
Score = Callable[[ArrayLike], NDArray[np.float64]]


def gaussian(
    n: int,
    d: int = 1,
    *,
    shift: ArrayLike = 0.0,
    scale: ArrayLike = 1.0,
    columns: int | None = None,
    rng: Seed = None,
    chunks: Chunks = "auto",
) -> Any:
    """Independent normal columns, the first of which may be shifted and scaled.

    Parameters
    ----------
    n, d : int
        Rows and columns.
    shift, scale : float or sequence of float
        The mean and standard deviation of the changed columns.
    columns : int, optional
        How many leading columns are changed; by default all. The rest are standard normal.
    rng, chunks
        See `dkt.datasets`.

    Examples
    --------
    >>> y = gaussian(100_000, 3, shift=2, columns=1, rng=0)
    >>> abs(y.mean(axis=0).compute()).round(1).tolist()
    [2.0, 0.0, 0.0]
    """
    _require_counts(d=d)
    columns = d if columns is None else columns
    _require(isinstance(columns, Integral) and 0 <= columns <= d, "columns", f"from 0 to {d}")
    moves = []
    for name, value in (("shift", shift), ("scale", scale)):
        array = np.asarray(value, np.float32)
        fits = array.shape in ((), (columns,)) and np.isfinite(array).all()
        _require(bool(fits), name, f"one finite number, or {columns}")
        moves.append(np.broadcast_to(array, columns))
    changed = len(np.trim_zeros((moves[0] != 0) | (moves[1] != 1), "b"))
    fill = partial(models.fill_gaussian, moves[0][:changed].copy(), moves[1][:changed].copy())
    return _sample(fill, n, d, rng, chunks)


def gaussian_mixture(
    n: int, *, scale: float = 1.0, rng: Seed = None, chunks: Chunks = "auto"
) -> Any:
    """Equal parts of four unit Gaussians at (+-20, +-20), in two columns.

    The mixture of Biggs, Schrab and Gretton, "MMD-FUSE" (2023).

    Parameters
    ----------
    n : int
        Rows.
    scale : float
        The standard deviation of the part at (20, 20).
    rng, chunks
        See `dkt.datasets`.

    Examples
    --------
    >>> y = gaussian_mixture(20_000, scale=2, rng=0, chunks=None)
    >>> round(float(y[(y > 0).all(axis=1)].std()), 1)
    2.0
    """
    _require_positive(scale=scale)
    return _sample(partial(models.fill_mixture, scale), n, 2, rng, chunks)


def perturbed_uniform(
    n: int,
    d: int = 1,
    *,
    amplitude: float = 0.0,
    cells: int = 2,
    rng: Seed = None,
    chunks: Chunks = "auto",
) -> Any:
    """The uniform distribution on the unit cube, with a smooth ripple of random sign in each cell.

    From Schrab and others, "MMD Aggregated Two-Sample Test" (2023).

    Parameters
    ----------
    n, d : int
        Rows and columns.
    amplitude : float
        From 0 to 1. The density lies between ``1 - amplitude`` and ``1 + amplitude``.
    cells : int
        Cells along each axis. There may be at most ``2**20`` in the cube.
    rng, chunks
        See `dkt.datasets`. The seed also draws the signs.

    Examples
    --------
    >>> y = perturbed_uniform(100_000, amplitude=1, rng=0, chunks=None)
    >>> sorted(round(float(share), 1) for share in np.histogram(y, 4, density=True)[0])
    [0.4, 0.4, 1.6, 1.6]
    """
    _require_counts(d=d, cells=cells)
    _require(0 <= amplitude <= 1, "amplitude", "from 0 to 1")
    _require(d <= 20 and int(cells) ** int(d) <= 2**20, "cells ** d", "at most 2**20, with d <= 20")
    return _sample(partial(models.fill_perturbed_uniform, amplitude, cells), n, d, rng, chunks)


def gamma(
    n: int,
    d: int = 1,
    *,
    shape: float = 5.0,
    scale: float = 5.0,
    rng: Seed = None,
    chunks: Chunks = "auto",
) -> Any:
    """Independent Gamma columns.

    Parameters
    ----------
    n, d : int
        Rows and columns.
    shape, scale : float
        The mean is their product.
    rng, chunks
        See `dkt.datasets`.

    Examples
    --------
    >>> round(float(gamma(100_000, rng=0).mean()))
    25
    """
    _require_positive(shape=shape, scale=scale)
    return _sample(partial(models.fill_gamma, shape, scale), n, d, rng, chunks)


def gamma_score(*, shape: float = 5.0, scale: float = 5.0) -> Score:
    """The gradient of the log density of `gamma`, as a picklable function of a block of rows.

    Examples
    --------
    >>> gamma_score(shape=5, scale=5)([[20.0]]).tolist()
    [[0.0]]
    """
    _require_positive(shape=shape, scale=scale)
    return partial(models.score_of_gamma, shape, scale)


def rbm(
    n: int,
    d: int = 50,
    *,
    hidden: int = 40,
    perturbation: float = 0.0,
    model: int = 0,
    sweeps: int = 200,
    rng: Seed = None,
    chunks: Chunks = "auto",
) -> Any:
    """The visible units of a Gaussian-Bernoulli restricted Boltzmann machine.

    From Liu, Lee and Jordan, "A Kernelized Stein Discrepancy for Goodness-of-fit Tests" (2016).
    The weights are random signs and the biases are standard normal.

    Parameters
    ----------
    n, d, hidden : int
        Rows, visible units and hidden units.
    perturbation : float
        The standard deviation of the normal noise that is added to each weight.
    model : int
        The seed of the weights, the biases and that noise.
    sweeps : int
        The length of the Gibbs chain behind each row. Chains settle within a mode of the
        density, but need not visit the modes in their true proportions.
    rng, chunks
        See `dkt.datasets`.

    Examples
    --------
    >>> rbm(100, perturbation=0.02, rng=0).shape
    (100, 50)
    """
    _require_counts(d=d, hidden=hidden, sweeps=sweeps)
    _require(0 <= perturbation < math.inf, "perturbation", "finite, and 0 or more")
    machine = models.Machine.random(d, hidden, model, perturbation)
    return _sample(partial(models.fill_rbm, machine, sweeps), n, d, rng, chunks)


def rbm_score(d: int = 50, *, hidden: int = 40, model: int = 0) -> Score:
    """The score of the unperturbed `rbm`, as a picklable function of a block of rows.

    Examples
    --------
    >>> scores = rbm_score()(rbm(2000, rng=0, chunks=None))
    >>> bool(abs(scores.mean(axis=0)).max() < 0.1)
    True
    """
    _require_counts(d=d, hidden=hidden)
    return models.Machine.random(d, hidden, model).score


def ar1(
    n: int, d: int = 1, *, correlation: float = 0.9, rng: Seed = None, chunks: Chunks = "auto"
) -> Any:
    """Independent stationary AR(1) series with standard normal values, one in each column.

    Parameters
    ----------
    n, d : int
        Rows and columns.
    correlation : float
        Between each row and the next; strictly between -1 and 1.
    rng, chunks
        See `dkt.datasets`.

    Examples
    --------
    >>> x = ar1(100_000, correlation=0.9, rng=0, chunks=None)[:, 0]
    >>> round(float(np.corrcoef(x[1:], x[:-1])[0, 1]), 2)
    0.9
    """
    _require(-1 < correlation < 1, "correlation", "strictly between -1 and 1")
    return _sample(partial(models.fill_ar1, float(correlation)), n, d, rng, chunks)


def _sample(fill: Fill, n: int, d: int, rng: Seed, chunks: Chunks) -> Any:
    _require_counts(n=n, d=d)
    draw = Draw(fill, (int(n), int(d)), int(np.random.default_rng(rng).integers(2**63)))
    if chunks is None:
        return draw.rows(0, n)
    if chunks == "auto":
        return draw.lazy(None)
    _require_counts(chunks=chunks)
    return draw.lazy(chunks)


def _require(holds: bool, name: str, what: str) -> None:
    if not holds:
        raise InputError(f"{name} must be {what}.")


def _require_counts(**counts: int) -> None:
    for name, count in counts.items():
        _require(isinstance(count, Integral) and count > 0, name, f"a positive int, not {count!r}")


def _require_positive(**values: float) -> None:
    for name, value in values.items():
        _require(0 < value < math.inf, name, f"positive and finite, not {value!r}")
