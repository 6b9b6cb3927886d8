"""Measure the vessels of many fundus photographs. Copy this script and change it.

    python pipelines/batch_retina.py photographs/ -o results [--clicks clicks.csv]

It starts from the built-in model. Clicks on a few of the photographs adapt it to their camera.
``summary.csv`` has each photograph's vessel length, mean width, branch points and density.
"""

import argparse
import logging
import sys
from pathlib import Path

from segtransfer import InputError, list_inputs, load_model, open_image, read_clicks, run_batch


def adapted(model, inputs, clicks):
    """Adapt to those photographs that have clicks."""
    images = []
    for item in inputs:
        try:
            images.append(open_image(item.path))
        except InputError:
            continue  # the batch reports it
    table = read_clicks(clicks, images, class_names=model.class_names)
    return model.adapt([image for image in images if len(table.for_image(image))], table)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("inputs", nargs="+", help="photographs, or folders of them")
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--model", default="retina")
    parser.add_argument("--clicks", help="a CSV file of image,y,x,label")
    parser.add_argument("--overwrite", action="store_true", help="replace another model's results")
    arguments = parser.parse_args()
    logging.basicConfig(format="%(message)s")

    model, inputs = load_model(arguments.model), list_inputs(arguments.inputs, arguments.output)
    if arguments.clicks:
        model = adapted(model, inputs, arguments.clicks)
    outcomes = run_batch(
        model,
        inputs,
        arguments.output,
        centrelines=True,
        table=True,
        format="png",
        overwrite=arguments.overwrite,
    )
    for outcome in outcomes:
        share = outcome.summary.get("foreground_fraction")
        print(f"{outcome.name}:", outcome.error or f"{share:.1%} of the pixels are vessel")
    return int(any(outcome.error for outcome in outcomes))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except InputError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
