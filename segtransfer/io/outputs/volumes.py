"""Stream to MRC or NIfTI, which IMOD and ITK-SNAP lay over the image that a mask was made from."""

import gzip
import json
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np
from mrcfile.dtypes import HEADER_DTYPE

from segtransfer._errors import InputError
from segtransfer._grid import TileGrid, block_shape
from segtransfer._types import Array
from segtransfer.io import limits
from segtransfer.io.images.formats.mrc import IMOD_STAMP
from segtransfer.io.images.geometry import MrcPlacing
from segtransfer.io.images.stored import ASSUMED_KEY, PROVENANCE_KEY
from segtransfer.io.outputs.raster import WriteJob

_MRC_MODES = {"uint8": 0, "int16": 1, "float32": 2, "uint16": 6}
_EXACT_IN_FLOAT = 2**24
_LONGEST_IN_NIFTI_1 = 2**15 - 1


def write(path: Path, job: WriteJob) -> None:
    (_write_mrc if job.name.lower().endswith(".mrc") else _write_nifti)(path, job)


def _write_mrc(path: Path, job: WriteJob) -> None:
    raster, geometry = job.raster, job.raster.geometry
    dtype = job.dtype if job.dtype.name in _MRC_MODES else np.dtype(np.float32)
    header, low, high, total = np.zeros((), HEADER_DTYPE.newbyteorder("<")), np.inf, -np.inf, 0.0
    with path.open("wb") as file:
        file.seek(header.nbytes)
        for values in _slabs(job):
            low, high = min(low, float(values.min())), max(high, float(values.max()))
            total += float(values.sum(dtype=float))
            file.write(values.astype(dtype.newbyteorder("<")).data)
        if job.kind == "instances" and high > _EXACT_IN_FLOAT:
            raise InputError(f"{job.name} cannot hold such high numbers. End the name in .tif.")
        lengths = dict(zip("zyx", raster.shape, strict=True))
        lengths["z"] *= raster.frames
        placing = geometry.mrc or MrcPlacing(start={})
        origin = {axis: geometry.origin.get(axis, 0.0) for axis in lengths}
        if placing.mirror is not None:  # to IMOD, the last row is the first
            origin["y"] = placing.mirror - (origin["y"] + lengths["y"] - 1)
        for axis, length in lengths.items():
            angstroms = 10 * geometry.size(axis) if geometry.physical else 1.0
            header[f"n{axis}"] = header[f"m{axis}"] = length
            header["cella"][axis] = length * angstroms
            header[f"n{axis}start"] = start = placing.start.get(axis, 0)
            header["origin"][axis] = (origin[axis] - start * placing.start_is_origin) * angstroms
        if placing.mirror is None:  # IMOD's stamp, with no flag after it, says bytes are unsigned
            header["extra2"] = (bytes(40) + IMOD_STAMP.to_bytes(4, "little")).ljust(84, b"\0")
        else:  # without its stamp, IMOD reverses these rows as it does the image's
            header["exttyp"] = b"FEI1"
        header["mode"], header["nversion"] = _MRC_MODES[dtype.name], placing.version
        header["mapc"], header["mapr"], header["maps"] = 1, 2, 3
        header["cellb"], header["ispg"] = (90, 90, 90), raster.shape[0] > 1
        header["dmin"], header["dmax"], header["rms"] = low, high, -1
        header["dmean"] = total / np.prod(list(lengths.values()))
        header["map"], header["machst"] = b"MAP ", (0x44, 0x44, 0, 0)
        kept = ("kind", "class_names", ASSUMED_KEY)
        record = {key: job.notes[key] for key in kept if key in job.notes}
        text = json.dumps({PROVENANCE_KEY: record}).encode()
        lines = [text[at : at + 80] for at in range(0, len(text), 80)] if len(text) <= 800 else []
        header["nlabl"], header["label"][: len(lines)] = len(lines), lines
        file.seek(0)
        file.write(header.tobytes())


def _write_nifti(path: Path, job: WriteJob) -> None:
    import nibabel

    raster, geometry = job.raster, job.raster.geometry
    shape = (*raster.shape[::-1], *([raster.frames] if raster.frames > 1 else []))
    header = nibabel.Nifti1Header() if max(shape) <= _LONGEST_IN_NIFTI_1 else nibabel.Nifti2Header()
    header.set_data_shape(shape if "z" in raster.axes or raster.frames > 1 else shape[:2])
    header.set_data_dtype(job.dtype)
    if geometry.affine is not None:
        affine, unit = np.array(geometry.affine[0]), geometry.affine[1]
    else:
        unit, in_nm = ("micron", 1000) if geometry.physical else ("unknown", 1)
        steps = np.array([geometry.size(axis) for axis in "xyz"]) / in_nm
        affine = np.diag([*steps, 1])
        affine[:3, 3] = steps * [geometry.origin.get(axis, 0) for axis in "xyz"]
    header.set_qform(affine, "scanner")
    header.set_sform(affine, "scanner")
    header.set_xyzt_units(unit, "sec" if geometry.frame_seconds else "unknown")
    header["pixdim"][4] = geometry.frame_seconds or 1
    record = json.dumps({PROVENANCE_KEY: job.notes}).encode()
    header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", record))
    is_zipped = job.name.lower().endswith(".gz")
    with gzip.open(path, "wb", compresslevel=1) if is_zipped else path.open("wb") as file:
        header.write_to(file)
        file.write(bytes(header.get_data_offset() - file.tell()))
        for values in _slabs(job):
            file.write(values.tobytes())


def _slabs(job: WriteJob) -> Iterator[Array]:
    """Yield the one channel in pieces that follow each other along t, z, y and x."""
    raster = job.raster
    budget = max(limits.WRITE_BUFFER_BYTES // 8, raster.shape[2])
    grid = TileGrid(raster.shape, block_shape(raster.shape, None, budget))
    for done, (frame, region) in enumerate(product(range(raster.frames), grid), 1):
        yield np.ascontiguousarray(raster.read(region, frame), job.dtype)
        job.report(done, raster.frames * len(grid))
