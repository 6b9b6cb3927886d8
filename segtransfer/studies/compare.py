"""``compare``: differences between groups of animals or patients, with their intervals."""

import json
import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from segtransfer._errors import InputError
from segtransfer._types import PathLike
from segtransfer._wording import Option, counted, html_table
from segtransfer.io.faults import listed
from segtransfer.io.images.names import folded
from segtransfer.studies.differences import difference, holm, mean_interval
from segtransfer.studies.observations import Observations, Series, from_batch, from_table
from segtransfer.studies.paper import Findings, comparison_rows, methods_text, write_paper
from segtransfer.studies.results import study_warnings

logger = logging.getLogger(__name__)

_CONTROLS = (
    *("control", "controls", "ctrl", "ctl", "wt", "wild type", "wild-type", "wildtype", "sham"),
    *("vehicle", "untreated", "placebo", "healthy", "normal", "baseline", "before", "pre"),
)
_COUNTS = ("units", "images", "objects")
_COLUMNS = (
    *("measure", "class", "group", "reference", "difference", "low", "high", "p", "p_holm", "test"),
    *("corrected", "pairs", "mean", "reference_mean", *_COUNTS),
    *(f"reference_{count}" for count in _COUNTS),
)


@dataclass(frozen=True)
class Comparison:
    """The result of ``compare``. Every table is a DataFrame with ``measure`` and ``class``.

    Attributes
    ----------
    table
        Each ``group`` against the ``reference``: the ``difference`` of their means, its 95 %
        interval from ``low`` to ``high``, ``p``, and ``p_holm``, which allows for all the rows.
    groups, units, images
        The ``value`` of each. A group's is the mean of its units', with its interval.
    methods
        A paragraph on what was done, from the records.
    warnings
        What may make the result mislead.
    audit
        With answers: each group's precision and recall, as ``audit`` gives them.

    Examples
    --------
    >>> import pandas as pd
    >>> from segtransfer import compare
    >>> objects = pd.DataFrame({"animal": [1, 2, 3, 4], "group": list("aabb"), "mm": [1, 2, 5, 7]})
    >>> compare(objects).groups["value"].tolist()
    [1.5, 6.0]
    """

    table: pd.DataFrame
    groups: pd.DataFrame
    units: pd.DataFrame
    images: pd.DataFrame
    methods: str
    warnings: list[str]
    audit: dict[str, Any]
    _rows: list[list[str]] = field(repr=False)

    def rows(self) -> list[list[str]]:
        """Return the table in words."""
        return self._rows

    def to_json(self) -> dict[str, Any]:
        """Return what ``segtransfer compare --json`` prints."""
        tables = {"comparisons": self.table, "groups": self.groups, "units": self.units}
        result: dict[str, Any] = {
            name: table.astype(object).where(table.notna(), None).to_dict("records")
            for name, table in (tables | {"images": self.images}).items()
        }
        result |= {"methods": self.methods, "warnings": self.warnings, "audit": self.audit}
        return json.loads(json.dumps(result))

    def _repr_html_(self) -> str:
        return html_table(self._rows)


