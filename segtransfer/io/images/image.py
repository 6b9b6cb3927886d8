"""The lazy image that the rest of the package reads, whatever stores it."""

import copy
import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property, wraps
from pathlib import Path
from typing import Any

import numpy as np

from segtransfer._errors import InputError
from segtransfer._grid import TileGrid, block_shape, rearranged, sample_regions, whole
from segtransfer._types import Array, Region, Shape
from segtransfer.io.images.lazy import ForeignArray, LazyArray
from segtransfer.io.images.stamps import array_stamp, backing_path, files_stamp
from segtransfer.io.images.stored import Stored

NO_CHUNKS = (
    "%s has metadata, but no chunk of pixels can be found in it. If it is unfinished or only "
    "partly copied, complete it; if its chunks were renamed or packed, export it again."
)
_GLIMPSED = 17  # one in so many of the sample's regions, of which a wide plane has 16


def _once(compute: Callable[["Image"], str]) -> Callable[["Image"], str]:
    @wraps(compute)
    def kept(image: "Image") -> str:
        if compute.__name__ not in image.known:
            image.known[compute.__name__] = compute(image)
        return image.known[compute.__name__]

    return kept


class Image:
    """A lazy, thread-safe and picklable image. Make one with ``open_image``.

    Attributes
    ----------
    shape, axes, dtype
        As in the file; ``axes`` has one of ``tczyx`` per dimension.
    spatial_shape
        Lengths along z, y and x. A 2D image has one slice.
    chunks
        The z, y and x lengths of the pieces in which it is stored, or None.
    spacing_nm
        Voxel size by spatial axis, or None. Where a stack gives no z step, it is that of x.
    aspect
        Voxel size along z, y and x relative to x, also from sizes with no unit; or None.
    channel
        The channel that the user picked, or None.
    hints
        Frames and regions in which the user has shown interest, and that likely hold content.
    known
        What has been computed to recognise it. Its hinted copies share this.

    Examples
    --------
    >>> import numpy as np
    >>> from segtransfer import open_image
    >>> image = open_image(np.zeros((5, 64, 48)), axes="tyx")
    >>> image.frames, image.spatial_shape
    (5, (1, 64, 48))
    """

    def __init__(
        self,
        stored: Stored,
        *,
        path: Path | None = None,
        name: str | None = None,
        channel: int | None = None,
    ) -> None:
        self.stored, self.path, self.name, self.channel = stored, path, name, channel
        self.shape, self.dtype, self.axes = stored.array.shape, stored.array.dtype, stored.axes
        self.spatial_shape = self._along("zyx", self.shape)
        self.frames, self.stored_channels = self._along("tc", self.shape)
        self.is_3d = self.spatial_shape[0] > 1
        self.chunks = stored.array.chunks and self._along("zyx", stored.array.chunks)
        # Our own outputs leave out empty chunks, and so may rightly have none.
        self.may_lack_chunks = stored.provenance is not None
        self.hints: tuple[tuple[int, Region], ...] = ()
        self.known: dict[str, str] = {}
        self.spacing_nm: dict[str, float] | None = None
        self.aspect: tuple[float, ...] | None = None
        if stored.geometry.sizes:
            sizes = {axis: stored.geometry.size(axis) for axis in "zyx"}
            self.aspect = tuple(size / sizes["x"] for size in sizes.values())
            if stored.geometry.physical:
                self.spacing_nm = {a: size for a, size in sizes.items() if a in self.axes}

    def __repr__(self) -> str:
        return f"<Image {self.name or 'array'}: {self.axes} {self.shape} {self.dtype}>"

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def lacks_z_step(self) -> bool:
        """Whether it is a stack that states the size of its pixels, but not that of its slices."""
        return self.is_3d and self.stored.geometry.lacks_z_step

    @cached_property
    def is_rgb(self) -> bool:
        """Whether ``read`` gives red, green and blue: not for grey saved as RGB, or one channel."""
        if self.channel is not None:
            return False
        if self.stored.palette is None and not (self.stored.colour and self.stored_channels >= 3):
            return False
        samples = (self._colours(region, frame) for frame, region in self.sample_regions())
        return any(not np.array_equal(s[:2], s[1:], equal_nan=True) for s in samples)

    @property
    def channels(self) -> int:
        """The number of channels that ``read`` gives."""
        if self.channel is not None or self.stored.colour or self.stored.palette is not None:
            return 3 if self.is_rgb else 1
        return self.stored_channels

    def read(self, region: Region, frame: int = 0) -> Array:
        """Return a (z, y, x) region of one frame as (c, z, y, x), in native byte order.

        Alpha is dropped, a palette gives its colours, and grey saved as RGB gives one channel.
        """
        first = self.channel or 0
        channels = slice(first, first + self.channels)
        if self.stored.palette is not None:
            return np.ascontiguousarray(self._colours(region, frame)[channels])
        values = self.read_stored(region, frame, channels)
        return values.astype(np.float32) if values.dtype == np.float16 else values  # for numba

    def read_stored(self, region: Region, frame: int = 0, channels: slice = slice(None)) -> Array:
        """Return a region as (c, z, y, x) with the values as stored: indices and alpha too."""
        if not 0 <= frame < self.frames:
            raise IndexError(f"frame {frame} of {self.frames}")
        values = self._checked(self.stored.array[self._box(region, frame, channels)])
        return np.ascontiguousarray(rearranged(values, self.axes, "czyx"))

    def prefetch(self, region: Region, frame: int = 0) -> None:
        """Start to fetch a region of a remote image, and return at once."""
        self.stored.array.prefetch(self._box(region, frame, slice(None)))

    def is_unstored(self, region: Region, frame: int = 0) -> bool:
        """Whether a region is known to have no stored chunk, and so has one value throughout."""
        channels = slice(0, self.stored_channels)
        return self.stored.array.is_unstored(self._box(region, frame, channels))

    def level_within(self, steps: Sequence[float], bin: int) -> tuple["Image", Shape]:
        """Return the coarsest level that is as fine as ``steps``, and its voxel in the image's.

        Its pixels must also divide ``bin``.
        """
        best: tuple[Image, Shape] = (self, (1, 1, 1))
        for array in self.stored.coarser if self.stored.has_mean_levels else ():
            level = Image(replace(self.stored, array=array, coarser=()), channel=self.channel)
            factors = np.maximum(np.round(np.divide(self.spatial_shape, level.spatial_shape)), 1)
            is_even = (np.abs(factors * level.spatial_shape - self.spatial_shape) < factors).all()
            is_square = factors[1] == factors[2] and bin % factors[2] == 0
            if is_even and is_square and (factors <= np.maximum(steps, 1) + 1e-6).all():
                level.is_rgb = self.is_rgb
                best = (level, tuple(factors.astype(int).tolist()))
        return best

    def regions(self, voxels: int = 2**23) -> Iterator[tuple[int, Region]]:
        """Yield frames and regions of about ``voxels`` that cover the image, along its chunks."""
        block = block_shape(self.spatial_shape, self.chunks, voxels)
        for frame in range(self.frames):
            yield from ((frame, region) for region in TileGrid(self.spatial_shape, block))

    def with_hints(self, hints: Iterable[tuple[int, Region]]) -> "Image":
        """Return the same image with further hints."""
        hinted = copy.copy(self)
        hinted.hints = (*self.hints, *hints)
        return hinted

    def stored_chunks(self, frame: int) -> list[Region]:
        """Return the chunks that exist, in a store that leaves out empty ones; else nothing."""
        array = self.stored.array
        if not array.chunks:
            return []
        chunks = TileGrid(self.shape, array.chunks)
        boxes = (
            dict(zip(self.axes, chunks.region(at), strict=True)) for at in array.stored_chunks()
        )
        one = slice(0, 1)
        return [
            tuple(box.get(axis, one) for axis in "zyx")
            for box in boxes
            if box.get("t", one).start <= frame < box.get("t", one).stop
            and all(part.start < part.stop for part in box.values())
        ]

    def sample_regions(self) -> list[tuple[int, Region]]:
        """Return the frames and regions of a bounded sample that is spread over the image."""
        places = sample_regions(self.spatial_shape, self.frames)
        for frame, region in places:
            self.prefetch(region, frame)
        return places

    @property
    def files(self) -> list[Path]:
        """The files, folders or globs that hold the pixels."""
        path = self.path or backing_path(self._callers_array)
        return [path, *self.stored.other_files] if path else []

    def stamp(self) -> str:
        """Return a text that changes with any pixel. Each call looks at the source anew."""
        if self.stored.address is not None:  # listing every chunk would take too long
            return self.stored.stamp
        if self.path is not None:
            return files_stamp(self.files)
        stamp = None if self._callers_array is None else array_stamp(self._callers_array)
        return stamp or self.stored.array.token  # without a stamp, only this opening matches

    @_once
    def first_stamp(self) -> str:
        """Return the stamp as it was when this was first called."""
        return self.stamp()

    @cached_property
    def identity(self) -> str:
        """The key of everything computed from the image: its pixels, and how they are read."""
        reading = (self.name, self.axes, self.spacing_nm, self.aspect, self.channel, self.is_rgb)
        text = ascii((self.first_stamp(), self.fingerprint(), reading))
        return hashlib.sha256(text.encode()).hexdigest()[:32]

    @_once
    def glimpse(self) -> str:
        """Tell the picture from another at its path, at a fraction of the fingerprint's cost."""
        places = sample_regions(self.spatial_shape, self.frames)
        return self._digest(places[len(places) // 2 % _GLIMPSED :: _GLIMPSED])

    @_once
    def fingerprint(self) -> str:
        """Recognise a picture in any container or type, as models and saved clicks must.

        It reads a bounded sample and so misses small changes: for those, use ``identity``.
        """
        if self.path is not None and self.stored.address is None:
            self.glimpse()  # so that both are of one moment
        if (released := self.stored.as_released) is not None:
            stored = replace(self.stored, array=released, as_released=None)
            return Image(stored, channel=self.channel).fingerprint()
        places = self.sample_regions()
        return self.glimpse() if len(places) == 1 else self._digest(places)  # one is all of it

    def to_dask(self) -> Any:
        """Return a dask array in the file's own axes, with the values as stored."""
        return self._to_dask(self.stored.array)

    @property
    def levels(self) -> list[Any]:
        """The pyramid as dask arrays, finest first; one level if the file has no pyramid."""
        return [self._to_dask(level) for level in (self.stored.array, *self.stored.coarser)]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        try:
            return np.asarray(self._checked(self.stored.array.read(whole(self.shape))), dtype=dtype)
        except MemoryError:
            raise InputError(f"{self!r} does not fit in memory. Use its to_dask().") from None

    def _digest(self, places: list[tuple[int, Region]]) -> str:
        digest = hashlib.sha256(repr((self.frames, self.channels, self.spatial_shape)).encode())
        with ThreadPoolExecutor(4) as pool, np.errstate(over="ignore"):  # decoding is slow
            for values in pool.map(lambda at: self.read(at[1], at[0]), places):
                digest.update(values.astype("<f4").data)
        return digest.hexdigest()[:32]

    @property
    def _callers_array(self) -> Any:
        array = self.stored.array
        return array.array if isinstance(array, ForeignArray) else None

    def _checked(self, values: Array) -> Array:
        """Stores read a missing chunk as one value. If the first read is so, look for any chunk."""
        if not self.may_lack_chunks and values.size:
            is_varied = values.min() < values.max()
            if not is_varied and self.stored.array.has_no_chunks():
                raise InputError(NO_CHUNKS, self.name or "A level of the pyramid")
            self.may_lack_chunks = True
        return values

    def _box(self, region: Region, frame: int, channels: slice) -> Region:
        parts = dict(zip("tczyx", (slice(frame, frame + 1), channels, *region), strict=True))
        return tuple(parts[axis] for axis in self.axes)

    def _colours(self, region: Region, frame: int) -> Array:
        values = self.read_stored(region, frame, slice(0, 3))
        if self.stored.palette is None:
            return values
        return self.stored.palette.T.take(values[0], axis=1, mode="clip")

    def _along(self, axes: str, lengths: Shape) -> Shape:
        return tuple(lengths[self.axes.index(axis)] if axis in self.axes else 1 for axis in axes)

    def _to_dask(self, array: LazyArray) -> Any:
        import dask.array as da

        if isinstance(array, ForeignArray) and isinstance(array.array, da.Array):
            return array.array
        tile = {"t": 1, "c": self.stored_channels, "z": 1, "y": 512, "x": 512}
        unit = array.chunks or tuple(tile[axis] for axis in self.axes)
        return da.from_array(
            array,
            chunks=block_shape(array.shape, unit, 2**22),
            name=f"image-{array.token}",
            fancy=False,
            meta=np.empty((0,) * array.ndim, array.dtype),
        )
