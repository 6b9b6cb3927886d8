"""Count and measure the mitochondria of many EM stacks. Copy this script and change it.

    python pipelines/batch_em.py adapted.model stacks/ -o results --spacing 40,5,5nm

Each stack gets a mask, numbered objects and a table, and all tables are joined in
``mitochondria.csv``. Run it again after an interruption: finished work is kept.
"""

import argparse
import csv
import logging
import sys
from pathlib import Path

from segtransfer import InputError, run_batch


def join_tables(folder, outcomes):
    """Write every stack's objects to one file, with the stack's name in front."""
    rows = []
    for outcome in outcomes:
        # The apostrophe keeps a spreadsheet from taking a name for a formula.
        name = f"'{outcome.name}" if outcome.name.lstrip()[:1] in "=+-@" else outcome.name
        with (folder / f"{outcome.name}_objects.csv").open(encoding="utf-8", newline="") as file:
            rows += [{"stack": name, **row} for row in csv.DictReader(file)]
    header = list(dict.fromkeys(["stack", *(column for row in rows for column in row)]))
    with (folder / "mitochondria.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, header)
        writer.writeheader()
        writer.writerows(rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("inputs", nargs="+", help="stacks, or folders of them")
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--stacks", action="store_true", help="a folder holds one stack's slices")
    parser.add_argument("--spacing", help="if the files do not give it")
    parser.add_argument("--min-size", default="0.002um3")
    parser.add_argument("--memory")
    parser.add_argument("--scheduler")
    arguments = parser.parse_args()
    logging.basicConfig(format="%(message)s")

    outcomes = run_batch(
        arguments.model,
        arguments.inputs,
        arguments.output,
        stacks=arguments.stacks,
        instances=True,
        table=True,
        format="ome.zarr",
        min_size=arguments.min_size,
        spacing=arguments.spacing,
        memory=arguments.memory,
        scheduler=arguments.scheduler,
    )
    finished = [outcome for outcome in outcomes if not outcome.error]
    join_tables(arguments.output, finished)
    for outcome in outcomes:
        print(f"{outcome.name}:", outcome.error or f"{outcome.summary['objects']} mitochondria")
    return int(len(finished) < len(outcomes))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except InputError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
