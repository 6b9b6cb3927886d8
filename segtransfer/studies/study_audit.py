"""``audit``: of one image, or of all the images of a batch with one set of points.

Each point stands for a known part of its image. An image's true fraction is estimated as its mask's
plus the parts at which the answers and the mask disagree. That is unbiased for every image, even
one with few points or none, and so for any mean of images.
"""

import logging
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from segtransfer._errors import InputError
from segtransfer._options import picked, with_keywords
from segtransfer._types import Array, PathLike, Progress, no_progress
from segtransfer._wording import Option
from segtransfer.io.annotations.click_labels import number_labels
from segtransfer.io.annotations.click_table import parse_table
from segtransfer.io.annotations.labels import open_regions
from segtransfer.io.annotations.questions import (
    check_questions,
    is_page,
    shown_classes,
    views_of,
    write_points,
)
from segtransfer.io.images.opening import ImageSource, Opening
from segtransfer.io.outputs.display import Display
from segtransfer.io.tables import find_column, write_table
from segtransfer.jobs.record import digest
from segtransfer.model.model import Model, load_model
from segtransfer.quality import audit as of_image
from segtransfer.quality.intervals import Answers, estimates
from segtransfer.quality.strata import Audited, MaskAsScores, draw_weighted, systematic, take_census
from segtransfer.studies.corrections import open_input, open_result
from segtransfer.studies.records import Record
from segtransfer.studies.sample_sheet import likely_groups, likely_unit
from segtransfer.studies.study import Study, open_study
from segtransfer.tiles.workers import default_workers, map_bounded

logger = logging.getLogger(__name__)

_COLUMNS = ("sample", "stratum", "share")
_USUAL_POINTS = 400
_PIXELS_ACROSS = 700  # of a large image, where no model says how far to zoom out


class _Keywords:
    """What both kinds of audit take, and last what only that of one image takes.

    n
        How many points to draw: by default 200 in one image, and 400 in a study.
    output, overwrite
        A ``.csv`` file to fill in, or an ``.html`` page that shows each point; and whether to
        replace it.
    answers
        The points with their labels: a CSV file, a DataFrame, or a list of several to pool.
    seed
        Another seed draws other points.
    workers, progress
        As in ``Model.segment_to_file``.
    mask
        For one image: a corrected mask, to audit in place of the model's.
    within
        For one image: a mask of the part to audit, such as a cell or a field of view.
    threshold
        For one image: in place of the model's, as when the mask was made.
    """

    n: int | None
    output: PathLike | None
    overwrite: bool = False
    answers: Any
    seed: int = 0
    workers: int | None
    progress: Progress = no_progress
    mask: ImageSource | None
    within: ImageSource | None
    threshold: float | None


