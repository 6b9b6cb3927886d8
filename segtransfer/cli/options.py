"""The arguments and options that several commands share.

A class is a group of flags, which a command under ``with_keywords`` receives as ``**options`` and
passes on whole. The names are those of the Python call's keywords.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

_ANY_SIZE = "any"
_SIZE = re.compile(rf"{_ANY_SIZE}|-?[\d.]+(e[+-]?\d+)? ?([^\W\d_]+(\^|\*\*)?[\d²³]?)?")


def with_optional_values(words: Sequence[str]) -> list[str]:
    """Give a bare ``--fill-holes`` its value, since Typer has no option whose value is optional."""

    def is_size(word: str) -> bool:
        return bool(_SIZE.fullmatch(word)) and not Path(word).exists()

    return [
        f"{word}={_ANY_SIZE}" if word == "--fill-holes" and not is_size(following) else word
        for word, following in zip(words, [*words[1:], ""], strict=False)
    ]


def option(metavar: str, description: str, *names: str, **settings: Any) -> Any:
    """Declare an option that takes a value. Its flag is by default its parameter's name."""
    return Option(*names, metavar=metavar, help=description, **settings)


def output(metavar: str, description: str) -> Any:
    """Declare ``-o``."""
    return option(metavar, description, "-o", "--output")


def flag(name: str, description: str) -> Any:
    """Declare an option that takes no value."""
    return Option(name, help=description)


def taken(flags: dict[str, Any], group: type) -> dict[str, Any]:
    """Take a group's flags out of a command's."""
    return {name: flags.pop(name) for name in group.__annotations__}


ModelName = Annotated[
    str, Argument(metavar="MODEL", help="A model file, or retina for the built-in one.")
]
ImageNames = Annotated[
    list[str],
    Argument(metavar="IMAGE", help="Images of one acquisition. A folder of slices is one stack."),
]

Workers = Annotated[int | None, option("N", "Cores to use; all by default.", "--workers", min=1)]
Memory = Annotated[
    str | None, option("SIZE", "Memory budget, such as 4GB. It limits the workers.", "--memory")
]
WorkDir = Annotated[
    Path | None,
    option("DIR", "Keep locks and finished tiles here; needed for s3:// outputs.", "--work-dir"),
]
Seed = Annotated[int, option("N", "Seed of the random choices.", "--seed", min=0)]
Overwrite = Annotated[bool, flag("--overwrite", "Replace outputs that exist.")]
Json = Annotated[bool, flag("--json", "Print the result as JSON.")]

KeepPixels = Annotated[
    bool,
    flag("--keep-pixels/--no-keep-pixels", "Keep the labelled pixels and file names in the model."),
]
Classes = Annotated[
    str | None,
    option("NAMES", "Names of the labels' values: mito,er or 3=mito,7=er.", "--classes"),
]
Samples = Annotated[
    Path | None, option("TABLE", "A sample sheet (CSV or .xlsx) of image,animal,group and so on.")
]
By = Annotated[str | None, option("COLUMN", "The column of the groups; by default group.")]
Unit = Annotated[
    str | None, option("COLUMN", "The column of the animals or patients; by default animal.")
]
Manifest = Annotated[
    Path | None, option("FILE", "A data set's TOML file, in place of images.", "--manifest")
]
Data = Annotated[Path | None, option("DIR", "The folder of the manifest's data set.", "--data")]
Subset = Annotated[str | None, option("NAME", "A split of the manifest: train, test or all.")]

Threshold = Annotated[
    float | None,
    option(
        "P",
        "Probability above which a voxel is foreground; higher shrinks the mask.",
        "--threshold",
    ),
]
Within = Annotated[
    str | None,
    option("REGIONS", "Work only inside a mask, or in each cell of a label image.", "--within"),
]


