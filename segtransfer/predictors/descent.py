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
        # The one slice around a click, or a coarser grid, must not end the descent.
        if resampled is not self._resampled or region[0].stop == region[0].start + 1:
            yield from self._predictor.scored(resampled, region)
            return
        earlier, self._kept = self._kept, []
        for block, scores in self._going_on(earlier, region):
            # The blanks that a block is near may lie in slices that the next tile lacks.
            if block.region[0].start >= region[0].stop - self._shared and not block.near_blanks:
                self._kept.append((block, scores))
            yield block, scores

    def _going_on(
        self, earlier: list[tuple[FeatureBlock, Array]], region: Region
    ) -> Iterator[tuple[FeatureBlock, Array]]:
        (slices, *plane), z = region, region[0].start
        for block, scores in earlier:
            if z < slices.stop and block.region == (slice(z, z + 1), *plane):
                yield block, scores
                z += 1
        if z < slices.stop:
            yield from self._predictor.scored(self._reading_on, (slice(z, slices.stop), *plane))
