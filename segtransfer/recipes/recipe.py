"""A recipe names the features, the working resolution, the learner's settings and the clean-up."""

import os
import tomllib
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias

from segtransfer._errors import InputError
from segtransfer.features.extractor import Extractor, make_extractor, newest_version
from segtransfer.io.text import read_text
from segtransfer.recipes.fields import between, fill

BUILT_IN_RECIPES = (
    "mitochondria",
    "structures",
    "ridges",
    "mitochondria-encoder",
    "mitochondria-filters",
    "paper-mitochondria",
    "paper-ridges",
)
NORMALISATIONS = (1, 2, 3, 4)
"""The released versions; ``preprocess/normalisation.py`` says what each does."""


@dataclass(frozen=True)
class Resolution:
    """The working grid. Without ``pixel_nm`` it follows the width of the image's lines.

    Attributes
    ----------
    line_width
        The width of the image's lines in working pixels.
    pixel_nm, slice_nm
        The working voxel. Slices are never interpolated.
    pool
        A grid point stands for ``pool`` x ``pool`` working pixels.
    from_marks
        Whether the marks may change the scale.
    """

    line_width: Annotated[float, between(1, 32)] = 4.0
    pixel_nm: Annotated[float, between(1e-3, 1e9)] | None = None
    slice_nm: Annotated[float, between(1e-3, 1e9)] | None = None
    pool: Annotated[int, between(1, 8)] = 1
    from_marks: bool = False


@dataclass(frozen=True)
class Intensity:
    """What sets the unit of the grey values, and whether further channels are kept beside them.

    Attributes
    ----------
    contrast
        Whether the tissue or its lines set the unit.
    channels
        How many of the image's channels the network sees. The filters take the first.
    """

    contrast: Literal["tissue", "lines"] = "tissue"
    channels: Annotated[int, between(1, 8)] = 1


@dataclass(frozen=True)
class ObjectKind:
    """Where suggestions lie in an object, how an added one is outlined, and what a table has.

    Attributes
    ----------
    measures
        With "fibres", the first class is the sheath, and a network works as that of ``myelin``.
    needs_vessels
        Whether a photograph that shows no vessels is refused.
    proposals
        Whether SAM 2's outlines make a micrograph's mask and teach rims. This suits compact
        objects.
    """

    suggest: Literal["interior", "crest"] = "interior"
    outline: Literal["region", "line"] = "region"
    measures: Literal["shapes", "ridges", "fibres"] = "shapes"
    needs_vessels: bool = False
    proposals: bool = False

    def takes_proposals(self, class_count: int) -> bool:
        """One class may lie within another, as an axon does, and an outline would swallow it."""
        return self.proposals and class_count == 1


@dataclass(frozen=True)
class Samples:
    """What is drawn from dense labels, and from patches of how many grid points.

    Attributes
    ----------
    count, foreground_share
        The samples of each domain, and the share of them that lie on objects.
    patch
        The side of a sampled patch.
    uncertain
        The share of a sample from which points are suggested.
    scales
        The sizes at which a reference is shown.
    target
        Whole objects, or the paper's boundaries or centrelines.
    """

    count: Annotated[int, between(20, 20_000)] = 1500
    foreground_share: Annotated[float, between(0.01, 0.99)] = 0.25
    patch: Annotated[int, between(16, 256)] = 128
    uncertain: Annotated[float, between(1e-3, 0.2)] = 0.02
    scales: tuple[Annotated[float, between(0.5, 2)], ...] = (1.0,)
    target: Literal["object", "boundary", "centreline"] = "object"

    def __post_init__(self) -> None:
        if not 0 < len(self.scales) <= 8:
            raise ValueError("scales in [samples] needs 1 to 8 numbers")


@dataclass(frozen=True)
class Learner:
    """With the paper's selection, the other settings are not used.

    Attributes
    ----------
    selection
        "paper" is its cross-validation, with a bias for each domain.
    sharing
        The correlation of two domains' functions: ``1 / (1 + 2 lambda2 / lambda1)``.
    click_cost, reference_cost
        The SVM's ``C`` for a click and for a dense sample.
    gamma, click_gamma
        The kernel's, for samples of total variance 1; and the most that it may be while marks are
        the only labels, unless ``unlabelled`` is 0.
    whitening, drift, dimensions
        The exponent by which directions in which objects vary are shrunk (a quarter more while
        there are no labels), the weight of brightness in that, and the dimensions kept.
    elsewhere
        The factor on the sharing for a reference from another microscope; up to ten clicks, its
        cube.
    unlabelled
        The weight of the unlabelled points that tell how rare the objects are. 0 gives each class's
        clicks the same weight in all, and leaves the points out unless the marks alone would flood
        the image.
    """

    selection: Literal["evidence", "paper"] = "evidence"
    sharing: Annotated[float, between(0, 1)] = 0.9
    click_cost: Annotated[float, between(1e-3, 1e3)] = 5.0
    reference_cost: Annotated[float, between(1e-3, 1e3)] = 1.0
    gamma: Annotated[float, between(1e-3, 1e2)] = 0.5
    click_gamma: Annotated[float, between(1e-3, 1e2)] = 0.75
    whitening: Annotated[float, between(0, 0.5)] = 0.25
    drift: Annotated[float, between(0, 1e3)] = 0.0
    dimensions: Annotated[int, between(1, 512)] = 48
    elsewhere: Annotated[float, between(0, 1)] = 1.0
    unlabelled: Annotated[float, between(0, 10)] = 1.0


