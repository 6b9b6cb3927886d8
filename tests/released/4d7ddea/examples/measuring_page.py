import numpy as np
import pandas as pd

from segtransfer import measure
from segtransfer.examples import em_stack

stack, truth = em_stack("reference", (24, 160, 160))
cells = np.ones(truth.shape, np.uint8)
cells[:, :, 80:] = 2

found = measure(truth, image=stack, within=cells, spacing="10,10,10nm")
table = pd.DataFrame(found.table)
assert len(table) == found.objects
assert np.isclose(found.totals["regions"]["2"]["volume_fraction"], truth[:, :, 80:].mean())
