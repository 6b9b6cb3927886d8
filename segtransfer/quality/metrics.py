"""Score a mask against the truth, one tile at a time."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from segtransfer._errors import InputError
from segtransfer._types import Array, Progress, Region
from segtransfer.quality.curve import ScoreCounts
from segtransfer.quality.truth import MaskAndTruth
from segtransfer.tiles.sweep import Volume, sweep_grid
from segtransfer.tiles.workers import Runner


def score_mask(
    pair: MaskAndTruth,
    false_positive_rate: float,
    objects: bool,
    workers: int | None,
    progress: Progress,
) -> dict[str, Any]:
    """Return the scores that ``evaluate`` describes."""
    grid, size = sweep_grid(pair.shape), len(pair.class_names) + 1
    confusion, ranked = np.zeros((size, size), np.int64), ScoreCounts()
    with Runner(workers, progress) as runner:
        tiles = ((frame, tile) for frame in range(pair.frames) for tile in grid)
        count = partial(_count_tile, pair)
        for counts in runner.map("Comparing", count, tiles, pair.frames * len(grid)):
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
    if pair.scores is not None:
        result |= _ranking_scores(ranked, result, false_positive_rate)
    return result


def _count_tile(pair: MaskAndTruth, place: tuple[int, Region]) -> tuple[Array, ScoreCounts]:
    """Return the counts by true and predicted class, and those by score."""
    frame, tile = place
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


def _object_scores(pair: MaskAndTruth, runner: Runner) -> dict[str, Any]:
    from segtransfer.quality.matching import Objects, match_objects

    def objects_of(labels: Any, read: Callable[[Region, int], Array], frame: int) -> Objects:
        has_ids = getattr(labels, "has_object_ids", False)
        ids = Volume(labels.read_ids, pair.shape, frame) if has_ids else None
        return Objects(Volume(read, pair.shape, frame), ids)

    counts = np.zeros(3, int)
    for frame in range(pair.frames):
        mask = objects_of(pair.mask, pair.read_mask, frame)
        truth = objects_of(pair.truth, pair.read_truth, frame)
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
