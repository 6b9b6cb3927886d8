"""Segment one large stack on a SLURM cluster. Copy this file and adapt it to your site.

    python pipelines/slurm.py model.zip stack.ome.zarr mask.ome.zarr --queue cpu --jobs 20

It needs the ``cluster`` extra, and the input and output on storage that all nodes share. Start it
in a small job of its own: this process hands out the tiles, and at the end writes the output files.
After any interruption, the same command resumes.
"""

import argparse
import logging
import sys

from rich.console import Console
from rich.progress import Progress

from segtransfer import InputError, load_model

try:
    from dask_jobqueue import SLURMCluster
except ImportError:
    sys.exit(f'This needs the extra cluster: {sys.executable} -m pip install "dask-jobqueue>=0.9"')


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("image")
    parser.add_argument("mask")
    parser.add_argument("--instances", help="an image file for the numbered objects")
    parser.add_argument("--table", help="a CSV file for the objects' measures")
    parser.add_argument("--min-size", help="the smallest object, as in 0.01um3")
    parser.add_argument("--spacing", help="the voxel size if the file has none, as in 40,5,5nm")
    parser.add_argument("--overwrite", action="store_true")
    parser.add_argument("--queue", help="the SLURM partition")
    parser.add_argument("--account")
    parser.add_argument("--interface", help="the network between the nodes, as in ib0")
    parser.add_argument("--jobs", type=int, default=10, help="SLURM jobs, one worker each")
    parser.add_argument("--cores", type=int, default=8, help="per job")
    parser.add_argument("--memory", default="16GB", help="per job")
    parser.add_argument("--walltime", default="04:00:00", help="per job")
    return parser.parse_args()


def start_cluster(arguments: argparse.Namespace) -> SLURMCluster:
    return SLURMCluster(
        queue=arguments.queue,
        account=arguments.account,
        interface=arguments.interface,
        cores=arguments.cores,
        processes=1,  # the kernels release the GIL, so threads can share one copy of the model
        memory=arguments.memory,
        walltime=arguments.walltime,
        scheduler_options={"dashboard": False},
    )


def segment(arguments: argparse.Namespace) -> None:
    model = load_model(arguments.model)
    with (
        start_cluster(arguments) as cluster,
        cluster.get_client(),  # the job uses the current client
        Progress(console=Console(stderr=True)) as bars,
    ):
        # Adaptive, so that jobs which reach their wall time are replaced.
        cluster.adapt(minimum_jobs=arguments.jobs, maximum_jobs=arguments.jobs)
        bar = bars.add_task("Starting")
        summary = model.segment_to_file(
            arguments.image,
            arguments.mask,
            instances=arguments.instances,
            table=arguments.table,
            min_size=arguments.min_size,
            spacing=arguments.spacing,
            overwrite=arguments.overwrite,
            progress=lambda stage, done, total: bars.update(
                bar, description=stage, completed=done, total=total
            ),
        )
    print(summary)


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    logging.getLogger("segtransfer").setLevel(logging.INFO)
    try:
        segment(parse_arguments())
    except InputError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
