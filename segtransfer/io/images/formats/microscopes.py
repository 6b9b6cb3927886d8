"""Light microscopes' own formats, each by its library: Leica LIF, Nikon ND2 and Zeiss CZI."""

import logging
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from segtransfer._cache import CACHE
from segtransfer._grid import overlap, shape_of
from segtransfer._types import Array, Region
from segtransfer._wording import Option
from segtransfer.io.faults import listed, reading
from segtransfer.io.images.geometry import stated_spacing
from segtransfer.io.images.lazy import LazyArray
from segtransfer.io.images.pieces import Planes
from segtransfer.io.images.registry import optional_library
from segtransfer.io.images.stored import Series, Stored, known_axes, pick_series

logger = logging.getLogger(__name__)
_ND2_PLANE = "CYXS"


def read(path: Path, series: Series) -> Stored:
    return {".lif": _lif, ".nd2": _nd2, ".czi": _czi}[path.suffix.lower()](path, series)


def _lif(path: Path, series: Series) -> Stored:
    with optional_library("liffile", path).LifFile(path) as file:
        images = [(image.path, image.shape) for image in file.images]
        index = pick_series(path, images, 0 if series is None else series)
        if series is None and len(images) > 1:  # nearly every LIF project holds several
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
        array = Planes(path, image.sizes, inner, image.dtype, partial(_lif_plane, index))
    geometry = stated_spacing({axis: (step, "m") for axis, step in steps.items()})
    return Stored(array, array.axes, geometry.placed({}, steps.get("t")), colour="S" in inner)


def _lif_plane(index: int, path: Path, place: dict[str, int]) -> Array:
    import liffile

    with liffile.LifFile(path) as file:
        return file.images[index].frame(**place)  # type: ignore[attr-defined]


def _nd2(path: Path, series: Series) -> Stored:
    """Each position of the stage is an image of its own."""
    with optional_library("nd2", path).ND2File(path) as file:
        sizes, voxel, dtype = dict(file.sizes), file.voxel_size(), file.dtype
        periods = [loop.parameters.periodMs for loop in file.experiment if loop.type == "TimeLoop"]
    own = {name: length for name, length in sizes.items() if name != "P"}
    positions = [(str(number), tuple(own.values())) for number in range(sizes.get("P", 1))]
    plane = partial(_nd2_plane, sizes, pick_series(path, positions, series))
    array = Planes(path, own, _ND2_PLANE, dtype, plane)
    # The library gives 1 for a size that the file does not state.
    steps = {axis: getattr(voxel, axis) for axis in "zyx" if (voxel.x, voxel.y) != (1, 1)}
    geometry = stated_spacing({axis: (step, "um") for axis, step in steps.items()})
    geometry = geometry.placed({}, periods[0] / 1000 if periods else None)
    return Stored(array, array.axes, geometry, colour="S" in own)


def _nd2_plane(sizes: dict[str, int], position: int, path: Path, place: dict[str, int]) -> Array:
    outer = {name: length for name, length in sizes.items() if name not in _ND2_PLANE}
    index = [place.get(name, position) for name in outer]
    with optional_library("nd2", path).ND2File(path) as file:
        number = int(np.ravel_multi_index(index, list(outer.values()))) if outer else 0
        return np.array(file.read_frame(number))  # a copy, since the file is about to be unmapped


def _czi(path: Path, series: Series) -> Stored:
    """Each scene is an image of its own, put together from its tiles."""
    with optional_library("czifile", path).CziFile(path) as file:
        names, dtype = file.axes, file.dtype
        about = ElementTree.fromstring(file.metadata() or "<a/>")
        scenes: dict[int, list[Any]] = {}
        for block in file.filtered_subblock_directory:
            if block.stored_shape == block.shape:  # and so not of a pyramid's coarser level
                scene = block.start[names.index("S")] if "S" in names else 0
                scenes.setdefault(scene, []).append(block)
        arrays = [_Scene(path, scenes[number], names, dtype) for number in sorted(scenes)]
    array = arrays[pick_series(path, [(str(n), one.shape) for n, one in enumerate(arrays)], series)]
    distances = about.findall(".//Scaling/Items/Distance")
    sizes = {one.get("Id", "").lower(): (one.findtext("Value"), "m") for one in distances}
    kept = [names[axis] for axis in array.kept]
    axes = known_axes(["c" if name == "0" else name for name in kept])
    return Stored(array, axes, stated_spacing(dict(sizes)), colour="0" in kept)


class _Scene(LazyArray):
    """Axes of length 1 are dropped; ``kept`` are the others."""

    def __init__(self, path: Path, blocks: list[Any], names: str, dtype: Any) -> None:
        starts, shapes = (np.array([getattr(b, key) for b in blocks]) for key in ("start", "shape"))
        self.starts = starts - starts.min(axis=0)
        self.stops = self.starts + shapes
        lengths = self.stops.max(axis=0)
        self.kept = [axis for axis, name in enumerate(names) if lengths[axis] > 1 or name in "YX"]
        self.starts, self.stops = self.starts[:, self.kept], self.stops[:, self.kept]
        super().__init__(tuple(lengths[self.kept]), dtype, tuple(shapes[0, self.kept]))
        self.path, self.positions = path, [block.file_position for block in blocks]

    def read(self, box: Region) -> Array:
        values = np.zeros(shape_of(box), self.dtype)
        low, high = np.array([(part.start, part.stop) for part in box]).T
        is_met = ((self.starts < high) & (self.stops > low)).all(axis=1)
        for number in np.flatnonzero(is_met).tolist():
            own = tuple(map(slice, self.starts[number].tolist(), self.stops[number].tolist()))
            in_values, in_block = overlap(box, own)
            values[in_values] = self._block(number).reshape(shape_of(own))[in_block]
        return values

    def _block(self, number: int) -> Array:
        def decode() -> Array:
            import czifile

            with reading(self.path, "CZI"), czifile.CziFile(self.path) as file:
                segment = czifile.czifile.Segment(file._fh, self.positions[number])  # noqa: SLF001
                return np.array(segment.data().data())

        return CACHE.computed(("czi", self.token, number), decode, lambda block: block.nbytes)
