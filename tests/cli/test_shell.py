"""What all commands share: help, mistakes, notes, progress and start-up."""

import logging
import runpy
import subprocess
import sys
import types
from pathlib import Path

import pytest

from segtransfer import __version__
from segtransfer.cli import gui
from segtransfer.cli.session import progress, session
from segtransfer.model.segmenter import Segmenter
from segtransfer.tiles.workers import map_bounded, worker_count

MISTAKES = {
    "segmnet": "segment",
    "segment em.model new.tif": "--output",
    "segment em.model new.tif -o m.tif --wrokers 2": "--workers",
    "segment em.model new.tif -o m.tif --workers 0": "--workers",
    "segment em.model new.tif -o m.tif --polarity grey": "dark",
    "segment em.model new.tif -o m.tif --threshold 50": "threshold",
    "segment em.model new.tif -o m.tif --memory lots": "2GB",
    "segment em.model new.tif -o m.tif --roi 0:99,0:9,0:9": "0:24",
    "segment em.model new.tif -o m.tif --spacing big": "big",
    "segment em.model new.tif -o m.tif --scores m.tif": "own name",
    "segment em.model new.tif -o m.png": "PNG",
    "segment em.model new.tif -o m.xyz": ".tif",
    "segment em.model new.tif -o new.tif --overwrite": "input",
    "segment em.model new.tif -o ref.tif": "--overwrite",
    "segment em.model gone.tif -o m.tif": "gone.tif",
    "segment new.tif em.model -o m.tif": "model",
    "segment mitochondrion new.tif -o m.tif": "mitochondria, myelin, retina",
    "segment new.tif -o m.tif": "takes MODEL IMAGE",
    "train -o a.model": "IMAGE",
    "train ref.tif --recipe ridges -o a.model": "--labels",
    "train ref.tif --labels ref_labels.tif -o a.model": "--recipe",
    "train ref.tif --labels ref_labels.tif --recipe mito -o a.model": "mitochondria",
    "train ref.tif --labels ref_labels.png --recipe ridges -o a.model": "24x96x112",
    "train ref.tif --labels ref_labels.tif --recipe ridges -o ref_labels.tif --overwrite": "input",
    "train ref.tif --manifest set.toml -o a.model": "manifest",
    "train --manifest gone.toml --data . -o a.model": "gone.toml",
    "adapt em.model new.tif --clicks em.csv -o em.model": "--overwrite",
    "adapt em.model new.tif --clicks em.csv -o em.csv --overwrite": "input",
    "adapt em.model new.tif --clicks gone.csv -o a.model": "gone.csv",
    "adapt em.model new.tif --reference lines.model -o a.model": "recipe",
    "suggest em.model new.tif -n 0 -o s.csv": "1 to",
    "suggest em.model new.tif -o em.csv": "--overwrite",
    "evaluate new_labels.tif --truth new_labels.png": "144x160",
    "evaluate new_labels.tif --truth ref_labels.tif --curve c.png": "--scores",
    "evaluate new_labels.tif --truth ref_labels.tif --overlay ref.png": "--overwrite",
    "batch lines.model -o out": "input",
    "batch lines.model gone -o out": "gone",
    "batch lines.model . -o .": "folder of its own",
    "batch lines.model new.png -o em.csv": "folder",
    "batch lines.model new.png ref.png -o out --threshold 50": "threshold",
    "batch lines.model new.png ref.png -o out --scale 0": "scale",
    "info em.csv": "format",
    "info gone.model": "gone.model",
}


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.mark.parametrize(("command", "hint"), MISTAKES.items(), ids=list(MISTAKES))
def test_a_mistake_is_one_line_and_changes_nothing(run, command, hint):
    before = contents()
    result = run(command, code=2)
    assert (result.out, len(result.err.splitlines())) == ("", 1)
    assert hint in result.err
    assert contents() == before


