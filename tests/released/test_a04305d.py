"""What users made and wrote with release a04305d. Never renew these files.

``format_1`` holds its models with their masks, and ``a04305d`` its scripts, notebooks and examples.
"""

import ast
import json
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile

from segtransfer import MarginalSVC, Model, SharedSVC, load_model, run_batch
from segtransfer.examples import simulated_clicks

HERE = Path(__file__).parent
STORED, RELEASE = HERE / "format_1", HERE / "a04305d"
IDS = json.loads((RELEASE / "model_ids.json").read_text())


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("recipe", IDS)
def test_models_give_their_masks_also_when_saved_again_or_adapted(recipe):
    model, stored = load_model(STORED / f"{recipe}.model"), np.load(STORED / f"{recipe}.npz")
    model.save("again.model")
    for same in (model, load_model("again.model")):
        mask = same.segment(stored["image"]).compute()
        # Other processors round differently, which may flip a pixel that lies on the threshold.
        assert (mask != stored["mask"]).sum() < 0.005 * stored["mask"].sum()
        assert same.describe()["id"] == IDS[recipe]
    further = model.adapt(stored["image"], simulated_clicks(stored["mask"], 4))
    assert len(further.clicks(stored["image"])) == 14
    assert (further.segment(stored["image"]).compute() == stored["mask"]).mean() > 0.9


def test_a_batch_without_a_ledger_is_recognised_and_never_replaced():
    tifffile.imwrite("a.tif", np.load(STORED / "ridges.npz")["image"])
    run_batch(STORED / "ridges.model", "a.tif", "out", table=True)
    shutil.rmtree("out/.segtransfer")
    Path("out/a_objects.csv").write_text("my corrections")
    (again,) = run_batch(STORED / "ridges.model", "a.tif", "out", table=True)
    assert (again.status, again.summary["objects"] > 0) == ("skipped", True)
    (other,) = run_batch(STORED / "ridges.model", "a.tif", "out", table=True, min_size=50)
    assert (other.status, Path("out/a_objects.csv").read_text()) == ("failed", "my corrections")


@pytest.mark.parametrize("path", sorted(RELEASE.glob("examples/*.py")), ids=lambda path: path.stem)
def test_documented_examples_and_notebooks_run(path, monkeypatch):
    import matplotlib
    from matplotlib import pyplot

    matplotlib.use("agg")
    monkeypatch.setattr(pyplot, "show", lambda: None)
    made = runpy.run_path(str(path), run_name="__main__").values()
    assert any(isinstance(value, Model | SharedSVC | MarginalSVC) for value in made)
    pyplot.close("all")


@pytest.mark.parametrize(
    ("script", "arguments", "table"),
    [
        ("batch_em", "mitochondria.model mitochondria.tif --spacing 10nm", "mitochondria.csv"),
        ("batch_retina", "ridges.tif --clicks clicks.csv", "ridges_objects.csv"),
    ],
)
def test_batch_scripts_run(script, arguments, table, monkeypatch):
    shutil.copy(STORED / "mitochondria.model", ".")
    for name in ("mitochondria", "ridges"):
        tifffile.imwrite(f"{name}.tif", np.load(STORED / f"{name}.npz")["image"])
    Path("clicks.csv").write_text("image,y,x,label\nridges.tif,3,3,0\n")
    monkeypatch.setattr(sys, "argv", [script, *arguments.split(), "-o", "out"])
    assert runpy.run_path(str(RELEASE / "pipelines" / f"{script}.py"))["main"]() == 0
    assert len(Path("out", table).read_text().splitlines()) > 1


def test_everything_that_the_scripts_imported_is_still_there():
    lines = (RELEASE / "imports.txt").read_text().splitlines()
    for statement in ast.parse("\n".join(lines)).body:
        namespace = {}
        exec(ast.unparse(statement), namespace)
        assert {alias.name for alias in statement.names} <= namespace.keys()
