"""``segtransfer audit``."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from segtransfer._errors import InputError
from segtransfer._options import with_keywords
from segtransfer.cli import options
from segtransfer.cli.options import option
from segtransfer.cli.text import print_json, print_rows, questions_line


class _Flags:
    mask: Annotated[
        str | None, option("MASK", "Audit this corrected mask in place of the model's.", "--mask")
    ] = None
    within: Annotated[str | None, option("REGIONS", "Audit only the inside of this mask.")] = None
    n: Annotated[int, option("N", "How many points to draw.", "-n", "--count")] = 200
    threshold: options.Threshold = None
    seed: options.Seed = 0
    overwrite: options.Overwrite = False


@with_keywords(_Flags, options.OpeningFlags)
def audit(
    model: options.ModelName,
    image: Annotated[str, Argument(metavar="IMAGE", help="A file, or a folder of slices.")],
    *,
    output: Annotated[
        Path | None, options.output("FILE", "The points, as .csv or as an .html page.")
    ] = None,
    answers: Annotated[
        list[Path] | None,
        option("CSV", "The points with their labels. Repeat it to pool files.", "--answers"),
    ] = None,
    workers: options.Workers = None,
    memory: options.Memory = None,
    json: options.Json = False,
    **flags: Any,
) -> None:
    """Put error bars on a mask, from your answers at random points.

    First draw the points with -o, and answer them. Then give the same model and image with
    --answers, for the volume fraction, precision, recall and IoU with 95 % intervals.
    """
    if not answers and output is None:
        raise InputError(
            "Give -o points.html to draw points, or --answers FILE once they are done."
        )

    import segtransfer
    from segtransfer.cli.session import session
    from segtransfer.io.outputs.destinations import check_destination

    with session(workers, memory) as progress:
        loaded = segtransfer.load_model(model)
        if output is not None:
            check_destination(output, inputs=[model], overwrite=True)
        result = segtransfer.audit(
            loaded, image, output=output, answers=answers or None, progress=progress, **flags
        )
    if json:
        print_json(result)
    elif output is not None:
        print(questions_line(len(result["x"]), output, loaded.class_names, "audit as --answers"))
    else:
        print(f"From {result['points']:,} answers, with 95 % intervals:")
        print_rows(result.rows())
        if more := result["points_to_halve"]:
            print(
                f"About {more:,} more points would halve the intervals. Draw them with another "
                "--seed, and give --answers once for each file."
            )
