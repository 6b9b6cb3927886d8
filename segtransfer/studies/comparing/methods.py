"""The Methods paragraph, from the batch's records and from the tables of the comparison."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import scipy

from segtransfer import __version__
from segtransfer._wording import counted
from segtransfer.io.annotations.questions import shown_classes
from segtransfer.model.model import load_model
from segtransfer.quality.audit import score_text
from segtransfer.studies.comparing.differences import CAPPED, OVERLAPPING, WELCH
from segtransfer.studies.comparing.findings import Findings, rows_of
from segtransfer.studies.comparing.observations import Observations, Series
from segtransfer.studies.comparing.prose import plain_name, stage_name, with_and
from segtransfer.studies.records import Record
from segtransfer.studies.study import Study

SOURCES = {
    "Ablavsky et al. 2012": "Ablavsky, Becker and Fua (2012). Transfer learning by sharing support "
    "vectors. Technical report, EPFL.",
    "Derrick et al. 2017": "Derrick, Russ, Toher and White (2017). Test statistics for the "
    "comparison of means for two samples which include both paired observations and independent "
    "observations. Journal of Modern Applied Statistical Methods 16(1).",
    "Imbens and Kolesár 2016": "Imbens and Kolesár (2016). Robust standard errors in small "
    "samples: some practical advice. Review of Economics and Statistics 98(4).",
    "Lord et al. 2020": "Lord, Velle, Mullins and Fritz-Laylin (2020). SuperPlots: communicating "
    "reproducibility and variability in cell biology. Journal of Cell Biology 219(6):e202001064.",
}
_CITED_TESTS = {
    WELCH: WELCH,
    CAPPED: f"{CAPPED} where one group had up to four units and the other over "
    "twice as many (Imbens and Kolesár 2016)",
    OVERLAPPING: f"the {OVERLAPPING} (Derrick et al. 2017)",
}


def methods_text(findings: Findings) -> str:
    """Describe the segmentation as far as the batch recorded it, and then the statistics."""
    observed = findings.observed
    parts = (_segmentation(observed), _exclusions(observed), _audit(observed))
    return " ".join(text for part in (*parts, _units(findings), _tests(findings)) for text in part)


def _were(count: int, noun: str) -> str:
    return f"{counted(count, noun)} {'was' if count == 1 else 'were'}"


def _names(series: Iterable[Series]) -> str:
    return with_and(map(plain_name, series))


def _segmentation(observed: Observations) -> Iterator[str]:
    """Images with other settings are never compared, so the first image's stand for all."""
    records = observed.records
    if observed.study is None or not (settings := records[0].settings).model:
        return
    versions = [record.settings.version for record in records if record.settings.version]
    program = f"segtransfer {with_and(versions)}" if versions else "segtransfer"
    if settings.are_given:
        regions = " within given regions" if settings.within else ""
        yield (
            f"The masks of {counted(len(records), 'image')} were made with [name the program, or "
            f"who drew them], and measured with {program}{regions}."
        )
    else:
        yield from _segmented(observed.study, records, program)
    if settings.parting == "mask":
        yield "Objects were chosen among outlines proposed by SAM 2 (Ravi et al. 2024)."
    options = dict(settings.objects)
    if options.pop("split", False):
        how = " along the rims that the network found" if settings.parting == "rims" else ""
        yield f"Touching objects were split{how}."
    if size := options.pop("min_size", None):
        if settings.estimates_min_size:
            size = "about 100 nm across, at the pixel size that the model estimated,"
        yield f"Objects smaller than {size} were left out of the tables."
    if options:
        yield f"Objects were measured with {with_and(f'{k} = {v}' for k, v in options.items())}."
    if corrected := sum(bool(record.corrected) for record in records):
        yield f"The results of {counted(corrected, 'image')} were then edited and measured again."
    if unsuited := sum(record.summary.get("model_suits") is False for record in records):
        yield f"The program judged the model not to suit {counted(unsuited, 'image')}."


def _segmented(study: Study, records: Sequence[Record], program: str) -> Iterator[str]:
    settings = records[0].settings
    copy = study.model(records[0])
    described = load_model(copy).describe() if copy else None
    name = described and described["built_in"]
    model = f"its built-in model {name}" if name else f"the model {settings.model}"
    classes = with_and(shown_classes(settings.classes, settings.recipe))
    thresholds = sorted(filter(None, {record.settings.threshold for record in records}))
    ends = dict.fromkeys(f"{threshold:g}" for threshold in thresholds[:1] + thresholds[-1:])
    details = [f"recipe {settings.recipe}"]
    details.append(f"{'classes' if settings.classes[1:] else 'class'} {classes}")
    if settings.adapted:
        details.append("adapted to each image without clicks")
    details += [f"{key.replace('_', ' ')} {value}" for key, value in settings.choices.items()]
    if ends:
        details.append(f"threshold {' to '.join(ends)}")
    regions = ", within given regions" if settings.within else ""
    yield (
        f"{_were(len(records), 'image')} segmented with {program} and {model} "
        f"({', '.join(details)}){regions}."
    )
    if described:
        yield from _model(described)


