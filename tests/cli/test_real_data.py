"""The public data sets, through the command line."""

import os
import tempfile
from pathlib import Path

import numpy as np
import pytest

from segtransfer import evaluate, measure, open_image
from segtransfer._grid import whole
from segtransfer.io.annotations.labels import open_labels
from segtransfer.io.annotations.manifest import read_manifest
from segtransfer.io.tables import write_table

DATA = Path(os.environ.get("SEGTRANSFER_DATA", "")).resolve()
MANIFESTS = Path(__file__).parents[2] / "data_manifests"

pytestmark = [
    pytest.mark.real_data,
    pytest.mark.skipif("SEGTRANSFER_DATA" not in os.environ, reason="SEGTRANSFER_DATA is not set"),
]


def train(run, name, options=""):
    run(f"train {options} -o {name}.model --manifest", MANIFESTS / f"{name}.toml", "--data", DATA)


@pytest.mark.parametrize(
    "name", ["cdeep3m", "chase", "deepneurite", "diadem", "epfl", "stare", "vnc"]
)
def test_each_manifest_trains_on_its_folder(run, name):
    train(run, name)
    model = run(f"info {name}.model --json").json
    assert min(model["domains"][0]["samples"].values()) > 100
    assert model["credits"][0]["credit"]


def write_random_clicks(entries, count=40):
    """Half on each class, uniformly over the images and inside their fields of view."""

    def read(path):
        labels = open_labels(path)
        return labels.read(whole(labels.spatial_shape))

    truth = np.stack([read(entry.labels) for entry in entries])
    inside = np.stack([read(entry.mask) for entry in entries]) > 0 if entries[0].mask else True
    random, rows = np.random.default_rng(0), []
    for label in (0, 1):
        chosen = random.choice(np.flatnonzero((truth == label) & inside), count // 2)
        places = np.transpose(np.unravel_index(chosen, truth.shape)).tolist()
        rows += [(entries[number].image.name, *point, label) for number, *point in places]
    table = [["image", "z", "y", "x", "label"], *rows]
    if not open_image(entries[0].image).is_3d:
        table = [[row[0], *row[2:]] for row in table]
    write_table("clicks.csv", table[0], table[1:])


@pytest.mark.parametrize(
    ("reference", "target", "recipe", "score", "floor"),
    [
        ("vnc", "epfl", "paper-mitochondria", "iou", 0.2),
        ("chase", "stare", "paper-ridges", "f1", 0.55),
        ("cdeep3m", "epfl", "mitochondria", "iou", 0.55),
        ("chase", "stare", "ridges", "f1", 0.74),
    ],
)
def test_accuracy_with_forty_random_simulated_clicks(
    run, record_testsuite_property, reference, target, recipe, score, floor
):
    manifest = read_manifest(MANIFESTS / f"{target}.toml")
    clicked = manifest.entries(DATA, "train")
    write_random_clicks(clicked)
    train(run, reference, f"--recipe {recipe}")
    run(f"adapt {reference}.model --clicks clicks.csv -o a.model", *(e.image for e in clicked))
    value = scored(run, "a.model", manifest, score)
    record_testsuite_property(score, value)
    assert value > floor


def test_accuracy_of_the_built_in_retina(run):
    assert scored(run, "retina", read_manifest(MANIFESTS / "stare.toml"), "f1") > 0.82


def test_merged_mitochondria_of_heart_muscle_are_split():
    counts = np.zeros(3)
    for entry in read_manifest(MANIFESTS / "cardiac_tem.toml").entries(DATA, "all"):
        truth = np.asarray(open_image(entry.labels))
        with tempfile.TemporaryDirectory() as folder:
            measure(truth > 0, split=True, min_size=500, instances=(parts := Path(folder, "p.tif")))
            found = evaluate(parts, truth)["objects"]
        counts += found["tp"], found["fp"], found["fn"]
    assert 2 * counts[0] / (counts[0] + counts.sum()) >= 0.93


def scored(run, model, manifest, score):
    counts = np.zeros(3)
    for number, entry in enumerate(manifest.entries(DATA, "test")):
        run(f"segment {model} -o {number}.tif", entry.image)
        files = ["--truth", entry.labels, "--image", entry.image]
        files += ["--mask", entry.mask] if entry.mask else []
        result = run(
            f"evaluate {number}.tif --overlay {number}.png --no-objects --json", *files
        ).json
        counts += result["tp"], result["fp"], result["fn"]
    iou = counts[0] / counts.sum()
    return iou if score == "iou" else 2 * iou / (1 + iou)
