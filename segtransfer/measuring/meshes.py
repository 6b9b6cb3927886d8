"""The objects' surfaces as triangles, in a file that Blender, MeshLab or napari opens."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from segtransfer._types import Array
from segtransfer.io.outputs.display import colours_of
from segtransfer.measuring.crops import Crop, Crops, map_objects
from segtransfer.measuring.properties import FrameMeasures
from segtransfer.objects.mask import Mask
from segtransfer.tiles.store import TileStore
from segtransfer.tiles.workers import Runner

_SMOOTHING = 0.8  # voxels, which takes off the staircase
_MARGIN = 4
_PLY_HEADER = """ply
format binary_little_endian 1.0
comment Written by segtransfer, in {unit}
element vertex {vertices}
property float x
property float y
property float z
property uchar red
property uchar green
property uchar blue
element face {faces}
property list uchar int vertex_indices
end_header
"""


class _Mesh(NamedTuple):
    """Vertices are x, y and z. Faces count them from 0 over the whole file."""

    number: int
    vertices: Array
    faces: Array


def write_meshes(
    path: Path, mask: Mask, instances: TileStore, found: FrameMeasures, runner: Runner
) -> None:
    rows = found.sums.rows[found.is_listed]

    def meshes() -> Iterator[_Mesh]:
        count = 0
        for batch, surfaces in map_objects(
            _surfaces, rows, instances, 0, mask.steps, runner, "Making meshes"
        ):
            numbers = rows["number"][batch].astype(np.uint64).tolist()
            for number, (vertices, faces) in zip(numbers, surfaces, strict=True):
                yield _Mesh(number, vertices, faces + count)
                count += len(vertices)

    unit = "micrometres" if mask.unit == "um" else "pixels"
    (_write_obj if path.suffix.lower() == ".obj" else _write_ply)(path, meshes(), unit)


def _surfaces(crops: Crops) -> list[tuple[Array, Array]]:
    return [_surface(crops.one(index)) for index in range(len(crops.sides))]


def _surface(crop: Crop) -> tuple[Array, Array]:
    """The level is chosen to keep the object's volume, so that thin parts do not melt away."""
    from skimage.measure import marching_cubes

    shares = np.pad(crop.shares(), _MARGIN)
    field = ndimage.gaussian_filter(shares, _SMOOTHING) + shares / 4
    count = max(round(float(shares.sum(dtype=float))), 1)
    level = np.partition(field[field > 0], (-count - 1, -count))[[-count - 1, -count]].mean()
    vertices, faces, *_ = marching_cubes(field, level * (1 - 1e-5))
    # Reversing the axes turns the faces outwards.
    return ((vertices - _MARGIN) * crop.steps + crop.corner)[:, ::-1], faces


def _write_obj(path: Path, meshes: Iterable[_Mesh], unit: str) -> None:
    with path.open("w", encoding="ascii", newline="\n") as file:
        file.write(f"# Written by segtransfer, in {unit}\n")
        for number, vertices, faces in meshes:
            file.write(f"o object_{number}\n")
            np.savetxt(file, vertices, "v %.7g %.7g %.7g")
            np.savetxt(file, faces + 1, "f %d %d %d")


def _write_ply(path: Path, meshes: Iterable[_Mesh], unit: str) -> None:
    """The header counts what follows, and all vertices precede all faces."""
    counts = {"vertices": 0, "faces": 0}
    with (
        tempfile.TemporaryFile(dir=path.parent) as first,
        tempfile.TemporaryFile(dir=path.parent) as second,
        path.open("wb") as file,
    ):
        for number, vertices, faces in meshes:
            points = np.zeros(len(vertices), [("place", "<f4", 3), ("colour", "u1", 3)])
            points["place"], points["colour"] = vertices, colours_of(np.array([number]))
            triangles = np.zeros(len(faces), [("corners", "u1"), ("vertices", "<i4", 3)])
            triangles["corners"], triangles["vertices"] = 3, faces
            first.write(points.tobytes())
            second.write(triangles.tobytes())
            counts["vertices"] += len(vertices)
            counts["faces"] += len(faces)
        file.write(_PLY_HEADER.format(unit=unit, **counts).encode())
        for part in (first, second):
            part.seek(0)
            shutil.copyfileobj(part, file)
