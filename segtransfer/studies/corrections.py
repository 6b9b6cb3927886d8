"""Measure a batch's image again when its objects or its mask have been corrected."""

import logging
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from segtransfer._options import Resources, picked
from segtransfer._types import Array, Progress, Region
from segtransfer._wording import Option, counted
from segtransfer.io.annotations.labels import Labels, open_labels
from segtransfer.io.images.image import Image
from segtransfer.io.images.stamps import files_stamp
from segtransfer.jobs.staging import Output, Staging
from segtransfer.measuring.results import RIDGE_TOTALS
from segtransfer.studies.ledger import Ledger, write_ledger
from segtransfer.studies.results import COMBINED

logger = logging.getLogger(__name__)


class ClassifiedObjects:
    """Numbered objects as labels. Each has the class that the mask gives most of its voxels."""

    has_object_ids = True

    def __init__(self, objects: Any, mask: Labels, class_names: list[str]) -> None:
        self.image, self.read_ids, self._objects = objects.image, objects.read_ids, objects
        self.spatial_shape, self.frames = mask.spatial_shape, mask.frames
        self.class_names = tuple(class_names)
        votes = Counter[tuple[int, int, int]]()
        for frame, region in self.image.regions(2**22) if len(class_names) > 1 else ():
            ids = self.read_ids(region, frame)
            pairs = np.stack([ids[ids != 0], mask.read(region, frame)[ids != 0]])
            pairs, counts = np.unique(pairs, axis=1, return_counts=True)
            for pair, count in zip(pairs.T.tolist(), counts.tolist(), strict=True):
                votes[frame, *pair] += count
        self._labels = {key[:2]: key[2] for key in sorted(votes, key=votes.__getitem__) if key[2]}
        if added := {key[:2] for key in votes} - self._labels.keys():
            logger.warning(
                "%s has %s outside the mask, counted as %s. Paint them into the mask to give them "
                "another class.",
                self.image.name,
                counted(len(added), "object"),
                class_names[0],
            )

    def read(self, region: Region, frame: int = 0) -> Array:
        if len(self.class_names) == 1:
            return self._objects.read(region, frame)
        ids = self.read_ids(region, frame)
        numbers, index = np.unique(ids, return_inverse=True)
        labels = [self._labels.get((frame, n), 1) if n else 0 for n in numbers.tolist()]
        return np.array(labels, np.uint8)[index].reshape(ids.shape)


def open_result(folder: Path, ledger: Ledger, image: Image, file: str) -> Any:
    """Open an image's mask or its numbered objects, with the classes of its model."""
    names = ledger.run["classes"]
    classes = {name: number for number, name in enumerate(names, 1)} if len(names) > 1 else names
    mask = open_labels(folder / ledger.mask, image, classes=classes)
    if file == ledger.mask:
        return mask
    return ClassifiedObjects(open_labels(folder / file, image), mask, names)


def changed_file(folder: Path, ledger: Ledger) -> tuple[str, str]:
    """Return the name and stamp of the objects, or else of the mask, if that has been changed."""
    for file in ("_instances.".join(ledger.mask.rsplit("_mask.", 1)), ledger.mask):
        path = folder / file
        if file in ledger.files and path.exists() and not ledger.is_untouched(path):
            return file, files_stamp([path])
    return "", ""


def follow_corrections(
    folder: Path,
    name: str,
    ledger: Ledger,
    image: Image,
    options: Mapping[str, Any],
    progress: Progress,
) -> bool:
    """Bring an image's table and totals up to date with its files. Return whether they changed.

    This also gives a ledger of release 4d7ddea its totals.
    """
    file, stamp = changed_file(folder, ledger)
    table, has_table = folder / f"{name}_{COMBINED}", ledger.summary.get("specks") is not None
    staging = Staging({"table": Output(table, options.get("work_dir"))}, "corrections", True)
    was_killed = bool(staging.left_by_killed_run())
    if stamp == ledger.corrected_stamp and (ledger.totals or not has_table) and not was_killed:
        return False
    from segtransfer.measuring.measure import measure

    chosen = picked(options, Resources) | ledger.run["objects"]
    if file not in ("", ledger.mask):  # the user has decided what the objects are
        chosen |= {"min_size": None, "split": False}
    with staging.open():
        found = measure(
            open_result(folder, ledger, image, file or ledger.mask),
            image=image,
            within=options["within"],
            ridges=bool(ledger.summary["ridges"]),
            progress=progress,
            **chosen,
        )
        is_changed = was_killed or bool(
            ledger.corrected or (file and _differs(found.totals, ledger))
        )
        if is_changed and has_table and (was_killed or ledger.is_untouched(table)):
            found.table.write(staging.staged["table"])
            staging.publish()
            ledger.note(table, ledger.made_with(table) or "")
            logger.info("%s has changed, so %s is measured again.", file or ledger.mask, table.name)
        elif is_changed and has_table:
            note = (
                "%s has been corrected, but %s was edited too and is kept. Delete it to renew it."
            )
            logger.warning(note, file, table.name)
        if is_changed and chosen.get("exclude_border") and file not in ("", ledger.mask):
            logger.warning(
                "%s lacks the objects that the border cuts, so this image's fractions and "
                "densities now lack them too. To keep them, correct the mask or drop %s.",
                file,
                Option("exclude_border", True),
            )
        if is_changed:
            _note_totals(ledger, found.totals, has_table)
            ledger.corrected = file
        ledger.totals, ledger.corrected_stamp = found.totals if has_table else {}, stamp
        write_ledger(folder, name, ledger)
    return is_changed


def _differs(totals: Mapping[str, Any], ledger: Ledger) -> bool:
    """A copy that did not keep the files' times is no correction."""
    before, key = ledger.totals, "mean_volume"
    if key not in before:
        # Without totals there is only the mask's own fraction, which may have further objects.
        key = "objects" if ledger.run["objects"] else "volume_fraction"
        before = ledger.summary | {"volume_fraction": ledger.summary["foreground_fraction"]}
    is_same_count = before["objects"] in (None, totals["objects"])
    return not (is_same_count and np.isclose(totals[key] or 0, before.get(key) or 0, 1e-9, 0))


def _note_totals(ledger: Ledger, totals: Mapping[str, Any], has_table: bool) -> None:
    summary = ledger.summary
    summary["foreground_fraction"] = totals["volume_fraction"]
    if summary["objects"] is not None:
        summary["objects"] = totals["objects"]
    if has_table:
        summary["specks"] = totals["specks"]
        summary["ridges"] = summary["ridges"] and {key: totals[key] for key in RIDGE_TOTALS}
