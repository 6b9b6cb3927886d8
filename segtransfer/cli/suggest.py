"""``segtransfer suggest``."""

from pathlib import Path
from typing import Annotated

from segtransfer.cli import options
from segtransfer.cli.options import option
from segtransfer.cli.text import questions_line


def suggest(
    model: options.ModelName,
    images: options.ImageNames,
    *,
    output: Annotated[Path, options.output("FILE", "The points, as .csv or as an .html page.")],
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

    An output that ends in .html is a page that shows each point, takes the answers by key and
    downloads them. A CSV file is for you to fill in. Give either result to adapt as --clicks.
    """
    from segtransfer.cli.session import session
    from segtransfer.io.outputs.destinations import check_destination
    from segtransfer.model.model import load_model

    with session(workers, memory) as progress:
        loaded = load_model(model)
        check_destination(output, inputs=[model], overwrite=True)
        points = loaded.suggest(
            images,
            count,
            output=output,
            overwrite=overwrite,
            seed=seed,
            progress=progress,
            spacing=spacing,
            axes=axes,
            channel=channel,
            series=series,
        )
    print(questions_line(len(points), output, loaded.class_names, "adapt as --clicks"))
