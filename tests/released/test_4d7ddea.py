"""What users made with release 4d7ddea, from synthetic images. Never renew it."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile

from segtransfer import audit, compare, edit, load_model, open_image, run_batch
from segtransfer.examples import simulated_clicks
from segtransfer.interactive.archive import open_session
from segtransfer.interactive.proofreading import Proofreading
from segtransfer.interactive.session import Session

RELEASE = Path(__file__).parent / "4d7ddea"
MODELS, WORK = RELEASE / "models", RELEASE / "work"
DESCRIBED = json.loads((MODELS / "described.json").read_text())
EXPECTED = json.loads((WORK / "expected.json").read_text())


@pytest.fixture(autouse=True)
def _in_a_copy(stored):
    stored.enter(WORK)


@pytest.mark.parametrize("name", DESCRIBED)
def test_learnt_models_give_their_masks_also_when_saved_again_or_adapted(name, stored):
    model, saved = load_model(MODELS / f"{name}.model"), np.load(MODELS / f"{name}.npz")
    image = open_image(saved["image"], spacing=10 if saved["image"].ndim == 3 else None)
    model.save("again.model")
    for same in (model, load_model("again.model")):
        stored.assert_same_mask(same.segment(image).compute(), saved["mask"])
        stored.assert_holds(same.describe(), DESCRIBED[name])
    further = model.adapt(image, simulated_clicks(saved["mask"], 6))
    assert further.describe()["learnt"]
    assert len(further.clicks(image)) == len(model.clicks(image)) + 6
    assert (further.segment(image).compute() == saved["mask"]).mean() > 0.98


def test_a_session_opens_with_its_marks_its_model_and_its_corrected_objects(stored):
    (path,), opening = open_session(Path("stack.segtransfer"))
    image, expected = open_image(path, **opening), EXPECTED["session"]
    session = Session(image, lambda: None, pytest.fail)
    marks = [[mark.label, mark.points.tolist(), mark.is_stroke] for mark in session.state.marks]
    assert sorted(marks) == sorted(expected["marks"])
    assert list(session.class_names) == expected["classes"]
    assert session.threshold == expected["threshold"]
    assert session.model_for(session.state).describe()["learnt"]
    proofreading = Proofreading(image, lambda: None, pytest.fail)
    assert [one.action for one in proofreading.edits] == expected["edits"]
    assert stored.sizes_of_objects(proofreading) == pytest.approx(expected["voxels"], rel=0.005)


def test_an_edits_list_with_painted_voxels_replays():
    assert edit("objects.tif", "edits.csv", "again.tif").applied == 4
    np.testing.assert_array_equal(tifffile.imread("again.tif"), tifffile.imread("edited.tif"))


def test_audit_answers_give_their_intervals(stored):
    found = audit(MODELS / "mitochondria.model", "stack.tif", answers="answers.csv")
    stored.assert_holds(found, EXPECTED["audit"])


def test_a_batch_folder_counts_as_finished_and_takes_further_images(stored):
    before = {path: path.read_bytes() for path in Path("batch").glob("eye*")}
    shutil.copy("eyes/eye1.tif", "eyes/eye3.tif")
    *old, new = run_batch(MODELS / "ridges.model", "eyes", "batch", table=True, instances=True)
    assert [outcome.status for outcome in (*old, new)] == ["skipped", "skipped", "done"]
    stored.assert_holds({outcome.name: outcome.summary for outcome in old}, EXPECTED["batch"])
    assert before == {path: path.read_bytes() for path in before}
    assert pd.read_csv("batch/objects.csv")["image"].nunique() == 3


def test_a_batch_folder_can_be_compared_and_after_a_rerun_audited():
    sheet = pd.DataFrame({"image": ["eye1", "eye2"], "animal": [1, 2], "group": ["a", "b"]})
    densities = [EXPECTED["batch"][name]["ridges"]["density"] for name in sheet["image"]]
    assert compare("batch", sheet).groups["value"][:2].tolist() == pytest.approx(densities)
    run_batch(MODELS / "ridges.model", "eyes", "batch", table=True, instances=True)
    assert pd.read_csv("batch/summary.csv")["measured_volume"].notna().tolist() == [True, True]
    assert set(audit("batch", n=20)["image"]) == {"eye1", "eye2"}


def test_a_batch_folder_is_renewed_for_a_renamed_class():
    renamed = replace(load_model(MODELS / "ridges.model"), class_names=("artery",))
    run_batch(renamed, "eyes", "batch", overwrite=True)
    run_batch(renamed, "eyes", "batch", table=True)
    assert set(pd.read_csv("batch/objects.csv")["class"]) == {"artery"}


def test_an_unfinished_job_resumes(stored):
    model = load_model(MODELS / "ridges.model")
    summary = model.segment_to_file("movie.tif", "movie_mask.tif", table="movie.csv")
    assert (summary.tiles_reused, summary.tiles_computed) == (2, 2)
    stored.assert_same_mask(
        tifffile.imread("movie_mask.tif"), tifffile.imread("movie_expected.tif")
    )
    found, expected = (pd.read_csv(f"{name}.csv") for name in ("movie", "movie_expected"))
    assert set(expected) <= set(found) and not list(Path().glob("*.unfinished"))
