"""The options and outputs that all of the experiments share."""

import argparse
import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from rich.console import Console
from rich.table import Table

from segtransfer import InputError
from segtransfer.io.tables import write_table

MANIFESTS = Path(__file__).resolve().parents[2] / "data_manifests"


def options(description: str, *, data: bool = False) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    if data:
        parser.add_argument("--data", type=Path, required=True, help="the root of the data sets")
    parser.add_argument("-o", "--out", type=Path, default=Path("results"), help="output folder")
    parser.add_argument("--seed", type=int, default=0)
    return parser


def count(text: str) -> int:
    """An option that is a whole number of 1 or more."""
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def run(main, parser: argparse.ArgumentParser) -> None:
    """Call `main` with the parsed options; a user's mistake is one line and exit code 2."""
    arguments = parser.parse_args()
    try:
        arguments.out.mkdir(parents=True, exist_ok=True)
        main(arguments)
    except (InputError, OSError) as error:
        parser.exit(2, f"{error}\n")


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def save(stem: Path, rows: list[dict], figure: Figure) -> None:
    """Write ``stem.csv`` and ``stem.png``, and print the table."""
    cells = [[f"{v:.4g}" if isinstance(v, float) else v for v in row.values()] for row in rows]
    write_table(f"{stem}.csv", list(rows[0]), cells)
    figure.savefig(f"{stem}.png", dpi=110)
    table = Table(*rows[0], box=None)
    for row in cells:
        table.add_row(*map(str, row))
    Console(markup=False, width=160).print(table)
    note(f"Wrote {stem}.csv and {stem}.png")


def read_columns(path: Path, *names: str) -> tuple[np.ndarray, ...]:
    """Return a numeric CSV file's named columns, and then all of its others as one array."""
    try:
        header = np.loadtxt(path, str, delimiter=",", max_rows=1, quotechar='"').tolist()
        values = np.loadtxt(path, delimiter=",", skiprows=1, ndmin=2)
        columns = [header.index(name) for name in names]
    except ValueError as error:
        raise InputError(
            f"{path}: {error}. Give a CSV file of numbers whose header has {' and '.join(names)}."
        ) from None
    return *values[:, columns].T, np.delete(values, columns, axis=1)


def draw_balanced(y: np.ndarray, total: int, rng: np.random.Generator) -> np.ndarray:
    """Return `total` rows, half of them positive; fewer if a class runs out."""
    return np.concatenate([rng.permutation(np.flatnonzero(y == c))[: total // 2] for c in (1, 0)])
