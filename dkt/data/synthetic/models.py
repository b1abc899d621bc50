"""How each synthetic distribution fills one block of rows."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dkt.data.synthetic.blocks import BlockSeed
from dkt.data.synthetic.normals import fill_normal
from dkt.kernels.compiled import compiled

Floats = NDArray[np.float32]


def fill_gaussian(shift: Floats, scale: Floats, out: Floats, block: BlockSeed) -> None:
    """``shift`` and ``scale`` cover the leading columns. The others cost no second pass."""
    fill_normal(out, block.key())
    if len(shift):
        _move(out, shift, scale)


@compiled
def _move(out: Floats, shift: Floats, scale: Floats) -> None:
    for i in range(out.shape[0]):
        for j in range(len(shift)):
            out[i, j] = out[i, j] * scale[j] + shift[j]


def fill_mixture(scale: float, out: Floats, block: BlockSeed) -> None:
    centres = np.where(block.generator().random(out.shape) < 0.5, 20, -20)
    fill_normal(out, block.key())
    out[(centres > 0).all(axis=1)] *= scale
    out += centres


def fill_perturbed_uniform(amplitude: float, cells: int, out: Floats, block: BlockSeed) -> None:
    """Draw uniform points, and reflect some of those in a trough to the crest that mirrors it."""
    rng, d = block.generator(), out.shape[1]
    signs = block._replace(number=-1).generator().choice([-1, 1], (cells,) * d)
    position, cell = np.modf(rng.random(out.shape) * cells)
    ripple = signs[tuple(cell.astype(int).T)] * _bumps(position).prod(axis=1)
    moved = rng.random(len(out)) < -amplitude * ripple
    position[moved, 0] = 1 - position[moved, 0]
    out[:] = (cell + position) / cells


def _bumps(position: NDArray[np.float64]) -> NDArray[np.float64]:
    """A bump of height 1 on the first half of the unit interval, and its negative on the second."""
    w = 4 * (position % 0.5) - 1
    with np.errstate(divide="ignore"):
        return np.where(position < 0.5, 1, -1) * np.exp(1 - 1 / (1 - w * w))


def fill_gamma(shape: float, scale: float, out: Floats, block: BlockSeed) -> None:
    draws = block.generator().gamma(shape, scale, out.shape)
    np.maximum(draws, np.finfo(np.float32).tiny, out=out)


def score_of_gamma(shape: float, scale: float, rows: ArrayLike) -> NDArray[np.float64]:
    return (shape - 1) / np.asarray(rows, np.float64) - 1 / scale


class Machine(NamedTuple):
    """The density exp(x'Bh / 2 + b'x + c'h - |x|^2 / 2), with each h equal to +1 or -1."""

    weights: NDArray[Any]
    visible_bias: NDArray[Any]
    hidden_bias: NDArray[Any]

    @classmethod
    def random(cls, d: int, hidden: int, seed: int, perturbation: float = 0) -> "Machine":
        rng = np.random.default_rng(seed)
        signs = rng.choice([-1.0, 1.0], (d, hidden))
        biases = rng.standard_normal(d), rng.standard_normal(hidden)
        return cls(signs + perturbation * rng.standard_normal(signs.shape), *biases)

    def mean_hidden(self, rows: NDArray[Any]) -> NDArray[Any]:
        return np.tanh(rows @ (self.weights / 2) + self.hidden_bias)

    def mean_visible(self, hidden: NDArray[Any]) -> NDArray[Any]:
        return hidden @ (self.weights.T / 2) + self.visible_bias

    def score(self, rows: ArrayLike) -> NDArray[np.float64]:
        x = np.asarray(rows, np.float64)
        return self.mean_visible(self.mean_hidden(x)) - x


def fill_rbm(machine: Machine, sweeps: int, out: Floats, block: BlockSeed) -> None:
    """Run one Gibbs chain for each row, so that the rows are independent."""
    rng, machine = block.generator(), Machine(*(part.astype(np.float32) for part in machine))
    fill_normal(out, block.key())
    for key in rng.integers(2**63, size=sweeps).tolist():
        mean = machine.mean_hidden(out)
        hidden = np.copysign(np.float32(1), mean + 1 - 2 * rng.random(mean.shape, np.float32))
        fill_normal(out, key)
        out += machine.mean_visible(hidden)


def fill_ar1(correlation: float, out: Floats, block: BlockSeed) -> None:
    """Start the series far enough back that its start no longer shows in float32."""
    memory = math.log(2.0**-30) / math.log(abs(correlation)) if correlation else 0
    first = max(0, block.number - math.ceil(memory / block.full_rows))
    state = np.empty(out.shape[1])
    for number in range(first, block.number + 1):
        rows = out if number == block.number else np.empty((block.full_rows, len(state)), out.dtype)
        fill_normal(rows, block._replace(number=number).key())
        if number == first:
            state[:] = rows[0]
        _recur(rows[int(number == first) :], correlation, state)


@compiled
def _recur(rows: Floats, correlation: float, state: NDArray[np.float64]) -> None:
    spread = math.sqrt(1 - correlation**2)
    for i in range(rows.shape[0]):
        for j in range(rows.shape[1]):
            state[j] = correlation * state[j] + spread * rows[i, j]
            rows[i, j] = state[j]
