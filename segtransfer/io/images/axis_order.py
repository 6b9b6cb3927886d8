"""Keep an image's own order of spatial axes, such as NIfTI's xyz, in the files that we write.

The writers know only the order z, y, x. So they get the array under those names, and the file
records what its axes really are.
"""

from dataclasses import replace

from segtransfer._types import Array, Region
from segtransfer.io.images.image import Image
from segtransfer.io.images.lazy import LazyArray
from segtransfer.io.images.stored import Stored

ORDER_KEY = "spatial_axes"


def in_order_of(image: Image, axes: str) -> tuple[Image, dict[str, str]]:
    """Return an image to write so that its axes lie as in ``axes``, and what to record for that."""
    lengths = dict(zip(image.axes, image.shape, strict=True))
    order = "".join(axis for axis in axes if axis in "zyx" and lengths.get(axis, 1) > 1)
    usual = "zyx"[-len(order) :]
    if order == usual or sorted(order) != sorted(usual) or len(order) < 2:
        return image, {}
    wanted = image.axes.translate(str.maketrans(usual, order))
    array = _Transposed(image.stored.array, [image.axes.index(axis) for axis in wanted])
    renamed = _renamed(replace(image.stored, array=array, axes=wanted), order, usual)
    return Image(renamed), {ORDER_KEY: order}


def true_names(letters: str, record: dict[str, object]) -> str:
    """Return what the axes of a written array really are."""
    order = str(record.get(ORDER_KEY, "zyx"))
    return letters.translate(str.maketrans("zyx"[-len(order) :], order))


def with_true_names(stored: Stored) -> Stored:
    """Undo ``in_order_of``'s renaming, for a format that cannot name its axes freely."""
    order = (stored.provenance or {}).get(ORDER_KEY)
    if not isinstance(order, str) or sorted(order) != sorted(set(stored.axes) & set("zyx")):
        return stored
    return _renamed(stored, "zyx"[-len(order) :], order)


def _renamed(stored: Stored, old: str, new: str) -> Stored:
    table, sizes = str.maketrans(old, new), stored.spacing.sizes
    if sizes:
        sizes = {axis.translate(table): sizes.get(axis, sizes["x"]) for axis in [*sizes, *old]}
    spacing = replace(stored.spacing, sizes=sizes)
    return replace(stored, axes=stored.axes.translate(table), spacing=spacing)


class _Transposed(LazyArray):
    def __init__(self, array: LazyArray, order: list[int]) -> None:
        super().__init__(tuple(array.shape[at] for at in order), array.dtype)
        self.array, self.order = array, order

    def read(self, box: Region) -> Array:
        source = tuple(box[self.order.index(at)] for at in range(len(box)))
        return self.array.read(source).transpose(self.order).copy()