@with_keywords(_Keywords, Opening)
def audit(
    model: Model | PathLike,
    image: ImageSource | None = None,
    *,
    samples: Any = None,
    by: str | None = None,
    unit: str | None = None,
    **options: Any,
) -> Any:
    """Put error bars on masks with no ground truth: draw points, then give back their answers.

    Parameters
    ----------
    model
        A model, or what ``load_model`` takes. Or, with no image, the folder of a batch.
    image
        An image of any size.
    samples, by, unit
        For the answers of a batch: its sample sheet and the columns of its groups and animals, as
        in ``compare``. By default they come from the batch's summary.
    **options

    Returns
    -------
    dict
        Without ``answers``, the points as columns; its ``answered(labels)`` serves as answers.
        With them, ``volume_fraction``, ``precision``, ``recall`` and ``iou``, each with
        ``estimate``, ``low`` and ``high`` at 95 %. ``classes`` has the same for each class. For one
        image, ``points_to_halve`` says how many more points would halve the intervals. For a
        batch, ``groups`` has all this for each group, and for retinas the vessels' ``density``.

    Examples
    --------
    >>> from segtransfer import audit, examples
    >>> picture, truth = examples.vessels("reference")
    >>> points = audit("retina", picture)
    >>> answers = points.answered(truth[points["y"], points["x"]])  # a person's, as a rule
    >>> fraction = audit("retina", picture, answers=answers)["volume_fraction"]
    >>> bool(fraction["low"] < truth.mean() < fraction["high"])
    True
    """
    given = {name: value for name, value in options.items() if value is not None}
    of_one = {"mask", "within", "threshold", *picked(given, Opening)}
    of_study = {"samples": samples is not None, "by": by, "unit": unit}
    if image is not None:
        for name in filter(of_study.get, of_study):
            raise InputError("%s is for the audit of a batch's folder. Leave it out.", Option(name))
        return of_image.audit(model, image, **given)
    if isinstance(model, Model) or not Path(model).is_dir():
        raise InputError("An audit needs a model and an image, or the folder that a batch wrote.")
    for name in sorted(of_one & given.keys()):
        raise InputError("A batch's folder records its own %s. Leave that out.", Option(name))
    folder, progress = Path(model), given.get("progress", no_progress)
    count, output = given.get("n", _USUAL_POINTS), given.get("output")
    of_image.check_request(count, output, given.get("answers"))
    study = open_study(folder, samples, [name for name in (by, unit) if name])
    with default_workers(given["workers"]) if "workers" in given else nullcontext():
        if "answers" in given:
            return _estimate(study, given["answers"], by, unit)
        if output is not None:
            inputs = [record.image for record in study.images]
            check_questions(output, count, inputs, given.get("overwrite", False))
        return _draw(study, count, output, given.get("seed", 0), progress)


def _class_names(study: Study) -> list[str]:
    if len({tuple(record.settings.classes) for record in study.images}) > 1:
        raise InputError("The images were segmented into different classes. Give each its folder.")
    return study.images[0].settings.classes


def _code(entry: Record, sample: str) -> str:
    """Stands for an image in a page, whose user must not learn the name."""
    return "image-" + digest([sample, entry.name])[:10]


def _draw(
    study: Study, count: int, output: PathLike | None, seed: int, progress: Progress
) -> of_image.AuditPoints:
    names, random, records = _class_names(study), np.random.default_rng(seed), study.images
    copies = {record.settings.model: study.model(record) for record in records}
    models = {name: load_model(path) for name, path in copies.items() if path}
    expected = count / len(records)
    counts = systematic(np.full(len(records), expected), random)[random.permutation(len(records))]
    wants_page = output is not None and is_page(output)

    def draw_in(number: int) -> list[dict[str, Any]]:
        entry = records[number]
        if (image := open_input(entry)) is None:
            raise InputError(
                f"The image {entry.image} is not there any more, or has changed. Run the batch "
                "again on the images where they now are; it keeps their masks."
            )
        if (within := entry.settings.within) is True:
            raise InputError(
                "The batch was limited to regions in an array. Give it a file of them."
            )
        mask, model = open_result(study.store, entry, image), models.get(entry.settings.model)
        source: Any = MaskAsScores(image, mask)
        scale = max(image.spatial_shape[2] / _PIXELS_ACROSS, 1)
        if model is not None:
            source = model.segmenter(image, layers=("mask", "scores"))
            scale = source.resampled(0).scale
        audited = Audited(source, mask, open_regions(within, image) if within else None)
        own_seed = int(np.random.default_rng([seed, number]).integers(2**62))
        census = take_census(audited, counts[number], own_seed, no_progress)
        points, strata, shares = draw_weighted(census, counts[number], own_seed)
        shares = (shares / min(expected, 1)).tolist()
        display = Display.of(image) if wants_page else None
        return [
            {
                "entry": entry,
                "cells": [*point, stratum, float(f"{share:.9g}")],
                "views": display and views_of(display, point[0], point[1:], scale),
            }
            for point, stratum, share in zip(points.tolist(), strata.tolist(), shares, strict=True)
        ]

    drawn, visited = [], np.flatnonzero(counts).tolist()
    for done, some in enumerate(map_bounded(draw_in, visited), 1):
        drawn += some
        progress("Drawing points", done, len(visited))
    drawn = [drawn[number] for number in random.permutation(len(drawn))]
    sample = f"study-{digest([one['cells'] for one in drawn])[:8]}-of{len(records)}-{len(drawn)}"
    columns: dict[str, list[Any]] = {"image": [one["entry"].name for one in drawn]}
    t, z, y, x, strata, shares = map(list, zip(*(one["cells"] for one in drawn), strict=True))
    shapes = np.max([record.shape for record in records], axis=0)
    columns |= {axis: at for axis, at, n in (("t", t, shapes[0]), ("z", z, shapes[1])) if n > 1}
    columns |= {"y": y, "x": x, "sample": [sample] * len(drawn), "stratum": strata, "share": shares}
    columns["label"] = [None] * len(drawn)
    shown = shown_classes(names, records[0].settings.recipe)
    if output is not None and wants_page:
        blind = columns | {"image": [_code(one["entry"], sample) for one in drawn]}
        views = [one["views"] | {"where": ""} for one in drawn]
        write_points(
            output, list(blind), list(zip(*blind.values(), strict=True)), views, shown, "audit"
        )
    elif output is not None:
        write_table(output, list(columns), zip(*columns.values(), strict=True))
    return of_image.AuditPoints(columns).named(shown)


