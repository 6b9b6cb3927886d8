"""``segtransfer measure``."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from segtransfer.cli import options
from segtransfer.cli.options import flag, option
from segtransfer.cli.text import print_json, print_rows


def measure(
    mask: Annotated[
        str, Argument(metavar="MASK", help="A mask or numbered objects, from any program.")
    ],
    *,
    image: Annotated[
        str | None,
        option(
            "IMAGE", "Gives grey values, the field of view and pictures' background.", "--image"
        ),
    ] = None,
    within: options.Within = None,
    ridges: Annotated[bool, flag("--ridges", "Measure as vessels or neurites.")] = False,
    split: options.SplitObjects = False,
    min_size: options.MinSize = None,
    classes: options.Classes = None,
    instances: Annotated[
        Path | None, option("FILE", "Write the objects, each with its number.", "--instances")
    ] = None,
    table: Annotated[Path | None, option("CSV", "Write each object's measures.", "--table")] = None,
    segments: Annotated[
        Path | None, option("CSV", "Write the measures of each stretch of vessel.", "--segments")
    ] = None,
    swc: Annotated[Path | None, option("FILE", "Write the centrelines as trees.", "--swc")] = None,
    root: Annotated[
        str | None, option("Z,Y,X", "Only the tree under this voxel goes to --swc.", "--root")
    ] = None,
    meshes: Annotated[
        Path | None, option("FILE", "Write the surfaces, as .obj or .ply.", "--meshes")
    ] = None,
    picture: Annotated[
        Path | None, option("PNG", "Draw a slice, and the objects in 3D.", "--picture")
    ] = None,
    overlay: Annotated[
        Path | None, option("FILE", "Write the outlines on the image, at full size.", "--overlay")
    ] = None,
    ome_zarr_version: options.ZarrVersion = "0.5",
    spacing: options.Spacing = None,
    axes: options.Axes = None,
    channel: options.Channel = None,
    series: options.Series = None,
    workers: options.Workers = None,
    memory: options.Memory = None,
    scheduler: options.Scheduler = None,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Count and measure the objects of any mask.

    Two values are a mask. More values number its objects, unless --classes names them or the mask
    is one of ours. --segments and --swc imply --ridges.
    """
    import segtransfer
    from segtransfer.cli.session import session
    from segtransfer.measuring.results import total_rows

    with session(workers) as progress:
        result = segtransfer.measure(
            mask,
            image=image,
            within=within,
            ridges=ridges,
            split=split,
            min_size=min_size,
            classes=classes,
            instances=instances,
            table=table,
            segments=segments,
            swc=swc,
            root=root,
            meshes=meshes,
            picture=picture,
            overlay=overlay,
            ome_zarr_version=ome_zarr_version,
            workers=workers,
            memory=memory,
            scheduler=scheduler,
            overwrite=overwrite,
            progress=progress,
            spacing=spacing,
            axes=axes,
            channel=channel,
            series=series,
        )
    if json:
        print_json(result.totals)
        return
    if paths := [p for p in (instances, table, segments, swc, meshes, picture, overlay) if p]:
        print(f"Wrote {', '.join(map(str, paths))}.")
    print_rows(total_rows(result.totals))
