"""Results as text for people, and as JSON for programs."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from segtransfer._wording import counted


def print_json(result: Mapping[str, Any]) -> None:
    print(json.dumps(result, indent=1))


def print_rows(rows: Iterable[Sequence[object]]) -> None:
    """Print aligned columns. A row whose last cell is None is left out."""
    cells = [[str(cell) for cell in row] for row in rows if row[-1] is not None]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def model_line(description: Mapping[str, Any]) -> str:
    """Say on one line what a model was fitted to."""
    target, *references = description["domains"]
    samples = ", ".join(f"{count:,} {name}" for name, count in target["samples"].items())
    line = f"recipe {description['recipe']}; {target['name']}: "
    line += f"{samples} samples" if any(target["samples"].values()) else "no labels"
    line += "; with a network" if description["learnt"] else ""
    return line + (f"; {counted(len(references), 'reference')}" if references else "")


def questions_line(count: int, output: Path, class_names: Sequence[str], next_step: str) -> str:
    """Say what to do with the points that were written."""
    from segtransfer.io.annotations.questions import is_page

    key = ", ".join(f"{n} = {name}" for n, name in enumerate(("background", *class_names)))
    task = f"Fill in the labels ({key})"
    task = "Open it in a browser, answer and download" if is_page(output) else task
    return (
        f"Wrote {counted(count, 'point')} to {output}. {task}, then give the file to {next_step}."
    )
