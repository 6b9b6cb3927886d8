"""The precision-recall curve of any number of scores, in bounded memory, and its plot."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from segtransfer._types import Array, PathLike
from segtransfer.io.atomic import atomic_path

_MAX_LEVELS = 1 << 18
_REPORTED_POINTS = 200
_SIGN = np.uint32(1 << 31)
_LARGEST = float(np.finfo(np.float32).max) / 2


@dataclass(frozen=True)
class ScoreCounts:
    """How many background and foreground voxels have each score.

    Scores are kept as float32 until there are more than 2**18 distinct ones; then they lose their
    last bits. The counts at every remaining threshold are still exact.
    """

    levels: Array = field(default_factory=lambda: np.empty(0, np.uint32))
    counts: Array = field(default_factory=lambda: np.empty((2, 0), np.int64))
    dropped_bits: int = 0

    @classmethod
    def of(cls, scores: Array, is_foreground: Array) -> "ScoreCounts":
        """Count scores, with NaN as the lowest."""
        finite = np.nan_to_num(scores.astype(np.float32), nan=-_LARGEST).clip(-_LARGEST, _LARGEST)
        bits = (finite + np.float32(0)).view(np.uint32)  # adding 0 turns -0 into 0
        keys = np.where(bits & _SIGN, ~bits, bits | _SIGN)  # integers in the order of the floats
        total = cls()
        for row, members in enumerate((~is_foreground, is_foreground)):
            ordered, dropped_bits = np.sort(keys[members]), 0
            while np.count_nonzero(ordered[1:] != ordered[:-1]) >= _MAX_LEVELS:
                ordered >>= 1
                dropped_bits += 1
            levels, found = np.unique(ordered, return_counts=True)
            counts = np.zeros((2, len(levels)), np.int64)
            counts[row] = found
            total += cls(levels, counts, dropped_bits)
        return total

    def __add__(self, other: Self) -> "ScoreCounts":
        dropped_bits = max(self.dropped_bits, other.dropped_bits)
        keys = np.concatenate([x.levels >> dropped_bits - x.dropped_bits for x in (self, other)])
        order = np.argsort(keys, kind="stable")
        keys = keys[order]
        if not len(keys):
            return self
        while len(starts := np.flatnonzero(np.r_[True, keys[1:] != keys[:-1]])) > _MAX_LEVELS:
            keys >>= 1
            dropped_bits += 1
        counts = np.concatenate([self.counts, other.counts], axis=1)[:, order]
        return ScoreCounts(keys[starts], np.add.reduceat(counts, starts, axis=1), dropped_bits)

    def sweep(self) -> tuple[Array, Array, Array]:
        """Return falling thresholds, and the false and true positives of ``score >= threshold``."""
        keys = self.levels[::-1] << self.dropped_bits
        thresholds = np.where(keys & _SIGN, keys ^ _SIGN, ~keys).view(np.float32)
        false, true = np.cumsum(self.counts[:, ::-1], axis=1)
        return thresholds, false, true

    def average_precision(self) -> float:
        """Return the precision averaged over the foreground voxels, or 0 if there are none."""
        _, false, true = self.sweep()
        return float(np.diff(true, prepend=0) @ (true / (true + false)) / max(true[-1], 1))

    def curve(self) -> dict[str, list[float]]:
        """Return a few hundred points of the curve, evenly spaced along it."""
        thresholds, false, true = self.sweep()
        precision, recall = true / (true + false), true / max(true[-1], 1)
        travelled = recall + np.r_[0, np.cumsum(np.abs(np.diff(precision)))]
        marks = np.linspace(travelled[0], travelled[-1], _REPORTED_POINTS)
        kept = np.unique(np.searchsorted(travelled, marks).clip(max=len(travelled) - 1))
        columns = {
            "threshold": thresholds,
            "precision": precision,
            "recall": recall,
            "false_positive_rate": false / max(false[-1], 1),
        }
        return {name: column[kept].tolist() for name, column in columns.items()}

    def operating_point(self, false_positive_rate: float) -> tuple[float, int, int]:
        """Return the lowest threshold within a rate, with its false and true positives."""
        thresholds, false, true = self.sweep()
        within = np.count_nonzero(false / max(false[-1], 1) <= false_positive_rate)
        if within == 0:
            return 2 * _LARGEST, 0, 0
        return float(thresholds[within - 1]), int(false[within - 1]), int(true[within - 1])


def write_curve(path: PathLike, result: Mapping[str, Any]) -> None:
    """Plot the precision-recall curve of ``evaluate``'s result, with its two operating points."""
    from matplotlib.figure import Figure

    curve, point = result["curve"], result["at_false_positive_rate"]
    figure = Figure(figsize=(5, 5), layout="constrained")
    axes = figure.subplots()
    axes.plot(
        [0, *curve["recall"]],
        [curve["precision"][0], *curve["precision"]],
        label=f"scores: average precision {result['average_precision']:.3f}",
    )
    for values, marker, name in [
        (result, "o", "mask"),
        (point, "s", f"false-positive rate {point['false_positive_rate']:.2g}"),
    ]:
        label = f"{name}: F1 {values['f1']:.3f}"
        axes.plot(values["recall"], values["precision"], marker, label=label, clip_on=False)
    axes.set(xlabel="Recall", ylabel="Precision", xlim=(0, 1), ylim=(0, 1.02), aspect="equal")
    axes.grid(alpha=0.3)
    axes.legend(loc="best")
    with atomic_path(Path(path)) as temporary:
        figure.savefig(temporary, format=Path(path).suffix.lower()[1:], dpi=150)
