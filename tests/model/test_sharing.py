"""A model holds no pixels or names, and later rounds still learn from its windows."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import tifffile

from segtransfer import InputError, Windows, load_model, open_image, train
from segtransfer._cache import CUT_WINDOWS
from segtransfer.cli import main
from segtransfer.examples import em_stack, vessels

OLD = Path(__file__).parents[1] / "released" / "948a472"
FIRST = "patient.tif --labels labels.tif --mask windows.csv"
SECOND = "next.tif --labels next_labels.tif --mask next.csv --learn -o second.model --overwrite"


class Reached(Exception):
    """Holds the windows that a network was about to learn from."""


@pytest.fixture(autouse=True)
def _in_a_project(tmp_path, monkeypatch):
    def stop(_, examples, rounds):
        raise Reached(examples.windows)

    monkeypatch.setattr("segtransfer.predictors.network.training.Trainer.train", stop)
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    for seed, names in enumerate([("patient", "labels"), ("next", "next_labels")]):
        for name, array in zip(names, vessels("target", (128, 144), seed=seed), strict=True):
            tifffile.imwrite(f"{name}.tif", array.astype(np.uint8))
    Path("windows.csv").write_text("y,x,height,width\n4,4,50,50\n70,80,50,50\n")
    Path("next.csv").write_text("y,x,height,width\n30,30,64,64\n")
    CUT_WINDOWS.clear()


def run(line):
    CUT_WINDOWS.clear()  # as in a new process
    return main(line.split())


def examples_of(call, *arguments, **options):
    with pytest.raises(Reached) as reached:
        call(*arguments, **options)
    (blocks,) = reached.value.args
    return [(b.pixels.tobytes(), b.probabilities.tobytes(), b.weights.tobytes()) for b in blocks]


def contents(path):
    with zipfile.ZipFile(path) as file:
        return " ".join(file.namelist()) + file.read("model.json").decode()


def first_round(options=""):
    assert run(f"train {FIRST} --recipe ridges -o first.model {options}") == 0


@pytest.mark.parametrize("start", ["train", "adapt retina"])
def test_a_second_round_has_the_examples_that_kept_pixels_give(start, capsys):
    first = f"{start} {FIRST}" + " --recipe ridges" * (start == "train")
    assert run(f"{first} -o plain.model") == run(f"{first} -o kept.model --keep-pixels") == 0
    assert "patient" in contents("kept.model") and "/pixels" in contents("kept.model")
    capsys.readouterr()
    run("info plain.model"), run("info plain.model --json")
    for text in (contents("plain.model"), capsys.readouterr().out):
        assert not [word for word in ("/pixels", "patient", ".tif", ".jpg") if word in text]
    cut_again = examples_of(run, f"adapt plain.model {SECOND}")
    Path("patient.tif").unlink()
    assert len(cut_again) == 3 and cut_again == examples_of(run, f"adapt kept.model {SECOND}")


def test_an_image_is_opened_again_as_it_was_then():
    import h5py

    stack, truth = em_stack("target", (8, 96, 96))
    with h5py.File("volumes.h5", "w") as file:
        file["other"], file["raw"] = stack[::-1], np.stack([stack.T[::-1], stack.T])
    image = open_image("volumes.h5", series="raw", axes="cxyz", channel=1, spacing="30,7,7nm")
    models = [train(image, truth.T.copy(), keep_pixels=keeps) for keeps in (True, False)]
    CUT_WINDOWS.clear()
    other = open_image(em_stack("target", (8, 96, 96), seed=3)[0], spacing="30,7,7nm")
    kept, cut_again = (examples_of(m.adapt, other, learn=True, sharing=0.5) for m in models)
    assert len(kept) == 8 and cut_again == kept


def test_windows_keep_their_voxel_size_when_the_image_comes_without_it():
    stack, truth = em_stack("target", (8, 96, 96))
    mask = np.broadcast_to(np.arange(8)[:, None, None] == 5, truth.shape)
    image = open_image(stack, spacing="5,8,8nm")
    kept = train(image, truth, mask=mask, keep_pixels=True)
    again = kept.without_pixels().adapt(stack, keep_pixels=True)
    np.testing.assert_array_equal(again.target.windows[0].pixels, kept.target.windows[0].pixels)


def test_arrays_teach_again_in_their_process_and_in_another_when_given(caplog):
    (picture, truth), later = vessels("target", (128, 144)), tifffile.imread("next.tif")
    kept = train(picture, truth, "ridges", mask=truth.cumsum(0) < 2, keep_pixels=True)
    train(picture.copy(), truth, "ridges", mask=truth.cumsum(0) < 2).save("a.model")
    wanted, model = examples_of(kept.adapt, later, learn=True), load_model("a.model")
    assert wanted and examples_of(model.adapt, later, learn=True) == wanted
    CUT_WINDOWS.clear()
    assert examples_of(model.adapt, later, learn=True, earlier_images=picture) == wanted
    assert "earlier_images" not in caplog.text


def test_a_model_that_was_handed_on_learns_with_no_flag(monkeypatch, tmp_path, capsys):
    first_round()
    monkeypatch.setenv("SEGTRANSFER_CACHE", str(tmp_path / "another computer"))
    assert len(examples_of(run, f"adapt first.model {SECOND}")) == 1
    assert "leaves out the labels on 1 image" in capsys.readouterr().err


@pytest.mark.parametrize("fate", ["moved", "changed"])
def test_an_image_that_was_here_is_asked_for(fate, capsys):
    first_round()
    Path("archive").mkdir()
    Path("patient.tif").rename("archive/renamed.tif")
    if fate == "changed":
        tifffile.imwrite("patient.tif", tifffile.imread("archive/renamed.tif")[::-1])
    assert run(f"adapt first.model {SECOND}") == 2
    said = capsys.readouterr().err
    assert str(Path("patient.tif").absolute()) in said and "--earlier-images" in said
    assert len(examples_of(run, f"adapt first.model {SECOND} --skip-missing")) == 1
    assert len(examples_of(run, f"adapt first.model {SECOND} --earlier-images archive")) == 3
    assert run("adapt first.model next.tif --earlier-images archive/renamed.tif -o b.model") == 0
    assert len(examples_of(run, f"adapt first.model {SECOND}")) == 3
    assert run("adapt first.model next.tif --earlier-images misspelt.tif -o c.model") == 2


def test_an_image_of_the_target_is_asked_for_on_any_computer():
    pictures, labels = (
        [tifffile.imread(f"{name}.tif") for name in names]
        for names in (("patient", "next"), ("labels", "next_labels"))
    )
    model = train(pictures, labels, "ridges")
    CUT_WINDOWS.clear()
    with pytest.raises(InputError, match=f"image {open_image(pictures[0]).fingerprint()[:8]}"):
        model.adapt(pictures[1], learn=True)


def test_an_unused_reference_s_images_are_not_asked_for():
    first_round()
    Path("patient.tif").unlink()
    assert len(examples_of(run, f"adapt first.model {SECOND} --sharing 0")) == 1


def test_whole_images_that_look_quite_different_are_not_asked_for():
    stripes = np.broadcast_to(np.arange(144) % 16 < 3, (128, 144))
    noise = np.random.default_rng(0).normal(0, 2, stripes.shape)
    tifffile.imwrite("old.tif", (200 - 120 * stripes + noise).astype(np.uint8))
    tifffile.imwrite("truth.tif", stripes.astype(np.uint8))
    assert run("train old.tif --labels truth.tif --recipe ridges -o first.model") == 0
    Path("old.tif").unlink()
    assert len(examples_of(run, f"adapt first.model {SECOND} --sharing 1")) == 1


def test_a_project_that_was_moved_as_a_whole_needs_no_flag(monkeypatch, tmp_path):
    first_round()
    monkeypatch.chdir(tmp_path)
    monkeypatch.chdir(Path("project").rename("moved").absolute())
    assert len(examples_of(run, f"adapt first.model {SECOND}")) == 3


def test_a_cache_that_cannot_be_written_costs_only_the_memory(monkeypatch):
    monkeypatch.setenv("SEGTRANSFER_CACHE", "next.csv/cache")
    first_round()
    assert len(examples_of(run, "adapt first.model patient.tif --learn -o b.model")) == 2


def test_an_old_model_s_windows_are_cut_again_as_it_held_them(capsys):
    old = load_model(OLD / "windows.model")
    bare = old.without_pixels()
    bare.save("bare.model")
    assert ".tif" not in contents("bare.model") and load_model("bare.model").digest == old.digest
    again = bare.adapt(OLD / "stacks" / "s1.tif", keep_pixels=True)
    for found, held in zip(again.target.windows, old.target.windows, strict=True):
        np.testing.assert_array_equal(found.pixels, held.pixels)


def test_what_is_made_from_an_old_model_holds_no_pixels_and_says_so(capsys):
    shutil.copy(OLD / "windows.model", ".")
    shutil.copy(OLD / "stacks" / "s2.tif", ".")
    assert len(examples_of(run, "adapt windows.model s2.tif --learn -o new.model")) == 3
    assert run("adapt windows.model s2.tif -o new.model") == 0
    assert "--keep-pixels" in capsys.readouterr().err
    assert "/pixels" not in contents("new.model") and ".tif" not in contents("new.model")
    assert load_model("new.model").describe()["windows"] == 3


def test_a_window_that_is_kept_in_pieces_counts_once_also_in_an_old_model():
    picture, truth = vessels("target", (400, 400))
    windows = Windows(
        (None,) * 2, np.array([[0, 0, 0, 0], [0, 0, 330, 20]]), np.array([[300] * 2, [60] * 2])
    )
    model = train(picture, truth, "ridges", mask=windows, scale=1, keep_pixels=True)
    assert (len(model.target.windows), model.describe()["windows"]) == (5, 2)
    model.save("new.model")
    with zipfile.ZipFile("new.model") as new, zipfile.ZipFile("old.model", "w") as old:
        header = json.loads(new.read("model.json")) | {"format_version": 3}
        header["domains"][0]["windows"] = 5
        for name in new.namelist():
            old.writestr(name, json.dumps(header) if name == "model.json" else new.read(name))
    assert load_model("old.model").describe()["windows"] == 2


def test_many_fully_labelled_domains_share_a_model_s_room(monkeypatch):
    monkeypatch.setattr("segtransfer.samples.window_cutting.MOST_PIXELS", most := 200_000)
    pictures, labels = zip(*(vessels("target", (256, 256), seed=n) for n in range(4)), strict=True)
    model = train(pictures, labels, "ridges", domain_per_image=True, scale=1)
    sizes = [sum(window.weights.size for window in domain.windows) for domain in model.domains]
    assert min(sizes) > 0 and sum(sizes) <= 2 * most


def test_a_built_in_model_knows_its_name_also_as_a_copy():
    load_model("retina").save("copy.model")
    assert load_model("copy.model").describe()["built_in"] == "retina"
    adapted = load_model("retina").adapt("next.tif").describe()
    assert (adapted["built_in"], adapted["resembles"]) == (None, ["retina"])
