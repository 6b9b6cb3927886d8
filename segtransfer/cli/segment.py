"""``segtransfer segment``."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from segtransfer.cli import options
from segtransfer.cli.options import flag, option
from segtransfer.cli.text import print_json, print_rows

if TYPE_CHECKING:
    from segtransfer.jobs.record import Estimate, Summary


def segment(
    model: options.ModelName,
    image: Annotated[str, Argument(metavar="IMAGE", help="A file, a folder of slices or a URL.")],
    *,
    output: Annotated[
        str, options.output("MASK", "The mask: .tif, .ome.zarr, .mrc, .nii.gz or .png.")
    ],
    scores: Annotated[str | None, option("FILE", "Write the probabilities.", "--scores")] = None,
    uncertainty: Annotated[
        str | None, option("FILE", "Write the uncertainty.", "--uncertainty")
    ] = None,
    centrelines: Annotated[
        str | None, option("FILE", "Write the mask's centrelines.", "--centrelines")
    ] = None,
    instances: Annotated[
        str | None, option("FILE", "Write the objects, each with its number.", "--instances")
    ] = None,
    table: Annotated[str | None, option("CSV", "Write each object's measures.", "--table")] = None,
    min_size: options.MinSize = None,
    within: options.Within = None,
    split: options.SplitObjects = False,
    roi: Annotated[
        str | None, option("RANGES", "Only this region, as z0:z1,y0:y1,x0:x1.", "--roi")
    ] = None,
    dry_run: Annotated[
        bool, flag("--dry-run", "Estimate time, memory and disk, and write nothing.")
    ] = False,
    threshold: options.Threshold = None,
    adapt: options.Adapt = False,
    polarity: options.Polarity = None,
    scale: options.Scale = None,
    field_of_view: options.FieldOfView = None,
    ome_zarr_version: options.ZarrVersion = "0.5",
    spacing: options.Spacing = None,
    axes: options.Axes = None,
    channel: options.Channel = None,
    series: options.Series = None,
    workers: options.Workers = None,
    memory: options.Memory = None,
    scheduler: options.Scheduler = None,
    work_dir: options.WorkDir = None,
    seed: options.Seed = 0,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Segment an image of any size, from file to file.

    After an interruption the same command computes only what is missing. --polarity, --scale and
    --field-of-view imply --adapt.
    """
    from segtransfer.cli.session import session
    from segtransfer.io.address import without_secrets
    from segtransfer.io.outputs.destinations import check_destination
    from segtransfer.jobs.uploading import place_of
    from segtransfer.model.model import load_model

    paths = [path for path in (output, scores, uncertainty, centrelines, instances, table) if path]
    with session(workers) as progress:
        loaded = load_model(model)
        for path in paths:
            check_destination(place_of(path, work_dir), inputs=[model], overwrite=True)
        result = loaded.segment_to_file(
            image,
            output,
            scores=scores,
            uncertainty=uncertainty,
            centrelines=centrelines,
            instances=instances,
            table=table,
            min_size=min_size,
            within=within,
            split=split,
            roi=roi,
            threshold=threshold,
            adapt=adapt,
            polarity=polarity,
            scale=scale,
            field_of_view=field_of_view,
            seed=seed,
            ome_zarr_version=ome_zarr_version,
            workers=workers,
            memory=memory,
            scheduler=scheduler,
            work_dir=work_dir,
            overwrite=overwrite,
            dry_run=dry_run,
            progress=progress,
            spacing=spacing,
            axes=axes,
            channel=channel,
            series=series,
        )
    if json:
        tiles = {"tiles_computed": result.tiles_computed, "tiles_reused": result.tiles_reused}
        print_json(
            asdict(result.estimate)
            if result.estimate
            else (result.totals or {}) | result.recorded() | tiles
        )
    elif result.estimate:
        _print_estimate(result.estimate)
    else:
        print(f"Wrote {', '.join(map(without_secrets, paths))}.")
        _print_summary(result)


def _print_estimate(estimate: "Estimate") -> None:
    from rich.filesize import decimal

    from segtransfer.cli.progress import duration

    fits = "" if estimate.disk_bytes < estimate.free_disk_bytes else ", which is too little"
    print_rows(
        [
            ("voxels", f"{estimate.voxels:,}"),
            ("tiles", f"{estimate.tiles:,}, {estimate.workers} at a time"),
            ("time", f"about {duration(estimate.seconds)}, plus writing and measuring"),
            ("memory", decimal(estimate.memory_bytes)),
            (
                "disk",
                f"{decimal(estimate.disk_bytes)} ({decimal(estimate.free_disk_bytes)} free{fits})",
            ),
        ]
    )


def _print_summary(summary: "Summary") -> None:
    from segtransfer.measuring.results import total_rows

    rows = total_rows(summary.totals) if summary.totals else [("objects", summary.objects)]
    print_rows([("foreground", f"{summary.foreground_fraction:.2%}"), *rows])
