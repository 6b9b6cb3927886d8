"""``segtransfer suggest``."""

from pathlib import Path
from typing import Annotated

from segtransfer._wording import counted
from segtransfer.cli import options
from segtransfer.cli.options import option


def suggest(
    model: options.ModelName,
    images: options.ImageNames,
    *,
    output: Annotated[Path, options.output("CSV", "The table of points to write.")],
    count: Annotated[int, option("N", "How many points.", "-n", "--count")] = 10,
    spacing: options.Spacing = None,
    axes: options.Axes = None,
    channel: options.Channel = None,
    series: options.Series = None,
    workers: options.Workers = None,
    memory: options.Memory = None,
    seed: options.Seed = 0,
    overwrite: options.Overwrite = False,
) -> None:
    """List the points most worth labelling next.

    Fill in the table's label column and give it to adapt as --clicks. Rows left empty are skipped.
    """
    from segtransfer.cli.session import session
    from segtransfer.io.annotations.clicks import write_clicks
    from segtransfer.io.images.opening import open_image
    from segtransfer.io.outputs.destinations import check_destination
    from segtransfer.model.model import load_model

    with session(workers, memory) as progress:
        loaded = load_model(model)
        opened = [
            open_image(image, spacing=spacing, axes=axes, channel=channel, series=series)
            for image in images
        ]
        check_destination(output, inputs=[model, *opened], overwrite=overwrite)
        points = loaded.suggest(opened, count, seed=seed, progress=progress)
        write_clicks(output, points, opened)
    key = ", ".join(f"{n} = {name}" for n, name in enumerate(("background", *loaded.class_names)))
    print(
        f"Wrote {counted(len(points), 'point')} to {output}. Fill in the labels ({key}), then give "
        "the file to adapt as --clicks."
    )
