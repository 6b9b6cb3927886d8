"""The built-in retina model with no clicks: F1, and whether vessel density follows the truth.

It has not seen STARE. F1 is pooled over its last 10 photographs, and the correlation of
densities is over all 20, both within the field of view.
"""

import logging

import numpy as np
from protocol import part

from segtransfer import load_model


def main():
    logging.disable(logging.WARNING)
    test, every = part("stare", "test"), part("stare", "all")
    model = load_model("retina")
    masks = [model.segment(image).compute()[None] for image in every.images]
    found, true = (
        [one[view].mean() for one, view in zip(maps, every.masks, strict=True)]
        for maps in (masks, every.truths)
    )
    figures = test.score(masks[10:]), np.corrcoef(found, true)[0, 1], np.mean(found), np.mean(true)
    print("| F1 | density r | mean density | true |\n|---|---|---|---|")
    print(f"| {' | '.join(f'{figure:.3f}' for figure in figures)} |")


if __name__ == "__main__":
    main()
