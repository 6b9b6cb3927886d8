"""Pick the points whose labels would teach the model most."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from segtransfer._types import Array
from segtransfer.classifier.classifier import Machine
from segtransfer.features.morphology import dilate, erode
from segtransfer.learn.kernels import squared_distances
from segtransfer.recipes.recipe import Recipe
from segtransfer.samples.patches import Frame, Patch
from segtransfer.tiles.threads import map_bounded, single_threaded_blas

_UNCERTAIN_SHARE = 0.03
_CANDIDATES = 600
_NOISE = 0.15
_EDGE_CONTRAST = 1.0  # in scores, over 3x3 cells
_SPACING = 8  # cells


class _Candidates(NamedTuple):
    """``places`` are image, t, z, y and x; ``cell_size`` is in voxels."""

    places: Array
    cell_size: Array
    cells: Array
    certainty: Array


def suggest_points(
    frames: Sequence[Frame],
    patches: Sequence[Patch],
    recipe: Recipe,
    machine: Machine,
    known: tuple[Array, Array],
    count: int,
    seed: int,
) -> Array:
    """Return up to ``count`` places as (image, t, z, y, x), the most useful first.

    ``known`` gives the places to keep away from, and the features that have labels already. Of the
    cells nearest to the decision boundary, each pick is the one that tells most about the others.
    """
    found = list(map_bounded(lambda p: _candidates(frames[p.frame], p, machine), patches))
    owners = np.repeat(np.arange(len(patches)), [len(part.cells) for part in found])
    candidates = _Candidates(*map(np.concatenate, zip(*found, strict=True)))
    wanted = max(_UNCERTAIN_SHARE * sum(patch.piece.valid.sum() for patch in patches), 30 * count)
    rows = np.argsort(candidates.certainty, kind="stable")[: int(wanted)]
    rows = np.sort(np.random.default_rng(seed).permutation(rows)[: max(_CANDIDATES, 2 * count)])
    places, cell_size, cells, _ = (column[rows] for column in candidates)
    features = [
        patch.piece.samples(cells[owners[rows] == number], recipe.kind.count)
        for number, patch in enumerate(patches)
    ]

    def crowding(place: Array) -> Array:
        """0 far from the place, 1 near it, and more at it."""
        offset = np.abs(places - place)
        near = (offset[:, 2:] <= _SPACING * cell_size).all(axis=1) & ~offset[:, :2].any(axis=1)
        return near + 1e9 * ~offset.any(axis=1)

    crowded = np.sum([np.zeros(len(places)), *map(crowding, known[0])], axis=0)
    picks: list[Array] = []
    with single_threaded_blas():
        samples = machine.projection(np.concatenate(features))
        covariance = _unexplained(samples, machine.projection(known[1][-1000:]), machine)
        while len(picks) < count and (crowded < 1e9).any():
            gain = np.square(covariance).sum(axis=0) / (covariance.diagonal() + _NOISE)
            best = int(np.argmax(np.where(crowded < 1e9, (gain + 1e-9) / (1 + 100 * crowded), -1)))
            picks.append(places[best])
            crowded += crowding(places[best])
            row = covariance[best]
            covariance = covariance - np.outer(row, row / (row[best] + _NOISE))
    return np.array(picks, np.int64).reshape(-1, 5)


def _candidates(frame: Frame, patch: Patch, machine: Machine) -> _Candidates:
    piece, working = patch.piece, frame.working
    scores = piece.per_cell(machine.score(machine.projection.planes(piece.rows.table)))
    first, second = np.zeros_like(scores[0]), np.full_like(scores[0], -np.inf)
    for plane in scores:
        first, second = np.maximum(first, plane), np.maximum(second, np.minimum(first, plane))
    certainty = first - second
    # Where sure foreground meets sure background, nobody can say which one a pixel is.
    top = scores.max(axis=0)
    contrast = np.minimum(dilate(top, (0, 1, 1)), -erode(top, (0, 1, 1)))
    certainty += 10 * (2 * contrast > _EDGE_CONTRAST)
    cells = np.flatnonzero(piece.valid)
    most = min(max(len(cells) // 5, 1000), len(cells))
    cells = np.sort(cells[np.argpartition(certainty.ravel()[cells], most - 1)[:most]])
    corner = [part.start for part in piece.region]
    voxels = working.voxels_of(np.column_stack(np.unravel_index(cells, top.shape)) + corner)
    return _Candidates(
        np.column_stack([np.tile([frame.image, working.frame], (len(cells), 1)), voxels]),
        np.tile(np.divide(working.step, (working.depth or 1, 1, 1)), (len(cells), 1)),
        cells,
        certainty.ravel()[cells],
    )


def _unexplained(samples: Array, labelled: Array, machine: Machine) -> Array:
    """Return the covariance that a Gaussian process has left after seeing the labelled samples."""
    both, seen = np.concatenate([labelled, samples]), len(labelled)
    gram = np.exp(-squared_distances(both, both) / (2 * machine.expansion.sigma**2))
    explained = np.linalg.solve(gram[:seen, :seen] + _NOISE * np.eye(seen), gram[:seen, seen:])
    return gram[seen:, seen:] - gram[seen:, :seen] @ explained
