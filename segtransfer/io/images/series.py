"""Choose one image of a file that holds several. Stage positions, tiles and views each are one."""

import logging
from collections.abc import Callable, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple

from segtransfer._errors import InputError
from segtransfer._types import Shape
from segtransfer._wording import Option
from segtransfer.io.faults import listed, shape_text

logger = logging.getLogger(__name__)

Series = int | str | None
CHANNEL_AXES = "CSEλΛ"
"""The letters of tifffile, liffile and nd2 for channels, colour samples and wavelengths."""


class Part(NamedTuple):
    """``place`` is its index along each axis that separates the parts of the file's ``image``."""

    name: str
    shape: Shape
    image: int
    place: dict[str, int]


def pick_series(path: Path | str, images: Sequence[tuple[str, Shape]], series: Series) -> int:
    """Return the position of the image that ``series`` names or numbers; never guess."""
    names = [name for name, _ in images]
    if not images:
        raise InputError(f"{path} holds no image: an array of two or more dimensions is needed.")
    if series is None and len(images) == 1:
        return 0
    wanted = str(series).strip("/")
    if isinstance(series, str) and wanted in names:
        return names.index(wanted)
    if wanted.isdecimal() and int(wanted) < len(images):
        return int(wanted)
    choices = listed(
        (f"{i}: {name} ({shape_text(shape)})" for i, (name, shape) in enumerate(images)), 40
    )
    problem = "holds several images" if series is None else f"has no image {series!r}"
    raise InputError(
        "%s %s: %s. Pick one with %s or as %s/%s.",
        path,
        problem,
        choices,
        Option("series"),
        Path(path).name,
        names[0],
    )


def pick_part(
    path: Path,
    images: Sequence[tuple[str, str, Shape]],
    words: Mapping[str, str],
    series: Series,
    *,
    is_meant: Callable[[Part], bool] | None = None,
) -> Part:
    """Split images along the axes that ``words`` names, and pick one of the parts.

    Parameters
    ----------
    images
        The name, the letters of the axes and the shape of each.
    is_meant
        Without ``series``, take a part if this holds for it alone.
    """
    split = [
        _parts(number, name or (str(number) if len(images) > 1 else ""), axes, shape, words)
        for number, (name, axes, shape) in enumerate(images)
    ]
    # Each image keeps its number in the file, so further parts are numbered after all images.
    parts = [own[0] for own in split] + [part for own in split for part in own[1:]]
    if series is None and len(parts) > 1:
        if is_meant and len(meant := list(filter(is_meant, parts))) == 1:
            return meant[0]
        if len(images) == 1 and set(parts[0].place) <= set(CHANNEL_AXES):
            logger.warning(
                "%s has %d channels in colour, and the first is used: %s. Pick another with %s.",
                path.name,
                len(parts),
                listed((f"{number}: {part.name}" for number, part in enumerate(parts)), 10),
                Option("series"),
            )
            return parts[0]
    return parts[pick_series(path, [(part.name, part.shape) for part in parts], series)]


def _parts(number: int, name: str, axes: str, shape: Shape, words: Mapping[str, str]) -> list[Part]:
    long = {axis: length for axis, length in zip(axes, shape, strict=True) if length > 1}
    # An image has one axis of channels. Where each channel is in colour, each is a part.
    channels = [axis for axis in long if axis in CHANNEL_AXES]
    words = dict.fromkeys(channels[:-1], "channel") | dict(words)
    apart = {axis: length for axis, length in long.items() if axis in words}
    rest = tuple(length for axis, length in zip(axes, shape, strict=True) if axis not in apart)
    parts = []
    for indices in product(*map(range, apart.values())):
        place = dict(zip(apart, indices, strict=True))
        title = "-".join(filter(None, [name, *(f"{words[a]}{at}" for a, at in place.items())]))
        parts.append(Part(title or str(number), rest, number, place))
    return parts
