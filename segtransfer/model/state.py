"""What a model consists of, apart from what users do with it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from segtransfer.features.extractor import Extractors
from segtransfer.io.images.image import Image
from segtransfer.jobs.record import digest
from segtransfer.predictors.classifier.classifier import Classifier
from segtransfer.predictors.classifier.fitting import FitSettings
from segtransfer.predictors.network.student import Student
from segtransfer.predictors.predictor import Predictor
from segtransfer.recipes.recipe import Recipe
from segtransfer.samples.domain import Domain, without_names


@dataclass(frozen=True, eq=False, repr=False)
class ModelState:
    """Labelled domains, the classifier that is fitted to them, and after learning a network.

    Attributes
    ----------
    domains
        The target comes first.
    stored_id
        The id that a file of an earlier format went by, and that its outputs record.
    """

    recipe: Recipe
    class_names: tuple[str, ...]
    domains: tuple[Domain, ...]
    settings: FitSettings
    credits: tuple[Mapping[str, str], ...]
    classifier: Classifier
    student: Student | None = None
    stored_id: str | None = None

    @property
    def target(self) -> Domain:
        return self.domains[0]

    @property
    def extractors(self) -> Extractors:
        return self.classifier.extractors

    @property
    def predictor(self) -> Predictor:
        """What makes the mask, with the user's threshold if they gave one."""
        chosen = self.student.corrected if self.student and self.student.in_use else self.classifier
        return chosen.with_threshold(self.settings.threshold)

    @property
    def threshold(self) -> float:
        return self.predictor.threshold

    @property
    def has_rims(self) -> bool:
        """Whether it has learnt where touching objects meet, and so parts them by default."""
        return self.predictor.parting == "rims"

    @property
    def sheath(self) -> str | None:
        """The class that is measured as the sheath of the others without being asked for."""
        has_fibres = self.recipe.objects.measures == "fibres" and len(self.class_names) > 1
        return self.class_names[0] if has_fibres else None

    @cached_property
    def digest(self) -> str:
        """Identifies everything that decides a probability."""
        parts = [self.recipe.to_dict(), vars(self.target.calibration), self.predictor.digest]
        return self.stored_id or digest(parts)

    def without_pixels(self) -> Self:
        """Return a copy that can be shared, with the same id and scores.

        It holds no pixels and no names of images. Its windows keep their labels.

        Examples
        --------
        >>> from segtransfer import examples, train
        >>> kept = train(*examples.vessels("reference"), recipe="ridges", keep_pixels=True)
        >>> kept.without_pixels().describe()["holds_pixels"]
        False
        """
        domains, student = tuple(one.without_pixels() for one in self.domains), self.student
        if student is not None:
            source, images = without_names(student.source, student.images)
            marks = (m._replace(images=without_names("", m.images)[1]) for m in student.marks)
            student = replace(student, source=source, images=images, marks=tuple(marks))
        return replace(self, domains=domains, student=student)

    def with_hints(self, images: Sequence[Image]) -> list[Image]:
        """Return the images, with the places of the model's labels as hints to their content."""
        domain = self.domain_of(images) or self.target
        return domain.renumbered(domain.labelled, images).as_hints(images)

    def domain_of(self, images: Sequence[Image]) -> Domain | None:
        """Return the first domain that has any of these images."""
        for domain in self.domains:
            if any(domain.index_of(image.fingerprint()) is not None for image in images):
                return domain
        return None
