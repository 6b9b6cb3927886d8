"""The model: a recipe, its domains' samples, and the machine fitted for the newest of them."""

import hashlib
import logging
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from segtransfer import __version__
from segtransfer._errors import InputError
from segtransfer._types import Array, Progress, no_progress
from segtransfer.classifier.classifier import Machine
from segtransfer.classifier.fitting import Settings, fit_machine
from segtransfer.io.annotations.clicks import Clicks, image_keys
from segtransfer.io.images.image import Image
from segtransfer.io.images.opening import open_image
from segtransfer.model.inputs import open_images, read_points
from segtransfer.model.segmenter import LAYERS, Segmenter
from segtransfer.model.suggesting import suggest_points
from segtransfer.model.summary import describe_model, note_assumptions, note_choices
from segtransfer.preprocess.resampled import WorkingImage
from segtransfer.recipes.fields import fill
from segtransfer.recipes.recipe import Recipe
from segtransfer.samples.building import DomainBuilder
from segtransfer.samples.domain import CLICK, DENSE, Domain
from segtransfer.samples.patches import domain_statistics, sample_patches, sampled_frames

if TYPE_CHECKING:
    import dask.array as da

logger = logging.getLogger(__name__)

MOST_SUGGESTIONS = 1000
_FEWEST_VOXELS = 2**18  # for statistics of their own


