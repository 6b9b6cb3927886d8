from segtransfer import audit
from segtransfer.examples import vessels

picture, truth = vessels("reference")
points = audit("retina", picture, n=200)
answers = points.answered(truth[points["y"], points["x"]])  # the truth plays the user
result = audit("retina", picture, answers=answers)
assert result["iou"]["low"] < result["iou"]["estimate"] < result["iou"]["high"]