class OpeningFlags:
    spacing: Annotated[
        str | None, option("SIZES", "Voxel size along (z,) y and x, such as 40,5,5nm.")
    ] = None
    axes: Annotated[str | None, option("LETTERS", "The image's axes, such as zyx or tyx.")] = None
    channel: Annotated[
        str | None, option("N", "The channel to use: from 0, or red, green or blue.")
    ] = None
    series: Annotated[
        str | None, option("N", "Number or name of the image in a file of several.")
    ] = None


class ImageFlags:
    polarity: Annotated[
        Literal["dark", "bright"] | None,
        option("dark|bright", "How the objects stand out; by default from the data."),
    ] = None
    scale: Annotated[
        float | None, option("X", "Image pixels per working pixel; higher suits larger objects.")
    ] = None
    field_of_view: Annotated[
        bool | None,
        flag(
            "--field-of-view/--no-field-of-view",
            "Leave out a camera's dark rim, empty resin and info bars, or not.",
        ),
    ] = None
    seed: Seed = 0


class FittingFlags(ImageFlags):
    clicks: Annotated[
        Path | None,
        option("TABLE", "Points as image,z,y,x,label; pixels from 0, label 0 = background."),
    ] = None
    scribbles: Annotated[
        list[str] | None,
        option(
            "IMAGE",
            "0 = unlabelled, 1 = background, 2 and up = classes. One per image, or a folder.",
        ),
    ] = None
    labels: Annotated[
        list[str] | None,
        option(
            "LABELS",
            "Dense labels (0 = background) or SWC. One per image, or a folder.",
            "--labels",
        ),
    ] = None
    mask: Annotated[
        list[str] | None,
        option(
            "MASK",
            "Where the labels are complete: one per image, a folder, a table of windows, or all.",
            "--mask",
        ),
    ] = None
    classes: Classes = None
    learn: Annotated[
        bool, flag("--learn", "Also train a small network, for a better mask. It takes minutes.")
    ] = False
    steps: Annotated[
        int | None, option("N", "Steps of learning; the recipe's by default.", min=1)
    ] = None
    device: Annotated[
        Literal["cpu", "cuda", "mps"] | None,
        option("cpu|cuda|mps", "Where to learn: the processor (default) or a GPU."),
    ] = None


class ObjectFlags:
    min_size: Annotated[
        str | None,
        option("SIZE", "Leave smaller objects out of instances and table: 0.01um3, 500vx."),
    ] = None
    split: Annotated[bool, flag("--split", "Part objects that touch.")] = False
    fill_holes: Annotated[
        str | None,
        option(
            "[SIZE]",
            "Fill the gaps that an object encloses; with a size, only those up to it.",
            callback=lambda size: size == _ANY_SIZE or size or False,
        ),
    ] = None
    exclude_border: Annotated[
        bool, flag("--exclude-border", "Leave out objects that the border cuts.")
    ] = False
    contact: Annotated[
        str | None,
        option("DISTANCE", "Measure distances between classes, and contact within this: 30nm."),
    ] = None
    sheath: Annotated[
        str | None, option("CLASS", "Measure this class as the sheath of others, with g-ratios.")
    ] = None
    prune: Annotated[
        str | None, option("LENGTH", "Drop the twigs of ridges that are shorter: 2um, 10px.")
    ] = None
    max_order: Annotated[
        int | None, option("N", "Drop the branches of ridges above this order.", min=1)
    ] = None


class ModelFlags(ImageFlags):
    threshold: Threshold = None
    adapt: Annotated[bool, flag("--adapt", "Adapt to each image first, without clicks.")] = False


class OutputFlags:
    ome_zarr_version: Annotated[
        Literal["0.4", "0.5"], option("0.4|0.5", "Version of .ome.zarr outputs.")
    ] = "0.5"
    overwrite: Overwrite = False


class ResourceFlags:
    workers: Workers = None
    memory: Memory = None
    scheduler: Annotated[
        str | None, option("ADDRESS", "A dask scheduler whose workers see the same files.")
    ] = None


JOB_FLAGS = (ObjectFlags, OutputFlags, OpeningFlags, ResourceFlags)
"""What ``segment``, ``measure`` and ``batch`` all take."""
