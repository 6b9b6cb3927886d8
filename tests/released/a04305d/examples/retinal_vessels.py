import matplotlib.pyplot as plt
import numpy as np

from segtransfer import load_model
from segtransfer.workflow.synthetic import vessels

image, truth = vessels("target", (320, 320))
built_in = load_model("retina")


def show(model, title):
    mask = model.segment(image).compute() > 0
    doubt = model.segment(image, layer="uncertainty").compute()
    f1 = 2 * (mask & truth).sum() / (mask.sum() + truth.sum())
    pictures = {"image": image, f"{title}: F1 {f1:.2f}": mask, "uncertainty": doubt}
    _, panels = plt.subplots(1, 3, figsize=(12, 4))
    for panel, (name, picture) in zip(panels, pictures.items(), strict=True):
        panel.imshow(picture, cmap="gray")
        panel.set_title(name)


show(built_in, "built in")

model = built_in.adapt(image)
for _ in range(4):
    asked = model.suggest(image, 10)
    model = model.adapt(image, asked.answered(truth[*asked.points[:, 2:].T].astype(np.uint8)))

show(model, "40 clicks")

target, reference = model.describe()["domains"]
{"scale": target["scale"], "polarity": target["polarity"], "sharing": reference["sharing"]}
