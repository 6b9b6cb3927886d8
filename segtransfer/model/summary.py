"""Tell the user what a model holds, what was chosen for them and what was assumed."""

import logging
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np

from segtransfer.io.images.image import Image
from segtransfer.preprocess.calibration import usable_pixel_nm
from segtransfer.preprocess.resampled import WorkingImage
from segtransfer.samples.domain import CLICK, SCRIBBLE, Domain

if TYPE_CHECKING:
    from segtransfer.model.model import Model

logger = logging.getLogger(__name__)


def describe_model(model: "Model") -> dict[str, Any]:
    """Return a model's contents as JSON values. The first domain is the target."""
    machine, names = model._machine, ("background", *model.class_names)
    domains = [_describe_domain(domain, names) for domain in model._domains]
    domains[0]["role"] = "target"
    for domain, *values in zip(domains[1:], machine.sharing, machine.resemblance, strict=True):
        domain |= {"role": "reference", "sharing": values[0], "resemblance": values[1]}
    ranked = sorted(domains[1:], key=lambda domain: -domain["resemblance"])
    return {
        "kind": "model",
        "id": model._digest,
        "recipe": model._recipe.name,
        "features": dict(model._recipe.features),
        "ridges": model._recipe.is_ridges,
        "classes": list(model.class_names),
        "threshold": machine.threshold,
        "support_vectors": len(machine.expansion.vectors),
        "domains": domains,
        "resembles": [domain["name"] for domain in ranked],
        "credits": [dict(credit) for credit in model._credits],
    }


def _describe_domain(domain: Domain, names: Sequence[str]) -> dict[str, Any]:
    labelled = domain.labelled
    counts = np.bincount(labelled.labels, minlength=len(names)).tolist()
    return {
        "name": domain.name,
        "images": [asdict(image) for image in domain.images],
        "samples": dict(zip(names, counts, strict=True)),
        "clicks": int((labelled.origins == CLICK).sum()),
        "scribbled": int((labelled.origins == SCRIBBLE).sum()),
        **asdict(domain.look),
    }


def note_choices(model: "Model", images: Sequence[Image]) -> None:
    """Log what fitting the model to these images chose, with the option that overrides each."""
    target, machine = model._domains[0], model._machine
    working = WorkingImage(images[0], 0, model._recipe, target.look)
    choices = [
        f"polarity {target.look.polarity}",
        f"scale {target.look.scale:g}",
        f"threshold {machine.threshold:g}",
    ]
    if model._recipe.is_ridges:
        choices.append(f"field of view {'found' if working.survey.field_of_view else 'none'}")
    if machine.sharing:
        low, high = min(machine.sharing), max(machine.sharing)
        choices.append(f"sharing {high:.2g}" if low == high else f"sharing {low:.2g} to {high:.2g}")
    logger.info("Chose %s. Each has an option of its name.", ", ".join(choices))
    note_assumptions(model, images[0])
    for reference, sharing in zip(model._domains[1:], machine.sharing, strict=True):
        if sharing == 0 and model._settings.sharing is None:
            logger.warning(
                "The reference %s did not help: its labels do not fit these images. It is unused.",
                reference.name,
            )
    counts = np.bincount(target.labelled.labels, minlength=len(model.class_names) + 1)
    names = ("background", *model.class_names)
    if counts.any() and not counts.all():
        missing = ", ".join(name for name, count in zip(names, counts, strict=True) if not count)
        logger.warning("Nothing here is labelled %s. A few clicks on that will help.", missing)


def note_assumptions(model: "Model", image: Image) -> None:
    """Log what stands in for a voxel size or a channel that was not given."""
    recipe, title = model._recipe, image.name or "The image"
    working = WorkingImage(image, 0, recipe, model._domains[0].look)
    if usable_pixel_nm(image, recipe) is None:
        if recipe.resolution.pixel_nm:
            assumed = f"pixels of {recipe.resolution.pixel_nm / working.scale:.3g} nm"
        else:
            assumed = f"ridges {recipe.resolution.line_width * working.scale:.2g} pixels wide"
        if working.depth and not image.aspect:
            apart = working.depth * working.step[2] / working.step[0]
            assumed += f" and slices {apart:.2g} pixels apart"
        given = "no" if image.spacing_nm is None else "an implausible"
        logger.info(
            "%s gives %s pixel size; assumed %s. Set --spacing or --scale if that is wrong.",
            *(title, given, assumed),
        )
    if image.channels > 1 and not (image.is_rgb and working.survey.field_of_view):
        channel = working.survey.channel
        used = "their mean" if channel is None else f"channel {channel}"
        logger.info("%s has %d channels; using %s. See --channel.", title, image.channels, used)
