"""Watch an endless sequence of blocks for a departure from a finite reference.

Windows of every length 4, 8, 16, ... slide along the blocks. Each is compared with the reference by
rank sums, whose null law is exact for any reference size and any distribution, at a share of alpha
that is fixed beforehand. The shares of all windows, for ever, add up to 1. So the chance of any
false alarm is at most alpha, however the windows overlap and although they share one reference.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkt.inference.rank_sums import Ranker, surprise
from dkt.inference.spacing import leftover_inflation
from dkt.kernels.distances import Floats

_LEVELS = 40
_ARRAYS = ("totals", "snapshots", "witnesses", "witnessed")
_STEPS = 4  # a window moves on by a quarter of its length
_SHORTEST_LEARNT = 32
_MARKS = 3  # after a snapshot's rank sums: the number, the first row and the batch of its block


def time_cost(index: Any) -> Any:
    """Minus the log of one look's share. The shares telescope, to 1 over all time."""
    at = index + 16.0
    return -np.log(math.log(16) * np.log1p(1 / at) / (np.log(at) * np.log(at + 1)))


def window_cost(level: int, index: Any) -> Any:
    """The same of a window, as the levels' shares telescope too."""
    return time_cost(index) - math.log(4 / ((level + 4) * (level + 5)))


class Alarm(NamedTuple):
    row: int
    batch: int
    change_row: int
    change_batch: int


class _Peak(NamedTuple):
    """The most surprising window of some kind."""

    evidence: float
    end: int
    """The number of blocks up to its end."""
    direction: Floats
    """The weights of the scores in which it stands out."""


@dataclass(eq=False)
class WatchState:
    """All that a watch has learnt. Its size is fixed."""

    totals: Floats
    """Each score's sum of ranks, over all blocks."""
    snapshots: Floats
    """Levels x steps x (scores + marks): the totals before each level's latest steps."""
    witnesses: Floats
    """Levels x 2 x coordinates: the sum over the last whole window, and over the one under way."""
    witnessed: Floats
    """For each level, the sum of ranks along its witness, in the window under way."""
    n_blocks: int = 0
    evidence: float = 0.0
    """Minus the log of the smallest alpha at which there would have been an alarm."""
    alarm: Alarm | None = None

    @classmethod
    def empty(cls, width: int) -> "WatchState":
        snapshots = np.zeros((_LEVELS, _STEPS, width + 1 + _MARKS))
        return cls(np.zeros(width + 1), snapshots, np.zeros((_LEVELS, 2, width)), np.zeros(_LEVELS))

    def stored(self) -> tuple[dict[str, Any], dict[str, Floats]]:
        alarm = self.alarm and self.alarm._asdict()
        plain = {"n_spaced": self.n_blocks, "evidence": self.evidence, "alarm": alarm}
        return plain, {f"monitor_{name}": getattr(self, name) for name in _ARRAYS}

    @classmethod
    def restored(cls, held: dict[str, Any], arrays: dict[str, Floats]) -> "WatchState":
        return cls(
            **{name: arrays[f"monitor_{name}"] for name in _ARRAYS},
            n_blocks=held["n_spaced"],
            evidence=held["evidence"],
            alarm=held["alarm"] and Alarm(**held["alarm"]),
        )


def _scores(blocks: Floats) -> Floats:
    """Each coordinate, and the length of them all."""
    return np.column_stack([blocks, np.linalg.norm(blocks, axis=1)])


