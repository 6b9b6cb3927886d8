"""Object F1 of true masks whose objects are merged, without and with ``--split``.

    python benchmarks/splitting.py [--development]

Where a set has no instance labels, its connected pieces are the true objects, so splitting can only
lose. Specks under 0.002 um3, or 0.02 um2 in 2D, are left out of the result and of the truth.
"""

import argparse
import logging
import tempfile
from pathlib import Path

import numpy as np
from protocol import part

from segtransfer import evaluate, measure, open_image

SETS = {"cardiac_tem": "all", "mitoem_h": "all", "epfl": "test", "vnc": "all", "cdeep3m": "test"}
DEVELOPMENT = {"cardiac_tem": "train", "mitoem_h": "all", "epfl": "train", "cdeep3m": "train"}


def objects(mask, image, split=False):
    with tempfile.TemporaryDirectory() as folder:
        path, least = Path(folder, "objects.tif"), "0.002um3" if image.is_3d else "0.02um2"
        measure(mask, image=image, split=split, min_size=least, instances=path)
        return np.asarray(open_image(path))


def object_counts(found, true):
    scores = evaluate(found, true)["objects"]
    return np.array([scores["tp"], scores["fp"], scores["fn"]])


def f1(counts):
    return 2 * counts[0] / (counts[0] + counts.sum())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--development", action="store_true")
    logging.disable(logging.WARNING)
    print("| set | true objects | connected | split |\n" + "|---" * 4 + "|")
    for name, split in (DEVELOPMENT if parser.parse_args().development else SETS).items():
        data, counts = part(name, split), np.zeros((2, 3), int)
        for entry, image in zip(data.entries, data.images, strict=True):
            true = objects(entry.labels, image)
            counts += [object_counts(objects(true > 0, image, s), true) for s in (False, True)]
        total = counts[0, 0] + counts[0, 2]
        print(f"| {name} | {total} | {f1(counts[0]):.2f} | {f1(counts[1]):.2f} |", flush=True)


if __name__ == "__main__":
    main()
