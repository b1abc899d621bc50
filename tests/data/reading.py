"""Read sources whole, the way the engine does."""

import pickle
from itertools import pairwise

import numpy as np

from dkt.data.opening import open_inputs
from dkt.data.scanning import scan
from dkt.options import DataOptions


def opened(*inputs, match="features", paired=False, public=False, **options):
    named = dict(zip("xy", inputs, strict=False))
    return open_inputs(named, DataOptions(**options), match=match, paired=paired, public=public)


def source_of(data, **options):
    return opened(data, **options).sources[0]


def _stack(blocks):
    copies = []
    for block in blocks:
        assert block.ndim == 2 and block.flags.c_contiguous
        assert block.dtype in (np.float32, np.float64, np.uint8)
        copies.append(block.copy())
    return np.concatenate(copies)


def read(source, *edges):
    """The rows between the first and last edge (all of them by default), in one task per span."""
    spans = list(pairwise(edges or (0, source.n_rows)))
    values = np.concatenate(scan(source, spans, _stack))
    assert values.shape == (spans[-1][1] - spans[0][0], source.width)
    return values


def read_pickled(source):
    """All the rows of a source that reads for itself, by a recipe that has been pickled."""
    return _stack(pickle.loads(pickle.dumps(source.rows(0, source.n_rows))).read())


def values_of(data, **options):
    return read(source_of(data, **options))
