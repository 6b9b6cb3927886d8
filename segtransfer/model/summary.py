"""Tell the user what a model holds, what was chosen for them and what was assumed."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from segtransfer._wording import Option, counted
from segtransfer.io.images.image import Image
from segtransfer.model.encoder_use import note_encoding_time, note_missing_proposals
from segtransfer.model.file import BUILT_IN_IDS
from segtransfer.model.state import ModelState
from segtransfer.model.surveying import calibration_for, finds_fibres, note_fibres
from segtransfer.preprocess.calibration import usable_pixel_nm
from segtransfer.preprocess.resampled import ResampledImage
from segtransfer.samples.domain import CLICK, SCRIBBLE, Domain

logger = logging.getLogger(__name__)

_NOTABLE_SHARE = 0.01
_FAR_COARSER = 5


def model_summary(model: ModelState) -> dict[str, Any]:
    """Return a model's contents as JSON values. The first domain is the target."""
    classifier, names = model.classifier, ("background", *model.class_names)
    domains = [_domain_summary(domain, names) for domain in model.domains]
    domains[0]["role"] = "target"
    for domain, *values in zip(
        domains[1:], classifier.sharing, classifier.resemblance, strict=True
    ):
        domain |= {"role": "reference", "sharing": values[0], "resemblance": values[1]}
    student, expansions = model.student, [machine.expansion for machine in classifier.machines]
    if student and student.in_use:
        expansions = [student.corrected.expansion]
    ranked = sorted(domains[1:], key=lambda domain: -domain["resemblance"])
    return {
        "kind": "model",
        "id": model.digest,
        "built_in": BUILT_IN_IDS.get(model.digest),
        "recipe": model.recipe.name,
        "features": dict(model.recipe.features[0]),
        "extractors": [dict(table) for table in model.recipe.features],
        "ridges": model.recipe.objects.measures == "ridges",
        "classes": list(model.class_names),
        "threshold": model.threshold,
        "normalisation": model.recipe.normalisation,
        "learnt": bool(student and student.in_use),
        "network": student
        and {
            "learnt_from": student.source,
            "rims": student.network.unet.has_rims,
            "held_out_f1": student.held_out_f1,
            "weights": sum(array.size for array in student.network.unet.weights.values()),
        },
        "support_vectors": sum(len(expansion.vectors) for expansion in expansions),
        "windows": sum(domain.window_count for domain in model.domains),
        "holds_pixels": any(w.pixels is not None for d in model.domains for w in d.windows),
        "domains": domains,
        "resembles": [domain["name"] for domain in ranked],
        "credits": [dict(credit) for credit in model.credits],
    }


