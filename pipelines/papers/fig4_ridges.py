"""Fig. 4: centreline pixels, from neurites to the retinal vessels of STARE or DRIVE."""

import numpy as np
from centrelines import add_target_option, pixel_table, target_of
from comparison import compare
from experiment import count, note, options, run, save


def main(arguments):
    rng = np.random.default_rng(arguments.seed)
    folder, name = target_of(arguments)
    references = {"neurites": pixel_table(arguments.data, "deepneurite", "train", rng)}
    target, test = (pixel_table(folder, name, split, rng) for split in ("train", "test"))
    note(f"Scoring {len(test[1]):,} pixels, {test[1].mean():.1%} of them centreline")
    rows, figure = compare(references, target, test, (10, 15, 20), arguments.runs, arguments.seed)
    save(arguments.out / f"fig4_{name}", rows, figure)


if __name__ == "__main__":
    parser = options(__doc__, data=True)
    add_target_option(parser)
    parser.add_argument("--runs", type=count, default=10)
    run(main, parser)
