"""A suite of differences for each test: two of each kind to tune on, and one held out.

The defaults are chosen on the "tuning" part alone, and a problem that has swayed them moves there.
A problem takes a Generator and a row count, and returns the test's two inputs. Columns have about
unit spread, since the papers' tests do not scale them, and each difference is sized so that those
tests need some hundreds or thousands of rows.
"""

import functools
from functools import partial

import numpy as np

from benchmarks.cases import normal, standard_score
from benchmarks.real_data import fashion_mnist


def shifted(rng, n, d, columns, by):
    rows = normal(rng, n, d)
    rows[:, :columns] += by
    return rows


def scaled(rng, n, d, columns, by):
    rows = normal(rng, n, d)
    rows[:, :columns] *= by
    return rows


def chained(rng, n, d, links, by):
    """Each of the first columns is correlated with the next."""
    rows = normal(rng, n, d)
    for j in range(links):
        rows[:, j + 1] = by * rows[:, j] + np.sqrt(1 - by**2) * rows[:, j + 1]
    return rows


def student(rng, n, d, freedom, together=False):
    """Unit variance. If ``together``, a row's columns share one random scale."""
    scales = rng.chisquare(freedom, (n, 1 if together else d)) / (freedom - 2)
    return normal(rng, n, d) / np.sqrt(scales, dtype=np.float32)


def laplace(rng, n, d):
    return rng.laplace(scale=np.sqrt(0.5), size=(n, d)).astype(np.float32)


def skewed(rng, n, d=1000, by=0.0):
    rows = rng.standard_exponential((n, d), np.float32)
    rows[:, 0] += by
    return rows


def partly_shifted(rng, n, d, share, by):
    rows = normal(rng, n, d)
    rows[rng.random(n) < share, 0] += by
    return rows


def clumped(rng, n, d, share, clumps=1, width=0.05):
    rows, inside = normal(rng, n, d), rng.random(n) < share
    centres = normal(rng, clumps, d)[rng.integers(clumps, size=inside.sum())]
    rows[inside] = centres + width * rows[inside]
    return rows


def blobs(rng, n, by=0.0):
    """A grid of nine small blobs, within which the two columns are correlated."""
    return (rng.integers(-1, 2, (n, 2)) + 0.15 * chained(rng, n, 2, 1, by)).astype(np.float32)


def rippled(rng, n, d, frequency, by):
    """A normal density times 1 + by sin(frequency t), for t along the diagonal."""
    rows = normal(rng, n, d)
    wave = np.sin(frequency * rows.sum(axis=1) / np.sqrt(d))
    return np.where((2 * rng.random(n) < 1 + by * wave)[:, None], rows, -rows)


@functools.cache
def _fashion():
    images, labels = fashion_mnist("train")
    return images.reshape(len(images), -1), labels


def images(rng, n, thinned=(), keep=1.0):
    pixels, labels = _fashion()
    some = rng.integers(len(labels), size=2 * n)
    some = some[~np.isin(labels[some], thinned) | (rng.random(2 * n) < keep)]
    return pixels[some[:n]] / np.float32(80)


def one_hot(codes, count):
    return np.eye(count, dtype=np.float32)[codes]


def categories(rng, n, shares, numbers):
    """One category in indicator columns, beside some numbers."""
    codes = rng.choice(len(shares), n, p=shares / shares.sum())
    return np.hstack([2 * one_hot(codes, len(shares)), normal(rng, n, numbers)])


def versus(plain, changed, **change):
    return lambda rng, n: (plain(rng, n), changed(rng, n, **change))


def versus_normal(changed, d, **change):
    return versus(partial(normal, d=d), changed, d=d, **change)


def reshared(shares, factors, numbers):
    plain = partial(categories, shares=shares, numbers=numbers)
    return versus(plain, plain, shares=shares * factors)


_LEVELS = np.arange(1.0, 31)