@dataclass(frozen=True)
class StudyAnswers:
    """The answered points of a study, beside what the masks now have there.

    Attributes
    ----------
    images, strata, shares, found, truth
        Per point: its image's place in the study, its stratum, the part of its image that it stands
        for, the mask's class and the answer.
    fractions
        (images, classes) The masks' own fractions, the background's first.
    in_view
        Per image, the share of it that is neither a camera's rim nor blank.
    has_density
        The masks are of ridges, whose volume fraction is also called their ``density``.
    skipped_in
        Per image, how many of its points have no answer.
    """

    class_names: Sequence[str]
    images: Array
    strata: Array
    shares: Array
    found: Array
    truth: Array
    fractions: Array
    in_view: Array
    has_density: bool
    skipped_in: Array

    @property
    def skipped(self) -> int:
        return int(self.skipped_in.sum())

    def corrected_measure(self, of_images: Array, label: int, measure: str) -> Array:
        """Return each image's corrected "volume_fraction" or "density", which are the same."""
        return self.corrected(of_images / self.in_view, label) / self.in_view

    def _weights(self, of_images: Array) -> Array:
        """Return each point's part of a weighted mean of images.

        The parts are scaled to add up to the masks' known fractions. That changes nothing where
        every stratum of every image has an answer, and removes noise where not.
        """
        weights = self.shares * of_images[self.images]
        drawn = np.bincount(self.found, weights, self.fractions.shape[1])
        return weights * (of_images @ self.fractions / np.where(drawn > 0, drawn, 1))[self.found]

    def corrected(self, of_images: Array, label: int) -> Array:
        """Return each image's corrected fraction. ``of_images`` weighs those of one group."""
        errors = (self.truth == label).astype(float) - (self.found == label)
        sums = np.bincount(self.images, self._weights(of_images) * errors, len(of_images))
        return self.fractions[:, label] + sums / np.where(of_images > 0, of_images, 1)

    def result(self, of_images: Array) -> dict[str, Any] | None:
        """Return the estimates for a weighted mean of images, or None if none has an answer."""
        if not (own := of_images[self.images] > 0).any():
            return None

        def pooled(of_images: Array, label: int | None) -> dict[str, Any]:
            weights, strata = self._weights(of_images)[own], self.strata[own]
            found, truth = self.found[own], self.truth[own]
            # A class of the masks in which no point fell is taken at the masks' word.
            known = of_images @ self.fractions
            unseen = np.setdiff1d(np.flatnonzero(known), found)
            weights, strata = np.r_[weights, known[unseen]], np.r_[strata, -1 - unseen]
            found, truth = np.r_[found, unseen], np.r_[truth, np.full(len(unseen), -1)]
            index, ones = np.unique(strata, return_inverse=True)[1], np.ones(len(found), bool)
            shares = np.bincount(index, weights)[index]
            design = (ones, strata, shares, 0 * shares)
            return estimates(Answers(*design, found, truth, ones, ones, weights), label)

        def of_class(label: int | None) -> dict[str, Any]:
            measures = pooled(of_images, label)
            wider = of_images / self.in_view
            ends = pooled(wider, label)["volume_fraction"].items()
            for key in ("volume_fraction", "density") if self.has_density else ("volume_fraction",):
                measures[key] = {end: value * float(wider.sum()) for end, value in ends}
            return measures

        whole, names = of_class(None), self.class_names
        classes = {n: of_class(k) if len(names) > 1 else whole for k, n in enumerate(names, 1)}
        counts = {"points": int(own.sum()), "images": int(np.count_nonzero(of_images))}
        counts["skipped"] = int(self.skipped_in[of_images > 0].sum())
        return whole | {"classes": classes} | counts


