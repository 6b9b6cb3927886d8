"""Measure an image from a bounded sample of it: grey values, blank parts, lines, field of view."""

from dataclasses import dataclass

import numpy as np

from segtransfer._cache import CACHE
from segtransfer._grid import whole
from segtransfer._types import Array, Region
from segtransfer.io.images.image import Image
from segtransfer.preprocess.field_of_view import FieldOfView, field_of_view_of
from segtransfer.preprocess.lettering import Ink
from segtransfer.preprocess.line_width import Lines, measure_lines
from segtransfer.preprocess.normalisation import Normalisation
from segtransfer.preprocess.sampling import Sample, Sampler, finite_values
from segtransfer.preprocess.shading import Greys, greys_if_uneven, measure_shading
from segtransfer.preprocess.slices import measure_aspect, measure_jump, slice_pairs
from segtransfer.preprocess.tissue import Tissue

STATISTICS = "image statistics"  # their kind in the cache
_HOT = 1e-4  # the share of the pixels at either end of the range that may be hot or dead
_WIDEST_LINE = 0.0125  # of a field of view's diameter, as a sigma; lesions and shadows are wider


@dataclass(frozen=True, eq=False)
class ImageStatistics:
    """What one frame looks like. All of it follows a linear change of the grey values.

    Attributes
    ----------
    channel
        The one to use, or None for the mean of all.
    limits
        Values beyond are hot pixels, and are clipped.
    lines
        Measured on the values less ``centre`` and over ``spread``.
    aspect, jump
        In pixels: the distance between slices as their likeness suggests, and their misalignment.
    natural, left_out, tissue, rows, places, padding
        As in ``Sample``.
    ink, greys
        What lettering would be drawn in, and what to level the frame to if it is uneven. The other
        values are those of the frame once it is cleaned of both.
    """

    channel: int | None
    field_of_view: FieldOfView | None
    lines: Lines
    centre: float = 0.0
    spread: float = 1.0
    limits: tuple[float, float] = (-1.0, 1.0)
    aspect: float = 1.0
    jump: float = 0.0
    natural: tuple[float, ...] = ()
    left_out: float = 1.0
    tissue: Tissue | None = None
    rows: tuple[int, int] | None = None
    places: tuple[Region, ...] = ()
    padding: float | None = None
    ink: Ink | None = None
    greys: Greys | None = None


def image_statistics(
    image: Image, frame: int, rules: Normalisation, channel: int | None, field_of_view: bool
) -> ImageStatistics:
    """Measure one frame. Without ``field_of_view``, only what is constant or NaN is left out."""
    rules = rules._replace(finds_tissue=rules.finds_tissue and field_of_view)
    options = (frame, rules, channel, field_of_view and rules.by_lines)
    key = (STATISTICS, image.identity, *options)
    found: ImageStatistics | None = CACHE.get(key)
    is_lost = found is not None and not found.places and found.left_out == 1
    if found is None or (is_lost and image.hints and rules.finds_content):
        found = _best_channel(image, *options)
        CACHE.put(key, found, found.field_of_view.share.nbytes if found.field_of_view else 0)
    return found


def _best_channel(
    image: Image, frame: int, rules: Normalisation, channel: int | None, in_view: bool
) -> ImageStatistics:
    """For ridges, that is the one that shows lines best."""
    view = field_of_view_of(image, frame, rules) if in_view else None
    if channel is not None or not rules.by_lines or image.channels == 1:
        return _measure(Sampler(image, frame, channel, view), rules)
    if image.is_rgb and view is not None:
        return _measure(Sampler(image, frame, 1, view), rules)  # blood absorbs green most
    found = [_measure(Sampler(image, frame, index, view), rules) for index in range(image.channels)]
    return max(found, key=lambda s: s.lines.energy * (s.spread**2 if image.is_rgb else 1))


def _measure(sampler: Sampler, rules: Normalisation) -> ImageStatistics:
    image, sample = sampler.image, sampler.sample(rules)
    values = _values(sample.patches)
    if len(values) == 0:
        lines = measure_lines([])
        return ImageStatistics(sampler.channel, sampler.view, lines, padding=sample.padding)
    ends, ink, greys = _ends(values), None, None
    if rules.cleans_tissue and sample.tissue and not _is_drawing(values, sample):
        ink, cleaned = (
            Ink(*ends).as_seen_in(sample.patches + sampler.middle_slice(sample)),
            sample.patches,
        )
        if ink is not None:
            cleaned = [ink.painted_out(one[None], np.isnan(one[None]))[0] for one in cleaned]
        elif not image.is_3d:  # the sample may have missed it, and one slice is quickly searched
            ink = Ink(*ends)
        if greys := greys_if_uneven(cleaned, sample.tissue.bin):
            cleaned = [
                measure_shading(one, greys).levelled(one, *whole(one.shape)) for one in cleaned
            ]
        if not all(map(np.may_share_memory, cleaned, sample.patches)):
            sample, values = sample._replace(patches=cleaned), _values(cleaned)
            ends = _ends(values)
    low, high = ends
    margin = (high - low) / 4 or abs(high) or 1.0
    limits = (low - margin, high + margin)
    centre, spread = float(values.mean(dtype=float)), float(values.std(dtype=float)) or margin
    patches = ((np.clip(patch, *limits) - centre) / spread for patch in sample.patches)
    needs_pairs = rules.finds_tissue or not image.aspect
    pairs = list(slice_pairs(sampler, sample, limits)) if needs_pairs else []
    view = sampler.view if rules.finds_rim else None
    widest = _WIDEST_LINE * view.diameter if view else np.inf
    is_fundus = view is not None and view.is_orange  # its bright streaks are lesions or reflexes
    return ImageStatistics(
        sampler.channel,
        sampler.view,
        measure_lines(patches, finest=not rules.by_lines, widest=widest, dark=is_fundus),
        centre,
        spread,
        limits,
        image.aspect[0] if image.aspect else measure_aspect(pairs, image.spatial_shape[2]),
        measure_jump(pairs) if rules.finds_tissue else 0.0,
        *sample[1:],
        ink,
        greys,
    )


def _values(patches: list[Array]) -> Array:
    return finite_values([_without_specks(patch[::3]) for patch in patches])


def _ends(values: Array) -> tuple[float, float]:
    # Sorting is vectorised, and leaves the far slower search for quantiles little to do.
    low, high = map(float, np.quantile(np.sort(values), [_HOT, 1 - _HOT]))
    return low, high


def _is_drawing(values: Array, sample: Sample) -> bool:
    """Whether most of a picture is flat by nature. All of it would look like lettering."""
    return bool(sample.natural) and np.isin(values, sample.natural).mean() > 0.5


def _without_specks(rows: Array) -> Array:
    """Take the median of three along each row, which a lone hot pixel does not survive."""
    if rows.shape[1] < 3:
        return rows
    left, middle, right = rows[:, :-2], rows[:, 1:-1], rows[:, 2:]
    return np.maximum(np.minimum(left, middle), np.minimum(np.maximum(left, middle), right))
