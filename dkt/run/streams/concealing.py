"""Keep the sums that a sketch saves from being solved for its rows."""

from dataclasses import replace

import numpy as np

from dkt.kernels.distances import Floats
from dkt.run.execute import serial_blas
from dkt.run.streams.basis import Basis
from dkt.summaries.tally import Tally

_FEATURE_SHARE = 0.1  # of the sampling variance, in a typical direction
_WAVE_SHARE = 0.25
_UNSEEN = 1e-6  # of a view's largest gain, below which there is only rounding


def concealed(tally: Tally, basis: Basis) -> Tally | None:
    """With long runs, and noise in those that are still too short. None if it has too few rows.

    The noise comes from the operating system's entropy, as a seed would let it be taken out.
    """
    if (merged := tally.lengthened(basis.n_varying)) is None:
        return None
    short = merged.counts < merged.hiding_rows(basis.n_varying)
    fresh = np.where(short, merged.counts - merged.noisy_counts, 0)
    if not fresh.any():
        return merged
    rng, sizes = np.random.default_rng(), np.sqrt(fresh)[:, None]
    views = dict(zip(basis.whitening.kernels.tolist(), basis.whitening.matrices, strict=True))
    by_kernel = np.split(_deviations(tally.sums, tally), len(views), axis=1)
    with serial_blas():
        shapes = [_noise_shape(rows, views[kernel]) for kernel, rows in enumerate(by_kernel)]
        noise = np.hstack([rng.standard_normal((len(fresh), len(s))) @ s for s in shapes])
    spread = np.sqrt(_WAVE_SHARE * np.mean(_deviations(tally.waves, tally) ** 2))
    return replace(
        merged,
        sums=merged.sums + sizes * noise,
        waves=merged.waves + sizes * spread * rng.standard_normal(merged.waves.shape),
        noisy_counts=merged.noisy_counts + fresh,
    )


def _deviations(sums: Floats, tally: Tally) -> Floats:
    """Runs, centred and scaled to vary as single rows do."""
    counts = tally.counts[:, None]
    return (sums - counts * sums.sum(axis=0) / counts.sum()) / np.sqrt(counts)


def _noise_shape(rows: Floats, view: Floats) -> Floats:
    """From standard normals to one row's noise, which is even in the kernel's most whitened view.

    So it follows the features' own variation, and has the view's ridge for a floor.
    """
    points = rows @ view
    gram = points @ points.T
    trace = gram.diagonal().mean()
    typical = np.mean(gram[np.triu_indices(len(gram), 1)] ** 2) / (trace or 1)
    directions, gains, _ = np.linalg.svd(view, full_matrices=False)
    gains = np.where(gains > _UNSEEN * gains[0], gains, gains[0] or 1)
    return np.sqrt(_FEATURE_SHARE * max(typical, trace / len(view))) * (directions / gains).T