def read_study_answers(study: Study, sources: Any) -> StudyAnswers:
    """Read answered points. One that is in several files counts once, with its last answer."""
    names, records = _class_names(study), [*study.images, *study.failed]
    rows: dict[tuple[str, int, tuple[int, ...]], tuple[int, float, float]] = {}
    places: dict[str, dict[str, int]] = {}
    for source in sources if isinstance(sources, list | tuple) else [sources]:
        table = parse_table(source, _COLUMNS[:1], _COLUMNS[1:])[0]
        answered = [row for row in table if row.label not in ("", "-1", "NA")]
        labels = dict(zip(map(id, answered), number_labels(answered, names)[0], strict=True))
        for row in table:
            sample, label = row.further.get("sample", ""), int(labels.get(id(row), -1))
            stratum, share = map(row.numbers.get, _COLUMNS[1:])
            if not sample.startswith("study-") or stratum is None or share is None:
                raise InputError(
                    f"{row.where} is not a point of a study's audit. Let audit draw the points "
                    "from the batch's folder, and fill in only their labels."
                )
            if label > len(names):
                raise InputError(
                    f"{row.where} has the label {row.label!r}, but the masks have only 0 "
                    f"(background) to {len(names)} ({names[-1]}). Correct it."
                )
            if sample not in places:
                places[sample] = {_code(entry, sample): n for n, entry in enumerate(records)}
                places[sample] |= {e.name.lstrip("0"): n for n, e in enumerate(records)}
                places[sample] |= {entry.name: n for n, entry in enumerate(records)}
            number = places[sample].get(row.image or "")
            point = tuple(int(row.point.get(axis, 0)) for axis in "tzyx")
            if number is None or not all(
                0 <= at < size for at, size in zip(point, records[number].shape, strict=False)
            ):
                raise InputError(
                    f"{row.where} lies in no image of {study.folder}. Give the folder from which "
                    "the points were drawn, with all its images."
                )
            if label >= 0 or (sample, number, point) not in rows:
                rows[sample, number, point] = (label, stratum, share)
    for sample, size in Counter(key[0] for key in rows).items():
        if not sample.endswith(f"-{size}"):
            raise InputError(
                f"The sample {sample} has {size} points, so rows were removed or changed. Keep "
                "every row, and leave a label empty to skip it."
            )
        _check_coverage(study, sample, {key[1] for key in rows if key[0] == sample})
    rows = {key: row for key, row in rows.items() if key[1] < len(study.images)}
    if not any(label >= 0 for label, *_ in rows.values()):
        raise InputError("No point has an answer. Fill in the label column, with 0 for background.")
    samples, images, points = map(np.array, zip(*rows, strict=True))
    truth, strata, shares = map(np.array, zip(*rows.values(), strict=True))
    kept = truth >= 0
    of_image.warn_of_skipped(int((~kept).sum()), len(kept))
    # Answered points stand in for the others of their stratum, and draws count by their answers.
    draws = np.unique(samples, return_inverse=True)[1]
    cells = np.unique(np.column_stack([draws, strata]), axis=0, return_inverse=True)[1].ravel()
    answered_shares = np.bincount(cells, shares * kept)
    shares *= (np.bincount(cells, shares) / np.where(answered_shares, answered_shares, 1))[cells]
    shares *= np.bincount(draws, kept)[draws] / kept.sum()

    found = np.zeros(len(truth), np.int64)
    for number in np.unique(images):
        mask = open_result(study.store, records[number], open_input(records[number]))
        for row_number in np.flatnonzero(images == number):
            frame, *voxel = points[row_number].tolist()
            found[row_number] = mask.read(tuple(slice(at, at + 1) for at in voxel), frame).item()
    return StudyAnswers(
        names,
        images[kept],
        strata[kept],
        shares[kept],
        found[kept],
        truth[kept],
        np.array([[1 - sum(record.fractions), *record.fractions] for record in study.images]),
        np.array([record.share_in_view for record in study.images]),
        all(record.settings.ridges and record.shape[1] == 1 for record in study.images),
        np.bincount(images[~kept], minlength=len(study.images)),
    )


