"""Train the built-in reference ``retina`` on CHASE_DB1.

    python pipelines/train_retina.py CHASE_FOLDER [-o MODEL]

The model holds feature vectors and no pixels. It uses the training half of the set only, so that
the other half stays unseen.
"""

import argparse
import logging
from pathlib import Path

from segtransfer.model.training import train_from_manifest

ROOT = Path(__file__).resolve().parents[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder of CHASE_DB1")
    packaged = ROOT / "segtransfer" / "model" / "built_in" / "retina.model"
    parser.add_argument("-o", "--output", type=Path, default=packaged)
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    model = train_from_manifest(ROOT / "data_manifests" / "chase.toml", arguments.data)
    model.save(arguments.output)
    print(arguments.output)


if __name__ == "__main__":
    main()
