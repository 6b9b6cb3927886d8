"""Choose a format's reader, and import its library only then."""

from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from segtransfer._errors import InputError
from segtransfer._wording import install_advice
from segtransfer.io.faults import reading
from segtransfer.io.images.series import Series, pick_series
from segtransfer.io.images.stored import Stored, with_true_names

_READERS = {
    suffix: reader
    for reader, suffixes in {
        "tiff": ".tif .tiff .btf .tf8 .tf2 .lsm .stk",
        "picture": ".png .jpg .jpeg .gif .bmp .ppm .pgm .pbm .pnm .webp .jp2 .ppm.gz",
        "stores": ".zarr .n5",
        "hdf5": ".h5 .hdf5 .hdf .he5 .ims .emd",
        "gatan": ".dm3 .dm4",
        "dicom": ".dcm .dicom",
        "leica_nikon": ".lif .nd2",
        "zeiss": ".czi",
        "mrc": ".mrc .mrcs .map .rec .st .ali .mrc.gz .map.gz",
        "nifti": ".nii .nii.gz",
        "arrays": ".npy",
    }.items()
    for suffix in suffixes.split()
}
_OF_ONE_IMAGE = ("picture", "dicom", "mrc", "nifti", "arrays")
_SIGNATURES = {
    "tiff": (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"),
    "picture": (b"\x89PNG", b"\xff\xd8\xff", b"GIF8"),
    "hdf5": (b"\x89HDF",),
    "arrays": (b"\x93NUMPY",),
}


def format_suffix(path: Path) -> str:
    """Return the extension that names a known format, in lower case, or an empty string."""
    name = path.name.lower()
    return next((suffix for suffix in _READERS if name.endswith(suffix)), "")


def reader_name(path: Path) -> str | None:
    return _READERS.get(format_suffix(path))


def is_zarr(path: Path) -> bool:
    return any((path / marker).is_file() for marker in ("zarr.json", ".zarray", ".zgroup"))


def is_store(path: Path) -> bool:
    """Whether a folder is one image or container: Zarr, N5 or Neuroglancer's precomputed."""
    return is_zarr(path) or any((path / marker).is_file() for marker in ("attributes.json", "info"))


def optional_library(name: str, path: Path) -> Any:
    """Import a library of the extra ``formats``."""
    if find_spec(name) is None:
        advice = install_advice("formats")
        raise InputError(f"Reading {path.name} needs {name}, which is missing. {advice}")
    return import_module(name)


def read_file(path: Path, series: Series = None) -> Stored:
    """Read the header of one file or Zarr store. Its first bytes outrank its extension."""
    with reading(path, "an image"):
        name = "stores" if path.is_dir() else _sniff(path) or reader_name(path)
        if name is None:
            raise InputError(
                f"{path} is not in a known image format. Save it as TIFF, OME-Zarr, HDF5, MRC, "
                "NIfTI, .npy, PNG or JPEG."
            )
        read = import_module(f"{__package__}.formats.{name}").read
        stored: Stored = read(path) if name in _OF_ONE_IMAGE else read(path, series)
        if name in _OF_ONE_IMAGE:
            pick_series(path, [("0", stored.array.shape)], series)
        stored = replace(stored, series=series)
        return stored if path.is_dir() else with_true_names(stored)


def _sniff(path: Path) -> str | None:
    with path.open("rb") as file:
        start = file.read(132)
    if start[128:] == b"DICM":  # it often has no extension
        return "dicom"
    return next((name for name, marks in _SIGNATURES.items() if start.startswith(marks)), None)
