"""From a napari layer to our ``Image``, and to the words that open it on the command line."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from segtransfer._errors import InputError
from segtransfer.io.annotations.labels import Labels, open_labels
from segtransfer.io.images.geometry import unit_nm
from segtransfer.io.images.image import Image
from segtransfer.io.images.opening import open_image

ORIGIN = "segtransfer origin"


@dataclass(frozen=True)
class Origin:
    """How the command line would open a layer. It is kept in the layer's metadata."""

    path: str = field(repr=False)  # a URL may be signed
    channel: int | None
    dask_name: str | None = field(default=None, compare=False)  # of the array that we read


def full_data(layer: Any) -> Any:
    return layer.data[0] if layer.multiscale else layer.data


def layer_axes(image: Image) -> str:
    """Return the axes of an image's layers, whatever their order in the file."""
    return "".join(axis for axis in "tzyx" if axis in image.axes)


@dataclass(frozen=True)
class OpenedLayer:
    """``path`` and ``options`` open the image again; ``path`` is None if no file holds it."""

    image: Image
    path: str | None = None
    options: dict[str, Any] = field(default_factory=dict)


class LayerSource:
    """Copies what it needs from the layer at once, so that ``open`` may run on another thread.

    ``axes`` and ``spacing`` are the user's, and override the layer's and the file's.
    """

    def __init__(self, layer: Any, axes: str = "", spacing: str = "") -> None:
        self.name = layer.name
        self._data = full_data(layer)
        self._is_rgb = getattr(layer, "rgb", False)
        self.shape = tuple(self._data.shape[: layer.ndim])
        labelled = "".join(label[:1].lower() for label in layer.axis_labels)
        self.axes = axes.strip().lower() or (labelled if _fit(labelled) else "tzyx"[-layer.ndim :])
        if not _fit(self.axes) or len(self.axes) != layer.ndim:
            raise InputError(
                f"The axes {self.axes!r} do not fit the {layer.ndim} dimensions of {self.name}: "
                "one of t, z, y and x is needed for each. Split channels into layers first."
            )
        self._spacing = spacing.strip() or self._scale_of(layer)
        path = layer.source.path
        self._origin = layer.metadata.get(ORIGIN) or (Origin(str(path), None) if path else None)

    def open(self) -> OpenedLayer:
        """Use the layer's file if it holds the same pixels, and else the layer's array."""
        axes = self.axes + "c" * self._is_rgb
        array = open_image(self._data, axes=axes, spacing=self._spacing)
        if self._origin is not None:
            with suppress(InputError):  # another plugin's format, or a file that has gone
                opened = self._from_file(self._origin, array)
                # Sampling a huge dask array is slow, and needless if our reader made it.
                is_ours = self._origin.dask_name == getattr(self._data, "name", "")
                if is_ours or opened.image.fingerprint() == array.fingerprint():
                    return opened
        return OpenedLayer(array)

    def _from_file(self, origin: Origin, array: Image) -> OpenedLayer:
        options: dict[str, Any] = {} if origin.channel is None else {"channel": origin.channel}
        image = open_image(origin.path, **options)
        if len(own := layer_axes(image)) == len(self.axes) and own != self.axes:
            options["axes"] = image.axes.translate(str.maketrans(own, self.axes))
            image = open_image(origin.path, **options)
        is_same = array.spacing_nm == image.spacing_nm
        is_same &= array.spacing_nm is not None or array.aspect == image.aspect
        if self._spacing and not is_same:
            options["spacing"] = self._spacing
        return OpenedLayer(open_image(origin.path, **options), origin.path, options)

    def _scale_of(self, layer: Any) -> str | None:
        spatial = [self.axes.index(axis) for axis in "zyx" if axis in self.axes]
        sizes = np.abs(layer.scale)[spatial]
        units = [unit_nm(str(layer.units[at])) for at in spatial]
        if None not in units:
            return ",".join(f"{size:.7g}" for size in sizes * np.array(units)) + "nm"
        # A scale with no unit gives proportions alone.
        return ",".join(f"{size:.7g}" for size in sizes) + "px" if np.ptp(sizes) else None


def labels_of(data: Any, axes: str, image: Image) -> Labels:
    """Open a layer's labels. They lie as the image's layer does, which may not be as its file."""
    return open_labels(open_image(data, axes=axes) if len(data.shape) == len(axes) else data, image)


def _fit(axes: str) -> bool:
    return {"y", "x"} <= set(axes) <= set("tzyx") and len(set(axes)) == len(axes)
