"""Gather the properties of the numbered objects, frame by frame. The tables are made of them."""

import logging
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from segtransfer._errors import InputError
from segtransfer._types import Array
from segtransfer._wording import Option, counted
from segtransfer.measuring.borders import border_weights, shown_box, unbiased_counts
from segtransfer.measuring.contacts import measure_contacts
from segtransfer.measuring.crops import map_objects
from segtransfer.measuring.ridges.fractal import fractal_dimensions
from segtransfer.measuring.ridges.vessels import Vessels, trace_vessels
from segtransfer.measuring.rules import Rules
from segtransfer.measuring.shapes import shape_measures
from segtransfer.measuring.sheaths import Sheaths, measure_sheaths
from segtransfer.measuring.voxel_sums import Sums, sum_measures
from segtransfer.objects.mask import Mask
from segtransfer.objects.numbering import Instances
from segtransfer.tiles.workers import Runner

logger = logging.getLogger(__name__)

NO_FIELD = "The field of view is not known. Measure the mask with its image, or within a region."
NO_RIDGES = "Most of the mask is solid or round objects, which have no centrelines."
_MOST_SCATTERED = 0.25  # of the voxels, in a mask whose values number objects


@dataclass
class FrameMeasures:
    """The arrays have one entry for each of ``sums.rows``.

    Attributes
    ----------
    counts
        What each object adds to the unbiased count: less than 1 if it is cut.
    is_listed
        Whether it is in the tables and files. Densities and distances also know the others.
    extents
        The voxels of each region that fractions and densities refer to: those in view.
    has_field
        Whether it is known what is in view. Vessels may have been photographed in a round field.
    distances, contacts
        With a column for each class.
    dimensions
        For ridges: the fractal dimension of all, and of each class.
    """

    sums: Sums
    regions: Array
    counts: Array
    is_cut: Array
    is_listed: Array
    extents: dict[int, float]
    pieces: Array
    diameters: Array
    solidities: Array
    lengths: Array
    distances: Array | None = None
    contacts: Array | None = None
    sheaths: Sheaths | None = None
    vessels: Vessels | None = None
    dimensions: Array | None = None
    has_field: bool = True

    def index_of(self, numbers: Array) -> Array:
        return np.searchsorted(self.sums.rows["number"], numbers)

    def by_object(self, numbers: Array, values: Array | None = None) -> Array:
        """Sum some values, or count them, by the objects to which they belong."""
        return np.bincount(self.index_of(numbers), values, len(self.sums.rows))

    def border_weights(self, mask: Mask) -> Array:
        """A fibre weighs by the box of its sheath, within the slices that it runs across."""
        rows, regions = self.sums.rows, self.sums.regions
        room, sides = (box["last"] - box["first"] + 1 for box in (regions, rows))
        room = room[np.searchsorted(regions["number"], self.regions)]
        start, stop = shown_box(mask)
        room, dims = np.minimum(room, stop - start), mask.dims
        weights = border_weights(sides[:, -dims:], room[:, -dims:], self.is_cut)
        if (sheaths := self.sheaths) is None:
            return weights
        of_fibres = border_weights(sheaths.sides, room[:, 1:], sheaths.is_cut)
        return np.where(sheaths.sides.any(axis=1), of_fibres, weights)


def measure_objects(
    mask: Mask, instances: Instances, rules: Rules, folder: Path, runner: Runner
) -> tuple[Instances, list[FrameMeasures]]:
    """Return the objects that are listed, and the measures of each frame."""
    is_ours = (mask.image.stored.provenance or {}).get("kind") == "instances"
    if instances.scattered > _MOST_SCATTERED and not is_ours:
        raise InputError(
            "The values of %s each lie in many separate pieces, so they mark classes and do not "
            "number objects. Name them with %s, or part the pieces with %s.",
            *(mask.image.name or "the mask", Option("classes"), Option("split", True)),
        )
    frames = [
        _measure_frame(mask, instances, frame, rules, folder / f"surfaces-{frame}", runner)
        for frame in range(mask.image.frames)
    ]
    if scattered := sum(int((pieces > 1).sum()) for pieces in instances.pieces):
        logger.info(
            "%s on several separate pieces, which are measured as one object; see the column "
            "'pieces'. %s parts them, and if the values are classes, name them with %s.",
            f"{counted(scattered, 'id')} {'is' if scattered == 1 else 'are'}",
            Option("split", True),
            Option("classes"),
        )
    if rules.exclude_border:
        kept = [found.is_listed for found in frames]
        instances = instances.keeping(kept, folder / "whole", runner)
    return instances, frames


def _measure_frame(
    mask: Mask, instances: Instances, frame: int, rules: Rules, folder: Path, runner: Runner
) -> FrameMeasures:
    store = instances.store
    sums = sum_measures(mask, store, frame, instances.numbers[frame], runner)
    rows, counts = sums.rows, unbiased_counts(sums.rows, mask)
    extents = dict(zip(*(sums.regions[key].tolist() for key in ("number", "voxels")), strict=True))
    if mask.in_view and mask.regions is None:
        extents[1] = mask.in_view[frame]
    pieces, shapes = instances.pieces[frame], np.zeros((len(rows), 3))
    measure = partial(shape_measures, mask.dims, not mask.has_ridges)
    for batch, values in map_objects(
        measure, rows, store, frame, mask.steps, runner, "Measuring shapes"
    ):
        shapes[batch] = values
    is_cut, is_listed = counts < 1, np.ones(len(rows), bool)
    found = FrameMeasures(
        sums, sums.main_regions(), counts, is_cut, is_listed, extents, pieces, *shapes.T
    )
    if rules.contact is not None:
        found.distances, found.contacts = measure_contacts(
            mask, store, frame, rows, found.regions, rules.contact, folder, runner
        )
    if rules.sheath is not None:
        found.sheaths = measure_sheaths(mask, store, frame, rows, rules.sheath, runner)
        found.is_cut |= found.sheaths.is_cut
    if rules.exclude_border:
        found.is_listed = ~found.is_cut
    if mask.has_ridges:
        found.vessels = vessels = trace_vessels(mask, store, frame, rows, rules, runner)
        found.lengths = found.by_object(vessels.segments["owner"], vessels.segments["length"]) * 1.0
        found.dimensions = fractal_dimensions(mask, store, frame, rows, runner)
        if mask.may_hide_field and len(rows):
            found.has_field = vessels.reach_corners(mask.shape)
    return found
