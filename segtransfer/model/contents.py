"""What a model consists of, apart from what users do with it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from segtransfer._cache import arrays_digest
from segtransfer.features.extractor import Extractor
from segtransfer.io.images.image import Image
from segtransfer.jobs.record import digest
from segtransfer.predictors.classifier.classifier import Classifier
from segtransfer.predictors.classifier.fitting import Settings
from segtransfer.recipes.recipe import Recipe
from segtransfer.samples.domain import Domain


@dataclass(frozen=True, eq=False, repr=False)
class Contents:
    """A classifier on filters, and after learning another on a network's features.

    Attributes
    ----------
    domains
        The target comes first.
    stored_id
        The id that a file of format 1 went by.
    learnt
        The same parts again, with the network as their extractor.
    uses_network
        False where the network does not suit the target. It is then only a start for learning.
    """

    recipe: Recipe
    class_names: tuple[str, ...]
    domains: tuple[Domain, ...]
    settings: Settings
    credits: tuple[Mapping[str, str], ...]
    extractor: Extractor
    classifier: Classifier
    stored_id: str | None = None
    learnt: "Contents | None" = None
    uses_network: bool = False

    @property
    def target(self) -> Domain:
        return self.domains[0]

    @property
    def active(self) -> "Contents":
        """The parts that make the mask."""
        return self.learnt if self.learnt and self.uses_network else self

    @property
    def threshold(self) -> float:
        return self.settings.threshold or self.active.classifier.threshold

    @cached_property
    def digest(self) -> str:
        """Identifies everything that decides a probability."""
        if self.active is not self:
            return self.active.digest
        settings = (self.recipe.to_dict(), vars(self.target.calibration), self.extractor.digest)
        numbers = arrays_digest(*self.classifier.arrays().values())
        return self.stored_id or digest([settings, self.classifier.expansion.sigma, numbers])

    def hinting(self, images: Sequence[Image]) -> list[Image]:
        """Return the images, with the places that the model has labels for as hints."""
        domain = self.domain_of(images) or self.target
        return domain.renumbered(domain.labelled, images).hinting(images)

    def domain_of(self, images: Sequence[Image]) -> Domain | None:
        """Return the first domain that has any of these images."""
        for domain in self.domains:
            if any(domain.index_of(image.fingerprint()) is not None for image in images):
                return domain
        return None
