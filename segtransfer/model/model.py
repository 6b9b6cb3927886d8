"""``Model`` and ``load_model``: everything that a user does with a trained model."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Unpack

import numpy as np

from segtransfer._errors import InputError
from segtransfer._options import (
    JOB_OPTIONS,
    ImageChoices,
    LearningOptions,
    ModelOptions,
    Resources,
    picked,
    with_keywords,
)
from segtransfer._types import PathLike, Progress, no_progress
from segtransfer._wording import Option, html_table
from segtransfer.io.annotations.clicks import Clicks, ClicksSource, image_keys
from segtransfer.io.annotations.label_values import ClassesSource
from segtransfer.io.annotations.labels import Labels
from segtransfer.io.annotations.questions import check_questions, write_questions
from segtransfer.io.annotations.windows import Windows
from segtransfer.io.images.image import Image
from segtransfer.io.images.opening import ImageSource, Opening, open_image
from segtransfer.io.outputs.destinations import check_destination
from segtransfer.jobs.record import Summary
from segtransfer.model.adapting import (
    adapted_model,
    calibrated_and_checked,
    fitted_model,
    labelled_images,
    with_new_student,
)
from segtransfer.model.class_matching import check_synonym, with_reference_class_first
from segtransfer.model.cluster_survey import survey_on_cluster
from segtransfer.model.combining import combined_domains, combined_names
from segtransfer.model.earlier_windows import (
    ImageFinder,
    ready_to_learn,
    settle_pixels,
    warn_of_lost_pixels,
)
from segtransfer.model.encoder_use import ready_to_adapt, with_what_is_installed
from segtransfer.model.file import BUILT_IN_MODELS, read_model, write_model
from segtransfer.model.inputs import Images, open_images, read_annotations, read_points
from segtransfer.model.large_volumes import for_whole_image
from segtransfer.model.segment_job import SegmentJob, layers_for, open_for_job
from segtransfer.model.segmenter import Segmenter, segmenter_for
from segtransfer.model.state import ModelState
from segtransfer.model.suggesting.points import suggest_points
from segtransfer.model.suggesting.windows import suggest_windows
from segtransfer.model.suitability import refuse_if_ungradable, warn_if_unsuited
from segtransfer.model.summary import model_rows, model_summary, note_assumptions, note_choices
from segtransfer.predictors.network.teaching import check_learning
from segtransfer.recipes.fields import changed
from segtransfer.samples.domain import CLICK
from segtransfer.tiles.workers import alongside

if TYPE_CHECKING:
    import dask.array as da

MOST_SUGGESTIONS = 1000


class Model(ModelState):
    """Made by ``train`` or ``load_model``, and never changed: ``adapt`` returns a new one.

    Wherever a method takes an image, that is a path, a NumPy, dask, zarr or xarray array, or the
    result of ``open_image``. That function's keywords, such as ``spacing``, may be given too.
    A ``progress`` function is called with a stage's name, the units done and their total.

    Attributes
    ----------
    class_names
        The foreground classes, which a mask numbers from 1.

    Examples
    --------
    >>> from segtransfer import load_model
    >>> load_model("retina").describe()["recipe"]
    'ridges'
    """

    def __repr__(self) -> str:
        return f"<Model {self.recipe.name}: {', '.join(d.name for d in self.domains)}>"

    def _repr_html_(self) -> str:
        return html_table(model_rows(self.describe()))

    @with_keywords(ImageChoices, LearningOptions, Opening)
    def adapt(
        self,
        image: Images,
        clicks: ClicksSource | None = None,
        *,
        scribbles: Images | Clicks | None = None,
        labels: Images | Labels | None = None,
        mask: Images | Windows | None = None,
        classes: ClassesSource | None = None,
        keep_pixels: bool = False,
        earlier_images: Images | None = None,
        skip_missing: bool = False,
        sharing: float | None = None,
        threshold: float | None = None,
        weighting: Literal["marginal", "pooled"] | None = None,
        progress: Progress = no_progress,
        **options: Any,
    ) -> Model:
        """Fit the model to an image, or to a list of images of one acquisition.

        Images that the model knows get the new clicks added, and keep their earlier settings.
        Others become a new domain, for which all earlier ones are references. A setting left at
        None comes from the data.

        Parameters
        ----------
        image
            One image, or a list.
        clicks
            A table, a DataFrame, or rows of ``([image,] [t,] [z,] y, x, label)``. Label 0 is
            background.
        scribbles
            One sparse label image per image: 0 unlabelled, 1 background, 2 and up the classes.
            Or the CSV file of scribbled points that the napari plugin saves.
        labels, mask, classes
            Dense labels, as for ``train``. Inside the mask, which may be the result of
            ``suggest_windows``, they are complete; outside it they are unknown. Without
            ``classes`` their values are the model's class numbers, or with one class any ids.
        keep_pixels
            Keep the labelled parts of the images, and their file names, in the model.
        earlier_images
            Images or folders with labels of earlier rounds, if this computer cannot find them.
        skip_missing
            Learn without the labels on such images, in place of asking for them.
        sharing
            From 0, the clicks alone, to 1, the references' samples pooled with them.
        threshold
            The probability above which a voxel is foreground. Raising it shrinks the mask.
        weighting
            Weigh several references by how they resemble the image, or (the default) all alike.
        **options

        Returns
        -------
        Model

        Examples
        --------
        >>> from segtransfer import examples, load_model
        >>> picture, truth = examples.vessels("target")
        >>> model = load_model("retina").adapt(picture, examples.simulated_clicks(truth, 20))
        >>> len(model.clicks(picture))
        20
        """
        chosen, learning = ImageChoices.of(options), LearningOptions.of(options)
        check_learning(self.recipe, learning)
        images = open_images(image, **picked(options, Opening))
        start = ready_to_adapt(self)
        annotations, names = read_annotations(
            labels, mask, classes, images, start.class_names, progress
        )
        points, names, synonym = read_points(
            clicks, scribbles, images, names, start.extractors.count
        )
        if isinstance(clicks, str | os.PathLike) and not (len(points) or annotations):
            raise InputError(
                f"{clicks} has no point with a label. Fill in its column label, with 0 for "
                "background, and save it."
            )
        images = points.as_hints(start.with_hints(images))
        finder = ImageFinder(images, earlier_images, options)
        given = labelled_images(start, images, points, annotations, chosen, progress)
        if synonym:
            check_synonym(start, given, synonym)
        given, names = with_reference_class_first(start, given, names)
        given = calibrated_and_checked(given, names, start)
        settings = {"sharing": sharing, "threshold": threshold, "references": weighting}
        model = adapted_model(start, given, names, settings)
        note_choices(model, given.calibrated.resampled(0, 0))
        if learning.learn:
            # A threshold that is given now is for the result, and must not act on the teacher too.
            unset = replace(model, settings=replace(model.settings, threshold=None))
            teacher = ready_to_learn(unset if threshold else model, finder, skip_missing)
            learnt = with_new_student(teacher, given, learning)
            chosen_settings = changed(learnt.settings, threshold=threshold)
            model = replace(model, settings=chosen_settings, student=learnt.student)
        return as_model(settle_pixels(model, finder, keep_pixels))

    def combine(self, *others: Model, keep_pixels: bool = False) -> Model:
        """Add the domains of other models as further references.

        Parameters
        ----------
        *others
            Models of the same recipe and classes. Labels on the same images are merged.
        keep_pixels
            As in ``adapt``.

        Returns
        -------
        Model

        Examples
        --------
        >>> from segtransfer import examples, train
        >>> first = train(*examples.vessels("reference"), recipe="ridges")
        >>> second = train(*examples.vessels("target"), recipe="ridges")
        >>> len(first.combine(second).describe()["domains"])
        2
        """
        models = [self, *others]
        credits = {tuple(credit.items()): credit for model in models for credit in model.credits}
        start = replace(self, credits=tuple(credits.values()))
        combined = fitted_model(
            start, combined_names(models), combined_domains(models), self.settings
        )
        borrowed = (replace(m.student, in_use=False) for m in others if m.student)
        # The network has not embedded the merged clicks yet; the next adapt does that.
        combined = replace(combined, student=self.student or next(borrowed, None))
        return as_model(settle_pixels(combined, ImageFinder(()), keep_pixels))

    def suggest(
        self,
        image: Images,
        n: int = 10,
        *,
        skip: ClicksSource | None = None,
        output: PathLike | None = None,
        overwrite: bool = False,
        seed: int = 0,
        progress: Progress = no_progress,
        **opening: Unpack[Opening],
    ) -> Clicks:
        """Find the points that are most worth labelling.

        Parameters
        ----------
        image
            One image, or a list.
        n
            How many points, up to 1,000.
        skip
            Points never to suggest, besides those that were clicked.
        output, overwrite
            A ``.csv`` file to fill in, or an ``.html`` page that shows each point; and whether to
            replace it.
        seed
            Seeds the random choices.

        Returns
        -------
        Clicks
            With ``points`` as (t, z, y, x). After ``answered(labels)`` it serves as clicks.

        Examples
        --------
        >>> from segtransfer import examples, load_model
        >>> picture, _ = examples.vessels("target")
        >>> load_model("retina").suggest(picture, 5).points.shape
        (5, 4)
        """
        if not 1 <= n <= MOST_SUGGESTIONS:
            raise InputError(f"{n} points were asked for. Ask for 1 to {MOST_SUGGESTIONS}.")
        images = open_images(image, **opening)
        if output is not None:
            check_questions(output, n, images, overwrite)
        model, images = self._fitted_to(images, progress)
        if isinstance(skip, Clicks):
            skip = skip.answered(np.zeros(len(skip)))
        skipped = read_points(skip, None, images, (), 0)[0].places
        places = suggest_points(model, images, skipped, n, seed, progress)
        keys = image_keys(images)
        names = tuple(keys[number] for number in places[:, 0])
        points = Clicks(names, places[:, 1:], np.full(len(places), -1), self.class_names)
        if output is not None:
            scale = segmenter_for(model, images[0], ["mask"], None).resampled(0).scale
            write_questions(
                output,
                points,
                images,
                scale=scale,
                purpose="adapt",
                recipe=self.recipe.name,
                progress=progress,
            )
        return points

    def suggest_windows(
        self,
        image: Images,
        n: int = 12,
        size: int | None = None,
        *,
        skip: Windows | None = None,
        output: PathLike | None = None,
        overwrite: bool = False,
        seed: int = 0,
        progress: Progress = no_progress,
        **opening: Unpack[Opening],
    ) -> Windows:
        """Find the windows in which a full correction would teach most.

        Parameters
        ----------
        image
            One image, or a list.
        n
            How many windows, up to 1,000. Small images may have room for fewer.
        size
            Their side in pixels: by default 128, or 256 where pixels are 6 nm or finer.
        skip
            Windows to keep away from, besides those that the model has learnt from.
        output, overwrite
            A ``.csv`` or ``.xlsx`` file for them, and whether to replace it.
        seed
            Seeds the random choices.

        Returns
        -------
        Windows
            With ``image``, ``corners`` as (t, z, y, x), ``sizes`` and ``regions``; the most useful
            comes first. It serves as the ``mask`` of ``adapt``.

        Examples
        --------
        >>> from segtransfer import examples, load_model
        >>> picture, truth = examples.vessels("target")
        >>> windows = load_model("retina").suggest_windows(picture, 3, size=64)
        >>> load_model("retina").adapt(picture, labels=truth, mask=windows).describe()["windows"]
        3
        """
        if not 1 <= n <= MOST_SUGGESTIONS:
            raise InputError(f"{n} windows were asked for. Ask for 1 to {MOST_SUGGESTIONS}.")
        if size is not None and not 16 <= size <= 4096:
            raise InputError("A window needs 16 to 4096 pixels a side. Change %s.", Option("size"))
        images = open_images(image, **opening)
        if output is not None:
            if Path(output).suffix.lower() not in (".csv", ".xlsx"):
                raise InputError(f"{output} is to hold a list of windows; end its name in .csv.")
            check_destination(output, inputs=images, overwrite=overwrite)
        model, images = self._fitted_to(images, progress)
        windows = suggest_windows(model, images, n, size, skip, seed, progress)
        if output is not None:
            windows.save(output)
        return windows

    def _fitted_to(self, images: Sequence[Image], progress: Progress) -> tuple[Model, list[Image]]:
        images = self.with_hints(images)
        is_fitted = self.domain_of(images) is self.target
        return self if is_fitted else self.adapt(images, progress=progress), images

    def segment(
        self,
        image: ImageSource,
        *,
        layer: Literal["mask", "scores", "uncertainty"] = "mask",
        threshold: float | None = None,
        **opening: Unpack[Opening],
    ) -> da.Array:
        """Segment an image lazily, on whatever scheduler dask uses.

        Parameters
        ----------
        image
            An image of any size.
        layer
            The mask, the probabilities or the uncertainty.
        threshold
            In place of the model's. Raising it shrinks the mask.

        Returns
        -------
        dask.array.Array
            With the image's axes. Scores of several classes have a channel axis.

        Examples
        --------
        >>> from segtransfer import examples, load_model
        >>> picture, _ = examples.vessels("reference")
        >>> load_model("retina").segment(picture).compute().shape
        (256, 256)
        """
        from segtransfer.tiles.lazy import lazy_layer

        model, source = _whole_segmenter(self, open_image(image, **opening), [layer], threshold)
        note_assumptions(model, source.image)
        return lazy_layer(source, layer)

    @with_keywords(*JOB_OPTIONS, ModelOptions, Opening)
    def segment_to_file(
        self,
        image: ImageSource,
        output: PathLike,
        *,
        dry_run: bool = False,
        progress: Progress = no_progress,
        **options: Any,
    ) -> Summary:
        """Segment an image of any size to files. After an interruption, the same call resumes.

        Parameters
        ----------
        image
            An image of any size.
        output
            The mask: a file that ends in ``.tif``, ``.ome.tif``, ``.ome.zarr``, ``.mrc``,
            ``.nii.gz`` or ``.png``; or with ``work_dir``, an ``.ome.zarr`` on ``s3://``. No output
            appears before all are complete.
        dry_run
            Write nothing, but forecast the cost from one tile, as the summary's ``estimate``.
        **options

        Returns
        -------
        Summary

        Examples
        --------
        >>> from segtransfer import examples, load_model
        >>> picture, _ = examples.vessels("reference")
        >>> result = load_model("retina").segment_to_file(picture, "mask.tif", table="vessels.csv")
        >>> result.ridges["length"] > 500
        True
        """
        model, chosen = self, ModelOptions.of(options)
        opened = open_for_job(image, output, options, dry_run)
        if chosen.adapts:
            model = self.adapt(opened, seed=chosen.seed, progress=progress, **chosen.calibration)
        if not dry_run:
            survey_on_cluster(model, opened, Resources.of(options), progress)
        used, source = _whole_segmenter(
            model, opened, layers_for(options), chosen.threshold, progress
        )
        job = SegmentJob(source, output, **picked(options, *JOB_OPTIONS))
        refuse_if_ungradable(source)
        note_assumptions(used, source.image)
        if dry_run:
            warn_if_unsuited(model, source.image)
            return Summary(math.nan, None, None, None, estimate=job.estimate())
        with alongside(
            warn_if_unsuited, model, source.image, workers=options.get("workers")
        ) as fit:
            return replace(job.run(progress), model_mismatch=fit.result())

    def segmenter(
        self,
        image: ImageSource,
        *,
        layers: Sequence[str] = ("mask",),
        threshold: float | None = None,
    ) -> Segmenter:
        """Make a picklable source of tiles, for code that schedules them itself.

        Parameters
        ----------
        image
            An image of any size.
        layers
            Out of "mask", "scores" and "uncertainty".
        threshold
            In place of the model's.

        Returns
        -------
        Segmenter
            Its ``compute(frame, region)`` gives each layer on slices along z, y and x.

        Examples
        --------
        >>> import numpy as np
        >>> from segtransfer import examples, load_model
        >>> source = load_model("retina").segmenter(examples.vessels("reference")[0])
        >>> source.compute(0, np.s_[0:1, 0:50, 0:80])["mask"].shape
        (1, 50, 80)
        """
        return _whole_segmenter(self, open_image(image), layers, threshold)[1]

    def clicks(self, image: Images) -> Clicks:
        """List the clicks that the model holds.

        Parameters
        ----------
        image
            One image, or a list.

        Returns
        -------
        Clicks

        Examples
        --------
        >>> from segtransfer import examples, train
        >>> picture, _ = examples.vessels("target")
        >>> train(picture, recipe="ridges", clicks=[(40, 60, 1)]).clicks(picture).points.tolist()
        [[0, 0, 40, 60]]
        """
        images = open_images(image)
        first, *others = (
            d.renumbered(d.labelled[d.labelled.origins == CLICK], images) for d in self.domains
        )
        held, keys = first.joined(*others), image_keys(images)
        names = tuple(keys[number] for number in held.places[:, 0])
        return Clicks(names, held.places[:, 1:], held.labels, self.class_names)

    def describe(self) -> dict[str, Any]:
        """Summarise the model.

        Returns
        -------
        dict
            What ``segtransfer info --json`` prints.

        Examples
        --------
        >>> from segtransfer import load_model
        >>> load_model("retina").describe()["ridges"]
        True
        """
        return model_summary(self)

    def save(self, path: PathLike) -> None:
        """Write the model to a file, whole or not at all.

        Parameters
        ----------
        path
            The file, which is replaced if it exists.

        Examples
        --------
        >>> from segtransfer import load_model
        >>> load_model("retina").save("copy.model")
        >>> load_model("copy.model").describe()["recipe"]
        'ridges'
        """
        write_model(self, path)
        warn_of_lost_pixels(self)


def _whole_segmenter(
    model: Model,
    image: Image,
    layers: Sequence[str],
    threshold: float | None,
    progress: Progress = no_progress,
) -> tuple[ModelState, Segmenter]:
    """Return the model that makes the mask, and its tiles, which go by the given model's id."""

    def learn(steps: int) -> Model:
        return model.adapt(image, learn=True, steps=steps, skip_missing=True, progress=progress)

    used = for_whole_image(model, image, learn)
    source = segmenter_for(used, image, layers, threshold or model.settings.threshold)
    return used, replace(source, metadata={**source.metadata, "model": model.digest})


def as_model(state: ModelState) -> Model:
    return Model(*(getattr(state, item.name) for item in fields(state)))


def load_model(path: PathLike) -> Model:
    """Open a model. No code in its file is ever run.

    Parameters
    ----------
    path
        A model file, or a built-in model: ``"mitochondria"``, ``"myelin"`` or ``"retina"``.

    Returns
    -------
    Model

    Examples
    --------
    >>> from segtransfer import load_model
    >>> load_model("retina").describe()["recipe"]
    'ridges'
    """
    model = read_model(path)
    return as_model(with_what_is_installed(model) if path in BUILT_IN_MODELS else model)
