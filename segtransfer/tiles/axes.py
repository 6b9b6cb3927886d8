"""Between the internal (c, z, y, x) order and the axes that a user's image has."""

from segtransfer._types import Array


def result_axes(image_axes: str, channels: int) -> str:
    """Return a result's axes: the image's own, with a channel axis only if it needs one."""
    if channels == 1:
        return image_axes.replace("c", "")
    if "c" in image_axes:
        return image_axes
    return "tc" + image_axes[1:] if image_axes[0] == "t" else "c" + image_axes


def arrange(block: Array, axes: str) -> Array:
    """View a block of one frame, (z, y, x) or (c, z, y, x), with the given axes."""
    full = block[(None,) * (5 - block.ndim)]
    kept = [axis for axis in "tczyx" if axis in axes]
    squeezed = full[tuple(slice(None) if axis in axes else 0 for axis in "tczyx")]
    return squeezed.transpose([kept.index(axis) for axis in axes])
