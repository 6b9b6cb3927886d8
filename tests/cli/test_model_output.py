"""``train`` and ``adapt`` lose no model, and leave nothing behind."""

import subprocess
import sys
from pathlib import Path

import pytest

from segtransfer import InputError, Model, load_model
from segtransfer.cli import main

ADAPT = "adapt lines.model new.png -o a.model"
KILLED_AT_THE_RENAME = """
import os, sys
from segtransfer.cli import main
sys.addaudithook(lambda event, on: event == "os.rename" and ".model" in on[0] and os._exit(9))
main(sys.argv[1:])
"""


def meanwhile(monkeypatch, action):
    adapt = Model.adapt

    def interrupted(*arguments, **options):
        monkeypatch.setattr(Model, "adapt", pytest.fail)
        action()
        return adapt(*arguments, **options)

    monkeypatch.setattr(Model, "adapt", interrupted)


@pytest.mark.parametrize("option", ["", "--overwrite"])
def test_a_second_command_on_one_output_is_refused_before_its_work(run, monkeypatch, option):
    codes, before = [], set(Path().iterdir())
    meanwhile(monkeypatch, lambda: codes.append(main(f"{ADAPT} {option}".split())))
    assert "Another job is writing" in run(f"{ADAPT} {option}").err and codes == [2]
    assert set(Path().iterdir()) - before == {Path("a.model")}


def test_a_model_that_appears_during_the_work_is_not_replaced(run, monkeypatch):
    meanwhile(monkeypatch, lambda: load_model("retina").save("a.model"))
    assert "a.model exists" in run(ADAPT, code=2).err
    assert load_model("a.model").describe()["built_in"] == "retina"


def test_a_rerun_removes_what_a_kill_at_the_rename_left(run):
    before = set(Path().iterdir())
    killed = subprocess.run([sys.executable, "-c", KILLED_AT_THE_RENAME, *ADAPT.split()])
    assert killed.returncode == 9 and list(Path().glob(".partial*"))
    run(ADAPT)
    assert set(Path().iterdir()) - before == {Path("a.model")}


@pytest.mark.parametrize("name", ["m.onnx", "m.TIF", "m.pt", "m.h5", "m.nii.gz", "m.csv"])
def test_a_name_of_another_format_is_refused_before_any_work(run, monkeypatch, name):
    monkeypatch.setattr(Model, "adapt", pytest.fail)
    monkeypatch.setattr("segtransfer.model.training.train", pytest.fail)
    for command in (
        "adapt lines.model new.png",
        "train new.png --clicks lines.csv --recipe ridges",
    ):
        assert "End its name in .model" in run(f"{command} -o {name}", code=2).err
    with pytest.raises(InputError, match="own format"):
        load_model("lines.model").save(name)
    assert not Path(name).exists()
