"""Score a mask against the truth, one tile at a time."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from segtransfer._errors import InputError
from segtransfer._types import Array, Progress, Region, no_progress
from segtransfer.evaluation.comparison import Comparison, open_comparison
from segtransfer.evaluation.curve import ScoreCounts
from segtransfer.tiles.runner import Runner
from segtransfer.tiles.volume import Volume, sweep_grid


def evaluate(
    mask: Any,
    truth: Any,
    *,
    within: Any = None,
    scores: Any = None,
    image: Any = None,
    classes: Any = None,
    false_positive_rate: float = 0.02,
    objects: bool = True,
    workers: int | None = None,
    progress: Progress = no_progress,
) -> dict[str, Any]:
    """Compare a mask with the truth, streaming both.

    Parameters
    ----------
    mask, truth
        Paths, arrays or images of one shape, with 0 for background.
    within
        A mask of the voxels that count, such as a retina's field of view.
    scores
        Higher for foreground: probabilities, or any other scale.
    image
        Only lends its axes to arrays and files that do not name theirs.
    classes
        Names for the truth's values, as for ``train``. Without them, a mask that we wrote lends its
        own; otherwise all non-zero values are one class.
    objects
        Whether to match connected objects too, which takes three more passes.

    Returns
    -------
    dict
        JSON values. ``tp fp fn tn precision recall f1 iou`` set all foreground against background.
        ``classes`` has the same for each of several classes. ``objects`` has ``tp fp fn precision
        recall f1`` for objects matched at an IoU above 0.5. Scores add ``average_precision``,
        ``curve``, and ``at_false_positive_rate``, with the lowest ``threshold`` that keeps
        ``score >= threshold`` within that rate. A ratio of 0 to 0 is 0, except that an empty mask
        scores 1 against an empty truth.
    """
    if not 0 <= false_positive_rate <= 1:
        raise InputError(
            f"The false-positive rate is {false_positive_rate}, but a fraction from 0 to 1 is "
            "needed; write 2 % as 0.02."
        )
    pair = open_comparison(mask, truth, within=within, scores=scores, image=image, classes=classes)
    grid, size = sweep_grid(pair.shape), len(pair.class_names) + 1
    confusion, ranked = np.zeros((size, size), np.int64), ScoreCounts()
    with Runner(workers, progress) as runner:
        tiles = ((frame, tile) for frame in range(pair.frames) for tile in grid)
        for counts in runner.map("Comparing", _TileCounter(pair), tiles, pair.frames * len(grid)):
            confusion += counts[0]
            ranked += counts[1]
        if not confusion.any():
            raise InputError(
                "The mask of the voxels to score is 0 everywhere; mark those that count with a "
                "non-zero value, or leave it out."
            )
        result = _voxel_scores(confusion, np.arange(size) > 0)
        if size > 2:
            result["classes"] = {
                name: _voxel_scores(confusion, np.arange(size) == value)
                for value, name in enumerate(pair.class_names, 1)
            }
        if objects:
            result["objects"] = _object_scores(pair, runner)
    if scores is not None:
        result |= _ranking_scores(ranked, result, false_positive_rate)
    return result


@dataclass(frozen=True)
class _TileCounter:
    pair: Comparison

    def __call__(self, place: tuple[int, Region]) -> tuple[Array, ScoreCounts]:
        """Return the counts by true and predicted class, and those by score."""
        pair, (frame, tile) = self.pair, place
        counted = pair.counted(tile, frame)
        mask, truth = pair.read_mask(tile, frame)[counted], pair.read_truth(tile, frame)[counted]
        size, either = len(pair.class_names) + 1, (mask | truth) != 0
        confusion = np.bincount(truth[either] * np.intp(size) + mask[either], minlength=size**2)
        confusion[0] = mask.size - confusion.sum()
        ranked = ScoreCounts()
        if pair.scores is not None:
            ranked = ScoreCounts.of(pair.read_scores(tile, frame)[counted], truth != 0)
        return confusion.reshape(size, size), ranked


def _voxel_scores(confusion: Array, is_positive: Array) -> dict[str, Any]:
    tp = int(confusion[is_positive][:, is_positive].sum())
    fp, fn = int(confusion[:, is_positive].sum()) - tp, int(confusion[is_positive].sum()) - tp
    return _scores(tp, fp, fn, int(confusion.sum()) - tp - fp - fn)


def _scores(tp: int, fp: int, fn: int, tn: int) -> dict[str, Any]:
    def ratio(part: int, total: int) -> float:
        return part / total if total else float(tp + fp + fn == 0)

    return {
        "tp": tp,
        "fp": fp,
        "fn": fn,
        "tn": tn,
        "precision": ratio(tp, tp + fp),
        "recall": ratio(tp, tp + fn),
        "f1": ratio(2 * tp, 2 * tp + fp + fn),
        "iou": ratio(tp, tp + fp + fn),
    }


def _object_scores(pair: Comparison, runner: Runner) -> dict[str, Any]:
    from segtransfer.evaluation.matching import match_objects

    counts = np.zeros(3, int)
    for frame in range(pair.frames):
        mask, truth = (Volume(r, pair.shape, frame) for r in (pair.read_mask, pair.read_truth))
        counts += match_objects(mask, truth, runner)
    matched, found, true = counts.tolist()
    scores = _scores(matched, found - matched, true - matched, 0)
    return {name: value for name, value in scores.items() if name not in ("tn", "iou")}


def _ranking_scores(ranked: ScoreCounts, voxels: dict[str, Any], rate: float) -> dict[str, Any]:
    threshold, fp, tp = ranked.operating_point(rate)
    positives, negatives = voxels["tp"] + voxels["fn"], voxels["fp"] + voxels["tn"]
    return {
        "average_precision": ranked.average_precision(),
        "at_false_positive_rate": {
            "false_positive_rate": rate,
            "threshold": threshold,
            **_scores(tp, fp, positives - tp, negatives - fp),
        },
        "curve": ranked.curve(),
    }
