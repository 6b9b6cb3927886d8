"""Work out what the values or colours of a label image mean."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from segtransfer._errors import InputError
from segtransfer._types import Array, Region
from segtransfer.io import limits
from segtransfer.io.annotations.click_labels import BACKGROUND_NAMES, UNNAMED
from segtransfer.io.faults import listed
from segtransfer.io.images.image import Image

logger = logging.getLogger(__name__)
_UNKNOWN_NAMES = ("unknown", "unlabelled", "unlabeled", "ignore")
_WHITE = 0xFFFFFF
_MOST_COUNTED = 1024


ClassesSource: TypeAlias = str | Sequence[str] | Mapping[str, int] | Mapping[int, str]


def parse_classes(classes: Any) -> tuple[tuple[str, ...], tuple[float, ...] | None]:
    """Return the foreground classes' names, and their values if those are given."""
    pairs, valued = _named_values(classes)
    pairs = [
        (value, name) for value, name in pairs if not (valued and name.lower() in _UNKNOWN_NAMES)
    ]
    valued = valued and bool(pairs)
    return tuple(name for _, name in pairs), tuple(value for value, _ in pairs) if valued else None


def unknown_values(classes: Any) -> tuple[float, ...]:
    """Return the values that are declared unlabelled, as in ``255=unknown``."""
    pairs, valued = _named_values(classes)
    return tuple(value for value, name in pairs if valued and name.lower() in _UNKNOWN_NAMES)


def _named_values(classes: Any) -> tuple[list[tuple[float, str]], bool]:
    if isinstance(classes, Mapping):
        classes = [f"{v}={k}" if isinstance(v, int) else f"{k}={v}" for k, v in classes.items()]
    entries = classes.split(",") if isinstance(classes, str) else list(classes or ())
    parts = [str(entry).strip().partition("=") for entry in entries]
    valued = bool(parts) and all(value.strip().isdecimal() and name for value, _, name in parts)
    pairs = [(float(p[0]), p[2].strip()) if valued else (0.0, "".join(p)) for p in parts]
    pairs = [pair for pair in pairs if pair[1].lower() not in BACKGROUND_NAMES]
    names = tuple(name for _, name in pairs)
    if not all(names) or len(set(names)) < len(names) or len(names) > limits.MAX_CLASSES:
        raise InputError(
            f"The classes are {listed(map(repr, entries))}, but up to {limits.MAX_CLASSES} "
            "different names are needed, as in mito,er or 3=mito,7=er."
        )
    return pairs, valued


