"""IoU of the outline that one simulated click gives, in its slice and through the stack.

    python benchmarks/outlining.py [--development] [--without-weights] [--model MODEL] [--count 30]

Objects are drawn at random from the true labels. A click is a random voxel of the object's middle,
where it is at least 0.6 times as deep as at its deepest. Specks of under 60 pixels in a slice, or
under 15,000 cubic pixels in a stack, are left out. Seconds are the processor's.
"""

import argparse
import logging
import os
import time
from pathlib import Path

import numpy as np
from scipy import ndimage
from skimage.measure import label

from segtransfer import load_model, open_image
from segtransfer._grid import whole
from segtransfer.editing.edit_list import Edit
from segtransfer.editing.outliner import Outliner
from segtransfer.features.pretrained import FOLDER_VARIABLE

PLATELET_CLASSES = np.array(
    [0, 0, 2, 3, 4, 5, 5]
)  # the cell is left out, and a core is its granule's


def sets(is_development):
    """Yield each set's name, image and labels."""
    folder, part = Path(os.environ["SEGTRANSFER_DATA"], "em"), "train" if is_development else "test"
    for name in ("epfl", "cdeep3m"):
        image, truth = (open_image(folder / name / part / f) for f in ("image.tif", "labels.tif"))
        yield name, image, np.asarray(truth) > 0
    image, truth = (open_image(folder / "vnc" / f) for f in ("image.tif", "labels.tif"))
    half = np.s_[:10] if is_development else np.s_[10:]
    image = open_image(np.asarray(image)[half], axes="zyx", spacing=image.stored.geometry)
    yield "vnc", image, np.asarray(truth)[half] > 0
    name = f"volume{24 if is_development else 50}_z0.png"
    classes = PLATELET_CLASSES[np.asarray(open_image(folder / "platelet/classes" / name))]
    yield "platelet", open_image(folder / "platelet/images" / name, spacing="10nm"), classes[None]


def clicked_objects(truth, aspect, count, is_flat):
    """Yield random objects, each with a click in it."""
    random = np.random.default_rng(0)
    ids = label(truth, connectivity=1)
    if is_flat:
        ids = label(truth * np.arange(1, 7 * len(truth), 7)[:, None, None], connectivity=1)
    sizes, boxes = np.bincount(ids.ravel())[1:], ndimage.find_objects(ids)
    large = np.flatnonzero(sizes >= 60 if is_flat else sizes * aspect >= 15_000)
    for index in random.permutation(large)[:count]:
        inside, box = ids == index + 1, boxes[index]
        steps = (1e6 if is_flat else aspect, 1, 1)
        depth = ndimage.distance_transform_edt(np.pad(inside[box], 1), steps)[1:-1, 1:-1, 1:-1]
        middle = np.argwhere(depth >= 0.6 * depth.max())
        yield inside, random.choice(middle) + [part.start for part in box]


def scores(image, truth, model, count, is_flat):
    """Return, for each object, the IoU, the volume over the true one, and the seconds."""
    z, _, x = image.aspect
    rows = []
    for inside, click in clicked_objects(truth, z / x, count, is_flat):
        outliner, edit = Outliner(image, model), Edit("add", np.array([[0, *click]]))
        if outliner.sam is None and not os.environ.get(FOLDER_VARIABLE):
            raise SystemExit(
                "SAM 2 is missing. Install the extra encoder, or pass --without-weights."
            )
        start = time.process_time()
        made = list(
            outliner.outlined(edit, lambda r: np.zeros_like(truth[r], bool), is_flat=is_flat)
        )
        seconds = time.process_time() - start
        found = made[-1].outline.within(whole(truth.shape)) if made else np.zeros_like(inside)
        rows.append(
            ((found & inside).sum() / (found | inside).sum(), found.sum() / inside.sum(), seconds)
        )
    return np.array(rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--development", action="store_true")
    parser.add_argument("--without-weights", action="store_true")
    parser.add_argument("--model", help="its scores choose among the proposals")
    parser.add_argument("--count", type=int, default=30, help="objects in a slice; half in a stack")
    parser.add_argument("--only", nargs="+", default=(), help="sets, or slice or stack")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    if options.without_weights:
        os.environ[FOLDER_VARIABLE] = os.devnull
    model = options.model and load_model(options.model)
    print("| set | in | objects | median IoU | quartiles | largest volume ratio | median seconds |")
    print("|---" * 7 + "|")
    for name, image, truth in sets(options.development):
        for kind in ("slice", "stack") if image.is_3d else ("slice",):
            if set(options.only) <= {name, kind}:
                count = options.count if kind == "slice" else options.count // 2
                ious, ratios, seconds = scores(image, truth, model, count, kind == "slice").T
                low, median, high = np.percentile(ious, (25, 50, 75))
                cells = f"{median:.2f} | {low:.2f} to {high:.2f} | {ratios.max():.1f}"
                print(
                    f"| {name} | {kind} | {len(ious)} | {cells} | {np.median(seconds):.1f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
