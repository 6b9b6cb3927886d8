"""Object F1 of a learnt mask after a simulated user's 30 edits, each of one or two clicks.

    python benchmarks/editing.py [--development]

EPFL's model learns from 40 simulated clicks, and is kept in results/. That of cardiac_tem learns
from the numbered objects of its first two images. The user sees the truth, takes the largest fault
first, and undoes an edit that does not help; such an edit counts too.
"""

import argparse
import logging
import tempfile
import time
from pathlib import Path

import numpy as np
from commands import RESULTS, learnt_model
from protocol import part, whole
from scipy import ndimage
from splitting import objects as true_objects

from segtransfer import load_model, open_image, train
from segtransfer.editing.actions import NotApplicable, applied, others_than
from segtransfer.editing.corrected import CorrectedObjects
from segtransfer.editing.edit_list import Edit
from segtransfer.editing.outliner import Outliner
from segtransfer.objects.mask import parse_min_size

EDITS = 30


def overlaps(found, true):
    size = int(true.max()) + 1
    inside = (found > 0) | (true > 0)
    pairs = found[inside].astype(np.int64) * size + true[inside]
    return np.bincount(pairs, minlength=(int(found.max()) + 1) * size).reshape(-1, size)


def score(table, least):
    """Return object F1, and the sum of the true objects' best IoU, which shows smaller gains."""
    sizes, true_sizes = table.sum(axis=1), table.sum(axis=0)
    ious = (table / np.maximum(sizes[:, None] + true_sizes - table, 1))[1:, 1:][sizes[1:] >= least]
    counts = len(ious) + np.count_nonzero(true_sizes[1:])
    return 2 * np.count_nonzero(ious > 0.5) / counts, ious.max(axis=0, initial=0).sum()


def middle(where):
    """Where a person would click."""
    (box,) = ndimage.find_objects(where.view(np.uint8))
    margin = [(1, 1) if length > 1 else (0, 0) for length in where.shape]
    depth = ndimage.distance_transform_cdt(np.pad(where[box], margin))
    at = np.unravel_index(depth.argmax(), depth.shape)
    return [0, *(s.start + a - m[0] for s, a, m in zip(box, at, margin, strict=True))]


def faults(table, least):
    """Yield the size of each fault, its action, and the (found, true) pairs to click in."""
    sizes, true_sizes = table.sum(axis=1), table.sum(axis=0)
    matched = 3 * table > sizes[:, None] + true_sizes
    matched[0] = matched[:, 0] = False
    for found in np.flatnonzero(sizes[1:] >= least) + 1:
        held = np.flatnonzero(table[found, 1:] > 0.4 * true_sizes[1:]) + 1
        held, main = held[np.argsort(-table[found, held])], table[found, 1:].argmax() + 1
        rival = table[1:, main].argmax() + 1
        if len(held) > 1:
            yield table[found, held[1]], "split", [(found, true) for true in held]
        elif matched[found].any():
            continue
        elif len(held) and table[found, 0] > table[found, main] / 2:
            yield table[found, main], "split", [(found, main), (found, 0)]
        elif rival != found and 2 * table[found, main] > sizes[found]:
            yield sizes[found], "merge", [(rival, main), (found, main)]
        if not len(held):
            yield least, "delete", [(found, table[found].argmax())]
    for true in np.flatnonzero(~matched.any(axis=0))[1:]:
        if 2 * table[0, true] > true_sizes[true]:
            yield table[0, true], "add", [(0, true)]


def corrected(model, image, labels):
    """Return object F1 after each edit, and the seconds that each took."""
    least = parse_min_size("0.002um3" if image.is_3d else "0.02um2", image)
    true = true_objects(labels, image).reshape(image.spatial_shape)
    with tempfile.TemporaryDirectory() as folder:
        mask, numbered = Path(folder, "mask.tif"), Path(folder, "objects.tif")
        model.segment_to_file(image, mask, instances=numbered, split=True)
        ids = np.asarray(open_image(numbered)).reshape(image.spatial_shape)
    objects = CorrectedObjects(
        lambda r, _: ids[r], lambda r, _: ids[r] > 0, ids.shape, 1, ("",), int(ids.max())
    )
    outliner, found, tried = Outliner(image, model), ids, set()
    table = overlaps(found, true)
    curve, seconds = [score(table, least)[0]], []
    while len(curve) <= EDITS:
        left = [f for f in sorted(faults(table, least), reverse=True) if repr(f) not in tried]
        if not left:
            break
        tried.add(repr(left[0]))
        _, action, pairs = left[0]
        edit = Edit(action, np.array([middle((found == f) & (true == t)) for f, t in pairs]))
        start = time.perf_counter()
        try:
            if action == "add":
                *_, edit = edit, *outliner.outlined(edit, others_than(objects, edit.points[0]))
            after = applied(objects, edit, np.array(image.aspect))
        except NotApplicable:
            after = objects
        seconds.append(time.perf_counter() - start)
        new = overlaps(new_ids := after.read_ids(whole(image)), true)
        (f1, overlap), (old_f1, old_overlap) = score(new, least), score(table, least)
        if f1 > old_f1 or overlap > old_overlap:
            objects, found, table = after, new_ids, new
        curve.append(score(table, least)[0])
    return curve, seconds


def cardiac_model():
    if not (path := RESULTS / "cardiac_tem-learnt.model").exists():
        data = part("cardiac_tem")
        train(data.images, [entry.labels for entry in data.entries], learn=True).save(path)
    return load_model(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--development", action="store_true")
    split = None if parser.parse_args().development else "test"
    logging.disable(logging.WARNING)
    models = {"epfl": load_model(learnt_model()), "cardiac_tem": cardiac_model()}
    print("| image | before | after | edits | longest edit |\n" + "|---" * 5 + "|")
    for name, model in models.items():
        data = part(name, split)
        for entry, image in zip(data.entries, data.images, strict=True):
            curve, seconds = corrected(model, image, entry.labels)
            slowest = max(seconds, default=0)
            cells = f"{curve[0]:.2f} | {curve[-1]:.2f} | {len(seconds)} | {slowest:.1f} s"
            print(f"| {name}, {image.name} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
