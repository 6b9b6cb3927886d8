"""What one ``train`` or ``adapt`` call learns from: calibrated images, and every kind of label."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from segtransfer._cache import computed_once
from segtransfer._types import Array, Progress
from segtransfer.features.extractor import Extractors
from segtransfer.io.images.image import Image
from segtransfer.preprocess.calibration import Calibration
from segtransfer.recipes.recipe import Recipe
from segtransfer.samples.calibrated import CalibratedImages, Frame, give_same_features
from segtransfer.samples.dense import Annotated, draw_dense
from segtransfer.samples.domain import Labelled
from segtransfer.samples.patches import domain_statistics
from segtransfer.samples.points import compute_point_features, merge_points, thin_points

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class LabelledImages:
    """Each kind of sample is drawn once, when it is first asked for. Places number the images.

    Attributes
    ----------
    points
        Clicks and scribbles, with no features yet.
    annotations
        Each image's dense labels, or none at all.
    earlier
        The marks that a model has on these images, with their features under this calibration.
    """

    calibrated: CalibratedImages
    extractors: Extractors
    points: Labelled
    annotations: Sequence[Annotated]
    earlier: Labelled
    seed: int
    progress: Progress

    @property
    def images(self) -> Sequence[Image]:
        return self.calibrated.images

    @property
    def recipe(self) -> Recipe:
        return self.calibrated.recipe

    @property
    def calibration(self) -> Calibration:
        return self.calibrated.calibration

    def recalibrated(self, calibration: Calibration) -> "LabelledImages":
        if calibration == self.calibration:
            return self
        changed = replace(self, calibrated=self.calibrated.recalibrated(calibration))
        if give_same_features(calibration, self.calibration):
            return changed
        return replace(changed, points=self.earlier.joined(self.points), earlier=self.earlier[:0])

    def for_one_image(self, number: int, calibration: Calibration) -> "LabelledImages":
        points = self.points[self.points.places[:, 0] == number]
        points.places[:, 0] = 0
        one = slice(number, number + 1)
        return replace(
            self,
            calibrated=CalibratedImages(self.images[one], self.recipe, calibration),
            points=points,
            annotations=self.annotations[one],
            earlier=self.earlier[:0],
        )

    def with_filters_only(self) -> "LabelledImages":
        """Keep only the first extractor, for a quick look that an encoder would slow down."""
        return replace(self, extractors=Extractors(self.extractors.parts[:1]))

    @computed_once
    def labelled_frames(self) -> list[Frame]:
        """A sample of the fully labelled frames, and every frame that has a window."""
        annotations = self.annotations
        frames = [one for one in self.calibrated.frames if annotations[one.image].boxes is None]
        for number, annotated in enumerate(annotations):
            times = sorted({t for t, _ in annotated.boxes or ()})
            frames += [self.calibrated.frame(number, t) for t in times]
        return frames

    @computed_once
    def dense_samples(self) -> Labelled:
        if not self.annotations or not self.labelled_frames:
            return Labelled.none(self.extractors.count)
        # Objects are larger or smaller in other tissue, so they are shown in several sizes.
        sizes = [
            self.calibrated.frame(number, resampled.frame, zoom)
            for zoom in self.recipe.samples.scales
            for number, resampled in self.labelled_frames
        ]
        return draw_dense(
            sizes, self.annotations, self.recipe, self.extractors, self.seed, self.progress
        )

    @computed_once
    def marks(self) -> Labelled:
        """The points that a fit takes, with their features."""
        resampled = self.calibrated.resampled
        points = merge_points(self.points[:0], thin_points(self.points, resampled, self.seed))
        points = compute_point_features(points, resampled, self.extractors, self.progress)
        is_blank = np.isnan(points.features[:, 0])
        if lost := int(np.count_nonzero(points.labels[is_blank])):
            logger.warning(
                "%d foreground points lie on blank parts or outside the field of view, which are "
                "always background; they are left out.",
                lost,
            )
        return points[~is_blank]

    @computed_once
    def statistics(self) -> tuple[Array, Array]:
        """A domain's ``unlabelled`` and ``drift``."""
        frames = self.calibrated.frames
        return domain_statistics(frames, self.recipe, self.extractors, self.progress)
