"""A small tile source for the job's tests. Other processes load this file by its path."""

import os
import time
from pathlib import Path

import numpy as np
from scipy import ndimage

from segtransfer import open_image
from segtransfer._grid import grow, relative, whole
from segtransfer.jobs.record import is_same_work, provenance, recorded_in
from segtransfer.tiles.source import OWN_SCORES, Framing, Layer


def is_finished(output, source):
    """Whether a file records that it is all of a source's result, as a batch asks of it."""
    return is_same_work(recorded_in(output), provenance(source, whole(source.image.spatial_shape)))


class Smoother:
    """Thresholds a 3x3x3 maximum filter, which is exact and needs a halo."""

    class_names = ("=blob",)
    measures = "shapes"
    parting = "shape"
    tile_bytes = 10**6

    def __init__(self, image, threshold=0.5, tile_shape=(4, 16, 16), log=None, stall_at=None):
        self.image, self.threshold, self.tile_shape = open_image(image), threshold, tile_shape
        self.identity = f"{threshold}-{self.image.fingerprint()}"
        self.metadata = {"threshold": threshold}
        self.layers = {
            "mask": Layer(np.uint8),
            "scores": Layer(np.float32),
            "uncertainty": Layer(np.float32),
            OWN_SCORES: Layer(np.float32),
        }
        self.log, self.stall_at = log, stall_at

    def __setstate__(self, state):
        self.__dict__.update(state)
        self.note("loaded")

    def note(self, event):
        if self.log:
            with Path(f"{self.log}.{event}").open("a") as file:
                file.write(f"{os.getpid()}\n")

    def voxels_in_view(self, frame, region):
        return None

    def framing(self, region, has_blanks):
        return Framing()

    def content(self, frame, region):
        return region

    def prefetch(self, frame, region):
        self.image.prefetch(region, frame)

    def descending(self, frame):
        return None

    def compute(self, frame, region):
        is_stalling = tuple(part.start for part in region) == self.stall_at
        if is_stalling and not Path(f"{self.log}.stalled").exists():
            self.note("stalled")
            time.sleep(120)  # until the test kills this process
        self.note("computed")
        outer = grow(region, 1, self.image.spatial_shape)
        scores = self.scores_of(self.image.read(outer, frame)[0])[relative(region, outer)]
        mask = (scores > self.threshold).astype(np.uint8)
        layers = {"mask": mask, "scores": scores, "uncertainty": 1 - np.abs(2 * scores - 1)}
        return layers | {OWN_SCORES: scores * mask}

    @staticmethod
    def scores_of(pixels):
        return ndimage.maximum_filter(pixels, 3, mode="nearest") / np.float32(255)


def blobs(shape=(12, 40, 50)):
    rng = np.random.default_rng(0)
    return (rng.integers(0, 100, shape) + 150 * (rng.random(shape) < 0.004)).astype(np.uint8)
