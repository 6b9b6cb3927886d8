"""``audit``: draw random points, and from a person's answers say how good a mask is."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import Any, Unpack

import numpy as np

from segtransfer._errors import InputError
from segtransfer._types import Array, PathLike, Progress, no_progress
from segtransfer._wording import Option, counted, html_table
from segtransfer.io.annotations.clicks import Clicks, ClicksSource, click_rows
from segtransfer.io.annotations.labels import Labels, open_classes, open_labels, open_regions
from segtransfer.io.annotations.questions import check_questions, shown_classes, write_questions
from segtransfer.io.images.image import Image
from segtransfer.io.images.opening import ImageSource, Opening, open_image
from segtransfer.jobs.record import digest
from segtransfer.model.model import Model, load_model
from segtransfer.quality.answers import COLUMNS, WITHIN_MARK, AnswerRows, read_answers
from segtransfer.quality.intervals import MEASURES, Answers, estimates, points_to_halve
from segtransfer.quality.strata import Audited, blocks_of, draw_sample, take_census
from segtransfer.samples.domain import DENSE
from segtransfer.tiles.source import BLANK
from segtransfer.tiles.workers import default_workers

logger = logging.getLogger(__name__)

_MOST_POINTS = 20_000
_MANY_SKIPPED = 0.05


class AuditPoints(dict[str, list[Any]]):
    """The points to answer, as columns by name."""

    class_names: Sequence[str] = ()

    def named(self, class_names: Sequence[str]) -> "AuditPoints":
        self.class_names = class_names
        return self

    def answered(self, labels: Sequence[int] | Array) -> "AuditPoints":
        """Return the same points with these class numbers."""
        return AuditPoints(self, label=np.asarray(labels).tolist())

    def _repr_html_(self) -> str:
        rows = zip(*self.values(), strict=True)
        return html_table([list(self), *(["" if c is None else c for c in row] for row in rows)])


class AuditResult(dict[str, Any]):
    """JSON values that show themselves as a table."""

    def rows(self) -> Iterator[list[str]]:
        first = "density" if "density" in self else "volume_fraction"
        yield [
            "",
            "vessel density" if first == "density" else "volume fraction",
            "precision",
            "recall",
            "IoU",
        ]
        groups = self.get("groups") or {"": self}
        for group, result in groups.items():
            classes = result["classes"]
            for name, values in (
                classes | ({"all classes": result} if len(classes) > 1 else {})
            ).items():
                title = f"{group}, {name}" if group and len(classes) > 1 else group or name
                yield [title, *(_interval(values[k], k == first) for k in (first, *MEASURES[1:]))]

    def _repr_html_(self) -> str:
        return html_table(self.rows())


def audit(
    model: Model | PathLike,
    image: ImageSource,
    *,
    mask: ImageSource | None = None,
    within: ImageSource | None = None,
    n: int = 200,
    output: PathLike | None = None,
    answers: ClicksSource | Sequence[ClicksSource] | None = None,
    threshold: float | None = None,
    seed: int = 0,
    workers: int | None = None,
    overwrite: bool = False,
    progress: Progress = no_progress,
    **opening: Unpack[Opening],
) -> Any:
    """The audit of one image. The public ``audit``, in ``studies``, describes the arguments."""
    check_request(n, output, answers)
    loaded, opened = (
        model if isinstance(model, Model) else load_model(model),
        open_image(image, **opening),
    )
    regions = None if within is None else open_regions(within, opened)
    corrected = None if mask is None else _open_corrected(mask, opened, loaded.class_names)
    if output is not None:
        check_questions(output, n, [model, opened, mask, within], overwrite)
    with default_workers(workers) if workers else nullcontext():
        layers = ["mask", "scores"] if answers is None else ["mask"]
        if regions is None and loaded.recipe.objects.measures != "ridges":
            layers.append(BLANK)  # as in measure, blank parts do not dilute the volume fraction
        source = loaded.segmenter(opened, layers=layers, threshold=threshold)
        audited = Audited(source, corrected, regions)
        if answers is not None:
            return _estimate(loaded, audited, answers, progress)
        trained = _trained_points(loaded, opened)
        sample = draw_sample(take_census(audited, n, seed, progress), n, trained, seed)
    name = f"s{digest(sample.points.tolist())[:8]}{WITHIN_MARK if regions else ''}"
    count = len(sample.points)
    points = Clicks((opened.name,) * count, sample.points, np.full(count, -1), loaded.class_names)
    values = (sample.strata, sample.shares.round(9), sample.errors.round(4))
    columns = dict(zip(COLUMNS, ([name] * count, *(v.tolist() for v in values)), strict=True))
    if output is not None:
        scale = source.resampled(0).scale
        write_questions(
            output,
            points,
            [opened],
            scale=scale,
            purpose="audit",
            recipe=loaded.recipe.name,
            columns=columns,
            progress=progress,
        )
    header, rows = click_rows(points, [opened], columns)
    table = AuditPoints(zip(header, map(list, zip(*rows, strict=True)), strict=True))
    return table.named(shown_classes(loaded.class_names, loaded.recipe.name))


def check_request(count: int, output: PathLike | None, answers: Any) -> None:
    if answers is not None and output is not None:
        raise InputError(
            "An audit either draws points or reads %s. Leave out the output.", Option("answers")
        )
    if not 1 <= count <= _MOST_POINTS:
        raise InputError(f"{count} points were asked for. Ask for up to {_MOST_POINTS:,}.")


def warn_of_skipped(skipped: int, points: int) -> None:
    if skipped > _MANY_SKIPPED * points:
        logger.warning(
            "%s no answer. If they are the hard ones, the result is biased: give your best guess.",
            f"{counted(skipped, 'point')} {'has' if skipped == 1 else 'have'}",
        )


def _open_corrected(mask: ImageSource, image: Image, class_names: Sequence[str]) -> Any:
    if len(class_names) == 1 or isinstance(mask, Labels):
        return open_labels(mask, image)
    labels = open_classes(mask, image)
    if len(labels.class_names) == 1:
        return open_labels(mask, image, classes=list(class_names))
    if labels.class_names != tuple(class_names):
        raise InputError(
            f"The mask has the classes {', '.join(labels.class_names)}, but the model has "
            f"{', '.join(class_names)}. Give the model that made it."
        )
    return labels


def _trained_points(model: Model, image: Image) -> set[tuple[int, ...]]:
    marks = (d.renumbered(d.labelled[d.labelled.origins != DENSE], [image]) for d in model.domains)
    return {tuple(place) for some in marks for place in some.places[:, 1:].tolist()}


def judged(model: Model, audited: Audited, given: AnswerRows, progress: Progress) -> Answers:
    """Set the mask's value beside each answer."""
    trained = _trained_points(model, audited.source.image)
    if used := sum(tuple(point) in trained for point in given.points.tolist()):
        raise InputError(
            f"The model was trained on {used} of these points, so they would flatter it. Audit "
            "the model from before that, or draw new points for this one."
        )
    found = audited.classes_at(given.points, progress)
    inside = np.array([audited.holds(point) for point in given.points])
    batches = np.unique(given.samples, return_inverse=True)[1]
    design = (batches, given.strata, given.shares, given.errors)
    return Answers(*design, found, given.labels, inside, blocks_of(given.points))


