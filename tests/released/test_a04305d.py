"""What users made with release a04305d. Never renew these files.

``format_1`` holds its models with their masks, and ``a04305d`` the ids that they went by.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile

from segtransfer import load_model, run_batch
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
