"""Restore the order of spatial axes that a TIFF or PNG of ours records, such as NIfTI's xyz."""

from dataclasses import replace

from segtransfer.io.images.stored import Stored

ORDER_KEY = "spatial_axes"


def with_true_names(stored: Stored) -> Stored:
    """Rename the axes of a format that calls its pages, rows and columns z, y and x."""
    order = (stored.provenance or {}).get(ORDER_KEY)
    if not isinstance(order, str) or sorted(order) != sorted(set(stored.axes) & set("zyx")):
        return stored
    return _renamed(stored, "zyx"[-len(order) :], order)


def _renamed(stored: Stored, old: str, new: str) -> Stored:
    table, sizes = str.maketrans(old, new), stored.geometry.sizes
    if sizes:
        sizes = {axis.translate(table): sizes.get(axis, sizes["x"]) for axis in [*sizes, *old]}
    origin = {axis.translate(table): at for axis, at in stored.geometry.origin.items()}
    geometry = replace(stored.geometry, sizes=sizes, origin=origin)
    return replace(stored, axes=stored.axes.translate(table), geometry=geometry)
