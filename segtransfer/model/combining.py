"""Join the domains and class names of several models."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from segtransfer._errors import InputError
from segtransfer._types import Array
from segtransfer.io.annotations.click_labels import UNNAMED
from segtransfer.model.state import ModelState
from segtransfer.recipes.recipe import Resolution
from segtransfer.samples.domain import DENSE, Domain
from segtransfer.samples.points import merge_points
from segtransfer.samples.window_cutting import uncovered


def combined_names(models: Sequence[ModelState]) -> tuple[str, ...]:
    """Return the classes that the models share, or refuse models that do not go together."""
    first = models[0]
    for other in models[1:]:
        if not _shared_spans(first, other):
            raise InputError(
                f"The recipes {first.recipe.name} and {other.recipe.name} have different "
                "features or resolutions. Train the models with one recipe."
            )
        if (
            other.class_names != first.class_names
            and len(other.class_names + first.class_names) > 2
        ):
            raise InputError(
                f"The models have the classes {first.class_names} and {other.class_names}. "
                "Train them with the same classes in the same order."
            )
    return next((m.class_names for m in models if m.class_names != (UNNAMED,)), (UNNAMED,))


def combined_domains(models: Sequence[ModelState]) -> list[Domain]:
    """Return all domains. Those of the same images become one, with the labels of both."""
    domains = list(models[0].domains)
    for other in (d for model in models[1:] for d in _with_features_of(models[0], model)):
        twins = [number for number, domain in enumerate(domains) if _are_twins(domain, other)]
        if twins:
            domains[twins[0]] = _merged(domains[twins[0]], other)
        elif len(other.labelled):
            domains.append(other)
    return domains


def _shared_spans(first: ModelState, other: ModelState) -> list[tuple[slice, slice]]:
    """Return where the features of each extractor that both have lie, in each model."""
    ours, theirs = (
        dict(zip((part.digest for part in m.extractors.parts), m.extractors.spans, strict=True))
        for m in (first, other)
    )
    is_same_grid = len({_grid_of(model.recipe.resolution) for model in (first, other)}) == 1
    return [(ours[key], theirs[key]) for key in ours if key in theirs and is_same_grid]


def _grid_of(resolution: Resolution) -> tuple[object, ...]:
    """Where there is a pixel size, the width of lines only stands in for it."""
    return resolution.pixel_nm or resolution.line_width, resolution.slice_nm, resolution.pool


def _with_features_of(first: ModelState, other: ModelState) -> list[Domain]:
    """Return the other's domains with the first's features, of which those it lacks are 0."""

    def arranged(table: Array) -> Array:
        result = np.zeros((len(table), first.extractors.count), np.float32)
        for ours, theirs in _shared_spans(first, other):
            result[:, ours] = table[:, theirs]
        return result

    return [domain.with_features(arranged) for domain in other.domains]


def _are_twins(one: Domain, other: Domain) -> bool:
    """Whether two domains give the same features at the same places."""
    fingerprints = [[image.fingerprint for image in domain.images] for domain in (one, other)]
    calibrations = [replace(domain.calibration, fixed=(), sheaths=()) for domain in (one, other)]
    is_alike = np.array_equal(one.deviation > 0, other.deviation > 0)
    return is_alike and fingerprints[0] == fingerprints[1] and calibrations[0] == calibrations[1]


def _merged(one: Domain, other: Domain) -> Domain:
    ours, theirs = one.labelled, other.labelled
    dense, more = ours[ours.origins == DENSE], theirs[theirs.origins == DENSE]
    known = set(map(tuple, dense.places.tolist()))
    more = more[np.array([tuple(place) not in known for place in more.places.tolist()], bool)]
    if len(more):  # a fit takes the first dense samples, so both must be among those
        dense = dense.joined(more)[np.random.default_rng(0).permutation(len(dense) + len(more))]
    points = merge_points(one.marks, other.marks)
    windows = (*one.windows, *uncovered(other.windows, one.windows))
    return replace(one, labelled=dense.joined(points), windows=windows)