@dataclass(frozen=True)
class Cleanup:
    """How scores are smoothed and turned into probabilities. Lengths are in grid steps.

    Attributes
    ----------
    strides, edge
        The rounds of diffusion, and the grey difference that hinders it.
    sigma, across, blend
        Plain smoothing, a wider one across slices, and its share.
    peak, peak_radius
        The share of the highest nearby log-odds that is subtracted, so that sure objects do not
        spread.
    offset, slope
        The smoothed score at probability 0.5, and the log-odds per unit of score.
    sharpen
        How strongly thin crests of the log-odds are raised, in images that are reduced to the
        working grid.
    redraw
        Whether faint vessels and widths are drawn as by ``retina``, in 2D images.
    """

    strides: tuple[Annotated[int, between(1, 16)], ...] = ()
    edge: Annotated[float, between(1e-3, 1e3)] = 0.5
    sigma: Annotated[float, between(0, 16)] = 0.0
    across: Annotated[float, between(0, 16)] = 0.0
    blend: Annotated[float, between(0, 1)] = 0.0
    peak: Annotated[float, between(0, 0.9)] = 0.0
    peak_radius: Annotated[int, between(1, 16)] = 5
    offset: Annotated[float, between(-0.99, 0.99)] = 0.0
    slope: Annotated[float, between(0.1, 100)] = 3.0
    sharpen: Annotated[float, between(0, 4)] = 0.0
    redraw: bool = False

    def __post_init__(self) -> None:
        if len(self.strides) > 8:
            raise ValueError("strides in [cleanup] may have up to 8 numbers")


@dataclass(frozen=True)
class NetworkSettings:
    """The network that ``--learn`` trains, and the correction by clicks on top of it.

    Attributes
    ----------
    widths
        The channels at each level of the U-Net.
    steps, rounds, rate
        The steps in all, the rounds of teaching itself, and the highest learning rate.
    pixels, enough_labels
        The most pixels that get pseudo-labels. They give way to windows, down to a quarter of the
        examples, as those near half of ``enough_labels`` grid points.
    dice, boundary
        The weights in the loss of overlap and of finding the objects' boundaries.
    augmentation, background
        How its examples are changed, where "structures" keep their brightness; and the sigma of a
        background that is taken off them.
    click_radius, seams
        How many grid points around a click take its class, and whether numbered objects that touch
        teach a seam and rims.
    across
        The smoothing of its scores across slices, in grid points.
    agreement
        The Dice overlap with the filters' mask above which it is used on other images.
    click_cost, reference_cost, gamma
        As in ``Learner``, for the clicks on top of it.
    sharpen, redraw
        As in ``Cleanup``.
    """

    widths: tuple[Annotated[int, between(8, 256)], ...] = (16, 32, 48, 64)
    steps: Annotated[int, between(1, 10**6)] = 1500
    pixels: Annotated[int, between(10**5, 10**9)] = 12_000_000
    enough_labels: Annotated[int, between(1, 10**9)] = 60_000
    rounds: Annotated[int, between(1, 20)] = 1
    boundary: Annotated[float, between(0, 10)] = 0.0
    rate: Annotated[float, between(1e-5, 0.1)] = 4e-3
    dice: Annotated[float, between(0, 10)] = 0.0
    augmentation: Literal["tissue", "structures", "lines"] = "tissue"
    background: Annotated[float, between(0, 32)] = 0.0
    click_radius: Annotated[int, between(0, 8)] = 1
    seams: bool = True
    across: Annotated[float, between(0, 16)] = 0.0
    agreement: Annotated[float, between(0, 1)] = 0.85
    click_cost: Annotated[float, between(1e-3, 1e3)] = 1.0
    reference_cost: Annotated[float, between(1e-3, 1e3)] = 0.1
    gamma: Annotated[float, between(1e-3, 1e2)] = 2.0
    sharpen: Annotated[float, between(0, 4)] = 0.0
    redraw: bool = False

    def __post_init__(self) -> None:
        if not 2 <= len(self.widths) <= 5:
            raise ValueError("widths in [network] needs 2 to 5 numbers")


