"""Tell whether a column holds visits, and put visits in the order of time."""

import re
from collections.abc import Collection, Sequence

import pandas as pd

from segtransfer._errors import InputError
from segtransfer.io.faults import listed
from segtransfer.io.images.names import folded

_TIME_WORD = r"(visit|week|wk|day|month|year|hour|time ?point|session|date|follow ?up|dpi)s?"
_VISIT_NAME = re.compile(rf"\b{_TIME_WORD}\b|^(time|age)\b")
_DAYS_IN = {
    "min|mins|minutes?": 1 / 1440,
    "h|hrs?|hours?": 1 / 24,
    "d|days?|dpi": 1,
    "w|wks?|weeks?": 7,
    "m|mos?|months?": 30.44,
    "y|yrs?|years?": 365.25,
}
_BEFORE, _DURING, _AFTER = 1, 2, 3
_PHASES = {
    "screening": 0,
    "baseline|bl|before|pre|pre ?(op|treatment|test|injection)|start|initial|early": _BEFORE,
    "e": _BEFORE,  # embryonic days, as in E14, precede postnatal ones, as in P7
    "during|mid|middle|interim": _DURING,
    "after|post|post ?(op|treatment|test|injection)|follow ?up|fu|late": _AFTER,
    "end|end ?point|final|last|recovery": 4,
}
_SHORT = re.compile(r"[dwmtv] ?\d+|\d+ ?[hdwm]")
# In these columns, short forms such as D7 number the parts of an animal.
_PART_NAME = re.compile(
    r"\b(id|label|object|roi|cell|eye|well|tile|field|view|section|slice|stack|region|area|"
    r"mito\w*|dendrite|vessel|muscle)\b"
)
_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_DATE = re.compile(r"(\d{1,4})[-./](\d\d?)[-./](\d{1,4})")
_DATE_FORMATS = ("%Y-%m-%d", "%d-%m-%Y", "%m-%d-%Y", "%d-%m-%y", "%m-%d-%y")


def words_of(name: str) -> str:
    """Spell ``VisitNo``, ``visit_no`` and ``Visit no.`` alike, and leave out any digits."""
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return " ".join(re.findall(r"[^\W\d_]+", folded(parted)))


def is_visit(column: str, values: Collection[str] = ()) -> bool:
    """Whether a column's name, or else each of its values, plainly tells a time."""
    if _VISIT_NAME.search(words_of(column)):
        return True
    values = [folded(value) for value in values if value]
    may_be_short = not _PART_NAME.search(words_of(column))
    return len(values) > 1 and all(
        _is_time(value) or (may_be_short and _SHORT.fullmatch(value)) for value in values
    )


def are_dates(values: Collection[str]) -> bool:
    return all(map(_DATE.fullmatch, filter(None, values)))


def _is_time(value: str) -> bool:
    words = words_of(value)
    is_phase = len(words) > 1 and _phase(words) is not None
    return is_phase or bool(re.fullmatch(_TIME_WORD, words) or _DATE.fullmatch(value))


def _phase(words: str) -> int | None:
    return next((place for names, place in _PHASES.items() if re.fullmatch(names, words)), None)


def in_order_of_time(visits: Sequence[str]) -> list[str]:
    """Sort visits such as ``baseline``, ``day 10`` and ``week 2``. Others keep their order."""
    if all(_DATE.fullmatch(visit) for visit in visits):
        return _dates_in_order(visits)
    texts = [folded(visit).replace("\u2212", "-") for visit in visits]
    # The hyphen of "week-2" is a minus only if another visit does without one, as "week0" does.
    if all(re.search(r"[a-z]-\d", text) for text in texts if _NUMBER.search(text)):
        texts = [text.replace("-", " ") for text in texts]
    times, scales = {}, set()
    for visit, text in zip(visits, texts, strict=True):
        number, words = _NUMBER.search(text), words_of(text).split()
        units = {w: days for w in words for u, days in _DAYS_IN.items() if re.fullmatch(u, w)}
        rest = " ".join(word for word in words if word not in units)
        phase = _phase(rest)
        if phase is None and number is None:
            return list(visits)
        if phase is None:
            scales.add(rest)
        if phase is None or (phase == _AFTER and units):
            phase = _DURING
        amount = float(number[0]) if number else 0
        times[visit] = (phase, amount * max(units.values(), default=1))
    return sorted(visits, key=times.__getitem__) if len(scales) < 2 else list(visits)


def _dates_in_order(visits: Sequence[str]) -> list[str]:
    texts = pd.Series([re.sub(r"[./]", "-", visit) for visit in visits], visits)
    readings = (pd.to_datetime(texts, format=form, errors="coerce") for form in _DATE_FORMATS)
    orders = {tuple(dates.sort_values().index) for dates in readings if dates.notna().all()}
    if len(orders) != 1:
        raise InputError(
            f"It is not clear in which order the visits {listed(visits)} came. Write each date "
            "with the year first, as in 2024-03-01."
        )
    return list(orders.pop())
