"""Train the built-in model ``retina`` on all of CHASE_DB1 and on the photographs of FIVES.

    python pipelines/train_retina.py DATA [-o MODEL]

DATA holds both sets, laid out as their manifests say. The model keeps weights and feature vectors,
and no pixels. It never sees STARE, on which it is scored.
"""

import argparse
import logging
from dataclasses import replace
from pathlib import Path

from segtransfer import train
from segtransfer.io.annotations.manifest import read_manifest

ROOT = Path(__file__).resolve().parents[1]
STEPS = 6000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder above both sets")
    packaged = ROOT / "segtransfer" / "model" / "built_in" / "retina.model"
    parser.add_argument("-o", "--output", type=Path, default=packaged)
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    manifests = [read_manifest(ROOT / "data_manifests" / f"{n}.toml") for n in ("chase", "fives")]
    entries = [entry for one in manifests for entry in one.entries(arguments.data, "all")]
    images, labels = [entry.image for entry in entries], [entry.labels for entry in entries]
    model = train(images, labels, "ridges", learn=True, steps=STEPS)
    credits = tuple(manifest.attribution() for manifest in manifests)
    replace(model, credits=credits).save(arguments.output)
    print(arguments.output)


if __name__ == "__main__":
    main()
