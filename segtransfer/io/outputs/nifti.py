"""Stream to a NIfTI file, with the orientation of the file that the mask was made from."""

import gzip
import json
from pathlib import Path

import nibabel
import numpy as np

from segtransfer.io.images.stored import PROVENANCE_KEY
from segtransfer.io.outputs.raster import WriteJob

_LONGEST_IN_VERSION_1 = 2**15 - 1


def write(path: Path, job: WriteJob) -> None:
    raster, geometry = job.raster, job.raster.geometry
    shape = (*raster.shape[::-1], *([raster.frames] if raster.frames > 1 else []))
    header = (
        nibabel.Nifti1Header() if max(shape) <= _LONGEST_IN_VERSION_1 else nibabel.Nifti2Header()
    )
    header.set_data_shape(shape if "z" in raster.axes or raster.frames > 1 else shape[:2])
    header.set_data_dtype(job.dtype)
    if geometry.affine is not None:
        affine, unit = np.array(geometry.affine[0]), geometry.affine[1]
    else:
        steps = np.array([geometry.size(axis) for axis in "xyz"]) / (
            1000 if geometry.physical else 1
        )
        affine, unit = np.diag([*steps, 1]), "micron" if geometry.physical else "unknown"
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
        for values in job.slabs():
            file.write(values.tobytes())