class Watch:
    """Half of its ``share`` of alpha goes to fixed scores, and half to witnesses that it learns."""

    def __init__(self, reference: Floats, alpha: float, share: float, state: WatchState) -> None:
        self.state, self._threshold, self._cost = state, -math.log(alpha), -math.log(share / 2)
        self._ranker, self._inflation = Ranker(_scores(reference)), leftover_inflation(reference)
        # A witness must owe nothing to the blocks among which it ranks.
        self._centre, self._spare = reference[::2].mean(axis=0), reference[1::2].copy()
        self._along: dict[int, Ranker] = {}

    def soonest(self) -> float:
        """The blocks that an alarm takes if every one of them lies beyond the whole reference."""
        count, scores = self._ranker.count, len(self.state.totals)
        for level in range(_LEVELS // 2):
            length = _STEPS * 2**level
            evidence = self._evidence(np.array([length * count / 2]), (count, length), level, 0)
            if evidence[0] - math.log(2 * scores) >= self._threshold:
                return length
        return math.inf

    def add(self, blocks: Floats, marks: NDArray[np.int64]) -> None:
        """``marks`` has each block's first row and its batch, then its last row and its batch."""
        while len(blocks):
            count = _SHORTEST_LEARNT - self.state.n_blocks % _SHORTEST_LEARNT
            self._step(blocks[:count], marks[:count])
            blocks, marks = blocks[count:], marks[count:]

    def _step(self, blocks: Floats, marks: NDArray[np.int64]) -> None:
        """Take in blocks that lie within one learnt window at every level."""
        state, first = self.state, self.state.n_blocks
        totals = np.vstack([state.totals, self._ranker(_scores(blocks))]).cumsum(axis=0)
        before = np.column_stack([totals[:-1], first + np.arange(len(blocks)), marks[:, :2]])
        earlier = state.snapshots.copy()
        peaks = [*self._slide(totals, before), *self._learn(blocks)]
        state.totals, state.n_blocks = totals[-1], first + len(blocks)
        state.evidence = max([state.evidence, *(peak.evidence for peak in peaks)])
        raised = [peak for peak in peaks if peak.evidence >= self._threshold]
        if raised and state.alarm is None:
            peak = min(raised, key=lambda peak: (peak.end, -peak.evidence))
            starts = np.vstack([*earlier, before[: peak.end - first]])
            began = _likeliest_start(starts, totals[peak.end - first], peak)
            row, batch = marks[peak.end - first - 1, 2:].tolist()
            state.alarm = Alarm(row, batch, *began)

    def _evidence(self, sums: Floats, sizes: tuple[int, int], level: int, index: Any) -> Floats:
        return surprise(sums, *sizes) / self._inflation - window_cost(level, index) - self._cost

    def _slide(self, totals: Floats, before: Floats) -> list[_Peak]:
        """Test each score, both ways, in every window that ends among these blocks."""
        first, count, peaks = self.state.n_blocks, len(before), []
        for level, held in enumerate(self.state.snapshots):
            step = 2**level
            begun, ends = -(-first // step), np.arange(first // step, (first + count) // step) + 1
            if begun * step > first + count:
                break
            starts = np.vstack([held, before[begun * step - first :: step]])
            held[:] = starts[-_STEPS:]
            ends = ends[ends >= _STEPS]
            if len(ends):
                sums = totals[ends * step - first] - starts[ends - begun, :-_MARKS]
                largest, sizes = np.abs(sums).max(axis=1), (self._ranker.count, _STEPS * step)
                evidence = self._evidence(largest, sizes, level, ends - _STEPS)
                evidence -= math.log(2 * sums.shape[1])
                # The first to pass the threshold raises the alarm, and the best sets the p-value.
                for at in {int((evidence >= self._threshold).argmax()), int(evidence.argmax())}:
                    direction = sums[at] * (np.abs(sums[at]) >= largest[at] / 2)
                    peaks.append(_Peak(float(evidence[at]), int(ends[at]) * step, direction))
        return peaks

    def _learn(self, blocks: Floats) -> list[_Peak]:
        """Test each window along the direction in which the one before it left the reference."""
        state, end, peaks = self.state, self.state.n_blocks + len(blocks), []
        state.witnesses[:, 1] += (blocks - self._centre).sum(axis=0)
        for level, (witness, coming) in enumerate(state.witnesses):
            length = _SHORTEST_LEARNT * 2**level
            if end < length:
                break
            if end > length:
                if level not in self._along:
                    self._along[level] = Ranker(self._spare @ witness[:, None])
                state.witnessed[level] += self._along[level](blocks @ witness[:, None]).sum()
            if end % length == 0:
                if end > length:
                    total, sizes = state.witnessed[level : level + 1], (len(self._spare), length)
                    evidence = self._evidence(total, sizes, level, end // length - 2)
                    peaks.append(_Peak(float(evidence[0]), end, np.append(witness, 0)))
                witness[:], coming[:], state.witnessed[level] = coming / length, 0, 0
                self._along.pop(level, None)
        return peaks


def _likeliest_start(starts: Floats, totals: Floats, peak: _Peak) -> tuple[int, int]:
    """The row and batch of the snapshot since which the ranks stand furthest out."""
    numbers, rows, batches = starts[:, -_MARKS:].T
    best = ((totals - starts[:, :-_MARKS]) @ peak.direction / np.sqrt(peak.end - numbers)).argmax()
    return int(rows[best]), int(batches[best])