def compare(
    results: Any,
    samples: Any = None,
    *,
    by: str | None = None,
    unit: str | None = None,
    measures: str | Sequence[str] | None = None,
    answers: Any = None,
    reference: str | None = None,
    paired: bool = True,
    keep_cut: bool = False,
    output: PathLike | None = None,
    overwrite: bool = False,
) -> Comparison:
    """Compare groups, with the animal or the patient as the unit.

    Parameters
    ----------
    results
        The folder of a batch. Or any table with one row per object, as a CSV file or a DataFrame.
    samples
        A sample sheet, as a CSV file or a DataFrame: a column ``image``, and others such as
        ``animal`` and ``group``. It is not needed if the results have those columns.
    by, unit
        The columns of the groups (by default "group") and of the animals or patients.
    measures
        Columns of the objects, such as "volume_um3", or totals, such as "volume_fraction".
    answers
        The answered points of the batch's audit, which correct volume fractions and densities.
    reference
        The group to set the others against: by default one with a name like "control", or else the
        first.
    paired
        False says that equal names in two groups are different animals.
    keep_cut
        Take the objects of a batch that the border cuts as they were measured. By default they are
        left out, and the whole ones are weighted to make up for that.
    output, overwrite
        An ``.html`` page, beside which figures and tables are written; and whether to replace them.

    Returns
    -------
    Comparison

    Examples
    --------
    >>> import pandas as pd
    >>> from segtransfer import compare
    >>> objects = pd.DataFrame({"image": list("aabbccdd"), "size": [1, 2, 2, 3, 5, 6, 6, 8]})
    >>> sheet = pd.DataFrame({"image": list("abcd"), "animal": [1, 2, 3, 4], "group": list("xxyy")})
    >>> compare(objects, sheet, by="group", unit="animal").table["difference"].tolist()
    [4.25]
    """
    names = [measures] if isinstance(measures, str) else list(measures or ())
    if output is not None and Path(output).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{output} is to hold a page; end its name in .html.")
    if isinstance(results, str | os.PathLike) and Path(results).is_dir():
        found = from_batch(Path(results), samples, by or "group", unit, names, keep_cut)
    elif answers is not None:
        raise InputError("%s corrects the masks of a batch. Give its folder.", Option("answers"))
    else:
        found = from_table(results, samples, by or "group", unit, names)
    if not found.series:
        raise InputError(
            "There are no objects to compare. Compare a total, such as volume_fraction."
        )
    order = _group_order(found, reference)
    audit = {} if answers is None else _correct(found, answers, order)
    found.warnings[:0] = study_warnings(
        [found.study[number] for number in found.images.index] if found.study else [], found.by
    )
    images, units, groups, table = _tables(found, order, paired)
    _warn(found, table, groups)
    findings = Findings(found, order, table, groups, units, images, audit, paired)
    methods = methods_text(findings)
    if output is not None:
        inputs = [results, samples, *(answers if isinstance(answers, list | tuple) else [answers])]
        write_paper(Path(output), findings, methods, inputs, overwrite)
    for warning in (warnings := list(dict.fromkeys(found.warnings))):
        logger.warning(warning)
    rows = comparison_rows(findings)
    return Comparison(table, groups, units, images, methods, warnings, audit, rows)


def _group_order(found: Observations, reference: str | None) -> list[str]:
    """Return the groups, the reference first."""
    groups = {folded(group): group for group in found.images["group"].unique()}
    if reference is not None and folded(str(reference)) not in groups:
        raise InputError(
            "There is no group %r. Give %s one of: %s.",
            *(reference, Option("reference"), listed(groups.values())),
        )
    wanted = _CONTROLS if reference is None else [folded(str(reference))]
    first = next((name for name in wanted if name in groups), next(iter(groups)))
    return [groups.pop(first), *groups.values()]


def _correct(found: Observations, sources: Any, order: Sequence[str]) -> dict[str, Any]:
    """Replace the masks' fractions by the audit's, and return its figures for each group."""
    from segtransfer.studies.study_audit import read_study_answers

    fractions = [one for one in found.series if one.measure in ("volume_fraction", "density")]
    if not fractions or found.folder is None:
        raise InputError(
            "An audit corrects only volume_fraction and density. Add one of them to %s, or leave "
            "out %s.",
            *(Option("measures"), Option("answers")),
        )
    answers, audit = read_study_answers(found.folder, found.study, sources), {}
    for group in order:
        own = fractions[0].images[found.images["group"] == group]
        weights = np.zeros(len(found.study))
        weights[own.index] = own["weight"] / own.groupby("unit")["weight"].transform("sum")
        weights /= weights.sum()
        audit[group] = answers.result(weights)
        if audit[group] is None:
            raise InputError(f"No point of the group {group} has an answer. Answer more of them.")
        for one in fractions:
            scale = answers.in_view if one.measure == "density" else np.ones(len(weights))
            scale, names = np.nan_to_num(scale, nan=1), list(answers.class_names)
            labels = (
                [names.index(one.class_name) + 1] if one.class_name else range(1, len(names) + 1)
            )
            changes = (answers.corrected(weights / scale, k) for k in labels)
            one.images.loc[own.index, "value"] = (sum(changes, np.zeros(len(weights))) / scale)[
                own.index
            ]
            one.is_corrected = True
    if others := [one.measure for one in found.series if not one.is_corrected]:
        found.warnings.append(
            f"The audit does not correct {listed(dict.fromkeys(others))}. If the masks' precision "
            "or recall differs between the groups, so may these measures, for that reason alone."
        )
    return audit


