"""Our counts, sizes and vessel measures beside those of the true labels.

    python benchmarks/measures.py [objects] [vessels] [--model MODEL]

EPFL's model is one that ``accuracy.py structures`` leaves in results/. Vessels are segmented by the
built-in retina, and measured within the data set's fields of view.
"""

import argparse
import logging

import numpy as np
from commands import RESULTS
from protocol import part

from segtransfer import load_model, measure

OF_OBJECTS = ("volume_um3", "sphericity", "feret_um", "length_um")
OF_VESSELS = ("density", "length", "mean_width", "branch_points", "tortuosity", "fractal_dimension")


def object_row(name, mask, image):
    found = measure(mask, image=image, min_size="0.002um3", split=True)
    medians = (f"{np.median(found.table[key]):.3g}" for key in OF_OBJECTS)
    print(f"| {name} | {found.objects} | {found.volume_fraction:.2%} | {' | '.join(medians)} |")


def object_rows():
    epfl = part("epfl", "test")
    (image,), header = epfl.images, ["mask", "objects", "volume fraction", *OF_OBJECTS]
    print("| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|")
    object_row("true labels", epfl.truths[0], image)
    model = load_model(RESULTS / "epfl-windows-0.model")
    object_row("learnt from twelve windows", model.segment(image).compute(), image)


def vessel_rows(model):
    """Each measure has our mean over that of the labels, and its correlation from eye to eye."""
    print("| set | F1 | " + " | ".join(OF_VESSELS) + " |\n" + "|---" * (2 + len(OF_VESSELS)) + "|")
    for name in ("chase", "fives", "stare"):
        data = part(name, "all")
        masks = [model.segment(image).compute()[None] for image in data.images]
        true, ours = (
            [
                measure(mask[0], within=view[0], ridges=True).totals
                for mask, view in zip(some, data.masks, strict=True)
            ]
            for some in (data.truths, masks)
        )
        pairs = (
            np.array([[one[key] for one in some] for some in (ours, true)]) for key in OF_VESSELS
        )
        cells = (f"{p[0].sum() / p[1].sum():.3f} ({np.corrcoef(p)[0, 1]:.2f})" for p in pairs)
        print(f"| {name} | {data.score(masks):.3f} | {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=["objects", "vessels"])
    parser.add_argument("--model", default="retina", help="for the vessels")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    if "objects" in options.parts:
        object_rows()
    if "vessels" in options.parts:
        vessel_rows(load_model(options.model))


if __name__ == "__main__":
    main()
