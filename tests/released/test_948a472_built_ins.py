"""Work on synthetic images with retina-1 and retina-2, which release 948a472 had built in.

A session and a batch each hold a copy of their model. Never renew these files.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile

from segtransfer import audit, compare, load_model, open_image, run_batch
from segtransfer.interactive.archive import open_session
from segtransfer.interactive.session import Session


@pytest.fixture(autouse=True)
def _in_a_copy(stored):
    stored.enter(Path(__file__).parent / "948a472-built-ins")


def test_a_session_gives_its_mask(stored):
    (path,), opening = open_session(Path("eye.segtransfer"))
    session = Session(image := open_image(path, **opening), lambda: None, pytest.fail)
    assert (session.state.reference.title, len(session.state.marks)) == ("retina-1", 1)
    mask = session.model_for(session.state).segment(image).compute()
    stored.assert_same_mask(mask, np.load("session_mask.npz")["mask"])


def test_a_batch_is_compared():
    Path("sheet.csv").write_text("image,animal,group\neye0,1,a\neye1,2,b\n")
    densities = [(tifffile.imread(f"batch/eye{n}_mask.tif") > 0).mean() for n in (0, 1)]
    groups = compare("batch", "sheet.csv", measures="density").groups
    assert groups["value"].tolist() == pytest.approx(densities)


def test_a_batch_goes_on_with_its_copy_of_the_model(stored):
    model = shutil.copy(*Path("batch/.segtransfer").glob("*.model"), "retina-2.model")
    assert load_model(model).describe()["built_in"] == "retina-2"
    shutil.copy("eyes/eye1.tif", "eyes/eye2.tif")
    outcomes = run_batch(model, "eyes", "batch", table=True)
    assert [one.status for one in outcomes] == ["skipped", "skipped", "done"]
    stored.assert_same_mask(*(tifffile.imread(f"batch/eye{n}_mask.tif") for n in (2, 1)))
    assert set(audit("batch", n=30)["image"]) == {"eye0", "eye1", "eye2"}
