"""Outlines that SAM 2 proposes in a crop, from a grid of points and with no knowledge of labels."""

import numpy as np

from segtransfer._cache import arrays_digest, kept_on_disk
from segtransfer._types import Array, Region
from segtransfer.features.sam import THIS, load_sam, mask_of

_POINTS_ALONG = 12  # a crop's side
_LEAST_QUALITY = 0.5  # the IoU that SAM 2 expects of an outline
_SAME = 0.85  # the IoU from which two outlines are one
_VERSION = 1  # of what is kept on disk


def proposals_in(pixels: Array, middle: Region, pool: int) -> tuple[Array, Array]:
    """Return the (n, y, x) masks and the qualities of what lies at a crop's ``middle``.

    The masks and ``middle`` count grid points, each of ``pool`` x ``pool`` of the (y, x) pixels.
    """
    shape = (len(pixels) // pool, pixels.shape[1] // pool)
    step = max(shape) / _POINTS_ALONG
    along = (np.arange(s.start + min(step, s.stop - s.start) / 2, s.stop, step) for s in middle)
    points = np.stack(np.meshgrid(*along, indexing="ij"), axis=-1).reshape(-1, 2).astype(int)
    points = np.minimum(points, np.subtract(shape, 1))  # rounding can put the last one on the end
    name = f"sam2-{_VERSION}-{arrays_digest(pixels, points, np.array(pool))}"
    rows = kept_on_disk(name, _proposed, points, pool, pixels)
    return np.unpackbits(rows["bits"], axis=-1, count=shape[1]).view(bool), rows["quality"]


def _proposed(points: Array, pool: int, pixels: Array) -> Array:
    from scipy import ndimage

    sam, shape = load_sam(), (len(pixels) // pool, pixels.shape[1] // pool)
    prompts = (points[:, None] + 0.5) * pool - 0.5
    logits, qualities = sam.logits(sam.encode(pixels), prompts, np.full((len(points), 1), THIS))
    kept: list[tuple[float, Array]] = []
    for flat in np.argsort(-qualities, axis=None, kind="stable"):
        prompt = np.unravel_index(flat, qualities.shape)
        if qualities[prompt] <= _LEAST_QUALITY:
            break
        pieces = ndimage.label(mask_of(logits[prompt], shape))[0]
        if own := pieces[*points[prompt[0]]]:
            mask = ndimage.binary_fill_holes(pieces == own)
            if not any(_is_same(mask, other) for _, other in kept):
                kept.append((float(qualities[prompt]), mask))
    row = np.dtype([("quality", np.float32), ("bits", np.uint8, (shape[0], -(-shape[1] // 8)))])
    return np.array([(quality, np.packbits(mask, axis=-1)) for quality, mask in kept], row)


def _is_same(one: Array, other: Array) -> bool:
    return bool(np.count_nonzero(one & other) > _SAME * np.count_nonzero(one | other))
