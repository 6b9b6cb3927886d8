"""How unlike a model's own images others look. Above 1, segment and batch warn.

    python benchmarks/suitability.py EPFL_MODEL

EPFL_MODEL is any model that was fitted to epfl/train. SEGTRANSFER_DATA names the data.
"""

import logging
import os
import sys
import time
from pathlib import Path

import numpy as np
from scipy import ndimage

from segtransfer import load_model, open_image
from segtransfer.model.suitability import mismatch

DATA = Path(os.environ["SEGTRANSFER_DATA"])


def stack(name):
    return open_image(DATA / "em" / name / "image.tif")


def crops(name, blur=0):
    """Eight small parts, whose tissue differs more than that of whole stacks does."""
    image = stack(name)
    spacing = [image.spacing_nm[axis] for axis in "zyx"]
    for slab in np.array_split(np.asarray(image), 4):
        for part in np.array_split(slab, 2, axis=2):
            yield open_image(ndimage.gaussian_filter(part, (0, blur, blur)), spacing=spacing)


def slices(name):
    image = stack(name)
    return (open_image(plane, spacing=image.spacing_nm["x"]) for plane in np.asarray(image)[::4])


def pictures(name):
    return map(open_image, sorted((DATA / name / "images").iterdir())[:28])


def main():
    logging.disable(logging.WARNING)
    em, retina = load_model(sys.argv[1]), load_model("retina")
    cases = [
        *(
            (em, name, [stack(name)])
            for name in ("epfl/test", "cdeep3m/train", "cdeep3m/test", "vnc")
        ),
        *((em, f"{name}, in parts", crops(name)) for name in ("epfl/test", "cdeep3m/train")),
        *(
            (em, f"epfl/test, in parts, blurred by {n} px", crops("epfl/test", n))
            for n in (1, 2, 5)
        ),
        *((em, f"{n}, in slices", slices(n)) for n in ("epfl/train", "cdeep3m/train", "vnc")),
        *((retina, n, pictures(f"ridges/{n}")) for n in ("stare", "chase", "fives", "deepneurite")),
    ]
    print("| model | images | warned of | mismatch | processor seconds each |\n" + "|---" * 5 + "|")
    for model, name, images in cases:
        images, start = list(images), time.process_time()
        found = np.array([mismatch(model, image) for image in images])
        cells = ["EPFL" if model is em else "retina", name, f"{(found > 1).sum()} of {len(found)}"]
        cells += [f"{found.min():.2f} to {found.max():.2f}"]
        cells += [f"{(time.process_time() - start) / len(found):.2f}"]
        print("| " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
