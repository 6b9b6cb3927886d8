"""What each version of the normalisation does. Models name theirs, so none is ever changed."""

from typing import NamedTuple

from segtransfer.recipes.recipe import Recipe


class Normalisation(NamedTuple):
    """The rules by which a recipe's images are measured and scaled.

    Attributes
    ----------
    as_ridges
        Look for a field of view and for the channel with the lines, and scale by their contrast.
    """

    as_ridges: bool


def normalisation_of(recipe: Recipe) -> Normalisation:
    versions = {
        1: Normalisation(as_ridges=recipe.resolution.pixel_nm is None),
        2: Normalisation(as_ridges=recipe.is_ridges),
    }
    return versions[recipe.normalisation]
