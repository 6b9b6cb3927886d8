"""Count the actions that a simulated user needs in the viewer, with real mouse and key events.

    python benchmarks/actions.py heart MODEL [--images image3]
    python benchmarks/actions.py myelin MODEL [--images rat6_data15]

MODEL must not have seen the images. A click, a drag, a key and an answer to a dialog count as one
action each, and so does opening the image. The user sees the truth, takes the largest fault
first and has an unsteady hand. It undoes what does not help, which counts too. On Linux, put
``xvfb-run -a`` in front.
"""

import argparse
import logging
import os
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from objects import LEAST_UM, tally, true_objects
from protocol import part, whole
from scipy import ndimage
from simulated_user import new_user
from skimage.graph import MCP_Geometric
from skimage.measure import find_contours
from skimage.segmentation import watershed

from segtransfer._grid import corner_of, relative
from segtransfer.editing.masks import depth_in
from segtransfer.interactive.corrections import stroke
from segtransfer.interactive.marks import line_through
from segtransfer.plugin.corrector import BRUSHES, TOOLS

GOALS = {"heart": 0.95, "myelin": 0.85}
MOST_ACTIONS = 40
MYELIN, AXON = 1, 2
BRUSH = 3  # pixels
SLIP = 0.04  # the deviation of a box's corners, as a share of its sides
AIM = 0.15  # that of a point in an object's middle, as a share of its radius
TREMOR = 2  # that of a traced line, in pixels of the screen
LONGEST_CHAIN = 6  # objects on one stroke


def middle(where):
    return np.array(np.unravel_index(depth_in(where).argmax(), where.shape))


def by_size(ids):
    """Yield the mask of each numbered part, the largest first."""
    numbers, sizes = np.unique(ids[ids > 0], return_counts=True)
    return (ids == number for number in numbers[np.argsort(-sizes)])


def is_matched(where, ids):
    """Whether one of the numbered objects has an IoU above 0.5 with a mask."""
    shared = np.bincount(ids[where], minlength=ids.max() + 1)
    return (3 * shared > np.bincount(ids.ravel()) + where.sum())[1:].any()


def chains(objects, gap):
    """Yield runs of two or more masks, each within ``gap`` of the next on the line between them."""
    middles, left = [middle(where) for where in objects], list(range(len(objects)))

    def neighbours(one):
        lines = ((n, line_through(np.array([middles[one], middles[n]])).T) for n in left)
        return [n for n, line in lines if (~(objects[one] | objects[n])[*line]).sum() <= gap]

    while left:
        chain = [left.pop(0)]
        for _ in range(2):  # from both ends
            while len(chain) < LONGEST_CHAIN and (near := neighbours(chain[-1])):
                chain.append(near[0])
                left.remove(near[0])
            chain.reverse()
        if len(chain) > 1:
            yield [objects[n] for n in chain]


class Job:
    """``curve`` has the score after each number of actions."""

    def __init__(self, user, goal, region):
        self.user, self.goal, self.region, self.curve = user, goal, region, {}
        self.random = np.random.default_rng(0)
        self.note()

    @property
    def ids(self):
        return self.user.proofreading.objects.edited.read_ids(self.region)[0]

    @property
    def is_over(self):
        return self.score() >= self.goal or self.user.actions >= MOST_ACTIONS

    def score(self):
        raise NotImplementedError

    def note(self):
        self.user.wait()
        self.curve[self.user.actions] = self.score()

    def aim(self, where):
        return middle(where) + self.random.normal(0, AIM * depth_in(where).max(), 2)

    def undo(self):
        self.user.key("Z", "Control")
        self.note()


class Heart(Job):
    """Drag through wrong or missed objects that touch, box the others, and delete false ones."""

    def __init__(self, user, data, number):
        self._image, self._true = data.images[number], true_objects(data, number)[0]
        self._least = LEAST_UM[2] / (self._image.spacing_nm["x"] / 1000) ** 2
        super().__init__(user, GOALS["heart"], whole(self._image))

    def score(self):
        matched, ours, theirs = tally(self.ids[None], self._true[None], self._image)[:3]
        return 2 * matched / (ours + theirs)

    def run(self):
        for run in chains(self._unmatched(self._true, self.ids), gap=15):
            self.user.drag([self.aim(where) for where in run], modifier="Control")
            self.note()
        for where in self._unmatched(self._true, self.ids):
            if not self.is_over and not is_matched(where, self.ids):
                self._outline(where)
        for where in self._unmatched(self.ids, self._true):
            if not self.is_over:
                self.user.click(self.aim(where), "Right")
                self.note()

    def _outline(self, where):
        places = np.argwhere(where)
        corners = np.array([places.min(axis=0), places.max(axis=0)])
        slips = self.random.normal(0, SLIP, (2, 2)) * np.ptp(corners, axis=0)
        self.user.drag(corners + slips, modifier="Shift")
        self.note()
        if not is_matched(where, self.ids):
            self.user.key("T")
            self.note()

    def _unmatched(self, ids, others):
        """As in the score, specks and objects at the border do not count."""
        inner = (one for one in by_size(ids) if one[1:-1, 1:-1].sum() == one.sum() >= self._least)
        return [where for where in inner if not is_matched(where, others)]


