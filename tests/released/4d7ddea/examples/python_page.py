import numpy as np

from segtransfer import evaluate, load_model, open_image, train
from segtransfer.examples import em_stack

old, old_labels = em_stack("reference", (24, 160, 160))
new, truth = em_stack("target", (24, 160, 160))

model = train(open_image(old, spacing="10,10,10nm"), old_labels, recipe="mitochondria")

image = open_image(new, spacing="10,10,10nm")
clicks = [(*np.argwhere(truth)[4000], 1), (12, 3, 3, 0)]  # z, y, x, label
model = model.adapt(image, clicks)

for _ in range(2):
    points = model.suggest(image, 10)
    _, z, y, x = points.points.T
    model = model.adapt(image, points.answered(truth[z, y, x]))  # the truth plays the user

model.save("new.model")
result = load_model("new.model").segment_to_file(image, "mask.tif", table="mitochondria.csv")
assert result.objects > 0
assert evaluate("mask.tif", truth)["iou"] > 0.5

import logging

logging.getLogger("segtransfer").addHandler(handler := logging.StreamHandler())
model.adapt(image, progress=lambda stage, done, total: print(stage, done, "of", total))
logging.getLogger("segtransfer").removeHandler(handler)
