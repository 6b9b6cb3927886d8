"""Tell a misspelt class name from a new one."""

import re
from collections.abc import Iterable

from segtransfer.io.images.names import folded

_SHORTEST = 4  # letters; shorter names, such as ER and rER, differ by one on purpose
_LONG = 10  # letters, from which two slips are likelier than another word
_SAME_START = 2  # letters, which myelinated and unmyelinated do not share
# A number, a lone letter or a Roman numeral tells the classes of one family apart.
_INDEX = re.compile(r"\d+|\b(?:\w|[ivx]+)\b")
_DENIAL = re.compile(r"(?:no|non|not)[\W_]+(.+)|(?:non|not)(.+)")
_WORDS_FOR_BACKGROUND = ("back", "backg", "bckg", "bgd", "bkg", "bkgd", "bkgnd", "backgnd")
_WORDS_FOR_THE_REST = ("neg", "negative", "nothing", "other", "outside", "rest")


def name_meant(name: str, others: Iterable[str]) -> str | None:
    """Return the one of the other names that this is a slip of the keys from, if any."""
    if folded(name) in _WORDS_FOR_BACKGROUND:
        return "background"
    return next((other for other in others if _is_slip(folded(name), folded(other))), None)


def denies(name: str, class_name: str) -> bool:
    """Whether a name such as "not mito" or "other" says that a place is not of a class."""
    denial = _DENIAL.fullmatch(folded(name))
    if denial is None:
        return folded(name) in _WORDS_FOR_THE_REST
    return denial[1] is not None or denial[2][:_SAME_START] == folded(class_name)[:_SAME_START]


def _is_slip(one: str, other: str) -> bool:
    if one == other or _INDEX.findall(_spaced(one)) != _INDEX.findall(_spaced(other)):
        return False
    one, other = (_spaced(name).replace(" ", "") for name in (one, other))
    length = max(len(one), len(other))
    is_long = length >= _LONG and one[:_SAME_START] == other[:_SAME_START]
    allowed = 2 if is_long else int(length >= _SHORTEST)
    return _is_within(one, other, allowed)


def _spaced(name: str) -> str:
    return re.sub(r"[\W_]+", " ", name)


def _is_within(one: str, other: str, edits: int) -> bool:
    """Whether so many added, dropped, changed or swapped letters turn one word into the other."""
    while one and other and one[0] == other[0]:
        one, other = one[1:], other[1:]
    if one == other or not edits:
        return one == other
    rests = [(one[1:], other), (one, other[1:]), (one[1:], other[1:])]
    if one[:2] == other[:2][::-1]:
        rests.append((one[2:], other[2:]))
    return any(_is_within(*rest, edits - 1) for rest in rests)
