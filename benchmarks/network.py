"""The network alone on one core, beside a matrix product of as many operations."""

import timeit

import numpy as np
from commands import learnt_model

from segtransfer import load_model
from segtransfer.tiles.workers import single_threaded_blas

SIDE, SLICES = 480, 4  # grid points, as in a tile with its halo


def best(work):
    return min(timeit.repeat(work, number=1, repeat=7))


def operations(architecture, points):
    """Count the convolutions' multiplications and additions."""
    total = 0
    for name, layer in architecture.layers().items():
        level = {"stem": 0, "head": 0, "bottom": len(architecture.widths) - 1}.get(name)
        level = int(name[-1]) if level is None else level
        total += 2 * layer.inputs * layer.outputs * layer.kernel**2 * points / 4**level
    return total


def measure() -> list[dict]:
    network = load_model(learnt_model()).student.network.unet
    side = SIDE * network.architecture.pool
    pixels = np.random.default_rng(0).standard_normal((1, SLICES, side, side), np.float32)
    inner = (slice(0, SLICES), slice(0, SIDE), slice(0, SIDE))
    square, count = (
        np.ones((1500, 1500), np.float32),
        operations(network.architecture, SLICES * SIDE**2),
    )
    with single_threaded_blas():
        gemm = 2 * len(square) ** 3 / best(lambda: square @ square)
        ours = best(lambda: list(network.extract(pixels, inner, 1.0)))
    return [
        {
            "work": "the network alone, one core",
            "peer": "GEMM",
            "ours_s": ours,
            "peer_s": count / gemm,
            "target": 0.5,
            "note": f"{count / ours / 1e9:.0f} against {gemm / 1e9:.0f} GFLOP/s",
        }
    ]
