"""Turn clusters of voxels into connected regions."""

import numpy as np

from segtransfer._jit import jit
from segtransfer._lanes import Index
from segtransfer._types import Array


def connect(clusters: Array, block: Array, min_size: int) -> Array:
    """Return face-connected regions labelled from 0 with no gaps.

    A cluster's largest piece stays, and so does any piece of ``min_size`` voxels. Each other piece
    joins the touching region that is nearest in mean grey value.
    """
    _, height, width = clusters.shape
    flat = clusters.ravel()
    pieces, parents = np.empty(flat.size, np.int32), np.empty(flat.size, np.int32)
    count = _label_pieces(flat, height, width, pieces, parents)
    del parents
    sizes, sums, owners = np.zeros(count, np.int64), np.zeros(count), np.empty(count, np.int32)
    _measure(pieces, flat, block.ravel(), sizes, sums, owners)

    largest = np.zeros(owners.max() + 1, np.int64)
    np.maximum.at(largest, owners, sizes * count + np.arange(count))  # the index breaks ties
    kept = sizes >= min_size
    kept[largest[largest > 0] % count] = True
    homes = np.where(kept, np.arange(count), -1).astype(np.int32)
    means = (sums / sizes).astype(np.float32)
    strays = np.flatnonzero((~kept).take(pieces))
    while len(strays):  # a piece that touches only strays waits for the next round
        choices, gaps = homes.copy(), np.full(count, np.inf, np.float32)
        _choose_homes(pieces, height, width, strays, means, homes, choices, gaps)
        homes = choices
        strays = strays[homes[pieces[strays]] < 0]
    numbers = np.cumsum(kept, dtype=np.int32) - 1
    return numbers[homes].take(pieces).reshape(clusters.shape)


@jit(_nrt=False)
def _root(parents: Array, run: Index) -> Index:
    while parents[np.uint64(run)] != run:
        parents[np.uint64(run)] = parents[np.uint64(parents[np.uint64(run)])]
        run = parents[np.uint64(run)]
    return run


@jit()
def _label_pieces(clusters: Array, height: int, width: int, pieces: Array, parents: Array) -> int:
    """Number the runs along x, unite those that touch, and return the count of pieces."""
    contacts = np.empty(width + 1, np.int64)
    runs = 0
    for row in range(len(clusters) // width):
        start = row * width
        previous = -1
        for i in range(start, start + width):
            runs += clusters[np.uint64(i)] != previous
            previous = clusters[np.uint64(i)]
            pieces[np.uint64(i)] = runs - 1
        for run in range(pieces[start], runs):
            parents[np.uint64(run)] = run
        for back in (width if row % height else 0, height * width if row >= height else 0):
            if back == 0:
                continue
            # Contacts are listed without branching, because where they start is unpredictable.
            found, previous = 0, -1
            for i in range(start, start + width):
                cluster = clusters[np.uint64(i)]
                shared = cluster | -np.int64(cluster != clusters[np.uint64(i - back)])
                contacts[np.uint64(found)] = i
                found += (shared >= 0) & (shared != previous)
                previous = shared
            for contact in range(found):
                i = contacts[contact]
                here = _root(parents, np.int64(pieces[np.uint64(i)]))
                there = _root(parents, np.int64(pieces[np.uint64(i - back)]))
                parents[np.uint64(max(here, there))] = min(here, there)
    count = 0
    for run in range(runs):  # a parent precedes its children, so it is already renumbered
        if parents[run] == run:
            parents[run] = count
            count += 1
        else:
            parents[run] = parents[np.uint64(parents[run])]
    for i in range(len(pieces)):
        pieces[i] = parents[np.uint64(pieces[i])]
    return count


@jit(_nrt=False)
def _measure(
    pieces: Array, clusters: Array, grey: Array, sizes: Array, sums: Array, owners: Array
) -> None:
    for i in range(len(pieces)):
        piece = np.uint64(pieces[i])
        sizes[piece] += 1
        sums[piece] += grey[i]
        owners[piece] = clusters[i]


@jit(_nrt=False)
def _choose_homes(
    pieces: Array,
    height: int,
    width: int,
    strays: Array,
    means: Array,
    homes: Array,
    choices: Array,
    gaps: Array,
) -> None:
    area = height * width
    for stray in range(len(strays)):
        i = strays[stray]
        piece, x, in_plane = pieces[i], i % width, i % area
        for offset, exists in (
            (-1, x > 0),
            (1, x < width - 1),
            (-width, in_plane >= width),
            (width, in_plane < area - width),
            (-area, i >= area),
            (area, i < len(pieces) - area),
        ):
            home = homes[pieces[i + offset]] if exists else -1
            if home >= 0:
                gap = abs(means[home] - means[piece])
                if gap < gaps[piece] or choices[piece] < 0:
                    choices[piece], gaps[piece] = home, gap
