"""Marginal transfer against pooling with no clicks: leave out one retina image, or one EM set."""

import logging

import numpy as np
from protocol import Part, part, whole

from segtransfer import train

STARTS = ("marginal", "pooled", "not adapted")


def subset(data, numbers):
    return Part([data.entries[number] for number in numbers], data.recipe)


def scores(references, held_out):
    """Score one image with the references weighed, pooled, and combined but not adapted."""
    image, model = held_out.images[0], references[0].combine(*references[1:])
    models = [model.adapt(image, weighting=start) for start in STARTS[:2]]
    masks = [m.segmenter(image).compute(0, whole(image))["mask"] > 0 for m in (*models, model)]
    return [held_out.score([mask]) for mask in masks]


def leave_one_out(parts, groups):
    """``groups`` keeps what is too alike, such as one child's eyes, from serving as reference."""
    models = [train(p.images, p.truths, p.recipe, mask=p.masks) for p in parts]
    for held_out, group in zip(parts, groups, strict=True):
        others = [model for n, model in enumerate(models) if groups[n] != group]
        yield scores(others, held_out)


def main():
    logging.disable(logging.WARNING)
    stare, chase = part("stare", "all"), part("chase", "all")
    stacks = [(name, split) for name in ("epfl", "cdeep3m") for split in (None, "test")]
    stacks.append(("vnc", None))
    experiments = {
        "STARE (F1)": ([subset(stare, [n]) for n in range(20)], range(20)),
        "CHASE_DB1 (F1)": ([subset(chase, [n]) for n in range(28)], [n // 2 for n in range(28)]),
        "EM stacks (IoU)": ([part(*stack) for stack in stacks], [name for name, _ in stacks]),
    }
    print("| left out | " + " | ".join(STARTS) + " | marginal beats pooled |\n" + "|---" * 5 + "|")
    for name, (parts, groups) in experiments.items():
        table = np.array(list(leave_one_out(parts, groups)))
        means = " | ".join(f"{mean:.3f}" for mean in table.mean(axis=0))
        wins = np.count_nonzero(table[:, 0] > table[:, 1])
        print(f"| {name} | {means} | {wins} of {len(table)} |", flush=True)


if __name__ == "__main__":
    main()
