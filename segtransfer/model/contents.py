"""What a model consists of, apart from what users do with it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from segtransfer._cache import arrays_digest
from segtransfer.classifier.classifier import Classifier
from segtransfer.classifier.fitting import Settings
from segtransfer.features.extractor import Extractor
from segtransfer.io.images.image import Image
from segtransfer.jobs.record import digest
from segtransfer.recipes.recipe import Recipe
from segtransfer.samples.domain import Domain


@dataclass(frozen=True, eq=False, repr=False)
class Contents:
    """``domains[0]`` is the target. ``stored_id`` is the id that a file of format 1 went by."""

    recipe: Recipe
    class_names: tuple[str, ...]
    domains: tuple[Domain, ...]
    settings: Settings
    credits: tuple[Mapping[str, str], ...]
    extractor: Extractor
    classifier: Classifier
    stored_id: str | None = None

    @property
    def target(self) -> Domain:
        return self.domains[0]

    @cached_property
    def digest(self) -> str:
        """Identifies everything that decides a probability."""
        settings = (self.recipe.to_dict(), vars(self.target.calibration), self.extractor.digest)
        numbers = arrays_digest(*self.classifier.arrays().values())
        return self.stored_id or digest([settings, self.classifier.expansion.sigma, numbers])

    def domain_of(self, images: Sequence[Image]) -> Domain | None:
        """Return the first domain that has any of these images."""
        for domain in self.domains:
            if any(domain.index_of(image.fingerprint()) is not None for image in images):
                return domain
        return None
