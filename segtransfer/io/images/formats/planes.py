"""Formats whose library hands out one plane at a time."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from segtransfer._grid import shape_of
from segtransfer._types import Array, Region
from segtransfer.io.faults import check_decodable, reading
from segtransfer.io.images.pieces import PiecewiseArray
from segtransfer.io.images.stored import known_axes


class Planes(PiecewiseArray):
    """``sizes`` are the axes' names and lengths. A plane is of the ``inner`` ones.

    ``read_plane`` gets the path and the index along each other axis. It must pickle.
    """

    def __init__(
        self,
        path: Path,
        sizes: Mapping[str, int],
        inner: str,
        dtype: Any,
        read_plane: Callable[[Path, dict[str, int]], Array],
    ) -> None:
        chunks = tuple(length if name in inner else 1 for name, length in sizes.items())
        super().__init__(tuple(sizes.values()), dtype, chunks)
        check_decodable(path, chunks, dtype)
        self.path, self.names, self.inner, self.read_plane = path, list(sizes), inner, read_plane

    @property
    def axes(self) -> str:
        """Colour samples and wavelengths are channels."""
        return known_axes(["c" if name in "SλΛ" else name for name in self.names])

    def decode(self, piece: Region) -> Array:
        along = zip(self.names, piece, strict=True)
        place = {name: part.start for name, part in along if name not in self.inner}
        with reading(self.path, "an image"):
            return np.array(self.read_plane(self.path, place), self.dtype).reshape(shape_of(piece))