class Gesture(NamedTuple):
    """``gain`` is the number of pixels that the user expects it to put right."""

    gain: float
    tool: str | None
    label: int | None
    path: np.ndarray
    name: object
    fibre: np.ndarray | None = None


class Myelin(Job):
    """In the window that the model asks for, make the gesture that promises most."""

    def __init__(self, user, data, number):
        user.key("W")
        user.wait()
        region, image = user.session.windows.current.region, data.images[number]
        self._true, self._corner = data.truths[number][region][0], [s.start for s in region[1:]]
        self._seen = user.annotator.placement.visible().region
        self._window = relative(region, self._seen)[1:]
        self._whole = data.truths[number][self._seen][0]
        axons = ndimage.label(self._whole == AXON)[0]
        self._fibres = watershed(depth_in(axons == 0), axons, mask=self._whole > 0)
        assert user.session.class_names[1:] == ("myelin", "axon") and not image.is_3d
        self._tried, self._has_brush = set(), False
        super().__init__(user, GOALS["myelin"], region)

    @property
    def classes(self):
        return self.user.proofreading.objects.edited.read(self.region)[0]

    def score(self):
        pairs = [(self.classes == n, self._true == n) for n in (MYELIN, AXON)]
        return min((a & b).sum() / (a | b).sum() if (a | b).any() else 1.0 for a, b in pairs)

    def run(self):
        while not self.is_over:
            gestures = [*self._outlines(), *self._deletions(), *self._strokes()]
            gestures = [one for one in gestures if one.gain > 0 and one.name not in self._tried]
            if not gestures:
                return
            # A key is worth less than a gesture, since it serves the next ones too.
            self._make(max(gestures, key=lambda one: one.gain / (1 + len(self._keys(one)) / 3)))

    def _keys(self, gesture):
        corrector = self.user.annotator.corrector
        keys = TOOLS[gesture.tool] if gesture.tool not in (None, corrector.tool) else ""
        return keys + ("JKL"[gesture.label] if gesture.label not in (None, corrector.label) else "")

    def _make(self, gesture):
        user, before = self.user, self.classes
        self._tried.add(gesture.name)
        for key in self._keys(gesture):
            user.key(key)
        if gesture.tool in BRUSHES and not self._has_brush:
            user.wait()
            user.type(user.panel.correct.brush, str(BRUSH))
            self._has_brush = True
        edits = user.proofreading.edits
        held = "Control" if gesture.tool == "outline" and len(gesture.path) > 1 else "No"
        user.drag(gesture.path + self._corner, "Left" if gesture.tool else "Right", held)
        self.note()
        if (fibre := gesture.fibre) is not None and not self.is_over:
            ours, true = ((one[fibre] == AXON).sum() for one in (self.classes, self._true))
            if abs(ours - true) > max(0.2 * true, 40):
                user.key("BracketLeft" if ours > true else "BracketRight")
                self.note()
        is_worse = (self.classes != self._true).sum() > (before != self._true).sum()
        if is_worse and user.proofreading.edits != edits:
            self.undo()

    def _outlines(self):
        """A click, a stroke and a trace are expected to leave these shares of a fibre wrong."""
        found, missed = self.classes, []
        is_wrong = found != self._true
        for fibre in by_size(self._fibres):
            inside, axon = fibre[self._window], fibre & (self._whole == AXON)
            if not inside.any():
                continue
            name, own = int(self._fibres[fibre][0]), axon[self._window]
            near = ndimage.binary_dilation(inside, iterations=2) & (inside | (self._true == 0))
            wrong = is_wrong[near].sum()
            if 2 * (found[own] == AXON).sum() < own.sum() and 2 * own.sum() > axon.sum() > 30:
                point = self.aim(own)[None]
                yield Gesture(wrong - 0.45 * inside.sum(), "outline", None, point, ("click", name))
                missed.append(inside)
            if fibre[1:-1, 1:-1].sum() == fibre.sum():
                path = self._traced(fibre)
                yield Gesture(wrong - 0.2 * inside.sum(), "polygon", MYELIN, path, name, inside)
            if axon[1:-1, 1:-1].sum() == axon.sum():
                gain = ((found == AXON) != own)[inside].sum() - 0.12 * own.sum()
                yield Gesture(gain, "polygon", AXON, self._traced(axon), ("axon", name))
        for run in chains(missed, gap=8):
            gain = sum(is_wrong[one].sum() - 0.55 * one.sum() for one in run)
            path = np.array([self.aim(one & (self._true == AXON)) for one in run])
            yield Gesture(gain, "outline", None, path, ("several", *middle(run[0])))

    def _traced(self, where):
        rim = max(find_contours(where, 0.5), key=len)
        tremor = ndimage.gaussian_filter1d(self.random.normal(size=rim.shape), 5, 0, mode="wrap")
        layer, zoom = self.user.annotator.placement, self.user.viewer.scene.camera.zoom
        rim += tremor / tremor.std() * TREMOR / (zoom * layer.pixel)
        return np.vstack([rim[::3], rim[0]]) - corner_of(self._window)

    def _deletions(self):
        """A right-click on a false axon, or on myelin that lies around none."""
        found = self.classes
        is_far = ndimage.distance_transform_edt(self._true == 0) > 3
        for label, where in ((AXON, found == AXON), (MYELIN, (found == MYELIN) & is_far)):
            for piece in by_size(ndimage.label(where)[0]):
                if 4 * (self._true[piece] > 0).sum() < piece.sum():
                    name = ("delete", label, *middle(piece))
                    yield Gesture(piece.sum(), None, None, middle(piece)[None], name)

    def _strokes(self):
        found = self.classes
        for true in (0, MYELIN, AXON):
            faults = ndimage.label((self._true == true) & (found != true), np.ones((3, 3)))[0]
            for _, fault in zip(range(4), by_size(faults), strict=False):
                path = _along(fault)
                voxels = np.pad(path, [(0, 0), (2, 0)])
                brushed = stroke(voxels, BRUSH, (2, 3), np.array([1, 1, *found.shape]))
                covered = brushed.within(np.s_[0:1, 0 : found.shape[0], 0 : found.shape[1]])[0]
                gain = (self._true[covered] == true).sum() - (found == self._true)[covered].sum()
                corners = np.vstack([path[:-1:4], path[-1]])  # a hand is not exact to the pixel
                tool, name = "paint" if true else "erase", ("brush", corners.tobytes())
                yield Gesture(gain, tool, true or None, corners, name)


