"""``segtransfer info``."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from segtransfer.cli import options
from segtransfer.cli.text import counted, print_json, print_rows


def info(
    file: Annotated[
        str, Argument(metavar="FILE", help="An image, a model, or an unfinished output.")
    ],
    *,
    spacing: options.Spacing = None,
    axes: options.Axes = None,
    channel: options.Channel = None,
    series: options.Series = None,
    json: options.Json = False,
) -> None:
    """Describe an image, a model or an unfinished output.

    For a model it lists the references, those that most resemble its images first.
    """
    from segtransfer.cli.session import session
    from segtransfer.io.images.opening import open_image
    from segtransfer.io.images.summary import describe_image
    from segtransfer.jobs.folder import describe_unfinished
    from segtransfer.model.file import is_model_file, load_model

    with session():
        unfinished = describe_unfinished(Path(file))
        if unfinished and not Path(unfinished["output"]).exists():
            description = unfinished
        elif is_model_file(file):
            description = load_model(file).describe()
        else:
            source = unfinished["output"] if unfinished else file
            image = open_image(source, spacing=spacing, axes=axes, channel=channel, series=series)
            description = {"kind": "image", **describe_image(image), "unfinished": unfinished}
    printers = {"image": _print_image, "model": _print_model, "unfinished": _print_unfinished}
    (print_json if json else printers[description["kind"]])(description)


def _print_image(image: Mapping[str, Any]) -> None:
    from segtransfer.io.faults import by

    sizes = [f"{axis} {size:g} nm" for axis, size in (image["spacing_nm"] or {}).items() if size]
    values = "none finite" if image["min"] is None else f"{image['min']:g} to {image['max']:g}"
    origin = image["made_by"] or {}
    made_by = [f"{key} {origin[key]}" for key in ("image", "model", "recipe") if origin.get(key)]
    print_rows(
        [
            ("image", image["name"]),
            ("shape", f"{by(image['shape'])} ({image['axes']})"),
            ("type", image["dtype"] + ", colour" * image["rgb"]),
            ("spacing", ", ".join(sizes) or "not given"),
            ("values", values + " in a sample" * image["range_is_sampled"]),
            ("pyramid", f"{image['levels']} levels" if image["levels"] > 1 else None),
            ("made from", ", ".join(made_by) or None),
        ]
    )
    if image["unfinished"]:
        print("This is an older result.")
        _print_unfinished(image["unfinished"])


def _print_model(model: Mapping[str, Any]) -> None:
    target, *references = model["domains"]
    look = f"polarity {target['polarity']}, scale {target['scale']:g}"
    rows = [
        ("model", model["id"]),
        ("recipe", model["recipe"]),
        ("classes", ", ".join(f"{n} = {name}" for n, name in enumerate(model["classes"], 1))),
        (
            "settings",
            f"threshold {model['threshold']:g}, {look}",
        ),
        ("fitted to", f"{target['name']}: {_labels_of(target)}"),
    ]
    for domain in sorted(references, key=lambda domain: -domain["resemblance"]):
        weights = f"resemblance {domain['resemblance']:.2f}, sharing {domain['sharing']:.2f}"
        rows.append(("reference", f"{domain['name']}: {weights}, {_labels_of(domain)}"))
    if len(references) > 1:
        rows.append(("most resembles", ", ".join(model["resembles"][:3])))
    rows += [("data", "; ".join(filter(None, credit.values()))) for credit in model["credits"]]
    print_rows(rows)


def _labels_of(domain: Mapping[str, Any]) -> str:
    dense = sum(domain["samples"].values()) - domain["clicks"] - domain["scribbled"]
    counts = {"click": domain["clicks"], "scribbled point": domain["scribbled"], "sample": dense}
    return ", ".join(counted(n, noun) for noun, n in counts.items() if n) or "no labels"


def _print_unfinished(work: Mapping[str, Any]) -> None:
    print(
        f"{work['output']} is unfinished, with {counted(work['saved_tiles'], 'tile')} saved in "
        f"{work['folder']}. Unless its command is still running, repeat it to finish."
    )
