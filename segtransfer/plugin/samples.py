"""The sample data of the File menu. None of it is downloaded."""

from typing import Any

import numpy as np

from segtransfer.examples import synthetic
from segtransfer.plugin.reader import LayerData


def synthetic_em() -> list[LayerData]:
    shape = (32, 256, 256)
    return _pair(
        synthetic.em_stack("reference", shape),
        synthetic.em_stack("target", shape),
        "stack",
        scale=synthetic.EM_SPACING_NM,
        units=("nm",) * 3,
        axis_labels=tuple("zyx"),
    )


def synthetic_vessels() -> list[LayerData]:
    return _pair(synthetic.vessels("reference"), synthetic.vessels("target"), "picture")


def retina() -> list[LayerData]:
    """Return scikit-image's fundus photograph, which is in the public domain (CC0)."""
    from skimage import data

    return [(data.retina(), {"name": "retina", "rgb": True}, "image")]


def _pair(reference: Any, target: Any, noun: str, **options: Any) -> list[LayerData]:
    hidden = options | {"visible": False}
    return [
        (reference[0], hidden | {"name": "reference"}, "image"),
        (reference[1].astype(np.uint8), hidden | {"name": "reference labels"}, "labels"),
        (target[1].astype(np.uint8), hidden | {"name": "truth"}, "labels"),
        (target[0], options | {"name": f"new {noun}"}, "image"),
    ]
