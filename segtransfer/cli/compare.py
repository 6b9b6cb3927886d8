"""``segtransfer compare``."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from segtransfer._options import with_keywords
from segtransfer.cli import options
from segtransfer.cli.options import flag, option
from segtransfer.cli.text import print_json, print_rows


class _Flags:
    samples: options.Samples = None
    by: Annotated[
        str | None,
        option("COLUMN", "The column of the groups; by default group. group,visit adds visits."),
    ] = None
    unit: options.Unit = None
    measures: Annotated[
        list[str] | None,
        option(
            "NAME",
            "A column of the objects, or a total such as volume_fraction. May be repeated.",
            "--measure",
            "--measures",
        ),
    ] = None
    answers: Annotated[
        list[Path] | None,
        option("TABLE", "The answered points of the batch's audit, to correct volume fractions."),
    ] = None
    reference: Annotated[
        str | None, option("GROUP", "The group to compare with; by default control, or the first.")
    ] = None
    paired: Annotated[
        bool | None,
        flag("--paired/--no-paired", "Whether equal names in two groups are the same animal."),
    ] = None
    average: Annotated[
        list[str] | None,
        option("COLUMN", "A column such as visit, to average over within each animal."),
    ] = None
    keep_cut: Annotated[
        bool, flag("--keep-cut", "Take objects that the border cuts as they were measured.")
    ] = False
    overwrite: options.Overwrite = False


@with_keywords(_Flags)
def compare(
    results: Annotated[
        Path, Argument(metavar="RESULTS|TABLE", help="A batch's folder, or any table of objects.")
    ],
    *,
    output: Annotated[
        Path | None, options.output("HTML", "A page with figures, tables and a Methods paragraph.")
    ] = None,
    json: options.Json = False,
    **flags: Any,
) -> None:
    """Compare groups, with the animal or patient as the unit.

    Each group is set against the reference, with the difference of their means, its 95 % interval
    and a p-value. With --by group,visit that is done at each visit, and for the change from the
    first. The figures (SVG and PDF) and the tables (CSV) are written beside the page.
    """
    import segtransfer
    from segtransfer.cli.session import session

    with session():
        result = segtransfer.compare(results, output=output, **flags)
    if json:
        print_json(result.to_json())
        return
    print_rows(result.rows())
    if result.table["p"].count() > 1:
        print(f"Holm's p allows for all {result.table['p'].count()} tests. The intervals do not.")
    if output is not None:
        print(f"Wrote {output}, with its figures and tables beside it.")
