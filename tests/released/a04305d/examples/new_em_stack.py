import matplotlib.pyplot as plt
import numpy as np

from segtransfer import open_image, train
from segtransfer.workflow.synthetic import em_stack

old_pixels, old_labels = em_stack("reference", (32, 160, 160))
new_pixels, truth = em_stack("target", (32, 160, 160))
old = open_image(old_pixels, axes="zyx", spacing="10,10,10nm")
new = open_image(new_pixels, axes="zyx", spacing="10,10,10nm")

reference = train(old, old_labels, recipe="mitochondria")

random = np.random.default_rng(0)
clicks = [(*at, label) for label in (0, 1) for at in random.choice(np.argwhere(truth == label), 4)]
model = reference.adapt(new, clicks)

for _ in range(3):
    asked = model.suggest(new, 4)
    answers = [int(truth[z, y, x]) for _, z, y, x in asked.points]
    model = model.adapt(new, asked.answered(answers))

models = {"no clicks": reference.adapt(new), "20 clicks": model}
_, panels = plt.subplots(1, 2, figsize=(9, 4.5))
for panel, (title, each) in zip(panels, models.items(), strict=True):
    mask = each.segment(new).compute() > 0
    panel.imshow(new_pixels[16], cmap="gray")
    panel.imshow(np.ma.masked_equal(mask[16], 0), cmap="autumn", alpha=0.4)
    panel.contour(truth[16], [0.5], colors="gold", linewidths=1)
    panel.set_title(f"{title}: IoU {(mask & truth).sum() / (mask | truth).sum():.2f}")

model.save("adapted.model")