def result_of(answers: Answers, class_names: Sequence[str]) -> AuditResult:
    whole = estimates(answers, None)
    classes = {
        name: estimates(answers, label) if len(class_names) > 1 else whole
        for label, name in enumerate(class_names, 1)
    }
    count = int(np.count_nonzero(answers.inside & (answers.truth >= 0)))
    return AuditResult(
        whole, classes=classes, points=count, skipped=int(answers.inside.sum()) - count
    )


def _estimate(model: Model, audited: Audited, sources: Any, progress: Progress) -> AuditResult:
    given = read_answers(sources, audited.source.image, model.class_names)
    if not (given.labels >= 0).any():
        raise InputError("No point has an answer. Fill in the label column, with 0 for background.")
    if audited.regions is None and any(name.endswith(WITHIN_MARK) for name in given.samples):
        logger.info("The points were drawn within regions, so the result is of those alone.")
    answers = judged(model, audited, given, progress)
    if not (answers.inside & (answers.truth >= 0)).any():
        raise InputError(
            "No answered point lies in the regions. Draw points with this %s.", Option("within")
        )
    result = result_of(answers, model.class_names)
    warn_of_skipped(result["skipped"], int(answers.inside.sum()))
    return AuditResult(result, points_to_halve=points_to_halve(answers))


def _interval(values: dict[str, Any], as_percent: bool) -> str:
    if values["estimate"] is None:
        return "unknown"
    estimate, low, high = (values[key] for key in ("estimate", "low", "high"))
    if as_percent:
        return f"{estimate:.2%} ({low:.2%} to {high:.2%})"
    return f"{estimate:.2f} ({low:.2f} to {high:.2f})"
