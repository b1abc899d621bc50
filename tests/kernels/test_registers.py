"""The innermost loops are right, and alike, under the block of every processor."""

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from dkt.kernels import registers
from dkt.kernels.registers import DOT, MANHATTAN, SQUARED, Strided, block_shape
from dkt.kernels.simd import LANES

TERMS = {
    DOT: lambda a, b: a * b,
    MANHATTAN: lambda a, b: np.abs(a - b),
    SQUARED: lambda a, b: (a - b) ** 2,
}


@pytest.mark.parametrize(
    ("features", "triple", "single", "double"),
    [
        ("+avx,+avx2,+avx512f", "x86_64-unknown-linux-gnu", (8, 2), (6, 2)),
        ("+avx,+avx2,-avx512f", "x86_64-unknown-linux-gnu", (6, 1), (2, 1)),
        ("+neon", "aarch64-unknown-linux-gnu", (6, 1), (2, 1)),
        ("", "arm64-apple-darwin", (6, 1), (2, 1)),
        ("-avx", "x86_64-pc-windows-msvc", (2, 1), (1, 1)),
    ],
)
def test_a_block_fits_the_registers(features, triple, single, double):
    assert [block_shape(features, triple, size) for size in (4, 8)] == [single, double]


def multiplied(a, b):
    """Under each metric, with room to spare that must stay as it was."""
    multiply = registers.multiplier(lambda _: list(TERMS), add=False)
    routine = numba.njit(lambda m, a, i, b, p, j, out: multiply(m, a, i, b, p, j, out))
    (rows, depth), width = a.shape, b.shape[1]
    found = np.full((len(TERMS), rows + 1, width + LANES), 7, a.dtype)
    for metric, out in zip(TERMS, found, strict=True):
        factors = Strided(a, 0, depth, 1), rows, Strided(b, 0, width, LANES), width // LANES
        routine(metric, *factors, depth, Strided(out, 0, width + LANES, LANES))
    return found


def test_every_block_gives_the_same_sums(rng, monkeypatch):
    a, b = (rng.standard_normal(shape, np.float32) for shape in ((13, 400), (400, 3 * LANES)))
    found = []
    for shape in ((8, 2), (6, 1), (1, 1)):
        monkeypatch.setattr(registers, "block_shape", lambda *_, shape=shape: shape)
        found.append(multiplied(a, b))
        assert_array_equal(found[-1], found[0])
    for out, term in zip(found[0], TERMS.values(), strict=True):
        expected = term(a[:, :, None].astype(float), b).sum(axis=1)
        expected = np.pad(expected, ((0, 1), (0, LANES)), constant_values=7)
        assert_allclose(out, expected, rtol=1e-5, atol=1e-4)
