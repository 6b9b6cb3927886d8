"""`segment` on an OME-Zarr behind a slow server on this computer, beside the same one on disk."""

import logging
import tempfile
import threading
import time
from collections import Counter
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
from commands import best_of_two, filters_model, new_ome_zarr
from protocol import part

DELAY_S, REPEATS = 0.05, (4, 2, 1)
ASKED = Counter()


class Slow(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        ASKED[self.path] += 1
        time.sleep(DELAY_S)
        super().do_GET()

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128


def measure() -> list[dict]:
    logging.disable(logging.WARNING)
    epfl = part("epfl")
    volume = np.tile(np.asarray(epfl.images[0]), REPEATS)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        mask = folder / "mask.tif"
        new_ome_zarr(folder / "a.ome.zarr", volume.shape)[:] = volume
        with Server(("127.0.0.1", 0), partial(Slow, directory=folder)) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            local, remote = (
                best_of_two("segment", filters_model(), f"{place}/a.ome.zarr", "-o", mask).seconds
                for place in (folder, f"http://127.0.0.1:{server.server_port}")
            )
            server.shutdown()
    fetches = np.mean([count for path, count in ASKED.items() if "/c/" in path]) / 2  # two runs
    return [
        {
            "work": f"segment from a URL, 50 ms per request, {volume.size / 1e6:.0f} M voxels",
            "peer": "the same on disk",
            "ours_s": remote,
            "peer_s": local,
            "target": 0.67,
            "note": f"{fetches:.2f} fetches per chunk",
        }
    ]
