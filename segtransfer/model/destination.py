"""Check the name of a model's file, and hold it from before the work until it is written."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from segtransfer._errors import InputError
from segtransfer._types import PathLike
from segtransfer.io.images.registry import format_suffix
from segtransfer.io.outputs.destinations import check_destination
from segtransfer.jobs.staging import Output

_OTHER_FORMATS = (
    ".onnx .pt .pth .ckpt .safetensors .keras .pb .tflite .pkl .pickle .joblib .npz .mat .ilp "
    ".csv .tsv .xlsx .txt .json .toml .yaml .yml .html .pdf .svg .swc .roi .geojson .segtransfer"
)
"""Of networks, tables and documents; the registry knows those of images."""


def check_model_name(path: PathLike) -> None:
    """Refuse a folder, and a name by which other programs would expect another format."""
    if Path(path).is_dir():
        raise InputError(f"{path} is a folder, but a model is one file. Give a file name.")
    image_suffix, suffix = format_suffix(Path(path)), Path(path).suffix.lower()
    if image_suffix or suffix in _OTHER_FORMATS.split():
        raise InputError(
            f"{path} would look like a {image_suffix or suffix} file, but a model has "
            "segtransfer's own format. End its name in .model."
        )


@contextmanager
def reserved(path: Path, inputs: Sequence[Any], overwrite: bool) -> Iterator[Callable[[], Path]]:
    """Refuse any other command that wants this name.

    Python and the viewer take no lock, so the function that is given checks the path once more,
    and returns it.
    """

    def checked() -> Path:
        check_destination(path, overwrite=overwrite)
        return path

    check_destination(path, inputs=inputs, overwrite=True)
    check_model_name(path)
    with Output(path).locked():
        checked()
        yield checked