MMD = {
    "tuning": {
        "mean: all of 10 columns": versus_normal(shifted, 10, columns=10, by=0.06),
        "scale: 2 of 16 columns": versus_normal(scaled, 16, columns=2, by=1.2),
        "correlation: 2 of 4 columns": versus_normal(chained, 4, links=1, by=0.25),
        "tails: Student, 3 columns": versus_normal(student, 3, freedom=6),
        "rare clump: 16 columns": versus_normal(clumped, 16, share=0.01),
        "fine structure: blobs": versus(blobs, blobs, by=0.38),
        "one of 1,000 columns: mean": versus_normal(shifted, 1000, columns=1, by=0.5),
        "images: bags thinned": versus(images, images, thinned=[8], keep=0.3),
        "categories: 1 of 12 grows": reshared(np.ones(12), 1 + 0.9 * (_LEVELS[:12] == 1), 3),
        "mean: 10 of 40 columns": versus_normal(shifted, 40, columns=10, by=0.08),
        "scale: all of 5 columns": versus_normal(scaled, 5, columns=5, by=1.06),
        "correlation: a chain of 10 columns": versus_normal(chained, 10, links=9, by=0.17),
        "tails: Student, 8 columns together": versus_normal(student, 8, freedom=14, together=True),
        "rare clumps: two, 6 columns": versus_normal(clumped, 6, share=0.025, clumps=2, width=0.1),
        "fine structure: ripples": versus_normal(rippled, 2, frequency=5, by=0.35),
        "one of 1,000 columns: scale": versus_normal(scaled, 1000, columns=1, by=2.0),
        "images: two classes thinned": versus(images, images, thinned=[2, 7], keep=0.55),
        "categories: the rare 20 of 30 grow": reshared(1 / _LEVELS, 1 + 0.7 * (_LEVELS > 10), 2),
    },
    "held out": {
        "mean: 5 of 20 columns, up and down": versus_normal(
            shifted, 20, columns=5, by=0.105 * np.float32([1, -1, 1, -1, 1])
        ),
        "scale: 4 of 8 columns": versus_normal(scaled, 8, columns=4, by=1.11),
        "correlation: 3 links in 20 columns": versus_normal(chained, 20, links=3, by=0.42),
        "tails: Laplace, 6 columns": versus_normal(laplace, 6),
        "rare clump: 30 columns": versus_normal(clumped, 30, share=0.012, width=0.2),
        "fine structure: ripples, 3 columns": versus_normal(rippled, 3, frequency=3, by=0.36),
        "one of 1,000 skewed columns: mean": versus(skewed, skewed, by=0.55),
        "images: dresses and sandals thinned": versus(images, images, thinned=[3, 5], keep=0.33),
        "categories: 3 of 25 shrink": reshared(np.ones(25), 1 - 0.65 * (_LEVELS[:25] <= 3), 4),
    },
}


def linked(d, e, link):
    """Normal x and y, until ``link`` changes them in place."""

    def problem(rng, n):
        x, y = normal(rng, n, d), normal(rng, n, e)
        link(rng, x, y)
        return x, y

    return problem


def _added(function, columns=1):
    def link(rng, x, y):
        y[:, :columns] += function(x[:, :columns])

    return link


def _spread(by, columns):
    def link(rng, x, y):
        y[:, :columns] *= np.exp(by * x[:, :1])

    return link


def _twisted(by):
    def link(rng, x, y):
        y[:, 0] += by * x[:, 0] * x[:, 1]

    return link


def _shared_scale(freedom):
    def link(rng, x, y):
        scales = np.sqrt(rng.chisquare(freedom, (len(x), 1)) / (freedom - 2))
        x /= scales
        y /= scales

    return link


def _shared_clump(share, width):
    def link(rng, x, y):
        inside = rng.random(len(x)) < share
        for rows in (x, y):
            rows[inside] = normal(rng, 1, rows.shape[1]) + width * rows[inside]

    return link


def labelled_images(rng, n, right, classes=10):
    """Images against labels of which only a share is right."""
    pixels, labels = _fashion()
    some = rng.integers(len(labels), size=n)
    codes = np.where(rng.random(n) < right, labels[some] % classes, rng.integers(classes, size=n))
    return pixels[some] / np.float32(80), one_hot(codes, classes)


def linked_categories(rng, n, levels, others, copied):
    codes = rng.integers(levels, size=n)
    others_codes = np.where(rng.random(n) < copied, codes % others, rng.integers(others, size=n))
    return one_hot(codes, levels), one_hot(others_codes, others)


