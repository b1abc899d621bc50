"""The features of single columns, and of pairs, as clues."""

from collections.abc import Iterator

import numpy as np

from dkt.channels.base import Setting
from dkt.channels.clues import Clues, Statement, Totals, single
from dkt.channels.phrases import apart, number
from dkt.kernels.distances import Floats
from dkt.summaries.grouping import Indices

_SEVERAL = 4  # columns, from which their means are also looked at together


def _mean_of(sums: Floats, rows: Floats) -> Floats:
    return sums.sum(axis=0) / rows.sum(axis=0).clip(1e-300)


def moment(totals: Totals, column: int, kind: str) -> Statement:
    assert totals.moments is not None
    what, (before, after) = "standard deviation", totals.moments.deviations[:, column].tolist()
    if kind == "mean":
        what, (before, after) = kind, totals.names.values(column, totals.moments.means[:, column])
    (was, now), way = apart(before, after), "rose" if after > before else "fell"
    text = f"The {what} of {totals.names.column(column)} {way} from {was} to {now}"
    return Statement(kind, float(before), float(after), text)


def _many_means(totals: Totals, columns: Indices, most: int) -> Statement:
    assert totals.moments is not None
    before, after = totals.moments.means[:, columns]
    leading, rose = moment(totals, most, "mean"), int((after > before).sum())
    way, count = ("rose", rose) if 2 * rose >= len(columns) else ("fell", len(columns) - rose)
    text = (
        f"Many means moved: {count:,} of {len(columns):,} {way}. Most of all, t{leading.text[1:]}"
    )
    return leading._replace(kind="joint", text=text)


def of_powers(columns: Indices, rows: Floats, first: Floats, second: Floats) -> Iterator[Clues]:
    """From each number's rows, and the sums of its first two powers, as groups x numbers."""
    mean = _mean_of(first, rows)
    variance = (_mean_of(second, rows) - mean**2).clip(1e-12)
    means = Clues(
        "means",
        "mean",
        first / np.sqrt(variance),
        rows,
        False,
        single(columns),
        lambda at, totals: moment(totals, columns[at], "mean"),
        clarity=2.0,
    )
    yield means
    yield means._replace(
        name="spreads",
        kind="spread",
        sums=(second - 2 * mean * first) / (variance * np.sqrt(2)),
        word=lambda at, totals: moment(totals, columns[at], "spread"),
        clarity=1.3,
        reach=means.reach**2 / np.sqrt(2),
    )
    if len(columns) >= _SEVERAL:
        yield means._replace(
            word=lambda at, totals: _many_means(totals, columns, columns[at]),
            together=True,
            clarity=1.0,
        )


def of_products(
    channel: str, pairs: Indices, places: Indices, sums: Floats, counts: Floats, width: int
) -> Clues:
    """``pairs`` of numbers have their products at these ``places``. A row is ``width`` wide."""

    def correlations(own: Floats, rows: Floats, at: int) -> Floats:
        means, squares = (own[:, first + pairs[at]] / rows[:, None] for first in (0, width))
        covariance = own[:, places[at]] / rows - means.prod(axis=1)
        return covariance / np.sqrt((squares - means**2).clip(1e-12).prod(axis=1))

    def word(at: int, totals: Totals) -> Statement:
        before, after = correlations(totals.sums[channel], totals.counts, at).clip(-1, 1).tolist()
        a, b = map(totals.names.column, pairs[at])
        was, now = apart(round(before, 4), round(after, 4), 2)
        text = f"The correlation of {a} and {b} went from {was} to {now}"
        return Statement("relation", before, after, text)

    means, squares = (
        sums[:, first : first + width].sum(axis=0) / counts.sum() for first in (0, width)
    )
    (a, b), spreads = pairs.T, np.sqrt((squares - means**2).clip(1e-12))
    centred = sums[:, places] - sums[:, a] * means[b] - sums[:, b] * means[a]
    scaled = centred / (spreads[a] * spreads[b])
    return Clues("products", "relation", scaled, counts[:, None], False, pairs, word, clarity=1.3)


def of_crossed(setting: Setting, pairs: Indices, products: Floats, counts: Floats) -> Clues:
    """``products`` are of centred columns of unit variance, one of x and one of y."""
    spans = np.concatenate([np.repeat(*[setting.cells(side).spans] * 2) for side in (0, 1)])
    marks = [len(space.scaling.centre) for space in setting.encoding.spaces]
    pairs, first = np.sort(pairs), setting.encoding.spaces[0].width
    columns = np.append(setting.owners(0)[:-1], setting.owners(1))[pairs]
    gaps = pairs >= (marks[0], first + marks[1])

    def word(at: int, totals: Totals) -> Statement:
        size = float(np.clip(products[:, at].sum() / counts.sum(), -1, 1))
        a, b = (
            f"{'the gaps in ' * gap}{totals.names.column(column)}"
            for column, gap in zip(columns[at], gaps[at].tolist(), strict=True)
        )
        if (spans[columns[at]] > 1).any():
            text = f"{a} and {b} are related, with a correlation of at least {number(abs(size), 2)}"
            return Statement("relation", 0.0, abs(size), text)
        text = f"{a} and {b} have a correlation of {number(size, 2)}"
        return Statement("relation", 0.0, size, text)

    return Clues("products", "relation", products, counts[:, None], False, columns, word)


def of_scores(
    setting: Setting, blocks: list[Floats], pairs: Indices, counts: Floats
) -> list[Clues]:
    """The Stein features of each column, by degree, and then those of ``pairs``."""
    factor = setting.encoding.spaces[0].scaling.factor
    means, columns = [block.sum(axis=0) / counts.sum() for block in blocks], np.arange(len(factor))

    def location(at: int, totals: Totals) -> Statement:
        score = float(means[0][at] * factor[at])
        text = (
            f"{totals.names.column(at)} lies {'lower' if score > 0 else 'higher'} than the model "
            f"puts it: its score averages {number(score, 2)}, where the model's own rows give 0"
        )
        return Statement("mean", 0.0, score, text)

    def spread(at: int, totals: Totals) -> Statement:
        ratio = float(np.sqrt(max(1 - np.sqrt(2) * means[1][at], 0)))
        text = (
            f"{totals.names.column(at)} spreads about {apart(1, ratio, 2)[1]} times as widely as "
        )
        text += "the model has it"
        return Statement("spread", 1.0, ratio, text)

    def shape(at: int, totals: Totals) -> Statement:
        degree, column = divmod(at, len(columns))
        size = float(means[2 + degree][column])
        how = (
            "is more skewed to the right",
            "is more skewed to the left",
            "has heavier tails",
            "has lighter tails",
        )
        text = f"{totals.names.column(column)} {how[2 * degree + (size > 0)]} than the model has it"
        return Statement("quantile", 0.0, size, text)

    def relation(at: int, totals: Totals) -> Statement:
        (a, b), size = map(totals.names.column, pairs[at]), -float(means[-1][at])
        way = "higher" if size > 0 else "lower"
        text = f"{a} and {b} have a {way} correlation than the model gives them"
        return Statement("relation", 0.0, size, text)

    own = Clues(
        "means", "mean", blocks[0], counts[:, None], False, single(columns), location, clarity=2.0
    )
    twice = single(np.tile(columns, 2))
    return [
        own,
        own._replace(name="spreads", kind="spread", sums=blocks[1], word=spread, clarity=1.5),
        Clues("shapes", "quantile", np.hstack(blocks[2:4]), own.rows, False, twice, shape),
        Clues("products", "relation", blocks[-1], own.rows, False, pairs, relation),
    ]
