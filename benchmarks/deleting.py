"""Processor seconds of ``edit`` for 4,000 deletes among 8,000 objects in 33 million voxels.

Run it with another release on the path to compare the two.
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import tifffile

from segtransfer import edit

COUNT, SIDE, DELETES = 20, 16, 4000


def main():
    z, y, x = np.ogrid[:SIDE, :SIDE, :SIDE]
    ball = (z - 8) ** 2 + (y - 8) ** 2 + (x - 8) ** 2 < 25
    numbers = np.arange(1, COUNT**3 + 1, dtype=np.uint16).reshape((COUNT,) * 3)
    chosen = np.random.default_rng(0).permutation(np.argwhere(numbers))[:DELETES]
    edits = pd.DataFrame(SIDE * chosen + 8, columns=list("zyx"))
    edits = edits.assign(action="delete", group=range(DELETES))
    with tempfile.TemporaryDirectory() as folder:
        tifffile.imwrite(objects := Path(folder, "objects.tif"), np.kron(numbers, ball))
        edit(np.eye(4), edits[:1].assign(z=0, y=0, x=0), Path(folder, "compiled.tif"))
        start = time.process_time()
        replay = edit(objects, edits, output := Path(folder, "edited.tif"))
        seconds = time.process_time() - start
        assert replay.applied == DELETES
        assert np.count_nonzero(tifffile.imread(output)) == (COUNT**3 - DELETES) * ball.sum()
    print(f"{seconds:.1f} s")


if __name__ == "__main__":
    main()