def _tables(
    found: Observations, order: Sequence[str], paired: bool
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    images, units, groups, comparisons = [], [], [], []
    for series in found.series:
        labels = {"measure": series.measure, "class": series.class_name}
        per_unit = _per_unit(series)
        images.append(series.images.assign(**labels))
        units.append(per_unit.assign(**labels))
        values, counts = {}, {}
        for group in order:
            own = per_unit[(per_unit["group"] == group) & per_unit["value"].notna()]
            values[group] = own["value"].set_axis(own["unit"] if paired else own.index)
            counts[group] = {"units": len(own), "images": own["images"].sum()}
            counts[group]["objects"] = own["objects"].sum(min_count=1)
            low, high = mean_interval(own["value"])
            spread = {
                "value": own["value"].mean(),
                "sd": own["value"].std(),
                "low": low,
                "high": high,
            }
            groups.append(labels | {"group": group} | spread | counts[group])
        for group in order[1:]:
            row = labels | {"group": group, "reference": order[0], "corrected": series.is_corrected}
            row |= {"mean": values[group].mean(), "reference_mean": values[order[0]].mean()}
            row |= counts[group] | {f"reference_{k}": n for k, n in counts[order[0]].items()}
            comparisons.append(row | difference(values[group], values[order[0]]))
    table = pd.DataFrame(comparisons, columns=list(_COLUMNS))
    table["p_holm"] = holm(table["p"].to_numpy(float))
    keys = ["measure", "class", "group", "unit"]
    tables = (
        pd.concat(images, ignore_index=True)[[*keys, "name", "value", "weight", "objects"]],
        pd.concat(units, ignore_index=True)[[*keys, "value", "images", "objects"]],
        pd.DataFrame(groups),
        table,
    )
    for one in tables:
        for column in (column for column in one if column.endswith("objects")):
            one[column] = one[column].astype("Int64")
    return tables


def _per_unit(series: Series) -> pd.DataFrame:
    """A unit's value is the weighted mean of its images'."""
    images = series.images
    weights = images["weight"].where(images["value"].notna(), 0)
    parts = images.assign(weight=weights, value=images["value"] * weights, images=1)
    columns = ["value", "weight", "images", "objects"]
    sums = parts.groupby(["group", "unit"], sort=False)[columns].sum(min_count=1)
    return sums.assign(value=sums["value"] / sums["weight"]).reset_index()


def _warn(found: Observations, table: pd.DataFrame, groups: pd.DataFrame) -> None:
    unit, warnings = found.unit, found.warnings
    if found.images["group"].nunique() == 1:
        warnings.append(f"There is only one {found.by}, so it is described and nothing is tested.")
    elif len(single := groups["group"][groups["units"] < 2].unique()):
        warnings.append(
            f"There is no more than one {unit} with a value in {listed(single)}, so that is "
            f"described but not tested. More images or objects of one {unit} do not make up for it."
        )
    if ((table["test"] == "none") & (table[["units", "reference_units"]].min(axis=1) > 1)).any():
        warnings.append("Some values do not vary at all within their groups, so are not tested.")
    for series in found.series:
        empty = _per_unit(series).query("value.isna()")["unit"]
        if len(empty):
            warnings.append(f"{series.measure} has no value for {listed(empty)}, left out of it.")
    if (pairs := table["pairs"].max()) > 0:
        logger.info(
            "%s in two groups, and so paired. If these are different animals under equal names, "
            "rename them or give %s.",
            *(f"{counted(pairs, 'unit')} {'is' if pairs == 1 else 'are'}", Option("paired", False)),
        )
