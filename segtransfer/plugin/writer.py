"""Save a labels layer with its voxel size, which napari's own writer leaves out."""

from typing import Any

from napari.layers import Labels

from segtransfer.io.outputs.writers import write_image
from segtransfer.plugin.layer_source import LayerSource
from segtransfer.plugin.reader import CLASSES, KIND


def write_labels(path: str, data: Any, attributes: dict[str, Any]) -> list[str]:
    options = {key: attributes[key] for key in ("scale", "units", "axis_labels", "multiscale")}
    image, notes = LayerSource(Labels(data, **options)).open().image, attributes["metadata"]
    record = {"class_names": notes[CLASSES]} if notes.get(CLASSES) else {}
    write_image(path, image, kind=notes.get(KIND) or "image", metadata=record, overwrite=True)
    return [path]
