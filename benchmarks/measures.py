"""Our counts, sizes and vessel measures beside those of the true labels.

    python benchmarks/measures.py

EPFL's models are those that benchmarks/learning.py leaves in results/. Vessels are segmented by the
built-in retina, and measured within the data set's fields of view.
"""

import logging

import numpy as np
from learning import RESULTS
from protocol import part

from segtransfer import load_model, measure

OF_OBJECTS = ("volume_um3", "sphericity", "feret_um", "length_um")
OF_VESSELS = ("density", "length", "mean_width", "branch_points", "tortuosity", "fractal_dimension")


def object_row(name, mask, image):
    found = measure(mask, image=image, min_size="0.002um3", split=True)
    medians = (f"{np.median(found.table[key]):.3g}" for key in OF_OBJECTS)
    print(f"| {name} | {found.objects} | {found.volume_fraction:.2%} | {' | '.join(medians)} |")


def main():
    logging.disable(logging.WARNING)
    epfl, stare, retina = part("epfl", "test"), part("stare", "all"), load_model("retina")
    header = ["mask", "objects", "volume fraction", *OF_OBJECTS]
    print("| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|")
    object_row("true labels", epfl.truths[0], epfl.images[0])
    for source in ("vnc", "cdeep3m"):
        mask = load_model(RESULTS / f"{source}-to-epfl-0.model").segment(epfl.images[0]).compute()
        object_row(f"learnt, from {source}", mask, epfl.images[0])

    totals = [
        [
            measure(mask, within=view[0], ridges=True).totals
            for mask in (truth[0], retina.segment(image).compute())
        ]
        for image, truth, view in zip(stare.images, stare.truths, stare.masks, strict=True)
    ]
    print("\n| measure | true labels | `retina` | correlation over the eyes |\n" + "|---" * 4 + "|")
    for key in OF_VESSELS:
        true, ours = np.array([[one[key] for one in pair] for pair in totals]).T
        print(
            f"| {key} | {true.mean():.4g} | {ours.mean():.4g} "
            f"| {np.corrcoef(true, ours)[0, 1]:.2f} |"
        )


if __name__ == "__main__":
    main()
