"""Run the speed benchmarks, each beside its peer, and print one table.

    python benchmarks/speed.py [NAME ...]

Run it on an otherwise idle machine, with SEGTRANSFER_DATA set.
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from multiprocessing import get_context

NAMES = (
    "segmenting",
    "network",
    "slic",
    "filters",
    "scoring",
    "solver",
    "startup",
    "marginal",
    "interactive",
    "remote",
)


def measure(name):
    return import_module(name).measure()


if __name__ == "__main__":
    print("| work | beside | ours (s) | peer (s) | ratio | target | note |\n" + "|---" * 7 + "|")
    for name in sys.argv[1:] or NAMES:
        # A process each, so that none inherits another's caches or thread limits.
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            for row in pool.submit(measure, name).result():
                times = f"{row['ours_s']:.3g} | {row['peer_s']:.3g}"
                ratio = f"{row['peer_s'] / row['ours_s']:.3g} | {row['target']}"
                cells = (row["work"], row["peer"], times, ratio, row["note"])
                print("| " + " | ".join(cells) + " |", flush=True)
