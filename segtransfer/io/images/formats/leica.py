"""Leica's LIF, by liffile."""

import logging
from functools import partial
from pathlib import Path

from segtransfer._types import Array
from segtransfer._wording import Option
from segtransfer.io.faults import listed
from segtransfer.io.images.formats.planes import Planes
from segtransfer.io.images.geometry import stated_spacing
from segtransfer.io.images.registry import optional_library
from segtransfer.io.images.stored import Series, Stored, pick_series

logger = logging.getLogger(__name__)


def read(path: Path, series: Series) -> Stored:
    with optional_library("liffile", path).LifFile(path) as file:
        images = [(image.path, image.shape) for image in file.images]
        index = pick_series(path, images, 0 if series is None else series)
        if series is None and len(images) > 1:  # as nearly every project does
            logger.warning(
                "%s holds %d images, and the first is used: %s. Pick another with %s.",
                path.name,
                len(images),
                listed((f"{number}: {name}" for number, (name, _) in enumerate(images)), 10),
                Option("series"),
            )
        image = file.images[index]
        along = {name: image.coords[name] for name in "TZYX" if len(image.coords.get(name, ())) > 1}
        steps = {name.lower(): abs(at[-1] - at[0]) / (len(at) - 1) for name, at in along.items()}
        inner = "".join(image.dims[-3 if "S" in image.dims else -2 :])
        array = Planes(path, image.sizes, inner, image.dtype, partial(_plane, index))
    geometry = stated_spacing({axis: (step, "m") for axis, step in steps.items()})
    return Stored(array, array.axes, geometry.placed({}, steps.get("t")), colour="S" in inner)


def _plane(index: int, path: Path, place: dict[str, int]) -> Array:
    import liffile

    with liffile.LifFile(path) as file:
        return file.images[index].frame(**place)  # type: ignore[attr-defined]
