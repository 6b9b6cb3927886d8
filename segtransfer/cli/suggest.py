"""``segtransfer suggest``."""

from pathlib import Path
from typing import Annotated, Any

from segtransfer._options import with_keywords
from segtransfer.cli import options
from segtransfer.cli.options import option
from segtransfer.cli.text import questions_line


@with_keywords(options.OpeningFlags)
def suggest(
    model: options.ModelName,
    images: options.ImageNames,
    *,
    output: Annotated[Path, options.output("FILE", "The points, as .csv or as an .html page.")],
    count: Annotated[int, option("N", "How many points.", "-n", "--count")] = 10,
    workers: options.Workers = None,
    memory: options.Memory = None,
    seed: options.Seed = 0,
    overwrite: options.Overwrite = False,
    **flags: Any,
) -> None:
    """List the points most worth labelling next.

    An output that ends in .html is a page that shows each point, takes the answers by key and
    downloads them. A CSV file is for you to fill in. Give either result to adapt as --clicks.
    """
    from segtransfer.cli.session import session
    from segtransfer.io.annotations.questions import next_command, shown_classes
    from segtransfer.io.outputs.destinations import check_destination
    from segtransfer.model.model import load_model

    adapting = next_command("adapt", model, *images, **flags, output="adapted.model", clicks="")
    with session(workers, memory) as progress, adapting:
        loaded = load_model(model)
        check_destination(output, inputs=[model], overwrite=True)
        flags |= {"output": output, "overwrite": overwrite, "seed": seed}
        points = loaded.suggest(images, count, progress=progress, **flags)
    names = shown_classes(loaded.class_names, loaded.recipe.name)
    print(questions_line(len(points), output, names, "adapt as --clicks"))
