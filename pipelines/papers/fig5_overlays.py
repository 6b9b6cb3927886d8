"""Fig. 5: the errors of three classifiers on the first test image, with 10 % in the target.

Each is thresholded at a false-positive rate of 0.02. True positives are red, false positives green
and false negatives blue. The figure shows the data set's own image: mind its terms before sharing.
"""

import numpy as np
from centrelines import add_target_option, entries, pixel_table, read_pixels, target_of
from comparison import OURS, draw_training_set, methods
from experiment import options, run, save
from matplotlib.figure import Figure

from segtransfer.quality.overlay import overlay_colours

FALSE_POSITIVE_RATE, PERCENT = 0.02, 10
SHOWN = ("Reference only", "Target only", OURS)


def main(arguments):
    rng = np.random.default_rng(arguments.seed)
    folder, name = target_of(arguments)
    reference = pixel_table(arguments.data, "deepneurite", "train", rng)
    training = draw_training_set(reference, pixel_table(folder, name, "train", rng), PERCENT, rng)
    candidates = methods(*training, arguments.seed)
    pixels = read_pixels(entries(folder, name, "test")[0], dark=True)
    truth = pixels.centreline & pixels.used

    figure, rows = Figure(figsize=(19.5, 6.2), layout="constrained"), []
    for method, axes in zip(SHOWN, figure.subplots(1, len(SHOWN)), strict=True):
        estimator, data = candidates[method]
        scores = np.full(truth.shape, -np.inf)
        scores[pixels.used] = estimator.fit(*data).decision_function(pixels.features[pixels.used])
        background = scores[pixels.used & ~truth]
        threshold = np.quantile(background, 1 - FALSE_POSITIVE_RATE)
        found = scores > threshold
        rate, recall = np.mean(background > threshold), found[truth].mean()
        rows.append({"method": method, "false_positive_rate": rate, "recall": recall})
        axes.imshow(overlay_colours(pixels.grey, found, truth))
        axes.set(title=f"{method}: recall {recall:.2f}", xticks=[], yticks=[])
    save(arguments.out / f"fig5_{name}", rows, figure)


if __name__ == "__main__":
    parser = options(__doc__, data=True)
    add_target_option(parser)
    run(main, parser)