def model_rows(model: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Return a summary as rows for people to read."""
    target, *references = model["domains"]
    calibration = f"polarity {target['polarity']}, scale {target['scale']:g}"
    rows = [
        ("model", model["id"] + (f", the built-in {name}" if (name := model["built_in"]) else "")),
        ("recipe", model["recipe"]),
        ("features", " and ".join(table["kind"] for table in model["extractors"])),
        ("classes", ", ".join(f"{n} = {name}" for n, name in enumerate(model["classes"], 1))),
        (
            "settings",
            f"threshold {model['threshold']:g}, {calibration}",
        ),
        ("fitted to", f"{target['name']}: {_labels_of(target)}"),
    ]
    if network := model["network"]:
        use = "makes the mask" if model["learnt"] else "does not make the mask here"
        use += ", and parts objects along their rims" if model["learnt"] and network["rims"] else ""
        rows.append(("network", f"learnt from {network['learnt_from']}; {use}"))
    has_names = any(image["name"] for domain in model["domains"] for image in domain["images"])
    rows.append(("pixels", "those of its labelled parts" if model["holds_pixels"] else "none"))
    rows.append(("file names", "those of its images" if has_names else "none"))
    for domain in sorted(references, key=lambda domain: -domain["resemblance"]):
        weights = f"resemblance {domain['resemblance']:.2f}, sharing {domain['sharing']:.2f}"
        rows.append(("reference", f"{domain['name']}: {weights}, {_labels_of(domain)}"))
    if len(references) > 1:
        rows.append(("most resembles", ", ".join(model["resembles"][:3])))
    rows += [("data", "; ".join(filter(None, credit.values()))) for credit in model["credits"]]
    return rows


def _labels_of(domain: Mapping[str, Any]) -> str:
    dense = sum(domain["samples"].values()) - domain["clicks"] - domain["scribbled"]
    counts = {"click": domain["clicks"], "scribbled point": domain["scribbled"], "sample": dense}
    counts |= {"window": domain["windows"], "labelled image": domain["labelled_images"]}
    return ", ".join(counted(n, noun) for noun, n in counts.items() if n) or "no labels"


def _domain_summary(domain: Domain, names: Sequence[str]) -> dict[str, Any]:
    labelled = domain.labelled
    counts = np.bincount(labelled.labels, minlength=len(names)).tolist()
    return {
        "name": domain.name,
        "images": [asdict(image) for image in domain.images],
        "samples": dict(zip(names, counts, strict=True)),
        "clicks": int((labelled.origins == CLICK).sum()),
        "windows": domain.window_count,
        "labelled_images": len({int(one.place[0]) for one in domain.windows if not one.box}),
        "scribbled": int((labelled.origins == SCRIBBLE).sum()),
        **asdict(domain.calibration),
    }


def note_choices(model: ModelState, resampled: ResampledImage) -> None:
    """Log what fitting the model chose for its first image, with the option that overrides each."""
    target, classifier = model.domains[0], model.classifier
    choices = [
        f"polarity {target.calibration.polarity}",
        f"scale {target.calibration.scale:g}",
        f"threshold {model.threshold:g}",
    ]
    if resampled.normalisation.by_lines:
        choices.append(f"field of view {'found' if resampled.statistics.field_of_view else 'none'}")
    if classifier.sharing:
        low, high = min(classifier.sharing), max(classifier.sharing)
        choices.append(f"sharing {high:.2g}" if low == high else f"sharing {low:.2g} to {high:.2g}")
    logger.info("Chose %s. To change one, give adapt the option of that name.", ", ".join(choices))
    note_assumptions(model, resampled.image)
    student = model.student
    has_network = student and student.in_use and student.images != target.images  # a reference's
    for reference, sharing in zip(model.domains[1:], classifier.sharing, strict=True):
        if sharing == 0 and model.settings.sharing is None and not has_network:
            logger.warning(
                "The reference %s did not help: its labels do not fit these images. They are "
                "unused, and so is its network. It gave only the recipe, and a first guess of the "
                "scale and the polarity.",
                reference.name,
            )
    counts = np.bincount(target.labelled.labels, minlength=len(model.class_names) + 1)
    names = ("background", *model.class_names)
    if counts.any() and not counts.all():
        missing = ", ".join(name for name, count in zip(names, counts, strict=True) if not count)
        logger.warning("Nothing here is labelled %s. Marking some will help.", missing)


def note_assumptions(model: ModelState, image: Image) -> None:
    """Log what stands in for a voxel size or a channel that was not given."""
    recipe, title = model.recipe, image.name or "The image"
    resampled = ResampledImage(image, 0, recipe, calibration_for(model, image))
    # A fundus photograph hardly ever has a pixel size, and its round field gives the scale.
    is_fundus = recipe.objects.needs_vessels and resampled.statistics.field_of_view
    if finds_fibres(model):
        note_fibres(model, resampled, title)
    elif usable_pixel_nm(image, recipe) is None and not is_fundus:
        if recipe.resolution.pixel_nm:
            assumed = f"pixels of {recipe.resolution.pixel_nm / resampled.scale:.3g} nm"
        else:
            assumed = f"ridges {recipe.resolution.line_width * resampled.scale:.2g} pixels wide"
        if resampled.depth and not image.aspect:
            apart = resampled.depth * resampled.step[2] / resampled.step[0]
            assumed += f" and slices {apart:.2g} pixels apart"
        given = "no" if image.spacing_nm is None else "an implausible"
        logger.info(
            "%s gives %s pixel size; assumed %s. Set %s or %s if that is wrong.",
            title,
            given,
            assumed,
            Option("spacing"),
            Option("scale"),
        )
    elif (wanted := recipe.resolution.pixel_nm) and not recipe.resolution.from_marks:
        pixel_nm = usable_pixel_nm(image, recipe) or wanted
        if pixel_nm > _FAR_COARSER * wanted and "scale" not in model.target.calibration.fixed:
            note = "%s has pixels of %g nm, but the recipe %s is made for %g nm or finer. If that "
            note += "size is wrong, set %s; for other objects, the recipe structures suits better."
            logger.warning(note, title, pixel_nm, recipe.name, wanted, Option("spacing"))
    if image.channels > 1 and not (image.is_rgb and resampled.statistics.field_of_view):
        channel = resampled.statistics.channel
        used = "their mean" if channel is None else f"channel {channel}"
        logger.info(
            "%s has %d channels; using %s. Use %s to pick another.",
            title,
            image.channels,
            used,
            Option("channel"),
        )
    note_encoding_time(model, resampled, title)
    note_missing_proposals(model, image)
    _note_left_out(title, image, resampled)


def _note_left_out(title: str, image: Image, resampled: ResampledImage) -> None:
    statistics = resampled.statistics
    if statistics.rows is not None:
        count = image.spatial_shape[1] - (statistics.rows[1] - statistics.rows[0])
        logger.info("%s has an info bar of %d rows, which is left out as background.", title, count)
    if statistics.left_out > _NOTABLE_SHARE:
        logger.info(
            "%s has blank parts, such as padding, resin or lost slices. They make up %s and are "
            "background.",
            title,
            "nearly all of it"
            if statistics.left_out > 0.95
            else f"about {statistics.left_out:.0%}",
        )
    if statistics.greys is not None:
        logger.info("%s is unevenly bright, so it is levelled before it is segmented.", title)
    if statistics.ink is not None and any(statistics.ink.is_foreign):
        logger.info("%s has lettering or a scale bar on the tissue, which is ignored.", title)
    if not resampled.is_aligned:
        logger.warning(
            "The slices of %s are out of alignment by about %.0f pixels, which blurs the mask and "
            "breaks objects apart. Align the stack to get their number and their mean sizes.",
            title,
            statistics.jump,
        )
