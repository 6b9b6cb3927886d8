"""Save a labels layer with its voxel size, which napari's own writer leaves out."""

from typing import Any

import numpy as np
from napari.layers import Labels

from segtransfer.io.images.opening import open_image
from segtransfer.io.outputs.writers import write_image
from segtransfer.plugin.layer_source import LayerSource
from segtransfer.plugin.reader import CLASSES, KIND


def write_labels(path: str, data: Any, attributes: dict[str, Any]) -> list[str]:
    options = {key: attributes[key] for key in ("scale", "units", "axis_labels", "multiscale")}
    image, notes = LayerSource(Labels(data, **options)).open().image, attributes["metadata"]
    if any(attributes["translate"]):  # so that it still lies on its image
        places = np.divide(attributes["translate"], attributes["scale"])
        geometry = image.stored.geometry.placed(dict(zip(image.axes, places, strict=True)))
        image = open_image(image, spacing=geometry)
    record = {"class_names": notes[CLASSES]} if notes.get(CLASSES) else {}
    write_image(path, image, kind=notes.get(KIND) or "image", metadata=record, overwrite=True)
    return [path]