_SECTIONS = {
    "resolution": Resolution,
    "samples": Samples,
    "learner": Learner,
    "cleanup": Cleanup,
    "network": NetworkSettings,
    "intensity": Intensity,
    "objects": ObjectKind,
}
_FOR_LINES: dict[str, dict[str, Any]] = {
    "intensity": {"contrast": "lines"},
    "learner": {"unlabelled": 0.0},  # as background, those points would suppress faint lines
    "objects": {"suggest": "crest", "outline": "line", "measures": "ridges"},
    "network": {
        "augmentation": "lines",
        "background": 12.0,
        "click_radius": 0,
        "seams": False,
        "agreement": 0.75,
    },
}
# The first kind of feature gives these defaults. Released recipes and models rely on them.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "ridge": _FOR_LINES,
    "steered": _FOR_LINES,
    "organelle": {"resolution": {"pool": 2}, "learner": {"elsewhere": 0.85}},
}


@dataclass(frozen=True)
class Recipe:
    """Make one with ``load_recipe``. A file has these keys, and may name a built-in ``base``.

    Attributes
    ----------
    features
        Up to four tables, each with a ``version`` and a ``kind``: organelle, dinov2, ridge,
        histogram (with ``step`` and ``bins``) or steered (with ``sigmas``).
    normalisation
        The version of the rules for statistics and blank parts. A stored model keeps its own.
    """

    name: str
    description: str
    features: tuple[Mapping[str, Any], ...]
    resolution: Resolution
    samples: Samples
    learner: Learner
    cleanup: Cleanup
    network: NetworkSettings
    intensity: Intensity
    objects: ObjectKind
    normalisation: int

    def extractors(self) -> list[Extractor]:
        return [make_extractor(table, self.resolution.pool) for table in self.features]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


RecipeSource: TypeAlias = str | os.PathLike[str] | Mapping[str, Any] | Recipe


def load_recipe(source: RecipeSource) -> Recipe:
    """Return a built-in recipe by name, or one from a TOML file or a table like it."""
    if isinstance(source, Recipe):
        return source
    title = "The recipe" if isinstance(source, Mapping) else f"The recipe {source}"
    try:
        return _from_table(dict(source) if isinstance(source, Mapping) else _read_table(source))
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        raise InputError(f"{title} is wrong: {error}. See docs/recipes.md.") from None


def _read_table(source: str | os.PathLike[str]) -> dict[str, Any]:
    if source in BUILT_IN_RECIPES:
        return tomllib.loads(files(__package__).joinpath(f"{source}.toml").read_text("utf-8"))
    if not os.path.isfile(source):  # noqa: PTH113 (Path.is_file raises on overlong names)
        raise InputError(
            f"There is no recipe {os.fspath(source)!r}. Give a TOML file or one of: "
            f"{', '.join(BUILT_IN_RECIPES)}."
        )
    return {"name": Path(source).stem, **tomllib.loads(read_text(Path(source), "a recipe"))}


def _from_table(table: dict[str, Any]) -> Recipe:
    table = _with_base(table)
    keys = ["base", "name", "description", "normalisation", "features", *_SECTIONS]
    for key in table.keys() - set(keys):
        raise ValueError(f"it has the unknown key {key!r}; its keys are {', '.join(keys)}")
    features = table.get("features")
    features = features if isinstance(features, list | tuple) else [features]
    if not 0 < len(features) <= 4 or not all(map(_names_a_kind, features)):
        raise ValueError('it needs a kind under [features], or a line such as base = "ridges"')
    features = tuple(
        {**one, "version": one.get("version", newest_version(one["kind"]))} for one in features
    )
    table = _merged(_DEFAULTS.get(features[0]["kind"], {}), table)
    if isinstance(network := table.get("network"), Mapping):  # stored recipes and models have it
        table["network"] = {key: one for key, one in network.items() if key != "painted_lines"}
    sections: dict[str, Any] = {
        key: fill(record, table.get(key, {}), f"[{key}]") for key, record in _SECTIONS.items()
    }
    name, description = str(table.get("name", "custom")), str(table.get("description", ""))
    normalisation = table.get("normalisation", NORMALISATIONS[-1])
    if normalisation not in NORMALISATIONS:
        raise InputError(
            f"Version {normalisation!r:.20} of the normalisation is asked for, but this "
            f"segtransfer has version {NORMALISATIONS[-1]} at most. Upgrade segtransfer."
        )
    recipe = Recipe(name, description, features, normalisation=int(normalisation), **sections)
    recipe.extractors()  # so that a mistake in their settings shows now
    return recipe


def _names_a_kind(table: Any) -> bool:
    return isinstance(table, Mapping) and isinstance(table.get("kind"), str)


def _with_base(table: dict[str, Any]) -> dict[str, Any]:
    if "base" not in table:
        return table
    if (base := table.pop("base")) not in BUILT_IN_RECIPES:
        raise ValueError(f"base is {base!r:.40}, but must be one of {', '.join(BUILT_IN_RECIPES)}")
    return _merged(_with_base(_read_table(base)), table)


def _merged(defaults: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    table = dict(defaults)
    for key, value in changes.items():
        inherits = isinstance(value, Mapping) and isinstance(table.get(key), dict)
        if inherits and key == "features":
            inherits = value.get("kind", table[key]["kind"]) == table[key]["kind"]
        table[key] = table[key] | dict(value) if inherits else value
    return table
