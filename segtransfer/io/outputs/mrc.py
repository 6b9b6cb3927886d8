"""Stream to an MRC file, which IMOD lays over the file that the mask was made from."""

import json
from pathlib import Path

import numpy as np
from mrcfile.dtypes import HEADER_DTYPE

from segtransfer._errors import InputError
from segtransfer.io.images.formats.mrc import IMOD_STAMP
from segtransfer.io.images.stored import PROVENANCE_KEY
from segtransfer.io.outputs.raster import WriteJob

_MODES = {"uint8": 0, "int16": 1, "float32": 2, "uint16": 6}
_EXACT_IN_FLOAT = 2**24


def write(path: Path, job: WriteJob) -> None:
    raster, geometry = job.raster, job.raster.geometry
    dtype = job.dtype if job.dtype.name in _MODES else np.dtype(np.float32)
    header, low, high, total = np.zeros((), HEADER_DTYPE.newbyteorder("<")), np.inf, -np.inf, 0.0
    with path.open("wb") as file:
        file.seek(header.nbytes)
        for values in job.slabs():
            low, high = min(low, float(values.min())), max(high, float(values.max()))
            total += float(values.sum(dtype=float))
            file.write(values.astype(dtype.newbyteorder("<")).data)
        if job.kind == "instances" and high > _EXACT_IN_FLOAT:
            raise InputError(f"{job.name} cannot hold such high numbers. End the name in .tif.")
        lengths = dict(zip("zyx", raster.shape, strict=True))
        lengths["z"] *= raster.frames
        for axis, length in lengths.items():
            angstroms = 10 * geometry.size(axis) if geometry.physical else 1.0
            header[f"n{axis}"] = header[f"m{axis}"] = length
            header["cella"][axis] = length * angstroms
            header["origin"][axis] = geometry.origin.get(axis, 0) * angstroms
        # IMOD's stamp, with no flag after it, says that bytes are unsigned.
        extra = bytes(40) + np.array([IMOD_STAMP, 0], "<i4").tobytes()
        fields = {
            "mode": _MODES[dtype.name],
            "cellb": (90, 90, 90),
            **{"mapc": 1, "mapr": 2, "maps": 3, "ispg": int(raster.shape[0] > 1)},
            **{
                "dmin": low,
                "dmax": high,
                "dmean": total / np.prod(list(lengths.values())),
                "rms": -1,
            },
            **{"nversion": 20140, "map": b"MAP ", "machst": (0x44, 0x44, 0, 0)},
            "extra2": extra.ljust(84, b"\0"),
        }
        for name, value in fields.items():
            header[name] = value
        record = {key: job.notes[key] for key in ("kind", "class_names") if key in job.notes}
        text = json.dumps({PROVENANCE_KEY: record}).encode()
        lines = [text[at : at + 80] for at in range(0, len(text), 80)] if len(text) <= 800 else []
        header["nlabl"], header["label"][: len(lines)] = len(lines), lines
        file.seek(0)
        file.write(header.tobytes())
