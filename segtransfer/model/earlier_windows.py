"""Give the windows of earlier rounds their pixels again, and take those out of a new model.

Pixels come from this process's memory, from the images of the call, or from the files that this
computer remembers. An image that is the target's, or that was once here, is asked for if it is
missing. Any other is taken for someone else's, whose model was handed on without it.
"""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from segtransfer._cache import CUT_WINDOWS
from segtransfer._errors import InputError
from segtransfer._types import Array
from segtransfer._wording import Option, counted
from segtransfer.io.faults import listed
from segtransfer.io.images.geometry import Geometry
from segtransfer.io.images.image import Image
from segtransfer.io.images.names import files_in
from segtransfer.io.images.opening import ImageSource, open_image
from segtransfer.io.images.remembered import places_of, recalled, remember
from segtransfer.model.state import ModelState
from segtransfer.predictors.classifier.references import unlikeness
from segtransfer.preprocess.resampled import ResampledImage
from segtransfer.samples.domain import Domain, Window, image_title
from segtransfer.samples.window_cutting import within_budget, working_pixels
from segtransfer.tiles.workers import map_bounded

logger = logging.getLogger(__name__)

_EARLIER = Option("earlier_images")
_FULL_DOMAINS = 2  # a model has room for the pieces of so many large, fully labelled domains
_MOST_UNLIKE = 0.6
"""The ``unlikeness`` up to which a reference's fully labelled images teach. Small crops of one
stack differ by up to 0.5; vnc, at 1.2, costs a network for EPFL about 0.04 of IoU."""


class MissingImages(InputError):
    """Learning needs images that cannot be found."""

    @property
    def images(self) -> str:
        return str(self.values[0])


class _Kept(NamedTuple):
    """A window's pixels in memory. The caller still has an array, and can give it again."""

    pixels: Array
    is_of_array: bool


class ImageFinder:
    """Finds a model's images by fingerprint, each when it is first asked for.

    ``earlier`` are further images or folders that the user named, and ``opening`` are the call's
    options for ``open_image``.
    """

    def __init__(
        self,
        images: Sequence[Image],
        earlier: ImageSource | Sequence[ImageSource] | None = None,
        opening: Mapping[str, Any] | None = None,
    ) -> None:
        sources: list[Any] = list(earlier) if isinstance(earlier, list | tuple) else [earlier]
        sources = [source for source in sources if source is not None]
        named = (image for source in sources for image in _readings(source, opening or {}))
        self.at_hand = {image.fingerprint(): image for image in (*named, *images)}
        # A project's folder may have been moved or renamed as a whole.
        folders = [source for source in sources if isinstance(source, str | Path)]
        folders += [image.path.parent for image in images if image.path]
        self._folders = list(dict.fromkeys([*map(Path, folders), Path()]))

    def find(self, fingerprint: str) -> Image | None:
        if fingerprint not in self.at_hand and (image := recalled(fingerprint, self._folders)):
            self.at_hand[fingerprint] = image
        return self.at_hand.get(fingerprint)


def ready_to_learn(model: ModelState, finder: ImageFinder, skip_missing: bool) -> ModelState:
    """Return the model with only the windows that are to teach, all with their pixels."""
    wanted = [model.target]
    for reference, sharing in zip(model.domains[1:], model.classifier.sharing, strict=True):
        is_alike = unlikeness(reference, model.target) < _MOST_UNLIKE
        windows = (window for window in reference.windows if sharing and (window.box or is_alike))
        wanted.append(replace(reference, windows=tuple(windows)))
    domains = [_with_pixels(model, domain, finder) for domain in wanted]
    missing = [_missing(domain) for domain in domains]
    needed = [*missing[0], *(one for some in missing[1:] for one in some if places_of(one))]
    if needed and not skip_missing:
        raise MissingImages(
            "Learning needs %s, on which the model has labels of an earlier round, but cannot find "
            "%s. Give each file or its folder with %s, or learn without those labels with %s.",
            listed(map(_last_seen, dict.fromkeys(needed)), 3),
            "it unchanged" if len(set(needed)) == 1 else "them unchanged",
            _EARLIER,
            Option("skip_missing", True),
        )
    if absent := {one for some in missing for one in some}:
        logger.warning(
            "Learning leaves out the labels on %s that this computer cannot find. If you have "
            "the images, give them with %s.",
            counted(len(absent), "image"),
            _EARLIER,
        )
    found = (tuple(w for w in domain.windows if w.pixels is not None) for domain in domains)
    return replace(
        model, domains=tuple(replace(d, windows=w) for d, w in zip(domains, found, strict=True))
    )


