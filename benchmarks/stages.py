"""Where one core's time goes in a tile, and how near the largest stages are to the hardware."""

import cProfile
import logging
import pstats
import timeit

import numpy as np
from commands import adapted
from protocol import part, whole

from segtransfer import open_image
from segtransfer.tiles.workers import single_threaded_blas

STAGES = {
    "image statistics": ("statistics.py", "_best_channel"),
    "reading and resampling": ("resampled.py", "pixels"),
    "features": (None, "extract"),
    "projection": ("projection.py", "planes"),
    "scoring": ("classifier.py", "score"),
    "clean-up": ("cleanup.py", "cleaned_log_odds"),
    "full resolution": ("segmenter.py", "_at_full_resolution"),
}


def best(work):
    return min(timeit.repeat(work, number=1, repeat=5))


def profile(model, path):
    def segment():
        image = open_image(path)
        segmenter = model.segmenter(image)
        segmenter.compute(0, whole(image))
        return np.prod(segmenter.resampled(0).shape)

    grid_points, profiler = segment(), cProfile.Profile()
    profiler.runcall(segment)
    stats = pstats.Stats(profiler)
    times = {
        stage: sum(
            row[3]
            for (file, _, function), row in stats.stats.items()
            if function == name and file.endswith(module or "")
        )
        for stage, (module, name) in STAGES.items()
    }
    return grid_points, times, stats.total_tt


def main():
    logging.disable(logging.WARNING)
    square, large = np.ones((1500, 1500), np.float32), np.ones((2, 2**25), np.float32)
    with single_threaded_blas():
        gemm = 2 * len(square) ** 3 / best(lambda: square @ square)
        bandwidth = large.nbytes / best(lambda: np.copyto(*large))
        print(f"One core: GEMM {gemm / 1e9:.0f} GFLOP/s, memory copy {bandwidth / 1e9:.0f} GB/s")
        for source, target in (("cdeep3m", "epfl"), ("chase", "stare")):
            model = adapted(part(source), part(target))
            grid_points, times, total = profile(model, part(target).entries[0].image)
            shares = ", ".join(f"{stage} {taken / total:.0%}" for stage, taken in times.items())
            flops = (
                2
                * grid_points
                * model.classifier.machines[0].expansion.vectors.size
                / times["scoring"]
            )
            written = 4 * grid_points * model.extractors.count / times["features"]
            print(f"{model.recipe.name}, {total:.2f} s: {shares}")
            print(f"  scoring: {flops / gemm:.0%} of the GEMM rate")
            print(f"  features: their table comes at {written / bandwidth:.0%} of the bandwidth")


if __name__ == "__main__":
    main()
