"""Write one slice as a PNG that any viewer shows and any library reads."""

import json
import logging
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
from PIL.PngImagePlugin import PngInfo

from segtransfer._errors import InputError
from segtransfer._grid import whole
from segtransfer.io.images.stored import PROVENANCE_KEY
from segtransfer.io.outputs.raster import WriteJob, class_colours

logger = logging.getLogger(__name__)
_TOP = 2**16 - 1


def write(path: Path, job: WriteJob) -> None:
    notes = PngInfo()
    notes.add_text(PROVENANCE_KEY, json.dumps(job.record))
    options: dict[str, Any] = {}
    down, across = job.sizes.get("y", 0), job.sizes.get("x", 0)
    # PNG counts pixels per metre in 32 bits.
    if job.raster.geometry.physical and min(down, across) > 0.25:
        options["dpi"] = (2.54e7 / across, 2.54e7 / down)
    _picture(job).save(path, "PNG", pnginfo=notes, compress_level=1, **options)
    job.report(1, 1)


def _picture(job: WriteJob) -> PIL.Image.Image:
    values = job.read(whole(job.shape), 0)[:, 0]
    if job.kind == "rgb":
        return PIL.Image.fromarray(np.moveaxis(values, 0, -1))
    if len(values) > 1 or (job.kind == "instances" and values.max() > _TOP):
        raise InputError(
            f"{job.name} is a PNG, which holds one channel of values up to {_TOP}, but this "
            "result needs more. End the name in .tif."
        )
    plane = values[0]
    if job.kind == "scores" and plane.dtype.kind == "f":
        logger.info("%s holds scores from 0 to 1 as 0 to %d.", job.name, _TOP)
        plane = np.rint(np.nan_to_num(plane).clip(0, 1) * _TOP)
    if job.kind != "mask":
        return PIL.Image.fromarray(plane.astype(np.uint16))
    if plane.max() <= 1 and len(job.record.get("class_names") or ()) <= 1:
        return PIL.Image.fromarray(plane.astype(np.uint8) * np.uint8(255))
    picture = PIL.Image.fromarray(plane.astype(np.uint8))
    picture.putpalette(class_colours().tobytes())
    return picture
