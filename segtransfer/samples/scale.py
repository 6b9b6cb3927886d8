"""Find from the marks the scale at which a user's structure is best seen."""

from dataclasses import replace

import numpy as np

from segtransfer._types import Array, Progress
from segtransfer.features.extractor import Extractors
from segtransfer.preprocess.calibration import FINEST_SCALE, SCALES, Calibration
from segtransfer.samples.calibrated import CalibratedImages
from segtransfer.samples.domain import Labelled
from segtransfer.samples.patches import domain_statistics
from segtransfer.samples.points import compute_point_features
from segtransfer.svm.kernels import Kernel

_FEWEST_MARKS = 16  # fewer cannot tell two scales apart
_MOST_MARKS = 200  # more would only take longer
_KERNEL = Kernel("rbf", 1.0)  # for features of total variance 1
_NOISE = 0.2  # the ridge of the regression
_CLEAR_GAIN = 2.0  # standard errors
_LEAST_GAIN = 0.35  # of the error; clicks lie where this scale fails, which flatters any other
_LEAST_STEP = 1.4  # to the finest scale; a smaller one is not worth encoding the images again


def scale_from_marks(
    calibrated: CalibratedImages, marks: Labelled, progress: Progress
) -> Calibration:
    """Halve or double the scale while that clearly predicts left-out marks better.

    Only the recipe's first extractor judges, since an encoder would take a minute.
    """
    recipe, start = calibrated.recipe, calibrated.calibration
    marks = marks[np.lexsort(marks.places.T)[:: len(marks) // (_MOST_MARKS + 1) + 1]]
    if len(marks) < _FEWEST_MARKS or np.ptp(marks.labels) == 0:
        return start
    filters = Extractors(tuple(recipe.extractors()[:1]))

    def errors_at(calibration: Calibration) -> Array:
        trial = calibrated.recalibrated(calibration)
        unlabelled = domain_statistics(trial.frames, recipe, filters, progress)[0]
        features = compute_point_features(marks, trial.resampled, filters, progress).features
        standard = (features - unlabelled.mean(axis=0)) / (unlabelled.std(axis=0) + 1e-6)
        return _left_out_errors(np.nan_to_num(standard) / np.sqrt(filters.count), marks.labels)

    best, errors = start, errors_at(start)
    for factor in (0.5, 2):
        while FINEST_SCALE * _LEAST_STEP / 2 < best.scale * factor < SCALES[1]:
            trial = replace(best, scale=max(best.scale * factor, FINEST_SCALE))
            gains = errors - (found := errors_at(trial))
            chance = _CLEAR_GAIN * gains.std() / np.sqrt(len(gains))
            if gains.mean() <= max(chance, _LEAST_GAIN * errors.mean()):
                break
            best, errors = trial, found
        if best is not start:
            break
    return best


def _left_out_errors(samples: Array, labels: Array) -> Array:
    """Return each mark's squared error, in a kernel ridge regression on all the others."""
    inverse = np.linalg.inv(_KERNEL(samples, samples) + 1 + _NOISE * np.eye(len(samples)))
    classes = labels[:, None] == np.unique(labels)
    return np.square(inverse @ classes / inverse.diagonal()[:, None]).sum(axis=1)