class Model:
    """Made by ``train`` or ``load_model``, and never changed: ``adapt`` returns a new one.

    Wherever a method takes an image, that is a path, a NumPy, dask or zarr array, or the result of
    ``open_image``, which is how to give a spacing, axes or a channel.

    Attributes
    ----------
    class_names
        The foreground classes, which a mask numbers from 1.
    """

    def __init__(
        self,
        recipe: Recipe,
        class_names: Sequence[str],
        domains: Sequence[Domain],
        settings: Settings,
        credits: Sequence[Mapping[str, str]] = (),
        machine: Machine | None = None,
    ) -> None:
        self.class_names = tuple(class_names)
        self._recipe, self._domains, self._settings = recipe, tuple(domains), settings
        self._credits = tuple(credits)
        self._machine = machine or fit_machine(domains, len(class_names), recipe, settings)

    def __repr__(self) -> str:
        return f"<Model {self._recipe.name}: {', '.join(d.name for d in self._domains)}>"

    def adapt(
        self,
        image: Any,
        clicks: Any = None,
        *,
        scribbles: Any = None,
        sharing: float | None = None,
        threshold: float | None = None,
        polarity: Literal["dark", "bright"] | None = None,
        scale: float | None = None,
        field_of_view: bool | None = None,
        references: Literal["marginal", "pooled"] | None = None,
        seed: int = 0,
        progress: Progress = no_progress,
    ) -> "Model":
        """Return the model fitted to an image, or to a list of images of one acquisition.

        Images that the model knows get the new clicks added, and keep their earlier settings.
        Others become a new domain, for which all earlier ones are references. A setting left at
        None comes from the data.

        Parameters
        ----------
        clicks
            A CSV file, or rows of ``([image,] [t,] [z,] y, x, label)``; label 0 is background.
        scribbles
            One sparse label image per image: 0 unlabelled, 1 background, 2 and up the classes.
            Or the CSV file of scribbled points that the napari plugin saves.
        sharing
            From 0, the clicks alone, to 1, the references' samples pooled with them.
        threshold
            The probability above which a voxel is foreground. Raising it shrinks the mask.
        polarity
            Whether the objects are darker or brighter than what is around them.
        scale
            Image pixels per working pixel. Raising it suits larger objects.
        field_of_view
            False keeps a dark surround from being taken for the rim of a camera's view.
        references
            With several: weigh them by how they resemble the image, or (the default) all alike.
        """
        images = open_images(image)
        points, names = read_points(
            clicks, scribbles, images, self.class_names, self._recipe.kind.count
        )
        builder = DomainBuilder(images, self._recipe, points, (), seed, progress)
        choices = {"polarity": polarity, "scale": scale, "field_of_view": field_of_view}
        known = self._domain_of(images)
        given = {"sharing": sharing, "threshold": threshold, "references": references}
        settings = _changed(self._settings if known is self._domains[0] else Settings(), given)
        others = [d for d in self._domains if d is not known and len(d.labelled)]
        if known is None:
            target = builder.new(self._domains[0].look, **choices)
        else:
            target = builder.extend(known, **choices)
        model = Model(self._recipe, names, [target, *others], settings, self._credits)
        note_choices(model, images)
        return model

    def combine(self, *others: "Model") -> "Model":
        """Return this model with the domains of other models as further references."""
        domains, credits = list(self._domains), list(self._credits)
        for other in others:
            if other._recipe.features != self._recipe.features or (
                other._recipe.resolution != self._recipe.resolution
            ):
                raise InputError(
                    f"The recipes {self._recipe.name} and {other._recipe.name} have different "
                    "features or resolutions. Train the models with one recipe."
                )
            if (
                other.class_names != self.class_names
                and len(other.class_names + self.class_names) > 2
            ):
                raise InputError(
                    f"The models have the classes {self.class_names} and {other.class_names}. "
                    "Train them with the same classes in the same order."
                )
            known = [domain.images for domain in domains]
            domains += [d for d in other._domains if len(d.labelled) and d.images not in known]
            credits += [credit for credit in other._credits if credit not in credits]
        return Model(self._recipe, self.class_names, domains, self._settings, credits)

    def suggest(
        self,
        image: Any,
        n: int = 10,
        *,
        skip: Any = None,
        seed: int = 0,
        progress: Progress = no_progress,
    ) -> Clicks:
        """Return the ``n`` points most worth labelling in an image, or in a list of them.

        The result has ``image``, ``points`` (t, z, y, x) and ``labels``, which are -1. Given to
        ``adapt`` after ``answered(labels)``, it serves as clicks. Points that were clicked, and
        those in ``skip``, are never suggested.
        """
        if not 1 <= n <= MOST_SUGGESTIONS:
            raise InputError(f"{n} points were asked for. Ask for 1 to {MOST_SUGGESTIONS}.")
        images = open_images(image)
        domain = self._domain_of(images)
        model = self if domain is self._domains[0] else self.adapt(images, progress=progress)
        target = model._domains[0]
        taken = model._places(images)
        if skip is not None:
            if isinstance(skip, Clicks):
                skip = Clicks(skip.image, skip.points, np.zeros(len(skip)))
            taken = np.r_[taken, read_points(skip, None, images, (), 0)[0].places]
        frames = sampled_frames(images, self._recipe, target.look)
        # A fresh sample now and then, so that a long session sees more of a large volume.
        patches = sample_patches(frames, self._recipe, len(taken) // 40, progress)
        seen = target.labelled.features[target.labelled.origins != DENSE]
        places = suggest_points(
            frames, patches, self._recipe, model._machine, (taken, seen), n, seed
        )
        keys = image_keys(images)
        names = tuple(keys[number] for number in places[:, 0])
        return Clicks(names, places[:, 1:], np.full(len(places), -1), self.class_names)

    def segment(
        self,
        image: Any,
        *,
        layer: Literal["mask", "scores", "uncertainty"] = "mask",
        threshold: float | None = None,
    ) -> "da.Array":
        """Return the mask, the probabilities or the uncertainty as a lazy dask array."""
        from segtransfer.tiles.lazy import lazy_layer

        source = self.segmenter(image, layers=[layer], threshold=threshold)
        note_assumptions(self, source.image)
        return lazy_layer(source, layer)

    def segmenter(
        self, image: Any, *, layers: Sequence[str] = ("mask",), threshold: float | None = None
    ) -> Segmenter:
        """Return the source of tiles that a job writes to files."""
        if not layers or not set(layers) <= set(LAYERS):
            raise InputError(f"The layers are {list(layers)}. Use {', '.join(LAYERS)}.")
        opened, look = open_image(image), self._domains[0].look
        threshold = _changed(self._settings, {"threshold": threshold}).threshold
        threshold = threshold or self._machine.threshold
        geometry = (opened.axes, opened.spacing_nm, opened.aspect, opened.channel)
        identity = repr((self._digest, threshold, opened.fingerprint(), geometry))
        metadata = {
            "segtransfer": __version__,
            "model": self._digest,
            "recipe": self._recipe.name,
            "class_names": list(self.class_names),
            "threshold": threshold,
            "image": opened.name,
        }
        return Segmenter(
            opened,
            self._recipe,
            look,
            self._machine_for(opened),
            threshold,
            self.class_names,
            tuple(dict.fromkeys(layers)),
            hashlib.sha256(identity.encode()).hexdigest()[:32],
            metadata,
        )

    def clicks(self, image: Any) -> Clicks:
        """Return the clicks that the model holds for an image, or for a list of them."""
        images, rows = open_images(image), []
        keys = image_keys(images)
        for domain in self._domains:
            clicked = domain.labelled[domain.labelled.origins == CLICK]
            for key, opened in zip(keys, images, strict=True):
                here = clicked[clicked.places[:, 0] == domain.index_of(opened.fingerprint())]
                rows += [(key, *pair) for pair in zip(here.places[:, 1:], here.labels, strict=True)]
        names, points, labels = zip(*rows, strict=True) if rows else ((), (), ())
        return Clicks(names, np.array(points), np.array(labels), self.class_names)

    def describe(self) -> dict[str, Any]:
        """Return what ``segtransfer info --json`` prints."""
        return describe_model(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model file, whole or not at all."""
        from segtransfer.model.file import save_model

        save_model(self, path)

    @cached_property
    def _digest(self) -> str:
        """Identifies everything that decides a mask."""
        expansion, projection = self._machine.expansion, self._machine.projection
        described = (self._recipe.to_dict(), self._domains[0].look, expansion.sigma)
        digest = hashlib.sha256(repr(described).encode())
        for array in (*vars(projection).values(), expansion.vectors, expansion.weights):
            digest.update(np.ascontiguousarray(array).data)
        digest.update(expansion.biases.tobytes())
        return digest.hexdigest()[:16]

    def _machine_for(self, image: Image) -> Machine:
        """Standardise anew for another voxel size, at which noise and fine texture differ."""
        recipe, target = self._recipe, self._domains[0]
        if recipe.is_ridges or math.prod(image.spatial_shape) < _FEWEST_VOXELS:
            return self._machine
        working, look = WorkingImage(image, 0, recipe, target.look), target.look
        aspect = look.aspect_for(image, working.survey) if image.is_3d else 1e9
        ratios = np.array([working.scale / look.scale, aspect / (look.aspect or 1e9)])
        if np.abs(np.log(ratios)).max() < 0.25 or self._domain_of([image]) is target:
            return self._machine
        if not working.survey.lines.texture.any():  # blank
            return self._machine
        own, _ = domain_statistics(sampled_frames([image], recipe, look), recipe)
        projection = self._machine.projection.restandardised(target.unlabelled, own)
        return replace(self._machine, projection=projection)

    def _domain_of(self, images: Sequence[Image]) -> Domain | None:
        for domain in self._domains:
            if any(domain.index_of(image.fingerprint()) is not None for image in images):
                return domain
        return None

    def _places(self, images: Sequence[Image]) -> Array:
        """Return the target's clicked and scribbled places, numbered by these images."""
        target = self._domains[0]
        places = target.labelled.places[target.labelled.origins != DENSE]
        parts = [places[places[:, 0] == target.index_of(i.fingerprint())] for i in images]
        for number, part in enumerate(parts):
            part[:, 0] = number
        return np.concatenate(parts)


def _changed(settings: Settings, given: Mapping[str, Any]) -> Settings:
    changes = {name: value for name, value in given.items() if value is not None}
    try:
        return fill(Settings, vars(settings) | changes, "the settings")
    except ValueError as error:
        raise InputError(f"{error}.") from None
