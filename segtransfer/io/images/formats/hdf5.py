"""HDF5: plain, and as ilastik, BigDataViewer, Imaris and Velox lay it out."""

import json
import re
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import h5py
import numpy as np

from segtransfer._errors import InputError
from segtransfer._types import Array, Region, Shape
from segtransfer.io.faults import reading
from segtransfer.io.images.formats.attributes import described
from segtransfer.io.images.geometry import Geometry, grid_geometry, stated_spacing
from segtransfer.io.images.lazy import LazyArray, Mapped, Stacked
from segtransfer.io.images.pieces import PiecewiseArray
from segtransfer.io.images.registry import optional_library
from segtransfer.io.images.series import Series, pick_series
from segtransfer.io.images.stored import Stored

_BIG_DATA_VIEWER = re.compile(r"t\d+/(s\d+)/(\d+)/cells")
_VELOX = re.compile(r"Data/Image/\w+/Data")
_IMARIS = "DataSet/ResolutionLevel 0"


def read(path: Path, series: Series) -> Stored:
    with h5py.File(path, "r") as file:
        if _IMARIS in file and series is None:
            return _imaris(path, file)
        found: dict[str, Any] = {}

        def collect(name: str, node: Any) -> None:
            if isinstance(node, h5py.Dataset) and node.ndim >= 2 and node.dtype.kind in "buif":
                found[name] = node

        file.visititems(collect)
        if series is None:  # leave out the tables that some programs keep beside their images
            images = [n for n in found if _VELOX.fullmatch(n) or re.fullmatch(r"t.*/0/cells", n)]
            found = {name: found[name] for name in images or found}
        if isinstance(series, str) and series and series in file:  # links are not visited
            collect(series.strip("/"), file[series])
        index = pick_series(path, [(name, node.shape) for name, node in found.items()], series)
        name, dataset = list(found.items())[index]
        labels = [dimension.label for dimension in dataset.dims]
        stored = described(_Dataset(path, name, dataset), dataset.attrs, labels)
        if match := _BIG_DATA_VIEWER.fullmatch(name):
            stored = _big_data_viewer(stored, path, file, match[1], int(match[2]))
        elif _VELOX.fullmatch(name) and dataset.ndim == 3:
            stored = replace(stored, axes="yxt", geometry=_velox_geometry(dataset.parent))
        return replace(stored, other_files=_other_files(path, dataset))


def _imaris(path: Path, file: Any) -> Stored:
    """Each frame and channel is an array of its own, padded to whole chunks."""

    def number(node: Any, name: str) -> float:
        return float(np.array(node.attrs[name], "S").tobytes().strip(b"\0"))

    def in_order(group: Any) -> list[Any]:
        return [group[key] for key in sorted(group, key=lambda key: int(key.split()[-1]))]

    def stack(channel: Any) -> LazyArray:
        shape = tuple(int(number(channel, f"ImageSize{axis}")) for axis in "ZYX")
        return _Dataset(path, channel["Data"].name, channel["Data"], shape)

    frames = [[stack(channel) for channel in in_order(frame)] for frame in in_order(file[_IMARIS])]
    parts = [Stacked(channels) if len(channels) > 1 else channels[0] for channels in frames]
    axes = "t" * (len(frames) > 1) + "c" * (len(frames[0]) > 1) + "zyx"
    geometry = Geometry()
    with suppress(KeyError, ValueError):
        about, lengths = file["DataSetInfo/Image"], frames[0][0].shape[::-1]
        unit = np.array(about.attrs.get("Unit", "um"), "S").tobytes().decode().strip("\0")
        low, high = (
            np.array([number(about, f"Ext{end}{n}") for n in range(3)]) for end in ("Min", "Max")
        )
        geometry = grid_geometry("xyz", (high - low) / lengths, unit, low)
    return Stored(Stacked(parts) if len(parts) > 1 else parts[0], axes, geometry)


def _big_data_viewer(stored: Stored, path: Path, file: Any, setup: str, level: int) -> Stored:
    """BigDataViewer stores uint16 as int16, and the voxel size in an XML file of the same name."""
    stored = replace(stored, axes="zyx")
    if stored.array.dtype == np.int16:
        unsigned = Mapped(stored.array, partial(np.ndarray.view, dtype=np.uint16), np.uint16)
        stored = replace(stored, array=unsigned, as_released=stored.array)
    with suppress(OSError, ElementTree.ParseError, KeyError, ValueError, IndexError):
        about = ElementTree.parse(path.with_suffix(".xml")).findall(".//ViewSetup")[int(setup[1:])]
        sizes = np.array(about.findtext("voxelSize/size", "").split(), float)
        steps, unit = sizes * file[setup]["resolutions"][level], about.findtext("voxelSize/unit")
        stored = replace(stored, geometry=grid_geometry("xyz", steps, unit))
    return stored


def _velox_geometry(group: Any) -> Geometry:
    with suppress(KeyError, ValueError):
        about = json.loads(group["Metadata"][:, 0].tobytes().rstrip(b"\0"))["BinaryResult"]
        size, y_unit, x_unit = about["PixelSize"], about["PixelUnitY"], about["PixelUnitX"]
        return stated_spacing({"y": (size["height"], y_unit), "x": (size["width"], x_unit)})
    return Geometry()


def _other_files(path: Path, dataset: Any) -> tuple[Path, ...]:
    """Return the targets of a link, the parts of a virtual data set, and raw files."""
    home = Path(dataset.file.filename)
    names = [source.file_name for source in dataset.virtual_sources()] if dataset.is_virtual else []
    names += [name for name, _, _ in dataset.external or ()]
    files = {home, *(home.parent / name for name in names if name != ".")}
    for file in files:
        if not file.exists() and "%" not in file.name:  # HDF5 would silently read zeros for it
            raise InputError(f"A part of {path} is in {file}, which is missing. Copy it there too.")
    return tuple(sorted(files - {path}))


class _Dataset(PiecewiseArray):
    def __init__(self, path: Path, name: str, dataset: Any, shape: Shape | None = None) -> None:
        super().__init__(path, shape or dataset.shape, dataset.dtype, dataset.chunks, any_box=True)
        settings, self.name = dataset.id.get_create_plist(), name
        self.filters = [settings.get_filter(at)[0] for at in range(settings.get_nfilters())]
        self._load_filters()

    def _load_filters(self) -> None:
        if all(map(h5py.h5z.filter_avail, self.filters)):
            return
        optional_library("hdf5plugin", self.path)
        for code in (code for code in self.filters if not h5py.h5z.filter_avail(code)):
            raise InputError(
                f"{self.path} is compressed with HDF5's filter {code}, which is not installed. "
                "Save it with gzip, or as OME-Zarr."
            )

    def stored_chunks(self) -> list[Shape]:
        if self.chunks is None:
            return []
        corners: list[Shape] = []
        with reading(self.path, "HDF5"), h5py.File(self.path, "r") as file:
            file[self.name].id.chunk_iter(lambda chunk: corners.append(chunk.chunk_offset))
        return [tuple(np.floor_divide(corner, self.chunks).tolist()) for corner in corners]

    def decode(self, piece: Region) -> Array:
        self._load_filters()  # anew on each worker of a cluster
        with h5py.File(self.path, "r") as file:
            return file[self.name][piece]