def _model(model: Mapping[str, Any]) -> Iterator[str]:
    target, *references = model["domains"]
    counts = {
        "click": target["clicks"],
        "scribbled point": target["scribbled"],
        "corrected window": target["windows"],
    }
    labels = [counted(count, noun) for noun, count in counts.items() if count]
    has_dense_samples = sum(target["samples"].values()) > target["clicks"] + target["scribbled"]
    if target["labelled_images"] or (has_dense_samples and not target["windows"]):
        labels.append("dense labels")
    images = counted(len(target["images"]), "image")
    text = f"The model was fitted to {images} with {with_and(labels) if labels else 'no labels'}"
    if used := [reference for reference in references if reference["sharing"]]:
        text += f", sharing support vectors with {counted(len(used), 'reference set')}"
        text += " (Ablavsky et al. 2012)"
    if model["learnt"]:
        text += ", and a U-Net that was trained from it made the masks"
    yield f"{text}."
    if credits := [credit["credit"] for credit in model["credits"] if credit.get("credit")]:
        yield f"Its training data are credited to {with_and(f'[{one}]' for one in credits)}."


def _exclusions(observed: Observations) -> Iterator[str]:
    """Units that lack a value are not listed, since each measure's n is given."""
    for one in observed.left_out:
        if one.kind == "image":
            scope = f" of {with_and(one.measures)}" if one.measures else ""
            yield f"{_were(len(one.names), 'image')} left out{scope}, because {one.reason}."
        elif one.kind == "measure":
            yield f"No comparison was made of {with_and(one.names)}, because {one.reason}."


def _audit(observed: Observations) -> Iterator[str]:
    if not observed.audit:
        return
    points = counted(sum(group["points"] for group in observed.audit.values()), "answered point")
    count = sum(group["skipped"] for group in observed.audit.values())
    skipped = f"; {_were(count, 'further point')} skipped" if count else ""
    yield f"The masks were audited at {points} of a stratified random sample{skipped}."
    scores = (
        f"{score_text(group['precision'])} and {score_text(group['recall'])} in {name}"
        for name, group in observed.audit.items()
    )
    yield f"Their precision and recall, with 95 % intervals, were {'; '.join(scores)}."
    corrected = _names(one for one in observed.series if one.is_corrected)
    yield f"The errors found at each image's points corrected its {corrected}."
    if others := [one for one in observed.series if not one.is_corrected]:
        yield f"No correction was made to {_names(others)}."


def _units(findings: Findings) -> Iterator[str]:
    observed, design = findings.observed, findings.design
    by_sizes: dict[str, list[Series]] = {}
    for series in observed.series:
        by_sizes.setdefault(_sizes(findings, series), []).append(series)
    if len(by_sizes) == 1:
        yield f"The unit of analysis was the {design.unit} ({next(iter(by_sizes))})."
    else:
        yield f"The unit of analysis was the {design.unit}."
        yield from (f"For {_names(some)}: {sizes}." for sizes, some in by_sizes.items())
    for weighing in dict.fromkeys(one.weighing for one in observed.series):
        some = (one for one in observed.series if one.weighing == weighing)
        yield f"For {_names(some)}, each unit's value was {weighing}."
    if design.averaged:
        yield f"A unit's images were averaged regardless of their {with_and(design.averaged)}."


def _sizes(findings: Findings, series: Series) -> str:
    """Count the units and images that have a value of one measure."""
    images = findings.observed.images
    has_images = not images["name"].equals(images["unit"])
    sizes = []
    for row in rows_of(findings.groups, series).to_dict("records"):
        stage = stage_name(findings.design, row["visit"], row["change_from"])
        text = ", ".join(filter(None, (row["group"], stage, f"n = {row['units']}")))
        if has_images and not row["change_from"]:
            text += f" with {counted(row['images'], 'image')}"
        sizes.append(text)
    return "; ".join(sizes)


def _tests(findings: Findings) -> Iterator[str]:
    design, table = findings.design, findings.table
    if not len(tested := table[table["test"] != "none"]):
        yield "The groups were described, and no test was made."
        return
    groups = with_and(tested["group"])
    subject = f"Group {groups} was" if tested["group"].nunique() == 1 else f"Groups {groups} were"
    subject += f" compared with {design.groups[0]}"
    if design.has_all_pairs:
        subject = "All pairs of groups were compared"
    when = f" at each {design.columns.visit}" if design.columns.visit else ""
    if tested["change_from"].any():
        when += f", and in each {design.unit}'s change from {design.visit_name(design.visits[0])},"
    tests = with_and(_CITED_TESTS.get(test, f"the {test}") for test in tested["test"])
    yield (
        f"{subject}{when} by {tests}, two-sided, with 95 % confidence intervals for the "
        f"difference of means (segtransfer {__version__}, SciPy {scipy.__version__})."
    )
    if len(tested) > 1:
        yield (
            f"P-values were adjusted for all {len(tested)} tests by Holm's method; the intervals "
            "were not adjusted."
        )
    if len(tested) < len(table):
        yield f"{counted(len(table) - len(tested), 'comparison')} could not be tested."
