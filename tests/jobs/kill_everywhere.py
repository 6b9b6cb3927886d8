"""Kill each given command at every step in turn, run it again, and compare the files.

This is a process of its own, because forking is safe only where no other test has left threads.
"""

import functools
import itertools
import os
import re
import shutil
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import tifffile

from segtransfer.cli import main
from segtransfer.examples import vessels
from segtransfer.model import model

KILLED = 9


def is_step(event, path):
    """Every rename, and the removal of tiles' folders, work folders and journals."""
    name = Path(os.fsdecode(path)).name
    if event == "os.rename":
        return not name.endswith(".partial")  # zarr's own, of each chunk within a staged folder
    return re.search(r"unfinished(\.journal)?$|^tiles-", name) is not None


def run_in_child(command, survived=None):
    """Return the exit code of a child that dies, with no clean-up, after so many steps."""
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    steps = itertools.count()

    def watch(event, arguments):
        is_change = event in ("os.rename", "os.remove", "os.rmdir")
        if is_change and is_step(event, arguments[0]) and next(steps) == survived:
            os._exit(KILLED)

    sys.addaudithook(watch)
    os._exit(main(command))


def reset():
    for folder in ("out", "w"):
        shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree("start", "out")


def files():
    """A record holds the files' times, and a batch says whether an image was already finished."""
    found = {}
    for path in sorted([*Path("out").rglob("*"), *Path("w").rglob("*")]):
        is_compared = path.is_file() and path.parent.name != ".segtransfer"
        content = path.read_bytes() if is_compared else b""
        found[str(path)] = re.sub(rb"skipped|done|\d+ (segmented|already finished)", b"", content)
    return found


def kill_everywhere(command):
    reset()
    assert run_in_child(command) == 0
    expected = files()
    assert not [name for name in expected if re.search("unfinished|partial", name)]
    for survived in itertools.count():
        reset()
        if (code := run_in_child(command, survived)) != KILLED:
            assert code == 0
            break
        assert run_in_child(command) == 0, (command, survived)
        found = files()
        differing = [n for n in {*found, *expected} if found.get(n) != expected.get(n)]
        assert not differing, (command, survived, differing)
    return survived


if __name__ == "__main__":
    picture, truth = vessels("reference", (64, 64))
    tifffile.imwrite("a.tif", picture)
    tifffile.imwrite("mask.tif", truth.astype(np.uint8))
    Path("edits.csv").write_text("action,group,y,x\ndelete,1,{},{}".format(*np.argwhere(truth)[0]))
    # The children inherit loaded kernels, but TensorStore forbids a fork once it has been used.
    model.read_model = functools.cache(model.read_model)
    assert main(["batch", "retina", "a.tif", "-o", "warm", "--table", "--workers", "1"]) == 0
    for module in ("zarr", "tensorstore", "segtransfer.measuring.measure"):
        import_module(module)
    assert run_in_child(["measure", "mask.tif", "--instances", "start/old.zarr"]) == 0
    for line in sys.argv[1:]:
        print("kills", kill_everywhere([*line.split(), "--workers", "1"]), flush=True)
