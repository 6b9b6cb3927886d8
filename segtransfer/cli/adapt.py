"""``segtransfer adapt``."""

from pathlib import Path
from typing import Annotated, Any, Literal

from segtransfer._errors import InputError
from segtransfer.cli import options
from segtransfer.cli.options import option
from segtransfer.cli.text import model_line


def adapt(
    model: options.ModelName,
    images: options.ImageNames,
    *,
    output: Annotated[Path, options.output("MODEL", "The model file to write.")],
    clicks: options.Clicks = None,
    scribbles: options.Scribbles = None,
    edits: Annotated[
        Path | None, option("CSV", "Take what these edits changed for labels.", "--edits")
    ] = None,
    instances: Annotated[
        str | None,
        option("FILE", "The objects before the edits; by default the model's.", "--instances"),
    ] = None,
    reference: Annotated[
        list[str] | None,
        option("MODEL", "A further model to learn from. May be repeated.", "--reference"),
    ] = None,
    sharing: Annotated[
        float | None,
        option("S", "From 0, the clicks alone, to 1, pooled with the references.", "--sharing"),
    ] = None,
    weighting: Annotated[
        Literal["marginal", "pooled"] | None,
        option(
            "marginal|pooled",
            "Weigh references by resemblance, or (default) all alike.",
            "--weighting",
        ),
    ] = None,
    references: Annotated[
        Literal["marginal", "pooled"] | None,
        option("marginal|pooled", "Another name for --weighting.", "--references", hidden=True),
    ] = None,
    threshold: options.Threshold = None,
    learn: options.Learn = False,
    steps: options.Steps = None,
    device: options.Device = None,
    polarity: options.Polarity = None,
    scale: options.Scale = None,
    field_of_view: options.FieldOfView = None,
    spacing: options.Spacing = None,
    axes: options.Axes = None,
    channel: options.Channel = None,
    series: options.Series = None,
    workers: options.Workers = None,
    memory: options.Memory = None,
    seed: options.Seed = 0,
    overwrite: options.Overwrite = False,
) -> None:
    """Fit a model to new images, with a few clicks or with none.

    Adapting again to the same images adds the new clicks; other images become a new domain, with
    all earlier ones as references. Settings that are not given come from the data, and a note says
    what was chosen. With --overwrite, the output may be MODEL itself.
    """
    from segtransfer.cli.session import session
    from segtransfer.io.outputs.destinations import check_destination
    from segtransfer.model.inputs import open_images
    from segtransfer.model.model import load_model

    with session(workers, memory) as progress:
        start = load_model(model)
        opened = open_images(images, spacing=spacing, axes=axes, channel=channel, series=series)
        inputs = [*opened, clicks, edits, instances, *(scribbles or ()), *(reference or ())]
        check_destination(output, inputs=inputs, overwrite=overwrite)
        marks: Any = scribbles
        if edits is not None:
            from segtransfer.editing.replay import labels_from_edits

            if len(opened) > 1:
                raise InputError("A list of edits is of one image. Give only that image.")
            corrected = labels_from_edits(start, opened[0], edits, instances, progress)
            marks = [*(scribbles or ()), corrected]
        elif instances is not None:
            raise InputError(
                "--instances names the objects of --edits. Add those, or leave it out."
            )
        if reference:
            start = start.combine(*map(load_model, reference))
        adapted = start.adapt(
            opened,
            clicks,
            scribbles=marks,
            sharing=sharing,
            threshold=threshold,
            polarity=polarity,
            scale=scale,
            field_of_view=field_of_view,
            weighting=weighting or references,
            learn=learn,
            steps=steps,
            device=device,
            seed=seed,
            progress=progress,
        )
        adapted.save(output)
    print(f"Wrote {output} ({model_line(adapted.describe())}).")