def settle_pixels(model: ModelState, finder: ImageFinder, keep_pixels: bool) -> ModelState:
    """Return a new model as the user gets it: with all the pixels that can be found, or none."""
    model = _with_fewer_pieces(model)
    if keep_pixels:
        domains = tuple(_with_pixels(model, domain, finder) for domain in model.domains)
        if absent := {one for domain in domains for one in _missing(domain)}:
            note = "The pixels of %s cannot be kept, since this computer cannot find them. See %s."
            logger.warning(note, counted(len(absent), "earlier image"), _EARLIER)
        model = replace(model, domains=domains)
    for domain in model.domains:
        for number in {int(window.place[0]) for window in domain.windows}:
            if image := finder.at_hand.get(domain.images[number].fingerprint):
                remember(image)
        for window in domain.windows:
            if window.pixels is not None and not keep_pixels:
                image = finder.at_hand.get(_fingerprint(domain, window))
                kept = _Kept(window.pixels, image is not None and image.name is None)
                CUT_WINDOWS.put(_key(model, domain, window), kept, window.pixels.nbytes)
    return model if keep_pixels else model.without_pixels()


def warn_of_lost_pixels(model: ModelState) -> None:
    """Tell of windows whose pixels are left only in this process, as an older model's may be."""
    lost = {
        _fingerprint(domain, window)
        for domain in model.domains
        for window in domain.windows
        if window.pixels is None
        and (kept := CUT_WINDOWS.get(_key(model, domain, window)))
        and not kept.is_of_array
    }
    if lost := {fingerprint for fingerprint in lost if not places_of(fingerprint)}:
        logger.warning(
            "The model holds its labels on %s but no pixels, and this computer does not know "
            "where to find them. To learn from them again, give them then with %s, or make the "
            "model with %s.",
            counted(len(lost), "image"),
            _EARLIER,
            Option("keep_pixels", True),
        )


def _with_fewer_pieces(model: ModelState) -> ModelState:
    """Let fully labelled domains share their room, so that many of them still fit in a file."""
    count = sum(any(not window.box for window in domain.windows) for domain in model.domains)
    if count <= _FULL_DOMAINS:
        return model
    domains = []
    for domain in model.domains:
        corrected = [window for window in domain.windows if window.box]
        pieces = (window for window in domain.windows if not window.box)
        kept = within_budget(pieces, model.recipe, _FULL_DOMAINS / count)
        domains.append(replace(domain, windows=(*corrected, *kept)))
    return replace(model, domains=tuple(domains))


def _with_pixels(model: ModelState, domain: Domain, finder: ImageFinder) -> Domain:
    """Windows whose image cannot be found stay as they are."""

    @cache
    def resampled(number: int, frame: int, spacing: str | None) -> ResampledImage | None:
        if (image := finder.find(domain.images[number].fingerprint)) is None:
            return None
        if spacing is not None:  # the labels lie on the grid that the voxel size gave then
            image = open_image(image, spacing=spacing or Geometry())
        (image,) = domain.renumbered(domain.labelled, [image]).as_hints([image])
        return ResampledImage(image, frame, model.recipe, domain.calibration)

    def source_of(window: Window) -> tuple[Window, ResampledImage | None]:
        if window.pixels is not None:
            return window, None
        if kept := CUT_WINDOWS.get(_key(model, domain, window)):
            return window._replace(pixels=kept.pixels), None
        return window, resampled(*window.place[:2].tolist(), window.spacing)

    def cut(source: tuple[Window, ResampledImage | None]) -> Window:
        window, grid = source
        if grid is None or any(a.stop > n for a, n in zip(window.region, grid.shape, strict=True)):
            return window
        return window._replace(pixels=working_pixels(grid, window.region)[0])

    return replace(domain, windows=tuple(map_bounded(cut, list(map(source_of, domain.windows)))))


def _missing(domain: Domain) -> list[str]:
    return [_fingerprint(domain, window) for window in domain.windows if window.pixels is None]


def _fingerprint(domain: Domain, window: Window) -> str:
    return domain.images[window.place[0]].fingerprint


def _last_seen(fingerprint: str) -> str:
    places = places_of(fingerprint)
    return places[0].path if places else image_title(fingerprint)


def _key(model: ModelState, domain: Domain, window: Window) -> str:
    """Equal for windows that have equal pixels."""
    recipe, look = model.recipe, replace(domain.calibration, fixed=(), sheaths=())
    where = (_fingerprint(domain, window), window.place[1], window.region, window.spacing)
    return repr((where, look, recipe.resolution, recipe.intensity, recipe.normalisation))


def _readings(source: ImageSource, opening: Mapping[str, Any]) -> Iterator[Image]:
    """Yield whatever an earlier round may have made of a source, which must be some image."""
    ways = [{}, {name: opening.get(name) for name in ("axes", "channel", "series")}]
    is_folder = isinstance(source, str | Path) and Path(source).is_dir()
    sources = [source, *files_in(Path(source))] if is_folder else [source]  # type: ignore[arg-type]
    for one in sources:
        for way in ways[: 1 + any(value is not None for value in ways[1].values())]:
            with suppress(InputError):
                image = open_image(one, **way)
                image.fingerprint()
                yield image
    if isinstance(source, str | Path) and not Path(source).exists():
        open_image(source)  # it says what is wrong, unless this is a glob or a URL