def test_suggested_points_that_were_never_answered_make_no_model(run):
    run("suggest lines.model new.png -o points.csv")
    refused = run("adapt lines.model new.png --clicks points.csv -o a.model", code=2)
    assert "no point with a label" in refused.err and not Path("a.model").exists()


def test_help_and_version(run):
    assert "segment" in run("").out
    assert "--clicks" in run("adapt -h").out
    assert __version__ in run("--version").out


def test_the_reference_is_current():
    page = Path(__file__).parents[2] / "docs" / "commands.md"
    reference = runpy.run_path(str(page.with_name("make_commands.py")))["reference"]
    assert page.read_text(encoding="utf-8") == reference(), "its first lines say how to renew it"


def modules_after(*command):
    code = "import sys, segtransfer.cli as c; assert c.main(sys.argv[1:]) == 0; print(*sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", code, *command], text=True)
    return set(output.splitlines()[-1].split())


def test_commands_import_only_what_they_need(run):
    assert not modules_after("--help") & {"numpy", "rich", "pydantic"}
    run("segment em.model new.tif -o compiled.tif")
    loaded = modules_after("segment", "em.model", "new.tif", "-o", "m.tif")
    assert not loaded & {"dask.array", "distributed", "zarr", "sklearn", "skimage", "matplotlib"}
    # numba itself imports SciPy's linear algebra, which in older versions brings more with it.
    code = "import sys, scipy.linalg; print(*sys.modules)"
    loaded -= set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not loaded & {"scipy.ndimage", "scipy.sparse", "scipy.special"}


def test_ctrl_c_is_clean_and_leaves_no_mask(run, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Segmenter, "compute", interrupt)
    said = run("segment em.model new.tif -o m.tif", code=130).err.splitlines()
    assert [line.split()[0] for line in said] == ["Warning:", "Stopped."]  # the model is of ref.tif
    assert not list(Path().glob("m.tif*"))


def test_notes_neither_repeat_nor_flood(capsys):
    with session():
        for number in [0, 0, *range(50)]:
            logging.getLogger("segtransfer.io").info("Image %d is odd.", number)
    lines = capsys.readouterr().err.splitlines()
    assert lines[:3] == [f"Note: Image {number} is odd." for number in range(3)]
    assert lines[3:] == ["Note: Image 3 is odd. (46 more like this.)"]


def test_progress_gives_the_rate_and_the_time_left(monkeypatch):
    clock, lines = types.SimpleNamespace(monotonic=lambda: 0), []
    monkeypatch.setattr(progress, "time", clock)
    show = progress.progress_lines(lines.append)
    for second in range(21):
        clock.monotonic = lambda now=second: now
        show("Segmenting", 2 * second, 40)
    assert lines == ["Segmenting: 32/40, 2.0/s, 0:00:04 left", "Segmenting: 40/40, 2.0/s, done"]


def test_a_terminal_gets_a_bar(run, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    result = run("segment lines.model new.png -o [b].png")
    assert "\x1b[" in result.err and "Writing [b].png" in result.err
    assert "\x1b" not in result.out


def test_workers_is_the_default_of_all_work_but_does_not_nest():
    before = worker_count()
    with session(workers=5):
        assert worker_count() == 5
        assert set(map_bounded(lambda _: worker_count(), range(4))) == {1}
    assert worker_count() == before


def test_gui_launches_the_plugin_or_says_how_to_install_it(run, monkeypatch):
    opened = []
    plugin = types.SimpleNamespace(launch=lambda paths, *_: opened.extend(paths))
    monkeypatch.setitem(sys.modules, "segtransfer.plugin.launch", plugin)
    monkeypatch.setattr(gui, "find_spec", lambda name: name)
    run("gui new.tif")
    assert opened == ["new.tif"]
    monkeypatch.setattr(gui, "find_spec", lambda name: None)
    assert 'pip install ".[napari]"' in run("gui", code=2).err
