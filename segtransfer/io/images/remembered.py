"""Where this user's computer last saw some images, by fingerprint. Models hold no paths."""

import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from segtransfer._cache import PATHS, cache_folder
from segtransfer._errors import InputError
from segtransfer.io.atomic import atomic_path
from segtransfer.io.images.image import Image
from segtransfer.io.images.opening import open_image
from segtransfer.io.images.series import Series

_MOST_PLACES = 5  # so that a passing copy does not push out the original


class Place(NamedTuple):
    """A file or folder, and how it was opened."""

    path: str
    axes: str
    spacing: str
    channel: int | None
    series: Series

    def opened(self) -> Image:
        return open_image(
            self.path,
            axes=self.axes,
            spacing=self.spacing or None,
            channel=self.channel,
            series=self.series,
        )


def spacing_of(image: Image) -> str:
    """Return the voxel size as ``open_image`` takes it, or an empty text if there is none."""
    geometry = image.stored.geometry
    if not geometry.sizes:
        return ""
    sizes = ",".join(str(geometry.size(axis)) for axis in "zyx")
    return sizes + ("nm" if geometry.physical else "px")


def remember(image: Image) -> None:
    """Note where an image's file is. An array has none, and a URL is never opened unasked."""
    if image.path is None:
        return
    new = Place(str(image.path), image.axes, spacing_of(image), image.channel, image.stored.series)
    known = places_of(image.fingerprint())
    if known[:1] == [new]:
        return
    places = [new, *(place for place in known if place.path != new.path)][:_MOST_PLACES]
    record = _record_of(image.fingerprint())
    with suppress(InputError), atomic_path(record) as temporary:  # the home may be full
        temporary.write_text(json.dumps(places), "ascii")


def places_of(fingerprint: str) -> list[Place]:
    """Return where an image was seen, the latest place first."""
    try:
        return msgspec.convert(json.loads(_record_of(fingerprint).read_bytes()), list[Place])
    except (OSError, ValueError, msgspec.ValidationError):
        return []


def recalled(fingerprint: str, folders: Iterable[Path] = ()) -> Image | None:
    """Open an image where it was seen, or under the same name in one of some folders."""
    places = places_of(fingerprint)
    moved = (p._replace(path=str(folder / Path(p.path).name)) for folder in folders for p in places)
    for place in (*places, *moved):
        with suppress(InputError):
            if (image := place.opened()).fingerprint() == fingerprint:
                return image
    return None


def _record_of(fingerprint: str) -> Path:
    return cache_folder(PATHS) / f"{fingerprint}.json"
