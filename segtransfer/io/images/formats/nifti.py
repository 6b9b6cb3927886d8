"""NIfTI-1 and NIfTI-2, in voxel order. The orientation goes on to outputs, and aligns labels."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import nibabel
import numpy as np

from segtransfer._errors import InputError
from segtransfer.io.images.geometry import stated_spacing
from segtransfer.io.images.lazy import LazyArray, Mapped, Turned
from segtransfer.io.images.raw import RawArray
from segtransfer.io.images.stored import Stored, provenance_in


def read(path: Path) -> Stored:
    volume: Any = nibabel.load(path)
    proxy, header = volume.dataobj, volume.header
    stored = RawArray(path, proxy.offset, proxy.shape[::-1], proxy.dtype)  # x runs fastest
    array: LazyArray = Turned(stored, range(stored.ndim)[::-1])
    if (proxy.slope, proxy.inter) != (1, 0):
        rescale = partial(np.polyval, [float(proxy.slope), float(proxy.inter)])
        array = Mapped(array, rescale, np.result_type(array.dtype, np.float32))
    axes, (unit, time_unit) = "xyztc"[: array.ndim], header.get_xyzt_units()
    zooms, affine = dict(zip(axes, header.get_zooms(), strict=False)), volume.affine
    # ITK writes 1 mm where it knows no voxel size.
    is_placeholder = unit == "mm" and {zooms.get(axis, 1) for axis in "xyz"} == {1}
    geometry = stated_spacing({} if is_placeholder else {a: (n, unit) for a, n in zooms.items()})
    origin = dict(zip("xyz", np.linalg.lstsq(affine[:3, :3], affine[:3, 3])[0], strict=True))
    geometry = geometry.placed(origin).timed(zooms.get("t"), time_unit)
    records = (provenance_in(extension.get_content()) for extension in header.extensions)
    geometry = replace(geometry, affine=(tuple(map(tuple, affine.tolist())), unit))
    return Stored(array, axes, geometry, provenance=next(filter(None, records), None))


def as_its_image(labels: Stored, image: Stored, title: str) -> Stored:
    """Turn labels that were saved in another orientation, so that they lie on their image."""
    if labels.geometry.affine is None or image.geometry.affine is None or labels.array.ndim < 3:
        return labels
    own, other = np.array(labels.geometry.affine[0]), np.array(image.geometry.affine[0])
    if np.array_equal(own, np.diag(np.abs(own.diagonal()))):  # saved with no orientation at all
        return labels
    onto = np.linalg.lstsq(other, own)[0][:3]
    order = np.abs(onto[:, :3]).argmax(axis=1)
    flipped, expected = onto[range(3), order] < 0, np.zeros((3, 4))
    expected[range(3), order] = np.where(flipped, -1, 1)
    expected[:, 3] = flipped * (np.array(labels.array.shape)[order] - 1)
    if not np.allclose(onto, expected, atol=[0.01, 0.01, 0.01, 0.5]):
        raise InputError(
            f"{title} lie elsewhere than the image, by the orientation in their headers. Resample "
            "them onto the image, or save them with its header."
        )
    axes = [*order, *range(3, labels.array.ndim)]
    array = Turned(labels.array, axes, flipped.nonzero()[0].tolist())
    return replace(labels, array=array, geometry=image.geometry)