def _check_coverage(study: Study, sample: str, images: set[int]) -> None:
    """Refuse points that were drawn before some of the images came into the folder."""
    *_, drawn_from, size = sample.split("-")
    count = int(drawn_from[2:]) if re.fullmatch(r"of\d+", drawn_from) else len(study.images)
    # With as many points as images each has one, unless its regions are empty.
    lacking = [r for n, r in enumerate(study.images) if n not in images and not r.settings.within]
    if len(study.images) > count or (lacking and int(size) >= count):
        raise InputError(
            f"{study.folder} has images that came after the points of {sample} were drawn, so "
            "these do not stand for the study. Draw new points."
        )


def _estimate(study: Study, sources: Any, by: str | None, unit: str | None) -> of_image.AuditResult:
    answers, records = read_study_answers(study, sources), study.images
    rows = [record.sample for record in records]
    columns = dict.fromkeys(column for row in rows for column in row)
    for name, column in {"by": by, "unit": unit}.items():
        if column and not find_column([*columns, "image", "name"], column):
            raise InputError(
                "The study has no column %r. Correct %s, or add a sample sheet with %s.",
                *(column, Option(name), Option("samples")),
            )
    by = find_column(columns, by) if by else likely_groups(rows)
    unit = find_column(columns, unit) if unit else likely_unit(columns)
    groups = np.array([row.get(by or "", "") for row in rows])
    units = np.array([entry.sample.get(unit or "") or entry.name for entry in records])
    volumes = np.array([entry.measured_volume for entry in records])

    def mean_of_units(members: Array) -> Array:
        index = np.unique(units, return_inverse=True)[1]
        sums = np.bincount(index, volumes * members)
        return volumes * members / np.where(sums, sums, 1)[index] / np.count_nonzero(sums)

    results: Mapping[str, Any] = {
        group: answers.result(mean_of_units(groups == group))
        for group in dict.fromkeys(groups.tolist())
        if group
    }
    for group in (group for group, result in results.items() if result is None):
        logger.warning("No point of %s has an answer. Answer more of the points.", group)
    whole = answers.result(mean_of_units(np.ones(len(records), bool))) or {}
    by_group = {group: result for group, result in results.items() if result}
    failed = [record.name for record in study.failed]
    return of_image.AuditResult(whole, failed=failed, by=by, groups=by_group)
