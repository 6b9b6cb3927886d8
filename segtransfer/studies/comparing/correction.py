"""Allow for the masks' own errors: correct what an audit can, and test nothing that they bias."""

from itertools import product
from typing import Any

import numpy as np

from segtransfer._errors import InputError
from segtransfer._wording import Option
from segtransfer.io.faults import listed
from segtransfer.model.file import BUILT_IN_IDS
from segtransfer.studies.audit import read_study_answers
from segtransfer.studies.comparing.design import CELL
from segtransfer.studies.comparing.observations import LeftOut, Observations
from segtransfer.studies.likeness import unsuited
from segtransfer.studies.records import UNTRIED_MODELS

_FRACTIONS = ("volume_fraction", "density")


def correct_fractions(found: Observations, sources: Any) -> None:
    """Replace the masks' fractions by the audit's, and note its figures for each group."""
    assert found.study is not None
    fractions = [one for one in found.series if one.measure in _FRACTIONS]
    if not fractions:
        raise InputError(
            "An audit corrects only volume_fraction and density. Add one of them to %s, or leave "
            "out %s.",
            *(Option("measures"), Option("answers")),
        )
    answers = read_study_answers(found.study, sources)
    names, count = list(answers.class_names), len(found.study.images)
    cells = fractions[0].images.dropna(subset="value").groupby(CELL)
    for key in product(found.design.visits, found.design.groups):
        if key not in cells.groups:
            continue
        own, cell = cells.get_group(key), found.design.cell_name(*key)
        weights = np.zeros(count)
        weights[own.index] = own["weight"] / own.groupby("unit")["weight"].transform("sum")
        weights /= weights.sum()
        found.audit[cell] = answers.result(weights)
        if found.audit[cell] is None:
            raise InputError(f"No point of the group {cell} has an answer. Answer more of them.")
        for one in fractions:
            labels = [n for n, name in enumerate(names, 1) if one.class_name in (name, "")]
            values = np.sum([answers.corrected(weights, n) for n in labels], 0)
            one.images.loc[own.index, "value"] = values[own.index]
            one.is_corrected = True


def leave_out_biased(found: Observations) -> None:
    """Masks that err more in one group make it differ, in every measure that is not corrected."""
    uncorrected = [one for one in found.series if not one.is_corrected]
    images = found.images.assign(suits=found.totals.get("model_suits")).dropna(subset="suits")
    judged = images[["name", "group", "suits"]]
    found.warnings += unsuited(judged.to_numpy().tolist())[:1]
    at_visits = (unsuited(own.to_numpy().tolist()) for _, own in judged.groupby(images["visit"]))
    names = listed(images["name"][images["suits"] == 0])
    or_leave_out = f"Or leave out {names} by emptying their {found.design.columns.by}."
    if unequal := next((remarks for remarks in at_visits if remarks[1:]), None):
        reason = "the masks are not equally good in all groups"
        advice = f"{unequal[1]} {or_leave_out}"
    elif BUILT_IN_IDS.get(found.model_id) in UNTRIED_MODELS and not images["suits"].all():
        reason = f"the built-in model does not suit {names}"
        advice = f"Click in these images, adapt the model, and run the batch again. {or_leave_out}"
    elif score := _unequal_score(found):
        reason = f"the audit shows that the masks' {score} differs between the groups"
        advice = "Adapt the model with clicks from every group, and run the batch again."
    else:
        return
    found.drop(uncorrected, reason, advice)
    if found.drawn:
        found.not_drawn.append(LeftOut("measure", [one.name for one in found.drawn], reason))
        found.drawn = []


def _unequal_score(found: Observations) -> str | None:
    """Return precision or recall if its intervals in two compared groups lie apart at a visit."""
    design = found.design
    for visit, pair in product(design.visits, design.pairs):
        cells = [design.cell_name(visit, name) for name in pair]
        for score in ("precision", "recall") if found.audit.keys() >= set(cells) else ():
            ends = [found.audit[cell][score] for cell in cells]
            if max(end["low"] for end in ends) > min(end["high"] for end in ends):
                return score
    return None
