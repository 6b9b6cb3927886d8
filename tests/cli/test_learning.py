"""train, adapt, suggest, info on models, and the demo."""

import csv
from pathlib import Path

import numpy as np
import PIL.Image
import tifffile

from segtransfer.examples import vessels

MANIFESTS = Path(__file__).parents[2] / "data_manifests"


def domains(run, model):
    return run(f"info {model} --json").json["domains"]


def test_clicks_improve_on_the_reference(run):
    assert "Chose" in run("adapt em.model new.tif --clicks em.csv -o new.model").err
    scores = []
    for model in ("em", "new"):
        run(f"segment {model}.model new.tif -o {model}_mask.tif")
        scores.append(run(f"evaluate {model}_mask.tif --truth new_labels.tif --json").json["iou"])
    assert scores[1] > max(scores[0], 0.4)


def test_suggestions_are_answered_and_added_in_place(run):
    run("adapt lines.model new.png --clicks lines.csv -o a.model")
    run("suggest a.model new.png -n 4 -o ask.csv --workers 1 --memory 2GB")
    header, *rows = csv.reader(Path("ask.csv").read_text().splitlines())
    assert header == ["image", "y", "x", "label"]
    assert [row[3] for row in rows] == [""] * 4
    truth = np.asarray(PIL.Image.open("new_labels.png"))
    for row in rows[:3]:
        row[3] = str(int(truth[int(row[1]), int(row[2])]))
    Path("ask.csv").write_text("\n".join(map(",".join, [header, *rows])))
    run("adapt a.model new.png --clicks ask.csv -o a.model --overwrite")
    assert [domain["clicks"] for domain in domains(run, "a.model")] == [33, 0]


def test_every_choice_of_adapt_can_be_overridden(run):
    run(
        "adapt lines.model new.png --clicks lines.csv -o a.model --sharing 0.5 --threshold 0.7 "
        "--polarity bright --scale 1.5 --no-field-of-view --weighting pooled"
    )
    model = run("info a.model --json").json
    target, reference = model["domains"]
    assert (model["threshold"], reference["sharing"]) == (0.7, 0.5)
    assert (target["polarity"], target["scale"], target["field_of_view"]) == ("bright", 1.5, False)


def test_info_says_which_reference_an_image_resembles(run):
    run("train new.png --labels new_labels.png --recipe ridges -o other.model")
    PIL.Image.fromarray(vessels("target", (144, 160), seed=1)[0]).save("third.png")
    run("adapt lines.model third.png --reference other.model -o a.model")
    new, ref = (run(f"info {name}.png --json").json["fingerprint"][:8] for name in ("new", "ref"))
    assert run("info a.model --json").json["resembles"] == [f"image {new}", f"image {ref}"]
    assert f"most resembles  image {new}" in run("info a.model").out


def test_labels_pair_by_name_however_they_are_listed(run):
    Path("labels").mkdir()
    for name in ("ref", "new"):
        Path(f"labels/{name}.png").write_bytes(Path(f"{name}_labels.png").read_bytes())
    forms = ["ref_labels.png --labels new_labels.png", "new_labels.png ref_labels.png", "labels"]
    for number, form in enumerate(forms):
        run(f"train ref.png new.png --labels {form} --recipe ridges -o {number}.model")
    assert len({Path(f"{number}.model").read_bytes() for number in range(3)}) == 1
    each = "--domain-per-image --keep-pixels -o each.model"
    run(f"train ref.png new.png --labels labels --recipe ridges {each}")
    assert [domain["name"] for domain in domains(run, "each.model")] == ["ref.png", "new.png"]


def test_training_on_clicks_or_scribbles_alone(run):
    run("train new.png --clicks lines.csv --recipe ridges -o clicked.model")
    assert domains(run, "clicked.model")[0]["clicks"] == 30
    truth = np.asarray(PIL.Image.open("new_labels.png"))
    scribbles = np.zeros(truth.shape, np.uint8)
    scribbles[::40] = truth[::40] + 1
    tifffile.imwrite("scribbles.tif", scribbles)
    run("train new.png --scribbles scribbles.tif --recipe ridges -o a.model")
    run("segment a.model new.png -o m.png")
    assert run("evaluate m.png --truth new_labels.png --json").json["f1"] > 0.5


def test_named_classes_reach_the_scores(run):
    labels = tifffile.imread("ref_labels.tif") * 7
    labels[(tifffile.imread("ref.tif") < 110) & (labels == 0)] = 3
    tifffile.imwrite("two.tif", labels)
    run("train ref.tif --labels two.tif --classes 7=mito,3=wall --recipe mitochondria -o a.model")
    run("segment a.model ref.tif -o m.tif")
    scores = run("evaluate m.tif --truth two.tif --classes 7=mito,3=wall --json").json["classes"]
    assert list(scores) == ["mito", "wall"]
    assert scores["mito"]["iou"] > 0.5


def test_drive_as_its_owners_hand_it_out(run):
    inside = np.hypot(*np.ogrid[-80:80, -80:80]) < 76
    for number, part in ((21, "training"), (22, "training"), (1, "test")):
        grey, truth = vessels("reference", inside.shape, seed=number)
        files = {
            f"images/{number:02}_{part}.tif": np.dstack([grey // 2 + 120, grey, grey // 3])
            * inside[..., None],
            f"1st_manual/{number:02}_manual1.gif": (truth & inside) * np.uint8(255),
            f"mask/{number:02}_{part}_mask.gif": inside * np.uint8(255),
        }
        for name, pixels in files.items():
            Path("DRIVE", part, name).parent.mkdir(parents=True, exist_ok=True)
            PIL.Image.fromarray(pixels).save(Path("DRIVE", part, name))
    run("train --data DRIVE --subset train -o drive.model --manifest", MANIFESTS / "drive.toml")
    assert "Staal" in run("info drive.model").out
    run("batch drive.model --data DRIVE --subset test -o out --manifest", MANIFESTS / "drive.toml")
    truth = "--truth DRIVE/test/1st_manual/01_manual1.gif --mask DRIVE/test/mask/01_test_mask.gif"
    scores = run(f"evaluate out/01_test_mask.tif {truth} --json").json
    assert scores["f1"] > 0.7
    assert sum(scores[key] for key in ("tp", "fp", "fn", "tn")) == inside.sum()


def test_the_demo_shows_that_transfer_helps(run):
    out = run("demo -o shown").out
    rows = [line.split() for line in out.partition("Side by")[0].splitlines() if "  0." in line]
    iou = {row[0]: float(row[1]) for row in rows}
    assert "Synthetic" in out and "simulated" in out
    assert iou["transfer"] > max(iou["reference-only"], iou["target-only"])
    assert all(
        PIL.Image.open(f"shown/{name}.png").convert("L").width > 1000
        for name in ("comparison", "retina")
    )
    count = len(Path("shown/mitochondria.csv").read_text("utf-8").splitlines()) - 1
    assert f"The {count} objects" in out and "95 % intervals" in out
    assert "--overwrite" in run("demo -o shown", code=2).err