class PaintedLabels:
    """Labels from an image. ``open_labels`` decides their meaning, from a sample where it can."""

    def __init__(
        self,
        image: Image,
        names: tuple[str, ...],
        values: tuple[float, ...] | None,
        unknown: tuple[float, ...] = (),
    ) -> None:
        self.image, self.spatial_shape, self.frames = image, image.spatial_shape, image.frames
        self.class_names = names or (UNNAMED,)
        self._title = image.name or "The label array"
        self._background: float = 0
        self._threshold: float | None = None
        self._values = values
        self._transparent = -1
        stored = image.stored
        self.unknown = unknown if stored.unknown is None else (*unknown, stored.unknown)
        self._coloured = stored.colour and image.channel is None and image.stored_channels > 1
        if stored.palette is None and not stored.colour and image.channels > 1:
            raise InputError(
                f"{self._title} has {image.channels} channels, but labels have one. "
                "Save one channel with a value per class."
            )
        self._names, self.counts = names, Counter[float]()
        if stored.lossy:
            self._threshold = self._jpeg_threshold(image.sample_regions())
            return
        counts = self._count(image.sample_regions())
        if self._coloured and -1 in counts and 0 in counts and len(counts) > 2:
            self._transparent = 0  # black is the background where there are other colours too
            counts[0] += counts.pop(-1)
        if (0 not in counts and len(counts) < 3) or (len(names) > 1 and values is None):
            sure = all(value in counts for value in range(len(names) + 1))
            counts = counts if sure else self._count(image.regions())
        self.counts = counts

    @staticmethod
    def decide_together(group: Sequence["PaintedLabels"]) -> None:
        """Settle what the values mean. One file of a set may lack a class, or be all background."""
        plain = [
            one for one in group if one.image.stored.palette is None and not one.image.stored.lossy
        ]
        pooled = sum((one.counts for one in plain), Counter[float]())
        for one in group:
            is_one_coding = one in plain and len(pooled) <= len(one.class_names) + 1
            one.decide(pooled if is_one_coding else one.counts)

    def decide(self, counts: Counter[float]) -> None:
        if self._values is None and self._threshold is None:
            self._background = self._find_background(counts, named=len(self._names) > 1)
            if len(self._names) > 1:
                self._values = self._class_values(counts)

    @cached_property
    def has_object_ids(self) -> bool:
        """Whether the values number objects: there are several, and they are not classes."""
        record = self.image.stored.provenance or {}
        if self._values is not None or self._threshold is not None or record.get("kind") == "mask":
            return False
        if record.get("kind") == "instances" or len(self.counts) > 2:
            return not _has_soft_edges(self.counts)
        return len(self._count(self.image.regions())) > 2

    @property
    def is_filled_with_numbers(self) -> bool:
        """Whether it has several whole values and no 0, as where cells fill the image."""
        is_plain = self.image.stored.palette is None and not self._coloured
        return is_plain and len(self.counts) > 1 and all(v > 0 and not v % 1 for v in self.counts)

    def read_ids(self, region: Region, frame: int = 0) -> Array:
        """Return each voxel's object: its value where that is positive, and 0 for background."""
        codes = self._codes(region, frame)
        ids = np.where(codes > 0, codes, np.iinfo(np.int32).max + codes.astype(np.int64))
        return np.where(codes == self._background, 0, ids).astype(np.int64)

    def read(self, region: Region, frame: int = 0) -> Array:
        """Return a (z, y, x) region as uint8: 0 for background, 1 and up for the classes."""
        if self._threshold is not None:
            return (self.image.read(region, frame).max(axis=0) > self._threshold).view(np.uint8)
        codes = self._codes(region, frame)
        if self._values is None:
            is_object = codes != self._background
            if self.unknown:
                is_object &= ~np.isin(codes, self.unknown)
            return is_object.view(np.uint8)
        labels = np.zeros(codes.shape, np.uint8)
        for number, value in enumerate(self._values, 1):
            labels[codes == value] = number
        return labels

    def read_known(self, region: Region, frame: int = 0) -> Array:
        """Return where the labels do not have a value that is declared unknown."""
        return ~np.isin(self._codes(region, frame), self.unknown)

    def _codes(self, region: Region, frame: int) -> Array:
        """Return one number per voxel: its value, its palette index or its packed colour."""
        if not self._coloured:
            first = 0 if self.image.stored.palette is not None else self.image.channel or 0
            codes = self.image.read_stored(region, frame, slice(first, first + 1))[0]
            return np.where(np.isfinite(codes), codes, 0) if codes.dtype.kind == "f" else codes
        values = self.image.read_stored(region, frame)
        colours = values[:3] if len(values) >= 3 else values[[0, 0, 0]]
        if values.dtype == np.uint8:
            red, green, blue = colours.astype(np.int32)
            codes = red << 16 | green << 8 | blue
        else:
            codes = colours.max(axis=0).astype(np.float64)
        # Transparent is a colour of its own, so that black paint on an empty layer is kept.
        has_alpha = len(values) in (2, 4)
        return np.where(values[-1] == 0, self._transparent, codes) if has_alpha else codes

    def _count(self, regions: Iterable[tuple[int, Region]]) -> Counter[float]:
        counts: Counter[float] = Counter()
        for frame, region in regions:
            codes = self._codes(region, frame).ravel()
            if zeros := len(codes) - np.count_nonzero(codes):
                counts[0] += int(zeros)
            found, numbers = np.unique(codes[codes != 0], return_counts=True)
            counts.update(dict(zip(map(float, found), numbers.tolist(), strict=True)))
            if len(counts) > _MOST_COUNTED:
                break
        for value in self.unknown:
            del counts[value]
        return counts

    def _find_background(self, counts: Counter[float], named: bool) -> float:
        palette = self.image.stored.palette
        if self._coloured:
            return self._background_colour(counts)
        if palette is not None and self.image.stored.transparent in counts:
            return self.image.stored.transparent or 0
        if palette is not None:
            packed = palette.astype(int) @ [1 << 16, 1 << 8, 1]
            colours = {index: int(packed[min(int(index), len(packed) - 1)]) for index in counts}
            greys = all(colour % 0x010101 == 0 for colour in colours.values())
            if len(counts) == 2 and greys:
                return min(counts, key=lambda index: (colours[index], index))
            if len(counts) == 1:  # an optimised palette gives its one colour the index 0
                return -1 if _WHITE in colours.values() else 0
            if colours.get(0) == 0 or 0 not in colours.values():
                return 0
            return next(index for index, colour in colours.items() if colour == 0)
        if not counts:
            return 0
        if len(counts) > 2 and any(value % 1 for value in counts) and not named:
            raise InputError(
                f"{self._title} holds fractions from {min(counts):g} to {max(counts):g}, like "
                "scores, but labels are whole numbers. Threshold it first."
            )
        if 0 in counts or len(counts) == 1:
            self._warn_of_soft_edges(counts)
            return 0
        if len(counts) == 2 or (named and len(counts) == len(self.class_names) + 1):
            return min(counts)
        if named:
            return 0
        raise InputError(
            f"{self._title} has values from {min(counts):g} to {max(counts):g} and no 0, but "
            "labels have 0 for background. Check that it is the mask and not the image."
        )

    def _background_colour(self, counts: Counter[float]) -> float:
        if -1 in counts or 0 in counts or len(counts) == 1:
            return -1 if -1 in counts else 0
        if len(counts) == 2 and all(colour % 0x010101 == 0 for colour in counts):
            return min(counts)
        if len(counts) > limits.MAX_CLASSES:
            raise InputError(
                f"{self._title} has hundreds of colours and no black, but labels have a plain "
                "background. Check that it is the mask and not the image."
            )
        colour = counts.most_common(1)[0][0]
        logger.info("%s has no black: its commonest colour is the background.", self._title)
        return colour

    def _warn_of_soft_edges(self, counts: Counter[float]) -> None:
        if _has_soft_edges(counts):
            logger.warning(
                "%s looks like a mask with smoothed edges. Every non-zero value counts as "
                "foreground; threshold it if that is too wide.",
                self._title,
            )

    def _class_values(self, counts: Counter[float]) -> tuple[float, ...]:
        found, count = sorted(counts.keys() - {self._background}), len(self.class_names)
        if self._background == 0 and set(found) <= set(range(1, count + 1)):
            return tuple(range(1, count + 1))
        if len(found) != count:
            raise InputError(
                f"{self._title} has the values {listed(f'{v:.10g}' for v in found)} besides the "
                f"background, but {count} classes are named. Name one per value, or give their "
                "values, as in 3=mito,7=er."
            )
        return tuple(found)

    def _jpeg_threshold(self, sample: list[tuple[int, Region]]) -> float:
        values = np.concatenate([self.image.read(r, t).max(axis=0).ravel() for t, r in sample])
        top = float(values.max())
        between = np.mean((values > top / 4) & (values < top * 3 / 4))
        if len(self.class_names) > 1 or top < 64 or between > np.mean(values > top / 2) / 4:
            raise InputError(
                f"{self._title} is a JPEG or the like, whose compression has blurred its values, "
                "so the classes cannot be told apart. Save the original mask as PNG or TIFF."
            )
        logger.warning(
            "%s is a JPEG or the like, whose compression blurs a mask: values above %g count as "
            "foreground. PNG or TIFF is exact.",
            self._title,
            top / 2,
        )
        return top / 2


def _has_soft_edges(counts: Counter[float]) -> bool:
    return len(counts) > 16 and max(counts) == 255 and 3 * counts[255] > counts.total() - counts[0]
