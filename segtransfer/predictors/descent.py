"""Score tiles that follow each other along z, and the slices that two of them share only once."""

from collections.abc import Iterator

from segtransfer._types import Array, Region
from segtransfer.predictors.predictor import Predictor
from segtransfer.preprocess.resampled import FeatureBlock, ResampledImage


class Descent:
    """A ``Scored`` for one thread, of a predictor that scores one slice at a time."""

    def __init__(self, predictor: Predictor, resampled: ResampledImage) -> None:
        # Voxels are interpolated from one slice more on either side.
        self._predictor, self._shared = predictor, 2 * (predictor.scores_halo(resampled)[0] + 1)
        self._resampled, self._reading_on = resampled, resampled.reading_on()
        self._kept: list[tuple[FeatureBlock, Array]] = []

    def __call__(
        self, resampled: ResampledImage, region: Region
    ) -> Iterator[tuple[FeatureBlock, Array]]:
        (slices, *plane), z = region, region[0].start
        # The surroundings of a click, or a coarser grid, must not end the descent.
        if resampled is not self._resampled or slices.stop - z <= self._shared:
            yield from self._predictor.scored(resampled, region)
            return
        kept, self._kept = self._kept, []
        for block, scores in kept:
            if block.region == (slice(z, z + 1), *plane):
                yield block, scores
                z += 1
        rest = (slice(z, slices.stop), *plane)
        for block, scores in self._predictor.scored(self._reading_on, rest):
            if block.region[0].start >= slices.stop - self._shared:
                self._kept.append((block, scores))
            yield block, scores
