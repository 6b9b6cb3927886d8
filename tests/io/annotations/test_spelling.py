"""A misspelt class name stops with its cause, and a new class or a synonym does not."""

import numpy as np
import pytest
import roifile

from segtransfer import InputError, open_image, read_clicks, train
from segtransfer._grid import whole
from segtransfer.editing.edit_list import read_edits
from segtransfer.io.annotations.labels import open_labels

IMAGE = open_image(np.zeros((40, 50), np.uint8))


def clicks(labels, known=()):
    return read_clicks([(0, 0, name) for name in labels.split(",")], IMAGE, class_names=known)


@pytest.mark.parametrize(
    ("labels", "known", "message"),
    [
        ("backgroud", ("vessel",), "'backgroud'.*'background'"),
        ("Bakcgrond,vessel", (), "'Bakcgrond'.*'background'"),
        ("back ground,1,0", ("foreground",), "'back ground'.*'background'"),
        ("bkg,mito", (), "'bkg'.*'background'"),
        ("mitocondria,mitochondria,mitochondria,bg", (), "Click 1 has 'mitocondria'"),
        ("mitocondria,mitochondria,bg", ("mitochondria",), "'mitocondria'.*'mitochondria'"),
        ("axno,bg", ("myelin", "axon"), "'axno'.*'axon'"),
        ("vessel,vessel,vessels,bg", ("foreground",), "'vessels'.*'vessel'"),
        ("not a vessel", ("vessel",), "would be learnt as an object"),
        ("mito,nonmito", (), "'nonmito'.*would be learnt as an object"),
        ("mito,other", (), "'other'.*would be learnt as an object"),
    ],
)
def test_a_slip_in_clicks_is_named(labels, known, message):
    with pytest.raises(InputError, match=message):
        clicks(labels, known)


@pytest.mark.parametrize(
    "labels",
    [
        "nucleus,nucleolus",
        "myelinated,unmyelinated",
        "er,rer",
        "type a,type b",
        "type i,type ii",
        "granule1,granule2",
        "inner membrane,outer membrane",
        "artery,arteriole",
        "mito,other",
    ],
)
def test_classes_with_like_names_stay_apart(labels):
    assert len(clicks(f"{labels},bg").class_names) == 2


@pytest.mark.parametrize("name", ["mito", "mitochondrion", "mitocondria", "Organelle"])
def test_another_word_for_the_only_class_is_that_class(name):
    found = clicks(f"{name},bg", ("mitochondria",))
    assert (found.labels.tolist(), found.class_names) == ([1, 0], ("mitochondria",))


def test_names_that_differ_by_a_letter_are_two_classes_once_they_are_listed(ridge_model, ridge):
    points = [(5, 5, "afferent"), (90, 90, "efferent"), (50, 9, 0)]
    with pytest.raises(InputError, match="name both with classes="):
        ridge_model.adapt(ridge.pixels, points)
    model = ridge_model.adapt(ridge.pixels, points, classes="afferent,efferent")
    assert sorted(model.class_names) == ["afferent", "efferent"]
    with pytest.raises(InputError, match=r"'eferent'.*'efferent'"):
        model.adapt(ridge.pixels, classes="afferent,eferent")
    assert model.adapt(ridge.pixels, classes="Afferent").class_names == model.class_names


@pytest.mark.parametrize("classes", ["backgroud,mito", "0=backgound,1=mito", "1=mito,9=unkown"])
def test_a_slip_in_the_list_of_classes_is_named(classes):
    with pytest.raises(InputError, match="misspelt"):
        train(IMAGE, np.eye(40, 50, dtype=np.uint8), classes=classes)


def test_a_slip_in_edits_is_named(tmp_path):
    (tmp_path / "edits.csv").write_text("action,y,x,label\nadd,3,3,myelyn\n")
    with pytest.raises(InputError, match=r"row 2 has 'myelyn'.*'myelin'"):
        read_edits(tmp_path / "edits.csv", IMAGE, ("myelin", "axon"))


def rois(path, kind, *names):
    squares = (np.array([(0, 0), (5, 0), (5, 5), (0, 5)]) + 10 * n for n in range(len(names)))
    made = [roifile.ImagejRoi.frompoints(s, name=n) for s, n in zip(squares, names, strict=True)]
    for one in made:
        one.roitype = roifile.ROI_TYPE[kind]
    roifile.roiwrite(path, made, mode="w")
    return path


def test_the_names_of_fijis_rois_are_checked_too(tmp_path):
    path = tmp_path / "RoiSet.zip"
    with pytest.raises(InputError, match="'backgroud'"):
        read_clicks(rois(path, "POINT", "found", "backgroud"), IMAGE)
    assert set(read_clicks(rois(path, "POINT", "background-2"), IMAGE).labels) == {0}
    for name, message in (("vesicel 2", "misspelt"), ("0012-0034", "none of the classes")):
        with pytest.raises(InputError, match=message):
            open_labels(rois(path, "POLYGON", "mito 1", name), IMAGE, classes="mito,vesicle")
    rois(path, "POLYGON", "mito 1", "mito cristae 1", "background")
    drawn = open_labels(path, IMAGE, classes="3=mito,7=mito cristae").read(whole((1, 40, 50)))
    assert drawn[0].diagonal()[[2, 12, 22]].tolist() == [1, 2, 0]


def test_a_new_word_for_the_only_class_must_lie_on_its_objects(ridge_reference, ridge):
    def adapt(label, word):
        points = [(y, x, word) for y, x, _ in ridge.clicks(10, labels=(label,))]
        return ridge_reference.adapt(ridge.pixels, points)

    assert adapt(1, "Ader").class_names == ("Ader",)
    with pytest.raises(InputError, match="labelled 'Hintergrund', but they do not look like"):
        adapt(0, "Hintergrund")