HSIC = {
    "tuning": {
        "mean: 1 of 4 columns": linked(4, 4, _added(lambda x: 0.2 * x)),
        "scale: 1 of 3 columns": linked(3, 2, _spread(0.2, 1)),
        "correlation: a product of 2 of 3 columns": linked(3, 1, _twisted(0.3)),
        "tails: a shared scale, 2 columns": linked(2, 2, _shared_scale(6)),
        "rare clump: 4 columns": linked(4, 4, _shared_clump(0.012, 0.05)),
        "fine structure: a sine": linked(1, 1, _added(lambda x: 0.25 * np.sin(4 * x))),
        "one of 1,000 columns: mean": linked(1000, 1, _added(lambda x: 0.6 * x)),
        "images: noisy labels": partial(labelled_images, right=0.12),
        "categories: 8 and 8": partial(linked_categories, levels=8, others=8, copied=0.08),
        "mean: all of 8 columns": linked(8, 8, _added(lambda x: 0.09 * x, 8)),
        "scale: all of 4 columns": linked(2, 4, _spread(0.09, 4)),
        "correlation: a product of 2 of 5 columns": linked(5, 2, _twisted(0.6)),
        "tails: a shared scale, 6 columns": linked(6, 3, _shared_scale(11)),
        "rare clump: 8 columns": linked(8, 2, _shared_clump(0.015, 0.1)),
        "fine structure: a cosine": linked(2, 1, _added(lambda x: 0.4 * np.cos(3 * x))),
        "one of 1,000 columns: two targets": linked(1000, 2, _added(lambda x: 0.9 * x)),
        "images: noisy odd or even": partial(labelled_images, right=0.2, classes=2),
        "categories: 20 and 4": partial(linked_categories, levels=20, others=4, copied=0.11),
    },
    "held out": {
        "mean: 3 of 12 columns": linked(12, 6, _added(lambda x: 0.17 * x, 3)),
        "scale: 2 of 5 columns": linked(4, 5, _spread(0.2, 2)),
        "correlation: a product of 2 of 4 columns": linked(4, 3, _twisted(0.45)),
        "tails: a shared scale, 3 and 5 columns": linked(3, 5, _shared_scale(8)),
        "rare clump: 12 columns": linked(12, 6, _shared_clump(0.009, 0.15)),
        "fine structure: steps": linked(1, 2, _added(lambda x: 0.27 * np.sign(np.sin(3 * x)))),
        "one of 1,000 columns: a curve": linked(1000, 1, _added(lambda x: np.tanh(2 * x))),
        "images: five noisy labels": partial(labelled_images, right=0.17, classes=5),
        "categories: 12 and 6": partial(linked_categories, levels=12, others=6, copied=0.12),
    },
}


def against_normal(draw, d, **change):
    return lambda rng, n: (draw(rng, n, d, **change), standard_score)


def two_modes(rng, n, d, apart, share):
    """The model has two equal modes along the first column; the rows favour one."""

    def score(rows):
        scores = -rows
        scores[:, 0] += apart * np.tanh(apart * rows[:, 0])
        return scores

    rows = normal(rng, n, d)
    rows[:, 0] += np.where(rng.random(n) < share, apart, -apart)
    return rows, score


KSD = {
    "tuning": {
        "mean: all of 10 columns": against_normal(shifted, 10, columns=10, by=0.04),
        "scale: 2 of 16 columns": against_normal(scaled, 16, columns=2, by=1.17),
        "correlation: 2 of 4 columns": against_normal(chained, 4, links=1, by=0.18),
        "tails: Student, 3 columns": against_normal(student, 3, freedom=8),
        "rare clump: 16 columns": against_normal(clumped, 16, share=0.008),
        "fine structure: ripples, 1 column": against_normal(rippled, 1, frequency=6, by=0.22),
        "one of 1,000 columns: mean": against_normal(shifted, 1000, columns=1, by=0.35),
        "shares of two modes: 2 columns": partial(two_modes, d=2, apart=1.5, share=0.6),
        "mean: 10 of 40 columns": against_normal(shifted, 40, columns=10, by=0.055),
        "scale: all of 5 columns": against_normal(scaled, 5, columns=5, by=1.05),
        "correlation: a chain of 10 columns": against_normal(chained, 10, links=9, by=0.11),
        "tails: Student, 8 columns together": against_normal(student, 8, freedom=16, together=True),
        "rare clumps: two, 6 columns": against_normal(clumped, 6, share=0.015, clumps=2, width=0.1),
        "fine structure: ripples, 2 columns": against_normal(rippled, 2, frequency=5, by=0.22),
        "one of 1,000 columns: scale": against_normal(scaled, 1000, columns=1, by=4.5),
        "shares of two modes: 6 columns": partial(two_modes, d=6, apart=1.2, share=0.59),
    },
    "held out": {
        "mean: 5 of 20 columns, up and down": against_normal(
            shifted, 20, columns=5, by=0.07 * np.float32([1, -1, 1, -1, 1])
        ),
        "scale: 4 of 8 columns": against_normal(scaled, 8, columns=4, by=1.1),
        "correlation: 3 links in 20 columns": against_normal(chained, 20, links=3, by=0.28),
        "tails: Laplace, 6 columns": against_normal(laplace, 6),
        "rare clump: 30 columns": against_normal(clumped, 30, share=0.009, width=0.2),
        "fine structure: ripples, 3 columns": against_normal(rippled, 3, frequency=3, by=0.25),
        "one of 1,000 columns: a second mode": against_normal(
            partly_shifted, 1000, share=0.1, by=3
        ),
        "shares of two modes: 4 columns": partial(two_modes, d=4, apart=1.0, share=0.585),
    },
}
