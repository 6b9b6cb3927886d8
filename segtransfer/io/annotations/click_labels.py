"""Turn the labels that people type, numbers or names, into class numbers."""

import logging
import re
from collections import Counter
from collections.abc import Mapping, Sequence

from segtransfer._errors import InputError
from segtransfer._wording import Option
from segtransfer.io import limits
from segtransfer.io.annotations.click_table import Row
from segtransfer.io.annotations.spelling import denies, name_meant
from segtransfer.io.faults import listed
from segtransfer.io.images.names import folded
from segtransfer.io.tables.numbers import parse_number

logger = logging.getLogger(__name__)
UNNAMED = "foreground"
"""The name of a class that nobody has named."""
BACKGROUND_NAMES = ("background", "bg")
_ALIASES = {
    **dict.fromkeys((*BACKGROUND_NAMES, "false", "no"), 0),
    **dict.fromkeys(("foreground", "fg", "true", "yes"), 1),
}
_STEM = 4  # letters
_NOT_AN_ANSWER = re.compile(r"#.*|n/?a|nan|null|none|[\W_]+")


def number_labels(rows: list[Row], known: Sequence[str]) -> tuple[list[int], tuple[str, ...]]:
    """Return each row's class number, and the classes' names from 1.

    New names follow the known ones in alphabetical order, so the order of rows has no effect.
    A single new name stands for the class of a model that has only one, unless that is used too.
    """
    names = list(known)
    lookup = _ALIASES | {folded(name): number for number, name in enumerate(names, 1)}
    numbers: dict[str, int] = {}
    new: dict[str, Row] = {}
    for row in rows:
        key = folded(row.label)
        if key in numbers or key in new:
            continue
        value = parse_number(key)
        if value is not None and value.is_integer() and 0 <= value <= limits.MAX_CLASSES:
            numbers[key] = int(value)
        elif key in lookup:
            numbers[key] = lookup[key]
        elif value is not None or _NOT_AN_ANSWER.fullmatch(key):
            raise InputError(
                f"{row.where} has the label {row.label!r}, but 0 (background), a class from 1 to "
                f"{limits.MAX_CLASSES} or a class name is needed. Leave it empty to skip the row."
            )
        else:
            new[key] = row
    if len(names) + len(new) > limits.MAX_CLASSES:
        raise InputError(
            f"The clicks have over {limits.MAX_CLASSES} labels ({listed(new, 3)}). "
            "Check that the label column holds classes."
        )
    is_synonym = len(new) == 1 and len(names) == 1 and not any(numbers.values())
    _check_spelling(rows, new, [] if is_synonym else names)
    if 0 not in numbers.values():
        _refuse_other_words_for_background(new, names)
    if is_synonym:
        key, row = new.popitem()
        numbers[key] = 1
        if names[0] == UNNAMED:
            names[0] = row.label
        else:
            logger.info("The label %r is taken for the class %r.", row.label, names[0])
    if new and (max(numbers.values(), default=0) > len(names)):
        row = next(iter(new.values()))
        raise InputError(
            f"{row.where} has the label {row.label!r}, while other rows number their classes. "
            "Use numbers throughout, or names throughout."
        )
    if new and names == [UNNAMED] and not any(numbers.values()):
        names = []  # the placeholder of a model whose class was never named
    for key in sorted(new):
        names.append(new[key].label)
        numbers[key] = len(names)
    if new and known and known[0] in names:
        logger.warning("The clicks add classes: %s.", listed(row.label for row in new.values()))
    if len(new) > 1 and 0 not in numbers.values():
        logger.warning("No click is background. If one class is, label it 'background' or 0.")
    return [numbers[folded(row.label)] for row in rows], tuple(names)


def is_new_word(label: str, class_name: str) -> bool:
    """Whether a label is a word, and no form of a class's name, as "mito" is of "mitochondria"."""
    label, name = folded(label), folded(class_name)
    is_form = label[:_STEM] in name or name[:_STEM] in label
    return not (is_form or label in _ALIASES or parse_number(label) is not None)


def check_spelling(name: str, where: str, others: Sequence[str] = ()) -> None:
    """Refuse a new name that is nearly that of the background or of another class."""
    if meant := name_meant(name, [BACKGROUND_NAMES[0]]):
        raise InputError(f"{where} has {name!r}, which looks like {meant!r} misspelt. Correct it.")
    if meant := name_meant(name, others):
        raise InputError(
            "%s has %r, which looks like %r misspelt. Correct it. If they are two classes, name "
            "both with %s.",
            where,
            name,
            meant,
            Option("classes"),
        )


def _check_spelling(rows: list[Row], new: Mapping[str, Row], known: Sequence[str]) -> None:
    """Of two new names that are nearly the same, the rarer is taken for the slip."""
    counts = Counter(folded(row.label) for row in rows)
    accepted = list(known)
    for key in sorted(new, key=lambda key: -counts[key]):
        check_spelling(new[key].label, new[key].where, accepted)
        accepted.append(new[key].label)


def _refuse_other_words_for_background(new: Mapping[str, Row], known: Sequence[str]) -> None:
    names = [*known, *new]
    for row in new.values():
        if any(denies(row.label, name) for name in names):
            raise InputError(
                "%s has the label %r, which would be learnt as an object, and no row is "
                "background. Write background or 0 for what is none, or name a class with %s.",
                row.where,
                row.label,
                Option("classes"),
            )