def _along(where):
    """Return a path down the middle of a part, from end to end."""
    costs, end = np.where(where, 1 / depth_in(where).clip(1), -1), middle(where)
    for _ in range(2):
        search = MCP_Geometric(costs)
        gaps = np.nan_to_num(search.find_costs([end])[0], posinf=-1)
        end = np.unravel_index(gaps.argmax(), gaps.shape)
    return np.array(search.traceback(end))


def done(user, name, model, data, number):
    user.start_afresh()
    user.panel.controller.open_files([str(data.entries[number].image)])
    user.actions = 1
    user.wait()
    if name == "heart":
        user.type(user.panel.start.spacing, "6nm")
        user.wait()
    user.choose_model(model)
    job = (Heart if name == "heart" else Myelin)(user, data, number)
    job.run()
    return job


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("job", choices=GOALS)
    parser.add_argument("model")
    parser.add_argument("--images", nargs="+", help="by default, all")
    asked = parser.parse_args()
    data = part("cardiac_tem", "all") if asked.job == "heart" else part("myelin_sem", "all")
    logging.disable(logging.WARNING)
    print("| image | at first | after 20 actions | in the end | actions |\n" + "|---" * 5 + "|")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SEGTRANSFER_AUTOSAVE"], user = folder, new_user()
        for number, entry in enumerate(data.entries):
            if (name := Path(entry.image).stem) in (asked.images or [name]):
                curve = done(user, asked.job, asked.model, data, number).curve
                counts = (min(curve), max(n for n in curve if n <= 20), max(curve))
                scores = " | ".join(f"{curve[count]:.2f}" for count in counts)
                print(f"| {name} | {scores} | {max(curve)} |", flush=True)
        user.viewer.close()


if __name__ == "__main__":
    main()
