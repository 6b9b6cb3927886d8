"""``segtransfer segment``."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument

from segtransfer.cli import options
from segtransfer.cli.options import flag, option
from segtransfer.cli.start_up import load_numba_without_blas
from segtransfer.cli.text import print_json, print_rows

if TYPE_CHECKING:
    from segtransfer.jobs.job import Estimate, Summary


def segment(
    model: options.ModelName,
    image: Annotated[str, Argument(metavar="IMAGE", help="A file, or a folder of slices.")],
    *,
    output: Annotated[Path, options.output("MASK", "The mask: .tif, .ome.tif, .ome.zarr or .png.")],
    scores: Annotated[Path | None, option("FILE", "Write the probabilities.", "--scores")] = None,
    uncertainty: Annotated[
        Path | None, option("FILE", "Write the uncertainty.", "--uncertainty")
    ] = None,
    centrelines: Annotated[
        Path | None, option("FILE", "Write the mask's centrelines.", "--centrelines")
    ] = None,
    instances: Annotated[
        Path | None, option("FILE", "Write the objects, each with its number.", "--instances")
    ] = None,
    table: Annotated[Path | None, option("CSV", "Write each object's measures.", "--table")] = None,
    min_size: options.MinSize = None,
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
    seed: options.Seed = 0,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Segment an image of any size, from file to file.

    After an interruption the same command computes only what is missing. --polarity, --scale and
    --field-of-view imply --adapt.
    """
    from segtransfer.cli.session import session
    from segtransfer.io.images.opening import open_image
    from segtransfer.jobs.job import SegmentJob
    from segtransfer.jobs.outputs import check_paths
    from segtransfer.model.file import load_model
    from segtransfer.model.summary import note_assumptions

    extras = {
        "scores": scores,
        "uncertainty": uncertainty,
        "centrelines": centrelines,
        "instances": instances,
        "table": table,
    }
    paths = {name: path for name, path in {"mask": output, **extras}.items() if path}
    choices: dict[str, Any] = {"polarity": polarity, "scale": scale, "field_of_view": field_of_view}
    load_numba_without_blas()
    with session(workers) as progress:
        loaded = load_model(model)
        opened = open_image(image, spacing=spacing, axes=axes, channel=channel, series=series)
        check_paths(paths, inputs=[model, opened], overwrite=overwrite or dry_run)
        if adapt or any(choice is not None for choice in choices.values()):
            loaded = loaded.adapt(
                opened, threshold=threshold, seed=seed, progress=progress, **choices
            )
        layers = ["mask"] + ["scores"] * bool(scores or table) + ["uncertainty"] * bool(uncertainty)
        job = SegmentJob(
            loaded.segmenter(opened, layers=layers, threshold=threshold),
            output,
            **extras,
            min_size=min_size,
            ridges=loaded.describe()["ridges"],
            roi=roi,
            workers=workers,
            memory=memory,
            scheduler=scheduler,
            overwrite=overwrite,
            ome_zarr_version=ome_zarr_version,
        )
        note_assumptions(loaded, opened)
        result = job.estimate() if dry_run else job.run(progress)
    if json:
        print_json(asdict(result))
    elif dry_run:
        _print_estimate(result)  # type: ignore[arg-type]
    else:
        print(f"Wrote {', '.join(map(str, paths.values()))}.")
        _print_summary(result)  # type: ignore[arg-type]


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
    rows = [("foreground", f"{summary.foreground_fraction:.2%}"), ("objects", summary.objects)]
    if ridges := summary.ridges:
        rows += [
            ("length", f"{ridges['length']:,.1f} {ridges['unit']}"),
            ("mean width", f"{ridges['mean_width'] or 0:.3g} {ridges['unit']}"),
            ("branch points", ridges["branch_points"]),
        ]
    print_rows(rows)
