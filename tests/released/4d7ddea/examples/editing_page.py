import numpy as np
import pandas as pd
import tifffile

from segtransfer import edit

objects = np.zeros((40, 40), np.uint8)
objects[5:15, 5:15], objects[20:30, 20:30] = 4, 9
edits = pd.DataFrame({"action": "delete", "group": [1, 2], "y": [8, 0], "x": [8, 0]})
replay = edit(objects, edits, "corrected.tif")
assert replay.applied == 1 and list(replay.skipped) == ["2"]
assert set(np.unique(tifffile.imread("corrected.tif"))) == {0, 9}
