"""Bring the header and the arrays of a model file of an earlier format to today's.

Each also gets the id that it went by, so that outputs made with it still count as finished.
"""

import hashlib
from dataclasses import asdict
from typing import Any, TypeAlias

from segtransfer._cache import arrays_digest
from segtransfer._types import Array
from segtransfer.jobs.record import digest
from segtransfer.recipes.recipe import Cleanup, Learner, load_recipe

Header: TypeAlias = dict[str, Any]
Arrays: TypeAlias = dict[str, Array]

_MACHINE = ("matrix", "shift", "vectors", "weights", "biases")


def from_format_1(header: Header, arrays: Arrays) -> tuple[Header, Arrays]:
    """It had one normalisation and no network, so it learns as the built-in recipe of its kind."""

    def with_tuples(table: Header) -> Header:
        return {key: tuple(value) if type(value) is list else value for key, value in table.items()}

    recipe = header["recipe"]
    printed = recipe | {key: with_tuples(recipe[key]) for key in ("samples", "cleanup")}
    look = (f"{key}={value!r}" for key, value in with_tuples(header["domains"][0]["look"]).items())
    text = f"({printed!r}, Look({', '.join(look)}), {header['machine']['sigma']!r})"
    numbers = b"".join(arrays[f"machine/{name}"].tobytes() for name in _MACHINE)
    like = "ridges" if recipe["features"]["kind"] in ("ridge", "steered") else "mitochondria"
    return header | {
        "recipe": recipe | {"normalisation": 1, "network": asdict(load_recipe(like).network)},
        "stored_id": hashlib.sha256(text.encode() + numbers).hexdigest()[:16],
        "learnt": None,
    }, arrays


def from_format_2(header: Header, arrays: Arrays) -> tuple[Header, Arrays]:
    """It had one extractor, and kept a network's anchors as the last of that network's domains."""
    learnt, network = header["learnt"], None
    folders = {"machine/": "machines/0/", "extractor/": "extractors/0/"}
    if learnt:
        *marked, source = learnt["domains"]
        network = {
            "version": learnt["version"],
            "in_use": learnt["in_use"] and len(learnt["classes"]) == len(header["classes"]),
            "classes": len(learnt["classes"]),
            "settings": learnt["network"],
            "source": source["name"],
            "images": source["images"],
            "marks": [domain["images"] for domain in marked],
        }
        folders |= {
            "learnt/extractor/": "network/weights/",
            "learnt/machine/": "network/correction/",
            f"learnt/domains/{len(marked)}/": "network/anchors/",
            "learnt/domains/": "network/marks/",
        }

    def renamed(name: str) -> str:
        old = next((old for old in folders if name.startswith(old)), None)
        return name if old is None else folders[old] + name.removeprefix(old)

    is_learnt = bool(network and network["in_use"])
    return header | {
        "stored_id": _id_of_format_2(header, arrays, is_learnt),
        "classifier": header["machine"] | {"sigmas": [header["machine"]["sigma"]]},
        "network": network,
    }, {renamed(name): array for name, array in arrays.items()}


def _id_of_format_2(header: Header, arrays: Arrays, is_learnt: bool) -> str:
    if header["stored_id"] and not is_learnt:
        return str(header["stored_id"])
    recipe, stage, prefix = header["recipe"], header, ""
    loaded = load_recipe(recipe)
    if is_learnt:
        stage, prefix, own = header["learnt"], "learnt/", header["learnt"]["network"]
        learner = Learner("evidence", 0.95, own["click_cost"], own["reference_cost"], own["gamma"])
        cleanup = Cleanup(across=own["across"], blend=1.0, slope=2.0)
        sections = {"learner": asdict(learner), "cleanup": asdict(cleanup)}
        recipe = recipe | {"network": own}
        recipe |= {name: {key: sections[name][key] for key in recipe[name]} for name in sections}
        weights = [arrays[name] for name in sorted(arrays) if name.startswith("learnt/extractor/")]
        operator = (
            f"Architecture(widths={tuple(own['widths'])}, pool={loaded.resolution.pool}, "
            f"is_ridges={loaded.intensity.contrast == 'lines'}, classes={len(stage['classes'])}) "
            f"{arrays_digest(*weights)}"
        )
    else:
        settings = sorted(
            item for item in vars(loaded.extractors()[0]).items() if item[0] != "pool"
        )
        operator = f"segtransfer.features.kinds.{recipe['features']['kind']} {settings}"
    numbers = arrays_digest(*(arrays[f"{prefix}machine/{name}"] for name in _MACHINE))
    look = stage["domains"][0]["look"]
    return digest([(recipe, look, operator), stage["machine"]["sigma"], numbers])
