"""``segtransfer gui``."""

from importlib.util import find_spec
from typing import Annotated

from typer import Argument

from segtransfer._errors import InputError


def gui(
    image: Annotated[str | None, Argument(metavar="IMAGE", help="An image to open.")] = None,
) -> None:
    """Open napari, to click and see the result at once."""
    if find_spec("napari") is None:
        raise InputError(
            'The viewer needs napari, which is missing. Run: pip install "segtransfer[napari]"'
        )
    from segtransfer.plugin.launch import launch

    launch(image)
