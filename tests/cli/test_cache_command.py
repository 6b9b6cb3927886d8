"""One command shows and deletes what is kept of the user's images."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from segtransfer import open_image
from segtransfer._cache import kept_on_disk
from segtransfer.interactive.autosave import Autosave
from segtransfer.interactive.marks import Mark
from segtransfer.io.atomic import scratch_folder

KILLED_IN_SCRATCH = """
import os, sys
from segtransfer.io.atomic import scratch_folder
with scratch_folder(sys.argv[1]) as folder:
    (folder / "mask").write_text("objects")
    os._exit(9)
"""


def test_all_is_shown_and_deleted_but_the_viewer_s_work_only_when_asked(
    run, cache_folder, autosave_folder, monkeypatch
):
    (temporary := Path("temporary").absolute()).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    assert run("cache").out.count("empty") == 4
    run("train new.png --labels new_labels.png --recipe ridges -o a.model")
    kept_on_disk(f"encoder-{'0' * 32}", np.square, np.arange(9))
    subprocess.run([sys.executable, "-c", KILLED_IN_SCRATCH, temporary])
    autosave = Autosave(open_image("new.png"))
    autosave.save((Mark(1, np.array([[0, 0, 5, 6]])),), {})
    mine = [cache_folder / "encoded" / "mine.npy", autosave_folder / "notes.txt"]
    for path in mine:
        path.write_text("not segtransfer's")
    assert "empty" not in run("cache").out
    assert "Add --clear" in run("cache --viewer-work", code=2).err

    with scratch_folder() as in_use:
        said = run("cache --clear").out
        assert list(temporary.iterdir()) == [in_use]
    assert said.count("empty") == 3 and "--viewer-work" in said and len(autosave.load()[0]) == 1
    assert run("cache --clear --viewer-work").out.count("empty") == 4
    left = (path for root in (cache_folder, autosave_folder) for path in root.rglob("*"))
    assert [path for path in left if path.is_file()] == mine
