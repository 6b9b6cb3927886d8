"""Self-contained HTML pages, in which users' text stays text."""

import base64
from importlib.resources.abc import Traversable
from typing import Any

from segtransfer import __version__
from segtransfer._types import PathLike
from segtransfer.io.atomic import atomic_path


def write_page(path: PathLike, template: Traversable, **values: Any) -> None:
    import jinja2

    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    page = environment.from_string(template.read_text(encoding="utf-8"))
    with (
        atomic_path(path) as temporary,
        temporary.open("w", encoding="utf-8", errors="backslashreplace") as file,
    ):
        file.writelines(page.generate(version=__version__, **values))
