"""DICOM, by pydicom."""

from pathlib import Path

from segtransfer._errors import InputError
from segtransfer._types import Array
from segtransfer.io.images.geometry import stated_spacing
from segtransfer.io.images.pieces import Planes
from segtransfer.io.images.registry import optional_library
from segtransfer.io.images.stored import Stored, lettered_axes


def read(path: Path) -> Stored:
    about = optional_library("pydicom", path).dcmread(path, stop_before_pixels=True)
    if "Rows" not in about:
        raise InputError(f"{path} is a DICOM file with no image. Give one that has pixels.")
    outer = "T" if "FrameTime" in about else "Z"
    sizes = {outer: int(about.get("NumberOfFrames") or 1), "Y": about.Rows, "X": about.Columns}
    sizes = {name: length for name, length in sizes.items() if length > 1 or name in "YX"}
    first = _plane(path, {})
    sizes |= {"S": first.shape[2]} if first.ndim == 3 else {}
    shared = about.get("SharedFunctionalGroupsSequence") or [about]
    measures = (shared[0].get("PixelMeasuresSequence") or [about])[0]
    y, x = measures.get("PixelSpacing") or about.get("ImagerPixelSpacing") or (None, None)
    z = measures.get("SpacingBetweenSlices") or measures.get("SliceThickness")
    position = dict(zip("xyz", about.get("ImagePositionPatient") or (), strict=False))
    geometry = stated_spacing({"z": (z, "mm"), "y": (y, "mm"), "x": (x, "mm")})
    origin = {axis: 1e6 * float(at) / geometry.size(axis) for axis, at in position.items()}
    seconds = float(about.FrameTime) / 1000 if outer == "T" else None
    array = Planes(path, sizes, "YXS", first.dtype, _plane)
    return Stored(
        array,
        lettered_axes(sizes),
        geometry.placed(origin if geometry.physical else {}, seconds),
        colour="S" in sizes,
        lossy=about.get("LossyImageCompression") == "01",
    )


def _plane(path: Path, place: dict[str, int]) -> Array:
    """Return a frame as a viewer shows it."""
    from pydicom import Dataset, dcmread
    from pydicom.pixels.processing import apply_color_lut
    from pydicom.pixels.utils import pixel_array

    about = Dataset()
    try:
        values = pixel_array(path, ds_out=about, index=sum(place.values()))
    except (RuntimeError, NotImplementedError) as error:
        raise InputError(
            f"{path} is compressed in a way that needs a further package. Export it uncompressed, "
            f"or install one: {' '.join(str(error).split())[:200]}"
        ) from error
    if about.PhotometricInterpretation == "PALETTE COLOR":
        return apply_color_lut(values, dcmread(path, stop_before_pixels=True))
    if about.PhotometricInterpretation == "MONOCHROME1":  # white is zero
        return ~values if about.PixelRepresentation else 2**about.BitsStored - 1 - values
    return values
